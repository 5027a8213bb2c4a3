//! What the loop has found, in the form in which the metrics need it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Instant, SystemTime};

use selinux_relabel::internal::{PodId, Row, Unconfined};
use selinux_relabel::kubelet::VolumeKind;
use selinux_relabel::{Level, Relabelling};

use super::findings::Findings;
use super::repairs::RepairCount;
use crate::format::{Trouble, escape};
use crate::state::problems::RecordedProblem;

/// A pod's namespace and name.
pub type PodKey = [String; 2];
/// The same, and then a volume's name.
pub type VolumeKey = [String; 3];

#[derive(Default)]
pub struct Figures {
    pub problems: BTreeMap<VolumeKey, Trouble>,
    pub shared: BTreeSet<VolumeKey>,
    pub entries: BTreeMap<VolumeKey, u64>,
    /// For each persistent volume that holds labels: its pod's level, and whether kubelet asks the
    /// engine to relabel it.
    pub relabelled: BTreeMap<VolumeKey, (Level, bool)>,
    /// Each covered pod, and the pod that covers it.
    pub covered: BTreeMap<PodKey, PodKey>,
    pub unconfined: BTreeMap<PodKey, Unconfined>,
    pub pods: usize,
    pub unreadable_bundles: usize,
    pub repairs: RepairCount,
    pub last_complete_round: Option<(Instant, SystemTime)>,
}

impl Figures {
    /// A volume is reported with one problem at most. What the quick check found overrides a
    /// recorded problem, so that the series stays the same while repairs fail. For a hostPath the
    /// record wins, since it shows that the hook was meant to label the path.
    pub fn of(findings: &Findings, recorded: &[RecordedProblem]) -> Self {
        let key = |pod: &PodId, volume: &str| {
            let [namespace, name] = pod_key(pod);
            [namespace, name, volume.into()]
        };
        let mut figures = Self::default();
        for (pod, by) in &findings.covered {
            figures.covered.insert(pod_key(pod), pod_key(by));
        }
        for problem in recorded {
            let volume = problem.volume.as_deref().unwrap_or_default();
            figures.problems.insert(key(&problem.pod(), volume), problem.reason);
        }
        for pod in findings.pods() {
            figures.unconfined.extend(pod.unconfined.map(|why| (pod_key(&pod.id), why)));
            for found in &pod.volumes {
                let key = || key(&pod.id, &found.name);
                let is_recorded =
                    |trouble| trouble == Trouble::HostPath && figures.problems.contains_key(&key());
                let trouble =
                    found.trouble.map(|(trouble, _)| trouble).filter(|it| !is_recorded(*it));
                figures.problems.extend(trouble.map(|trouble| (key(), trouble)));
                figures.shared.extend((!found.row.shared_by.is_empty()).then(key));
                let size = found.row.size.filter(|size| size.is_its_own);
                figures.entries.extend(size.map(|size| (key(), size.entries)));
                figures.relabelled.extend(relabelling(&found.row).map(|it| (key(), it)));
            }
        }
        figures
    }
}

/// A pod goes by its uid if no engine has named it.
fn pod_key(pod: &PodId) -> PodKey {
    <[_; 2]>::from(pod.namespace_and_name().unwrap_or(("", &pod.uid))).map(escape::text)
}

/// Only a volume that holds labels has a size.
fn relabelling(row: &Row) -> Option<(Level, bool)> {
    let (claim, is_meant) =
        (row.item.claim()?, row.size.is_some() && row.item.subject.volume()?.can_be_shared());
    let is_asked_for = claim.relabelling == Relabelling::Wanted
        && row.dropped_context.is_none()
        && row.item.subject.kind() != Some(VolumeKind::HostVolume);
    is_meant.then(|| (claim.label.level().clone(), is_asked_for))
}
