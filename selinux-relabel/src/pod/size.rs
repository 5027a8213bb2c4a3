//! How large a volume is, where its filesystem tells that without a walk.

use std::path::Path;

use crate::Location;
use nix::sys::statvfs::statvfs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VolumeSize {
    /// The inodes in use on its filesystem.
    pub entries: u64,
    /// Whether the volume is the whole filesystem. If not, `entries` is only an upper bound.
    pub is_its_own: bool,
}

impl VolumeSize {
    /// `None` for a filesystem that does not count its inodes, such as btrfs.
    #[allow(clippy::useless_conversion, reason = "the counts are narrower on some targets")]
    pub(super) fn of(path: &Path, location: &Location) -> Option<Self> {
        let found = statvfs(path).ok()?;
        let entries = u64::from(found.files()).checked_sub(found.files_free().into())?;
        (entries > 0).then_some(Self { entries, is_its_own: location.parent().is_none() })
    }
}
