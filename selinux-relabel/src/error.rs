//! The error of a call that could not start. What goes wrong during a walk is in its report.

use std::io;
use std::path::{Path, PathBuf};

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call did nothing. Paths and values in the message are escaped.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Detail>);

/// What a caller can branch on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A level, label or pattern is malformed, or unfit for its use.
    InvalidInput,
    /// The loaded policy does not know the label.
    RejectedByPolicy,
    /// The path belongs to the system, or is something that kubelet never relabels.
    Protected,
    /// The volume's mount is not visible in this mount namespace.
    NotMounted,
    /// The level is already reserved.
    LevelInUse,
    /// Every pair of categories is taken.
    LevelsExhausted,
    /// A system call failed; see [`Error::errno`].
    Io,
    /// The old labels could not be [recorded](crate::Relabel::record_in); see [`Error::errno`].
    NotRecorded,
}

#[derive(Debug, thiserror::Error)]
enum Detail {
    #[error("{message}")]
    Refusal { kind: ErrorKind, message: String },
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot record the old labels in {directory:?}: {cause}")]
    NotRecorded { directory: PathBuf, cause: io::Error },
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        match *self.0 {
            Detail::Refusal { kind, .. } => kind,
            Detail::Io { .. } => ErrorKind::Io,
            Detail::NotRecorded { .. } => ErrorKind::NotRecorded,
        }
    }

    /// The error number of the system call that failed, if one did.
    pub fn errno(&self) -> Option<i32> {
        match &*self.0 {
            Detail::Refusal { .. } => None,
            Detail::Io { cause, .. } | Detail::NotRecorded { cause, .. } => cause.raw_os_error(),
        }
    }

    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self(Box::new(Detail::Refusal { kind, message }))
    }

    pub(crate) fn not_recorded(directory: &Path, cause: io::Error) -> Self {
        Self(Box::new(Detail::NotRecorded { directory: directory.into(), cause }))
    }

    pub(crate) fn invalid(message: String) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }
}

/// Says what was being done, and to which path, when a system call failed.
pub(crate) trait Context<T> {
    fn context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| {
            Error(Box::new(Detail::Io { action, path: path.as_ref().into(), cause: cause.into() }))
        })
    }
}
