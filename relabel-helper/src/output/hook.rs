//! What the hook logs, and what it leaves for `status`.

use std::collections::BTreeSet;
use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use tracing::{info, warn};

use super::{row as words, suggest, text};
use crate::model::{Problem, Relabelling, Role, Severity};
use crate::node::Places;
use crate::plan::Action;
use crate::run::{Observer, Results, Row};

/// Keeps what happens during the run for the end, since a stalled log must not hold up the work.
#[derive(Default)]
pub struct HookLog {
    unwatched: OnceLock<String>,
}

impl Observer for HookLog {
    fn unwatched(&self, cause: &io::Error) {
        _ = self.unwatched.set(text::unwatched(cause));
    }
}

/// A whole run in one line.
pub struct Told {
    pub pod: Option<String>,
    pub summary: String,
    pub had_problem: bool,
}

impl Told {
    pub fn of(result: &Result<Results, Problem>, elapsed: Duration) -> Self {
        let results = match result {
            Ok(results) => results,
            Err(problem) => {
                let had_problem = problem.severity() != Severity::Fine;
                return Self { pod: None, summary: problem.to_string(), had_problem };
            }
        };
        let troubled = results.rows.iter().find(|row| is_troubled(row));
        let summary = match troubled {
            Some(row) => format!("{}: {}", words::title(&row.item.subject), words::result(row)),
            None => text::summary(results, elapsed),
        };
        let pod =
            results.rows.iter().find_map(|row| row.item.pod.as_ref()).map(ToString::to_string);
        Self { pod, summary, had_problem: troubled.is_some() }
    }
}

impl HookLog {
    /// `severity` is what the hook exits with.
    pub fn write(&self, result: &Result<Results, Problem>, severity: Severity, places: &Places) {
        if let Some(line) = self.unwatched.get() {
            warn!("{line}");
        }
        let consequence =
            if severity == Severity::Fine { "the container starts" } else { "the container fails" };
        let results = match result {
            Ok(results) => results,
            Err(problem) => return warn!("{problem}; {consequence}"),
        };
        results.rows.iter().for_each(log_row);
        if results.would_get_further() {
            return warn!("out of time; {consequence}, and kubelet's retry continues the work");
        }
        let unfinished =
            results.rows.iter().filter(|row| row.severity(Action::Apply) == Severity::Stopped);
        let commands: BTreeSet<_> = unfinished.map(|row| command_for(row, places)).collect();
        for command in commands {
            let how =
                command.map(|command| format!("; to finish, run: {command}")).unwrap_or_default();
            warn!("out of time with nothing written; {consequence}{how}");
        }
    }
}

fn is_troubled(row: &Row) -> bool {
    row.severity(Action::Apply) != Severity::Fine
}

fn log_row(row: &Row) {
    let mut line = format!("{}: {}", words::name(row), words::result(row));
    if let Some(report) = row.report() {
        line = format!("{line} at {} in {}", report.label().level(), super::time(report.elapsed()));
    }
    let details = words::problems(row).into_iter().chain(words::observations(row, 1));
    let line = details.fold(line, |line, detail| format!("{line}; {detail}"));
    if is_troubled(row) {
        warn!("{line}");
    } else {
        info!("{line}");
    }
}

fn command_for(row: &Row, places: &Places) -> Option<String> {
    let (claim, path) = row.item.claim().zip(row.item.subject.path())?;
    let container = claim.by.as_ref()?;
    let places = places.with_root_of(container);
    // `--pod` leaves out hostPaths, and volumes that none of the pod's containers mounts yet.
    let is_covered = container.role == Role::Member
        && row.item.subject.volume().is_some()
        && container.binds.iter().any(|bind| bind.source == path);
    match &row.item.pod {
        Some(pod) if is_covered => Some(suggest::apply_to_pod(pod, &places)),
        // A path gets its label even where the hook would have left it as it is.
        _ if claim.relabelling != Relabelling::Wanted => None,
        _ => Some(suggest::apply_to_path(path, &claim.label, &places)),
    }
}
