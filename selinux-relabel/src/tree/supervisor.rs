//! What the calling thread does while a walk goes on: it reports progress, and finds out how
//! many threads the walk may have.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::job::Job;
use crate::fs::lock::Share;
use crate::fs::walk::{
    Boundary, Place, Stopped, Supervisor, Visitor, WorkLeft, open_directory_itself, walk,
};
use crate::{Activity, Operation, Relabel, Result, Stage};

pub(super) const REPORT_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct Timer {
    interval: Duration,
    last: Instant,
}

impl Timer {
    pub fn every(interval: Duration) -> Self {
        Self { interval, last: Instant::now() }
    }

    pub fn is_due(&mut self) -> bool {
        let is_due = self.last.elapsed() >= self.interval;
        if is_due {
            self.last = Instant::now();
        }
        is_due
    }
}

/// Makes the walks of one job, which share its timer and its part of the node's threads.
pub(crate) struct Walks<'a> {
    options: &'a Relabel,
    job: &'a Job,
    /// `None` if the top is no directory, and so has nothing to walk.
    boundary: Option<Arc<Boundary>>,
    reporting: Timer,
    share: Option<Share>,
}

/// One walk of [`Walks`].
struct Supervised<'w, 'a, F> {
    walks: &'w mut Walks<'a>,
    stage: Stage,
    on_report: F,
}

impl<'a> Walks<'a> {
    pub fn new(options: &'a Relabel, job: &'a Job) -> Result<Self> {
        let (boundary, reporting) = (job.top.boundary()?, Timer::every(REPORT_EVERY));
        Ok(Self { options, job, boundary, reporting, share: None })
    }

    pub fn has_contents(&self) -> bool {
        self.boundary.is_some()
    }

    /// Visits what `work` names. With each report of progress, `on_report` can ask what is left.
    pub fn walk(
        &mut self,
        stage: Stage,
        work: WorkLeft,
        visitor: impl Visitor,
        on_report: impl FnMut(&dyn Fn() -> WorkLeft),
    ) -> Result<(), Stopped> {
        let Self { options, job, .. } = *self;
        let Some(boundary) = self.boundary.clone() else { return Ok(()) };
        let failed = |&errno: &_| job.failed(Operation::Open, errno, Place::TOP);
        let top = open_directory_itself(job.top.fd.as_fd()).inspect_err(failed);
        let Ok(top) = top else { return Ok(()) };
        let mut supervised = Supervised { walks: self, stage, on_report };
        walk(top, work, visitor, &boundary, &job.control, options.threads, &mut supervised)
    }
}

impl<F: FnMut(&dyn Fn() -> WorkLeft)> Supervisor for Supervised<'_, '_, F> {
    fn tick(&mut self, left: &dyn Fn() -> WorkLeft) {
        let Walks { options, job, reporting, .. } = self.walks;
        if reporting.is_due() {
            let (stage, counts, visits) = (self.stage, job.counts(), job.control.visits());
            options.tell(Activity { stage, counts, visits });
            (self.on_report)(left);
        }
    }

    fn grows_long(&mut self) {
        if let Some(callback) = &self.walks.options.on_long_walk {
            callback();
        }
    }

    /// If the file that counts the shares cannot be used, only the run's own limits apply.
    fn most_threads(&mut self) -> usize {
        let Walks { options, share, .. } = self.walks;
        if share.is_none() {
            *share = Share::join(&options.state_directory()).ok();
        }
        share.as_mut().and_then(|share| share.threads().ok()).unwrap_or(usize::MAX)
    }
}
