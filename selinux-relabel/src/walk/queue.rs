//! The work that is waiting, and the threads that wait for it.

use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use walkdir::cursor::ReadDir;

use super::{Directory, lock};

/// Names packed into one allocation.
#[derive(Default)]
pub(super) struct Names {
    bytes: Vec<u8>,
    count: usize,
}

impl Names {
    pub fn push(&mut self, name: &[u8]) {
        self.bytes.extend_from_slice(name);
        self.bytes.push(0);
        self.count += 1;
    }

    fn pop(&mut self) -> Option<CString> {
        self.bytes.pop()?;
        self.count -= 1;
        let start = self.bytes.iter().rposition(|&byte| byte == 0).map_or(0, |end| end + 1);
        CString::new(self.bytes.drain(start..).as_slice()).ok()
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.count = 0;
    }

    pub fn iter(&self) -> impl Iterator<Item = &CStr> {
        let mut rest = self.bytes.as_slice();
        std::iter::from_fn(move || {
            let name = CStr::from_bytes_until_nul(rest).ok()?;
            rest = &rest[name.count_bytes() + 1..];
            Some(name)
        })
    }
}

/// A directory that has not been read to its end.
pub(super) struct Listing {
    pub directory: Arc<Directory>,
    pub fd: Arc<OwnedFd>,
    pub entries: ReadDir,
    pub subdirectories: Names,
}

pub(super) enum Task {
    /// Lists a directory from a position that the kernel gave earlier, or from 0.
    List {
        directory: Arc<Directory>,
        offset: libc::off_t,
    },
    Continue(Box<Listing>),
    Enter {
        parent: Arc<Directory>,
        name: CString,
    },
}

/// Subdirectories to enter, and the rest of their parent's listing, for when they are all taken.
struct Branch {
    parent: Arc<Directory>,
    names: Names,
    rest: Option<Task>,
}

pub(super) struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
    has_ended: Condvar,
    most_paused: usize,
}

struct State {
    /// Taken first, so that a thread opens a new directory only when no open one needs it.
    started: Vec<Task>,
    branches: Vec<Branch>,
    paused: usize,
    busy: usize,
    idle: usize,
    allowed: usize,
    is_closed: bool,
}

impl State {
    fn has_work(&self) -> bool {
        !self.is_closed && (!self.started.is_empty() || !self.branches.is_empty())
    }

    fn has_ended(&self) -> bool {
        self.busy == 0 && !self.has_work()
    }

    fn next(&mut self) -> Option<Task> {
        if self.is_closed || self.busy >= self.allowed {
            return None;
        }
        let task = self.started.pop().or_else(|| self.next_subdirectory())?;
        self.busy += 1;
        Some(task)
    }

    fn next_subdirectory(&mut self) -> Option<Task> {
        let branch = self.branches.last_mut()?;
        if let Some(name) = branch.names.pop() {
            let parent = Arc::clone(&branch.parent);
            if branch.names.len() == 0 && branch.rest.is_none() {
                self.branches.pop();
            }
            return Some(Task::Enter { parent, name });
        }
        // Only now, with everything beneath it taken, or its branches would pile up.
        let rest = self.branches.pop()?.rest;
        self.paused -= usize::from(matches!(rest, Some(Task::Continue(_))));
        rest
    }
}

impl Queue {
    pub fn new(top: Arc<Directory>, most_paused: usize) -> Self {
        let state = State {
            started: vec![Task::List { directory: top, offset: 0 }],
            branches: Vec::new(),
            paused: 0,
            busy: 0,
            idle: 0,
            allowed: 1,
            is_closed: false,
        };
        let (has_work, has_ended) = (Condvar::new(), Condvar::new());
        Self { state: Mutex::new(state), has_work, has_ended, most_paused }
    }

    /// Offers the rest of a listing to any thread.
    pub fn resume(&self, listing: Box<Listing>) {
        let mut state = lock(&self.state);
        state.started.push(Task::Continue(listing));
        self.wake_one(state);
    }

    /// Sets a listing aside until the subdirectories that it has gathered are dealt with.
    ///
    /// Paused listings hold descriptors, so past their limit it is handed back.
    pub fn pause(&self, mut listing: Box<Listing>) -> Option<Box<Listing>> {
        let mut state = lock(&self.state);
        if state.paused == self.most_paused {
            return Some(listing);
        }
        state.paused += 1;
        let (parent, names) =
            (Arc::clone(&listing.directory), std::mem::take(&mut listing.subdirectories));
        state.branches.push(Branch { parent, names, rest: Some(Task::Continue(listing)) });
        self.wake_one(state);
        None
    }

    /// Adds subdirectories of `parent`, at least one, and where its listing goes on, if it does.
    pub fn branch(&self, parent: Arc<Directory>, names: Names, offset: Option<libc::off_t>) {
        let rest = offset.map(|offset| Task::List { directory: Arc::clone(&parent), offset });
        let mut state = lock(&self.state);
        state.branches.push(Branch { parent, names, rest });
        self.wake_one(state);
    }

    /// Waits for a task, to be followed by [`Self::done`]. `None` when the walk is over.
    pub fn take(&self) -> Option<Task> {
        let mut state = lock(&self.state);
        loop {
            if let Some(task) = state.next() {
                self.wake_one(state);
                return Some(task);
            }
            if state.is_closed || state.has_ended() {
                return None;
            }
            state.idle += 1;
            state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.idle -= 1;
        }
    }

    pub fn done(&self) {
        let mut state = lock(&self.state);
        state.busy -= 1;
        if state.has_ended() {
            self.has_work.notify_all();
            self.has_ended.notify_all();
        }
    }

    pub fn has_work(&self) -> bool {
        lock(&self.state).has_work()
    }

    /// Sets how many tasks may run at once.
    pub fn allow(&self, tasks: usize) {
        let mut state = lock(&self.state);
        state.allowed = tasks;
        self.wake_one(state);
    }

    /// Hands out no more tasks, and returns whether any was unfinished.
    pub fn close(&self) -> bool {
        let mut state = lock(&self.state);
        let had_work = !state.has_ended();
        state.is_closed = true;
        self.has_work.notify_all();
        had_work
    }

    /// Whether the walk ends within `patience`.
    pub fn ends_within(&self, patience: Duration) -> bool {
        let waited =
            self.has_ended.wait_timeout_while(lock(&self.state), patience, |s| !s.has_ended());
        waited.unwrap_or_else(PoisonError::into_inner).0.has_ended()
    }

    /// A thread that takes a task calls this too, so a backlog wakes as many as it needs.
    fn wake_one(&self, state: MutexGuard<'_, State>) {
        let is_wanted = state.idle > 0 && state.busy < state.allowed && state.has_work();
        drop(state);
        if is_wanted {
            self.has_work.notify_one();
        }
    }
}
