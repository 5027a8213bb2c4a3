//! Parallel traversal by descriptor. It knows nothing of SELinux.
//!
//! **Containment.** A directory is only ever opened by one name, relative to its open parent,
//! without following a link or crossing a mount ([`boundary`]). Paths exist for messages only.
//!
//! **Sharing.** A thread takes a listing, reads one batch of names, puts the listing back for the
//! next thread and then visits its batch ([`step`]). One huge directory is thus shared as well as
//! many small ones, and no names queue up. A batch holds about two milliseconds of work.
//!
//! **Bounds.** Subdirectories wait on a stack, so the walk is depth-first and nothing recurses
//! ([`queue`]). A few of their parents stay open; the rest are reopened name by name from the
//! nearest open ancestor ([`directory`]). Memory grows with depth, not with breadth.
//!
//! **Threads.** The caller walks alone until there is a backlog. Then it starts workers and only
//! supervises ([`crew`]): it reports progress, sets how many may run ([`tuner`]), and can leave
//! one behind that is stuck in the kernel.

mod boundary;
mod control;
mod crew;
mod directory;
mod queue;
mod step;
mod tuner;

use std::ffi::CStr;
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};

pub(crate) use self::boundary::{Boundary, mount_id, open_directory_itself};
pub(crate) use self::control::Control;
pub(crate) use self::directory::Place;
use self::directory::{Directory, Handles};
use self::queue::Queue;

/// Whose thread a visitor runs on. The caller's must be left as it was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Thread {
    Caller,
    Worker,
}

/// How an entry is handed to the visitor.
#[derive(Clone, Copy)]
pub(crate) enum Inode<'a> {
    /// A directory, before it is listed.
    Open(BorrowedFd<'a>),
    /// Anything else, by its name. Only where nothing is mounted beneath the top.
    Named(&'a Arc<OwnedFd>, &'a CStr),
    /// Anything else, as an `O_PATH` descriptor that is known to be on the top's mount.
    Pinned(BorrowedFd<'a>),
}

/// Why an entry was not visited, or a directory not listed to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Mount,
    Open(Errno),
    List(Errno),
}

pub(crate) trait Visitor: Send + Sync + 'static {
    /// What each thread keeps to itself.
    type Local;

    fn start(&self, thread: Thread) -> Self::Local;
    /// Asked before an entry is touched.
    fn wants(&self, local: &mut Self::Local, place: Place<'_>) -> bool;
    /// Returns whether to list the entry, if it is a directory.
    fn visit(&self, local: &mut Self::Local, inode: Inode<'_>, place: Place<'_>) -> bool;
    fn missed(&self, local: &mut Self::Local, obstacle: Obstacle, place: Place<'_>);
    /// Called after each batch, to publish what was counted locally.
    fn flush(&self, local: &mut Self::Local);
}

/// What the threads of one walk share.
struct Walk<V> {
    visitor: V,
    boundary: Arc<Boundary>,
    control: Arc<Control>,
    queue: Queue,
    handles: Handles,
    batch_size: AtomicUsize,
    visited: AtomicU64,
    /// Set when any entry is passed over because the run was stopped.
    is_cut_short: AtomicBool,
}

/// Visits everything beneath the open directory `top`, and returns whether it got to the end.
///
/// `threads` is fixed if given, and 1 starts none. `tick` is called often, on the calling thread.
pub(crate) fn walk<V: Visitor>(
    top: OwnedFd,
    visitor: V,
    boundary: &Arc<Boundary>,
    control: &Arc<Control>,
    threads: Option<NonZeroUsize>,
    tick: &mut dyn FnMut(),
) -> bool {
    // Descriptors are handed out lowest first, so the newest one tells how many are in use.
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
    let in_use = usize::try_from(top.as_raw_fd()).unwrap_or_default() + 1;
    let spare = usize::try_from(limit).unwrap_or(usize::MAX).saturating_sub(in_use);
    // A thread holds up to five at a time, and a paused listing two.
    let (most_threads, open_parents, paused) = (spare / 8, spare / 4, spare / 16);

    let top = Directory::top(top);
    let walk = Arc::new(Walk {
        visitor,
        boundary: Arc::clone(boundary),
        control: Arc::clone(control),
        queue: Queue::new(top, paused.clamp(1, 32)),
        handles: Handles::new(open_parents.clamp(1, 32)),
        batch_size: AtomicUsize::new(step::FIRST_BATCH),
        visited: AtomicU64::new(0),
        is_cut_short: AtomicBool::new(false),
    });
    crew::run(&walk, threads, most_threads.max(1), tick)
}

/// No lock here guards anything that a panic could leave half-made.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
