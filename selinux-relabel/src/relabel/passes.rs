//! Takes a run along its [course](super::course), from the start or from a checkpoint.

use std::sync::Arc;

use super::checkpoint::{Slot, Unfinished};
use super::course::{Course, Phase, TopWas};
use super::job::{Job, Write};
use super::run::Accepts;
use super::sweeper::{Sweeper, Swept};
use super::{Relabel, record};
use crate::walk::{Place, lock};
use crate::{Interruption, Report, Result};

pub(super) enum Ending {
    /// The run got to the end, with or without failures.
    Complete,
    Interrupted(Interruption),
    /// The caller did not accept the tree's hard links, so nothing was written.
    Declined,
}

pub(super) fn check_top(job: &Job) -> Ending {
    match job.mismatch(job.found.as_ref()) {
        None => lock(&job.ledger).counts.already_right += 1,
        Some(mismatch) => job.mismatched(mismatch, Place::TOP, job.found.as_ref()),
    }
    Ending::Complete
}

/// Reads the tree's labels and counts the wrong ones. It writes nothing.
pub(super) fn check(
    options: &Relabel,
    job: &Arc<Job>,
    only_if_top_is_right: bool,
) -> Result<Ending> {
    let after_the_top = check_top(job);
    if only_if_top_is_right && job.counts().wrong > 0 {
        return Ok(after_the_top);
    }
    Ok(match Sweeper::new(options, job)?.sweep(&mut Course::new(TopWas::Exact), None) {
        Swept::Clean | Swept::Failed => Ending::Complete,
        Swept::Stopped { walk, is_stuck } => Ending::Interrupted(Interruption {
            stage: walk.scope.stage(),
            is_stuck,
            ..Interruption::default()
        }),
    })
}

/// Counts what [`apply`] would change as wrong.
pub(super) fn dry_run(
    options: &Relabel,
    job: &Arc<Job>,
    accepts: Accepts<'_>,
    report: &mut Report,
) -> Result<Ending> {
    let ending = record::preview(options, job, accepts, report)?;
    if top_was(job) == TopWas::OfAnotherUser {
        let counts = &mut lock(&job.ledger).counts;
        (counts.already_right, counts.wrong) =
            (counts.already_right.saturating_sub(1), counts.wrong + 1);
    }
    Ok(ending)
}

/// Labels the tree.
pub(super) fn apply(options: &Relabel, job: &Arc<Job>, slot: Option<Slot>) -> Result<Ending> {
    let mut sweeper = Sweeper::new(options, job)?;
    let recalled = slot.filter(|_| sweeper.has_contents()).and_then(|s| sweeper.memory.recall(s));
    let (mut course, mut interrupted) = match recalled {
        Some((course, walk)) => (course, Some(walk)),
        None => (set_out(options, job), None),
    };
    loop {
        // The last look follows the top's write, and takes that back only if an entry fails.
        if course.phase == Phase::LastLook {
            job.mark_with(|| None);
        }
        let succeeded = match course.phase {
            Phase::Contents | Phase::LateEntries | Phase::LastLook => {
                match sweeper.sweep(&mut course, interrupted.take()) {
                    Swept::Clean => true,
                    Swept::Failed => false,
                    // No retry could succeed, or would know of the failure.
                    Swept::Stopped { walk, .. }
                        if !course.meets_failures_again(walk.scope) && job.counts().failed > 0 =>
                    {
                        false
                    }
                    Swept::Stopped { walk, is_stuck } => {
                        return Ok(Ending::Interrupted(break_off(
                            job, &sweeper, &course, walk, is_stuck,
                        )));
                    }
                }
            }
            Phase::Top => {
                let is_written = job.write_to_top(Write::Top);
                let is_a_change = is_written && course.top_was != TopWas::Marked;
                lock(&job.ledger).counts.changed += u64::from(is_a_change);
                is_written
            }
            Phase::Mark => {
                let is_written =
                    job.mark().is_some_and(|mark| job.write_to_top(Write::Mark(&mark)));
                let changed = &mut lock(&job.ledger).counts.changed;
                *changed = changed.saturating_sub(is_written.into());
                is_written
            }
            Phase::Done => {
                sweeper.memory.forget();
                return Ok(Ending::Complete);
            }
        };
        course.top_was = match course.top_was {
            TopWas::Exact if job.has_marked() => TopWas::Marked,
            TopWas::OfAnotherUser if job.has_marked() => TopWas::Wrong,
            as_before => as_before,
        };
        course.advance(succeeded);
    }
}

fn top_was(job: &Job) -> TopWas {
    match &job.found {
        Some(found) if *found == job.wanted => TopWas::Exact,
        Some(found) if found.is_equivalent(&job.wanted) => TopWas::OfAnotherUser,
        _ => TopWas::Wrong,
    }
}

fn set_out(options: &Relabel, job: &Job) -> Course {
    let top = top_was(job);
    let was_right =
        options.only_rechecks || job.recorded.get().is_some_and(|it| it.found_all_right);
    lock(&job.ledger).counts.already_right += u64::from(top == TopWas::Exact);
    let mut course = Course::new(top);
    course.is_only_recheck = was_right && top == TopWas::Exact;
    course
}

fn break_off(
    job: &Job,
    Sweeper { memory, .. }: &Sweeper<'_>,
    course: &Course,
    walk: Unfinished,
    is_stuck: bool,
) -> Interruption {
    let stage = walk.scope.stage();
    // A run that halted itself met a failure that the next attempt would meet too, so only one that
    // the caller stopped keeps a checkpoint.
    let can_continue = job.control.is_interrupted() && memory.save_at_the_end(course, walk);
    if !job.control.is_interrupted() {
        memory.forget();
    }
    let has_advanced = job.counts().changed > 0
        || (can_continue && job.control.visits() > 0 && memory.is_half_changed());
    Interruption {
        stage,
        can_continue,
        has_advanced,
        false_starts: memory.false_starts(),
        is_stuck,
    }
}
