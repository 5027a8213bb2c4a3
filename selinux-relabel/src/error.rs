//! The error of a call that could not start. What goes wrong during a walk is in its report.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call did nothing.
///
/// The message is complete by itself, and the paths and values in it are escaped. If a system call
/// failed, its [`io::Error`] is also the [`source`](std::error::Error::source).
///
/// ```
/// use std::io;
/// use selinux_relabel::kubelet::Pod;
///
/// let error = Pod::open("/no/such/pod").unwrap_err();
/// assert_eq!(error.path(), Some("/no/such/pod".as_ref()));
/// assert_eq!(io::Error::from(error).kind(), io::ErrorKind::NotFound);
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Arc<Detail>);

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
    /// The new label would lock out a [`Holder`](crate::Holder).
    InUse,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Detail {
    kind: ErrorKind,
    path: Option<PathBuf>,
    message: String,
    source: Option<io::Error>,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The error number of the system call that failed, if one did.
    pub fn errno(&self) -> Option<i32> {
        self.0.source.as_ref()?.raw_os_error()
    }

    /// The path that was refused, or that a system call failed on. It is not escaped.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self(Arc::new(Detail { kind, path: None, message, source: None }))
    }

    pub(crate) fn about(path: &Path, kind: ErrorKind, message: String) -> Self {
        Self(Arc::new(Detail { kind, path: Some(path.into()), message, source: None }))
    }

    pub(crate) fn not_recorded(directory: &Path, source: io::Error) -> Self {
        Self::of_a_call(ErrorKind::NotRecorded, "record the old labels in", directory, source)
    }

    pub(crate) fn io(action: &str, path: &Path, source: io::Error) -> Self {
        Self::of_a_call(ErrorKind::Io, action, path, source)
    }

    fn of_a_call(kind: ErrorKind, action: &str, path: &Path, source: io::Error) -> Self {
        let message = format!("cannot {action} {path:?}: {source}");
        Self(Arc::new(Detail { kind, path: Some(path.into()), message, source: Some(source) }))
    }

    pub(crate) fn invalid(message: String) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }
}

/// Keeps the message, and gives the nearest kind. [`io::Error::downcast`] gives the error back.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::RejectedByPolicy => io::ErrorKind::InvalidInput,
            ErrorKind::Protected => io::ErrorKind::PermissionDenied,
            ErrorKind::NotMounted => io::ErrorKind::NotFound,
            ErrorKind::LevelInUse => io::ErrorKind::AlreadyExists,
            ErrorKind::InUse => io::ErrorKind::ResourceBusy,
            ErrorKind::LevelsExhausted | ErrorKind::Io | ErrorKind::NotRecorded => {
                error.0.source.as_ref().map_or(io::ErrorKind::Other, Self::kind)
            }
        };
        Self::new(kind, error)
    }
}

/// Says what was being done, and to which path, when a system call failed.
pub(crate) trait Context<T> {
    fn context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::io(action, path.as_ref(), source.into()))
    }
}
