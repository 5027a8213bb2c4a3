//! The ways to reach one entry's label.
//!
//! | Way | Calls | When |
//! |---|---|---|
//! | `setxattrat` on a directory and a name | 1 | Linux 6.13 and later |
//! | `lsetxattr` on a name, in the thread's own working directory | 1 | older kernels, on our threads |
//! | `lsetxattr` on `/proc/thread-self/fd/DIR/name` | 1 | older kernels, otherwise |
//! | `setxattr` on `/proc/thread-self/fd/ENTRY` | 3 | the walk has opened the entry with `O_PATH` |
//!
//! A thread of ours gets a working directory of its own with `unshare`. The caller's thread never
//! does, so it takes the third way, as does one of ours for which `unshare` fails.
//!
//! The first three ways look up exactly one name in an open directory and do not follow it. So
//! whatever a pod puts under that name meanwhile, it is an entry of that directory.

use std::ffi::CStr;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Weak};

use nix::NixPath;
use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::unistd::fchdir;

use super::sys::{self, Address};
use super::walk::{Inode, Thread};
use crate::error::Context;
use crate::label::without_nul;
use crate::{Label, Result};

/// Fits any usual label. The kernel clears a buffer of this size on every read.
const USUAL_LENGTH: usize = 256;
/// The kernel's `XATTR_SIZE_MAX`.
const MAX_LENGTH: usize = 64 << 10;

/// One thread's means of turning an inode into an address.
#[derive(Debug)]
pub(crate) struct Addresser {
    way: Way,
    path: Vec<u8>,
}

#[derive(Debug, strum::Display)]
enum Way {
    #[strum(to_string = "with setxattrat")]
    At,
    /// The thread has its own working directory, and this is the directory that it is in. A `Weak`
    /// keeps no descriptor open, yet stops its address from being reused for another directory, so
    /// pointers can be compared.
    #[strum(to_string = "in its own working directory")]
    OwnWorkingDirectory(Weak<OwnedFd>),
    #[strum(to_string = "through /proc")]
    Proc,
}

impl Addresser {
    pub fn new(thread: Thread) -> Self {
        let way = if sys::has_xattrat() {
            Way::At
        } else if thread == Thread::Started && unshare(CloneFlags::CLONE_FS).is_ok() {
            Way::OwnWorkingDirectory(Weak::new())
        } else {
            Way::Proc
        };
        let who = if thread == Thread::Started { "a started thread" } else { "the calling thread" };
        tracing::debug!("{who} reaches labels {way}");
        Self { way, path: Vec::new() }
    }

    pub fn address<'a>(&'a mut self, inode: Inode<'a>) -> Address<'a> {
        let (dir, name) = match inode {
            Inode::Open(fd) => return Address::Open(fd),
            Inode::Pinned(fd) => return pinned(fd, &mut self.path),
            Inode::Named(dir, name) => (dir, name),
        };
        match &mut self.way {
            Way::At => return Address::At(dir.as_fd(), name),
            Way::OwnWorkingDirectory(current) => {
                if current.as_ptr() == Arc::as_ptr(dir) {
                    return Address::Link(name);
                }
                if fchdir(dir).is_ok() {
                    *current = Arc::downgrade(dir);
                    return Address::Link(name);
                }
            }
            Way::Proc => {}
        }
        Address::Link(proc_path(dir.as_fd(), Some(name), &mut self.path))
    }
}

/// The address of an `O_PATH` descriptor, which no xattr call takes directly.
///
/// Following the link in `/proc` lands on the inode itself, even if that is a symlink.
pub(crate) fn pinned<'a>(fd: BorrowedFd<'a>, path: &'a mut Vec<u8>) -> Address<'a> {
    Address::Followed(proc_path(fd, None, path))
}

fn proc_path<'a>(fd: BorrowedFd<'_>, name: Option<&CStr>, path: &'a mut Vec<u8>) -> &'a CStr {
    path.clear();
    write!(path, "/proc/thread-self/fd/{}", fd.as_raw_fd()).expect("a vector takes any write");
    if let Some(name) = name {
        path.push(b'/');
        path.extend_from_slice(name.to_bytes());
    }
    path.push(0);
    CStr::from_bytes_until_nul(path).expect("the NUL was just added")
}

/// The stored value without its NUL; empty if there is none.
pub(crate) fn read<'a>(address: Address<'_>, buffer: &'a mut Vec<u8>) -> nix::Result<&'a [u8]> {
    Ok(without_nul(read_raw(address, buffer)?.unwrap_or_default()))
}

/// The stored value byte for byte, if there is one.
pub(crate) fn read_raw<'a>(
    address: Address<'_>,
    buffer: &'a mut Vec<u8>,
) -> nix::Result<Option<&'a [u8]>> {
    buffer.resize(USUAL_LENGTH, 0);
    let mut length = sys::get_label(address, buffer);
    if length == Err(Errno::ERANGE) {
        buffer.resize(MAX_LENGTH, 0);
        length = sys::get_label(address, buffer);
    }
    match length {
        Ok(length) => Ok(Some(&buffer[..length])),
        Err(Errno::ENODATA) => Ok(None),
        Err(errno) => Err(errno),
    }
}

/// The label, if there is a well-formed one.
pub(crate) fn read_label(address: Address<'_>) -> nix::Result<Option<Label>> {
    Ok(Label::from_bytes(read(address, &mut Vec::new())?).ok())
}

impl Label {
    /// Reads the label of one file, or of a symlink itself. `None` if it has no well-formed one.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if the file is missing or cannot be asked.
    pub fn of_path(path: impl AsRef<Path>) -> Result<Option<Self>> {
        let path = path.as_ref();
        path.with_nix_path(|name| read_label(Address::Link(name)))
            .and_then(|read| read)
            .context("read the label of", path)
    }
}

/// The bytes to store: with a NUL, as libselinux writes them.
pub(crate) fn encode(label: &Label) -> Vec<u8> {
    format!("{label}\0").into_bytes()
}
