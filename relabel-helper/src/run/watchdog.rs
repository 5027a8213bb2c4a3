//! Waits for work that may hang in the kernel, and tells how it ended.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

#[derive(Debug, PartialEq, Eq)]
pub enum Ending<T> {
    Returned(T),
    /// The thread was left behind.
    OutOfTime,
    /// With the panic's message.
    Panicked(String),
}

/// Runs `work`, and waits for it no longer than `limit`.
///
/// That takes a second thread. If there is none to be had, as at a limit on processes, `unwatched`
/// is told why, and the work is done on this thread: better late than not at all.
pub fn within<T: Send + 'static, W: FnOnce() -> T + Send + 'static>(
    limit: Option<Duration>,
    work: W,
    unwatched: impl FnOnce(&io::Error),
) -> Ending<T> {
    let Some(limit) = limit else { return attempt(work) };
    // The work is sent after the thread has started, since a failed start would drop it.
    let (give, given) = mpsc::sync_channel::<W>(1);
    let (tell, told) = mpsc::sync_channel(1);
    let started =
        thread::Builder::new().spawn(move || given.recv().map(|w| tell.send(attempt(w))).is_ok());
    if let Err(error) = started {
        unwatched(&error);
        return attempt(work);
    }
    _ = give.send(work);
    told.recv_timeout(limit).unwrap_or(Ending::OutOfTime)
}

fn attempt<T>(work: impl FnOnce() -> T) -> Ending<T> {
    panic::catch_unwind(AssertUnwindSafe(work))
        .map_or_else(|panic| Ending::Panicked(message(&*panic).into()), Ending::Returned)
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
        let ending = within(Some(Duration::ZERO), move || hang.recv(), |error| panic!("{error}"));
        assert_eq!(ending, Ending::OutOfTime);
    }
}
