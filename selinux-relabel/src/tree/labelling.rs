//! Carries out the walks and the writes of the top that a run's [phases](super::phases) call for,
//! from the start or from a checkpoint.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::checkpoint::{Resume, Unfinished};
use super::job::Job;
use super::phases::{Observed, Phase, Phases, Scope, TopWas};
use super::run::Run;
use super::supervisor::{Timer, Walks};
use super::visitor::Labeller;
use crate::fs::cache_file::CacheFile;
use crate::fs::clock::{self, Moment};
use crate::fs::mutex::locked;
use crate::fs::walk::{Place, Stopped, WorkLeft};
use crate::{Interruption, Outcome, Relabel, Result};

/// A tree with up to this many entries is walked again in full if it changes during the run. The
/// volumes that kubelet writes are all this small.
const SMALL_TREE: u64 = 4096;
/// Timestamps advance only with the kernel's tick, so two changes this close together may have the
/// same one.
const CLOCK_TICK: Moment = 10_000_000;
/// The most work that a run loses if it is killed.
const SAVE_EVERY: Duration = Duration::from_secs(1);

struct Labelling<'a> {
    job: &'a Arc<Job>,
    walks: Walks<'a>,
    phases: Phases,
    resume: Resume<'a>,
    saving: Timer,
    /// How many labels had been changed when the latest walk began.
    changed_before: u64,
    /// The walk to go on with: that of an earlier attempt, or one that has just been stopped.
    unfinished: Option<Unfinished>,
}

/// Judges the top, and the label that is supposed to be beneath it.
pub(super) fn check_top(run: &mut Run<'_>, job: &Job) -> Outcome {
    job.check_top();
    if let Some(supposed) = &run.options.supposed
        && let Some(mismatch) = job.mismatch(Some(supposed))
    {
        job.mismatched(mismatch, Place::TOP, Some(supposed));
    }
    job.conclude(None, &mut run.report)
}

/// Reads the tree's labels and counts the wrong ones. It writes nothing.
pub(super) fn check(run: &mut Run<'_>, job: &Arc<Job>) -> Result<Outcome> {
    // A top can look marked by chance, so a mark on a label that will do is wrong only if something
    // beneath it is.
    let is_in_doubt = job.has_marked() && job.mismatch(job.found.as_ref()).is_none();
    if !is_in_doubt {
        job.check_top();
    }
    if run.applies() && job.counts().wrong > 0 {
        return Ok(job.conclude(None, &mut run.report));
    }
    let walked = Labelling::new(run.options, job, TopWas::Exact)?.walk_phase();
    if is_in_doubt && walked.is_ok() && job.counts().wrong == 0 {
        locked(&job.totals).counts.already_right += 1;
    } else if is_in_doubt {
        job.check_top();
    }
    Ok(job.conclude(walked.err(), &mut run.report))
}

pub(super) fn apply(
    run: &mut Run<'_>,
    job: &Arc<Job>,
    saved: Option<CacheFile>,
) -> Result<Outcome> {
    let mut labelling = Labelling::new(run.options, job, job.top_was())?;
    if labelling.walks.has_contents()
        && let Some((phases, walk)) = saved.and_then(|saved| labelling.resume.load(saved))
    {
        (labelling.phases, labelling.unfinished) = (phases, Some(walk));
    } else if job.top_was() == TopWas::Exact {
        locked(&job.totals).counts.already_right += 1;
        labelling.phases.is_only_recheck =
            run.options.only_rechecks || job.recorded.get().is_some_and(|it| it.found_all_right);
    }
    Ok(job.conclude(labelling.go_through_the_phases().err(), &mut run.report))
}

impl<'a> Labelling<'a> {
    fn new(options: &'a Relabel, job: &'a Arc<Job>, top_was: TopWas) -> Result<Self> {
        let (walks, resume) = (Walks::new(options, job)?, Resume::new(job));
        let (phases, saving) = (Phases::new(top_was), Timer::every(SAVE_EVERY));
        Ok(Self { job, walks, phases, resume, saving, changed_before: 0, unfinished: None })
    }

    fn go_through_the_phases(&mut self) -> Result<(), Interruption> {
        let job = self.job;
        loop {
            let Phases { phase, top_was, .. } = self.phases;
            let succeeded = match phase {
                Phase::Contents => self.label_beneath_the_top()?,
                Phase::LateEntries => {
                    // The top is marked even if no entry needed a write, since what is made from
                    // now on must inherit the right label.
                    if top_was == TopWas::Wrong && self.walks.has_contents() {
                        job.mark();
                    }
                    self.label_beneath_the_top()?
                }
                Phase::Top => {
                    self.resume.save_before_the_top(&self.phases);
                    let is_written = job.label_top(&job.wanted);
                    let is_a_change = is_written && top_was != TopWas::Marked;
                    locked(&job.totals).counts.changed += u64::from(is_a_change);
                    is_written
                }
                Phase::AfterTop => {
                    // The top keeps the label that it has just got, unless an entry fails.
                    job.mark_with(|| None);
                    self.label_beneath_the_top()?
                }
                Phase::Mark => {
                    let is_written = job.wanted.mark().is_some_and(|mark| job.label_top(&mark));
                    let changed = &mut locked(&job.totals).counts.changed;
                    *changed = changed.saturating_sub(is_written.into());
                    is_written
                }
                Phase::Done => {
                    self.resume.discard();
                    return Ok(());
                }
            };
            self.phases.top_was = match top_was {
                TopWas::Exact if job.has_marked() => TopWas::Marked,
                TopWas::OfAnotherUser if job.has_marked() => TopWas::Wrong,
                as_before => as_before,
            };
            self.phases.advance(succeeded);
        }
    }

    /// Does the walks of a phase that labels entries, and returns whether none has failed.
    fn label_beneath_the_top(&mut self) -> Result<bool, Interruption> {
        let (job, walked) = (self.job, self.walk_phase());
        let has_failed = job.counts().failed > 0;
        let (Err(stopped), Some(walk)) = (walked, self.unfinished.take()) else {
            return Ok(!has_failed);
        };
        // After a failure that a retry would not meet again, the run ends as failed.
        if has_failed && !self.phases.meets_failures_again(walk.scope) {
            return Ok(false);
        }
        // A run that halted itself met a failure that the next attempt would meet too, so only one
        // that the caller stopped keeps a checkpoint.
        let can_continue = if job.control.is_interrupted() {
            self.resume.save_at_the_end(&self.phases, walk)
        } else {
            self.resume.discard();
            false
        };
        let has_advanced = job.counts().changed > 0
            || (can_continue && job.control.visits() > 0 && self.resume.is_half_changed());
        let false_starts = self.resume.false_starts();
        Err(Interruption { can_continue, has_advanced, false_starts, ..stopped })
    }

    /// Does the walks of the present phase. A walk in which an entry fails is the last.
    fn walk_phase(&mut self) -> Result<(), Interruption> {
        if let Some(walk) = self.unfinished.take() {
            self.walk(walk, true)?;
        }
        while self.walks.has_contents()
            && self.job.counts().failed == 0
            && let Some(walk) = self.next_walk()
        {
            self.walk(walk, false)?;
        }
        Ok(())
    }

    fn walk(&mut self, walk: Unfinished, is_continued: bool) -> Result<(), Interruption> {
        let Self { job, walks, phases, resume, saving, .. } = self;
        let Unfinished { scope, sought, left } = walk;
        if scope != Scope::First {
            job.may_write_unread.store(false, Relaxed);
        }
        let unfinished = |left| Unfinished { scope, sought: sought.clone(), left };
        let (sought, samples) = (sought.clone(), AtomicU32::new(0));
        let labeller = Labeller { job: Arc::clone(job), scope, sought, is_continued, samples };
        let mut visits = job.control.visits();
        let on_report = |left: &dyn Fn() -> WorkLeft| {
            let has_moved = mem::replace(&mut visits, job.control.visits()) < visits;
            if has_moved
                && resume.is_half_changed()
                && let Some(lock) = &job.lock
            {
                lock.advance();
            }
            if saving.is_due() {
                resume.save_during_a_walk(phases, || unfinished(left()));
            }
        };
        let walked = walks.walk(scope.stage(), left, labeller, on_report);
        let Err(Stopped { left, is_stuck }) = walked else { return Ok(()) };
        self.unfinished = Some(unfinished(left));
        Err(Interruption { stage: scope.stage(), is_stuck, ..Interruption::default() })
    }

    fn next_walk(&mut self) -> Option<Unfinished> {
        let modified = self.modified();
        let mut totals = locked(&self.job.totals);
        let (counts, mut sought) = (totals.counts, mem::take(&mut totals.losses));
        drop(totals);
        let scope = self.phases.next_walk(&Observed {
            is_small: counts.total() <= SMALL_TREE,
            modified,
            is_just_modified: modified
                .is_some_and(|at| (clock::latest_now() - at).abs() <= CLOCK_TICK),
            has_changed_any: mem::replace(&mut self.changed_before, counts.changed)
                < counts.changed,
            has_lost_any: sought.has_any,
            has_lost_unvisited: sought.unvisited() > 0,
        });
        if matches!(scope, None | Some(Scope::Recheck)) {
            self.job.give_up_on(&mem::take(&mut sought), self.phases.top_was == TopWas::Wrong);
        }
        if self.job.counts().failed > 0 {
            return None;
        }
        Some(Unfinished { scope: scope?, sought, left: WorkLeft::whole() })
    }

    /// The top's modification time, which moves when an entry is added to it, removed or renamed.
    /// Writing a label does not move it.
    fn modified(&self) -> Option<Moment> {
        let stat = self.job.top.stat().ok()?;
        Some(Moment::from(stat.st_mtime) * 1_000_000_000 + Moment::from(stat.st_mtime_nsec))
    }
}
