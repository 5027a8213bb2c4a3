//! Carries out the walks that a run's [course](super::course) calls for. A *sweep* is all the walks
//! of one phase.

use std::mem;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nix::sys::stat::fstat;

use super::Relabel;
use super::checkpoint::Unfinished;
use super::course::{Course, Scope, Signs, TopWas};
use super::job::Job;
use super::memory::Memory;
use super::visitor::Pass;
use super::watch::{Watch, Watching};
use crate::clock::{self, Moment};
use crate::walk::{Boundary, Frontier, Place, Stopped, lock, open_directory_itself, walk};
use crate::{Operation, Result};

/// A tree with up to this many entries is walked again in full if it changes during the run. The
/// volumes that kubelet writes are all this small.
const SMALL_TREE: u64 = 4096;
/// Timestamps advance only with the kernel's tick, so two changes this close together may have the
/// same one.
const CLOCK_TICK: Moment = 10_000_000;

pub(super) enum Swept {
    /// Nothing was left undone.
    Clean,
    /// The sweep got to the end, but an entry failed.
    Failed,
    Stopped {
        walk: Unfinished,
        is_stuck: bool,
    },
}

pub(super) struct Sweeper<'a> {
    options: &'a Relabel,
    job: &'a Arc<Job>,
    /// `None` if the top is no directory, and so has nothing to sweep.
    boundary: Option<Arc<Boundary>>,
    watch: Watch,
    /// How many labels had been changed when the latest walk began.
    changed_before: u64,
    pub memory: Memory<'a>,
}

impl<'a> Sweeper<'a> {
    pub fn new(options: &'a Relabel, job: &'a Arc<Job>) -> Result<Self> {
        let (boundary, memory) = (job.top.boundary()?, Memory::new(job));
        Ok(Self { options, job, boundary, watch: Watch::new(), changed_before: 0, memory })
    }

    pub fn has_contents(&self) -> bool {
        self.boundary.is_some()
    }

    /// Does the walks of the course's present phase, after the rest of one that was `interrupted`.
    pub fn sweep(&mut self, course: &mut Course, mut interrupted: Option<Unfinished>) -> Swept {
        let Some(boundary) = self.boundary.clone() else { return Swept::Clean };
        loop {
            let is_continued = interrupted.is_some();
            let Some(next) = interrupted.take().or_else(|| self.next_walk(course)) else { break };
            if let swept @ (Swept::Failed | Swept::Stopped { .. }) =
                self.walk(&boundary, course, next, is_continued)
            {
                return swept;
            }
        }
        self.verdict()
    }

    fn next_walk(&mut self, course: &mut Course) -> Option<Unfinished> {
        let modified = self.modified();
        let mut ledger = lock(&self.job.ledger);
        let (counts, mut sought) = (ledger.counts, mem::take(&mut ledger.losses));
        drop(ledger);
        let scope = course.next_walk(&Signs {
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
            self.job.give_up_on(&mem::take(&mut sought), course.top_was == TopWas::Wrong);
        }
        let scope = scope.filter(|_| self.job.counts().failed == 0)?;
        Some(Unfinished { scope, sought, left: Frontier::whole() })
    }

    fn walk(
        &mut self,
        boundary: &Arc<Boundary>,
        course: &Course,
        Unfinished { scope, sought, left }: Unfinished,
        is_continued: bool,
    ) -> Swept {
        let Self { options, job, ref memory, ref mut watch, .. } = *self;
        if scope != Scope::First {
            job.may_write_unread.store(false, Relaxed);
        }
        let top = match open_directory_itself(job.top.fd.as_fd()) {
            Ok(top) => top,
            Err(errno) => {
                job.failed(Operation::Open, errno, Place::TOP);
                return Swept::Failed;
            }
        };
        let pass = Pass {
            job: Arc::clone(job),
            scope,
            sought: sought.clone(),

            is_continued,

            samples: AtomicU32::new(0),
        };
        let mut watching = Watching { watch, options, job, memory, course, scope, sought: &sought };
        match walk(top, left, pass, boundary, &job.control, options.threads, &mut watching) {
            Ok(()) => self.verdict(),
            Err(Stopped { left, is_stuck }) => {
                Swept::Stopped { walk: Unfinished { scope, sought, left }, is_stuck }
            }
        }
    }

    fn verdict(&self) -> Swept {
        if self.job.counts().failed == 0 { Swept::Clean } else { Swept::Failed }
    }

    /// The top's modification time, which moves when an entry is added to it, removed or renamed.
    /// Writing a label does not move it.
    fn modified(&self) -> Option<Moment> {
        let stat = fstat(&self.job.top.fd).ok()?;
        Some(Moment::from(stat.st_mtime) * 1_000_000_000 + Moment::from(stat.st_mtime_nsec))
    }
}
