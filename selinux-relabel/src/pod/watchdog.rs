//! Waits for work that may hang in the kernel, and remembers where it does.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use crate::Location;
use crate::fs::mutex::locked;

const TICK: Duration = Duration::from_millis(200);

/// A time that is counted in the watchdog's ticks. A clock would also count the time in which the
/// whole process is kept off the CPU, and take a starved node for dead storage.
#[derive(Debug)]
pub struct Patience(Duration);

impl Patience {
    pub fn new(time: Duration) -> Self {
        Self(time)
    }

    /// Counts one tick.
    pub fn runs_out(&mut self) -> bool {
        self.0 = self.0.saturating_sub(TICK);
        self.0.is_zero()
    }
}

/// Any value that a stuck thread holds until it is done. Once it is dropped, the call has returned.
type Held = dyn Any + Send + Sync;

/// The filesystems in which a call of this process is stuck. Each further call would leave one more
/// thread stuck, so a run passes over the volumes on them until the stuck call has returned.
#[derive(Debug, Default)]
pub struct StuckCalls(Mutex<Vec<(Location, Weak<Held>)>>);

impl StuckCalls {
    /// Does `work`, which touches `location`, on another thread. `None` if that filesystem is stuck
    /// already, or does not answer within `limit`.
    pub fn within<T: Send + 'static>(
        &self,
        location: &Location,
        limit: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        if self.are_stuck_near(location) {
            return None;
        }
        let token = Arc::new(());
        let held = Arc::clone(&token);
        if let Some((answer, _)) = within(limit, move || (work(), held)) {
            return Some(answer);
        }
        self.note(location.clone(), Arc::<()>::downgrade(&token));
        None
    }

    pub(super) fn note(&self, location: Location, held: Weak<Held>) {
        locked(&self.0).push((location, held));
    }

    pub(super) fn are_stuck_near(&self, location: &Location) -> bool {
        let mut stuck_calls = locked(&self.0);
        stuck_calls.retain(|(_, held)| held.strong_count() > 0);
        stuck_calls.iter().any(|(stuck_in, _)| stuck_in.is_on_the_filesystem_of(location))
    }
}

/// Runs `work`, and waits for it no longer than `limit`. `None` if it has not returned by then.
pub fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let mut patience = Patience::new(limit);
    unless(|| patience.runs_out(), work)?.ok()
}

/// Runs `work`, and waits for it until `gives_up`, which is asked at each tick, returns true. The
/// result is then `None`. An error holds the message of a panic.
///
/// That takes a second thread. If none can be started, as at a limit on processes, the work is done
/// on this thread, and cannot be given up.
pub fn unless<T: Send + 'static, W: FnOnce() -> T + Send + 'static>(
    mut gives_up: impl FnMut() -> bool,
    work: W,
) -> Option<Result<T, String>> {
    // The work is sent after the thread has started, since a failed start would drop it.
    let (give, given) = mpsc::sync_channel::<W>(1);
    let (tell, told) = mpsc::sync_channel(1);
    let thread =
        thread::Builder::new().spawn(move || _ = given.recv().map(|w| tell.send(attempt(w))));
    if thread.is_err() {
        return Some(attempt(work));
    }
    _ = give.send(work);
    loop {
        match told.recv_timeout(TICK) {
            Ok(result) => return Some(result),
            Err(RecvTimeoutError::Timeout) if !gives_up() => {}
            Err(_) => return None,
        }
    }
}

/// Runs `work` and catches a panic, whose message becomes the error.
pub(super) fn attempt<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default().into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_hangs_is_left_behind() {
        let (_never, hang) = mpsc::channel::<()>();
        assert_eq!(within(Duration::ZERO, move || hang.recv()), None);
    }
}
