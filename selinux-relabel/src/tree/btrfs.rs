//! What a btrfs snapshot inside a volume does to a walk. It is no mount, so it is entered.

use std::os::fd::AsFd;

use nix::sys::stat::fstat;
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, fstatfs};
use nix::sys::statvfs::FsFlags;

use crate::fs::sys::Address;

/// Btrfs gives this inode number to [placeholders](is_placeholder) only.
const PLACEHOLDER_INODE: libc::ino_t = 2;

/// Whether `fd` is on a btrfs that is writable. `EROFS` there can only come from a read-only
/// snapshot, whereas disk errors make the whole filesystem read-only.
pub(super) fn is_writable_btrfs(fd: impl AsFd) -> bool {
    fstatfs(fd).is_ok_and(|found| {
        found.filesystem_type() == BTRFS_SUPER_MAGIC && !found.flags().contains(FsFlags::ST_RDONLY)
    })
}

/// Whether a directory is a *placeholder*: what a snapshot has in the place of a subvolume that was
/// nested in its original. A placeholder is always empty, and can have no label.
pub(super) fn is_placeholder(entry: Address<'_>) -> bool {
    let Address::Open(directory) = entry else { return false };
    fstat(directory).is_ok_and(|stat| stat.st_ino == PLACEHOLDER_INODE)
        && fstatfs(directory).is_ok_and(|found| found.filesystem_type() == BTRFS_SUPER_MAGIC)
}
