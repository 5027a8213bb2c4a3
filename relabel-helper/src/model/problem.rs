//! Why a command ended early, or a volume was not dealt with.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use selinux_relabel::{ErrorKind, Level};

use super::{Container, Engine, NoInstall, NoPod, NoSkip, OffNode, PodId, Role};

/// How bad a result is. Where several apply, the worst counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    #[default]
    Fine,
    FoundWrong,
    /// The input was unfit, and nothing was written.
    BadInput,
    Refused,
    Failed,
    Stopped,
}

#[derive(Clone, Debug)]
pub enum Problem {
    /// The library's error, whose kind tells how bad it is.
    Library(Arc<selinux_relabel::Error>),
    /// Something that the operator named could not be read.
    Input {
        action: &'static str,
        path: PathBuf,
        cause: Arc<io::Error>,
    },
    Io {
        action: &'static str,
        path: PathBuf,
        cause: Arc<io::Error>,
    },
    Output(Arc<io::Error>),

    /// The hook was called for a container that has stopped, which is no fault.
    AlreadyStopped,
    NotAState(Arc<io::Error>),
    /// The hook's entry has a flag of another release.
    UnknownFlag(String),
    CannotListen(SocketAddr, Arc<io::Error>),
    CannotServe(Arc<io::Error>),
    NoAuditLog(PathBuf, Arc<io::Error>),
    /// A log that is compressed or binary, with the command that turns it into text.
    NotText {
        path: PathBuf,
        format: &'static str,
        reader: &'static str,
    },
    NotUtf8(PathBuf),
    Config {
        engine: Engine,
        file: PathBuf,
        cause: Box<toml::de::Error>,
    },
    NoInstall(Box<NoInstall>),
    NoSkip(NoSkip),
    OffNode(OffNode),
    NoSuchPod {
        wanted: String,
        hint: Hint,
    },
    NoPods(Hint),
    /// No recorded run was found. Holds the id that was asked for, if any.
    NoSuchRun(Option<String>),
    /// `undo` was given no id, and the latest `apply` that changed a label kept no record.
    LatestNotRecorded,
    /// The containers mount a pod's files from `in_bundles`, but the kubelet root that we use puts
    /// the pod's directory at `in_use`.
    OtherKubeletRoot {
        in_bundles: PathBuf,
        in_use: PathBuf,
    },

    HasSymlink(PathBuf),
    SeveralPods(usize),
    NeverRelabelled(PathBuf),
    NoPod(NoPod),
    Conflict(Box<Conflict>),

    UnreadableBundle {
        path: PathBuf,
        cause: Arc<io::Error>,
    },
    BadMountLabel(Arc<selinux_relabel::Error>),
    /// An engine chose a label that the policy does not know, or that no file can have.
    UnfitLabel(Arc<selinux_relabel::Error>),
    NoPodDirectory(Arc<selinux_relabel::Error>),
    /// This many entries failed in an interrupted attempt of the same command, which listed them.
    FailedEarlier(u64),
    /// Holds the panic's message.
    Panicked(String),
    /// The process that did the work ended without an exit code.
    WorkerDied,
    /// The work was given up after the timeout.
    OutOfTime,
    /// The work was given up after a signal.
    Interrupted,
}

/// What to try when a pod was not found.
#[derive(Clone, Debug)]
pub enum Hint {
    Unreadable(Box<Problem>),
    NoBundles,
    NoDirectories,
    ItHasNoDirectory,
    NearMatches(Vec<PodId>),
}

/// Two users of one tree who cannot both have it. `us` is the side that it was to be labelled for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub us: Party,
    pub rival: Party,
    pub clash: Clash,
}

/// The kinds of conflict, from the least serious to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clash {
    /// Neither side can use the tree yet, and neither has the better right to it.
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Party {
    pub pod: Option<PodId>,
    pub container: Option<String>,
    /// `None` for an unconfined container, or a pod whose bundles could not be read.
    pub level: Option<Level>,
}

impl Problem {
    pub fn input(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Self::Input { action, path: path.into(), cause: cause.into() }
    }

    pub fn io(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Self::Io { action, path: path.into(), cause: cause.into() }
    }

    pub fn unreadable_bundle(path: &Path, cause: io::Error) -> Self {
        Self::UnreadableBundle { path: path.into(), cause: cause.into() }
    }

    pub fn severity(&self) -> Severity {
        match self {
            Self::AlreadyStopped => Severity::Fine,
            Self::Library(error) => match error.kind() {
                ErrorKind::InvalidInput | ErrorKind::RejectedByPolicy => Severity::BadInput,
                ErrorKind::Protected => Severity::Refused,
                _ => Severity::Failed,
            },
            Self::NoInstall(cause) => cause.severity(),
            Self::Input { .. }
            | Self::NotAState(_)
            | Self::UnknownFlag(_)
            | Self::CannotListen(..)
            | Self::NoAuditLog(..)
            | Self::NotText { .. }
            | Self::NotUtf8(_)
            | Self::Config { .. }
            | Self::NoSkip(_)
            | Self::OffNode(_)
            | Self::NoSuchPod { .. }
            | Self::NoPods(_)
            | Self::NoSuchRun(_)
            | Self::LatestNotRecorded
            | Self::OtherKubeletRoot { .. } => Severity::BadInput,
            Self::HasSymlink(_)
            | Self::SeveralPods(_)
            | Self::NeverRelabelled(_)
            | Self::NoPod(_)
            | Self::Conflict(_) => Severity::Refused,
            Self::Io { .. }
            | Self::Output(_)
            | Self::CannotServe(_)
            | Self::UnreadableBundle { .. }
            | Self::BadMountLabel(_)
            | Self::UnfitLabel(_)
            | Self::NoPodDirectory(_)
            | Self::FailedEarlier(_)
            | Self::WorkerDied
            | Self::Panicked(_) => Severity::Failed,
            Self::OutOfTime | Self::Interrupted => Severity::Stopped,
        }
    }
}

impl From<selinux_relabel::Error> for Problem {
    fn from(error: selinux_relabel::Error) -> Self {
        Self::Library(error.into())
    }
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

impl Party {
    pub fn of(container: &Container) -> Self {
        let is_of_a_pod = container.role != Role::Outsider;
        Self {
            pod: container.pod.clone().ok().filter(|_| is_of_a_pod),
            container: (!container.is_sandbox()).then(|| container.name.clone()),
            level: container.confinement().map(|process| process.level().clone()),
        }
    }

    /// A pod of which nothing but its mounts can be seen.
    pub fn unseen(uid: &str) -> Self {
        Self { pod: Some(PodId { name: None, uid: uid.into() }), container: None, level: None }
    }
}
