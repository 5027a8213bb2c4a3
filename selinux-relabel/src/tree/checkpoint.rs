//! What an interrupted run leaves for the next, in a file for each tree.
//!
//! A checkpoint only saves work. It is ignored if it is damaged, old, of another version, or made
//! for another label or tree. The work that it claims is done gets [rechecked](Scope::Recheck).

use std::io;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};

use super::exclude::Excludes;
use super::losses::Losses;
use super::phases::{Phases, Scope};
use super::top::OpenTop;
use crate::fs::cache_file::CacheFile;
use crate::fs::sealed::stable_hash;
use crate::fs::sys;
use crate::fs::walk::WorkLeft;
use crate::{Label, Relabel, Result};

const DIRECTORY: &str = "checkpoints";
const HEADER: &[u8] = b"selinux-relabel checkpoint 4\n";
const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) struct Checkpoint {
    pub subject: RunIdentity,
    /// A hash of the path by which the run reached the tree. Each pod has its own path to a volume.
    pub reached_by: u64,
    /// See [`Interruption::false_starts`](crate::Interruption::false_starts).
    pub false_starts: u32,
    pub phases: Phases,
    /// How many entries the attempts so far have labelled, and how many they have found right.
    pub changed: u64,
    pub found_right: u64,
    pub walk: Unfinished,
    pub losses: Losses,
    pub may_write_unread: bool,
}

/// A walk, and what is left of it.
#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) struct Unfinished {
    pub scope: Scope,
    pub sought: Losses,
    pub left: WorkLeft,
}

impl Checkpoint {
    /// Where one tree's checkpoint is kept. Only the run that has the lock may write there. An undo
    /// keeps its place in the same file, so a run and an undo each replace what the other has left.
    pub fn file(options: &Relabel, top: &OpenTop) -> Result<CacheFile> {
        let directory = options.state_directory().join(DIRECTORY);
        Ok(CacheFile::new(&directory, top.lock_key()?.hash(), LIFETIME))
    }

    pub fn load(file: &CacheFile) -> Option<Self> {
        file.get(HEADER).filter(|found: &Self| found.walk.left.is_well_formed())
    }

    pub fn save(&self, file: &CacheFile) -> io::Result<()> {
        file.put(HEADER, self)
    }
}

/// What must be the same for a run to continue another. A record stores this too.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct RunIdentity {
    pub wanted: String,
    /// A hash of the patterns and the mounts that hide entries.
    pub left_out: u64,
    /// The top's inode number and time of birth.
    pub top: (u64, i128),
    pub top_label: Option<String>,
}

impl RunIdentity {
    pub fn new(
        times: sys::Times,
        top: &OpenTop,
        found: Option<&Label>,
        wanted: &Label,
        excludes: &Excludes,
    ) -> Self {
        let mut mounts = top.nested_mounts().unwrap_or_default();
        mounts.sort();
        Self {
            wanted: wanted.to_string(),
            left_out: stable_hash(format!("{excludes:?} {mounts:?}").as_bytes()),
            top: (times.inode, times.born),
            top_label: found.map(Label::to_string),
        }
    }
}
