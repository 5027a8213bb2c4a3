//! Why a request is refused, or a volume was not dealt with.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::Conflict;
use crate::node::{NoPod, PodId};
use crate::{Error, ErrorKind};

/// How bad a result is. Where several apply, the worst counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    #[default]
    Fine,
    FoundWrong,
    /// The input was unfit, and nothing was written.
    BadInput,
    /// A path is protected, or a neighbour is in the way.
    Refused,
    Failed,
    /// The timeout or a signal came first.
    Stopped,
}

#[derive(Clone, Debug)]
pub enum Problem {
    Error(Error),
    /// A path that the operator gave cannot be opened.
    BadPath(PathBuf, Arc<io::Error>),
    HasSymlink(PathBuf),
    /// The paths belong to this many pods, and one label must not cover several.
    SeveralPods(usize),
    /// The path is in a pod's directory, but kubelet never has it relabelled.
    NeverRelabelled(PathBuf),
    NoSuchPod(String, Hint),
    /// The node seems to have no pod at all.
    NoPods(Hint),
    /// The containers mount a pod's files from another directory than the one that was listed.
    OtherKubeletRoot {
        /// The pod's directory as the containers have it.
        in_bundles: PathBuf,
        /// The pod's directory under the kubelet root that we use.
        in_use: PathBuf,
    },
    NoPod(NoPod),
    NoPodDirectory(Error),
    BadMountLabel(Error),
    /// The engine chose a label that the policy does not know, or that no file can have.
    UnfitLabel(Error),
    Conflict(Box<Conflict>),
    /// It failed in two earlier attempts, and this one ran out of time before its end.
    KeepsFailing,
    /// The mount table lacks the mount of this path or of a container's, so nobody can tell who
    /// else has its files.
    Unlocated(PathBuf),
    /// A bug ended the work, with this message.
    Panicked(String),
}

/// Why a pod may not have been found.
#[derive(Clone, Debug)]
pub enum Hint {
    Unreadable(Error),
    NoBundles,
    NoDirectories,
    /// This pod has a bundle, but no directory.
    ItHasNoDirectory,
    /// The node has only these.
    OtherPods(Vec<PodId>),
}

impl Problem {
    pub fn severity(&self) -> Severity {
        match self {
            Self::Error(error) => match error.kind() {
                ErrorKind::InvalidInput | ErrorKind::RejectedByPolicy => Severity::BadInput,
                ErrorKind::Protected => Severity::Refused,
                _ => Severity::Failed,
            },
            Self::BadPath(..)
            | Self::NoSuchPod(..)
            | Self::NoPods(_)
            | Self::OtherKubeletRoot { .. } => Severity::BadInput,
            Self::HasSymlink(_)
            | Self::SeveralPods(_)
            | Self::NeverRelabelled(_)
            | Self::NoPod(_)
            | Self::Conflict(_) => Severity::Refused,
            Self::NoPodDirectory(_)
            | Self::BadMountLabel(_)
            | Self::UnfitLabel(_)
            | Self::KeepsFailing
            | Self::Unlocated(_)
            | Self::Panicked(_) => Severity::Failed,
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}
