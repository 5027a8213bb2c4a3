//! What one thread does with one task.

use std::mem;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use walkdir::cursor::ReadDirBuffer;

use super::backlog::{Files, NewWork, Task};
use super::directory::Directory;
use super::listing::{OpenListing, Rest, errno};
use super::queue::Done;
use super::{Descent, Inode, Miss, Place, Thread, Visitor, Walker, open_directory_itself};

/// The number of entries in the first batch. It is small, since the storage may be slow.
pub(super) const FIRST_BATCH: usize = 2;
const LARGEST_BATCH: usize = 1024;
/// How long a batch should take: long enough to make the cost of the queue's lock negligible, and
/// short enough to spread slow storage over many threads.
const BATCH_TIME: Duration = Duration::from_millis(2);
/// Once a batch has taken this long, the rest of it is handed back. That happens when its size was
/// fitted to cached entries, and it meets uncached ones.
const OVERDUE: Duration = Duration::from_millis(50);
const ASK_THE_TIME_EVERY: usize = 16;
/// A chunk of a listing holds a few batches, and its number of entries is within these bounds.
const CHUNK: Range<usize> = 256..4096;

pub(super) struct Stepper<'a, V: Visitor> {
    walk: &'a Walker<V>,
    local: V::Local,
    spare_buffer: Option<ReadDirBuffer>,
    visited: u64,
}

enum Admission {
    Granted,
    /// The entry is passed over: the visitor does not want it, or it is a mount point.
    Denied,
    /// The walk must stop.
    TooLate,
}

impl<'a, V: Visitor> Stepper<'a, V> {
    pub fn new(walk: &'a Walker<V>, thread: Thread) -> Self {
        Self { walk, local: walk.visitor.start(thread), spare_buffer: None, visited: 0 }
    }

    /// Takes one task and does it. False when there is none for this thread any more.
    pub fn step(&mut self) -> bool {
        let walk = self.walk;
        let Some((ticket, task)) = walk.queue.take(walk.batch_size.load(Relaxed)) else {
            return false;
        };
        let done = match task {
            Task::Enter(directory) => self.enter(directory),
            Task::List(directory, rest) => self.list(directory, rest),
            Task::Visit(files, range) => self.visit(files, range),
        };
        walk.visitor.flush(&mut self.local);
        walk.control.count_visits(mem::take(&mut self.visited));
        walk.queue.done(ticket, done.unwrap_or(Done::Finished));
        true
    }

    fn enter(&mut self, directory: Arc<Directory>) -> Option<Done> {
        let Walker { handles, boundary, visitor, .. } = self.walk;
        let place = directory.place();
        match self.admit(place) {
            Admission::Granted => {}
            Admission::Denied => return None,
            Admission::TooLate => return Some(Done::Unfinished(Task::Enter(directory))),
        }
        let parent = self.reopen(directory.parent.as_ref()?, place)?;
        let name = place.entry.name;
        let fd = match handles.making_room(|| boundary.open_directory(parent.as_fd(), name)) {
            Ok(fd) => fd,
            // No longer a directory. Whatever has its name now is an entry like any other.
            Err(Errno::ENOTDIR | Errno::ELOOP) => {
                self.visit_leaf(&parent, place);
                return None;
            }
            Err(errno) => {
                self.not_opened(errno, place);
                return None;
            }
        };
        drop(parent);
        match visitor.visit(&mut self.local, Inode::Open(fd.as_fd()), place) {
            Descent::Skip => return None,
            Descent::Flag => directory.flag(),
            Descent::Enter => {}
        }
        // The reader takes over the descriptor that it is given, and other threads need one too.
        let copy = handles.making_room(|| fd.try_clone().map_err(|error| errno(&error)));
        let listing = self.start_listing(&directory, Arc::new(fd), copy)?;
        Some(self.read_chunk(directory, listing))
    }

    fn list(&mut self, directory: Arc<Directory>, rest: Rest) -> Option<Done> {
        let listing = if let Some(listing) = rest.listing {
            *listing
        } else {
            let fd = self.reopen(&directory, directory.place())?;
            let reader = self.walk.handles.making_room(|| open_directory_itself(fd.as_fd()));
            let reader = reader.and_then(|reader| {
                rest.offset.map(|offset| lseek(&reader, offset, Whence::SeekSet)).transpose()?;
                Ok(reader)
            });
            self.start_listing(&directory, fd, reader)?
        };
        Some(self.read_chunk(directory, listing))
    }

    fn reopen(&mut self, directory: &Arc<Directory>, place: Place<'_>) -> Option<Arc<OwnedFd>> {
        let opened = self.walk.handles.open(directory, &self.walk.boundary);
        // If a name on the way is no longer a directory, it was replaced while this directory was
        // closed. That is reported as a directory that has vanished.
        let is_replaced = |errno| matches!(errno, Errno::ENOTDIR | Errno::ELOOP);
        opened
            .map_err(|errno| {
                self.not_opened(if is_replaced(errno) { Errno::ENOENT } else { errno }, place);
            })
            .ok()
    }

    fn start_listing(
        &mut self,
        directory: &Directory,
        fd: Arc<OwnedFd>,
        reader: nix::Result<OwnedFd>,
    ) -> Option<OpenListing> {
        let buffer = self.spare_buffer.take().unwrap_or_default();
        let listing = reader.and_then(|reader| OpenListing::new(fd, reader, buffer));
        listing.map_err(|errno| self.missed(Miss::List(errno), directory.place())).ok()
    }

    fn read_chunk(&mut self, directory: Arc<Directory>, mut listing: OpenListing) -> Done {
        let size = (4 * self.walk.batch_size.load(Relaxed)).clamp(CHUNK.start, CHUNK.end);
        let (chunk, mut rest) = listing.read(size);
        for errno in chunk.errors {
            self.missed(Miss::List(errno), directory.place());
        }
        let fd = Arc::clone(&listing.fd);
        if chunk.subdirectories.len() > 0 {
            self.walk.handles.keep(&directory, &fd);
        }
        match &mut rest {
            Some(rest) => rest.listing = Some(Box::new(listing)),
            None => self.spare_buffer = listing.entries.take_buffer(),
        }
        let files = Files { directory, fd: Some(fd), names: chunk.files };
        Done::Found(NewWork { files, subdirectories: chunk.subdirectories, rest })
    }

    fn visit(&mut self, files: Arc<Files>, batch: Range<usize>) -> Option<Done> {
        let Files { directory, fd, names } = &*files;
        let fd = fd.clone().or_else(|| self.reopen(directory, directory.place()))?;
        let started = Instant::now();
        let mut left = batch.clone();
        while !left.is_empty() {
            let entry = names.get(left.start);
            let place = Place { parent: Some(directory), entry, is_directory: false };
            match self.admit(place) {
                Admission::Granted => self.visit_leaf(&fd, place),
                Admission::Denied => {}
                Admission::TooLate => break,
            }
            left.start += 1;
            if left.start.is_multiple_of(ASK_THE_TIME_EVERY) && started.elapsed() > OVERDUE {
                break;
            }
        }
        self.fit_batches(started.elapsed(), left.start - batch.start);
        Some(Done::Unfinished(Task::Visit(files, left)))
    }

    fn fit_batches(&self, time: Duration, entries: usize) {
        let Some(each) = time.as_nanos().checked_div(entries as u128) else { return };
        let fitting = usize::try_from(BATCH_TIME.as_nanos() / each.max(1)).unwrap_or(usize::MAX);
        let largest = LARGEST_BATCH.min(4 * self.walk.batch_size.load(Relaxed));
        self.walk.batch_size.store(fitting.clamp(1, largest), Relaxed);
    }

    fn admit(&mut self, place: Place<'_>) -> Admission {
        let walk = self.walk;
        if !walk.visitor.wants(&mut self.local, place) {
            return Admission::Denied;
        }
        if walk.boundary.is_listed_mount(place) {
            self.missed(Miss::Mount, place);
            return Admission::Denied;
        }
        if !walk.control.admit(walk.visitor.effort()) {
            return Admission::TooLate;
        }
        self.visited += 1;
        Admission::Granted
    }

    fn visit_leaf(&mut self, parent: &Arc<OwnedFd>, place: Place<'_>) {
        let Walker { handles, boundary, visitor, .. } = self.walk;
        let name = place.entry.name;
        if !boundary.may_hold_mounts {
            visitor.visit(&mut self.local, Inode::Named(parent, name), place);
            return;
        }
        match handles.making_room(|| boundary.pin(parent.as_fd(), name)) {
            Ok(fd) => _ = visitor.visit(&mut self.local, Inode::Pinned(fd.as_fd()), place),
            Err(errno) => self.not_opened(errno, place),
        }
    }

    fn not_opened(&mut self, errno: Errno, place: Place<'_>) {
        let miss = if errno == Errno::EXDEV { Miss::Mount } else { Miss::Open(errno) };
        self.missed(miss, place);
    }

    fn missed(&mut self, miss: Miss, place: Place<'_>) {
        self.walk.visitor.missed(&mut self.local, miss, place);
    }
}
