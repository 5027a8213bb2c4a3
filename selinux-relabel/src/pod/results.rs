//! What became of a whole plan, and whether another attempt would get further.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Row;
use crate::kubelet::VolumeKind;
use crate::node::Container;
use crate::plan::{Action, Severity};
use crate::{Counts, Interruption};

/// How often a walk may start over before a retry is thought useless. Without a limit, a pod whose
/// level changes with every attempt would be held up for ever.
const MOST_FALSE_STARTS: u32 = 3;

/// The results of a run. Rows of known size come first, and the rest are in the order of the plan.
#[derive(Debug)]
pub struct Results {
    pub action: Action,
    pub rows: Vec<Row>,
    /// The container that the hook ran for, if this is a hook's run.
    pub starting: Option<Arc<Container>>,
    /// Whether the run records the old labels of all that it changes.
    pub is_recorded: bool,
    /// Whether the next attempt will start with trees that this one had too little time for.
    pub(super) will_change_order: bool,
}

impl Results {
    pub(super) fn new(action: Action, mut rows: Vec<Row>) -> Self {
        // Both sides of a conflict within one pod have a row for the same volume.
        rows.dedup_by(|a, b| {
            (&a.item.pod, a.item.subject.path()) == (&b.item.pod, b.item.subject.path())
                && a.conflict().and(b.conflict()).is_some()
        });
        // The largest go first. An emptyDir's count is usually that of the node's whole disk, so it
        // ranks after the others unless it has a filesystem of its own.
        rows.sort_by_key(|row| {
            let is_scratch = row.item.subject.kind() == Some(VolumeKind::EmptyDir);
            Reverse(row.size.map(|size| (size.is_its_own || !is_scratch, size.entries)))
        });
        Self { action, rows, starting: None, is_recorded: false, will_change_order: false }
    }

    /// That of the worst row.
    pub fn severity(&self) -> Severity {
        self.rows.iter().map(|row| row.severity(self.action)).max().unwrap_or_default()
    }

    pub fn is_dry_run(&self) -> bool {
        self.rows.iter().any(|row| row.is_dry_run)
    }

    /// The rows that the run did not finish.
    pub fn stopped(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.severity(self.action) == Severity::Stopped)
    }

    /// How far the run had got with all its trees together. `None` if it was not stopped.
    pub fn interruption(&self) -> Option<Interruption> {
        self.stopped().next()?;
        // Every attempt has a new termination log to label. If that counted as progress, the hook
        // would fail every retry, for ever.
        let lasts = |row: &&Row| row.item.subject.kind() != Some(VolumeKind::TerminationLog);
        let has_advanced = self.will_change_order
            || self.interruptions().any(|found| found.has_advanced)
            || self.rows.iter().filter(lasts).any(|row| row.counts().changed > 0);
        let false_starts = self.interruptions().map(|found| found.false_starts).max().unwrap_or(0);
        let can_continue = self.action != Action::Check
            && !self.is_dry_run()
            && self.interruptions().all(|found| found.can_continue);
        Some(Interruption { can_continue, has_advanced, false_starts, ..Interruption::default() })
    }

    /// Whether the run was stopped, and another attempt can be expected to get further.
    pub fn is_worth_a_retry(&self) -> bool {
        self.interruption().is_some_and(|it| it.has_advanced && it.false_starts < MOST_FALSE_STARTS)
    }

    pub fn total(&self) -> Counts {
        let mut total = Counts::default();
        for row in &self.rows {
            total += row.counts();
        }
        total
    }

    fn interruptions(&self) -> impl Iterator<Item = Interruption> {
        self.rows.iter().filter_map(|row| row.report()?.interruption())
    }
}
