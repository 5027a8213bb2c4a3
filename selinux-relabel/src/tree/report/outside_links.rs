//! Hard links that lead out of a tree.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::Label;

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
    pub(crate) inodes: BTreeSet<u64>,
    /// `None` if not all are known.
    pub(crate) labels: Option<BTreeSet<Label>>,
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
