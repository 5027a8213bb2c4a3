//! The backlog, shared among threads: who is doing what, and who waits for work.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::backlog::{Backlog, NewWork, Task};
use crate::fs::mutex::locked;

pub(super) struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
    has_ended: Condvar,
}

/// Stands for a task that a thread has taken.
pub(super) struct Ticket(usize);

/// How a task ended.
pub(super) enum Done {
    Finished,
    Found(NewWork),
    /// The task stopped early, and this is what is left of it.
    Unfinished(Task),
}

#[derive(Default)]
struct State {
    backlog: Backlog,
    /// The tasks that threads are doing, by ticket. They are kept because a thread may get stuck in
    /// the kernel, and its task must still count as work that is left.
    taken: Vec<Option<Task>>,
    busy: usize,
    idle: usize,
    /// How many threads there are, and how many there should be.
    threads: usize,
    wanted: usize,
    is_closed: bool,
}

impl State {
    fn has_work(&self) -> bool {
        !self.is_closed && self.backlog.has_work()
    }

    fn has_ended(&self) -> bool {
        self.busy == 0 && !self.has_work()
    }

    fn take(&mut self, batch: usize) -> Option<(Ticket, Task)> {
        let task = self.backlog.take(batch)?;
        let free = self.taken.iter().position(Option::is_none).unwrap_or_else(|| {
            self.taken.push(None);
            self.taken.len() - 1
        });
        self.taken[free] = Some(task.clone());
        self.busy += 1;
        Some((Ticket(free), task))
    }
}

impl Queue {
    pub fn new(backlog: Backlog) -> Self {
        let state = Mutex::new(State { backlog, ..State::default() });
        Self { state, has_work: Condvar::new(), has_ended: Condvar::new() }
    }

    /// Waits for a task, to be followed by [`Self::done`]. `None` tells the thread to leave: the
    /// walk is over, or has more threads than are wanted.
    pub fn take(&self, batch: usize) -> Option<(Ticket, Task)> {
        let mut state = locked(&self.state);
        while !state.is_closed && !state.has_ended() {
            if state.threads > state.wanted {
                state.threads -= 1;
                self.wake_one(state);
                return None;
            }
            if let Some(taken) = state.take(batch) {
                self.wake_one(state);
                return Some(taken);
            }
            state.idle += 1;
            state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.idle -= 1;
        }
        None
    }

    /// Replaces a task with the work that it has left or found. That is one step under the lock, so
    /// that [`Self::describe`] never misses any work.
    pub fn done(&self, Ticket(slot): Ticket, done: Done) {
        let mut state = locked(&self.state);
        match done {
            Done::Finished => {}
            Done::Found(found) => state.backlog.add(found),
            Done::Unfinished(task) => state.backlog.put(task),
        }
        let task = state.taken[slot].take().expect("a ticket is used once");
        state.backlog.done(&task);
        state.busy -= 1;
        if state.has_ended() {
            self.has_work.notify_all();
            self.has_ended.notify_all();
        }
        // Dropping the task may close a directory, so the lock is released first.
        drop(state);
    }

    pub fn has_work(&self) -> bool {
        locked(&self.state).has_work()
    }

    /// Every task that is waiting or under way.
    pub fn describe(&self) -> Vec<Task> {
        let state = locked(&self.state);
        let mut tasks = state.backlog.describe();
        tasks.extend(state.taken.iter().flatten().cloned());
        tasks
    }

    /// Has the surplus threads leave, or calls `start` for each missing one until that fails.
    /// Returns whether there is any thread.
    pub fn resize(&self, wanted: usize, mut start: impl FnMut() -> bool) -> bool {
        let mut state = locked(&self.state);
        state.wanted = wanted;
        if state.threads > wanted {
            self.has_work.notify_all();
        }
        while state.threads < wanted {
            drop(state);
            let has_started = start();
            state = locked(&self.state);
            if !has_started {
                break;
            }
            state.threads += 1;
        }
        state.threads > 0
    }

    /// Hands out no more tasks, and returns whether any was unfinished.
    pub fn close(&self) -> bool {
        let mut state = locked(&self.state);
        let had_work = !state.has_ended();
        state.is_closed = true;
        self.has_work.notify_all();
        had_work
    }

    /// Whether the walk ends within `patience`.
    pub fn ends_within(&self, patience: Duration) -> bool {
        let waited =
            self.has_ended.wait_timeout_while(locked(&self.state), patience, |s| !s.has_ended());
        waited.unwrap_or_else(PoisonError::into_inner).0.has_ended()
    }

    /// Wakes one idle thread if there is work. Each thread that takes a task calls this, so threads
    /// wake one another until the backlog is empty.
    fn wake_one(&self, state: MutexGuard<'_, State>) {
        let is_wanted = state.idle > 0 && state.has_work();
        drop(state);
        if is_wanted {
            self.has_work.notify_one();
        }
    }
}
