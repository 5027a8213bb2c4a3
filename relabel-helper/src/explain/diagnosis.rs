//! Makes a finding for each denial, message and wrong label, and merges those with the same cause.

use std::cell::OnceCell;
use std::path::Path;

use selinux_relabel::internal::{PodId, PodInfo, Problem, Snapshot, Unconfined};
use selinux_relabel::{Host, Level};

use super::dry_run::DryRuns;
use super::extent::Contents;
use super::facts::{Doubt, Facts, Fix, Owner, State, Suspect};
use super::finding::{Evidence, Finding};
use super::input::{Denial, Platform, Tally};
use super::lookup::{Lookup, Matches};
use super::merging::{merge, narrow};
use super::node::Node;
use super::probe::Probe;
use super::rules::{self, Process, Verdict};
use super::traces::{Trace, Tree};
use super::types::System;
use super::users::Users;
use super::weighing::Weighing;
use super::{events, signs};
use crate::format::sentences;

/// Only OpenShift's nodes have this.
const MACHINE_CONFIG: &str = "/etc/machine-config-daemon";

pub struct Explanation<'a> {
    pub findings: Vec<Finding>,
    pub kubelet_asks_for_no_relabel: bool,
    /// The pod that was asked about, if any.
    pub pod: Option<(PodId, Option<Unconfined>)>,
    /// How many denials and messages were left out because they are not about `pod`.
    pub of_other_pods: u64,
    pub tally: &'a Tally,
}

/// What all steps share: the node, and the answers that took work to get.
pub struct Inquiry<'a> {
    pub node: &'a Node,
    pub snapshot: &'a Snapshot,
    pub users: &'a Users<'a>,
    pub probe: &'a Probe<'a>,
    pub host: Host,
    pub dry_runs: DryRuns,
    pub contents: Contents,
    pub trees: OnceCell<Vec<Tree<'a>>>,
}

/// Explains everything in `tally`. If `only` names a pod, that pod's labels are checked too, and
/// findings about other pods are left out.
pub fn diagnose<'a>(
    tally: &'a Tally,
    node: &Node,
    only: Option<&PodInfo>,
) -> Result<Explanation<'a>, Problem> {
    let (snapshot, host) = (node.snapshot(), Host::detect());
    let (users, probe) = (&Users::of(node), &Probe::new(&snapshot.mounts));
    let (dry_runs, contents, trees) = Default::default();
    let inquiry = Inquiry { node, snapshot, users, probe, host, dry_runs, contents, trees };
    let lookup = &mut Lookup::new(snapshot, probe, tally);
    let of_denials = tally.denials().map(|(denial, seen)| {
        let mut finding =
            Finding { evidence: Evidence::of(denial, seen), ..inquiry.finding(denial, lookup) };
        if denial.is_trimmed() && finding.facts.suspects.is_empty() {
            finding.facts.doubt = Some(Doubt::Trimmed);
        }
        finding
    });
    let mut all: Vec<_> = of_denials.collect();
    all.extend(events::findings(tally, &inquiry));

    let mut of_other_pods = tally.of_other_pods;
    if let Some((pod, user)) = only.and_then(|pod| Some((pod, users.of_pod(pod)?))) {
        all.retain_mut(|finding| {
            let is_ours = narrow(&mut finding.facts, pod);
            of_other_pods += if is_ours { 0 } else { finding.evidence.seen.count };
            is_ours
        });
        all.extend(inquiry.findings_by_labels(pod, user)?);
    }
    let is_openshift = tally.names_openshift || Path::new(MACHINE_CONFIG).exists();
    for finding in &mut all {
        finding.facts.is_openshift = is_openshift;
    }
    let findings = merge(all);
    let is_of_a_volume = |Finding { rule, .. }: &Finding| {
        rule.verdict <= Verdict::NeedsContextMount || rule.verdict == Verdict::AlreadyFixed
    };
    let kubelet_asks_for_no_relabel =
        findings.iter().any(is_of_a_volume) && snapshot.kubelet_asks_for_no_relabel();
    let pod = only.map(|pod| (pod.id.clone(), pod.unconfined()));
    Ok(Explanation { findings, kubelet_asks_for_no_relabel, pod, of_other_pods, tally })
}

impl<'a> Inquiry<'a> {
    fn finding(&self, denial: &Denial, lookup: &mut Lookup<'a>) -> Finding {
        let Denial { source, target, lacks, .. } = denial;
        let settled = rules::for_a_record(denial);
        let facts = Facts {
            source: (!lacks.source).then(|| source.clone()),
            target: (!lacks.target).then(|| target.clone()),
            is_permissive: denial.is_permissive,
            ..Facts::default()
        };
        if let Some(rule) = settled.filter(|rule| rule.by >= Process::Host) {
            return Finding::new(rule, facts);
        }
        // When an engine is denied while it acts for a pod, the process has no categories. The
        // pod's level then appears only in the denial's target.
        let is_for_another = !source.level().low().has_categories()
            && settled.is_some_and(|rule| rule.by == Process::Agent);
        let level = if is_for_another { target.level() } else { source.level() };
        let is_anyones = (is_for_another || lacks.level) && !level.has_categories();
        let system = System::of(source, target);
        let is_anothers = !is_for_another && !level.dominates(target.level());
        let holders = if is_anothers { self.users.owners_at(target.level()) } else { Vec::new() };
        let hint = holders.first().map(Owner::platform).or_else(|| signs::platform(denial));
        let of_the_node = self.users.all().next().map(|user| user.owner.platform());
        let facts = Facts {
            system,
            hint: hint.or(of_the_node).unwrap_or_default(),
            state: if denial.is_a_connection() { State::Socket } else { State::Unusable },
            level: (!is_anyones).then(|| level.clone()),
            wanted: system.file_label(&self.host, &level.low()),
            parties: if is_anyones { Vec::new() } else { self.users.owners_at(level) },
            holders,
            ..facts
        };
        match settled {
            Some(rule) => Finding::new(rule, facts),
            None if facts.parties.is_empty() => self.without_the_container(
                denial,
                Facts { doubt: Some(Doubt::NoContainer), ..facts },
                lookup,
            ),
            None => self.in_the_mounts(denial, facts, lookup),
        }
    }

    fn in_the_mounts(&self, denial: &Denial, facts: Facts, lookup: &mut Lookup<'a>) -> Finding {
        let (level, mut search) = (denial.source.level(), Matches::default());
        let users: Vec<_> = self.users.at(level).collect();
        for user in &users {
            lookup.search(user, denial, &mut search);
        }
        let unknown_mounts = users.iter().filter_map(|user| user.unknown_mounts(level)).max();
        let finding = Weighing { denial, inquiry: self, unknown_mounts }.conclude(&search, facts);
        match finding.facts.doubt {
            Some(Doubt::NotExamined) => {
                let problem = users.iter().find_map(|user| user.problem());
                Finding { problem: problem.as_ref().map(sentences::problem), ..finding }
            }
            Some(Doubt::NoBundle | Doubt::NoContainer) => {
                self.without_the_container(denial, finding.facts, lookup)
            }
            _ => finding,
        }
    }

    fn without_the_container(
        &self,
        denial: &Denial,
        mut facts: Facts,
        lookup: &mut Lookup<'a>,
    ) -> Finding {
        match self.trace(denial, lookup) {
            Some(Trace::Relabelled(now)) => {
                let doubt = (!denial.source.level().dominates(now.level()))
                    .then_some(Doubt::Circumstantial);
                return Finding::of_a_search(Facts { state: State::Usable, doubt, ..facts });
            }
            Some(Trace::InAMount(tree, entry)) => match tree.mounted {
                // The volume is another pod's now, which has it by right or is denied it too.
                Some((user, source)) if denial.target.is_container_file() => {
                    facts.suspects.insert(Suspect { owner: None, ..user.suspect(source) });
                }
                Some((user, source)) if source.host_path(self.snapshot).is_none() => {
                    let level = source.uses[0].container.accessor().map(|it| it.level().clone());
                    let facts = Facts { level, doubt: None, ..facts };
                    return self.for_source(user, source, (&entry, &denial.target), facts);
                }
                _ => return self.in_a_host_path(tree, &entry, facts),
            },
            Some(Trace::Likely(tree)) => {
                let mut finding = self.in_a_host_path(tree, &tree.top.path, facts);
                finding.facts.doubt.get_or_insert(Doubt::Circumstantial);
                return finding;
            }
            Some(Trace::Somewhere(path)) => facts.suspects.extend([Suspect::host_path(None, path)]),
            None => {}
        }
        let is_of_some_pod = signs::looks_like_kubelets(denial)
            && facts.parties.is_empty()
            && facts.suspects.is_empty();
        if is_of_some_pod && let Some(level) = &facts.level {
            facts.fixes.insert(Fix::SomePod(level.low().to_string()));
        }
        let rule = rules::for_a_guess(denial, &facts);
        if rule.verdict != Verdict::WrongType || facts.system != System::Usual {
            facts.fixes.clear();
        }
        // All files of such a mount have one label, so it does not matter which one this was.
        if rule.verdict == Verdict::NeedsContextMount {
            facts.doubt = None;
        }
        let unreadable = self.snapshot.unreadable.first().map(sentences::error);
        Finding { problem: unreadable, ..Finding::new(rule, facts) }
    }

    fn in_a_host_path(&self, tree: &Tree<'_>, entry: &Path, mut facts: Facts) -> Finding {
        let user = tree.mounted.map(|(user, _)| user);
        let path = tree.mounted.and_then(|(_, source)| source.host_path(self.snapshot));
        let path = path.unwrap_or_else(|| tree.top.path.clone());
        facts.hint = user.map_or(Platform::Kubernetes, |user| user.owner.platform());
        facts.suspects = [Suspect::host_path(None, &path)].into();
        // Whatever mounts the path next will have another level.
        facts.wanted = facts.wanted.map(|label| label.with_level(Level::shared()));
        let inside = entry.strip_prefix(&tree.top.path).unwrap_or(Path::new(""));
        let facts = Facts { doubt: None, ..facts };
        self.for_host_path(user.map(|user| user.kind), &path, inside, facts)
    }
}
