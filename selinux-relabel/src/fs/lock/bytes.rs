//! Locks on bytes of a file. They belong to the open file, so two threads of one runtime exclude
//! each other as two processes do.

use std::fs::File;
use std::io;
use std::ops::Range;

use libc::off_t;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hold {
    Shared,
    Exclusive,
}

impl Hold {
    fn kind(self) -> libc::c_int {
        if self == Self::Shared { libc::F_RDLCK } else { libc::F_WRLCK }
    }
}

/// Locks one byte without waiting. Returns false if someone else's lock is in the way.
pub(super) fn try_lock(file: &File, hold: Hold, byte: off_t) -> io::Result<bool> {
    match fcntl(file, FcntlArg::F_OFD_SETLK(&request(hold.kind(), byte..byte + 1))) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

pub(super) fn unlock_all(file: &File) -> io::Result<()> {
    // A length of zero reaches to the end.
    Ok(fcntl(file, FcntlArg::F_OFD_SETLK(&request(libc::F_UNLCK, 0..0))).map(drop)?)
}

/// Whether someone else's lock on any of `bytes` would keep this one out.
pub(super) fn is_taken(file: &File, hold: Hold, bytes: Range<off_t>) -> io::Result<bool> {
    if bytes.is_empty() {
        return Ok(false);
    }
    let mut found = request(hold.kind(), bytes);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut found))?;
    Ok(libc::c_int::from(found.l_type) != libc::F_UNLCK)
}

#[expect(clippy::cast_possible_truncation, reason = "the constants are below 3")]
fn request(kind: libc::c_int, bytes: Range<off_t>) -> libc::flock {
    libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: bytes.start,
        l_len: bytes.end - bytes.start,
        l_pid: 0,
    }
}
