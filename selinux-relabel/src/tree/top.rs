//! Opening the top of a tree, and finding out which mount it is on.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat, openat2, readlink};
use nix::sys::stat::{FileStat, Mode, fstat, major, minor};

use crate::error::Context;
use crate::fs::lock::LockKey;
use crate::fs::mount::Mount;
use crate::fs::sys::{self, Address, Times};
use crate::fs::walk::{Boundary, mount_id};
use crate::fs::xattr;
use crate::kubelet::{Pod, PodPath, Volume};
use crate::{Error, ErrorKind, Label, Location, MountTable, Result};

const PIN: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// The directory or file that a run starts from.
///
/// It converts from a path, whose symlinks are followed; from a descriptor, which may be `O_PATH`;
/// and from a [`Volume`]. The path of a volume in its pod's directory stands for that volume.
#[derive(Clone, Copy, Debug)]
pub struct Top<'a>(TopKind<'a>);

#[derive(Clone, Copy, Debug)]
enum TopKind<'a> {
    Path(&'a Path),
    Resolved(&'a Path),
    Volume(&'a Volume),
    Descriptor(BorrowedFd<'a>),
}

impl<'a> Top<'a> {
    /// An absolute path that is refused if any part of it is a symlink.
    ///
    /// Use it where a pod may control a directory on the way. If the mount table says that the
    /// path can hold no labels, it is not even opened.
    pub fn without_symlinks(path: &'a Path) -> Self {
        Self(TopKind::Resolved(path))
    }

    /// The path, if the mount table can be asked about it before it is opened.
    pub(crate) fn resolved_path(self) -> Result<Option<&'a Path>> {
        Ok(match self.0 {
            TopKind::Resolved(path) => Some(path),
            TopKind::Volume(volume) => Some(volume.path_to_label()?),
            TopKind::Path(_) | TopKind::Descriptor(_) => None,
        })
    }

    /// The volume that a plain path names, so that `volume.path()` is no way round its guards.
    pub(crate) fn volume_at_its_path(self, mounts: &MountTable) -> Option<Volume> {
        let TopKind::Path(path) = self.0 else { return None };
        let volumes = Pod::open(PodPath::anywhere(path)?.directory()).ok()?.volumes(mounts).ok()?;
        volumes.into_iter().find(|volume| volume.path() == path)
    }

    pub(crate) fn is_volume(self) -> bool {
        matches!(self.0, TopKind::Volume(_))
    }

    /// Whether kubelet made the files itself, so that they cannot be the system's.
    pub(crate) fn is_kubelets_own(self) -> bool {
        matches!(self.0, TopKind::Volume(volume) if !volume.can_be_shared())
    }

    pub(crate) fn open(self, mounts: Arc<MountTable>) -> Result<OpenTop> {
        let (given, fd) = match self.0 {
            TopKind::Path(path) => {
                (Some(path), open(path, PIN, Mode::empty()).context("open", path)?)
            }
            TopKind::Resolved(path) => (Some(path), open_without_symlinks(path)?),
            TopKind::Volume(volume) => (Some(volume.path()), open_without_symlinks(volume.path())?),
            TopKind::Descriptor(fd) => {
                (None, fd.try_clone_to_owned().context("copy", "descriptor")?)
            }
        };
        let link = format!("/proc/thread-self/fd/{}", fd.as_raw_fd());
        let resolved = PathBuf::from(readlink(link.as_str()).context("resolve", &link)?);
        let shown = given.unwrap_or(&resolved).to_owned();
        let mount_id = mount_id(fd.as_fd()).context("find the mount of", &shown)?;
        let mounts =
            if mounts.by_id(mount_id).is_some() { mounts } else { Arc::new(MountTable::read()?) };
        Ok(OpenTop { fd, shown, resolved, mount_id, mounts })
    }
}

impl<'a, P: AsRef<Path> + ?Sized> From<&'a P> for Top<'a> {
    fn from(path: &'a P) -> Self {
        Self(TopKind::Path(path.as_ref()))
    }
}

impl<'a> From<BorrowedFd<'a>> for Top<'a> {
    fn from(fd: BorrowedFd<'a>) -> Self {
        Self(TopKind::Descriptor(fd))
    }
}

impl<'a> From<&'a Volume> for Top<'a> {
    fn from(volume: &'a Volume) -> Self {
        Self(TopKind::Volume(volume))
    }
}

/// A top that is held open, so that no rename can change which inode is meant.
pub(crate) struct OpenTop {
    pub fd: OwnedFd,
    /// As the caller spelled it, for messages.
    pub shown: PathBuf,
    pub resolved: PathBuf,
    pub mount_id: u64,
    pub mounts: Arc<MountTable>,
}

impl OpenTop {
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            fd: self.fd.try_clone().context("copy the descriptor of", &self.shown)?,
            shown: self.shown.clone(),
            resolved: self.resolved.clone(),
            mount_id: self.mount_id,
            mounts: Arc::clone(&self.mounts),
        })
    }

    /// The edge of the top's mount. `None` if the top is no directory, and so has nothing to walk.
    pub fn boundary(&self) -> Result<Option<Arc<Boundary>>> {
        let boundary = || Boundary::new(self.fd.as_fd(), self.mount_id, self.nested_mounts());
        let boundary = self.is_directory()?.then(boundary).transpose();
        Ok(boundary.context("examine", &self.shown)?.map(Arc::new))
    }

    /// `None` for a mount of another namespace, or one outside a chroot.
    pub fn mount(&self) -> Option<&Mount> {
        self.mounts.by_id(self.mount_id)
    }

    pub fn location(&self) -> Option<Location> {
        self.mount()?.locate(&self.resolved)
    }

    pub fn lock_key(&self) -> Result<LockKey> {
        if let Some(Location { device, path, .. }) = self.location() {
            return Ok(LockKey { device, path });
        }
        let stat = self.stat()?;
        let part = |number| u32::try_from(number).unwrap_or_default();
        let device = (part(major(stat.st_dev)), part(minor(stat.st_dev)));
        Ok(LockKey { device, path: format!("/{}", stat.st_ino).into() })
    }

    pub fn nested_mounts(&self) -> Option<Vec<PathBuf>> {
        // If the resolved path is not under the top's mount point, as after the directory was
        // moved, the table cannot tell what is mounted beneath the top.
        self.location().and(self.mounts.nested(self.mount()?, &self.resolved))
    }

    /// The absolute paths that lead to the top, some perhaps more than once.
    pub fn names(&self) -> impl Iterator<Item = PathBuf> {
        let aliases: Option<Vec<_>> =
            self.location().map(|location| self.mounts.aliases(&location, None).collect());
        std::iter::once(self.resolved.clone()).chain(aliases.into_iter().flatten())
    }

    pub fn label(&self) -> nix::Result<Option<Label>> {
        xattr::read_label(self.address(&mut Vec::new()))
    }

    pub fn identity(&self) -> Result<Times> {
        sys::identity(self.address(&mut Vec::new())).context("examine", &self.shown)
    }

    /// The top's address for a system call. The path in `/proc` is written into `buffer`.
    pub fn address<'a>(&'a self, buffer: &'a mut Vec<u8>) -> Address<'a> {
        xattr::pinned(self.fd.as_fd(), buffer)
    }

    pub fn stat(&self) -> Result<FileStat> {
        fstat(&self.fd).context("examine", &self.shown)
    }

    pub fn is_directory(&self) -> Result<bool> {
        Ok(self.stat()?.st_mode & libc::S_IFMT == libc::S_IFDIR)
    }
}

pub(super) fn open_without_symlinks(path: &Path) -> Result<OwnedFd> {
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        let message = format!("{path:?} is not an absolute path without ..");
        return Err(Error::about(path, ErrorKind::InvalidInput, message));
    }
    let how = OpenHow::new().flags(PIN).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let opened = match openat2(AT_FDCWD, path, how) {
        // Before Linux 5.6, or under a seccomp filter.
        Err(Errno::ENOSYS | Errno::EPERM) => open_name_by_name(path),
        opened => opened,
    };
    opened.context("open, without following a symlink,", path)
}

fn open_name_by_name(path: &Path) -> nix::Result<OwnedFd> {
    path.iter().skip(1).try_fold(open("/", PIN, Mode::empty())?, |parent, name| {
        let fd = pin(&parent, name)?;
        if fstat(&fd)?.st_mode & libc::S_IFMT == libc::S_IFLNK { Err(Errno::ELOOP) } else { Ok(fd) }
    })
}

/// Holds one entry of a directory, or the symlink itself if it is one.
pub(super) fn pin(directory: &OwnedFd, name: &OsStr) -> nix::Result<OwnedFd> {
    openat(directory, name, PIN | OFlag::O_NOFOLLOW, Mode::empty())
}
