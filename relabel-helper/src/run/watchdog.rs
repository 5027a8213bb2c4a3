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
    /// Holds the panic's message.
    Panicked(String),
}

/// Further work for the thread, once it has handed over its result.
pub(super) type Sequel = Box<dyn FnOnce() + Send>;

/// Runs `work`, and waits for it no longer than `limit`.
///
/// The limit takes a second thread. If none can be started, as at a limit on processes, `unwatched`
/// is told why, and the work is done on this thread with no time limit.
pub fn within<T: Send + 'static>(
    limit: Option<Duration>,
    work: impl FnOnce() -> T + Send + 'static,
    unwatched: impl FnOnce(&io::Error),
) -> Ending<T> {
    within_and_then(limit, work, |_| None, unwatched)
}

/// Like [`within`], but `sequel` may give the second thread further work, which saves starting
/// another thread.
///
/// If `sequel` returns `None`, and the work did not run out of time, the second thread has ended by
/// the time this returns.
pub(super) fn within_and_then<T: Send + 'static, W: FnOnce() -> T + Send + 'static>(
    limit: Option<Duration>,
    work: W,
    sequel: fn(&T) -> Option<Sequel>,
    unwatched: impl FnOnce(&io::Error),
) -> Ending<T> {
    let here = |work: W| attempt(work).map_or_else(Ending::Panicked, Ending::Returned);
    let Some(limit) = limit else { return here(work) };
    // The work is sent after the thread has started, since a failed start would drop it.
    let (give, given) = mpsc::sync_channel::<W>(1);
    let (tell, told) = mpsc::sync_channel(1);
    let thread = thread::Builder::new().spawn(move || {
        let Ok(ending) = given.recv().map(here) else { return };
        let sequel = if let Ending::Returned(result) = &ending { sequel(result) } else { None };
        if tell.send((ending, sequel.is_none())).is_ok()
            && let Some(sequel) = sequel
        {
            sequel();
        }
    });
    let thread = match thread {
        Ok(thread) => thread,
        Err(error) => {
            unwatched(&error);
            return here(work);
        }
    };
    _ = give.send(work);
    let Ok((ending, is_ending)) = told.recv_timeout(limit) else { return Ending::OutOfTime };
    if is_ending {
        _ = thread.join();
    }
    ending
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
        let ending = within(Some(Duration::ZERO), move || hang.recv(), |error| panic!("{error}"));
        assert_eq!(ending, Ending::OutOfTime);
    }
}
