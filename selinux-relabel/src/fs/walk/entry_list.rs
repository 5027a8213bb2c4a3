//! Entries that one walk has met, written down compactly so that a later one can visit just those.
//!
//! Like a [`WorkLeft`] it holds single names, which are opened one at a time from the top.

use std::collections::HashMap;
use std::ffi::CStr;

use borsh::{BorshDeserialize, BorshSerialize};

use super::directory::Directory;
use super::names::DirectoryEntry;
use super::{Place, WorkLeft};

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
        Self {
            directories: vec![ListedDirectory::default()],
            positions: HashMap::new(),
            latest: None,
        }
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
        let parent = place.parent().expect("only the top has no parent");
        let position = match self.latest {
            Some((id, position)) if id == parent.id() => position,
            _ => self.position(parent),
        };
        self.latest = Some((parent.id(), position));
        let is_first = known == 1 && self.directories[0].entries.is_empty();
        let new = if is_first { &[] } else { &self.directories[known..] };
        let directories: usize =
            new.iter().map(|listed| size_of::<ListedDirectory>() + listed.name.len()).sum();
        let name = place.entry().name.to_bytes_with_nul();
        let entries = &mut self.directories[position].entries;
        entries.extend(tag.to_le_bytes());
        entries.extend(name);
        directories + size_of_val(&tag) + name.len()
    }

    fn position(&mut self, directory: &Directory) -> usize {
        let mut unlisted = Vec::new();
        let mut next = directory;
        let mut position = loop {
            match (self.positions.get(&next.id()), next.parent()) {
                (Some(&position), _) => break position,
                (None, None) => break 0,
                (None, Some(parent)) => unlisted.push(std::mem::replace(&mut next, parent)),
            }
        };
        for directory in unlisted.into_iter().rev() {
            let name = directory.entry().name.to_bytes_with_nul().into();
            self.directories.push(ListedDirectory { parent: position, name, entries: Vec::new() });
            position = self.directories.len() - 1;
            self.positions.insert(directory.id(), position);
        }
        position
    }

    /// The work of visiting each entry without entering any. `None` if the list is malformed.
    pub fn to_work(&self) -> Option<WorkLeft> {
        let mut work_left = WorkLeft::empty();
        for (position, ListedDirectory { parent, name, entries }) in
            self.directories.iter().enumerate()
        {
            if position > 0 {
                let name = CStr::from_bytes_with_nul(name).ok()?;
                work_left.add_directory(*parent, DirectoryEntry { name, inode: 0 });
            }
            let (mut rest, mut files) = (&entries[..], Vec::new());
            while let Some((tag, after)) = rest.split_first_chunk() {
                let name = CStr::from_bytes_until_nul(after).ok()?;
                files.push(DirectoryEntry { name, inode: u64::from_le_bytes(*tag) });
                rest = &after[name.count_bytes() + 1..];
            }
            work_left.add_visits(position, files);
        }
        work_left.is_well_formed().then_some(work_left)
    }
}
