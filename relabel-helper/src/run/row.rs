//! What became of one item of a plan.

use std::sync::Arc;

use selinux_relabel::{Counts, Group, Mismatch, Outcome, Report};

use super::Size;
use crate::model::{Conflict, Party, Problem, Reason, Severity, Trouble};
use crate::plan::{Action, Found, Item, Step};

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Row {
    pub item: Arc<Item>,
    pub verdict: Verdict,
    /// The label that it has instead of the container's own, where that was judged.
    pub found: Option<Found>,
    /// Whether a quick check has judged it by its top alone.
    pub is_top_only: bool,
    /// Only a quick check finds out these two. The second has a user for each of several levels.
    pub size: Option<Size>,
    pub shared_by: Vec<Party>,
    /// Whether it is in trouble although its top has the label.
    pub has_right_top: bool,
    /// Whether it is in trouble on a mount that `apply` cannot write to.
    pub is_read_only: bool,
    /// If so, what is counted as wrong would be changed.
    pub is_dry_run: bool,
    /// Those that `--force` takes it from.
    pub locked_out: Vec<Party>,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Walked(Box<Report>),
    /// Its top is right, and it was walked for another row or by an earlier attempt.
    WalkedEarlier(Counts),
    /// It does not have the container's label, but the container can use it.
    Usable(Counts),
    Left(Reason),
    NotExamined(Reason),
    Problem(Problem),
    /// The run stopped before this item.
    NotReached,
    /// A call to its filesystem had not returned when the run ended.
    Hung(Counts),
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

    /// `None` if all is well with it.
    pub fn trouble(&self) -> Option<Trouble> {
        let is_open = |group: &Group<Mismatch>| group.kind() == Mismatch::NoCategories;
        Some(match (&self.verdict, self.severity(Action::Check)) {
            (_, Severity::Fine) => return None,
            _ if self.has_hung() => Trouble::NotAnswering,
            _ if self.conflict().is_some() => Trouble::Conflict,
            (Verdict::Walked(report), Severity::FoundWrong) => match report.outcome() {
                Outcome::Wrong if report.mismatches().iter().all(is_open) => Trouble::NotIsolated,
                Outcome::Wrong => Trouble::WrongLabel,
                _ => Trouble::CannotBeLabelled,
            },
            (_, Severity::Stopped) => Trouble::Unfinished,
            (_, Severity::Refused) => Trouble::Refused,
            _ => Trouble::Failed,
        })
    }

    /// Whether it is as it should be, without a change.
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
            // Bad input would promise that nothing was written, but other rows may have been.
            Verdict::Problem(problem) => problem.severity().max(Severity::Refused),
            Verdict::NotReached | Verdict::Hung(_) => Severity::Stopped,
            Verdict::Walked(report) => match report.outcome() {
                outcome if outcome.is_success() => Severity::Fine,
                Outcome::Wrong if self.is_dry_run => Severity::Fine,
                Outcome::TimedOut | Outcome::Cancelled => Severity::Stopped,
                Outcome::Failed => Severity::Failed,
                _ if action == Action::Check => Severity::FoundWrong,
                _ => Severity::Failed,
            },
        }
    }
}
