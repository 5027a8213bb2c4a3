//! The directories that a walk is inside of, and the few descriptors kept for them.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;
use std::{iter, thread};

use nix::errno::Errno;

use super::Boundary;
use super::listing::DirectoryEntry;
use crate::fs::mutex::locked;

/// When the process is out of descriptors, a thread waits this many milliseconds for another thread
/// to close one.
const PATIENCE: usize = 200;

pub(super) struct Directory {
    pub parent: Option<Arc<Directory>>,
    /// A number that, unlike the address of this value, is never reused for another directory.
    pub id: u64,
    name: CString,
    inode: u64,
    depth: usize,
    /// The open directory. The top always has it, and any other only while [`Handles`] keeps it.
    handle: Mutex<Option<Arc<OwnedFd>>>,
    /// See [`Place::inherited`].
    note: OnceLock<Vec<usize>>,
    /// See [`Place::is_flagged`].
    is_flagged: AtomicBool,
}

impl Directory {
    pub fn top(fd: OwnedFd) -> Arc<Self> {
        let top = Self::new(None, Place::TOP.entry);
        *locked(&top.handle) = Some(Arc::new(fd));
        top
    }

    pub fn child(self: &Arc<Self>, entry: DirectoryEntry<'_>) -> Arc<Self> {
        Self::new(Some(self), entry)
    }

    fn new(parent: Option<&Arc<Self>>, entry: DirectoryEntry<'_>) -> Arc<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            parent: parent.cloned(),
            id: MADE.fetch_add(1, Relaxed),
            name: entry.name.into(),
            inode: entry.inode,
            depth: parent.map_or(0, |parent| parent.depth + 1),
            handle: Mutex::new(None),
            note: OnceLock::new(),
            is_flagged: AtomicBool::new(parent.is_some_and(|parent| parent.is_flagged())),
        })
    }

    pub fn entry(&self) -> DirectoryEntry<'_> {
        DirectoryEntry { name: &self.name, inode: self.inode }
    }

    pub fn flag(&self) {
        self.is_flagged.store(true, Relaxed);
    }

    pub fn is_flagged(&self) -> bool {
        self.is_flagged.load(Relaxed)
    }

    pub fn place(&self) -> Place<'_> {
        Place { parent: self.parent.as_deref(), entry: self.entry(), is_directory: true }
    }
}

impl Drop for Directory {
    /// A loop, since dropping a long chain of parents by recursion would overflow the stack.
    fn drop(&mut self) {
        let mut next = self.parent.take();
        while let Some(mut directory) = next.and_then(Arc::into_inner) {
            next = directory.parent.take();
        }
    }
}

/// Where an entry was found. For messages and patterns; never opened.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub(super) parent: Option<&'a Directory>,
    pub(super) entry: DirectoryEntry<'a>,
    pub(super) is_directory: bool,
}

impl<'a> Place<'a> {
    pub const TOP: Self =
        Self { parent: None, entry: DirectoryEntry { name: c"", inode: 0 }, is_directory: true };

    pub fn name(self) -> &'a OsStr {
        OsStr::from_bytes(self.entry.name.to_bytes())
    }

    /// The inode number that the listing gave. Unlike the name, it survives a rename.
    pub fn inode(self) -> u64 {
        self.entry.inode
    }

    /// The inode number that the entry's directory was listed with, which is 0 for the top.
    pub fn parents_inode(self) -> u64 {
        self.parent.map_or(0, |parent| parent.inode)
    }

    /// Whether the entry was a directory when it was listed.
    pub fn is_directory(self) -> bool {
        self.is_directory
    }

    /// Whether the visitor answered [`Flag`](super::Descent::Flag) for a directory above it.
    pub fn is_flagged(self) -> bool {
        self.parent.is_some_and(Directory::is_flagged)
    }

    /// 0 for the top, and 1 for its entries.
    pub fn depth(self) -> usize {
        self.parent.map_or(0, |parent| parent.depth + 1)
    }

    /// The *note* of this entry's directory: what a visitor has worked out about that directory's
    /// path. The top's note is `of_top`.
    ///
    /// `derive` makes a note, once for each directory, from the parent's note and the directory's
    /// name. Building the path instead would make a walk quadratic in its depth. A visitor must
    /// call this for every entry, so that the parent's note always exists.
    pub fn inherited(
        self,
        of_top: &'a [usize],
        derive: impl FnOnce(&[usize], &OsStr) -> Vec<usize>,
    ) -> &'a [usize] {
        let Some((directory, above)) = self.parent.and_then(|d| Some((d, d.parent.as_ref()?)))
        else {
            return of_top;
        };
        let above = above.note.get().map_or(of_top, Vec::as_slice);
        directory.note.get_or_init(|| derive(above, directory.place().name()))
    }

    /// The path from the top, which is empty for the top itself.
    pub fn path(self) -> PathBuf {
        let upwards = iter::successors(Some(self), |place| place.parent.map(Directory::place));
        upwards.map(Place::name).collect::<Vec<_>>().into_iter().rev().collect()
    }
}

/// Keeps a bounded number of parents open.
pub(super) struct Handles {
    capacity: usize,
    kept: Mutex<Vec<Weak<Directory>>>,
    /// Set once waiting for a descriptor has not helped, so that later entries fail at once.
    is_starved: AtomicBool,
}

impl Handles {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, kept: Mutex::default(), is_starved: AtomicBool::new(false) }
    }

    /// Keeps `directory` open. If too many are open, it closes the one that is cheapest to lose.
    pub fn keep(&self, directory: &Arc<Directory>, fd: &Arc<OwnedFd>) {
        if locked(&directory.handle).replace(Arc::clone(fd)).is_some() {
            return;
        }
        let mut kept = locked(&self.kept);
        if kept.len() >= self.capacity {
            kept.retain(|other| other.strong_count() > 0);
        }
        if kept.len() >= self.capacity {
            // The directories that stay open are spaced like the marks on a ruler: the further one
            // is from `directory`, the higher the power of two that must divide its depth. Climbing
            // back out of a chain of n directories then takes n log n opens instead of n squared.
            let worth = |other: &Weak<Directory>| {
                other.upgrade().map_or(0, |other| {
                    let roundness = 1_u64 << (other.depth.trailing_zeros().min(31) + 32);
                    roundness / (other.depth.abs_diff(directory.depth) as u64 + 1)
                })
            };
            if let Some(index) = (0..kept.len()).min_by_key(|&index| worth(&kept[index])) {
                close(&kept.swap_remove(index));
            }
        }
        kept.push(Arc::downgrade(directory));
    }

    /// The descriptor of `directory`, reopened from its nearest open ancestor if need be.
    ///
    /// Each step opens one name within the [`Boundary`]. So if a pod has swapped a name on the way,
    /// the result is another directory of the same volume, or an error.
    pub fn open(
        &self,
        directory: &Arc<Directory>,
        boundary: &Boundary,
    ) -> nix::Result<Arc<OwnedFd>> {
        let mut closed = Vec::new();
        let mut nearest = directory;
        let mut fd = loop {
            if let Some(fd) = locked(&nearest.handle).clone() {
                break fd;
            }
            closed.push(nearest);
            nearest = nearest.parent.as_ref().expect("the top is never closed");
        };
        for next in closed.into_iter().rev() {
            fd = Arc::new(self.making_room(|| boundary.open_directory(fd.as_fd(), &next.name))?);
            self.keep(next, &fd);
        }
        Ok(fd)
    }

    /// Retries `open` with fewer directories kept, if the process is out of descriptors.
    pub fn making_room(&self, open: impl Fn() -> nix::Result<OwnedFd>) -> nix::Result<OwnedFd> {
        let mut attempts = 0;
        loop {
            let errno = match open() {
                Err(Errno::EINTR) => continue,
                Err(errno @ (Errno::EMFILE | Errno::ENFILE)) => errno,
                result => return result,
            };
            if attempts == PATIENCE || (attempts > 0 && self.is_starved.load(Relaxed)) {
                self.is_starved.store(true, Relaxed);
                return Err(errno);
            }
            if attempts > 0 {
                thread::sleep(Duration::from_millis(1));
            }
            locked(&self.kept).drain(..).for_each(|directory| close(&directory));
            attempts += 1;
        }
    }
}

fn close(directory: &Weak<Directory>) {
    if let Some(directory) = directory.upgrade() {
        *locked(&directory.handle) = None;
    }
}
