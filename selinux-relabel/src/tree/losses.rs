//! *Lost* entries: those that a walk listed, but that were gone by the time of their visit.
//!
//! Most have been removed, which is normal. One that was renamed is listed again by the next walk,
//! with the same inode number. If it is gone again each time, the run may have missed it. That is
//! not certain, since a filesystem can give one number to a series of short-lived files.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::fs::walk::Place;

/// The most lost entries to remember. With this many, the next walk looks at every entry again.
const MOST_REMEMBERED: usize = 1 << 16;
const MOST_EXAMPLES: usize = 5;
/// The inode number that FUSE lists for every entry if its server gives no numbers.
const UNKNOWN_INODE: u64 = 0xffff_ffff;

/// What one walk has lost.
#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub(crate) struct Losses {
    /// Whether any entry was lost, even one that an earlier walk has visited.
    pub has_any: bool,
    /// The inode numbers of the lost entries that no walk has visited.
    unvisited: BTreeSet<u64>,
    /// How many of `unvisited` are directories. `examples` has the paths of the first few.
    pub directories: usize,
    examples: Vec<Vec<u8>>,
}

impl Losses {
    /// The path of a lost directory, or an empty one if it was not kept.
    pub fn example(&self, position: usize) -> PathBuf {
        OsString::from_vec(self.examples.get(position).cloned().unwrap_or_default()).into()
    }

    /// Adds an entry that no walk has visited.
    pub fn add(&mut self, place: Place<'_>, path: impl FnOnce() -> PathBuf) {
        let inode = place.inode();
        let is_new = inode != UNKNOWN_INODE && !self.is_full() && self.unvisited.insert(inode);
        if is_new && place.is_directory() {
            self.directories += 1;
            if self.examples.len() < MOST_EXAMPLES {
                self.examples.push(path().into_os_string().into_vec());
            }
        }
    }

    pub fn unvisited(&self) -> usize {
        self.unvisited.len()
    }

    pub fn may_include(&self, inode: u64) -> bool {
        self.is_full() || self.unvisited.contains(&inode)
    }

    fn is_full(&self) -> bool {
        self.unvisited.len() >= MOST_REMEMBERED
    }
}
