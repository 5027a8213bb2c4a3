//! Merges the findings of single denials and messages into one finding for each cause.

use std::collections::{BTreeMap, BTreeSet};

use selinux_relabel::node::PodInfo;
use selinux_relabel::plan::Problem;

use super::finding::{Basis, Diagnosis, Doubt, Evidence, Finding, Fix, Obstacle, Owner, Verdict};
use super::input::RelabelFailure;

/// Removes from `cause` what concerns other pods. Returns whether it is about `pod` at all.
pub fn narrow(cause: &mut Diagnosis, pod: &PodInfo) -> bool {
    let is_it = |owner: &Owner| owner.pod() == Some(&pod.id);
    // An event or a summary of a denial need not name its pod, so it may be about this one.
    if cause.basis == Basis::Messages && cause.parties.is_empty() {
        return true;
    }
    if !cause.subjects().into_iter().any(is_it) {
        return false;
    }
    cause.parties.retain(is_it);
    cause.suspects.retain(|suspect| suspect.owner.as_ref().is_none_or(is_it));
    let suspects = &cause.suspects;
    cause.fixes.retain(|fix| match fix {
        Fix::Pod(id) => *id == pod.id,
        Fix::Volume(path, _) => pod.volumes().iter().any(|volume| volume.path() == path),
        Fix::HostPath { path, .. } => suspects.iter().any(|suspect| suspect.name == *path),
        Fix::SomePod(_) => false,
    });
    true
}

/// Returns one finding for each cause, in the order in which they are shown.
pub fn merge(mut all: Vec<Finding>) -> Vec<Finding> {
    // If a denial shows that a volume's tmpfs has the wrong label, the engine's "permission denied"
    // for that volume reports the same fault, so it takes the denial's verdict.
    let of_mounts = all.iter().filter(|finding| finding.cause.verdict == Verdict::MountLabel);
    let explained: Vec<_> = of_mounts.flat_map(|finding| finding.cause.suspects.clone()).collect();
    for Finding { cause, .. } in &mut all {
        if cause.verdict == Verdict::RelabelFailed(RelabelFailure::Denied)
            && cause.suspects.iter().any(|suspect| explained.contains(suspect))
        {
            cause.verdict = Verdict::MountLabel;
        }
    }
    // A message that only hints at a verdict, and names no pod, adds nothing to a denial that has
    // the same verdict.
    let of_denials = all.iter().filter(|finding| finding.cause.basis == Basis::Denials);
    let denied: BTreeSet<_> = of_denials.map(|finding| finding.cause.verdict).collect();
    all.retain(|Finding { cause, .. }| {
        let is_a_symptom =
            cause.basis == Basis::Messages && cause.doubt == Some(Doubt::Circumstantial);
        !(is_a_symptom && cause.parties.is_empty() && denied.contains(&cause.verdict))
    });
    withdraw_from_the_hosts(&mut all);
    let mut by_cause: BTreeMap<Diagnosis, (Evidence, Option<Problem>)> = BTreeMap::new();
    for Finding { cause, evidence, problem } in all {
        by_cause.entry(cause).or_insert((Evidence::default(), problem)).0.add(&evidence);
    }
    let mut findings: Vec<_> = (by_cause.into_iter())
        .map(|(cause, (evidence, problem))| Finding { cause, evidence, problem })
        .collect();
    findings.sort_by_key(|Finding { cause, evidence, .. }| {
        let rank = (cause.of_the_host, cause.parties.is_empty(), cause.verdict);
        (rank, cause.is_permissive, u64::MAX - evidence.seen.count)
    });
    findings
}

/// Withdraws the fix for a host path from every finding, if any finding shows that the host needs
/// an entry there. The command would label the whole path, including that entry.
fn withdraw_from_the_hosts(all: &mut [Finding]) {
    let used = all.iter().filter(|finding| finding.cause.obstacle == Some(Obstacle::UsedByTheHost));
    let used: BTreeSet<_> = used.flat_map(|f| &f.cause.suspects).map(|s| s.name.clone()).collect();
    let is_used =
        |fix: &Fix| matches!(fix, Fix::HostPath { path, .. } if used.contains(path.as_os_str()));
    for Finding { cause, .. } in all.iter_mut().filter(|f| f.cause.fixes.iter().any(is_used)) {
        cause.fixes.retain(|fix| !is_used(fix));
        if cause.fixes.is_empty() {
            (cause.verdict, cause.obstacle) = (Verdict::HostFile, Some(Obstacle::UsedByTheHost));
        }
    }
}
