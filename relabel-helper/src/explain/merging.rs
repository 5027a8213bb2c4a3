//! Merges the findings of single denials and messages into one finding for each cause.

use std::collections::{BTreeSet, HashMap};
use std::ptr;

use selinux_relabel::internal::PodInfo;

use super::facts::{Basis, Facts, Fix, Obstacle, Owner};
use super::finding::Finding;
use super::rules::{self, Process};

/// Removes from `facts` what concerns other pods. Returns whether it is about `pod` at all.
pub fn narrow(facts: &mut Facts, pod: &PodInfo) -> bool {
    let is_it = |owner: &Owner| owner.pod() == Some(&pod.id);
    // An event or a summary of a denial need not name its pod, so it may be about this one.
    if facts.basis == Basis::Messages && facts.parties.is_empty() {
        return true;
    }
    if !facts.subjects().into_iter().any(is_it) {
        return false;
    }
    facts.parties.retain(is_it);
    facts.suspects.retain(|suspect| suspect.owner.as_ref().is_none_or(is_it));
    let suspects = &facts.suspects;
    facts.fixes.retain(|fix| match fix {
        Fix::Pod(id) => *id == pod.id,
        Fix::Volume(path, _) => pod.volumes().iter().any(|volume| volume.path() == path),
        Fix::HostPath { extent, .. } => suspects.iter().any(|it| extent.path.starts_with(&it.name)),
        Fix::SomePod(_) => false,
    });
    true
}

/// Returns one finding for each cause, in the order in which they are shown.
pub fn merge(mut all: Vec<Finding>) -> Vec<Finding> {
    withdraw_from_the_hosts(&mut all);
    let (mut findings, mut positions) = (Vec::<Finding>::new(), HashMap::new());
    for finding in all {
        let cause = (finding.facts.clone(), ptr::from_ref(finding.rule));
        let position = *positions.entry(cause).or_insert(findings.len());
        match findings.get_mut(position) {
            Some(first) => first.evidence.add(&finding.evidence),
            None => findings.push(finding),
        }
    }
    findings.sort_by_key(|Finding { rule, facts, evidence, .. }| {
        let rank = (rule.by.max(Process::Agent), facts.parties.is_empty(), rule.verdict);
        let kind = (facts.basis, facts.place, facts.state, facts.doubt, facts.obstacle);
        (rank, facts.is_permissive, u64::MAX - evidence.seen.count, kind)
    });
    findings
}

/// Withdraws the fix for a host path from every finding, if any finding shows that the host needs
/// an entry there. The command would label the whole path, including that entry.
fn withdraw_from_the_hosts(all: &mut [Finding]) {
    let used = all.iter().filter(|finding| finding.facts.obstacle == Some(Obstacle::UsedByTheHost));
    let used: BTreeSet<_> = used.flat_map(|f| &f.facts.suspects).map(|s| s.name.clone()).collect();
    let is_used = |fix: &Fix| matches!(fix, Fix::HostPath { extent, .. } if used.iter().any(|top| extent.path.starts_with(top)));
    for Finding { rule, facts, .. } in all.iter_mut().filter(|f| f.facts.fixes.iter().any(is_used))
    {
        facts.fixes.retain(|fix| !is_used(fix));
        if facts.fixes.is_empty() {
            facts.obstacle = Some(Obstacle::UsedByTheHost);
            *rule = rules::for_a_search(facts);
        }
    }
}
