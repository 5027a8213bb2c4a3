//! What `explain` concludes, how sure it is, and what would help.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use selinux_relabel::kubelet::{Volume, VolumeKind};
use selinux_relabel::{Label, Level};

use super::input::{Denial, Digest, Failure, Occurrences};
use super::types::System;
use crate::model::{PodId, Problem};

/// Of names, programs and permissions, a finding keeps this many each.
const MOST_EXAMPLES: usize = 5;

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    WrongType,
    OtherCategories,
    NeedsContextMount,
    /// A hostPath or a bind mount that nobody has labelled for containers.
    HostPath,
    ImageStore,
    Device,
    /// A tmpfs whose own label admits no container's files.
    MountLabel,
    ContextMountDenied,
    /// The policy refused an engine's relabel.
    RelabelDenied,
    RelabelFailed(Failure),
    /// The container was to run with a label that no process can have.
    ProcessLabel,
    /// Kubelet may not find out that SELinux is on.
    KubeletBlind,
    SlowRelabel,
    /// Two pods want one volume mounted with different `context=` options.
    LabelConflict,
    /// The pod can use it, and so can every other.
    NotIsolated,
    /// The doubt says why.
    #[default]
    Unknown,
    AlreadyFixed,
    HostFile,
    NotAFileLabel,
}

/// Why the evidence does not settle it. Of those that hide a volume, the later hide more.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The verdict fits, but another cause could leave the same traces.
    Circumstantial,
    /// No container on this node has the process's level.
    NoContainer,
    /// Only the pod's sandbox is left, which does not list its hostPaths.
    NoBundle,
    /// Nothing that the container mounts has the entry, or its label.
    NotFound,
    TooLarge,
    NotAnswering,
    HiddenMounts,
    /// The pod's volumes cannot be examined, for the finding's problem.
    NotExamined,
    /// Creating a container timed out, and nothing says at what.
    OnlyATimeout,
    /// It was slow at something other than a relabel.
    SlowElsewhere,
    /// The pod can read a hostPath that it mounts writable, and may never write there.
    MayOnlyRead,
    /// A relabel failed on a read-only mount, which is writable now.
    WritableNow,
    Digest(Digest),
    /// The denial is not SELinux's.
    AppArmor,
}

/// Why `apply` is not offered, or only with `--force`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Conflict,
    ReadOnly,
    HoldsNoLabels,
    Protected,
    /// A socket, a key, or the logs or runtime state of one of the host's services.
    UsedByTheHost,
    NeverRelabelled,
    /// Any account can make up a rootless container, so root should label nothing on its word.
    Rootless,
    /// For the finding's problem.
    Refused,
}

/// What the denial of a process outside containers has to do with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostDenial {
    OfTheHook,
    /// As when a home directory was labelled for a container by mistake.
    OnAContainersFile,
    Unrelated,
}

/// What `apply` should be given.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fix {
    Pod(PodId),
    /// One volume, of a pod that has another that `apply` would fail on.
    Volume(PathBuf, Label),
    HostPath {
        path: PathBuf,
        label: Label,
        is_forced: bool,
    },
    /// The pod is not on this node, so only its level is known.
    SomePod(Level),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    #[default]
    Denials,
    Messages,
    Labels,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Pod(PodId),
    /// One that kubelet does not know of, by its id.
    Container(String),
}

/// A volume or a host's path that the finding is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Suspect {
    pub owner: Option<Owner>,
    /// A volume's name, or the whole of a host's path.
    pub name: OsString,
    /// `None` for a volume that only a message tells of.
    pub kind: Option<String>,
    pub is_host_path: bool,
}

/// What the denials or messages of one finding have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    pub verdict: Verdict,
    pub doubt: Option<Doubt>,
    pub obstacle: Option<Obstacle>,
    pub basis: Basis,
    pub system: System,
    /// The denied process's label.
    pub source: Option<Label>,
    pub level: Option<Level>,
    /// The file's label: as it is now, if it was found and is still wrong.
    pub target: Option<Label>,
    /// The label that the container needs.
    pub wanted: Option<Label>,
    pub is_permissive: bool,
    /// For a slow relabel: whether the engine can be told to skip it, as CRI-O can.
    pub can_skip: bool,
    /// `None` unless the denied process is one of the host's own.
    pub of_the_host: Option<HostDenial>,
    /// Everyone that it may be about.
    pub parties: Vec<Owner>,
    /// Those whose categories the file has.
    pub holders: Vec<Owner>,
    /// The pods whose volumes lie in a host's path, and would lose their categories to the fix.
    pub tenants: Vec<Owner>,
    pub suspects: BTreeSet<Suspect>,
    pub fixes: BTreeSet<Fix>,
}

#[derive(Debug, Default)]
pub struct Evidence {
    pub seen: Occurrences,
    pub names: BTreeSet<OsString>,
    pub programs: BTreeSet<OsString>,
    /// Such as `read file`.
    pub accesses: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct Finding {
    pub cause: Cause,
    pub evidence: Evidence,
    /// What `apply` would report.
    pub problem: Option<Problem>,
}

impl Verdict {
    /// Whether the denied process is kubelet, an engine or a driver, and not the pod's own.
    pub fn is_met_on_a_pods_behalf(self) -> bool {
        matches!(
            self,
            Self::ContextMountDenied
                | Self::RelabelDenied
                | Self::ProcessLabel
                | Self::KubeletBlind
        )
    }
}

impl Owner {
    pub fn pod(&self) -> Option<&PodId> {
        if let Self::Pod(pod) = self { Some(pod) } else { None }
    }
}

impl Suspect {
    pub(super) fn volume(pod: &PodId, volume: &Volume) -> Self {
        let (owner, kind) = (Some(Owner::Pod(pod.clone())), Some(volume.kind().to_string()));
        Self { owner, name: volume.name().into(), kind, is_host_path: false }
    }

    pub(super) fn host_path(owner: Option<Owner>, path: impl Into<OsString>) -> Self {
        let kind = Some(VolumeKind::HostPath.to_string());
        Self { owner, name: path.into(), kind, is_host_path: true }
    }
}

impl Cause {
    pub(super) fn with(self, verdict: Verdict, doubt: Option<Doubt>) -> Self {
        Self { verdict, doubt, ..self }
    }

    pub(super) fn unknown(self, doubt: Doubt) -> Self {
        self.with(Verdict::Unknown, Some(doubt))
    }

    /// Whether it is about a container that is no pod's.
    pub fn is_an_outsiders(&self) -> bool {
        matches!(self.subjects()[..], [Owner::Container(_), ..])
    }

    /// The parties, as far as the suspects narrow them down.
    pub fn subjects(&self) -> Vec<&Owner> {
        let owners: BTreeSet<_> = self.suspects.iter().flat_map(|suspect| &suspect.owner).collect();
        if owners.is_empty() { self.parties.iter().collect() } else { owners.into_iter().collect() }
    }
}

impl From<Cause> for Finding {
    fn from(cause: Cause) -> Self {
        Self { cause, ..Self::default() }
    }
}

impl Evidence {
    pub(super) fn of(denial: &Denial, seen: Occurrences) -> Self {
        Self {
            seen,
            names: denial.path.iter().chain(&denial.name).take(1).cloned().collect(),
            programs: denial.program.iter().cloned().collect(),
            accesses: [format!("{} {}", denial.permissions, denial.class)].into(),
        }
    }

    pub fn add(&mut self, other: &Self) {
        fn keep<T: Clone + Ord>(examples: &mut BTreeSet<T>, more: &BTreeSet<T>) {
            for example in more {
                examples.extend((examples.len() < MOST_EXAMPLES).then(|| example.clone()));
            }
        }
        self.seen = self.seen.and(other.seen);
        keep(&mut self.names, &other.names);
        keep(&mut self.programs, &other.programs);
        keep(&mut self.accesses, &other.accesses);
    }
}
