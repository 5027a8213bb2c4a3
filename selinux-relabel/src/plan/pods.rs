//! The plan for a pod on the node: each volume takes the label of the containers that mount it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::item::{exemption, never_labelled};
use super::selection::directory_problem;
use super::{Action, Item, Reason, Step, Subject};
use crate::kubelet::Volume;
use crate::node::{PodInfo, Snapshot, Use};

pub fn plan(pod: &PodInfo, snapshot: &Snapshot) -> Vec<Item> {
    let whole_pod = |step| vec![Item::whole(Some(&pod.id), step)];
    let exemptions: Option<Vec<_>> = pod.containers.iter().map(|c| exemption(c)).collect();
    if let Some(reason) = exemptions.and_then(|mut reasons| reasons.pop()) {
        return whole_pod(Step::Leave(reason));
    }
    if let Some(problem) = directory_problem(pod, snapshot) {
        return whole_pod(Step::Fail(problem));
    }

    let mut items = Vec::new();
    for volume in pod.volumes() {
        items.extend(steps(pod, volume).into_iter().map(|s| Item::of_volume(&pod.id, volume, s)));
    }
    // Kubelet has removed the volumes of a pod that has ended, but its bundles still name them.
    if snapshot.has_ended(pod) {
        return items;
    }
    for (source, uses) in pod.other_sources() {
        let is_kubelets = snapshot.kubelet.pod_path(source).is_some();
        let reason = if is_kubelets { Reason::NotItsVolume } else { Reason::HostPath };
        let step = match uses.last() {
            Some(user) if snapshot.holds_volumes(source) => Step::for_the_directory(user),
            _ => Step::ReadTop(reason, uses.to_vec()),
        };
        items.push(Item::new(Some(&pod.id), Subject::HostPath(source.into()), step));
    }
    items
}

/// One step for each distinct label among the volume's users.
fn steps(pod: &PodInfo, volume: &Volume) -> Vec<Step> {
    let users = pod.users(volume);
    if users.is_empty() && (volume.kind().is_pod_file() || volume.is_sub_path()) {
        // Nothing mounts this file or subPath, so it is left over from a container's earlier
        // attempt.
        return Vec::new();
    }
    if let Some(reason) = never_labelled(volume) {
        return vec![Step::ReadTop(reason, users)];
    }
    let mut steps: Vec<_> = one_for_each_label(users).map(|user| Step::for_use(&user)).collect();
    if steps.len() > 1 {
        steps.retain(|step| !matches!(step, Step::Leave(_)));
    }
    if steps.is_empty() {
        let has_parts = pod.sub_paths(volume).next().is_some();
        steps.push(Step::Leave(if has_parts {
            Reason::OnlySubPathsMounted
        } else {
            Reason::NotMounted
        }));
    }
    steps
}

/// Merges the uses that have the same label. The newest confined container represents each group,
/// or the newest container if none is confined.
fn one_for_each_label(mut users: Vec<Use>) -> impl Iterator<Item = Use> {
    users.sort_by_key(|user| user.container.confinement().is_some());
    let mut by_label = BTreeMap::new();
    for user in users.into_iter().rev() {
        let label =
            if exemption(&user.container).is_none() { user.container.mount_label() } else { None };
        match by_label.entry(label.cloned()) {
            Entry::Vacant(entry) => _ = entry.insert(user),
            Entry::Occupied(mut entry) => entry.get_mut().include(user),
        }
    }
    by_label.into_values()
}

/// The plan for `watch`. It acts unattended, and so takes on fewer volumes than `apply` would.
pub fn plan_for_watch(uids: &[String], action: Action, snapshot: &Snapshot) -> Vec<Item> {
    let is_taken = |item: &Item| action == Action::Check || !matches!(item.step, Step::ReadTop(..));
    let pods = uids.iter().filter_map(|uid| snapshot.pod(uid)).filter(|pod| pod.has_directory());
    let of_pod = |pod| {
        plan(pod, snapshot).into_iter().filter(move |item| !is_mounted_only_in_parts(item, pod))
    };
    let mut items: Vec<_> = pods.flat_map(of_pod).filter(is_taken).collect();
    for item in &mut items {
        if action != Action::Check && item.claim().is_some() && !may_be_repaired(item) {
            item.step = Step::Leave(Reason::NoContainerSeen);
        }
    }
    items
}

/// Whether the pod's containers mount only subPaths of the item's volume. The engine labels just
/// those subPaths, so the rest of the volume is not wrong.
fn is_mounted_only_in_parts(item: &Item, pod: &PodInfo) -> bool {
    let is_by_sandbox = item.claim().and_then(|c| c.by.as_ref()).is_some_and(|by| by.is_sandbox());
    let mut parts = item.subject.volume().into_iter().flat_map(|volume| pod.sub_paths(volume));
    is_by_sandbox && parts.any(|part| !pod.mounting(part.path()).is_empty())
}

/// Whether `watch` may label the item. If the label comes from a sandbox, it may do so only for a
/// volume that no other pod can share: a sandbox's bundle does not show whether the pod's
/// containers mount a volume whole, by subPath or read-only, nor at which level.
pub fn may_be_repaired(item: &Item) -> bool {
    let by = item.claim().and_then(|claim| claim.by.as_ref());
    by.is_some_and(|by| !by.is_sandbox() || !item.subject.can_be_shared())
}
