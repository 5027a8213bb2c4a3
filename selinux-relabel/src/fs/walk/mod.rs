//! Parallel traversal by descriptor. It knows nothing of SELinux: a [`Visitor`] does the work on
//! each entry beneath the *top*, the directory where the walk starts.
//!
//! **Containment.** A directory is only ever opened by one name, relative to its open parent,
//! without following a link or crossing a mount ([`boundary`]). Paths exist for messages only.
//!
//! **Sharing.** A directory is read in chunks ([`listing`]). A thread takes a *batch* of a chunk at
//! a time, which is about two milliseconds of work ([`step`]). One huge directory is thus shared as
//! well as many small ones, though threads spread over directories where they can ([`backlog`]).
//!
//! **Bounds.** Subdirectories wait on a stack, so the walk is depth-first and nothing recurses. A
//! few of their parents stay open; the rest are reopened name by name from the nearest open
//! ancestor ([`directory`]). Memory grows with depth, not with breadth.
//!
//! **Threads.** The caller walks alone until there is a backlog. Then it starts threads and only
//! supervises ([`threads`]): it reports progress, sets how many threads may run ([`tuner`]), and
//! can leave behind a thread that is stuck in the kernel.
//!
//! **Stopping.** All work is either waiting or known to be under way ([`queue`]). So what is left
//! can be written down at any moment, and a later walk can start from there ([`work_left`]).

mod backlog;
mod boundary;
mod control;
mod directory;
mod listing;
mod queue;
mod step;
mod threads;
mod tuner;
mod work_left;

use std::ffi::CStr;
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};

use self::backlog::Backlog;
pub(crate) use self::boundary::{Boundary, mount_id, open_directory_itself};
pub(crate) use self::control::{Control, Effort};
pub(crate) use self::directory::Place;
use self::directory::{Directory, Handles};
use self::queue::Queue;
pub(crate) use self::work_left::{EntryList, WorkLeft};

/// Which thread a visitor runs on. It must not change the state of the caller's thread, such as its
/// working directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Thread {
    Caller,
    Started,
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
pub(crate) enum Miss {
    Mount,
    Open(Errno),
    List(Errno),
}

/// What to do with a directory that has been visited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Descent {
    Skip,
    Enter,
    /// Enter it, and have everything beneath it be [flagged](Place::is_flagged).
    Flag,
}

pub(crate) trait Visitor: Send + Sync + 'static {
    /// What each thread keeps to itself.
    type Local;

    fn start(&self, thread: Thread) -> Self::Local;
    /// Whether to visit an entry. This is asked before the entry is touched.
    fn wants(&self, local: &mut Self::Local, place: Place<'_>) -> bool;
    fn effort(&self) -> Effort {
        Effort::Full
    }
    /// Does the work on one entry. The result matters only for a directory.
    fn visit(&self, local: &mut Self::Local, inode: Inode<'_>, place: Place<'_>) -> Descent;
    fn missed(&self, local: &mut Self::Local, miss: Miss, place: Place<'_>);
    /// Called after each batch, to publish what was counted locally.
    fn flush(&self, local: &mut Self::Local);
}

/// Watches over a walk from the calling thread.
pub(crate) trait Supervisor {
    /// Called often during the walk. Calling `left` gives the work that remains.
    fn tick(&mut self, _left: &dyn Fn() -> WorkLeft) {}
    /// Called once, if the walk turns out to be long, and before it has any threads.
    fn grows_long(&mut self) {}
    /// How many threads the walk may have now. This is not asked until the walk needs threads.
    fn most_threads(&mut self) -> usize {
        1
    }
}

impl Supervisor for () {}

/// A walk that was stopped.
pub(crate) struct Stopped {
    pub left: WorkLeft,
    /// Whether its threads were in calls that did not return.
    pub is_stuck: bool,
}

/// What the threads of one walk share.
struct Walker<V> {
    visitor: V,
    boundary: Arc<Boundary>,
    control: Arc<Control>,
    queue: Queue,
    handles: Handles,
    batch_size: AtomicUsize,
}

/// Visits what `work` names beneath the open directory `top`.
///
/// `threads` fixes the number of threads, which is otherwise tuned. With 1, no thread is started.
pub(crate) fn walk<V: Visitor>(
    top: OwnedFd,
    work: WorkLeft,
    visitor: V,
    boundary: &Arc<Boundary>,
    control: &Arc<Control>,
    threads: Option<NonZeroUsize>,
    supervisor: &mut dyn Supervisor,
) -> Result<(), Stopped> {
    // Descriptors are handed out lowest first, so the newest one tells how many are in use.
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
    let in_use = usize::try_from(top.as_raw_fd()).unwrap_or_default() + 1;
    let spare = usize::try_from(limit).unwrap_or(usize::MAX).saturating_sub(in_use);
    // A thread holds up to five descriptors at a time, and a paused listing holds two.
    let (most_threads, open_parents, paused) = (spare / 8, spare / 4, spare / 16);

    let mut backlog = Backlog::new(paused.clamp(1, 32));
    let mut local = None;
    // The visitor is asked about each restored directory, because its note for a directory is
    // derived from the parent's note (see `Place::inherited`).
    let ask = |directory: &Directory| {
        let local = local.get_or_insert_with(|| visitor.start(Thread::Caller));
        visitor.wants(local, directory.place());
    };
    work.into_tasks(Directory::top(top), ask).for_each(|task| backlog.put(task));
    let walk = Arc::new(Walker {
        visitor,
        boundary: Arc::clone(boundary),
        control: Arc::clone(control),
        queue: Queue::new(backlog),
        handles: Handles::new(open_parents.clamp(1, 32)),
        batch_size: AtomicUsize::new(step::FIRST_BATCH),
    });
    let is_stuck = threads::run(&walk, threads, most_threads.max(1), supervisor);
    let left = walk.queue.describe();
    if left.is_empty() { Ok(()) } else { Err(Stopped { left: WorkLeft::of(&left), is_stuck }) }
}
