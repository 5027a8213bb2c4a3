//! Labelling ahead: the volumes that a starting container does not mount, but later ones will.
//!
//! CRI-O relabels a volume before it runs any hook of a container that mounts it. It can be set to
//! skip that walk if the volume's top already has the right label. So only the hook of an earlier
//! container of the pod can do the walk in CRI-O's place. The earlier container's bundle does not
//! show how the later ones mount the volume, so each rule here errs towards leaving the volume
//! alone. That costs no more than CRI-O's own walk.

use std::sync::Arc;

use super::{Reason, Step};
use crate::Relabelling;
use crate::kubelet::{Area, Volume, VolumeKind};
use crate::node::{Container, Lifecycle, Snapshot, Use};

/// `None` if the volume is none of this container's business.
pub fn step(container: &Arc<Container>, volume: &Volume, snapshot: &Snapshot) -> Option<Step> {
    if !volume.kind().is_persistent() || volume.is_sub_path() {
        return None;
    }
    Some(if volume.can_be_shared() && has_sub_path_mounts(volume, snapshot) {
        Step::Leave(Reason::SharedBySubPath)
    } else if let Some(reason) = reason_to_wait(volume, snapshot) {
        Step::Leave(reason)
    } else {
        Step::for_use(&expected_use(container, volume))
    })
}

/// Why a persistent volume is left to the container that mounts it.
fn reason_to_wait(volume: &Volume, snapshot: &Snapshot) -> Option<Reason> {
    // A mount that we cannot see is not left quietly: the run reports it, and says how to reach it.
    if !volume.is_visible() {
        return None;
    }
    match (volume.kind(), snapshot.lifecycles.get(volume.path())) {
        (VolumeKind::Csi, Some(Lifecycle::Inline)) => Some(Reason::InlineCsi),
        (VolumeKind::Csi, None) => Some(Reason::MayBeInlineCsi),
        _ if snapshot.mounts.is_read_only(volume.path()) => Some(Reason::ReadOnlyMount),
        _ if !snapshot.mounts.can_hold_labels(volume.path()) => Some(Reason::HoldsNoLabels),
        _ => None,
    }
}

/// The use that a later container is expected to make of the volume. A volume that already works,
/// as at `s0`, is relabelled only if the engine is about to relabel it anyway.
///
/// A healthy kubelet asks for a relabel of every CSI and local volume that is not read-only, and a
/// read-only one shows as a read-only mount. A volume that is published as a symlink has no mount
/// to show that, and a FlexVolume driver can decline a relabel, so neither is counted on.
fn expected_use(container: &Arc<Container>, volume: &Volume) -> Use {
    let unseen = Use::unseen(container, volume);
    let engine_will_relabel = container.was_asked_to_relabel == Some(true)
        && matches!(volume.kind(), VolumeKind::Csi | VolumeKind::Local)
        && volume.link().is_none();
    if engine_will_relabel { Use { relabelling: Relabelling::Wanted, ..unseen } } else { unseen }
}

fn has_sub_path_mounts(volume: &Volume, snapshot: &Snapshot) -> bool {
    let is_sub_path = |point| {
        let found = snapshot.kubelet.any_pod_path(point);
        found.is_some_and(|found| found.area() == Area::SubPath)
    };
    volume.location().is_some_and(|location| snapshot.mounts.overlapping(location).any(is_sub_path))
}
