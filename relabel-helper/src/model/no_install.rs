//! Why `install` writes nothing.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Engine, Problem, Severity};

/// Where an engine looks for hooks. A file hides those of the same name in earlier directories.
#[derive(Clone, Debug)]
pub struct Search {
    /// `None` if there is no sign of CRI-O or Podman. `directories` then has their usual default.
    pub engine: Option<Engine>,
    pub directories: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
pub enum NoInstall {
    /// No hooks directory will do. `unwritable` lists those that were tried and cannot be written.
    NoDirectory {
        search: Search,
        unwritable: Vec<(PathBuf, Arc<io::Error>)>,
    },
    Unwritable {
        destination: Destination,
        directory: PathBuf,
        cause: Arc<io::Error>,
    },
    /// An entry in `directory` would be hidden by the entry `by`, which cannot be removed.
    Hidden {
        directory: PathBuf,
        by: PathBuf,
    },
    /// With `--on-node`, this binary's own path means nothing to the engine.
    BinaryIsInContainer,
    RelativeBinary(PathBuf),
    MissingBinary(PathBuf),
    NotExecutable(PathBuf),
    NoExec(PathBuf),
    NotAFile(PathBuf),
    /// The binary's path leads through this place, which does not last.
    Fleeting(PathBuf),
    /// The binary's path leads through this file or directory, which another user can change.
    Replaceable(PathBuf),
    /// The hook's flags were to be kept, but cannot be read from this entry.
    UnknownFlags(PathBuf),
    /// CRI-O's drop-in was to be printed, but this machine has no CRI-O whose runtime handlers the
    /// drop-in could copy.
    NothingToCopy,
}

#[derive(Clone, Copy, Debug)]
pub enum Destination {
    Binary,
    Entry,
    DropIn,
}

impl NoInstall {
    pub fn unwritable(destination: Destination, directory: &Path, cause: io::Error) -> Self {
        Self::Unwritable { destination, directory: directory.into(), cause: cause.into() }
    }

    /// A write that is known in advance to fail is as severe as a write that has failed.
    pub fn severity(&self) -> Severity {
        match self {
            Self::NoDirectory { unwritable, .. } if !unwritable.is_empty() => Severity::Failed,
            Self::Unwritable { .. } => Severity::Failed,
            _ => Severity::BadInput,
        }
    }
}

impl From<NoInstall> for Problem {
    fn from(cause: NoInstall) -> Self {
        Self::NoInstall(cause.into())
    }
}
