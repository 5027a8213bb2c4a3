//! Waits for work that may hang in the kernel.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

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
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|panic| message(&*panic).into())
}

fn message(panic: &dyn Any) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default()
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
