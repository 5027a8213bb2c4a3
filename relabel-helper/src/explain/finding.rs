//! A *finding*: some facts, the rule that fits them, and the records that they come from.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::ptr;

use selinux_relabel::internal::PodInfo;

use super::facts::{Basis, Doubt, Facts, Fix, Obstacle, Owner};
use super::input::{Denial, Occurrences};
use super::rules::{self, Certainty, Process, Rule};
use super::signs::Device;

/// The most file names that a finding keeps as examples, and likewise programs and permissions.
const MOST_EXAMPLES: usize = 5;

pub struct Finding {
    pub rule: &'static Rule,
    pub facts: Facts,
    pub evidence: Evidence,
    /// What `apply` would report.
    pub problem: Option<String>,
}

#[derive(Debug, Default)]
pub struct Evidence {
    pub seen: Occurrences,
    pub names: BTreeSet<OsString>,
    pub programs: BTreeSet<OsString>,
    /// Such as `read file`.
    pub accesses: BTreeSet<String>,
    /// The disk and the inode of one of the files.
    pub inode: Option<(String, u64)>,
}

impl Finding {
    pub fn new(rule: &'static Rule, facts: Facts) -> Self {
        Self { rule, facts, evidence: Evidence::default(), problem: None }
    }

    /// For the facts of a search in a container's mounts.
    pub fn of_a_search(facts: Facts) -> Self {
        Self::new(rules::for_a_search(&facts), facts)
    }

    /// The rule's, unless the facts are less certain.
    pub fn certainty(&self) -> Certainty {
        self.rule.certainty.max(match self.facts.doubt {
            Some(Doubt::Circumstantial | Doubt::Trimmed) => Certainty::Probable,
            Some(Doubt::OnlyATimeout) => Certainty::Possible,
            _ => Certainty::Certain,
        })
    }

    pub fn doubt(&self) -> Option<Doubt> {
        let is_a_guess = self.rule.certainty != Certainty::Certain;
        self.facts.doubt.or(is_a_guess.then_some(Doubt::Circumstantial))
    }
}

impl Evidence {
    pub fn of(denial: &Denial, seen: Occurrences) -> Self {
        let disk =
            if let Device::Disk(name) = Device::of(denial) { Some(name.into()) } else { None };
        Self {
            seen,
            names: denial.path.iter().chain(&denial.name).take(1).cloned().collect(),
            programs: denial.program.iter().cloned().collect(),
            accesses: [format!("{} {}", denial.permissions, denial.class).trim().into()].into(),
            inode: disk.zip(denial.inode),
        }
    }

    pub fn add(&mut self, other: &Self) {
        fn keep<T: Clone + Ord>(examples: &mut BTreeSet<T>, more: &BTreeSet<T>) {
            for example in more {
                examples.extend((examples.len() < MOST_EXAMPLES).then(|| example.clone()));
            }
        }
        self.seen = self.seen.and(other.seen);
        self.inode = self.inode.take().or_else(|| other.inode.clone());
        keep(&mut self.names, &other.names);
        keep(&mut self.programs, &other.programs);
        keep(&mut self.accesses, &other.accesses);
    }
}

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
