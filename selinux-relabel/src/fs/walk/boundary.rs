//! Opening one name without leaving the top's mount.
//!
//! To *pin* an entry is to open it with `O_PATH` and check that it is on that mount. No rename can
//! change which inode the descriptor means.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat, openat2};
use nix::sys::stat::{Mode, fstat};

use super::Place;

const PIN: OFlag = OFlag::O_PATH.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);
const LIST: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

/// The edge of one mount. Each method answers `EXDEV` for a name that another mount covers.
#[derive(Debug)]
pub(crate) struct Boundary {
    mount_id: u64,
    device: libc::dev_t,
    has_openat2: bool,
    /// Whether a name might lead to another mount.
    ///
    /// If so, every entry must be pinned, not only those that the mount table names: from its own
    /// mount namespace a pod can rename what is a mount point in ours.
    pub(super) may_hold_mounts: bool,
    /// The mount points beneath the top, relative to it. They are indexed by last name and depth,
    /// since those are known for every entry, while its path would have to be built.
    nested: HashMap<OsString, HashMap<usize, HashSet<PathBuf>>>,
}

impl Boundary {
    /// `points` are the mount points beneath the top, relative to it, if they are known.
    pub fn new(
        top: BorrowedFd<'_>,
        mount_id: u64,
        points: Option<Vec<PathBuf>>,
    ) -> nix::Result<Self> {
        let has_openat2 = open_on_same_mount(top, c".", PIN).is_ok();
        let may_hold_mounts = points.as_ref().is_none_or(|points| !points.is_empty());
        let mut nested: HashMap<_, HashMap<_, HashSet<_>>> = HashMap::new();
        for point in points.into_iter().flatten() {
            let by_depth = nested.entry(point.file_name().unwrap_or_default().into()).or_default();
            by_depth.entry(point.iter().count()).or_default().insert(point);
        }
        Ok(Self { mount_id, device: fstat(top)?.st_dev, has_openat2, may_hold_mounts, nested })
    }

    /// Whether the mount table has a mount at an entry. The walk does not even look up such a name,
    /// because the mount's server may be dead.
    pub(super) fn is_listed_mount(&self, place: Place<'_>) -> bool {
        let alike = self.nested.get(place.name()).and_then(|by_depth| by_depth.get(&place.depth()));
        alike.is_some_and(|points| points.contains(&place.path()))
    }

    pub(super) fn open_directory(
        &self,
        parent: BorrowedFd<'_>,
        name: &CStr,
    ) -> nix::Result<OwnedFd> {
        if self.has_openat2 {
            return open_on_same_mount(parent, name, LIST);
        }
        if self.may_hold_mounts {
            return open_directory_itself(self.pin(parent, name)?.as_fd());
        }
        // A different device number means an automount or just a btrfs subvolume. The mount id
        // tells which.
        let directory = openat(parent, name, LIST, Mode::empty())?;
        if fstat(&directory)?.st_dev == self.device {
            Ok(directory)
        } else {
            self.confine(directory)
        }
    }

    pub(super) fn pin(&self, parent: BorrowedFd<'_>, name: &CStr) -> nix::Result<OwnedFd> {
        if self.has_openat2 {
            return open_on_same_mount(parent, name, PIN);
        }
        self.confine(openat(parent, name, PIN, Mode::empty())?)
    }

    fn confine(&self, fd: OwnedFd) -> nix::Result<OwnedFd> {
        if mount_id(fd.as_fd())? == self.mount_id { Ok(fd) } else { Err(Errno::EXDEV) }
    }
}

fn open_on_same_mount(parent: BorrowedFd<'_>, name: &CStr, flags: OFlag) -> nix::Result<OwnedFd> {
    openat2(parent, name, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_XDEV))
}

/// Opens a pinned directory for listing, from its beginning.
pub(crate) fn open_directory_itself(pinned: BorrowedFd<'_>) -> nix::Result<OwnedFd> {
    openat(pinned, c".", LIST, Mode::empty())
}

/// The id of a descriptor's mount. Unlike `statx`, this works on every kernel and asks no server.
pub(crate) fn mount_id(fd: BorrowedFd<'_>) -> nix::Result<u64> {
    let path = format!("/proc/thread-self/fdinfo/{}", fd.as_raw_fd());
    let file = open(path.as_str(), OFlag::O_CLOEXEC, Mode::empty())?;
    let mut text = [0; 256];
    let length = nix::unistd::read(&file, &mut text)?;
    String::from_utf8_lossy(&text[..length])
        .lines()
        .find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok())
        .ok_or(Errno::EBADMSG)
}
