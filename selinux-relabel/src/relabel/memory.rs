//! What one attempt takes over from those before it, and hands on to the next.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use super::checkpoint::{Checkpoint, Slot, Subject, Unfinished};
use super::course::{Course, Scope};
use super::history::{self, Attempt, History, Moment};
use super::job::Job;
use crate::mount::stable_hash;
use crate::walk::{Frontier, lock};
use crate::{Label, sys};

/// Stands for the error of a clock that could not be compared, so that its times prove nothing.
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
    /// Remembers nothing.
    pub fn new(job: &'a Job) -> Self {
        let (earlier, began) = (History::new(), history::latest_now());
        Self { job, place: None, earlier, began, false_starts: 0, is_continued: false }
    }

    /// Keeps checkpoints in `slot` from now on, and takes up the one there if it fits.
    pub fn recall(&mut self, slot: Slot) -> Option<(Course, Unfinished)> {
        let (job, subject) = (self.job, subject(self.job)?);
        let found = slot.load();
        self.place = Some((slot, subject.clone()));
        let Checkpoint { mut course, mut walk, .. } = match found? {
            found if found.subject == subject => {
                self.false_starts = found.false_starts;
                self.earlier = found.history.clone();
                self.is_continued = true;
                job.may_write_unread.store(found.may_write_unread, Relaxed);
                let mut ledger = lock(&job.ledger);
                ledger.counts.already_right = found.history.changed + found.history.found_right;
                ledger.losses = found.losses.clone();
                found
            }
            unfit => {
                self.false_starts =
                    if unfit.reached_by == reached_by(job) { unfit.false_starts + 1 } else { 0 };
                self.forget();
                return None;
            }
        };
        if course.resume(walk.scope) {
            walk.left = Frontier::whole();
        }
        Some((course, walk))
    }

    /// Starts from the caller's word instead of a checkpoint.
    pub fn assume(&mut self, earlier: History) {
        self.earlier = earlier;
    }

    pub fn is_continued(&self) -> bool {
        self.is_continued
    }

    pub fn false_starts(&self) -> u32 {
        if self.is_continued { 0 } else { self.false_starts }
    }

    /// Whether this attempt or an earlier one has begun to change the tree.
    pub fn is_half_changed(&self) -> bool {
        self.earlier.changed + self.job.counts().changed > 0
            || self.job.found.as_ref().is_some_and(Label::is_parked)
    }

    /// All attempts, if this one writes until `end`.
    pub fn history(&self, end: Moment) -> History {
        let ledger = lock(&self.job.ledger);
        let (counts, taken_over) = (ledger.counts, self.earlier.changed + self.earlier.found_right);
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

    /// Saves a checkpoint in case the run is killed, and so writes beyond it.
    pub fn save_in_passing(&self, course: &Course, walk: impl FnOnce() -> Unfinished) {
        self.save(course, walk, false);
    }

    /// Returns whether it worked.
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
        let Some((slot, subject)) = &self.place else { return false };
        // The walk comes first, so that whatever it has left behind is in the ledger.
        let (walk, history) = (walk(), self.history(history::earliest_now()));
        let ledger = lock(&self.job.ledger);
        // Only the first walk is followed by a recheck that would meet the failure again.
        if ledger.counts.failed > 0 && walk.scope != Scope::First {
            return false;
        }
        let checkpoint = Checkpoint {
            subject: Subject {
                top_label: ledger.top.as_ref().map(Label::to_string),
                ..subject.clone()
            },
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

fn subject(job: &Job) -> Option<Subject> {
    let times = sys::times(job.top.address(&mut Vec::new()), false).ok()?;
    let mut mounts = job.top.nested_mounts().unwrap_or_default();
    mounts.sort();
    Some(Subject {
        wanted: job.wanted.to_string(),
        left_out: stable_hash(format!("{:?} {mounts:?}", job.excludes).as_bytes()),
        top: (times.inode, times.born),
        top_label: job.found.as_ref().map(Label::to_string),
    })
}

fn reached_by(job: &Job) -> u64 {
    stable_hash(job.top.resolved.as_os_str().as_bytes())
}
