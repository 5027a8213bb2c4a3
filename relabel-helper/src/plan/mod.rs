//! What to do with each volume: give it a label, or leave it for a reason.
//!
//! Everything here is a function of its arguments, and reads and writes nothing. [`plan`] needs
//! only a snapshot and a request. The other decisions depend on current labels, which another run
//! may change until this run holds the volume's lock. So the runner asks for them only at each
//! volume's turn: [`objection`] tells whether a neighbour stands in the way, and [`Item::need`]
//! tells which other labels would do.

mod ahead;
mod container;
mod item;
mod links;
mod neighbours;
mod paths;
mod pods;
mod request;
mod selection;
mod sharing;
#[cfg(test)]
mod tests;
mod usable;
mod watched;

pub use self::item::{Claim, Item, Step, Subject};
pub use self::links::{link_objection, link_victims};
pub use self::neighbours::{needs_a_look, needs_latest_mounts, objection, victims};
pub use self::pods::plan as for_pod;
pub use self::request::{Action, Request, Starting, Target};
pub use self::selection::{named as pods_named, other_root};
pub use self::sharing::Sharing;
pub use self::usable::need_of;
pub use self::watched::may_be_repaired;
use crate::model::Problem;
use crate::node::Snapshot;

/// An error means that the request as a whole is unfit, and nothing may be written.
pub fn plan(snapshot: &Snapshot, request: &Request) -> Result<Vec<Item>, Problem> {
    let of_pods = |pods: Vec<_>| pods.into_iter().flat_map(|pod| pods::plan(pod, snapshot));
    match &request.target {
        Target::Container(starting) => Ok(container::plan(starting, snapshot)),
        Target::Paths { paths, label } => paths::plan(paths, label, request.action, snapshot),
        Target::Pods(names) => Ok(of_pods(selection::named(names, snapshot)?).collect()),
        Target::Watched { uids, only } => {
            Ok(watched::plan(uids, only.as_deref(), request.action, snapshot))
        }
        Target::AllPods => {
            let unreadable = snapshot.unreadable.iter().cloned();
            let unreadable = unreadable.map(|problem| Item::whole(None, Step::Fail(problem)));
            Ok(of_pods(selection::all(snapshot)?).chain(unreadable).collect())
        }
    }
}

/// Whether to record the old labels for `undo`. A run is recorded whole or not at all. Unless it is
/// forced, one on pods' volumes needs no record, since a pod's own label can always be applied again.
pub fn is_recorded(items: &[Item], action: Action, snapshot: &Snapshot) -> bool {
    let is_outside_kubelet = |item: &Item| {
        item.pod.is_none() && item.subject.path().is_some_and(|at| !snapshot.kubelet.contains(at))
    };
    action == Action::Force || (action == Action::Apply && items.iter().any(is_outside_kubelet))
}
