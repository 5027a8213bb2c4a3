//! The order of a run's walks, and when the top gets its label.
//!
//! The top goes last, so what is created in it during the walk inherits its old label. Kubelet does
//! just that when it updates a token or a configMap. So whenever the top's entries have changed,
//! they get another look: before the top is written, and again after. So does the whole tree when
//! an entry was gone by the time of its visit, as it may be back under another name.

use std::mem;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use nix::sys::stat::fstat;

use super::Relabel;
use super::job::{Job, parking_label};
use super::visitor::{Pass, Scope};
use crate::error::Context;
use crate::walk::{Boundary, Place, lock, open_directory_itself, walk};
use crate::{Mismatch, Operation, Result};

const PROGRESS_EVERY: Duration = Duration::from_millis(100);
/// A tree up to this size, as those that kubelet writes are, is walked again in full.
const SMALL_TREE: u64 = 4096;
/// A tree that never comes to rest must not hold the run for ever.
const MOST_REPEATS: usize = 8;
/// Timestamps advance by the kernel's tick, so one this recent may hide a second change.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Reads the tree, and returns whether it got to the end.
pub(super) fn check(options: &Relabel, job: &Arc<Job>, only_if_top_is_right: bool) -> Result<bool> {
    match Mismatch::between(job.found.as_ref(), &job.wanted) {
        None => lock(&job.ledger).counts.already_right += 1,
        Some(mismatch) => job.mismatched(mismatch, Place::TOP, job.found.as_ref()),
    }
    if !job.top.is_directory()? || (only_if_top_is_right && job.counts().wrong > 0) {
        return Ok(true);
    }
    let mut passes = Passes::new(options, job)?;
    passes.walk(Scope::First);
    Ok(passes.is_complete)
}

/// Labels the tree, and returns whether it got to the end.
pub(super) fn apply(options: &Relabel, job: &Arc<Job>) -> Result<bool> {
    let found = job.found.as_ref();
    let was_right = found.is_some_and(|found| found.is_equivalent(&job.wanted));
    let mut passes = job.top.is_directory()?.then(|| Passes::new(options, job)).transpose()?;
    // CRI-O compares the top's whole context, user included.
    let needs_write = found != Some(&job.wanted);
    if !needs_write {
        lock(&job.ledger).counts.already_right += 1;
    }

    let is_clean = passes.as_mut().is_none_or(|p| p.walk(Scope::First) && p.catch_up(was_right));
    if is_clean && needs_write && job.write_top(&job.wanted) {
        lock(&job.ledger).counts.changed += 1;
        let is_still_clean = was_right || passes.as_mut().is_none_or(|p| p.catch_up(false));
        if !is_still_clean && job.write_top(&parking_label(&job.wanted)) {
            lock(&job.ledger).counts.changed -= 1;
        }
    }
    Ok(passes.is_none_or(|passes| passes.is_complete))
}

struct Passes<'a> {
    options: &'a Relabel,
    job: &'a Arc<Job>,
    boundary: Arc<Boundary>,
    /// When the top's entries had last changed, as of the start of the latest walk.
    listed_at: Option<(i128, i128)>,
    may_hide_a_change: bool,
    /// A large tree is read in full a second time at most.
    has_repeated: bool,
    progress_at: Instant,
    is_complete: bool,
}

impl<'a> Passes<'a> {
    fn new(options: &'a Relabel, job: &'a Arc<Job>) -> Result<Self> {
        let top = &job.top;
        let boundary = Boundary::new(top.fd.as_fd(), top.mount_id, top.nested_mounts())
            .context("examine", &top.shown)?;
        Ok(Self {
            options,
            job,
            boundary: Arc::new(boundary),
            listed_at: None,
            may_hide_a_change: false,
            has_repeated: false,
            progress_at: Instant::now(),
            is_complete: true,
        })
    }

    /// Returns whether the walk ended with nothing left undone.
    fn walk(&mut self, scope: Scope) -> bool {
        let Self { options, job, .. } = *self;
        self.listed_at = self.modified();
        self.may_hide_a_change = scope == Scope::First && self.listed_at.is_some_and(is_recent);
        let mut tick = || {
            if let Some(progress) = &options.progress
                && self.progress_at.elapsed() >= PROGRESS_EVERY
            {
                self.progress_at = Instant::now();
                progress(job.counts());
            }
        };
        match open_directory_itself(job.top.fd.as_fd()) {
            Ok(top) => {
                let pass = Pass::new(job, scope);
                self.is_complete =
                    walk(top, pass, &self.boundary, &job.control, options.threads, &mut tick);
            }
            Err(errno) => job.failed(Operation::Open, errno, Place::TOP),
        }
        self.is_complete && job.counts().failed == 0
    }

    /// Labels what has appeared since the last walk. Returns whether nothing is left undone.
    fn catch_up(&mut self, top_was_right: bool) -> bool {
        self.job.may_write_unread.store(false, Relaxed);
        let job = self.job;
        let has_lost_an_entry = || job.has_lost_an_entry.swap(false, Relaxed);
        if self.job.counts().total() > SMALL_TREE {
            if has_lost_an_entry() && !mem::replace(&mut self.has_repeated, true) {
                return self.walk(Scope::Again);
            }
            // Under a right top, new entries have inherited the right type.
            return top_was_right
                || self.modified() == self.listed_at
                || self.walk(Scope::NewEntries);
        }
        for _ in 0..MOST_REPEATS {
            if !has_lost_an_entry() && self.modified() == self.listed_at && !self.may_hide_a_change
            {
                break;
            }
            if !self.walk(Scope::Again) {
                return false;
            }
        }
        true
    }

    /// Writing a label moves the ctime only, so the mtime tells of other writers.
    fn modified(&self) -> Option<(i128, i128)> {
        fstat(&self.job.top.fd).ok().map(|stat| (stat.st_mtime.into(), stat.st_mtime_nsec.into()))
    }
}

fn is_recent((seconds, nanoseconds): (i128, i128)) -> bool {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    now.cast_signed().abs_diff(seconds * 1_000_000_000 + nanoseconds) <= CLOCK_TICK.as_nanos()
}
