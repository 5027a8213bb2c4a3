//! Finds files that have more hard links than the walk has met. An inode has one label, so
//! relabelling such a file also changes it under its names outside the tree.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::sys::Times;

/// The most files to track at once. A tree of backups can have millions with several names.
const MOST_FOLLOWED: usize = 1 << 16;
/// Only this many of the tracked files keep their path, since a path may be long.
const MOST_NAMED: usize = 256;
const MOST_EXAMPLES: usize = 5;

/// The files of a tree that have a hard link outside it; see [`Report::outside_links`].
///
/// [`Report::outside_links`]: crate::Report::outside_links
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutsideLinks {
    /// How many such files there are.
    pub files: u64,
    /// The paths inside the tree of up to five such files. A pod chose the names, so escape them
    /// before showing them.
    pub examples: Vec<PathBuf>,
    /// Whether the tree had too many hard-linked files to track, so that `files` may be too low.
    pub is_incomplete: bool,
}

#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Links {
    /// The files with names that are yet to be met, by inode number and time of birth.
    open: BTreeMap<(u64, i128), Open>,
    named: usize,
    /// Whether `open` has ever been full. From then on no further file is tracked: some of its
    /// names may have been passed already, and would be taken for names outside the tree.
    was_full: bool,
}

/// A file of which some names are yet to be met.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
struct Open {
    unmet: u32,
    name: Option<Vec<u8>>,
}

impl Links {
    /// Takes note of one name of a file that is no directory.
    pub fn meet(&mut self, file: Times, path: impl FnOnce() -> PathBuf) {
        let key = (file.inode, file.born);
        if let Some(Open { unmet, name }) = self.open.get_mut(&key) {
            *unmet -= 1;
            if *unmet == 0 {
                self.named -= usize::from(name.is_some());
                self.open.remove(&key);
            }
        } else if file.names > 1 {
            self.was_full |= self.open.len() >= MOST_FOLLOWED;
            if !self.was_full {
                let name = (self.named < MOST_NAMED).then(|| path().into_os_string().into_vec());
                self.named += usize::from(name.is_some());
                self.open.insert(key, Open { unmet: file.names - 1, name });
            }
        }
    }

    /// The files that still have unmet names. This makes sense only once the walk has ended.
    pub fn outside(&self) -> OutsideLinks {
        let names = self.open.values().filter_map(|open| open.name.clone());
        OutsideLinks {
            files: self.open.len() as u64,
            examples: names.take(MOST_EXAMPLES).map(|n| OsString::from_vec(n).into()).collect(),
            is_incomplete: self.was_full,
        }
    }
}

#[test]
fn past_its_limit_it_says_so_and_raises_no_false_alarm() {
    let mut links = Links::default();
    for _ in 0..2 {
        for inode in 0..2 * MOST_FOLLOWED as u64 {
            links.meet(Times { inode, names: 2, ..Times::default() }, PathBuf::new);
        }
        assert!(links.open.len() <= MOST_FOLLOWED);
    }
    assert_eq!(links.outside(), OutsideLinks { is_incomplete: true, ..OutsideLinks::default() });
}
