//! Plain data that a later walk can start from: a [`WorkLeft`], or an [`EntryList`].
//!
//! Both hold single names, not paths. They are opened like those that a listing gives: one
//! at a time, from the top.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};

use super::backlog::{Files, Task};
use super::directory::{Directory, Place};
use super::listing::{DirectoryEntry, Names, Rest};

/// What is left of a walk. Its size follows that of the backlog, not the number of entries.
#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub(crate) struct WorkLeft {
    /// The directories, each after its parent. They are numbered from 1, since 0 is the top.
    directories: Vec<Subdirectory>,
    /// Each piece of work, with the number of its directory.
    work: Vec<(usize, Work)>,
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
struct Subdirectory {
    parent: usize,
    entry: OwnedEntry,
    is_flagged: bool,
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
struct OwnedEntry {
    /// With its closing NUL.
    name: Vec<u8>,
    inode: u64,
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
enum Work {
    Enter,
    List(Option<libc::off_t>),
    Visit(Vec<OwnedEntry>),
}

impl WorkLeft {
    /// The work of walking a whole tree.
    pub fn whole() -> Self {
        Self { directories: Vec::new(), work: vec![(0, Work::List(None))] }
    }

    pub(super) fn of(tasks: &[Task]) -> Self {
        let mut work_left = Self::default();
        let mut numbers = HashMap::new();
        for task in tasks {
            let work = match task {
                Task::Enter(_) => Work::Enter,
                Task::List(_, rest) => Work::List(rest.offset),
                Task::Visit(files, range) => {
                    Work::Visit(range.clone().map(|at| files.names.get(at).into()).collect())
                }
            };
            let number = number(task.directory(), &mut numbers, |parent, directory| {
                let (entry, is_flagged) = (directory.entry().into(), directory.is_flagged());
                work_left.directories.push(Subdirectory { parent, entry, is_flagged });
                work_left.directories.len()
            });
            work_left.work.push((number, work));
        }
        work_left
    }

    /// The inode numbers of the files that are left to visit.
    pub fn inodes(&self) -> impl Iterator<Item = u64> {
        let files = self.work.iter().flat_map(|(_, work)| match work {
            Work::Visit(files) => &files[..],
            Work::Enter | Work::List(_) => &[],
        });
        files.map(|file| file.inode)
    }

    /// Whether a walk could have made this. One that was read from a file must pass this
    /// check before it is used, or its names could lead out of the tree.
    pub fn is_well_formed(&self) -> bool {
        let is_sound = |(at, directory): (usize, &Subdirectory)| {
            directory.parent <= at && directory.entry.is_one_name()
        };
        self.directories.iter().enumerate().all(is_sound)
            && self.work.iter().all(|(number, work)| {
                *number <= self.directories.len()
                    && match work {
                        Work::Enter => *number > 0,
                        Work::List(_) => true,
                        Work::Visit(files) => files.iter().all(OwnedEntry::is_one_name),
                    }
            })
    }

    /// Turns the work back into tasks. `restored` is called for each directory, parents first.
    pub(super) fn into_tasks(
        self,
        top: Arc<Directory>,
        mut restored: impl FnMut(&Directory),
    ) -> impl Iterator<Item = Task> {
        let mut directories = vec![top];
        for Subdirectory { parent, entry, is_flagged } in self.directories {
            let directory = directories[parent]
                .child(DirectoryEntry { name: entry.name(), inode: entry.inode });
            if is_flagged {
                directory.flag();
            }
            restored(&directory);
            directories.push(directory);
        }
        self.work.into_iter().map(move |(number, work)| {
            let directory = Arc::clone(&directories[number]);
            match work {
                Work::Enter => Task::Enter(directory),
                Work::List(offset) => Task::List(directory, Rest { offset, listing: None }),
                Work::Visit(files) => {
                    let mut names = Names::default();
                    for file in &files {
                        names.push(file.name().to_bytes(), file.inode);
                    }
                    Task::Visit(Arc::new(Files { directory, fd: None, names }), 0..files.len())
                }
            }
        })
    }
}

impl OwnedEntry {
    fn name(&self) -> &CStr {
        CStr::from_bytes_with_nul(&self.name).unwrap_or_default()
    }

    fn is_one_name(&self) -> bool {
        let name = self.name().to_bytes();
        !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/')
    }
}

impl From<DirectoryEntry<'_>> for OwnedEntry {
    fn from(DirectoryEntry { name, inode }: DirectoryEntry<'_>) -> Self {
        Self { name: name.to_bytes_with_nul().to_vec(), inode }
    }
}

/// Entries that one walk has met, written down compactly so that a later one can visit just those.
#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) struct EntryList {
    /// The top comes first, and each other directory after its parent.
    directories: Vec<ListedDirectory>,
    /// The position of each directory, by its [id](Directory::id).
    #[borsh(skip)]
    positions: HashMap<u64, usize>,
    /// The id and position of the latest entry's directory, which the next one mostly shares.
    #[borsh(skip)]
    latest: Option<(u64, usize)>,
}

#[derive(Default, BorshSerialize, BorshDeserialize)]
struct ListedDirectory {
    parent: usize,
    /// With its closing NUL.
    name: Vec<u8>,
    /// The entries in this directory: for each, its tag and then its name with a NUL.
    entries: Vec<u8>,
}

impl Default for EntryList {
    fn default() -> Self {
        let top = ListedDirectory::default();
        Self { directories: vec![top], positions: HashMap::new(), latest: None }
    }
}

impl EntryList {
    /// Adds an entry, which must not be the top. A later walk finds `tag` as the entry's
    /// [`Place::inode`].
    ///
    /// Returns about how many bytes the list has grown by. The directories above the list's
    /// first entry are not counted, or in a very deep tree each entry would fill a list by
    /// itself.
    pub fn add(&mut self, place: Place<'_>, tag: u64) -> usize {
        let known = self.directories.len();
        let parent = place.parent.expect("only the top has no parent");
        let position = match self.latest {
            Some((id, position)) if id == parent.id => position,
            _ => number(parent, &mut self.positions, |parent, directory| {
                let name = directory.entry().name.to_bytes_with_nul().into();
                self.directories.push(ListedDirectory { parent, name, entries: Vec::new() });
                self.directories.len() - 1
            }),
        };
        self.latest = Some((parent.id, position));
        let is_first = known == 1 && self.directories[0].entries.is_empty();
        let new = if is_first { &[] } else { &self.directories[known..] };
        let directories: usize =
            new.iter().map(|listed| size_of::<ListedDirectory>() + listed.name.len()).sum();
        let name = place.entry.name.to_bytes_with_nul();
        let entries = &mut self.directories[position].entries;
        entries.extend(tag.to_le_bytes());
        entries.extend(name);
        directories + size_of_val(&tag) + name.len()
    }

    /// The work of visiting each entry without entering any. `None` if the list is malformed.
    pub fn to_work(&self) -> Option<WorkLeft> {
        let mut work_left = WorkLeft::default();
        for (position, listed) in self.directories.iter().enumerate() {
            if position > 0 {
                let parent = listed.parent;
                let entry = OwnedEntry { name: listed.name.clone(), inode: 0 };
                work_left.directories.push(Subdirectory { parent, entry, is_flagged: false });
            }
            let (mut rest, mut files) = (&listed.entries[..], Vec::new());
            while let Some((tag, after)) = rest.split_first_chunk() {
                let name = CStr::from_bytes_until_nul(after).ok()?;
                files.push(DirectoryEntry { name, inode: u64::from_le_bytes(*tag) }.into());
                rest = &after[name.count_bytes() + 1..];
            }
            if !files.is_empty() {
                work_left.work.push((position, Work::Visit(files)));
            }
        }
        work_left.is_well_formed().then_some(work_left)
    }
}

/// Returns the number of `directory`, which is 0 for the top. If it or its ancestors are not yet in
/// `numbers`, `add` is called for each with its parent's number, and returns the new one.
fn number(
    directory: &Directory,
    numbers: &mut HashMap<u64, usize>,
    mut add: impl FnMut(usize, &Directory) -> usize,
) -> usize {
    let mut unnumbered = Vec::new();
    let mut next = directory;
    let mut number = loop {
        match (numbers.get(&next.id), &next.parent) {
            (Some(&number), _) => break number,
            (None, None) => break 0,
            (None, Some(parent)) => unnumbered.push(std::mem::replace(&mut next, parent)),
        }
    };
    for directory in unnumbered.into_iter().rev() {
        number = add(number, directory);
        numbers.insert(directory.id, number);
    }
    number
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_could_lead_out_of_the_tree_is_not_well_formed() {
        let entry = |name: &str| OwnedEntry { name: format!("{name}\0").into(), inode: 1 };
        let work_left = |parent, directory: &str, number, file: &str| WorkLeft {
            directories: vec![Subdirectory { parent, entry: entry(directory), is_flagged: false }],
            work: vec![(number, Work::Visit(vec![entry(file)]))],
        };
        assert!(work_left(0, "a", 1, "..b").is_well_formed());
        for name in ["", ".", "..", "a/b", "/etc", "a\0b"] {
            assert!(!work_left(0, name, 1, "b").is_well_formed(), "{name}");
            assert!(!work_left(0, "a", 1, name).is_well_formed(), "{name}");
        }
        assert!(!work_left(1, "a", 1, "b").is_well_formed());
        assert!(!work_left(0, "a", 2, "b").is_well_formed());
    }
}
