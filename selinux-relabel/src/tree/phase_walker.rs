//! Carries out the walks that a run's [phases](super::phases) call for.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::stat::fstat;

use super::checkpoint::Unfinished;
use super::job::Job;
use super::phases::{Observed, Phases, Scope, TopWas};
use super::resume::Resume;
use super::supervisor::{Timer, Walks};
use super::visitor::Pass;
use crate::fs::clock::{self, Moment};
use crate::fs::lock::Turn;
use crate::fs::mutex::locked;
use crate::fs::walk::{Frontier, Stopped};
use crate::{Relabel, Result};

/// A tree with up to this many entries is walked again in full if it changes during the run. The
/// volumes that kubelet writes are all this small.
const SMALL_TREE: u64 = 4096;
/// Timestamps advance only with the kernel's tick, so two changes this close together may have the
/// same one.
const CLOCK_TICK: Moment = 10_000_000;

/// The most work that a run loses if it is killed.
const SAVE_EVERY: Duration = Duration::from_secs(1);

/// A walk that was stopped, and whether its workers were stuck.
pub(super) type StoppedWalk = (Unfinished, bool);

pub(super) struct PhaseWalker<'a> {
    job: &'a Arc<Job>,
    pub walks: Walks<'a>,
    pub resume: Resume<'a>,
    saving: Timer,
    /// How many labels had been changed when the latest walk began.
    changed_before: u64,
}

impl<'a> PhaseWalker<'a> {
    pub fn new(options: &'a Relabel, job: &'a Arc<Job>) -> Result<Self> {
        let (walks, resume) = (Walks::new(options, job)?, Resume::new(job));
        Ok(Self { job, walks, resume, saving: Timer::every(SAVE_EVERY), changed_before: 0 })
    }

    /// Does the walks of the present phase, after the rest of one that was `interrupted`. A walk in
    /// which an entry fails is the last.
    pub fn walk_phase(
        &mut self,
        phases: &mut Phases,
        interrupted: Option<Unfinished>,
    ) -> Result<(), Box<StoppedWalk>> {
        if let Some(walk) = interrupted {
            self.walk(phases, walk, true)?;
        }
        while self.walks.has_contents()
            && self.job.counts().failed == 0
            && let Some(walk) = self.next_walk(phases)
        {
            self.walk(phases, walk, false)?;
        }
        Ok(())
    }

    fn walk(
        &mut self,
        phases: &Phases,
        Unfinished { scope, sought, left }: Unfinished,
        is_continued: bool,
    ) -> Result<(), Box<StoppedWalk>> {
        let Self { job, walks, resume, saving, .. } = self;
        if scope != Scope::First {
            job.may_write_unread.store(false, Relaxed);
        }
        let unfinished = |left| Unfinished { scope, sought: sought.clone(), left };
        let pass = Pass {
            job: Arc::clone(job),
            scope,
            sought: sought.clone(),
            is_continued,
            samples: AtomicU32::new(0),
        };
        let mut visits = job.control.visits();
        let on_report = |left: &dyn Fn() -> Frontier| {
            if mem::replace(&mut visits, job.control.visits()) < visits && resume.is_half_changed()
            {
                job.turn.iter().for_each(Turn::advance);
            }
            if saving.is_due() {
                resume.save_during_a_walk(phases, || unfinished(left()));
            }
        };
        let walked = walks.walk(scope.stage(), left, pass, on_report);
        walked.map_err(|Stopped { left, is_stuck }| Box::new((unfinished(left), is_stuck)))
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

    /// The top's modification time, which moves when an entry is added to it, removed or renamed.
    /// Writing a label does not move it.
    fn modified(&self) -> Option<Moment> {
        let stat = fstat(&self.job.top.fd).ok()?;
        Some(Moment::from(stat.st_mtime) * 1_000_000_000 + Moment::from(stat.st_mtime_nsec))
    }
}
