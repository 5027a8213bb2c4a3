//! The files that hold a tree's old labels.
//!
//! The [survey](super::survey) writes each wrong entry's name, identity and label to a
//! [`mod@file`]. The labelling starts only when that is safely on disk, and adds the [`late`]
//! entries as it meets them.

mod file;
mod late;
mod links;
mod surveyed;
mod tag;

use std::collections::BTreeMap;

use nix::errno::Errno;

pub(crate) use self::file::{
    RecordFile, RecordPaths, Segment, Summary, Value, finished_in, number_of,
};
pub(crate) use self::late::LateRecord;
pub(crate) use self::links::Links;
pub(crate) use self::surveyed::Directories;
pub(crate) use self::tag::Tag;
use crate::Operation;

/// What the labelling must know of its record.
pub(crate) struct Recorded {
    pub late: LateRecord,
    pub gaps: Gaps,
    /// If the survey took several attempts and found nothing wrong, only a recheck is left.
    pub found_all_right: bool,
}

/// The entries that a survey could not read or list, by inode number, and what failed. The
/// labelling leaves them out, since nothing could bring their labels back.
pub(crate) type Gaps = BTreeMap<u64, (Operation, Errno)>;
