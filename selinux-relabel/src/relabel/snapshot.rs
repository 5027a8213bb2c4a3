//! What a btrfs snapshot inside a volume does to a walk. It is no mount, so it is entered.

use std::os::fd::AsFd;

use nix::sys::stat::fstat;
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, fstatfs};
use nix::sys::statvfs::FsFlags;

/// Btrfs gives this number to placeholders only.
const PLACEHOLDER_INODE: libc::ino_t = 2;

/// If so, only a snapshot can be read-only there. After disk errors the whole filesystem is.
pub(super) fn is_writable_btrfs(fd: impl AsFd) -> bool {
    fstatfs(fd).is_ok_and(|found| {
        found.filesystem_type() == BTRFS_SUPER_MAGIC && !found.flags().contains(FsFlags::ST_RDONLY)
    })
}

/// Whether a directory stands where the snapshot's original holds another subvolume. It is always
/// empty, and can have no label.
pub(super) fn is_placeholder(directory: impl AsFd) -> bool {
    fstat(&directory).is_ok_and(|stat| stat.st_ino == PLACEHOLDER_INODE)
        && fstatfs(directory).is_ok_and(|found| found.filesystem_type() == BTRFS_SUPER_MAGIC)
}
