//! One line of a plan, and later of the output.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Conflict, ConflictKind, Problem, Reason};
use crate::kubelet::{Volume, VolumeKind};
use crate::node::{Container, Party, PodId, Snapshot, Use};
use crate::{Access, Accessor, Label, Level, Need, Relabelling};

#[derive(Clone, Debug)]
pub struct Item {
    pub pod: Option<PodId>,
    pub subject: Subject,
    pub step: Step,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Volume(Volume),
    Path {
        /// As the operator spelled it.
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
    /// It gets a label, unless a neighbour objects.
    Label(Claim),
    /// Deliberately not labelled. This is no error.
    Leave(Reason),
    /// Never labelled or walked. Only the label of its top is read, which may show that these users
    /// cannot use it.
    ReadTop(Reason, Vec<Use>),
    Fail(Problem),
}

/// The label that an item should get, and for whom.
#[derive(Clone, Debug)]
pub struct Claim {
    pub label: Label,
    /// The container that the label is for, unless the operator gave the label.
    pub by: Option<Arc<Container>>,
    /// What that container needs to do with the tree.
    pub needs: Access,
    /// Unless a relabel is wanted, a tree that the container can already use is left as it is.
    pub relabelling: Relabelling,
}

impl Item {
    pub(crate) fn new(pod: Option<&PodId>, subject: Subject, step: Step) -> Self {
        Self { pod: pod.cloned(), subject, step }
    }

    pub(crate) fn whole(pod: Option<&PodId>, step: Step) -> Self {
        Self::new(pod, Subject::Everything, step)
    }

    pub(crate) fn of_volume(pod: &PodId, volume: &Volume, step: Step) -> Self {
        Self::new(Some(pod), Subject::Volume(volume.clone()), step)
    }

    pub fn claim(&self) -> Option<&Claim> {
        if let Step::Label(claim) = &self.step { Some(claim) } else { None }
    }

    /// The side that the item is to be labelled for, as it is named in a conflict.
    pub(crate) fn party(&self, claim: &Claim) -> Party {
        let operator = || Party { pod: self.pod.clone(), ..Party::default() };
        let by = claim.by.as_deref().map_or_else(operator, Container::party);
        Party { level: Some(claim.label.level().clone()), ..by }
    }

    /// What another label must allow for the tree to be left as it is.
    ///
    /// `None` if only the claim's own label will do: an operator who gives a label for a plain path
    /// wants that label, and a mount that is not visible to us cannot be judged.
    pub(crate) fn need(&self, snapshot: &Snapshot) -> Option<Need> {
        let path = match &self.subject {
            Subject::Volume(volume) if volume.is_visible() => volume.path(),
            Subject::HostPath(path) => path,
            _ => return None,
        };
        let (claim, policy) = (self.claim()?, snapshot.policy.clone());
        let need = Need::new(claim.accessor(), claim.needs, claim.relabelling, policy);
        Some(need.at(path, &snapshot.mounts))
    }
}

impl Step {
    pub(crate) fn conflict(us: Party, rival: Party, kind: ConflictKind) -> Self {
        Self::Fail(Problem::Conflict(Box::new(Conflict { us, rival, kind })))
    }

    /// The label that the engine gave the container, or why there is none to apply.
    pub(super) fn for_use(user: &Use) -> Self {
        let Use { container, needs, relabelling, .. } = user.clone();
        match (exemption(&container), container.given_mount_label().cloned()) {
            (Some(reason), _) => Self::Leave(reason),
            (None, Some(Ok(label))) => {
                Self::Label(Claim { label, by: Some(container), needs, relabelling })
            }
            (None, Some(Err(error))) => Self::Fail(Problem::BadMountLabel(error)),
            (None, None) => Self::Leave(Reason::NoMountLabel),
        }
    }

    /// For the directory that holds a host's volumes. At `s0`, a provisioner of any level can make
    /// volumes in it.
    pub(super) fn for_the_directory(user: &Use) -> Self {
        let mut step = Self::for_use(&Use { relabelling: Relabelling::Wanted, ..user.clone() });
        if let Self::Label(claim) = &mut step {
            claim.label = claim.label.with_level(Level::shared());
        }
        step
    }
}

impl Use {
    /// What the container needs of `path`, which it mounts.
    pub fn need(&self, path: &Path, snapshot: &Snapshot) -> Need {
        let (accessor, policy) = (self.container.confinement().cloned(), snapshot.policy.clone());
        Need::new(accessor, self.needs, self.relabelling, policy).at(path, &snapshot.mounts)
    }
}

impl Claim {
    pub(crate) fn of_the_operator(label: Label) -> Self {
        Self { label, by: None, needs: Access::Write, relabelling: Relabelling::Wanted }
    }

    /// Who is to use the tree. `None` for a container that labels do not limit.
    pub(crate) fn accessor(&self) -> Option<Accessor> {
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

    /// What backs it, unless it is an operator's path or a whole pod.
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

/// Why none of the container's volumes is to be labelled, if there is such a reason.
pub(super) fn exemption(container: &Container) -> Option<Reason> {
    if container.given_mount_label().is_none() {
        Some(Reason::NoMountLabel)
    } else if container.accessor().is_some_and(|accessor| !accessor.is_confined()) {
        Some(Reason::SuperPrivileged)
    } else {
        None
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
