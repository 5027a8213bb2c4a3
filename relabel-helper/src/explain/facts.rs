//! What is known about a denial, a message or a wrong label, before any rule judges it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use selinux_relabel::internal::{ContextOption, PodId};
use selinux_relabel::kubelet::Volume;
use selinux_relabel::{Label, Level};
use serde::Serialize;

use super::input::Platform;
use super::remedy::Extent;
use super::types::System;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Facts {
    pub basis: Basis,
    pub place: Place,
    pub state: State,
    pub doubt: Option<Doubt>,
    pub obstacle: Option<Obstacle>,
    pub system: System,
    /// What other evidence than a container itself says of its [platform](Self::platform).
    pub hint: Platform,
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
    /// OpenShift gives each namespace a level already.
    pub is_openshift: bool,
    /// Whether kubelet may be asking for no relabel, so that the next pod is denied too.
    pub may_recur: bool,
    /// What a message has that a sentence repeats: conflicting labels, or an alert's id.
    pub quoted: Vec<String>,
    /// The option that the volume's driver was given, if its mount lacks it.
    pub dropped_context: Option<ContextOption>,
    /// Every pod or container that this may be about. Several can run at one level.
    pub parties: Vec<Owner>,
    /// The pods or containers whose categories the file has.
    pub holders: Vec<Owner>,
    pub suspects: BTreeSet<Suspect>,
    pub fixes: BTreeSet<Fix>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    #[default]
    Denials,
    Messages,
    Labels,
}

/// Where the file is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Volume,
    /// Also a bind mount.
    HostPath,
    /// In none of the container's mounts.
    Outside,
    /// The container's mounts are not known, or were not searched.
    #[default]
    Unknown,
}

/// What is special about a file that was found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    #[default]
    Unusable,
    /// The container can use the top of its mount, but not this entry.
    Stray,
    /// It is the top of its mount, and has the mark of an unfinished relabel.
    Unfinished,
    /// It is a socket that the container tried to connect to.
    Socket,
    /// It has no categories, so every container can use it.
    Open,
    /// It has the denied label, which is one that suits the container.
    Suitable,
    /// It has become usable since the denial.
    Usable,
}

/// Why the evidence does not settle a cause. [`of_a_doubt`](super::rules::phrases::of_a_doubt) says
/// what each means. Of those that keep a volume from being searched, the greatest is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    Circumstantial,
    Trimmed,
    NoContainer,
    NoBundle,
    NotFound,
    TooLarge,
    NotAnswering,
    HiddenMounts,
    NotExamined,
    /// Creating a container timed out, and nothing says which step was slow.
    OnlyATimeout,
    SlowElsewhere,
    MayOnlyRead,
    WritableNow,
    /// The text only sums up a denial.
    Summary,
    Apparmor,
}

/// Why `apply` is not offered, or only with `--force`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Conflict,
    ReadOnly,
    HoldsNoLabels,
    Protected,
    /// A socket, a key, or the logs or runtime state of one of the host's services.
    UsedByTheHost,
    NeverRelabelled,
    /// The file is in a volume that the container reaches only through a path of the host's.
    AnotherVolume,
    /// The container is rootless. Any account can forge such a container's bundle, so root should
    /// not label a path just because that bundle names it.
    Rootless,
    /// `apply` would fail for another reason, which is the finding's `problem`.
    Refused,
}

/// The arguments of an `apply` command that would fix a finding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fix {
    Pod(PodId),
    /// A single volume by its path, because `apply --pod` would fail on another of the pod's, or
    /// take one from other pods.
    Volume(PathBuf, Label),
    HostPath {
        extent: Extent,
        label: Label,
        is_forced: bool,
    },
    /// The pod is not on this node, so only its level is known.
    SomePod(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Pod(PodId),
    /// A container that kubelet does not know of, by its id.
    Container(String),
}

/// A volume or a host's path that the finding is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Suspect {
    pub owner: Option<Owner>,
    /// A volume's name, or the whole of a host's path.
    pub name: OsString,
    /// `None` for a host's path, and for a volume that is known only from a message.
    pub kind: Option<String>,
    pub is_host_path: bool,
    /// The host's directory that a volume is, or is bound from.
    pub origin: Option<PathBuf>,
}

impl Facts {
    /// The owners of the suspects, or all the parties if no suspect has an owner.
    pub fn subjects(&self) -> Vec<&Owner> {
        let owners: BTreeSet<_> = self.suspects.iter().flat_map(|suspect| &suspect.owner).collect();
        if owners.is_empty() { self.parties.iter().collect() } else { owners.into_iter().collect() }
    }

    pub fn platform(&self) -> Platform {
        self.subjects().first().map_or(self.hint, |owner| owner.platform())
    }

    pub fn has_a_containers_label(&self) -> bool {
        self.target.as_ref().is_some_and(Label::is_container_file)
    }

    /// The level that a fix gives to a host's path.
    pub fn host_paths_level(&self) -> Option<&Level> {
        self.fixes.iter().find_map(|fix| match fix {
            Fix::HostPath { label, .. } => Some(label.level()),
            _ => None,
        })
    }
}

impl Owner {
    pub fn pod(&self) -> Option<&PodId> {
        if let Self::Pod(pod) = self { Some(pod) } else { None }
    }

    pub fn platform(&self) -> Platform {
        if self.pod().is_some() { Platform::Kubernetes } else { Platform::Standalone }
    }
}

impl Suspect {
    pub fn volume(pod: &PodId, volume: &Volume) -> Self {
        let (owner, kind) = (Some(Owner::Pod(pod.clone())), Some(volume.kind().to_string()));
        Self { owner, name: volume.name().into(), kind, ..Self::default() }
    }

    pub fn host_path(owner: Option<Owner>, path: impl Into<OsString>) -> Self {
        Self { owner, name: path.into(), is_host_path: true, ..Self::default() }
    }
}
