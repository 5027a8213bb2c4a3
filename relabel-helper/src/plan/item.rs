//! One line of a plan, and later of the output.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use selinux_relabel::kubelet::{Volume, VolumeKind};
use selinux_relabel::{Access, Accessor, Label, Relabelling};

use crate::model::{Container, Party, PodId, Problem, Reason, Use};

#[derive(Clone, Debug)]
pub struct Item {
    pub pod: Option<PodId>,
    pub subject: Subject,
    pub step: Step,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Volume(Volume),
    /// A path that the operator gave, and what it resolved to.
    Path {
        given: PathBuf,
        resolved: PathBuf,
    },
    /// A path of the host that a pod's author chose to mount.
    HostPath(PathBuf),
    /// The pod or container as a whole.
    Everything,
}

#[derive(Clone, Debug)]
pub enum Step {
    Label(Claim),
    /// Deliberately not labelled. This is no error.
    Leave(Reason),
    /// Never labelled or walked. Only the label of its top is read, which may show that these users
    /// cannot use it.
    Glance(Reason, Vec<Use>),
    Fail(Problem),
}

/// The label that an item should get, and for whom.
#[derive(Clone, Debug)]
pub struct Claim {
    pub label: Label,
    /// The container that the label is for, unless the operator gave the label.
    pub by: Option<Arc<Container>>,
    pub needs: Access,
    /// Unless a relabel is wanted, a tree that the container can already use is left as it is.
    pub relabelling: Relabelling,
}

impl Item {
    pub fn new(pod: Option<&PodId>, subject: Subject, step: Step) -> Self {
        Self { pod: pod.cloned(), subject, step }
    }

    pub fn whole(pod: Option<&PodId>, step: Step) -> Self {
        Self::new(pod, Subject::Everything, step)
    }

    pub fn of_volume(pod: &PodId, volume: &Volume, step: Step) -> Self {
        Self::new(Some(pod), Subject::Volume(volume.clone()), step)
    }

    pub fn claim(&self) -> Option<&Claim> {
        if let Step::Label(claim) = &self.step { Some(claim) } else { None }
    }

    /// The side that the item is to be labelled for, as it is named in a conflict.
    pub(super) fn party(&self, claim: &Claim) -> Party {
        let by = claim.by.as_deref().map(Party::of);
        let by = by.unwrap_or(Party { pod: self.pod.clone(), container: None, level: None });
        Party { level: Some(claim.label.level().clone()), ..by }
    }
}

impl Step {
    /// The label that the engine gave the container, or why there is none to apply.
    pub(super) fn for_use(user: &Use) -> Self {
        let Use { container, needs, relabelling, .. } = user.clone();
        match (container.exemption(), container.mount_label().cloned()) {
            (Some(reason), _) => Self::Leave(reason),
            (None, Some(label)) => {
                Self::Label(Claim { label, by: Some(container), needs, relabelling })
            }
            (None, None) => {
                container.label_problem().map_or(Self::Leave(Reason::NoMountLabel), Self::Fail)
            }
        }
    }
}

impl Claim {
    /// Who is to use the tree. `None` for a container that labels do not limit.
    pub fn accessor(&self) -> Option<Accessor> {
        match &self.by {
            Some(container) => container.confinement().cloned(),
            None => Some(Accessor::with_mount_label(self.label.clone())),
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

    /// The subject's path, without symlinks.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Volume(volume) => Some(volume.path()),
            Self::Path { resolved: path, .. } | Self::HostPath(path) => Some(path),
            Self::Everything => None,
        }
    }

    /// Whether pods other than its own can have the same files.
    pub fn can_be_shared(&self) -> bool {
        self.volume().is_none_or(Volume::can_be_shared)
    }
}

/// Why `volume` is never labelled, if kubelet would not have it relabelled either.
pub(super) fn never_labelled(volume: &Volume) -> Option<Reason> {
    match volume.kind() {
        // Which volume a subPath belongs to is not known until its mount is visible.
        _ if !volume.is_visible() => None,
        VolumeKind::HostPath => Some(Reason::SubPathOfHostPath),
        kind => (!kind.is_managed()).then_some(Reason::UnmanagedKind),
    }
}
