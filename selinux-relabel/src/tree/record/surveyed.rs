//! What the labelling is told of the survey, to save it work.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::fs::sealed::stable_hash;
use crate::fs::walk::Place;

/// A directory beyond these is taken for a newcomer if it changes, which only costs time.
const MOST_DIRECTORIES: usize = 1 << 17;

/// What a survey has learnt that is no part of the record, and only saves work.
#[derive(Default, BorshSerialize, BorshDeserialize)]
pub(crate) struct Directories {
    /// The directories that it has met, each as a hash of its inode number and its place.
    met: BTreeSet<u64>,
    pub is_all_wrong: bool,
}

impl Directories {
    pub fn none_yet() -> Self {
        Self { met: BTreeSet::new(), is_all_wrong: true }
    }

    pub fn add(&mut self, place: Place<'_>) {
        if self.met.len() < MOST_DIRECTORIES {
            self.met.insert(Self::key(place));
        }
    }

    pub fn contains(&self, place: Place<'_>) -> bool {
        self.met.contains(&Self::key(place))
    }

    fn key(place: Place<'_>) -> u64 {
        let [own, parents] = [place.inode(), place.parents_inode()].map(u64::to_le_bytes);
        stable_hash(&[&own, &parents, place.name().as_bytes()].concat())
    }
}
