//! What identifies the work of a run, in a checkpoint or a record.

use borsh::{BorshDeserialize, BorshSerialize};

use super::exclude::Excludes;
use super::top::OpenTop;
use crate::Label;
use crate::fs::sealed::stable_hash;
use crate::fs::sys;

/// What must be the same for a run to continue another.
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
