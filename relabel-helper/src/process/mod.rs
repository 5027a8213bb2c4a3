//! How a command ends in time, whatever its work is stuck in.

pub mod on_node;
pub mod time_limit;
pub mod worker;

use std::time::Duration;

use selinux_relabel::plan::{Problem, Severity};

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
