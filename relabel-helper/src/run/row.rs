//! What became of one item of a plan.

use std::sync::Arc;

use selinux_relabel::{Counts, Found, Mismatch, Outcome, Report};

use super::Size;
use crate::model::{Conflict, Party, Problem, Reason, Severity, Trouble};
use crate::plan::{Action, Item, Step};

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Row {
    pub item: Arc<Item>,
    pub verdict: Verdict,
    /// The label that the item has instead of the container's own, if that label was judged.
    pub found: Option<Found>,
    /// Whether the item was to be labelled, but keeps its top since that works and others may need it.
    pub is_left_working: bool,
    /// Whether a quick check has judged the item by its top, the outermost directory, alone.
    pub is_top_only: bool,
    /// Only a quick check fills in `size` and `shared_by`. If the volume is shared at several
    /// levels, `shared_by` has one user for each level.
    pub size: Option<Size>,
    pub shared_by: Vec<Party>,
    /// Whether the item is in trouble although its top has the right label.
    pub has_right_top: bool,
    /// Whether the item is in trouble on a mount that `apply` cannot write to.
    pub is_read_only: bool,
    pub is_dry_run: bool,
    /// The parties that lose access to the item because of `--force`.
    pub locked_out: Vec<Party>,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Walked(Box<Report>),
    /// The tree's top is right, and the tree was walked for another row or by an earlier attempt.
    WalkedEarlier(Counts),
    /// The tree does not have the container's label, but the container can use it.
    Usable(Counts),
    Left(Reason),
    NotExamined(Reason),
    Problem(Problem),
    /// The run stopped before this item.
    NotReached,
    /// A call to its filesystem had not returned when the run ended.
    Hung(Counts),
}

/// Whether a check has found wrong labels, and all of them are the right type at `s0`.
pub(super) fn lacks_only_categories(report: &Report) -> bool {
    report.outcome() == Outcome::Wrong
        && report.mismatches().iter().all(|group| group.kind() == Mismatch::NoCategories)
}

impl From<&Step> for Verdict {
    fn from(step: &Step) -> Self {
        match step {
            Step::Label(_) => Self::NotReached,
            Step::Leave(reason) => Self::Left(reason.clone()),
            Step::Glance(reason, _) => Self::NotExamined(reason.clone()),
            Step::Fail(problem) => Self::Problem(problem.clone()),
        }
    }
}

impl Row {
    pub(super) fn before_the_run(item: Item, is_dry_run: bool) -> Self {
        Self {
            verdict: Verdict::from(&item.step),
            item: Arc::new(item),
            found: None,
            is_left_working: false,
            is_top_only: false,
            size: None,
            shared_by: Vec::new(),
            has_right_top: false,
            is_read_only: false,
            is_dry_run,
            locked_out: Vec::new(),
        }
    }

    pub fn report(&self) -> Option<&Report> {
        if let Verdict::Walked(report) = &self.verdict { Some(report) } else { None }
    }

    pub fn conflict(&self) -> Option<&Conflict> {
        if let Verdict::Problem(Problem::Conflict(conflict)) = &self.verdict {
            Some(conflict)
        } else {
            None
        }
    }

    /// Whether the item was left at `s0`, although kubelet would give it categories.
    pub fn is_not_isolated(&self) -> bool {
        let top = self.found.as_ref().and_then(|found| found.label.as_ref());
        self.is_left_working && top.is_some_and(|top| !top.level().has_categories())
    }

    /// Whether the entries that are counted as wrong are those that a real run would change.
    pub fn would_change(&self) -> bool {
        self.is_dry_run && !self.is_left_working
    }

    pub fn has_hung(&self) -> bool {
        matches!(self.verdict, Verdict::Hung(_))
            || self.report().and_then(Report::interruption).is_some_and(|found| found.is_stuck)
    }

    pub fn counts(&self) -> Counts {
        match &self.verdict {
            Verdict::Walked(report) => report.counts(),
            Verdict::WalkedEarlier(counts) | Verdict::Usable(counts) | Verdict::Hung(counts) => {
                *counts
            }
            Verdict::Left(_)
            | Verdict::NotExamined(_)
            | Verdict::Problem(_)
            | Verdict::NotReached => Counts::default(),
        }
    }

    /// `None` if all is well with the item.
    pub fn trouble(&self) -> Option<Trouble> {
        Some(match (&self.verdict, self.severity(Action::Check)) {
            (_, Severity::Fine) => return None,
            _ if self.has_hung() => Trouble::NotAnswering,
            _ if self.conflict().is_some() => Trouble::Conflict,
            (Verdict::Walked(report), Severity::FoundWrong) => match report.outcome() {
                Outcome::Wrong if lacks_only_categories(report) => Trouble::NotIsolated,
                Outcome::Wrong => Trouble::WrongLabel,
                _ => Trouble::CannotBeLabelled,
            },
            (_, Severity::Stopped) => Trouble::Unfinished,
            (_, Severity::Refused) => Trouble::Refused,
            _ => Trouble::Failed,
        })
    }

    /// Whether the tree was already right, so that nothing had to change.
    pub fn was_right(&self) -> bool {
        let is_right = |outcome: Outcome| outcome.is_success() && outcome != Outcome::Labelled;
        matches!(self.verdict, Verdict::WalkedEarlier(_))
            || self.report().is_some_and(|report| is_right(report.outcome()))
    }

    /// Whether every entry was looked at.
    pub fn is_thorough(&self) -> bool {
        !self.is_top_only && self.report().is_none_or(|r| r.outcome() != Outcome::NotChecked)
    }

    pub fn severity(&self, action: Action) -> Severity {
        match &self.verdict {
            Verdict::WalkedEarlier(_)
            | Verdict::Usable(_)
            | Verdict::Left(_)
            | Verdict::NotExamined(_) => Severity::Fine,
            // `BadInput` would promise that nothing was written, but other rows may have been
            // labelled.
            Verdict::Problem(problem) => problem.severity().max(Severity::Refused),
            Verdict::NotReached | Verdict::Hung(_) => Severity::Stopped,
            Verdict::Walked(report) => match report.outcome() {
                outcome if outcome.is_success() => Severity::Fine,
                Outcome::Wrong if self.would_change() => Severity::Fine,
                Outcome::TimedOut | Outcome::Cancelled => Severity::Stopped,
                Outcome::Failed => Severity::Failed,
                _ if action == Action::Check => Severity::FoundWrong,
                _ => Severity::Failed,
            },
        }
    }
}
