//! What the calling thread does while a walk goes on: it reports progress, saves checkpoints, and
//! finds out how many workers the walk may have.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::checkpoint::Unfinished;
use super::job::Job;
use super::losses::Losses;
use super::phases::{Phases, Scope};
use super::resume::Resume;
use crate::fs::lock::{Share, Turn};
use crate::fs::walk::{Frontier, Place, Stopped, Supervisor, Visitor, open_directory_itself, walk};
use crate::{Activity, Operation, Relabel, Result, Stage};

const REPORT_EVERY: Duration = Duration::from_millis(100);
/// The most work that a run loses if it is killed.
const SAVE_EVERY: Duration = Duration::from_secs(1);

/// Tells when an interval has passed.
pub(crate) struct Timer {
    interval: Duration,
    last: Instant,
}

/// The timers and the share of the node's threads, which last for all the walks of a run.
pub(crate) struct Supervision {
    reporting: Timer,
    saving: Timer,
    reported_visits: u64,
    share: Option<Share>,
}

/// Supervises one walk: it reports progress and saves checkpoints.
pub(crate) struct Checkpointer<'a> {
    pub supervision: &'a mut Supervision,
    pub options: &'a Relabel,
    pub job: &'a Job,
    pub resume: &'a Resume<'a>,
    pub phases: &'a Phases,
    pub scope: Scope,
    pub sought: &'a Losses,
}

/// Supervises one walk that saves no checkpoint: it only reports progress.
struct Reporter<'a> {
    supervision: &'a mut Supervision,
    options: &'a Relabel,
    job: &'a Job,
    stage: Stage,
}

impl Timer {
    pub fn for_reports() -> Self {
        Self { interval: REPORT_EVERY, last: Instant::now() }
    }

    pub fn is_due(&mut self) -> bool {
        let is_due = self.last.elapsed() >= self.interval;
        if is_due {
            self.last = Instant::now();
        }
        is_due
    }
}

impl Supervision {
    pub fn new() -> Self {
        let saving = Timer { interval: SAVE_EVERY, last: Instant::now() };
        Self { reporting: Timer::for_reports(), saving, reported_visits: 0, share: None }
    }

    /// Makes a walk that saves no checkpoint while it goes on. The outer error means that the walk
    /// could not start, and the inner one that it was stopped.
    pub fn over(
        &mut self,
        options: &Relabel,
        job: &Job,
        stage: Stage,
        work: Frontier,
        visitor: impl Visitor,
    ) -> Result<std::result::Result<(), Stopped>> {
        let Some(boundary) = job.top.boundary()? else { return Ok(Ok(())) };
        let top = match open_directory_itself(job.top.fd.as_fd()) {
            Ok(top) => top,
            Err(errno) => {
                job.failed(Operation::Open, errno, Place::TOP);
                return Ok(Ok(()));
            }
        };
        let mut reporter = Reporter { supervision: self, options, job, stage };
        Ok(walk(top, work, visitor, &boundary, &job.control, options.threads, &mut reporter))
    }

    /// This run's share of the node's worker threads. If the file that counts the shares cannot be
    /// used, only the run's own limits apply.
    fn most_workers(&mut self, options: &Relabel) -> usize {
        if self.share.is_none() {
            self.share = Share::join(&options.state_directory()).ok();
        }
        self.share.as_mut().and_then(|share| share.workers().ok()).unwrap_or(usize::MAX)
    }
}

fn tell(options: &Relabel, job: &Job, stage: Stage) {
    let (counts, visits) = (job.counts(), job.control.visits());
    options.progress.iter().for_each(|tell| tell(counts));
    options.activity.iter().for_each(|tell| tell(Activity { stage, counts, visits }));
}

impl Supervisor for Reporter<'_> {
    fn tick(&mut self, _: &dyn Fn() -> Frontier) {
        if self.supervision.reporting.is_due() {
            tell(self.options, self.job, self.stage);
        }
    }

    fn most_workers(&mut self) -> usize {
        self.supervision.most_workers(self.options)
    }
}

impl Checkpointer<'_> {
    fn report(&mut self) {
        let visits = self.job.control.visits();
        if visits > self.supervision.reported_visits && self.resume.is_half_changed() {
            self.job.turn.iter().for_each(Turn::advance);
        }
        self.supervision.reported_visits = visits;
        tell(self.options, self.job, self.scope.stage());
    }
}

impl Supervisor for Checkpointer<'_> {
    fn tick(&mut self, left: &dyn Fn() -> Frontier) {
        if !self.supervision.reporting.is_due() {
            return;
        }
        self.report();
        if self.supervision.saving.is_due() {
            let walk =
                || Unfinished { scope: self.scope, sought: self.sought.clone(), left: left() };
            self.resume.save_during_a_walk(self.phases, walk);
        }
    }

    fn most_workers(&mut self) -> usize {
        self.supervision.most_workers(self.options)
    }
}
