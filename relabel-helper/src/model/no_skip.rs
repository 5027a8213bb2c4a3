//! Why `install --try-skip` cannot set the engine to skip its own relabelling of a volume.

use std::path::PathBuf;

use super::Problem;

#[derive(Clone, Debug)]
pub enum NoSkip {
    Containerd,
    NoCrio,
    /// `crio` failed with these arguments, or said something unexpected.
    NoAnswer {
        arguments: &'static [&'static str],
        said: String,
    },
    NoBuiltInHandler,
    TooOld {
        found: Version,
        oldest: Version,
    },
    /// `file` defines a runtime handler, and CRI-O reads it after our drop-in.
    LaterFile {
        file: PathBuf,
        handler: String,
    },
    ActivatesWorkload(String),
    /// This handler's `default_annotations` is no table.
    UnfitDefaults(String),
    AllOptedOut,
    /// Our drop-in is in a format that we do not know: another release wrote it, or it was edited.
    UnknownFormat(PathBuf),
}

/// A version of CRI-O.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl From<NoSkip> for Problem {
    fn from(cause: NoSkip) -> Self {
        Self::NoSkip(cause)
    }
}
