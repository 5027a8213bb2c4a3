//! Why the engine cannot be set to skip its own walk.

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
    /// CRI-O reads it after ours.
    LaterFile {
        file: PathBuf,
        handler: String,
    },
    ActivatesWorkload(String),
    /// This handler's `default_annotations` is no table.
    UnfitDefaults(String),
    AllOptedOut,
    /// Our own file, as another release or an editor left it.
    UnknownFormat(PathBuf),
}

/// Of CRI-O.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl From<NoSkip> for Problem {
    fn from(cause: NoSkip) -> Self {
        Self::NoSkip(cause)
    }
}
