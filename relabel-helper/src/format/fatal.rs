//! Why a command ends without a result.

use std::fmt::{self, Display};
use std::path::Path;

use selinux_relabel::internal::{Problem, Severity};

use super::{escape, sentences};

/// What the operator is told, and what the command exits with.
#[derive(Clone, Debug)]
pub struct Fatal {
    pub severity: Severity,
    pub message: String,
}

impl Fatal {
    pub fn bad_input(message: impl Into<String>) -> Self {
        Self { severity: Severity::BadInput, message: message.into() }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self { severity: Severity::Failed, message: message.into() }
    }

    /// Something that the operator named could not be read.
    pub fn input(action: &str, path: &Path, cause: impl Display) -> Self {
        Self { severity: Severity::BadInput, ..Self::io(action, path, cause) }
    }

    pub fn io(action: &str, path: &Path, cause: impl Display) -> Self {
        Self::failed(format!("cannot {action} {}: {cause}", escape::text(path)))
    }
}

impl From<Problem> for Fatal {
    fn from(problem: Problem) -> Self {
        Self { severity: problem.severity(), message: sentences::problem(&problem) }
    }
}

impl From<selinux_relabel::Error> for Fatal {
    fn from(error: selinux_relabel::Error) -> Self {
        Problem::from(error).into()
    }
}

impl Display for Fatal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

pub fn exit_code(severity: Severity) -> u8 {
    match severity {
        Severity::Fine => 0,
        // The hook never exits with 1, since crun reports its own failures with that code.
        Severity::FoundWrong => 1,
        Severity::BadInput => 2,
        Severity::Refused => 3,
        Severity::Failed => 4,
        Severity::Stopped => 5,
    }
}
