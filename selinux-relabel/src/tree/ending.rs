//! From what a run has found to its outcome.

use std::sync::Arc;

use super::job::Job;
use crate::fs::mutex::locked;
use crate::fs::walk::Control;
use crate::{Cause, Counts, Interruption, Outcome, Report};

#[derive(Clone, Copy)]
pub(crate) enum Ending {
    /// The run got to the end, with or without failures.
    Complete,
    Interrupted(Interruption),
    /// The caller did not accept the tree's hard links, so nothing was written.
    Declined,
}

pub(crate) fn end(job: &Job, is_read_only: bool, ending: Ending, report: &mut Report) -> Outcome {
    let is_complete = matches!(ending, Ending::Complete);
    match ending {
        Ending::Complete => {}
        Ending::Interrupted(interruption) => report.interruption = interruption,
        Ending::Declined => return Outcome::Declined,
    }
    conclude(job, is_read_only, is_complete, report)
}

/// Copies the job's findings into the report, and chooses the outcome.
///
/// `is_read_only` says that wrong labels were to be changed, but the mount forbids it.
pub(crate) fn conclude(
    job: &Job,
    is_read_only: bool,
    is_complete: bool,
    report: &mut Report,
) -> Outcome {
    let totals = locked(&job.totals).clone();
    let Counts { changed, already_right, wrong, failed, .. } = totals.counts;
    report.counts = totals.counts;
    report.walkers = Arc::downgrade(&job.control);
    report.possibly_missed = totals.possibly_missed;
    report.failures = totals.failures;
    report.mismatches = totals.mismatches;
    report.nested_mounts = totals.nested_mounts.into_iter().collect();

    let only_refusals =
        report.failures.iter().all(|group| group.kind().cause() == Cause::Unsupported);
    if failed > 0 && only_refusals && changed + already_right == 0 {
        Outcome::Unsupported
    } else if !is_complete && (failed == 0 || job.control.is_interrupted()) {
        stop_reason(&job.control)
    } else if failed > 0 {
        Outcome::Failed
    } else if wrong > 0 {
        if is_read_only { Outcome::ReadOnly } else { Outcome::Wrong }
    } else if changed > 0 {
        Outcome::Labelled
    } else {
        Outcome::AlreadyRight
    }
}

pub(crate) fn stop_reason(control: &Control) -> Outcome {
    if control.is_cancelled() { Outcome::Cancelled } else { Outcome::TimedOut }
}
