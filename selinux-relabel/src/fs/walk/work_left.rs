//! What is left of a walk, as plain data that a later walk can start from.
//!
//! It holds single names, not paths. They are opened like those that a listing gives: one
//! at a time, from the top. Its size follows that of the backlog, and so does not grow with the
//! number of entries.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};

use super::backlog::{Files, Rest, Task};
use super::directory::Directory;
use super::names::{DirectoryEntry, Names};

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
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

    pub(super) fn empty() -> Self {
        Self { directories: Vec::new(), work: Vec::new() }
    }

    /// Adds a directory, which gets the next number.
    pub(super) fn add_directory(&mut self, parent: usize, entry: DirectoryEntry<'_>) {
        self.directories.push(Subdirectory { parent, entry: entry.into(), is_flagged: false });
    }

    pub(super) fn add_visits(&mut self, directory: usize, files: Vec<DirectoryEntry<'_>>) {
        if !files.is_empty() {
            self.work.push((directory, Work::Visit(files.into_iter().map(Into::into).collect())));
        }
    }

    pub(super) fn of(tasks: &[Task]) -> Self {
        let mut work_left = Self::empty();
        let mut numbers = HashMap::new();
        for task in tasks {
            let work = match task {
                Task::Enter(_) => Work::Enter,
                Task::List(_, rest) => Work::List(rest.offset),
                Task::Visit(files, range) => {
                    Work::Visit(range.clone().map(|at| files.names.get(at).into()).collect())
                }
            };
            let number = work_left.number(task.directory(), &mut numbers);
            work_left.work.push((number, work));
        }
        work_left
    }

    /// Returns the number of `directory`, after adding it and its ancestors if they have none yet.
    fn number(
        &mut self,
        directory: &Directory,
        numbers: &mut HashMap<*const Directory, usize>,
    ) -> usize {
        let mut unnumbered = Vec::new();
        let mut next = directory;
        let mut number = loop {
            match (numbers.get(&std::ptr::from_ref(next)), next.parent()) {
                (Some(&number), _) => break number,
                (None, None) => break 0,
                (None, Some(parent)) => unnumbered.push(std::mem::replace(&mut next, parent)),
            }
        };
        for directory in unnumbered.into_iter().rev() {
            let (entry, is_flagged) = (directory.entry().into(), directory.is_flagged());
            self.directories.push(Subdirectory { parent: number, entry, is_flagged });
            number = self.directories.len();
            numbers.insert(directory, number);
        }
        number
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
