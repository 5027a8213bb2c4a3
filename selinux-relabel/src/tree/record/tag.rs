//! What a record keeps of an entry beside its name.

use crate::fs::sealed::stable_hash;
use crate::fs::sys::Times;

/// What a record keeps for an entry: which inode it is, and the position of its label in a list.
#[derive(Clone, Copy)]
pub(crate) struct Tag(pub u64);

impl Tag {
    pub fn new(times: Times, label: u16) -> Self {
        // Filesystems soon reuse a deleted file's inode number, so the time of birth is added.
        let mut identity = [0; size_of::<u64>() + size_of::<i128>()];
        let (inode, born) = identity.split_at_mut(size_of::<u64>());
        inode.copy_from_slice(&times.inode.to_le_bytes());
        born.copy_from_slice(&times.born.to_le_bytes());
        Self(stable_hash(&identity) << u16::BITS | u64::from(label))
    }

    #[expect(clippy::cast_possible_truncation, reason = "it is the lowest bits")]
    pub fn label(self) -> u16 {
        self.0 as u16
    }

    pub fn inode(self) -> u64 {
        self.0 >> u16::BITS
    }

    pub fn is_of(self, times: Times) -> bool {
        self.0 == Self::new(times, self.label()).0
    }
}
