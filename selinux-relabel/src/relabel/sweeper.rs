//! The walks of one run, and how it notices what has changed since the last.
//!
//! New entries in the top move its mtime. An entry that was gone by the time of its visit may be
//! back under another name, anywhere in the tree.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use nix::sys::stat::fstat;

use super::Relabel;
use super::job::Job;
use super::visitor::{Pass, Scope};
use crate::error::Context;
use crate::walk::{Boundary, Place, open_directory_itself, walk};
use crate::{Operation, Result};

const PROGRESS_EVERY: Duration = Duration::from_millis(100);
/// A tree up to this size, as those that kubelet writes are, is walked again in full.
const SMALL_TREE: u64 = 4096;
/// A tree that never comes to rest must not hold the run for ever.
const MOST_REPEATS: usize = 8;
/// Timestamps advance by the kernel's tick, so one this recent may hide a second change.
const CLOCK_TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Swept {
    /// Nothing was left undone.
    Clean,
    /// An entry failed, or the run was stopped.
    Unfinished,
}

pub(super) struct Sweeper<'a> {
    options: &'a Relabel,
    job: &'a Arc<Job>,
    /// `None` if the top is no directory, and so has nothing to sweep.
    boundary: Option<Arc<Boundary>>,
    /// When the top's entries had last changed, as of the start of the latest walk.
    listed_at: Option<(i128, i128)>,
    may_hide_a_change: bool,
    /// A large tree is read in full a second time at most.
    has_repeated: bool,
    progress_at: Instant,
    got_to_the_end: bool,
}

impl<'a> Sweeper<'a> {
    pub fn new(options: &'a Relabel, job: &'a Arc<Job>) -> Result<Self> {
        let top = &job.top;
        let boundary = || Boundary::new(top.fd.as_fd(), top.mount_id, top.nested_mounts());
        let boundary =
            top.is_directory()?.then(boundary).transpose().context("examine", &top.shown)?;
        Ok(Self {
            options,
            job,
            boundary: boundary.map(Arc::new),
            listed_at: None,
            may_hide_a_change: false,
            has_repeated: false,
            progress_at: Instant::now(),
            got_to_the_end: true,
        })
    }

    /// Whether the latest walk did.
    pub fn got_to_the_end(&self) -> bool {
        self.got_to_the_end
    }

    /// The first walk.
    pub fn everything(&mut self) -> Swept {
        self.walk(Scope::First)
    }

    /// Labels what has appeared since the last walk.
    pub fn late_entries(&mut self, top_was_right: bool) -> Swept {
        self.job.may_write_unread.store(false, Relaxed);
        if self.boundary.is_none() {
            Swept::Clean
        } else if self.job.counts().total() <= SMALL_TREE {
            self.until_at_rest()
        } else if self.has_lost_an_entry() && !self.has_repeated {
            self.has_repeated = true;
            self.walk(Scope::Again)
        } else if top_was_right || self.modified() == self.listed_at {
            // Under a right top, new entries have inherited the right type.
            Swept::Clean
        } else {
            self.walk(Scope::NewEntries)
        }
    }

    fn until_at_rest(&mut self) -> Swept {
        for _ in 0..MOST_REPEATS {
            let has_lost_an_entry = self.has_lost_an_entry();
            if !has_lost_an_entry && !self.may_hide_a_change && self.modified() == self.listed_at {
                break;
            }
            if self.walk(Scope::Again) == Swept::Unfinished {
                return Swept::Unfinished;
            }
        }
        Swept::Clean
    }

    fn walk(&mut self, scope: Scope) -> Swept {
        let Self { options, job, .. } = *self;
        let Some(boundary) = &self.boundary else { return Swept::Clean };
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
                self.got_to_the_end =
                    walk(top, pass, boundary, &job.control, options.threads, &mut tick);
            }
            Err(errno) => job.failed(Operation::Open, errno, Place::TOP),
        }
        if self.got_to_the_end && job.counts().failed == 0 {
            Swept::Clean
        } else {
            Swept::Unfinished
        }
    }

    /// Since this was last asked.
    fn has_lost_an_entry(&self) -> bool {
        self.job.has_lost_an_entry.swap(false, Relaxed)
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
