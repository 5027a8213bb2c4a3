//! What an interrupted run leaves for the next, in a file for each tree.
//!
//! A checkpoint only saves work. It is ignored if it is damaged, old, of another version, or made
//! for another label or tree. The work that it claims is done gets [rechecked](Scope::Recheck).

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};

use super::job::Job;
use super::losses::Losses;
use super::phases::{Phase, Phases, Scope};
use super::top::OpenTop;
use crate::fs::cache_file::CacheFile;
use crate::fs::mutex::locked;
use crate::fs::sealed::stable_hash;
use crate::fs::sys::Times;
use crate::fs::walk::WorkLeft;
use crate::{Label, Relabel, Result};

const DIRECTORY: &str = "checkpoints";
const HEADER: &[u8] = b"selinux-relabel checkpoint 4\n";
const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) struct Checkpoint {
    pub subject: RunIdentity,
    /// A hash of the path by which the run reached the tree. Each pod has its own path to a volume.
    reached_by: u64,
    /// See [`Interruption::false_starts`](crate::Interruption::false_starts).
    false_starts: u32,
    pub phases: Phases,
    /// How many entries the attempts so far have labelled, and how many they have found right.
    changed: u64,
    found_right: u64,
    walk: Unfinished,
    losses: Losses,
    may_write_unread: bool,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) struct Unfinished {
    pub scope: Scope,
    pub sought: Losses,
    pub left: WorkLeft,
}

impl Checkpoint {
    /// Where one tree's checkpoint is kept. Only the run that has the lock may write there. An undo
    /// keeps its place in the same file, so a run and an undo each replace what the other has left.
    pub fn file(options: &Relabel, top: &OpenTop) -> Result<CacheFile> {
        let directory = options.state_directory().join(DIRECTORY);
        Ok(CacheFile::new(&directory, top.lock_key()?.hash(), LIFETIME))
    }

    pub fn load(file: &CacheFile) -> Option<Self> {
        file.get(HEADER).filter(|found: &Self| found.walk.left.is_well_formed())
    }
}

/// What must be the same for a run to continue another. A record stores this too.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct RunIdentity {
    pub wanted: String,
    /// A hash of the patterns and the mounts that hide entries.
    pub left_out: u64,
    /// The top's inode number and time of birth.
    pub top: (u64, i128),
    pub top_label: Option<String>,
}

impl RunIdentity {
    pub fn new(job: &Job, top: Times) -> Self {
        let mut mounts = job.top.nested_mounts().unwrap_or_default();
        mounts.sort();
        Self {
            wanted: job.wanted.to_string(),
            left_out: stable_hash(format!("{:?} {mounts:?}", job.excludes).as_bytes()),
            top: (top.inode, top.born),
            top_label: job.found.as_ref().map(Label::to_string),
        }
    }
}

/// What one attempt takes over from the interrupted attempts before it, and hands on to the next.
pub(crate) struct Resume<'a> {
    job: &'a Job,
    /// `None` if the run keeps no checkpoint.
    place: Option<(CacheFile, RunIdentity)>,
    /// How many entries the earlier attempts have labelled.
    changed_earlier: u64,
    false_starts: u32,
    is_continued: bool,
}

impl<'a> Resume<'a> {
    /// Knows of no earlier attempt, and keeps no checkpoint until [`Self::load`].
    pub fn new(job: &'a Job) -> Self {
        Self { job, place: None, changed_earlier: 0, false_starts: 0, is_continued: false }
    }

    /// Keeps checkpoints in `saved` from now on. If that holds a checkpoint for the same
    /// [`RunIdentity`], this takes it over, and returns the phases and the walk to continue.
    pub fn load(&mut self, saved: CacheFile) -> Option<(Phases, Unfinished)> {
        let job = self.job;
        // Without `statx` there is no telling one top from another, so no checkpoint is kept.
        let top = job.top.identity().ok().filter(|top| top.inode != 0)?;
        let subject = RunIdentity::new(job, top);
        let found = Checkpoint::load(&saved);
        self.place = Some((saved, subject.clone()));
        let mut found = found?;
        if found.subject != subject {
            let is_same_path = found.reached_by == reached_by(job);
            self.false_starts = if is_same_path { found.false_starts + 1 } else { 0 };
            self.discard();
            return None;
        }
        (self.false_starts, self.is_continued) = (found.false_starts, true);
        self.changed_earlier = found.changed;
        locked(&job.totals).counts.already_right = found.changed + found.found_right;
        locked(&job.totals).losses = found.losses;
        job.may_write_unread.store(found.may_write_unread, Relaxed);
        if found.phases.resume(found.walk.scope, job.control.has_deadline()) {
            found.walk.left = WorkLeft::whole();
        }
        Some((found.phases, found.walk))
    }

    pub fn false_starts(&self) -> u32 {
        if self.is_continued { 0 } else { self.false_starts }
    }

    /// Whether this attempt or an unfinished one before it has begun to change the tree.
    pub fn is_half_changed(&self) -> bool {
        self.changed_earlier > 0
            || self.job.counts().changed > 0
            || self.job.found.as_ref().is_some_and(|top| top.is_marked_for(&self.job.wanted))
    }

    /// Saves a checkpoint during a walk, in case the run is killed. The run goes on writing labels
    /// that the checkpoint does not know of, so the next attempt is told to read each one first.
    pub fn save_during_a_walk(&self, phases: &Phases, walk: impl FnOnce() -> Unfinished) {
        self.save(phases, walk, false, None);
    }

    /// Saves the checkpoint that will hold once the top is written. A busy top then has one more
    /// walk to come, and if the run is killed in that, nothing else keeps the top from being
    /// trusted.
    pub fn save_before_the_top(&self, phases: &Phases) {
        let mut after = phases.clone();
        after.advance(true);
        if after.phase == Phase::AfterTop && after.is_busy {
            let (sought, left) = (Losses::default(), WorkLeft::whole());
            let walk = Unfinished { scope: Scope::NewEntries, sought, left };
            self.save(&after, || walk, false, Some(&self.job.wanted));
        }
    }

    /// Saves the checkpoint of a run that has stopped, and returns whether that worked.
    pub fn save_at_the_end(&self, phases: &Phases, walk: Unfinished) -> bool {
        let Some((saved, _)) = &self.place else { return false };
        saved.prune_others();
        self.save(phases, || walk, self.job.may_write_unread.load(Relaxed), None)
    }

    pub fn discard(&self) {
        if let Some((saved, _)) = &self.place {
            saved.clear();
        }
    }

    fn save(
        &self,
        phases: &Phases,
        walk: impl FnOnce() -> Unfinished,
        may_write_unread: bool,
        coming_top: Option<&Label>,
    ) -> bool {
        let Some((saved, subject)) = &self.place else { return false };
        // What is left of the walk is taken first, so that the totals, which are read afterwards,
        // cover every entry that the walk has passed.
        let walk = walk();
        let totals = locked(&self.job.totals);
        if totals.counts.failed > 0 && !phases.meets_failures_again(walk.scope) {
            return false;
        }
        let checkpoint = Checkpoint {
            subject: RunIdentity {
                top_label: coming_top.or(totals.top.as_ref()).map(Label::to_string),
                ..subject.clone()
            },
            reached_by: reached_by(self.job),
            false_starts: self.false_starts,
            phases: phases.clone(),
            changed: self.changed_earlier + totals.counts.changed,
            found_right: totals.counts.already_right - self.changed_earlier,
            walk,
            losses: totals.losses.clone(),
            may_write_unread,
        };
        drop(totals);
        let stored = saved.put(HEADER, &checkpoint);
        stored.inspect_err(|error| tracing::debug!(%error, "no checkpoint")).is_ok()
    }
}

fn reached_by(job: &Job) -> u64 {
    stable_hash(job.top.resolved.as_os_str().as_bytes())
}
