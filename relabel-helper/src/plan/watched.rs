//! The plan of `watch`, which acts with nobody looking on and so takes less than `apply` would.

use std::path::PathBuf;

use super::{Action, Item, Step, pods};
use crate::model::Reason;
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
    let mut items: Vec<_> =
        pods.flat_map(|pod| pods::plan(pod, snapshot)).filter(is_taken).collect();
    for item in &mut items {
        if action != Action::Check && item.claim().is_some() && !may_be_repaired(item) {
            item.step = Step::Leave(Reason::NoContainerSeen);
        }
    }
    items
}

/// A sandbox's bundle does not show whether its containers mount a volume whole, by subPath or
/// read-only, nor at which level. That is no risk only for a volume that no other pod can have.
pub fn may_be_repaired(item: &Item) -> bool {
    let by = item.claim().and_then(|claim| claim.by.as_ref());
    by.is_some_and(|by| !by.is_sandbox() || !item.subject.can_be_shared())
}
