//! Exit codes, and the error that ends a command early.

use std::fmt::Display;
use std::io;
use std::path::Path;

use selinux_relabel::ErrorKind;

use crate::escape;

/// Ordered so that, where several apply, the highest wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    #[default]
    Done = 0,
    /// Never from the hook: crun reports its own failures so.
    FoundWrong = 1,
    BadInput = 2,
    Refused = 3,
    Failed = 4,
    Stopped = 5,
}

impl Exit {
    pub fn code(self) -> u8 {
        self as u8
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fatal {
    pub exit: Exit,
    /// Already escaped.
    pub message: String,
}

impl Fatal {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: message.to_string() }
    }

    pub fn bad_input(message: impl Display) -> Self {
        Self::new(Exit::BadInput, message)
    }

    pub fn io(exit: Exit, action: &str, path: &Path, cause: &io::Error) -> Self {
        Self::new(exit, format!("cannot {action} {}: {cause}", escape::text(path)))
    }
}

impl From<selinux_relabel::Error> for Fatal {
    fn from(error: selinux_relabel::Error) -> Self {
        let exit = match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::RejectedByPolicy => Exit::BadInput,
            ErrorKind::Protected => Exit::Refused,
            _ => Exit::Failed,
        };
        Self::new(exit, error)
    }
}
