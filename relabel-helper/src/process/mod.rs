//! How a command ends in time, whatever its work is stuck in.
//!
//! | Who | Job |
//! |---|---|
//! | The parent process, in [`worker`] | Passes signals on, and exits with the child's code, even if the child cannot end. For a hook, it also continues a stopped child, and kills one that outlasts the timeout. |
//! | The child's main thread, in [`time_limit`] | Gives the work up two seconds after the timeout or a signal |
//! | The work's thread | Plans and supervises, and stops by itself at the timeout or a signal |
//! | The library's threads | Take the volumes in turn. If one stands still, a new one takes the rest. |
//!
//! The child keeps the time because only it can close its own stdout and stderr, which runc and
//! shells wait for. If a fork or a new thread fails, the caller does that work itself.

pub mod on_node;
pub mod time_limit;
pub mod worker;

use std::time::Duration;

use selinux_relabel::internal::{Problem, Severity};

use crate::format::Fatal;

/// A stalled journal or a full pipe holds up the end of a command for no longer than this.
pub const LOGGING_LIMIT: Duration = Duration::from_secs(2);

/// Why the work has no result of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Abort {
    /// Holds the panic's message.
    Panicked(String),
    /// The process that did the work ended without an exit code.
    WorkerDied,
    OutOfTime,
    /// A signal came.
    Interrupted,
}

impl From<Abort> for Fatal {
    fn from(abort: Abort) -> Self {
        let stopped = |message: &str| Self { severity: Severity::Stopped, message: message.into() };
        match abort {
            Abort::Panicked(message) => Problem::Panicked(message).into(),
            Abort::WorkerDied => Self::failed("the process that did the work was killed"),
            Abort::OutOfTime => stopped("out of time; the storage is slow or not answering"),
            Abort::Interrupted => stopped("stopped by a signal before there was a result"),
        }
    }
}
