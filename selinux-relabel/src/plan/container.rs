//! The hook's plan, for one container that is starting.
//!
//! A mount is chosen by its source alone, and only if that source is exactly the path of a volume
//! of the pod's, or a hostPath that the operator has allowed. Nothing else that
//! the container mounts is even looked at on disk.

use std::path::{Path, PathBuf};
use std::slice;

use super::item::{exemption, never_labelled};
use super::selection::directory_problem;
use super::{Item, Problem, Reason, Starting, Step, Subject, ahead};
use crate::Relabelling;
use crate::kubelet::{Volume, VolumeKind};
use crate::node::{NoPod, PodInfo, Snapshot, Use};

pub fn plan(starting: &Starting, snapshot: &Snapshot) -> Vec<Item> {
    let container = &starting.container;
    let id = container.pod.as_ref().ok();
    let volumes = match volumes(starting, snapshot) {
        Ok(volumes) => volumes,
        Err(step) => return vec![Item::whole(id, *step)],
    };

    let mut items = Vec::new();
    let mut by_source = Use::by_source(slice::from_ref(container), volumes);
    for volume in volumes {
        let user = by_source.remove(volume.path()).and_then(|mut uses| uses.pop());
        let of_volume = |step| {
            let step = never_labelled(volume).map_or(step, Step::Leave);
            Item::new(id, Subject::Volume(volume.clone()), step)
        };
        items.extend(match user {
            Some(user) if is_allowed_sub_path(volume, &starting.allowed_host_paths, snapshot) => {
                Some(Item::new(id, Subject::HostPath(volume.path().into()), opted_in(user)))
            }
            Some(user) => Some(of_volume(Step::for_use(&user))),
            None if starting.labels_ahead => {
                ahead::step(container, volume, snapshot).map(of_volume)
            }
            None => None,
        });
    }

    for (source, user) in
        by_source.into_iter().filter_map(|(source, mut uses)| Some((source, uses.pop()?)))
    {
        let step = if is_kubelets(&source, snapshot) {
            Step::Leave(Reason::NotItsVolume)
        } else if snapshot.holds_volumes(&source) {
            Step::for_the_directory(&user)
        } else if starting.allowed_host_paths.iter().any(|allowed| source.starts_with(allowed)) {
            // `..` and symlinks in the source are refused when it is opened.
            opted_in(user)
        } else {
            Step::Leave(Reason::HostPathNotAllowed)
        };
        items.push(Item::new(id, Subject::HostPath(source), step));
    }
    if items.is_empty() {
        let reason = Reason::MountsNothingFrom(snapshot.kubelet.path().into());
        items.push(Item::whole(id, Step::Leave(reason)));
    }
    items
}

/// The volumes of the container's pod, or the one step for the container as a whole.
fn volumes<'a>(starting: &Starting, snapshot: &'a Snapshot) -> Result<&'a [Volume], Box<Step>> {
    let container = &starting.container;
    let fail = |problem| Err(Box::new(Step::Fail(problem)));
    let exemption =
        (!starting.is_in_scope).then_some(Reason::OtherNamespace).or(exemption(container));
    if let Some(reason) = container.is_sandbox().then_some(Reason::Sandbox).or(exemption) {
        return Err(Box::new(Step::Leave(reason)));
    }
    if let Some(Err(error)) = container.given_mount_label() {
        return fail(Problem::BadMountLabel(error.clone()));
    }
    let pod = match &container.pod {
        Ok(id) => snapshot.pod(&id.uid),
        Err(NoPod::NoSource) => None,
        Err(reason) => return fail(Problem::NoPod(reason.clone())),
    };
    match pod.and_then(|pod| directory_problem(pod, snapshot)) {
        Some(problem) => fail(problem),
        None => Ok(pod.map_or(&[], PodInfo::volumes)),
    }
}

/// The step for an allowed hostPath. Kubelet never asks for a hostPath to be relabelled, but by
/// allowing it the operator has.
fn opted_in(user: Use) -> Step {
    Step::for_use(&Use { relabelling: Relabelling::Wanted, ..user })
}

/// Whether this is a hostPath's subPath that is bound from an allowed directory.
fn is_allowed_sub_path(volume: &Volume, allowed: &[PathBuf], snapshot: &Snapshot) -> bool {
    let holds_it = |directory: &PathBuf| {
        let locations = snapshot.mounts.locate(directory).zip(volume.location());
        locations.is_some_and(|(directory, part)| directory.contains(part))
    };
    volume.kind() == VolumeKind::HostPath
        && volume.is_visible()
        && allowed.iter().any(holds_it)
        && !snapshot.kubelet.owns_files_at(volume.path(), &snapshot.mounts)
}

/// Whether `source` is kubelet's. Either its path is in kubelet's directory, which covers the
/// volumes that are mounted there, or it leads to kubelet's files through a bind mount.
fn is_kubelets(source: &Path, snapshot: &Snapshot) -> bool {
    snapshot.kubelet.contains(source) || snapshot.kubelet.owns_files_at(source, &snapshot.mounts)
}
