//! Places in a filesystem, as opposed to paths that lead to them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Where files are in their filesystem, whichever bind mount leads to them.
///
/// In sorted order, a location is directly followed by all the locations that it contains.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    pub(crate) device: (u32, u32),
    pub(crate) path: PathBuf,
    pub(super) tmpfs: bool,
}

impl Location {
    /// Whether `other` is this place or lies beneath it.
    pub fn contains(&self, other: &Self) -> bool {
        self.device == other.device && beneath(&other.path, &self.path).is_some()
    }

    /// Whether one of the two contains the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }

    /// Whether both are in one filesystem.
    pub(crate) fn is_on_the_filesystem_of(&self, other: &Self) -> bool {
        self.device == other.device
    }

    /// The directory that this place is in. `None` for the root of the filesystem.
    pub fn parent(&self) -> Option<Self> {
        Some(Self { path: self.path.parent()?.into(), ..*self })
    }

    /// The path from the root of the filesystem. Its last component is the name that audit records
    /// give the inode.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the filesystem is a tmpfs.
    pub fn is_on_tmpfs(&self) -> bool {
        self.tmpfs
    }
}

/// `Path::strip_prefix` for normalised paths. It compares bytes, which is faster, because a node
/// has many mounts to compare.
pub(super) fn beneath<'a>(path: &'a Path, prefix: &Path) -> Option<&'a Path> {
    let prefix = prefix.as_os_str().as_bytes();
    let prefix = prefix.strip_suffix(b"/").unwrap_or(prefix);
    match path.as_os_str().as_bytes().strip_prefix(prefix)? {
        [b'/', rest @ ..] | rest @ [] => Some(Path::new(OsStr::from_bytes(rest))),
        _ => None,
    }
}

/// `Path::join`, without the trailing slash that an empty `rest` would add.
pub(crate) fn join(base: &Path, rest: &Path) -> PathBuf {
    if rest.as_os_str().is_empty() { base.into() } else { base.join(rest) }
}
