//! What `check` says of pods that SELinux does not keep apart, whatever their volumes' labels.

use std::collections::BTreeSet;

use selinux_relabel::internal::{Covered, PodId, Results, Snapshot, Unconfined};
use serde_json::{Value, json};

use crate::format::{json, sentences};

#[derive(Default)]
pub struct Isolation {
    pub covered: Vec<Covered>,
    unconfined: Vec<(PodId, Unconfined)>,
}

impl Isolation {
    /// Of the pods in `results`. A covered pod is also reported if one of them covers it.
    pub fn of(results: &Results, node: &Snapshot) -> Self {
        let checked: BTreeSet<_> = results.rows.iter().flat_map(|row| &row.item.pod).collect();
        let uids: BTreeSet<_> = checked.iter().map(|pod| &pod.uid).collect();
        let running =
            checked.iter().filter_map(|id| node.pod(&id.uid)).filter(|pod| !node.has_ended(pod));
        Self {
            covered: node.covered_pods(|pod| uids.contains(&pod.uid)),
            unconfined: running
                .filter_map(|pod| Some((pod.id.clone(), pod.unconfined()?)))
                .collect(),
        }
    }

    pub fn unconfined_lines(&self) -> Vec<String> {
        let line = |(pod, why): &_| format!("unconfined: {pod}: {}", sentences::unconfined(*why));
        self.unconfined.iter().map(line).collect()
    }

    pub fn add_to(&self, document: &mut Value) {
        let unconfined =
            |(pod, why): &_| json!({ "pod": json::pod(pod), "reason": <&str>::from(why) });
        document["covered"] = self.covered.iter().map(json::covered).collect();
        document["unconfined"] = self.unconfined.iter().map(unconfined).collect();
    }
}
