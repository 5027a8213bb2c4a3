//! What `explain` concludes, how sure it is, and what would help.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use selinux_relabel::kubelet::{Volume, VolumeKind};
use selinux_relabel::node::{ContextOption, PodId};
use selinux_relabel::plan::Problem;
use selinux_relabel::{Label, Level};

use super::input::{Denial, Digest, Occurrences, RelabelFailure, level_of};
use super::types::System;

/// The most file names that a finding keeps as examples, and likewise programs and permissions.
const MOST_EXAMPLES: usize = 5;

/// What went wrong. The variants are in the order in which findings are shown.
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
    RelabelFailed(RelabelFailure),
    /// The container was to run with a label that no process can have.
    ProcessLabel,
    /// The policy keeps kubelet from reading SELinux's state, so kubelet may think that it is off.
    KubeletBlind,
    SlowRelabel,
    /// Two pods want one volume mounted with different `context=` options.
    LabelConflict,
    /// The volume has no categories, so its pod can use it, but so can every other pod.
    NotIsolated,
    /// The cause could not be determined. [`Diagnosis::doubt`] says why.
    #[default]
    Unknown,
    AlreadyFixed,
    HostFile,
    NotAFileLabel,
}

/// Why the evidence does not settle a verdict.
///
/// The order matters. Among the doubts that keep a volume from being searched, a later variant
/// hides more of the volume, and the greatest is the one reported.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The verdict fits, but another cause could leave the same traces.
    Circumstantial,
    /// No container on this node has the process's level.
    NoContainer,
    /// The container's bundle is gone. The pod's sandbox is left, but does not list the hostPaths.
    NoBundle,
    /// Nothing that the container mounts has the entry, or its label.
    NotFound,
    TooLarge,
    NotAnswering,
    HiddenMounts,
    /// The pod's volumes cannot be examined. [`Finding::problem`] says why, if that is known.
    NotExamined,
    /// Creating a container timed out, and nothing says which step was slow.
    OnlyATimeout,
    /// The engine was slow, but at something other than a relabel.
    SlowElsewhere,
    /// The pod can read a hostPath but not write to it. It mounts the path writable, but perhaps
    /// never tries to write.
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
    /// The container is rootless. Any account can forge such a container's bundle, so root should
    /// not label a path just because that bundle names it.
    Rootless,
    /// `apply` would fail for another reason, which is in [`Finding::problem`].
    Refused,
}

/// What the denial of a process outside containers has to do with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostDenial {
    OfTheHook,
    /// The process was denied a file that is labelled for containers, as when a home directory got
    /// such a label by mistake.
    OnAContainersFile,
    Unrelated,
}

/// The arguments of an `apply` command that would fix a finding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fix {
    Pod(PodId),
    /// A single volume by its path, because `apply --pod` would fail on another of the pod's.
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
    /// A container that kubelet does not know of, by its id.
    Container(String),
}

/// A volume or a host's path that the finding is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Suspect {
    pub owner: Option<Owner>,
    /// A volume's name, or the whole of a host's path.
    pub name: OsString,
    /// `None` for a volume that is known only from a message.
    pub kind: Option<String>,
    pub is_host_path: bool,
}

/// What the denials or messages of one finding have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnosis {
    pub verdict: Verdict,
    pub doubt: Option<Doubt>,
    pub obstacle: Option<Obstacle>,
    pub basis: Basis,
    pub system: System,
    /// The denied process's label.
    pub source: Option<Label>,
    pub level: Option<Level>,
    /// The file's label: the current one if the file was found and is still wrong, and otherwise
    /// the one in the denial.
    pub target: Option<Label>,
    /// The label that the container needs.
    pub wanted: Option<Label>,
    pub is_permissive: bool,
    /// For a slow relabel: whether the engine can be told to skip it, as CRI-O can.
    pub can_skip: bool,
    /// For a label conflict: the labels, as its message spells them.
    pub conflicting: Vec<String>,
    /// The option that the volume's driver was given, if its mount lacks it.
    pub dropped_context: Option<ContextOption>,
    /// `None` unless the denied process is one of the host's own.
    pub of_the_host: Option<HostDenial>,
    /// Every pod or container that the finding may be about. Several can run at one level.
    pub parties: Vec<Owner>,
    /// The pods or containers whose categories the file has.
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
    pub cause: Diagnosis,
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

impl Diagnosis {
    pub(super) fn with(self, verdict: Verdict, doubt: Option<Doubt>) -> Self {
        Self { verdict, doubt, ..self }
    }

    pub(super) fn unknown(self, doubt: Doubt) -> Self {
        self.with(Verdict::Unknown, Some(doubt))
    }

    /// Whether the conflicting labels have one level, in two spellings.
    pub fn has_two_spellings(&self) -> bool {
        let [a, b] = &self.conflicting[..] else { return false };
        level_of(a) == level_of(b) && a.split(':').skip(3).ne(b.split(':').skip(3))
    }

    /// Whether the finding is about an *outsider*: a container that belongs to no pod.
    pub fn is_an_outsiders(&self) -> bool {
        matches!(self.subjects()[..], [Owner::Container(_), ..])
    }

    /// The owners of the suspects, or all the parties if no suspect has an owner.
    pub fn subjects(&self) -> Vec<&Owner> {
        let owners: BTreeSet<_> = self.suspects.iter().flat_map(|suspect| &suspect.owner).collect();
        if owners.is_empty() { self.parties.iter().collect() } else { owners.into_iter().collect() }
    }
}

impl From<Diagnosis> for Finding {
    fn from(cause: Diagnosis) -> Self {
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
