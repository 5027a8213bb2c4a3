//! What the calling thread does while a walk goes on.

use std::time::{Duration, Instant};

use super::Relabel;
use super::checkpoint::Unfinished;
use super::course::{Course, Scope};
use super::job::Job;
use super::losses::Losses;
use super::memory::Memory;
use crate::Activity;
use crate::lock::{self, Share, Turn};
use crate::walk::{Frontier, Supervisor};

const REPORT_EVERY: Duration = Duration::from_millis(100);
/// The most work that a run loses if it is killed.
const SAVE_EVERY: Duration = Duration::from_secs(1);

/// Tells when an interval has passed.
pub(super) struct Timer {
    interval: Duration,
    last: Instant,
}

/// It lasts for all the walks of a run.
pub(super) struct Watch {
    reporting: Timer,
    saving: Timer,
    reported_visits: u64,
    share: Option<Share>,
}

/// A watch over one walk.
pub(super) struct Watching<'a> {
    pub watch: &'a mut Watch,
    pub options: &'a Relabel,
    pub job: &'a Job,
    pub memory: &'a Memory<'a>,
    pub course: &'a Course,
    pub scope: Scope,
    pub sought: &'a Losses,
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

impl Watch {
    pub fn new() -> Self {
        let saving = Timer { interval: SAVE_EVERY, last: Instant::now() };
        Self { reporting: Timer::for_reports(), saving, reported_visits: 0, share: None }
    }
}

impl Watching<'_> {
    fn report(&mut self) {
        let (counts, visits) = (self.job.counts(), self.job.control.visits());
        if visits > self.watch.reported_visits && self.memory.is_half_changed() {
            self.job.turn.iter().for_each(Turn::advance);
        }
        self.watch.reported_visits = visits;
        let stage = self.scope.stage();
        self.options.progress.iter().for_each(|tell| tell(counts));
        self.options.activity.iter().for_each(|tell| tell(Activity { stage, counts, visits }));
    }
}

impl Supervisor for Watching<'_> {
    fn tick(&mut self, left: &dyn Fn() -> Frontier) {
        if !self.watch.reporting.is_due() {
            return;
        }
        self.report();
        if self.watch.saving.is_due() {
            let walk =
                || Unfinished { scope: self.scope, sought: self.sought.clone(), left: left() };
            self.memory.save_in_passing(self.course, walk);
        }
    }

    /// A run that cannot reach the node's budget goes by its own limits.
    fn most_workers(&mut self) -> usize {
        let share = &mut self.watch.share;
        if share.is_none() {
            *share = Share::join(&lock::directory(self.options.lock_directory.as_deref())).ok();
        }
        share.as_mut().and_then(|share| share.workers().ok()).unwrap_or(usize::MAX)
    }
}
