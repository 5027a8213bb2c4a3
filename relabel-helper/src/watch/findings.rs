//! What the latest quick check of each pod has found, and which pods need another.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem;
use std::time::Instant;

use selinux_relabel::internal::{
    Life, PodId, PodInfo, Reason, Row, Snapshot, Unconfined, may_be_repaired,
};
use selinux_relabel::kubelet::{Volume, VolumeKind};

use super::backoff::Backoff;
use super::{Uids, WatchArgs};
use crate::format::{Trouble, log, row, sentences};

#[derive(Default)]
pub struct Findings {
    by_uid: BTreeMap<Box<str>, WatchedPod>,
    /// For each watched pod whose level that of another namespace's pod covers, one such pod.
    pub covered: BTreeMap<PodId, PodId>,
}

pub struct WatchedPod {
    pub id: PodId,
    pub unconfined: Option<Unconfined>,
    /// The findings for the volumes that are in trouble, may be large, or are shared at two levels.
    pub volumes: Vec<VolumeFinding>,
    /// When to check a troubled pod again. Many problems are gone a moment later, once the engine
    /// or the hook has done its work.
    check_again: Option<Backoff>,
}

pub struct VolumeFinding {
    pub name: String,
    pub row: Row,
    /// The volume's trouble, and when it was first seen.
    pub trouble: Option<(Trouble, Instant)>,
}

impl Findings {
    pub fn pods(&self) -> impl Iterator<Item = &WatchedPod> {
        self.by_uid.values()
    }

    pub fn has(&self, uid: &str) -> bool {
        self.by_uid.contains_key(uid)
    }

    /// The pods that need a quick check: those that have changed, those that the changes may
    /// affect, and those whose `check_again` has run out.
    pub fn due(&self, changed: &Uids, snapshot: &Snapshot) -> Uids {
        let now = Instant::now();
        let is_due = |pod: &WatchedPod| {
            pod.check_again.is_some_and(|wait| now >= wait.until)
                || (!changed.is_empty()
                    && pod.volumes.iter().any(VolumeFinding::involves_another_pod))
        };
        let waiting = self.by_uid.iter().filter(|(_, pod)| is_due(pod)).map(|(uid, _)| &**uid);

        // An engine gives a shared volume to the newest pod, and so takes it from the others.
        let volumes = changed.iter().filter_map(|uid| snapshot.pod(uid)).flat_map(PodInfo::volumes);
        let shared: BTreeSet<_> =
            volumes.filter(|volume| volume.can_be_shared()).filter_map(Volume::location).collect();
        let neighbours = (shared.into_iter().flat_map(|at| snapshot.mounts.overlapping(at)))
            .filter_map(|point| snapshot.kubelet.pod_path(point)?.uid().to_str());
        waiting.chain(neighbours).map(Box::from).chain(changed.iter().cloned()).collect()
    }

    /// Logs a pod when it becomes covered, and not again if only the covering pod changes.
    pub fn note_the_covered(&mut self, snapshot: &Snapshot) {
        let before = mem::take(&mut self.covered);
        for covered in snapshot.covered_pods(|_| true) {
            let watched = covered.pod.pod.clone().filter(|pod| self.has(&pod.uid));
            let Some((pod, by)) = watched.zip(covered.by.pod.clone()) else { continue };
            if !before.contains_key(&pod) {
                let line = format!("found: {}", sentences::covered(&covered));
                log::about((Some(&pod), None), "covered", true, &line);
            }
            self.covered.insert(pod, by);
        }
    }

    /// Stores the `rows` of a quick check of `watched`. The other pods in `due` are forgotten,
    /// since they are gone or are not ours to watch.
    pub fn replace(
        &mut self,
        due: &Uids,
        changed: &Uids,
        watched: &[&PodInfo],
        rows: Vec<Row>,
        args: &WatchArgs,
    ) {
        let mut by_uid: HashMap<String, Vec<Row>> = HashMap::new();
        for row in rows {
            if let Some(pod) = &row.item.pod {
                by_uid.entry(pod.uid.clone()).or_default().push(row);
            }
        }
        let before: HashMap<_, _> =
            due.iter().filter_map(|uid| self.by_uid.remove_entry(uid)).collect();
        let now = Instant::now();
        for pod in watched {
            let uid = &*pod.id.uid;
            let old = before.get(uid);
            let earlier = old.map_or(&[][..], |old| &old.volumes);
            let volumes = compare(pod, earlier, by_uid.remove(uid).unwrap_or_default(), args);
            let waited =
                if changed.contains(uid) { None } else { old.and_then(|old| old.check_again) };
            // The wait may grow beyond the interval. From then on the rounds alone check the pod.
            let check_again = (volumes.iter().any(|found| found.trouble.is_some()))
                .then(|| Backoff::after(waited, 2 * args.interval, now));
            let (id, unconfined) = (pod.id.clone(), pod.unconfined());
            self.by_uid.insert(uid.into(), WatchedPod { id, unconfined, volumes, check_again });
        }
    }
}

impl VolumeFinding {
    fn involves_another_pod(&self) -> bool {
        self.row.conflict().is_some() || !self.row.shared_by.is_empty()
    }

    /// Whether it is worth a line in the log.
    fn is_alarming(&self) -> bool {
        self.trouble.is_some_and(|(trouble, _)| trouble != Trouble::NotStarted)
    }

    /// Whether a repair should label the volume.
    pub fn wants_a_label(&self) -> bool {
        matches!(Trouble::of(&self.row), Some(Trouble::WrongLabel | Trouble::NotIsolated))
    }
}

/// Makes findings of one pod's rows, and logs how they differ from the `earlier` ones.
fn compare(
    pod: &PodInfo,
    earlier: &[VolumeFinding],
    rows: Vec<Row>,
    args: &WatchArgs,
) -> Vec<VolumeFinding> {
    let troubled = earlier.iter().filter_map(|found| Some((&*found.name, found.trouble?)));
    let troubled: HashMap<_, _> = troubled.collect();
    let is_kept =
        |row: &Row| trouble(row, pod).is_some() || row.is_top_only || !row.shared_by.is_empty();
    let mut findings = Vec::new();
    for row in rows.into_iter().filter(is_kept) {
        let (name, trouble) = (row::volume_name(&row), trouble(&row, pod));
        let known = troubled.get(&*name).copied().filter(|(known, _)| Some(*known) == trouble);
        let trouble = known.or(trouble.map(|trouble| (trouble, Instant::now())));
        let finding = VolumeFinding { name, row, trouble };
        if known.is_none() && finding.is_alarming() {
            log::volume("found: ", &finding.row);
            if args.repairs() && finding.wants_a_label() && !may_be_repaired(&finding.row.item) {
                let (name, why) = (&finding.name, sentences::reason(&Reason::NoContainerSeen));
                let line = format!("{} {name}: not repaired: {why}", pod.id);
                log::about((Some(&pod.id), Some(name)), "skipped", true, &line);
            }
        }
        findings.push(finding);
    }
    let current: HashSet<_> =
        findings.iter().filter_map(|f| f.trouble.and(Some(&f.name))).collect();
    for gone in earlier.iter().filter(|found| found.is_alarming() && !current.contains(&found.name))
    {
        let line = format!("solved: {} {}", pod.id, gone.name);
        log::about((Some(&pod.id), Some(&gone.name)), "solved", false, &line);
    }
    findings
}

/// The row's trouble, but `NotStarted` where a wrong label is only to be expected.
///
/// That is so in a new pod, which is known by having no termination log: kubelet makes one for each
/// attempt at a container. It is also so for a volume that the pod's running containers do not
/// mount, which may be for a container that is yet to come.
fn trouble(row: &Row, pod: &PodInfo) -> Option<Trouble> {
    let is_new = || {
        pod.containers.is_empty()
            && pod.volumes().iter().all(|volume| volume.kind() != VolumeKind::TerminationLog)
    };
    let is_for_later = || {
        row.item.claim().and_then(|claim| claim.by.as_ref()).is_some_and(|by| by.is_sandbox())
            && pod.containers.iter().any(|container| container.life == Life::Running)
    };
    Some(match Trouble::of(row).or(row.is_not_isolated().then_some(Trouble::NotIsolated))? {
        Trouble::WrongLabel | Trouble::NotIsolated if is_new() || is_for_later() => {
            Trouble::NotStarted
        }
        trouble => trouble,
    })
}
