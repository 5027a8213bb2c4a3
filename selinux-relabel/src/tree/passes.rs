//! Takes a run through its [phases](super::phases), from the start or from a checkpoint.

use std::sync::Arc;

use super::ending::Ending;
use super::job::{Job, Write};
use super::phase_walker::{PhaseWalker, StoppedWalk};
use super::phases::{Phase, Phases, TopWas};
use super::relabel::Accepts;
use super::resume::Resume;
use super::survey;
use crate::fs::cache_file::CacheFile;
use crate::fs::mutex::locked;
use crate::fs::walk::Place;
use crate::{Interruption, Relabel, Report, Result};

/// Judges the top, and the label that is supposed to be beneath it.
pub(super) fn check_top(options: &Relabel, job: &Job) -> Ending {
    job.check_top();
    if let Some(supposed) = &options.supposed
        && let Some(mismatch) = job.mismatch(Some(supposed))
    {
        job.mismatched(mismatch, Place::TOP, Some(supposed));
    }
    Ending::Complete
}

/// Reads the tree's labels and counts the wrong ones. It writes nothing.
pub(super) fn check(
    options: &Relabel,
    job: &Arc<Job>,
    only_if_top_is_right: bool,
) -> Result<Ending> {
    // A top can look marked by chance, so a mark on a label that will do is wrong only if something
    // beneath it is.
    let is_in_doubt = job.has_marked() && job.mismatch(job.found.as_ref()).is_none();
    if !is_in_doubt {
        job.check_top();
    }
    if only_if_top_is_right && job.counts().wrong > 0 {
        return Ok(Ending::Complete);
    }
    let walked = PhaseWalker::new(options, job)?.walk_phase(&mut Phases::new(TopWas::Exact), None);
    if is_in_doubt && walked.is_ok() && job.counts().wrong == 0 {
        locked(&job.totals).counts.already_right += 1;
    } else if is_in_doubt {
        job.check_top();
    }
    Ok(walked.map_or_else(
        |stopped| {
            let (walk, is_stuck) = *stopped;
            Ending::Interrupted(Interruption {
                stage: walk.scope.stage(),
                is_stuck,
                ..Interruption::default()
            })
        },
        |()| Ending::Complete,
    ))
}

/// Counts what [`apply`] would change as wrong.
pub(super) fn dry_run(
    options: &Relabel,
    job: &Arc<Job>,
    accepts: Accepts<'_>,
    report: &mut Report,
) -> Result<Ending> {
    let ending = survey::preview(options, job, accepts, report)?;
    if top_was(job) == TopWas::OfAnotherUser {
        let counts = &mut locked(&job.totals).counts;
        (counts.already_right, counts.wrong) =
            (counts.already_right.saturating_sub(1), counts.wrong + 1);
    }
    Ok(ending)
}

/// Labels the tree.
pub(super) fn apply(options: &Relabel, job: &Arc<Job>, saved: Option<CacheFile>) -> Result<Ending> {
    let mut walker = PhaseWalker::new(options, job)?;
    let loaded = saved.filter(|_| walker.walks.has_contents()).and_then(|s| walker.resume.load(s));
    let (mut phases, mut interrupted) = match loaded {
        Some((phases, walk)) => (phases, Some(walk)),
        None => (first_phases(options, job), None),
    };
    loop {
        match phases.phase {
            // Even if no entry needed a write, since what is made from now on must inherit the
            // right label.
            Phase::LateEntries
                if phases.top_was == TopWas::Wrong && walker.walks.has_contents() =>
            {
                job.mark();
            }
            // This phase follows the top's write, and takes that back only if an entry fails.
            Phase::AfterTop => _ = job.mark_with(|| None),
            _ => {}
        }
        let succeeded = match phases.phase {
            Phase::Contents | Phase::LateEntries | Phase::AfterTop => {
                let attempt = walker.walk_phase(&mut phases, interrupted.take());
                let has_failed = job.counts().failed > 0;
                // After a failure that a retry would not meet again, the run ends as failed.
                if let Err(stopped) = attempt
                    && (!has_failed || phases.meets_failures_again(stopped.0.scope))
                {
                    return Ok(Ending::Interrupted(interrupt(
                        job,
                        &walker.resume,
                        &phases,
                        *stopped,
                    )));
                }
                !has_failed
            }
            Phase::Top => {
                walker.resume.save_before_the_top(&phases);
                let is_written = job.write_to_top(Write::Top);
                let is_a_change = is_written && phases.top_was != TopWas::Marked;
                locked(&job.totals).counts.changed += u64::from(is_a_change);
                is_written
            }
            Phase::Mark => {
                let is_written =
                    job.wanted.mark().is_some_and(|mark| job.write_to_top(Write::Mark(&mark)));
                let changed = &mut locked(&job.totals).counts.changed;
                *changed = changed.saturating_sub(is_written.into());
                is_written
            }
            Phase::Done => {
                walker.resume.discard();
                return Ok(Ending::Complete);
            }
        };
        phases.top_was = match phases.top_was {
            TopWas::Exact if job.has_marked() => TopWas::Marked,
            TopWas::OfAnotherUser if job.has_marked() => TopWas::Wrong,
            as_before => as_before,
        };
        phases.advance(succeeded);
    }
}

fn top_was(job: &Job) -> TopWas {
    match &job.found {
        Some(found) if *found == job.wanted => TopWas::Exact,
        Some(found) if found.is_finished_for(&job.wanted) => TopWas::OfAnotherUser,
        _ => TopWas::Wrong,
    }
}

fn first_phases(options: &Relabel, job: &Job) -> Phases {
    let top = top_was(job);
    let was_right =
        options.only_rechecks || job.recorded.get().is_some_and(|it| it.found_all_right);
    locked(&job.totals).counts.already_right += u64::from(top == TopWas::Exact);
    let mut phases = Phases::new(top);
    phases.is_only_recheck = was_right && top == TopWas::Exact;
    phases
}

fn interrupt(
    job: &Job,
    resume: &Resume<'_>,
    phases: &Phases,
    (walk, is_stuck): StoppedWalk,
) -> Interruption {
    let stage = walk.scope.stage();
    // A run that halted itself met a failure that the next attempt would meet too, so only one that
    // the caller stopped keeps a checkpoint.
    let can_continue = job.control.is_interrupted() && resume.save_at_the_end(phases, walk);
    if !job.control.is_interrupted() {
        resume.discard();
    }
    let has_advanced = job.counts().changed > 0
        || (can_continue && job.control.visits() > 0 && resume.is_half_changed());
    Interruption {
        stage,
        can_continue,
        has_advanced,
        false_starts: resume.false_starts(),
        is_stuck,
    }
}
