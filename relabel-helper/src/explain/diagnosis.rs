//! Makes a finding for each denial, message and wrong label, and merges those with the same cause.

use std::cell::OnceCell;
use std::path::Path;

use selinux_relabel::internal::{PodInfo, Problem, Snapshot};
use selinux_relabel::{Host, Level};

use super::dry_run::DryRuns;
use super::facts::{Doubt, Facts, Fix, Owner, State, Suspect};
use super::finding::{Evidence, Finding, merge, narrow};
use super::input::{Denial, Platform, Tally};
use super::lookup::Lookup;
use super::node::Node;
use super::probe::Probe;
use super::remedy::Contents;
use super::rules::{self, Process, Verdict};
use super::signs;
use super::traces::{Trace, Tree};
use super::types::System;
use super::users::{Source, User, Users};
use crate::format::sentences;

/// Only OpenShift's nodes have this.
const MACHINE_CONFIG: &str = "/etc/machine-config-daemon";

pub struct Explanation<'a> {
    pub findings: Vec<Finding>,
    pub kubelet_asks_for_no_relabel: bool,
    /// The pod that was asked about, if any.
    pub pod: Option<&'a PodInfo>,
    /// How many denials and messages were left out because they are not about `pod`.
    pub of_other_pods: u64,
    pub tally: &'a Tally,
    pub node: &'a Node,
}

/// What all steps share: the node, and the answers that took work to get.
pub struct Inquiry<'a> {
    pub node: &'a Node,
    pub snapshot: &'a Snapshot,
    pub users: &'a Users<'a>,
    pub probe: Probe<'a>,
    pub host: Host,
    pub dry_runs: DryRuns,
    pub contents: Contents,
    pub trees: OnceCell<Vec<Tree<'a>>>,
}

/// Explains everything in `tally`. If `only` names a pod, that pod's labels are checked too, and
/// findings about other pods are left out.
pub fn diagnose<'a>(
    tally: &'a Tally,
    node: &'a Node,
    only: Option<&'a PodInfo>,
) -> Result<Explanation<'a>, Problem> {
    let (snapshot, host) = (node.snapshot(), Host::detect());
    let (users, probe) = (&Users::of(node), Probe::new(snapshot, tally));
    let (dry_runs, contents, trees) = Default::default();
    let inquiry = Inquiry { node, snapshot, users, probe, host, dry_runs, contents, trees };
    let mut all = Vec::new();
    for (denial, seen) in tally.denials() {
        let mut finding =
            Finding { evidence: Evidence::of(denial, seen), ..inquiry.finding(denial) };
        if denial.is_trimmed() && finding.facts.suspects.is_empty() {
            finding.facts.doubt = Some(Doubt::Trimmed);
        }
        all.push(finding);
    }
    all.extend(inquiry.findings_by_messages(tally));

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
    Ok(Explanation { findings, kubelet_asks_for_no_relabel, pod: only, of_other_pods, tally, node })
}

impl Inquiry<'_> {
    fn finding(&self, denial: &Denial) -> Finding {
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
        let of_the_node = self.users.all.first().map(|user| user.kind.owner().platform());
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
        if let Some(rule) = settled {
            return Finding::new(rule, facts);
        }
        if facts.parties.is_empty() {
            let facts = Facts { doubt: Some(Doubt::NoContainer), ..facts };
            return self.without_the_container(denial, facts);
        }
        let finding = Lookup::of(denial, self).conclude(facts);
        match finding.facts.doubt {
            Some(Doubt::NotExamined) => {
                let problem = self.users.at(source.level()).find_map(User::problem);
                Finding { problem: problem.as_ref().map(sentences::problem), ..finding }
            }
            Some(Doubt::NoBundle | Doubt::NoContainer) => {
                self.without_the_container(denial, finding.facts)
            }
            _ => finding,
        }
    }

    fn without_the_container(&self, denial: &Denial, mut facts: Facts) -> Finding {
        match self.trace(denial) {
            Some(Trace::Relabelled(now)) => {
                let doubt = (!denial.source.level().dominates(now.level()))
                    .then_some(Doubt::Circumstantial);
                return Finding::of_a_search(Facts { state: State::Usable, doubt, ..facts });
            }
            Some(Trace::InAMount(tree, entry)) => match tree.mounted {
                // The volume is another pod's now, which has it by right or is denied it too.
                Some(source) if denial.target.is_container_file() => {
                    facts.suspects.insert(Suspect { owner: None, ..source.suspect() });
                }
                Some(source) if source.host_path().is_none() => {
                    let level = source.uses[0].container.accessor().map(|it| it.level().clone());
                    let facts = Facts { level, doubt: None, ..facts };
                    return self.for_source(source, (&entry, &denial.target), facts);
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
        let user = tree.mounted.map(|source| source.user);
        let path =
            tree.mounted.and_then(Source::host_path).unwrap_or_else(|| tree.top.path.clone());
        facts.hint = user.map_or(Platform::Kubernetes, |user| user.owner().platform());
        facts.suspects = [Suspect::host_path(None, &path)].into();
        // Whatever mounts the path next will have another level.
        facts.wanted = facts.wanted.map(|label| label.with_level(Level::shared()));
        let inside = entry.strip_prefix(&tree.top.path).unwrap_or(Path::new(""));
        self.for_host_path(user, &path, inside, Facts { doubt: None, ..facts })
    }
}
