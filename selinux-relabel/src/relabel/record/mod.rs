//! The old labels of a tree, written down before the first is changed, and put back on request.
//!
//! A recorded run starts with a [`mod@survey`], a walk that writes each wrong entry's name, identity
//! and label to a [`mod@file`]. The labelling starts only when that is safely on disk, and adds
//! the [`late`] entries as it meets them. [`mod@undo`] visits just the entries in the record.

mod file;
mod late;
mod links;
mod survey;
mod surveyor;
mod undo;

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use self::file::{RecordFile, Summary};
pub use self::links::OutsideLinks;
pub(super) use self::survey::{Recorded, Surveyed, preview, survey};
pub(super) use self::undo::undo;
use crate::error::Context;
use crate::mount::stable_hash;
use crate::sys::Times;
use crate::{Label, Result};

/// Which runs keep a record; see [`Relabel::record_in`](crate::Relabel::record_in).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recording {
    /// Every run that changes a label.
    Always,
}

/// The labels that one tree had before a run, for [`Relabel::undo`](crate::Relabel::undo).
#[derive(Debug)]
pub struct Record {
    path: PathBuf,
    label: Label,
    summary: Summary,
}

impl Record {
    /// The records in a directory, in the order in which to undo them: the newest first.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if the directory cannot be listed. A record that cannot be
    /// read, is damaged or is of a later version appears as an error of that kind at the end of the
    /// list.
    pub fn all_in(directory: impl AsRef<Path>) -> Result<Vec<Result<Self>>> {
        let paths = file::finished_in(directory.as_ref()).context("list", &directory)?;
        let mut records: Vec<_> = paths.into_iter().map(Self::open).collect();
        records.sort_by_key(|found| Reverse(found.as_ref().ok().map(|r| r.summary.began)));
        Ok(records)
    }

    /// The file that holds this record.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn open(path: PathBuf) -> Result<Self> {
        let (_, summary) = RecordFile::open(&path).context("read", &path)?;
        Ok(Self { label: summary.subject.wanted.parse()?, path, summary })
    }

    /// Where the tree was, without symlinks.
    pub fn top(&self) -> &Path {
        self.names().next().unwrap_or(Path::new(""))
    }

    /// The label that the run gave the tree.
    pub fn label(&self) -> &Label {
        &self.label
    }

    /// The label that the top had, if that was a well-formed one.
    pub fn old_label(&self) -> Option<Label> {
        Label::from_bytes(self.summary.top_value.as_ref()?).ok()
    }

    /// How many entries the run set out to change.
    pub fn entries(&self) -> u64 {
        self.summary.entries
    }

    /// The paths that led to the top. There are several because a pod's own path to a volume
    /// disappears with the pod, while another mount of the volume may stay.
    fn names(&self) -> impl Iterator<Item = &Path> {
        self.summary.names.iter().map(|name| Path::new(OsStr::from_bytes(name)))
    }
}

/// What a record keeps for an entry: which inode it is, and the position of its label in a list.
#[derive(Clone, Copy)]
struct Tag(u64);

impl Tag {
    fn new(times: Times, label: u16) -> Self {
        // Filesystems soon reuse a deleted file's inode number, so the time of birth is added.
        let mut identity = [0; size_of::<u64>() + size_of::<i128>()];
        let (inode, born) = identity.split_at_mut(size_of::<u64>());
        inode.copy_from_slice(&times.inode.to_le_bytes());
        born.copy_from_slice(&times.born.to_le_bytes());
        Self(stable_hash(&identity) << u16::BITS | u64::from(label))
    }

    #[expect(clippy::cast_possible_truncation, reason = "it is the lowest bits")]
    fn label(self) -> u16 {
        self.0 as u16
    }

    fn inode(self) -> u64 {
        self.0 >> u16::BITS
    }

    fn is_of(self, times: Times) -> bool {
        self.0 == Self::new(times, self.label()).0
    }
}
