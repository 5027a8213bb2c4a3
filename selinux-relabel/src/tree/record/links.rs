//! Finds files that have more hard links than the walk has met. An inode has one label, so
//! relabelling such a file also changes it under its names outside the tree.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::Label;
use crate::fs::sys::Times;

/// The most files to track at once. A tree of backups can have millions with several names.
const MOST_FOLLOWED: usize = 1 << 16;
/// Only this many of the tracked files keep their path, since a path may be long.
const MOST_NAMED: usize = 256;
const MOST_EXAMPLES: usize = 5;
const MOST_LABELS: usize = 64;

#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub(crate) struct Links {
    /// The files with names that are yet to be met, by inode number and time of birth.
    open: BTreeMap<(u64, i128), Unmet>,
    named: usize,
    /// Whether `open` has ever been full. From then on no further file is tracked: some of its
    /// names may have been passed already, and would be taken for names outside the tree.
    was_full: bool,
    /// The labels of the files with several names. `None` if there are too many, or if an earlier
    /// attempt has met some.
    #[borsh(skip)]
    labels: Option<BTreeSet<Label>>,
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
struct Unmet {
    unmet: u32,
    name: Option<Vec<u8>>,
}

impl Links {
    pub fn none_yet() -> Self {
        Self { labels: Some(BTreeSet::new()), ..Self::default() }
    }

    /// Takes note of one name of a file that is no directory.
    pub fn meet(&mut self, file: Times, label: Option<&Label>, path: impl FnOnce() -> PathBuf) {
        let key = (file.inode, file.born);
        if let Some(Unmet { unmet, name }) = self.open.get_mut(&key) {
            *unmet -= 1;
            if *unmet == 0 {
                self.named -= usize::from(name.is_some());
                self.open.remove(&key);
            }
        } else if file.names > 1 {
            match &mut self.labels {
                Some(labels) if labels.len() <= MOST_LABELS => labels.extend(label.cloned()),
                _ => self.labels = None,
            }
            self.was_full |= self.open.len() >= MOST_FOLLOWED;
            if !self.was_full {
                let name = (self.named < MOST_NAMED).then(|| path().into_os_string().into_vec());
                self.named += usize::from(name.is_some());
                self.open.insert(key, Unmet { unmet: file.names - 1, name });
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
            inodes: self.open.keys().map(|(inode, _)| *inode).collect(),
            labels: self.labels.clone(),
        }
    }
}

/// The files of a tree that have a hard link outside it; see
/// [`Report::outside_links`](crate::Report::outside_links).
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
    inodes: BTreeSet<u64>,
    /// `None` if not all are known.
    labels: Option<BTreeSet<Label>>,
}

impl OutsideLinks {
    /// Whether the file with this inode number, on the tree's filesystem, may be one of them.
    pub(crate) fn may_include(&self, inode: u64) -> bool {
        self.is_incomplete || self.inodes.contains(&inode)
    }

    /// Whether one of them may have a label that `is_meant` accepts.
    pub(crate) fn may_have(&self, is_meant: impl FnMut(&Label) -> bool) -> bool {
        self.labels.as_ref().is_none_or(|labels| labels.iter().any(is_meant))
    }
}

#[test]
fn past_its_limit_it_says_so_and_raises_no_false_alarm() {
    let mut links = Links::default();
    for _ in 0..2 {
        for inode in 0..2 * MOST_FOLLOWED as u64 {
            links.meet(Times { inode, names: 2, ..Times::default() }, None, PathBuf::new);
        }
        assert!(links.open.len() <= MOST_FOLLOWED);
    }
    assert_eq!(links.outside(), OutsideLinks { is_incomplete: true, ..OutsideLinks::default() });
}
