//! The plan of `watch`, which acts with nobody looking on and so takes less than `apply` would.

use std::path::PathBuf;

use super::{Action, Item, Step, pods};
use crate::model::{Pod, Reason};
use crate::node::Snapshot;

pub fn plan(
    uids: &[String],
    only: Option<&[PathBuf]>,
    action: Action,
    snapshot: &Snapshot,
) -> Vec<Item> {
    let is_taken = |item: &Item| {
        let is_listed = |paths: &[PathBuf]| paths.iter().any(|p| item.subject.path() == Some(p));
        !matches!(item.step, Step::Glance(..)) && only.is_none_or(is_listed)
    };
    let pods = uids.iter().filter_map(|uid| snapshot.pod(uid)).filter(|pod| pod.has_directory());
    let of_pod = |pod| {
        let items = pods::plan(pod, snapshot).into_iter();
        items.filter(move |item| !is_mounted_only_in_parts(item, pod))
    };
    let mut items: Vec<_> = pods.flat_map(of_pod).filter(is_taken).collect();
    for item in &mut items {
        if action != Action::Check && item.claim().is_some() && !may_be_repaired(item) {
            item.step = Step::Leave(Reason::NoContainerSeen);
        }
    }
    items
}

/// The engine labels only the subPaths of such a volume, so the rest is rightly left as it is.
fn is_mounted_only_in_parts(item: &Item, pod: &Pod) -> bool {
    let is_by_sandbox = item.claim().and_then(|c| c.by.as_ref()).is_some_and(|by| by.is_sandbox());
    let mut parts = item.subject.volume().into_iter().flat_map(|volume| pod.sub_paths(volume));
    is_by_sandbox && parts.any(|part| !pod.mounting(part.path()).is_empty())
}

/// A sandbox's bundle does not show whether its containers mount a volume whole, by subPath or
/// read-only, nor at which level. That is no risk only for a volume that no other pod can have.
pub fn may_be_repaired(item: &Item) -> bool {
    let by = item.claim().and_then(|claim| claim.by.as_ref());
    by.is_some_and(|by| !by.is_sandbox() || !item.subject.can_be_shared())
}
