//! What became of one item of a plan.

use std::sync::Arc;

use selinux_relabel::{Counts, Outcome, Report};

use crate::model::{Conflict, Problem, Reason, Severity};
use crate::plan::{Action, Found, Item, Step};

#[derive(Clone, Debug)]
pub struct Row {
    pub item: Arc<Item>,
    pub verdict: Verdict,
    /// The label that it has instead of the container's own, where that was judged.
    pub found: Option<Found>,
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
    pub(super) fn before_the_run(item: &Arc<Item>) -> Self {
        Self { item: Arc::clone(item), verdict: Verdict::from(&item.step), found: None }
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
                Outcome::TimedOut | Outcome::Cancelled => Severity::Stopped,
                Outcome::Failed => Severity::Failed,
                _ if action == Action::Check => Severity::FoundWrong,
                _ => Severity::Failed,
            },
        }
    }
}
