//! Turn-taking between runs on the same files.
//!
//! A pod can lock anything in its volume, so the lock is in a directory that only its owner can
//! enter. One empty file serves every volume: a run locks the byte that its location hashes to,
//! and shares the bytes of the directories above it. A volume and its subPath thus take turns,
//! while two subPaths do not. The kernel drops the locks when the holder dies.

use std::fs::{DirBuilder, File, OpenOptions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, openat};
use nix::sys::stat::Mode;
use nix::unistd::geteuid;

use crate::mount::stable_hash;
use crate::walk::Control;

const SYSTEM_DIRECTORY: &str = "/run/selinux-relabel";
/// A blocking wait could not be cancelled, so the lock is polled.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The right to write to one tree, until it is dropped.
#[derive(Debug)]
pub(crate) struct Turn {
    _locked: File,
}

impl Turn {
    /// Waits for the tree at `path` of the filesystem `device`. `None` if the run is stopped first.
    pub fn take(
        directory: Option<&Path>,
        device: (u32, u32),
        path: &Path,
        control: &Control,
    ) -> io::Result<Option<Self>> {
        let directory = directory.map_or_else(default_directory, PathBuf::from);
        let file = open(&directory)
            .map_err(|error| io::Error::other(format!("cannot use {directory:?}: {error}")))?;
        let mut levels: Vec<_> = path.ancestors().collect();
        // Every run locks from the outside in, so no two can wait for each other.
        while let Some(level) = levels.pop() {
            let kind = if levels.is_empty() { libc::F_WRLCK } else { libc::F_RDLCK };
            while !try_lock(&file, kind, offset(device, level))? {
                if !control.sleep(POLL_INTERVAL) {
                    return Ok(None);
                }
            }
        }
        Ok(Some(Self { _locked: file }))
    }
}

/// Root has no second choice: a lock anywhere else would not keep the node's other runs out.
fn default_directory() -> PathBuf {
    if geteuid().is_root() {
        return SYSTEM_DIRECTORY.into();
    }
    let base = env::var_os("XDG_RUNTIME_DIR").map_or_else(env::temp_dir, PathBuf::from);
    base.join(format!("selinux-relabel-{}", geteuid()))
}

fn open(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
    let directory = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
    let metadata = directory.metadata()?;
    if metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("others can write to it"));
    }
    let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    Ok(openat(&directory, "lock", flags, Mode::S_IRUSR | Mode::S_IWUSR)?.into())
}

#[expect(clippy::cast_possible_truncation, reason = "the constants are below 3")]
fn try_lock(file: &File, kind: libc::c_int, offset: libc::off_t) -> io::Result<bool> {
    let range = libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: offset,
        l_len: 1,
        l_pid: 0,
    };
    // These locks belong to the open file, so two threads of one runtime also take turns.
    match fcntl(file, FcntlArg::F_OFD_SETLK(&range)) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// Every release must agree on this. A collision only makes a run wait.
fn offset((major, minor): (u32, u32), path: &Path) -> libc::off_t {
    let bytes = [&major.to_le_bytes(), &minor.to_le_bytes(), path.as_os_str().as_bytes()].concat();
    let hash = stable_hash(&bytes);
    libc::off_t::try_from(hash >> (u64::BITS + 2 - libc::off_t::BITS)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn overlapping_trees_take_turns_and_others_do_not() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = scratch.path().join("locks");
        let impatient = Control::new(None, Some(Instant::now()), None);
        let take = |minor, path: &str| {
            Turn::take(Some(&directory), (8, minor), Path::new(path), &impatient).unwrap()
        };
        let held = take(0, "/pv/a").unwrap();
        assert!(["/pv/a", "/pv/a/inner", "/pv"].iter().all(|path| take(0, path).is_none()));
        assert!(take(0, "/pv/b").is_some() && take(1, "/pv/a").is_some());
        drop(held);
        assert!(take(0, "/pv").is_some());
    }
}
