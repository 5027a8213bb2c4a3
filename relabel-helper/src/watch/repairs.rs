//! Which volumes to repair now, and which must wait since their repair fails or does not last.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::HumanDuration;
use selinux_relabel::internal::{Life, Results, Row, RowResult, may_be_repaired};
use selinux_relabel::{Mismatch, Report};

use super::backoff::Backoff;
use super::findings::{Findings, VolumeFinding};
use super::runs::Runs;
use crate::format::{Trouble, log, row};
use crate::state::problems::RecordedProblem;

const LONGEST_WAIT: Duration = Duration::from_secs(60 * 60);
/// A volume's backoff is forgotten if it needs no repair for this long after its wait has ended.
const RESET_AFTER: Duration = Duration::from_secs(10 * 60);
/// Longer than kubelet and CRI-O let the creation of a container take.
const CREATION_LIMIT: Duration = Duration::from_secs(5 * 60);
/// How long a volume that may be large is left to the hook. A repair that took its lock first would
/// hold the container up for a slower walk, under the limits of our own pod.
const HEAD_START: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Repairs {
    /// The attempts so far, by the pod's uid.
    attempts: HashMap<Box<str>, Attempts>,
    pub count: RepairCount,
}

struct Attempts {
    /// When the latest attempt began. The pod that has waited longest goes first.
    latest: Instant,
    /// The wait before each volume's next repair, by the volume's path.
    waits: HashMap<PathBuf, Backoff>,
}

/// The outcomes of repairs, counted in volumes.
#[derive(Clone, Copy, Default)]
pub struct RepairCount {
    pub repaired: u64,
    pub failed: u64,
    pub unfinished: u64,
}

impl Repairs {
    /// The pods to repair now, in their order, each with its volumes.
    pub fn due(
        &mut self,
        findings: &Findings,
        recorded: &[RecordedProblem],
        runs: &Runs,
        has_hook: bool,
    ) -> Vec<(Box<str>, Vec<PathBuf>)> {
        let now = Instant::now();
        self.attempts.retain(|uid, Attempts { waits, .. }| {
            waits.retain(|_, wait| now < wait.until + RESET_AFTER);
            findings.has(uid)
        });

        let mut due: BTreeMap<&str, BTreeSet<&Path>> = BTreeMap::new();
        for (uid, path) in wanted(findings, recorded, has_hook) {
            let wait = self.attempts.get(uid).and_then(|attempts| attempts.waits.get(path));
            let is_busy = runs.repairs().any(|job| *job.uid == *uid);
            if wait.is_none_or(|wait| now >= wait.until) && !is_busy {
                due.entry(uid).or_default().insert(path);
            }
        }
        let mut due = Vec::from_iter(due);
        due.sort_by_key(|(uid, _)| self.attempts.get(*uid).map(|attempts| attempts.latest));
        let owned = |paths: BTreeSet<&Path>| paths.into_iter().map(PathBuf::from).collect();
        due.into_iter().map(|(uid, paths)| (uid.into(), owned(paths))).collect()
    }

    pub fn attempt(&mut self, uid: &str, paths: &[PathBuf]) {
        let now = Instant::now();
        let mut waits = self.attempts.remove(uid).map(|earlier| earlier.waits).unwrap_or_default();
        for path in paths {
            waits.insert(path.clone(), Backoff::after(waits.get(path).copied(), LONGEST_WAIT, now));
        }
        self.attempts.insert(uid.into(), Attempts { latest: now, waits });
    }

    /// Counts and logs what a repair has done.
    pub fn conclude(&mut self, results: &Results) {
        let gets_on = results.is_worth_a_retry();
        for row in &results.rows {
            log::volume("repair: ", row);
            let trouble = Trouble::of(row);
            match trouble {
                None => self.count.repaired += u64::from(row.counts().changed > 0),
                Some(Trouble::Unfinished) => self.count.unfinished += 1,
                Some(_) => self.count.failed += 1,
            }
            let attempts = row.item.pod.as_ref().and_then(|pod| self.attempts.get_mut(&*pod.uid));
            let Some((attempts, path)) = attempts.zip(row.item.subject.path()) else { continue };
            if gets_on && trouble == Some(Trouble::Unfinished) {
                attempts.waits.remove(path);
            } else if let Some(wait) = attempts.waits.get_mut(path) {
                // The wait is counted from the end of the walk, which may have outlasted it.
                wait.until = Instant::now() + wait.delay;
                if wait.has_grown() && !matches!(row.result, RowResult::Left(_)) {
                    log_the_wait(row, wait.delay);
                }
            }
        }
    }
}

fn log_the_wait(row: &Row, delay: Duration) {
    let why = if row.is_troubled() { "keeps failing" } else { "keeps being undone" };
    let (name, delay) = (row::name(row), HumanDuration(delay));
    let line = format!("{name}: its repair {why}, so the next waits for {delay}");
    log::about((row.item.pod.as_ref(), Some(&row::volume_name(row))), "backing_off", true, &line);
}

/// The volumes that need a repair, each with its pod's uid. They are those that a quick check has
/// found wrong, and those with a recorded problem beneath a right top, which a quick check cannot
/// see.
fn wanted<'a>(
    findings: &'a Findings,
    recorded: &'a [RecordedProblem],
    has_hook: bool,
) -> impl Iterator<Item = (&'a str, &'a Path)> {
    let seen = findings.pods().flat_map(move |pod| {
        let wrong = pod.volumes.iter().filter(move |found| is_due(found, has_hook));
        wrong.filter_map(|found| Some((&*pod.id.uid, found.row.item.subject.path()?)))
    });
    seen.chain(recorded.iter().filter_map(|problem| {
        Some((&*problem.pod_uid, &*problem.top.as_ref().filter(|top| top.was_right)?.path))
    }))
}

/// Whether to repair the volume now.
///
/// An engine labels a container's volumes before it writes the bundle. So if the wanted label comes
/// from the sandbox or from a container that has ended, another level on the volume may belong to a
/// container that is just being created. Such a volume waits for [`CREATION_LIMIT`].
fn is_due(found: &VolumeFinding, has_hook: bool) -> bool {
    let item = &found.row.item;
    let by = item.claim().and_then(|claim| claim.by.as_ref());
    let is_indirect =
        by.is_some_and(|by| by.is_sandbox() || !matches!(by.life, Life::Running | Life::Unknown));
    let mismatches = found.row.report().map_or(&[][..], Report::mismatches);
    let has_other_level = mismatches
        .iter()
        .any(|it| matches!(it.kind(), Mismatch::OtherLevel | Mismatch::Unfinished));
    let is_within = |time| found.trouble.is_some_and(|(_, since)| since.elapsed() < time);
    let is_for_the_hook = has_hook && item.subject.can_be_shared() && is_within(HEAD_START);
    let may_be_anothers = is_indirect && has_other_level && is_within(CREATION_LIMIT);
    found.wants_a_label() && may_be_repaired(item) && !is_for_the_hook && !may_be_anothers
}
