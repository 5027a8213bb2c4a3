//! Makes findings from a pod's current labels. It runs `check` to get them, so `explain` and
//! `check` cannot disagree.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use selinux_relabel::internal::{
    Action, Options, PodInfo, Problem, Request, Row, Run, Severity, Target,
};
use selinux_relabel::{Access, Label, Mismatch, Outcome, Report};

use super::diagnosis::Inquiry;
use super::facts::{Basis, Doubt, Facts, State};
use super::finding::{Evidence, Finding};
use super::types;
use super::users::{Source, User};
use crate::format::row;

/// `explain` should answer in moments. A volume that is not checked by then is reported as
/// unfinished.
const LONGEST_CHECK: Duration = Duration::from_secs(10);

impl Inquiry<'_> {
    pub fn findings_by_labels(
        &self,
        pod: &PodInfo,
        user: &User<'_>,
    ) -> Result<Vec<Finding>, Problem> {
        let request = Request::new(Target::Pods(vec![pod.id.uid.clone()]), Action::Check);
        let deadline = Some(Instant::now() + LONGEST_CHECK);
        let stuck_calls = Arc::clone(&self.probe.stuck_calls);
        let options = Options { deadline, stuck_calls, ..Options::default() };
        let run = Run::new(request, Arc::clone(self.node.snapshot()), options)?;
        Ok(run.finish(&()).rows.iter().flat_map(|row| self.of_row(row, user)).collect())
    }

    fn of_row(&self, row: &Row, user: &User<'_>) -> Vec<Finding> {
        let is_it = |source: &&Source<'_>| Some(&*source.path) == row.item.subject.path();
        let source = user.sources().iter().find(is_it);
        let by = row.item.claim().and_then(|claim| claim.by.as_ref());
        let by = by.or(source.and_then(|source| Some(&source.uses.last()?.container)));
        let facts = Facts {
            basis: Basis::Labels,
            level: by.and_then(|container| Some(container.accessor()?.level().clone())),
            parties: vec![user.kind.owner()],
            suspects: source.map(Source::suspect).into_iter().collect(),
            ..Facts::default()
        };
        let mut findings = source.map(|s| self.wrong_labels(row, s, &facts)).unwrap_or_default();
        let doubt = match row.severity(Action::Check) {
            _ if row.has_hung() => Doubt::NotAnswering,
            Severity::Stopped => Doubt::TooLarge,
            Severity::Fine => return findings,
            _ if !findings.is_empty() => return findings,
            _ if source.is_some_and(Source::is_hidden) => Doubt::HiddenMounts,
            _ => Doubt::NotExamined,
        };
        let finding = Finding::of_a_search(Facts { doubt: Some(doubt), ..facts });
        findings.push(Finding { problem: row::problems(row).pop(), ..finding });
        findings
    }

    fn wrong_labels(&self, row: &Row, source: &Source<'_>, facts: &Facts) -> Vec<Finding> {
        let blame_as = |state, path: &Path, found: Option<Label>| {
            let found = found.unwrap_or_else(types::unlabelled);
            let facts = Facts { state, ..facts.clone() };
            self.for_source(source, (path, &found), facts)
        };
        let blame = |found| blame_as(State::Unusable, &source.path, found);
        let mounts = &self.snapshot.mounts;
        let outcome = row.report().map(Report::outcome);
        if let Some(found) = row.found.as_ref().filter(|found| !found.is_enough) {
            let mut finding = blame(found.label.clone());
            if found.access == Access::Read {
                finding.facts.doubt.get_or_insert(Doubt::MayOnlyRead);
            }
            return vec![finding];
        }
        if matches!(outcome, Some(Outcome::Unsupported | Outcome::WrongMountContext)) {
            return vec![blame(mounts.fixed_label(&source.path))];
        }
        if row.conflict().is_some() {
            return vec![blame(self.probe.label(&source.path))];
        }
        let mut findings = Vec::new();
        for group in row.report().iter().flat_map(|report| report.mismatches()) {
            for example in group.examples() {
                let is_open = group.kind() == Mismatch::NoCategories;
                let state = if is_open { State::Open } else { State::Unusable };
                let finding = blame_as(state, example.path(), example.found().cloned());
                let inside = example.path().strip_prefix(&source.path).unwrap_or(example.path());
                // Kubelet's own directories in a volume mean nothing to the pod's owner.
                let is_telling = !inside.as_os_str().is_empty() && !source.is_written_by_kubelet();
                let names = is_telling.then(|| inside.into()).into_iter().collect();
                let evidence = Evidence { names, ..Evidence::default() };
                findings.push(Finding { evidence, ..finding });
            }
        }
        findings
    }
}
