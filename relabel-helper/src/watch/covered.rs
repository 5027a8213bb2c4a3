//! The watched pods whose level is covered by that of another namespace's pod.

use std::collections::BTreeMap;
use std::mem;

use selinux_relabel::internal::{PodId, Snapshot};

use super::findings::Findings;
use super::log;

/// For each such pod, one that covers it.
#[derive(Default)]
pub struct CoveredPods(pub BTreeMap<PodId, PodId>);

impl CoveredPods {
    /// Logs a pod when it becomes covered, and not again if only the covering pod changes.
    pub fn observe(&mut self, snapshot: &Snapshot, findings: &Findings) {
        let before = mem::take(&mut self.0);
        for covered in snapshot.covered_pods(|_| true) {
            let watched = covered.pod.pod.clone().filter(|pod| findings.has(&pod.uid));
            let Some((pod, by)) = watched.zip(covered.by.pod.clone()) else { continue };
            if !before.contains_key(&pod) {
                log::covered(&covered);
            }
            self.0.insert(pod, by);
        }
    }
}
