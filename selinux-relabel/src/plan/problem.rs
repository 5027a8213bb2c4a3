//! Why a request is refused, or a volume was not dealt with.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::node::{NoPod, Party, PodId};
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

/// Two users of one tree who cannot both have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The side that the tree was to be labelled for.
    pub us: Party,
    /// The side that keeps it.
    pub rival: Party,
    pub kind: ConflictKind,
}

/// The kinds of conflict, from the least serious to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ConflictKind {
    /// Neither side can use the tree yet, and neither comes first.
    BothNeedIt,
    /// We cannot use the tree, but kubelet wants no relabel of it, and the rival mounts it too.
    SharedAsItIs,
    /// The tree is the rival's own volume, and the requested level is not the rival's.
    NotItsLevel,
    /// The rival would lose a file of the tree that it has under another name.
    HardLink,
    /// The rival can use the tree now, and could not after the relabel.
    LocksOut,
}

impl Conflict {
    /// The two sides in sorted order. The pair is the same from either side and for every volume
    /// that they share, so that their conflict can be reported once.
    pub fn parties(&self) -> [&Party; 2] {
        let mut parties = [&self.us, &self.rival];
        parties.sort();
        parties
    }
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
