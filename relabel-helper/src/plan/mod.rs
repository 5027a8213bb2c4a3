//! What to do with each volume: label it, or leave it for a reason.
//!
//! Planning writes nothing. Whether a neighbour stands in the way is asked later, by
//! [`neighbours`], when it is the volume's turn.

pub mod conflict;
pub mod container;
mod holders;
pub mod neighbours;
pub mod paths;
pub mod pods;
mod survey;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use selinux_relabel::kubelet::{Volume, VolumeKind};
use selinux_relabel::{Label, Location, MountTable, Top};

pub use self::survey::Survey;
use crate::escape;
use crate::exit::{Exit, Fatal};
use crate::node::{Container, PodId};

/// One line of a plan, and later of the output.
#[derive(Clone, Debug)]
pub struct Item {
    pub pod: Option<PodId>,
    pub subject: Subject,
    pub step: Step,
    pub note: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Volume(Volume),
    /// A path that the operator gave, and what it resolved to.
    Path {
        given: PathBuf,
        resolved: PathBuf,
    },
    /// A source that a pod's author chose.
    HostPath(PathBuf),
    /// The pod or container as a whole.
    Everything,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// `by` is the container that the label is for, unless the operator gave the label.
    Label {
        label: Label,
        by: Option<Arc<Container>>,
    },
    /// Not to be labelled, and rightly so.
    Skip(String),
    Fail(Fatal),
}

impl Item {
    pub fn new(pod: Option<&PodId>, subject: Subject, step: Step) -> Self {
        Self { pod: pod.cloned(), subject, step, note: None }
    }

    /// Labels `volume` as `step` says, unless it is of a kind that kubelet never relabels.
    pub fn for_volume(pod: &PodId, volume: &Volume, step: Step) -> Self {
        let step = match volume.kind() {
            // What a subPath belongs to is not known until its mount is visible.
            _ if !volume.is_visible() => step,
            VolumeKind::HostPath => Step::Skip("a subPath of a hostPath".into()),
            kind if !kind.is_managed() => Step::Skip("kubelet never relabels this kind".into()),
            _ => step,
        };
        Self::new(Some(pod), Subject::Volume(volume.clone()), step)
    }

    /// Small volumes go first, so that a large one cannot use up their time.
    ///
    /// A subPath goes before its volume, whose walk would label the subPath's top too early.
    pub fn order(&self) -> (u8, bool) {
        let size = match self.subject.kind() {
            Some(kind) if kind.is_written_by_kubelet() => 0,
            Some(VolumeKind::TerminationLog) => 1,
            Some(VolumeKind::EmptyDir) => 2,
            _ => 3,
        };
        (size, !self.subject.volume().is_some_and(Volume::is_sub_path))
    }
}

impl Step {
    /// The label that the engine gave `container`, or why there is none to apply.
    pub fn for_container(container: &Container) -> Self {
        if let Some(reason) = container.exemption() {
            return Self::Skip(reason.into());
        }
        match container.mount_label.as_deref().unwrap_or_default().parse() {
            Ok(label) => Self::Label { label, by: Some(Arc::new(container.clone())) },
            Err(error) => Self::Fail(Fatal::new(Exit::Failed, format!("bad mount label: {error}"))),
        }
    }

    pub fn container(&self) -> Option<&Container> {
        if let Self::Label { by, .. } = self { by.as_deref() } else { None }
    }

    pub fn label(&self) -> Option<&Label> {
        match self {
            Self::Label { label, .. } => Some(label),
            Self::Skip(_) | Self::Fail(_) => None,
        }
    }
}

impl Subject {
    pub fn volume(&self) -> Option<&Volume> {
        if let Self::Volume(volume) = self { Some(volume) } else { None }
    }

    pub fn kind(&self) -> Option<VolumeKind> {
        match self {
            Self::Volume(volume) => Some(volume.kind()),
            Self::HostPath(_) => Some(VolumeKind::HostPath),
            Self::Path { .. } | Self::Everything => None,
        }
    }

    /// Without symlinks.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Volume(volume) => Some(volume.path()),
            Self::Path { resolved: path, .. } | Self::HostPath(path) => Some(path),
            Self::Everything => None,
        }
    }

    /// Whether a right top says that all beneath it is right.
    pub fn has_truthful_top(&self, mounts: &MountTable) -> bool {
        let whole =
            self.volume().and_then(Volume::part_of).filter(|whole| mounts.can_hold_labels(whole));
        // Kubelet changes its own volumes, and an unfinished walk may have passed a subPath's top.
        !self.kind().is_some_and(VolumeKind::is_written_by_kubelet)
            && !whole.is_some_and(
                |whole| matches!(Label::of_path(whole), Ok(Some(top)) if top.is_parked()),
            )
    }

    /// Whether pods other than its own can have the same files.
    pub fn can_be_shared(&self) -> bool {
        self.volume().is_none_or(Volume::can_be_shared)
    }

    pub fn location(&self, mounts: &MountTable) -> Option<Location> {
        mounts.locate(self.path()?)
    }

    pub fn top(&self) -> Option<Top<'_>> {
        match self {
            Self::Volume(volume) => Some(volume.into()),
            // A link that appears in a resolved path was put there by a pod.
            Self::Path { .. } | Self::HostPath(_) | Self::Everything => {
                self.path().map(Top::without_symlinks)
            }
        }
    }

    /// Escaped, for people.
    pub fn title(&self) -> String {
        match self {
            Self::Volume(volume) if volume.is_sub_path() => {
                let mount: Vec<_> = volume.path().iter().rev().take(2).map(escape::text).collect();
                format!("{} (subPath {}/{})", escape::text(volume.name()), mount[1], mount[0])
            }
            Self::Volume(volume) if volume.kind() == VolumeKind::TerminationLog => {
                format!("termination log ({})", escape::text(volume.name()))
            }
            Self::Volume(volume) => escape::text(volume.name()),
            Self::Path { given: path, .. } | Self::HostPath(path) => escape::text(path),
            Self::Everything => "-".into(),
        }
    }
}
