//! The entries that a listing has given.

use std::ffi::CStr;

/// One entry of a directory, as it was listed.
#[derive(Clone, Copy)]
pub(super) struct DirectoryEntry<'a> {
    pub name: &'a CStr,
    pub inode: u64,
}

/// Entries, with their names packed into one allocation.
#[derive(Default)]
pub(super) struct Names {
    bytes: Vec<u8>,
    /// Where each name starts, and its inode number.
    index: Vec<(usize, u64)>,
}

impl Names {
    pub fn push(&mut self, name: &[u8], inode: u64) {
        self.index.push((self.bytes.len(), inode));
        self.bytes.extend_from_slice(name);
        self.bytes.push(0);
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn get(&self, position: usize) -> DirectoryEntry<'_> {
        let (start, inode) = self.index[position];
        let name = CStr::from_bytes_until_nul(&self.bytes[start..]).expect("`push` adds the NUL");
        DirectoryEntry { name, inode }
    }
}
