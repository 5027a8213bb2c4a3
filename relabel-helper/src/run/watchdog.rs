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
/// is told why, and the work is done on this thread: better late than not at all. Unless the
/// work runs out of time, that thread has ended when this returns.
pub fn within<T: Send + 'static, W: FnOnce() -> T + Send + 'static>(
    limit: Option<Duration>,
    work: W,
    unwatched: impl FnOnce(&io::Error),
) -> Ending<T> {
    let here = |work: W| attempt(work).map_or_else(Ending::Panicked, Ending::Returned);
    let Some(limit) = limit else { return here(work) };
    // The work is sent after the thread has started, since a failed start would drop it.
    let (give, given) = mpsc::sync_channel::<W>(1);
    let (tell, told) = mpsc::sync_channel(1);
    let thread =
        thread::Builder::new().spawn(move || given.recv().map(|w| tell.send(here(w))).is_ok());
    let thread = match thread {
        Ok(thread) => thread,
        Err(error) => {
            unwatched(&error);
            return here(work);
        }
    };
    _ = give.send(work);
    told.recv_timeout(limit).inspect(|_| _ = thread.join()).unwrap_or(Ending::OutOfTime)
}

/// The error is the message of a panic.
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
        let ending = within(Some(Duration::ZERO), move || hang.recv(), |error| panic!("{error}"));
        assert_eq!(ending, Ending::OutOfTime);
    }
}
