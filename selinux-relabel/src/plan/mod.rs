//! What to do with each volume: give it a label, or leave it for a reason.
//!
//! Nothing here writes. The plan is a function of a snapshot and a request, whose named paths have
//! been read beforehand. The *neighbour rule*, which keeps a volume from being taken from another
//! container, also needs current labels. Another run may change those until this one holds the
//! volume's lock, so the runner asks the rule only then.

mod ahead;
mod container;
mod item;
mod losers;
mod neighbours;
mod paths;
mod pods;
mod problem;
mod reason;
mod request;
mod selection;
mod sharing;
#[cfg(test)]
mod tests;

pub use self::item::{Claim, Item, Step, Subject};
pub(crate) use self::losers::{access_within, link_victims, strangers_level};
pub(crate) use self::neighbours::{freshness, needs_the_neighbours, objection, victims};
pub use self::pods::may_be_repaired;
pub use self::problem::{Conflict, ConflictKind, Hint, Problem, Severity};
pub use self::reason::Reason;
pub use self::request::{Action, NamedPath, Request, Starting, Target};
pub use self::selection::{named as pods_named, other_root};
pub(crate) use self::sharing::Sharing;
use crate::node::Snapshot;

/// An error means that the request as a whole is unfit, and nothing may be written.
pub(crate) fn plan(snapshot: &Snapshot, request: &Request) -> Result<Vec<Item>, Problem> {
    let of_pods = |pods: Vec<_>| pods.into_iter().flat_map(|pod| pods::plan(pod, snapshot));
    let mut items = match &request.target {
        Target::Container(starting) => container::plan(starting, snapshot),
        Target::Paths(paths, label) => paths::plan(paths, label, request.action, snapshot)?,
        Target::Pods(names) => of_pods(selection::named(names, snapshot)?).collect(),
        Target::Watched(uids) => pods::plan_for_watch(uids, request.action, snapshot),
        Target::AllPods => {
            let unreadable = snapshot.unreadable.iter().cloned();
            let unreadable = unreadable.map(|error| Item::whole(None, Step::Fail(error.into())));
            of_pods(selection::all(snapshot)?).chain(unreadable).collect()
        }
    };
    if let Some(only) = &request.only {
        items.retain(|item| only.iter().any(|path| item.subject.path() == Some(path)));
    }
    Ok(items)
}

/// Whether to record the old labels for `undo`. A run is recorded whole or not at all. Unless it is
/// forced, one on pods' volumes needs no record, since a pod's own label can always be applied
/// again.
pub(crate) fn is_recorded(items: &[Item], action: Action, snapshot: &Snapshot) -> bool {
    let is_outside_kubelet = |item: &Item| {
        item.pod.is_none() && item.subject.path().is_some_and(|at| !snapshot.kubelet.contains(at))
    };
    action == Action::Force || (action == Action::Apply && items.iter().any(is_outside_kubelet))
}
