//! Why `install` writes nothing.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Engine, Problem, Severity};

/// Where an engine looks for hooks. A file in a later directory hides its namesakes.
#[derive(Clone, Debug)]
pub struct Search {
    /// `None` if there is no sign of CRI-O or Podman, whose default it then has.
    pub engine: Option<Engine>,
    pub directories: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
pub enum NoInstall {
    /// With each of the engine's directories that was tried.
    NoDirectory {
        search: Search,
        unwritable: Vec<(PathBuf, Arc<io::Error>)>,
    },
    Unwritable {
        destination: Destination,
        directory: PathBuf,
        cause: Arc<io::Error>,
    },
    /// By an entry that cannot be removed.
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
    /// The drop-in was to be printed on a machine that has no CRI-O to copy from.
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

    /// A write that would fail counts as one that did.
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
