//! What became of each item of a plan.

use selinux_relabel::{Counts, Outcome, Report};

use crate::exit::{Exit, Fatal};
use crate::plan::conflict::Conflict;
use crate::plan::{Item, Step};

#[derive(Clone, Debug)]
pub enum Verdict {
    Walked(Box<Report>),
    Skipped(String),
    Conflict(Box<Conflict>),
    Error(Fatal),
    /// The run stopped before this item, or was stuck in it with these counts.
    Unfinished(Counts),
}

#[derive(Clone, Debug)]
pub struct Row {
    pub item: Item,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Check,
    Apply,
    Force,
}

impl Row {
    pub(super) fn before_the_run(item: &Item) -> Self {
        let verdict = match &item.step {
            Step::Label { .. } => Verdict::Unfinished(Counts::default()),
            Step::Skip(reason) => Verdict::Skipped(reason.clone()),
            Step::Fail(error) => Verdict::Error(error.clone()),
        };
        Self { item: item.clone(), verdict }
    }

    pub fn report(&self) -> Option<&Report> {
        if let Verdict::Walked(report) = &self.verdict { Some(report) } else { None }
    }

    pub fn counts(&self) -> Counts {
        match &self.verdict {
            Verdict::Walked(report) => report.counts(),
            Verdict::Unfinished(counts) => *counts,
            Verdict::Skipped(_) | Verdict::Conflict(_) | Verdict::Error(_) => Counts::default(),
        }
    }

    pub fn exit(&self, action: Action) -> Exit {
        match &self.verdict {
            Verdict::Skipped(_) => Exit::Done,
            Verdict::Conflict(_) => Exit::Refused,
            Verdict::Error(error) => error.exit,
            Verdict::Unfinished(_) => Exit::Stopped,
            Verdict::Walked(report) => match report.outcome() {
                outcome if outcome.is_success() => Exit::Done,
                Outcome::TimedOut | Outcome::Cancelled => Exit::Stopped,
                outcome if action == Action::Check && outcome != Outcome::Failed => {
                    Exit::FoundWrong
                }
                _ => Exit::Failed,
            },
        }
    }
}

pub fn exit(rows: &[Row], action: Action) -> Exit {
    rows.iter().map(|row| row.exit(action)).max().unwrap_or_default()
}

pub fn total(rows: &[Row]) -> Counts {
    let mut total = Counts::default();
    for row in rows {
        total += row.counts();
    }
    total
}
