//! The system calls that `nix` lacks.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_long};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use nix::errno::Errno;
use rustix::fs::{AtFlags, CWD, Statx, StatxAttributes, StatxFlags, StatxTimestamp};

const ATTRIBUTE: &CStr = c"security.selinux";
const IDENTITY: StatxFlags =
    StatxFlags::NLINK.union(StatxFlags::UID).union(StatxFlags::INO).union(StatxFlags::BTIME);

// These calls came with Linux 6.13. `libc` lacks their numbers, which are the same on every
// architecture in `NUMBERS_APPLY`.
const SYS_SETXATTRAT: c_long = 463;
const SYS_GETXATTRAT: c_long = 464;
const SYS_REMOVEXATTRAT: c_long = 466;
const NUMBERS_APPLY: bool = cfg!(any(
    all(target_arch = "x86_64", target_pointer_width = "64"),
    target_arch = "aarch64",
    target_arch = "powerpc64",
    target_arch = "riscv64",
    target_arch = "s390x",
));

/// The kernel's `struct xattr_args`.
#[repr(C, align(8))]
struct XattrArgs {
    value: u64,
    size: u32,
    flags: u32,
}

/// How a system call names an inode.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Address<'a> {
    /// A descriptor that is really open, not `O_PATH`.
    Open(BorrowedFd<'a>),
    /// A name in a directory, not followed. Needs [`has_xattrat`].
    At(BorrowedFd<'a>, &'a CStr),
    /// A path whose last component is not followed.
    Link(&'a CStr),
    /// A path that is followed to its end. Only for a descriptor's link in `/proc`.
    Followed(&'a CStr),
}

/// Whether `setxattrat` and `getxattrat` work here.
///
/// Seccomp filters and FUSE servers make the error of a real call unreliable, so the probe passes
/// an argument structure of size zero. A kernel that has the call refuses that with `EINVAL` before
/// it looks anything up, and any other answer means that the call is not available.
pub(crate) fn has_xattrat() -> bool {
    let refuses_empty_arguments = |number| {
        let null = ptr::null::<u8>();
        // SAFETY: the kernel checks user pointers, and null ones give it no memory of ours.
        let result = unsafe { libc::syscall(number, -1_isize, null, 0_usize, null, null, 0_usize) };
        Errno::result(result) == Err(Errno::EINVAL)
    };
    NUMBERS_APPLY && [SYS_SETXATTRAT, SYS_GETXATTRAT].into_iter().all(refuses_empty_arguments)
}

/// Reads a label into `buffer`, which must not be empty, and returns its length.
pub(crate) fn get_label(address: Address<'_>, buffer: &mut [u8]) -> nix::Result<usize> {
    let (name, size, value) = (ATTRIBUTE.as_ptr(), buffer.len(), buffer.as_mut_ptr().cast());
    // SAFETY: each string ends in NUL, each descriptor is borrowed for the call, and the kernel
    // writes at most `size` bytes to `value`, which is borrowed exclusively.
    let length = uninterrupted(|| unsafe {
        match address {
            Address::Open(fd) => libc::fgetxattr(fd.as_raw_fd(), name, value, size),
            Address::At(dir, entry) => xattrat(SYS_GETXATTRAT, dir, entry, value.cast(), size),
            Address::Link(path) => libc::lgetxattr(path.as_ptr(), name, value, size),
            Address::Followed(path) => libc::getxattr(path.as_ptr(), name, value, size),
        }
    })?;
    Ok(length.unsigned_abs())
}

pub(crate) fn set_label(address: Address<'_>, label: &[u8]) -> nix::Result<()> {
    let (name, size, value) = (ATTRIBUTE.as_ptr(), label.len(), label.as_ptr().cast());
    // SAFETY: each string ends in NUL, each descriptor is borrowed for the call, and the kernel
    // only reads the `size` bytes at `value`.
    uninterrupted(|| unsafe {
        match address {
            Address::Open(fd) => libc::fsetxattr(fd.as_raw_fd(), name, value, size, 0) as isize,
            Address::At(dir, entry) => xattrat(SYS_SETXATTRAT, dir, entry, value.cast(), size),
            Address::Link(path) => libc::lsetxattr(path.as_ptr(), name, value, size, 0) as isize,
            Address::Followed(path) => libc::setxattr(path.as_ptr(), name, value, size, 0) as isize,
        }
    })
    .map(drop)
}

/// Removes a label. Only a kernel without SELinux allows that, but only such a kernel shows a file
/// as having no label, so no other needs it.
pub(crate) fn remove_label(address: Address<'_>) -> nix::Result<()> {
    let (name, flags) = (ATTRIBUTE.as_ptr(), c_long::from(libc::AT_SYMLINK_NOFOLLOW));
    // SAFETY: each string ends in NUL, and each descriptor is borrowed for the call.
    uninterrupted(|| unsafe {
        match address {
            Address::Open(fd) => libc::fremovexattr(fd.as_raw_fd(), name) as isize,
            Address::At(dir, entry) => {
                let dir = c_long::from(dir.as_raw_fd());
                let result = libc::syscall(SYS_REMOVEXATTRAT, dir, entry.as_ptr(), flags, name);
                if result == 0 { 0 } else { -1 }
            }
            Address::Link(path) => libc::lremovexattr(path.as_ptr(), name) as isize,
            Address::Followed(path) => libc::removexattr(path.as_ptr(), name) as isize,
        }
    })
    .map(drop)
}

/// # Safety
/// `value` must be valid for `size` bytes: for writing if `number` is `getxattrat`.
#[expect(clippy::cast_possible_truncation, reason = "c_long is as wide as isize on Linux")]
unsafe fn xattrat(
    number: c_long,
    dir: BorrowedFd<'_>,
    entry: &CStr,
    value: *const u8,
    size: usize,
) -> isize {
    let size = u32::try_from(size).unwrap_or(u32::MAX);
    let arguments = XattrArgs { value: value.expose_provenance() as u64, size, flags: 0 };
    // SAFETY: `arguments` has the kernel's layout and outlives the call; the caller vouches for
    // the buffer that it points to.
    unsafe {
        libc::syscall(
            number,
            c_long::from(dir.as_raw_fd()),
            entry.as_ptr(),
            c_long::from(libc::AT_SYMLINK_NOFOLLOW),
            ATTRIBUTE.as_ptr(),
            &raw const arguments,
            size_of::<XattrArgs>(),
        ) as isize
    }
}

/// An inode's number and its timestamps, in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Times {
    pub inode: u64,
    /// 0 if the filesystem does not keep it.
    pub born: i128,
    pub changed: i128,
    pub modified: i128,
    /// How many hard links it has.
    pub names: u32,
    pub owner: u32,
    /// Whether it is immutable or append-only.
    pub is_immutable: bool,
}

pub(crate) fn times(address: Address<'_>) -> nix::Result<Times> {
    let wanted = StatxFlags::CTIME | StatxFlags::MTIME;
    let statx = statx(address, wanted | IDENTITY)?;
    if !StatxFlags::from_bits_retain(statx.stx_mask).contains(wanted) {
        return Err(Errno::ENODATA);
    }
    Ok(statx.into())
}

/// Like [`times`], without `changed` and `modified`: once those have been asked for, the inode's
/// next change costs more. Before Linux 4.11 there is no `statx`, so every inode gets the same
/// zeroed value.
pub(crate) fn identity(address: Address<'_>) -> nix::Result<Times> {
    match statx(address, IDENTITY) {
        Err(Errno::ENOSYS) => Ok(Times::default()),
        statx => statx.map(Times::from),
    }
}

impl From<Statx> for Times {
    fn from(statx: Statx) -> Self {
        let moment = |time: StatxTimestamp| {
            i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec)
        };
        let frozen = StatxAttributes::IMMUTABLE | StatxAttributes::APPEND;
        Self {
            inode: statx.stx_ino,
            born: moment(statx.stx_btime),
            changed: moment(statx.stx_ctime),
            modified: moment(statx.stx_mtime),
            names: statx.stx_nlink,
            owner: statx.stx_uid,
            is_immutable: statx.stx_attributes.intersects(frozen),
        }
    }
}

fn statx(address: Address<'_>, wanted: StatxFlags) -> nix::Result<Statx> {
    let (dir, path, flags) = match address {
        Address::Open(fd) => (fd, c"", AtFlags::EMPTY_PATH),
        Address::At(dir, entry) => (dir, entry, AtFlags::SYMLINK_NOFOLLOW),
        Address::Link(path) => (CWD, path, AtFlags::SYMLINK_NOFOLLOW),
        Address::Followed(path) => (CWD, path, AtFlags::empty()),
    };
    rustix::fs::statx(dir, path, flags | AtFlags::NO_AUTOMOUNT, wanted)
        .map_err(|errno| Errno::from_raw(errno.raw_os_error()))
}

/// Repeats `call` after `EINTR`: network and FUSE filesystems give up on a call when a signal
/// arrives.
fn uninterrupted(mut call: impl FnMut() -> isize) -> nix::Result<isize> {
    loop {
        match Errno::result(call()) {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}
