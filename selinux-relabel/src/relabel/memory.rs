//! What one attempt at a tree takes over from the interrupted attempts before it, and hands on to
//! the next, in a [checkpoint](super::checkpoint).

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use super::checkpoint::{Checkpoint, Slot, Subject, Unfinished};
use super::course::Course;
use super::job::Job;
use super::top::OpenTop;
use crate::exclude::Excludes;
use crate::mount::stable_hash;
use crate::walk::{Frontier, lock};
use crate::{Label, sys};

pub(super) struct Memory<'a> {
    job: &'a Job,
    /// `None` if the run keeps no checkpoint.
    place: Option<(Slot, Subject)>,
    /// How many entries the earlier attempts have labelled.
    changed_earlier: u64,
    false_starts: u32,
    is_continued: bool,
}

impl<'a> Memory<'a> {
    /// A memory with no earlier attempts, which keeps no checkpoint until [`Self::recall`].
    pub fn new(job: &'a Job) -> Self {
        Self { job, place: None, changed_earlier: 0, false_starts: 0, is_continued: false }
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
                self.changed_earlier = found.changed;
                lock(&job.ledger).counts.already_right = found.changed + found.found_right;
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

    pub fn false_starts(&self) -> u32 {
        if self.is_continued { 0 } else { self.false_starts }
    }

    /// Whether this attempt or an unfinished one before it has begun to change the tree.
    pub fn is_half_changed(&self) -> bool {
        self.changed_earlier > 0
            || self.job.counts().changed > 0
            || self.job.found.as_ref().is_some_and(Label::is_unfinished)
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
        let Some((slot, subject)) = &self.place else { return false };
        // What is left of the walk is taken first, so that the ledger, which is read afterwards,
        // covers every entry that the walk has passed.
        let walk = walk();
        let ledger = lock(&self.job.ledger);
        if ledger.counts.failed > 0 && !course.meets_failures_again(walk.scope) {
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
            changed: self.changed_earlier + ledger.counts.changed,
            found_right: ledger.counts.already_right - self.changed_earlier,
            walk,
            losses: ledger.losses.clone(),
            may_write_unread,
        };
        drop(ledger);
        slot.save(&checkpoint).inspect_err(|error| tracing::debug!(%error, "no checkpoint")).is_ok()
    }
}

fn subject(
    top: &OpenTop,
    found: Option<&Label>,
    wanted: &Label,
    excludes: &Excludes,
) -> Option<Subject> {
    // Without `statx` there is no telling one top from another, so no checkpoint is kept.
    let times = sys::identity(top.address(&mut Vec::new())).ok().filter(|top| top.inode != 0)?;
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
