//! Carries out the walks that a run's [phases](super::phases) call for.

use std::mem;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nix::sys::stat::fstat;

use super::checkpoint::Unfinished;
use super::job::Job;
use super::phases::{Observed, Phases, Scope, TopWas};
use super::resume::Resume;
use super::supervisor::{Checkpointer, Supervision};
use super::visitor::Pass;
use crate::fs::clock::{self, Moment};
use crate::fs::mutex::locked;
use crate::fs::walk::{Boundary, Frontier, Place, Stopped, open_directory_itself, walk};
use crate::{Operation, Relabel, Result};

/// A tree with up to this many entries is walked again in full if it changes during the run. The
/// volumes that kubelet writes are all this small.
const SMALL_TREE: u64 = 4096;
/// Timestamps advance only with the kernel's tick, so two changes this close together may have the
/// same one.
const CLOCK_TICK: Moment = 10_000_000;

pub(super) enum PhaseEnd {
    /// Nothing was left undone.
    Clean,
    /// The phase got to the end, but an entry failed.
    Failed,
    Stopped {
        walk: Unfinished,
        is_stuck: bool,
    },
}

pub(super) struct PhaseWalker<'a> {
    options: &'a Relabel,
    job: &'a Arc<Job>,
    /// `None` if the top is no directory, and so has nothing to walk.
    boundary: Option<Arc<Boundary>>,
    supervision: Supervision,
    /// How many labels had been changed when the latest walk began.
    changed_before: u64,
    pub resume: Resume<'a>,
}

impl<'a> PhaseWalker<'a> {
    pub fn new(options: &'a Relabel, job: &'a Arc<Job>) -> Result<Self> {
        let (boundary, resume) = (job.top.boundary()?, Resume::new(job));
        Ok(Self {
            options,
            job,
            boundary,
            supervision: Supervision::new(),
            changed_before: 0,
            resume,
        })
    }

    pub fn has_contents(&self) -> bool {
        self.boundary.is_some()
    }

    /// Does the walks of the present phase, after the rest of one that was `interrupted`.
    pub fn walk_phase(
        &mut self,
        phases: &mut Phases,
        mut interrupted: Option<Unfinished>,
    ) -> PhaseEnd {
        let Some(boundary) = self.boundary.clone() else { return PhaseEnd::Clean };
        loop {
            let is_continued = interrupted.is_some();
            let Some(next) = interrupted.take().or_else(|| self.next_walk(phases)) else { break };
            if let swept @ (PhaseEnd::Failed | PhaseEnd::Stopped { .. }) =
                self.walk(&boundary, phases, next, is_continued)
            {
                return swept;
            }
        }
        self.end()
    }

    fn next_walk(&mut self, phases: &mut Phases) -> Option<Unfinished> {
        let modified = self.modified();
        let mut totals = locked(&self.job.totals);
        let (counts, mut sought) = (totals.counts, mem::take(&mut totals.losses));
        drop(totals);
        let scope = phases.next_walk(&Observed {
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
            self.job.give_up_on(&mem::take(&mut sought), phases.top_was == TopWas::Wrong);
        }
        let scope = scope.filter(|_| self.job.counts().failed == 0)?;
        Some(Unfinished { scope, sought, left: Frontier::whole() })
    }

    fn walk(
        &mut self,
        boundary: &Arc<Boundary>,
        phases: &Phases,
        Unfinished { scope, sought, left }: Unfinished,
        is_continued: bool,
    ) -> PhaseEnd {
        let Self { options, job, ref resume, ref mut supervision, .. } = *self;
        if scope != Scope::First {
            job.may_write_unread.store(false, Relaxed);
        }
        let top = match open_directory_itself(job.top.fd.as_fd()) {
            Ok(top) => top,
            Err(errno) => {
                job.failed(Operation::Open, errno, Place::TOP);
                return PhaseEnd::Failed;
            }
        };
        let pass = Pass {
            job: Arc::clone(job),
            scope,
            sought: sought.clone(),

            is_continued,

            samples: AtomicU32::new(0),
        };
        let mut checkpointer =
            Checkpointer { supervision, options, job, resume, phases, scope, sought: &sought };
        match walk(top, left, pass, boundary, &job.control, options.threads, &mut checkpointer) {
            Ok(()) => self.end(),
            Err(Stopped { left, is_stuck }) => {
                PhaseEnd::Stopped { walk: Unfinished { scope, sought, left }, is_stuck }
            }
        }
    }

    fn end(&self) -> PhaseEnd {
        if self.job.counts().failed == 0 { PhaseEnd::Clean } else { PhaseEnd::Failed }
    }

    /// The top's modification time, which moves when an entry is added to it, removed or renamed.
    /// Writing a label does not move it.
    fn modified(&self) -> Option<Moment> {
        let stat = fstat(&self.job.top.fd).ok()?;
        Some(Moment::from(stat.st_mtime) * 1_000_000_000 + Moment::from(stat.st_mtime_nsec))
    }
}
