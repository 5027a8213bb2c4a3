//! What the runs of one node share: the locks on trees, and how many threads each may have.
//!
//! A pod can lock anything in its volume, so this state is kept elsewhere, in a directory that only
//! its owner can enter. It is held as locks on bytes of files there, which the kernel drops when
//! their holder dies. Nothing is ever left to clean up. The locks belong to the open file, so two
//! threads of one runtime exclude each other as two processes do.

mod budget;
mod tree_lock;
mod wait_queue;

use std::fs::{DirBuilder, File, OpenOptions};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use libc::off_t;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, openat};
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

pub(super) fn create(directory: &Path) -> io::Result<()> {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hold {
    Shared,
    Exclusive,
}

/// Locks one byte without waiting. Returns false if someone else's lock is in the way.
fn try_lock(file: &File, hold: Hold, byte: off_t) -> io::Result<bool> {
    match fcntl(file, FcntlArg::F_OFD_SETLK(&request(Some(hold), byte..byte + 1))) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

fn unlock_all(file: &File) -> io::Result<()> {
    // A length of zero reaches to the end.
    Ok(fcntl(file, FcntlArg::F_OFD_SETLK(&request(None, 0..0))).map(drop)?)
}

/// Whether someone else's lock on any of `bytes` would keep this one out.
fn is_taken(file: &File, hold: Hold, bytes: Range<off_t>) -> io::Result<bool> {
    if bytes.is_empty() {
        return Ok(false);
    }
    let mut found = request(Some(hold), bytes);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut found))?;
    Ok(libc::c_int::from(found.l_type) != libc::F_UNLCK)
}

#[expect(clippy::cast_possible_truncation, reason = "the constants are below 3")]
fn request(hold: Option<Hold>, bytes: Range<off_t>) -> libc::flock {
    let kind = match hold {
        Some(Hold::Shared) => libc::F_RDLCK,
        Some(Hold::Exclusive) => libc::F_WRLCK,
        None => libc::F_UNLCK,
    };
    libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: bytes.start,
        l_len: bytes.end - bytes.start,
        l_pid: 0,
    }
}
