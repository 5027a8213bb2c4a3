//! Which persistent volumes are shared at two levels.
//!
//! Pods at different levels can share a volume if each uses its own subPath, or if the volume is at
//! `s0`. That stops working under Kubernetes' `SELinuxMount`: the volume is then mounted with one
//! `context=`, and the second pod has to wait.

use std::collections::{BTreeSet, HashMap};

use super::Item;
use crate::Location;
use crate::kubelet::Volume;
use crate::node::{Party, PodInfo, Snapshot, Use};

/// At most this many other users of one volume are named.
const MOST_NAMED: usize = 5;

/// The users of each persistent volume, one for each level.
pub struct Sharing<'a>(HashMap<&'a Location, Vec<Party>>);

impl<'a> Sharing<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let mut users: HashMap<_, Vec<Party>> = HashMap::new();
        for pod in snapshot.pods().filter(|pod| !snapshot.has_ended(pod)) {
            for volume in pod.volumes() {
                let Some(location) = whole_location(volume) else { continue };
                let known = users.entry(location).or_default();
                for party in parties(pod, volume) {
                    let is_new = known.iter().all(|other| other.level != party.level);
                    if is_new && known.len() <= MOST_NAMED {
                        known.push(party);
                    }
                }
            }
        }
        Self(users)
    }

    /// One user of the item's volume for each level, if there are several.
    pub fn levels_of(&self, item: &Item) -> Vec<Party> {
        let users = item.subject.volume().and_then(whole_location).and_then(|at| self.0.get(at));
        users.filter(|users| users.len() > 1).cloned().unwrap_or_default()
    }
}

fn whole_location(volume: &Volume) -> Option<&Location> {
    // Only these plugins can mount with `context=`.
    let plugins = ["kubernetes.io~csi", "kubernetes.io~fc", "kubernetes.io~iscsi"];
    let path = volume.link().unwrap_or(volume.path());
    let has_one = path.iter().any(|name| plugins.iter().any(|plugin| name == *plugin));
    if has_one && !volume.is_sub_path() { volume.location() } else { None }
}

/// The pod's users of the volume and its subPaths. A privileged container counts too, at the level
/// of its mount label.
fn parties(pod: &PodInfo, volume: &Volume) -> BTreeSet<Party> {
    let holders = pod.sub_paths(volume).chain([volume]).flat_map(|part| pod.holders(part));
    let party = |Use { container, .. }| {
        Some(Party { level: Some(container.mount_label()?.level().clone()), ..container.party() })
    };
    holders.filter_map(party).collect()
}
