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
    /// Nothing was written.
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
    /// With the id that was asked for, if any.
    NoSuchRun(Option<String>),
    /// The bundles have a pod's directory here, and not in the kubelet root that is in use.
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
    /// The label that an engine chose, which the policy lacks or no file can have.
    UnfitLabel(Arc<selinux_relabel::Error>),
    NoPodDirectory(Arc<selinux_relabel::Error>),
    /// With the number of entries, which an interrupted attempt of the same command has named.
    FailedEarlier(u64),
    /// With the panic's message.
    Panicked(String),
    OutOfTimeBeforePlan,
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

/// Two users of one tree who cannot both have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub us: Party,
    pub rival: Party,
    pub clash: Clash,
}

/// In rising order of weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clash {
    /// Neither can use it yet, and neither has the better right.
    BothNeedIt,
    /// We cannot use it, but kubelet wants no relabel of it, and the rival has it too.
    SharedAsItIs,
    /// It is the rival's own volume, and the level is not the rival's.
    NotItsLevel,
    /// The rival can use it now, and could not afterwards.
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
            | Self::Panicked(_) => Severity::Failed,
            Self::OutOfTimeBeforePlan => Severity::Stopped,
        }
    }
}

impl From<selinux_relabel::Error> for Problem {
    fn from(error: selinux_relabel::Error) -> Self {
        Self::Library(error.into())
    }
}

impl Conflict {
    /// The same for both sides and for all their volumes, so that it is told once.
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
