//! What one attempt at a tree takes over from the interrupted attempts before it, and hands on to
//! the next, in a [checkpoint](super::checkpoint) or a [`Receipt`].

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use super::Receipt;
use super::checkpoint::{Checkpoint, Slot, Subject, Unfinished};
use super::course::{Course, Scope};
use super::history::{self, Attempt, History, Moment};
use super::job::Job;
use super::top::OpenTop;
use crate::exclude::Excludes;
use crate::mount::stable_hash;
use crate::walk::{Frontier, lock};
use crate::{Label, sys};

/// The clock error to assume if the filesystem's clock could not be compared with ours. It is so
/// large that no timestamp is trusted.
const UNKNOWN_CLOCK_ERROR: Moment = i64::MAX as Moment;

pub(super) struct Memory<'a> {
    job: &'a Job,
    /// `None` if the run keeps no checkpoint.
    place: Option<(Slot, Subject)>,
    earlier: History,
    began: Moment,
    false_starts: u32,
    is_continued: bool,
}

impl<'a> Memory<'a> {
    /// A memory with no earlier attempts, which keeps no checkpoint until [`Self::recall`].
    pub fn new(job: &'a Job) -> Self {
        let (earlier, began) = (History::new(), history::latest_now());
        Self { job, place: None, earlier, began, false_starts: 0, is_continued: false }
    }

    /// Keeps checkpoints in `slot` from now on. If the slot holds a checkpoint for the same
    /// [`Subject`], this takes it over, and returns the course and the walk to continue.
    pub fn recall(&mut self, slot: Slot) -> Option<(Course, Unfinished)> {
        let (job, subject) = (
            self.job,
            subject(&self.job.top, self.job.found.as_ref(), &self.job.wanted, &self.job.excludes)?,
        );
        let found = slot.load();
        self.place = Some((slot, subject.clone()));
        let Checkpoint { mut course, mut walk, .. } = match found? {
            found if found.subject == subject => {
                (self.false_starts, self.is_continued) = (found.false_starts, true);
                self.take_over(&found.history);
                job.may_write_unread.store(found.may_write_unread, Relaxed);
                lock(&job.ledger).losses = found.losses.clone();
                found
            }
            unfit => {
                self.false_starts =
                    if unfit.reached_by == reached_by(job) { unfit.false_starts + 1 } else { 0 };
                self.forget();
                return None;
            }
        };
        if course.resume(walk.scope, job.control.has_deadline()) {
            walk.left = Frontier::whole();
        }
        Some((course, walk))
    }

    /// Takes over the history of a finished run, if its receipt is for the same [`Subject`].
    /// Returns whether it is.
    pub fn accept(&mut self, receipt: &Receipt) -> bool {
        let fits = self.place.as_ref().is_some_and(|(_, subject)| *subject == receipt.subject);
        if fits {
            self.take_over(&receipt.history);
        }
        fits
    }

    fn take_over(&mut self, earlier: &History) {
        self.earlier = earlier.clone();
        lock(&self.job.ledger).counts.already_right = earlier.entries();
    }

    /// The receipt for a run that has ended without a failure.
    pub fn receipt(&self) -> Option<Receipt> {
        Some(Receipt {
            subject: self.subject_now()?,
            history: self.history(history::earliest_now()),
        })
    }

    fn subject_now(&self) -> Option<Subject> {
        let top_label = lock(&self.job.ledger).top.as_ref().map(Label::to_string);
        Some(Subject { top_label, ..self.place.as_ref()?.1.clone() })
    }

    pub fn false_starts(&self) -> u32 {
        if self.is_continued { 0 } else { self.false_starts }
    }

    /// Whether this attempt or an unfinished one before it has begun to change the tree.
    pub fn is_half_changed(&self) -> bool {
        (self.is_continued && self.earlier.changed > 0)
            || self.job.counts().changed > 0
            || self.job.found.as_ref().is_some_and(Label::is_unfinished)
    }

    /// The history of all attempts, including this one up to `end`.
    pub fn history(&self, end: Moment) -> History {
        let ledger = lock(&self.job.ledger);
        let (counts, taken_over) = (ledger.counts, self.earlier.entries());
        let unmeasured = if counts.changed > 1 { UNKNOWN_CLOCK_ERROR } else { 0 };
        let attempt = Attempt {
            began: self.began,
            changed: counts.changed,
            found_right: counts.already_right - taken_over,
            has_failed: counts.failed > 0,
            clock_error: ledger.clock_error.unwrap_or(unmeasured),
        };
        self.earlier.and(&attempt, end)
    }

    /// Saves a checkpoint during a walk, in case the run is killed. The run goes on writing labels
    /// that the checkpoint does not know of, so the next attempt is told to read each one first.
    pub fn save_in_passing(&self, course: &Course, walk: impl FnOnce() -> Unfinished) {
        self.save(course, walk, false);
    }

    /// Saves the checkpoint of a run that has stopped, and returns whether that worked.
    pub fn save_at_the_end(&self, course: &Course, walk: Unfinished) -> bool {
        self.place.iter().for_each(|(slot, _)| slot.prune_others());
        self.save(course, || walk, self.job.may_write_unread.load(Relaxed))
    }

    pub fn forget(&self) {
        self.place.iter().for_each(|(slot, _)| slot.clear());
    }

    fn save(
        &self,
        course: &Course,
        walk: impl FnOnce() -> Unfinished,
        may_write_unread: bool,
    ) -> bool {
        let Some(((slot, _), subject)) = self.place.as_ref().zip(self.subject_now()) else {
            return false;
        };
        // What is left of the walk is taken first, so that the ledger, which is read afterwards,
        // covers every entry that the walk has passed.
        let (walk, history) = (walk(), self.history(history::earliest_now()));
        let ledger = lock(&self.job.ledger);
        // A checkpoint holds no failures. After the first walk a recheck would meet them again, but
        // after a later walk they could be forgotten.
        if ledger.counts.failed > 0 && walk.scope != Scope::First {
            return false;
        }
        let checkpoint = Checkpoint {
            subject,
            reached_by: reached_by(self.job),
            false_starts: self.false_starts,
            course: course.clone(),
            history,
            walk,
            losses: ledger.losses.clone(),
            may_write_unread,
        };
        drop(ledger);
        slot.save(&checkpoint).inspect_err(|error| tracing::debug!(%error, "no checkpoint")).is_ok()
    }
}

pub(super) fn subject(
    top: &OpenTop,
    found: Option<&Label>,
    wanted: &Label,
    excludes: &Excludes,
) -> Option<Subject> {
    let times = sys::times(top.address(&mut Vec::new()), false).ok()?;
    Some(subject_of(times, top, found, wanted, excludes))
}

/// Like [`subject`], for a caller that already has the top's `times`.
pub(super) fn subject_of(
    times: sys::Times,
    top: &OpenTop,
    found: Option<&Label>,
    wanted: &Label,
    excludes: &Excludes,
) -> Subject {
    let mut mounts = top.nested_mounts().unwrap_or_default();
    mounts.sort();
    Subject {
        wanted: wanted.to_string(),
        left_out: stable_hash(format!("{excludes:?} {mounts:?}").as_bytes()),
        top: (times.inode, times.born),
        top_label: found.map(Label::to_string),
    }
}

fn reached_by(job: &Job) -> u64 {
    stable_hash(job.top.resolved.as_os_str().as_bytes())
}
