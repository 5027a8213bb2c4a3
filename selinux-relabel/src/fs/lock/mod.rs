//! What the runs of one node share: the locks on trees, and how many threads each may have.
//!
//! A pod can lock anything in its volume, so this state is kept elsewhere, in a directory that only
//! its owner can enter. It is held as locks on bytes of files there, which the kernel drops when
//! their holder dies. Nothing is ever left to clean up.

mod budget;
mod bytes;
mod tree_lock;
mod wait_queue;

use std::fs::{DirBuilder, File, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::geteuid;

pub(crate) use self::budget::Share;
pub(crate) use self::tree_lock::{LockKey, TreeLock, Wait};

pub(crate) const SYSTEM_DIRECTORY: &str = "/run/selinux-relabel";

/// The directory that was `chosen`, or else the default.
///
/// Root has no fallback directory: a lock anywhere else would not keep the node's other runs out.
/// One who is root only in a user namespace, as under `podman unshare`, does not own `/run`, and
/// shares a directory with that user's other runs.
pub(crate) fn directory(chosen: Option<&Path>) -> PathBuf {
    if let Some(chosen) = chosen {
        return chosen.into();
    }
    if geteuid().is_root() && !fs::metadata("/run").is_ok_and(|run| run.uid() != 0) {
        return SYSTEM_DIRECTORY.into();
    }
    match env::var_os("XDG_RUNTIME_DIR") {
        Some(own) => Path::new(&own).join("selinux-relabel"),
        None => env::temp_dir().join(format!("selinux-relabel-{}", geteuid())),
    }
}

fn create(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

/// Opens `directory`, but only if we own it and nobody else can write to it.
pub(crate) fn open_if_private(directory: &Path) -> io::Result<File> {
    let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
    let directory = OpenOptions::new().read(true).custom_flags(flags).open(directory)?;
    let metadata = directory.metadata()?;
    if metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("others can write to it"));
    }
    Ok(directory)
}

/// Opens or creates a file in a private directory.
fn open(directory: &Path, name: &str) -> io::Result<File> {
    let directory = open_if_private(directory)?;
    let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    Ok(openat(&directory, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?.into())
}
