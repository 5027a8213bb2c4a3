//! What one thread does with one task.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{io, mem};

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use walkdir::cursor::{Dir, ReadDirBuffer};

use super::queue::{Listing, Names, Task};
use super::{Directory, Inode, Obstacle, Place, Thread, Visitor, Walk, open_directory_itself};

/// Small, since the storage may turn out to be slow.
pub(super) const FIRST_BATCH: usize = 4;
const LARGEST_BATCH: usize = 1024;
/// Long enough to hide the queue's lock, short enough to spread slow storage over many threads.
const BATCH_NANOSECONDS: u128 = 2_000_000;
/// A listing pauses when it has gathered this many subdirectories.
const MOST_SUBDIRECTORIES: usize = 512;

pub(super) struct Stepper<'a, V: Visitor> {
    walk: &'a Walk<V>,
    local: V::Local,
    batch: Names,
    spare_buffer: Option<ReadDirBuffer>,
    visited: u64,
}

impl<'a, V: Visitor> Stepper<'a, V> {
    pub fn new(walk: &'a Walk<V>, thread: Thread) -> Self {
        let local = walk.visitor.start(thread);
        Self { walk, local, batch: Names::default(), spare_buffer: None, visited: 0 }
    }

    /// Takes one task and does it. False when the walk is over.
    pub fn step(&mut self) -> bool {
        let walk = self.walk;
        let Some(task) = walk.queue.take() else { return false };
        let listing = match task {
            Task::Continue(listing) => Some(listing),
            Task::Enter { parent, name } => self.enter(&parent, name),
            Task::List { directory, offset } => self.list_from(directory, offset),
        };
        if let Some(listing) = listing {
            self.advance(listing);
        }
        walk.visitor.flush(&mut self.local);
        walk.visited.fetch_add(mem::take(&mut self.visited), Relaxed);
        walk.queue.done();
        true
    }

    fn enter(&mut self, parent: &Arc<Directory>, name: CString) -> Option<Box<Listing>> {
        let Walk { handles, boundary, visitor, .. } = self.walk;
        let place = parent.place_of(&name);
        if !self.admit(place) {
            return None;
        }
        let parent_fd = self.reopen(parent, place)?;
        let fd = match handles.making_room(|| boundary.open_directory(parent_fd.as_fd(), &name)) {
            Ok(fd) => fd,
            // No longer a directory. Whatever has its name now is an entry like any other.
            Err(Errno::ENOTDIR | Errno::ELOOP) => {
                self.visit_leaf(&parent_fd, &name, place);
                return None;
            }
            Err(errno) => return self.not_opened(errno, place),
        };
        drop(parent_fd);
        if !visitor.visit(&mut self.local, Inode::Open(fd.as_fd()), place) {
            return None;
        }
        // The reader takes over the descriptor that it is given, and other threads need one too.
        let copy = handles.making_room(|| fd.try_clone().map_err(|error| errno(&error)));
        self.start_listing(parent.child(name), Arc::new(fd), copy)
    }

    fn list_from(
        &mut self,
        directory: Arc<Directory>,
        offset: libc::off_t,
    ) -> Option<Box<Listing>> {
        let fd = self.reopen(&directory, directory.place())?;
        let reader = self.walk.handles.making_room(|| open_directory_itself(fd.as_fd()));
        let reader =
            reader.and_then(|reader| lseek(&reader, offset, Whence::SeekSet).map(|_| reader));
        self.start_listing(directory, fd, reader)
    }

    fn reopen(&mut self, directory: &Arc<Directory>, place: Place<'_>) -> Option<Arc<OwnedFd>> {
        let opened = self.walk.handles.open(directory, &self.walk.boundary);
        // Anything but a directory on the way was put there while this one was closed.
        let is_replaced = |errno| matches!(errno, Errno::ENOTDIR | Errno::ELOOP);
        opened
            .map_err(|errno| {
                self.not_opened(if is_replaced(errno) { Errno::ENOENT } else { errno }, place)
            })
            .ok()
    }

    fn start_listing(
        &mut self,
        directory: Arc<Directory>,
        fd: Arc<OwnedFd>,
        reader: nix::Result<OwnedFd>,
    ) -> Option<Box<Listing>> {
        let buffer = self.spare_buffer.take().unwrap_or_default();
        let entries =
            reader.and_then(|fd| Dir::from(fd).read_dir(buffer).map_err(|error| errno(&error)));
        let entries =
            entries.map_err(|errno| self.missed(Obstacle::List(errno), directory.place())).ok()?;
        Some(Box::new(Listing { directory, fd, entries, subdirectories: Names::default() }))
    }

    /// Reads one batch, hands the listing on, and visits the batch.
    fn advance(&mut self, mut listing: Box<Listing>) {
        let Walk { queue, handles, batch_size, .. } = self.walk;
        let (directory, fd) = (Arc::clone(&listing.directory), Arc::clone(&listing.fd));
        let size = batch_size.load(Relaxed);
        let mut has_more = true;
        while has_more
            && self.batch.len() < size
            && listing.subdirectories.len() < MOST_SUBDIRECTORIES
        {
            has_more = self.read_entry(&mut listing, |_| true);
        }
        if !has_more {
            self.close(*listing, None);
        } else if listing.subdirectories.len() < MOST_SUBDIRECTORIES {
            queue.resume(listing);
        } else {
            handles.keep(&directory, &fd);
            if let Some(mut listing) = queue.pause(listing) {
                let offset = self.drain_buffer(&mut listing);
                self.close(*listing, offset);
            }
        }

        let mut batch = mem::take(&mut self.batch);
        let started = Instant::now();
        for name in batch.iter() {
            let place = directory.place_of(name);
            if self.admit(place) {
                self.visit_leaf(&fd, name, place);
            }
        }
        if let Some(each) = started.elapsed().as_nanos().checked_div(batch.len() as u128) {
            let fitting = usize::try_from(BATCH_NANOSECONDS / each.max(1)).unwrap_or(usize::MAX);
            batch_size.store(fitting.clamp(1, LARGEST_BATCH.min(size * 4)), Relaxed);
        }
        batch.clear();
        self.batch = batch;
    }

    /// Takes one entry, if `is_wanted` agrees once it is read. False if it does not, or at the end.
    fn read_entry(&mut self, listing: &mut Listing, is_wanted: impl FnOnce(&Dir) -> bool) -> bool {
        match listing.entries.next() {
            None => return false,
            Some(Ok(entry)) if !is_wanted(entry.parent()) => return false,
            Some(Ok(entry)) if entry.file_type().is_dir() => {
                listing.subdirectories.push(entry.file_name().as_bytes());
            }
            Some(Ok(entry)) => self.batch.push(entry.file_name().as_bytes()),
            // After a failed read the reader ends; after a failed look at one entry it goes on.
            Some(Err(error)) => {
                self.missed(Obstacle::List(errno(&error)), listing.directory.place());
            }
        }
        true
    }

    /// Takes what the reader has buffered, and returns the position from which to list the rest.
    ///
    /// The reader does not tell when its buffer is used up, but the descriptor's position moves then.
    fn drain_buffer(&mut self, listing: &mut Listing) -> Option<libc::off_t> {
        let position = |directory: &Dir| lseek(directory, 0, Whence::SeekCur).ok();
        let start = position(listing.entries.dir());
        while self.read_entry(listing, |directory| position(directory) == start) {}
        start
    }

    fn close(&mut self, listing: Listing, offset: Option<libc::off_t>) {
        let Listing { directory, fd, mut entries, subdirectories } = listing;
        self.spare_buffer = entries.take_buffer();
        if subdirectories.len() > 0 {
            self.walk.handles.keep(&directory, &fd);
            self.walk.queue.branch(directory, subdirectories, offset);
        }
    }

    fn admit(&mut self, place: Place<'_>) -> bool {
        let walk = self.walk;
        if !walk.visitor.wants(&mut self.local, place) {
            return false;
        }
        if walk.boundary.is_listed_mount(place) {
            self.missed(Obstacle::Mount, place);
            return false;
        }
        if !walk.control.admit() {
            walk.is_cut_short.store(true, Relaxed);
            return false;
        }
        self.visited += 1;
        true
    }

    fn visit_leaf(&mut self, parent: &Arc<OwnedFd>, name: &CStr, place: Place<'_>) {
        let Walk { handles, boundary, visitor, .. } = self.walk;
        if !boundary.may_hold_mounts() {
            visitor.visit(&mut self.local, Inode::Named(parent, name), place);
            return;
        }
        match handles.making_room(|| boundary.pin(parent.as_fd(), name)) {
            Ok(fd) => _ = visitor.visit(&mut self.local, Inode::Pinned(fd.as_fd()), place),
            Err(errno) => _ = self.not_opened(errno, place),
        }
    }

    fn not_opened(&mut self, errno: Errno, place: Place<'_>) -> Option<Box<Listing>> {
        let obstacle = if errno == Errno::EXDEV { Obstacle::Mount } else { Obstacle::Open(errno) };
        self.missed(obstacle, place);
        None
    }

    fn missed(&mut self, obstacle: Obstacle, place: Place<'_>) {
        self.walk.visitor.missed(&mut self.local, obstacle, place);
    }
}

fn errno(error: &io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}
