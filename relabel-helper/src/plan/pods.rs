//! The plan for a pod on the node: each volume takes the label of the containers that mount it.

use selinux_relabel::kubelet::{Volume, VolumeKind};

use super::{Item, Step, Subject, Survey};
use crate::node::{Container, Engine, NodePod};

const BY_SANDBOX: &str = "no container's bundle is left, so this is the sandbox's label";

pub fn plan(pod: &NodePod, survey: &Survey) -> Vec<Item> {
    let whole_pod = |step| vec![Item::new(Some(&pod.id), Subject::Everything, step)];
    let exemptions: Option<Vec<_>> = pod.containers.iter().map(Container::exemption).collect();
    if let Some(reason) = exemptions.and_then(|mut reasons| reasons.pop()) {
        return whole_pod(Step::Skip(reason.into()));
    }
    let volumes = match survey.volumes(&pod.id) {
        Ok(volumes) => volumes,
        Err(error) => return whole_pod(Step::Fail(error)),
    };

    let mut items = Vec::new();
    for volume in &volumes {
        let item = |step| Item::for_volume(&pod.id, volume, step);
        let users = users(pod, volume, &volumes);
        let mut steps: Vec<_> = users.iter().map(|user| Step::for_container(user)).collect();
        // One line for each label, on behalf of its newest user, a confined one if there is any.
        steps.sort_by_key(|step| {
            let is_confined = step.container().and_then(Container::confinement).is_some();
            (step.label().cloned(), is_confined)
        });
        steps.reverse();
        steps.dedup_by(|a, b| a.label() == b.label());
        steps.reverse();
        if steps.len() > 1 {
            steps.retain(|step| !matches!(step, Step::Skip(_)));
        }
        if steps.is_empty() && !volume.kind().is_pod_file() && !volume.is_sub_path() {
            let by_sub_path = sub_paths(volume, &volumes).next().is_some();
            let reason = if by_sub_path {
                "only its subPaths are mounted"
            } else {
                "no container mounts it"
            };
            steps.push(Step::Skip(reason.into()));
        }
        let note = users.iter().any(|user| user.is_sandbox).then_some(BY_SANDBOX);
        items.extend(steps.into_iter().map(|step| Item { note, ..item(step) }));
    }
    items
}

/// The containers that mount `volume`, or the sandbox in place of one whose bundle is gone.
pub fn users<'a>(pod: &'a NodePod, volume: &Volume, volumes: &[Volume]) -> Vec<&'a Container> {
    let mut mounting: Vec<_> = pod.containers.iter().filter(|c| c.mounts(volume.path())).collect();
    let has_one_label = mounting.windows(2).all(|pair| pair[0].mount_label == pair[1].mount_label);
    if !has_one_label && !mounting.iter().all(|container| container.has_finished()) {
        mounting.retain(|container| !container.has_finished());
    }
    let Some(sandbox) = &pod.sandbox else { return mounting };
    // containerd deletes a bundle when its container exits, but the termination log stays.
    let has_no_bundle = |log: &Volume| {
        log.kind() == VolumeKind::TerminationLog
            && pod.containers.iter().all(|container| log.name() != &*container.name)
    };
    let lacks_a_bundle = pod.containers.is_empty()
        || (sandbox.engine == Engine::Containerd && volumes.iter().any(has_no_bundle));
    // The rest of a persistent volume may belong to pods on other nodes.
    let may_use_only_parts = volume.can_be_shared() && sub_paths(volume, volumes).next().is_some();
    let is_for_one_attempt = volume.kind() == VolumeKind::TerminationLog;
    if mounting.is_empty() && lacks_a_bundle && !may_use_only_parts && !is_for_one_attempt {
        return vec![sandbox];
    }
    mounting
}

fn sub_paths<'a>(volume: &'a Volume, volumes: &'a [Volume]) -> impl Iterator<Item = &'a Volume> {
    volumes.iter().filter(|other| other.part_of() == Some(volume.path()))
}
