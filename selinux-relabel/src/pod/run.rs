//! Makes a plan, and works through it so that one volume that stands still holds up no other.
//!
//! A second thread takes one item after another, while the calling thread touches no volume and
//! only supervises. If an item stands still, on dead storage or waiting for another run's lock, its
//! thread is left behind: a new one takes the remaining items, and the old one ends when its item
//! does, if ever. So at most one thread is free to take an item.
//!
//! Take the items A, B and C, with A and B on one dead NFS mount. The first thread hangs in A, and
//! is left behind after a second. A new thread takes C first, since B will probably hang too, and
//! only then B.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::finished::Left;
use super::runner::Runner;
use super::{Observer, Options, Results, Row, RowResult, Underway, VolumeSize, watchdog};
use crate::fs::mutex::locked;
use crate::kubelet::Volume;
use crate::node::Holders;
use crate::plan::{self, Action, Problem, Request, Severity, Sharing, Step};
use crate::{Counts, Location, MountTable};

/// How long a walk is given to stop by itself, before its thread is abandoned as stuck.
const GRACE: Duration = Duration::from_millis(500);
const SUPERVISE_EVERY: Duration = Duration::from_millis(50);
/// How long an item may stand still before its thread is left behind, unless time is short.
const PATIENCE: Duration = Duration::from_secs(1);
const LEAST_PATIENCE: Duration = Duration::from_millis(200);
const MOST_LEFT_BEHIND: usize = 32;

/// An item to work on.
struct Queued {
    /// The position of its row.
    row: usize,
    location: Option<Location>,
    /// The tree's key among the finished ones.
    key: Option<u64>,
}

/// A run over many trees that has made its plan.
///
/// It takes small volumes first, and for each one its lock. It then refreshes the [`Holders`], asks
/// the neighbour rule, and walks the tree only if no neighbour objects. A tree that hangs holds up
/// no other, and does not keep the run from ending.
#[expect(missing_debug_implementations, reason = "it is only ever finished")]
pub struct Run<H> {
    pub(super) runner: Runner<H>,
    state: Arc<Mutex<Progress>>,
    thread_has_ended: Condvar,
    /// The rows that have failed twice. Running out of time on them causes no retry.
    keep_failing: Vec<usize>,
}

struct Progress {
    rows: Vec<Row>,
    waiting: VecDeque<Queued>,
    /// The jobs that threads have taken, by the position of their row.
    taken: BTreeMap<usize, Taken>,
    /// Whether there is a thread that has not been left behind.
    has_free_thread: bool,
    /// Whether one job must wait for another that is unfinished.
    depends_on: fn(&Location, &Location) -> bool,
}

struct Taken {
    underway: Underway,
    location: Option<Location>,
    is_left_behind: bool,
    /// Dropped when the thread is done with the item, which tells `StuckCalls` that it is not
    /// stuck.
    token: Arc<()>,
}

impl<H: Holders> Run<H> {
    /// Makes the plan, or fails if the request as a whole is unfit. Nothing is written yet.
    pub fn new(request: Request, holders: H, options: Options) -> Result<Self, Problem> {
        watchdog::attempt(|| Self::plan(request, holders, options)).map_err(Problem::Panicked)?
    }

    fn plan(request: Request, holders: H, mut options: Options) -> Result<Self, Problem> {
        let snapshot = &*holders.current();
        let items = plan::plan(snapshot, &request)?;
        if !plan::is_recorded(&items, request.action, snapshot) {
            options.record_in = None;
        }
        let row = |item| Row::before_the_run(item, options.is_dry_run, snapshot);
        let mut rows: Vec<_> = items.into_iter().map(row).collect();
        // A hook cannot tell who shares a volume, since it has not read the other pods.
        if request.action == Action::Check && request.starting().is_none() {
            let sharing = Sharing::of(snapshot);
            for row in &mut rows {
                row.shared_by = sharing.levels_of(&row.item);
            }
        }
        Ok(Self::queue(Runner::new(request, holders, options), rows, &snapshot.mounts))
    }

    /// Queues the rows that need work, in the order in which to take them.
    fn queue(runner: Runner<H>, mut rows: Vec<Row>, mounts: &MountTable) -> Self {
        let Runner { options, finished, .. } = &runner;
        let mut waiting = Vec::new();
        for (row, Row { item, result, .. }) in rows.iter_mut().enumerate() {
            if !matches!(item.step, Step::Label(_) | Step::ReadTop(..)) {
                continue;
            }
            let location = item.subject.path().and_then(|path| mounts.locate(path));
            if location.as_ref().is_some_and(|at| options.stuck_calls.are_stuck_near(at)) {
                *result = RowResult::Hung(Counts::default());
            } else {
                waiting.push(Queued { row, key: finished.key(item, location.as_ref()), location });
            }
        }
        waiting.sort_by_cached_key(|job| {
            // A path that is not a volume may be of any size, so it goes after the volumes.
            let rank = rows[job.row].item.subject.volume().map(Volume::rank).ok_or(());
            (finished.left(job.key), rank)
        });
        let is_hopeless = |job: &&Queued| matches!(finished.left(job.key), Left::AsTimeAllows(_));
        let keep_failing = waiting.iter().filter(is_hopeless).map(|job| job.row).collect();
        let waiting = waiting.into();
        // A quick check has no long work, and a runtime must not gather stuck threads. So if one of
        // their calls stands still, the whole filesystem is taken to be stuck.
        let depends_on = if options.is_quick || options.runtimes_own.is_some() {
            Location::is_on_the_filesystem_of
        } else {
            Location::overlaps
        };
        let state =
            Progress { rows, waiting, taken: BTreeMap::new(), has_free_thread: false, depends_on };
        let state = Arc::new(Mutex::new(state));
        Self { runner, state, thread_has_ended: Condvar::new(), keep_failing }
    }

    /// Carries the plan out on this thread, which a tree on dead storage blocks.
    pub(super) fn finish_here(self) -> Results {
        self.drive();
        self.conclude()
    }

    fn conclude(&self) -> Results {
        let Runner { request, options, finished, .. } = &self.runner;
        let mut results = Results::new(request.action, self.take_rows());
        results.starting = request.starting().map(|starting| Arc::clone(&starting.container));
        results.is_recorded = options.record_in.is_some();
        let is_unfinished = results.stopped().any(|row| !row.has_hung());
        let set_back = finished.save(is_unfinished);
        let not_reached =
            results.rows.iter().filter(|row| matches!(row.result, RowResult::NotReached));
        // Moving a tree to the back helps only if another tree is waiting.
        results.will_change_order = set_back > 0 && set_back + not_reached.count() > 1;
        results
    }

    /// The rows as they are now. Those that are still being worked on count as hung.
    fn take_rows(&self) -> Vec<Row> {
        let mut state = locked(&self.state);
        let mut rows = mem::take(&mut state.rows);
        let stuck_calls = &self.runner.options.stuck_calls;
        for row in rows.iter().filter(|row| row.has_hung()) {
            let location = row.item.subject.volume().and_then(Volume::location);
            if let Some((report, location)) = row.report().zip(location) {
                stuck_calls.note(location.clone(), report.walkers.clone());
            }
        }
        for (&row, taken) in &state.taken {
            rows[row].result = RowResult::Hung(taken.underway.activity.counts);
            if let Some(location) = &taken.location {
                stuck_calls.note(location.clone(), Arc::<()>::downgrade(&taken.token));
            }
        }
        for job in state.waiting.iter().filter(|job| state.is_near(job, state.depends_on)) {
            rows[job.row].result = RowResult::Hung(Counts::default());
        }
        state.waiting.clear();
        for &at in &self.keep_failing {
            let row = &mut rows[at];
            let is_cut_off = row.severity(Action::Apply) == Severity::Stopped && !row.has_hung();
            if is_cut_off && row.counts().changed == 0 && !self.runner.options.cancel.load(Relaxed)
            {
                row.result = RowResult::Problem(Problem::KeepsFailing);
            }
        }
        rows
    }

    /// Takes one item after another, until none is left or this thread is left behind.
    fn drive(&self) {
        let mut state = locked(&self.state);
        loop {
            let next = if self.runner.options.must_stop() { None } else { state.next() };
            let Some(job) = next.and_then(|at| state.waiting.remove(at)) else {
                state.has_free_thread = false;
                break;
            };
            let (row, location) = (job.row, job.location.clone());
            let mut result = state.rows[row].clone();
            let underway = Underway::new(&result.item);
            let taken = Taken { underway, location, is_left_behind: false, token: Arc::default() };
            state.taken.insert(row, taken);
            drop(state);

            if let Err(message) = watchdog::attempt(|| self.work_on(&mut result, job)) {
                result.result = RowResult::Problem(Problem::Panicked(message));
            }

            state = locked(&self.state);
            // The rows are gone if the run has given this thread up.
            if let Some(place) = state.rows.get_mut(row) {
                *place = result;
            }
            if state.taken.remove(&row).is_some_and(|taken| taken.is_left_behind) {
                break;
            }
        }
        drop(state);
        self.thread_has_ended.notify_one();
    }

    fn work_on(&self, result: &mut Row, Queued { row, location, key }: Queued) {
        let (state, owned) = (Arc::clone(&self.state), Arc::clone(&result.item));
        let total_entries = OnceLock::new();
        self.runner.take(result, key, move |activity| {
            // This asks the filesystem, which the supervising thread must never do.
            let count = || {
                let size = VolumeSize::of(owned.subject.path()?, location.as_ref()?)?;
                size.is_its_own.then_some(size.entries)
            };
            let total_entries = (activity.visits > 0).then(|| *total_entries.get_or_init(count));
            if let Some(Taken { underway, .. }) = locked(&state).taken.get_mut(&row) {
                underway.total_entries = total_entries.flatten();
                underway.observe(activity);
            }
        });
    }
}

impl<H: Holders + Send + 'static> Run<H> {
    /// Carries the plan out. It returns when all is done, or shortly after the run must stop.
    pub fn finish(self, observer: &impl Observer) -> Results {
        let run = Arc::new(self);
        run.supervise(observer);
        observer.underway(&[]);
        run.conclude()
    }

    fn supervise(self: &Arc<Self>, observer: &impl Observer) {
        let options = &self.runner.options;
        let mut stopped_at = None;
        loop {
            let mut state = locked(&self.state);
            if options.must_stop() {
                stopped_at.get_or_insert_with(Instant::now);
            }
            let is_done =
                state.taken.is_empty() && (state.waiting.is_empty() || stopped_at.is_some());
            if is_done || stopped_at.is_some_and(|at| at.elapsed() >= GRACE) {
                return;
            }
            state.leave_behind_what_stands_still(patience(options));
            let standstill = state.taken.values().map(|taken| taken.underway.standstill()).min();
            if standstill.zip(options.patience).is_some_and(|(time, limit)| time >= limit) {
                options.cancel.store(true, Relaxed);
            }
            if stopped_at.is_none() && !state.has_free_thread && state.next().is_some() {
                state.has_free_thread = true;
                drop(state);
                self.start_thread(observer);
                continue;
            }
            let waited = self.thread_has_ended.wait_timeout(state, SUPERVISE_EVERY);
            let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            let underway: Vec<_> = state.taken.values().map(|t| t.underway.clone()).collect();
            drop(state);
            observer.underway(&underway);
        }
    }

    /// Starts a thread. If no thread can be started, as at a limit on processes, the calling thread
    /// does its work.
    fn start_thread(self: &Arc<Self>, observer: &impl Observer) {
        let run = Arc::clone(self);
        if let Err(error) = thread::Builder::new().spawn(move || run.drive()) {
            if self.runner.options.deadline.is_some() {
                observer.unwatched(&error);
            }
            self.drive();
        }
    }
}

impl Progress {
    fn leave_behind_what_stands_still(&mut self, patience: Duration) {
        let may_leave_behind = self.taken.len() <= MOST_LEFT_BEHIND;
        let mut open = self.taken.values_mut().filter(|taken| !taken.is_left_behind);
        if let Some(taken) =
            open.find(|taken| may_leave_behind && taken.underway.standstill() >= patience)
        {
            taken.is_left_behind = true;
            self.has_free_thread = false;
        }
    }

    /// The position of the job to take next.
    ///
    /// A job that shares files with an unfinished job must wait for it. A job on the same
    /// filesystem as an unfinished one goes last, since it will probably stand still too.
    fn next(&self) -> Option<usize> {
        let first_apart = |near| self.waiting.iter().position(|job| !self.is_near(job, near));
        first_apart(Location::is_on_the_filesystem_of).or_else(|| first_apart(self.depends_on))
    }

    /// Whether `job` is `near` to a job that is still being worked on.
    fn is_near(&self, job: &Queued, near: fn(&Location, &Location) -> bool) -> bool {
        let mut unfinished = self.taken.values().flat_map(|taken| &taken.location);
        job.location.as_ref().is_some_and(|own| unfinished.any(|other| near(own, other)))
    }
}

fn patience(options: &Options) -> Duration {
    let left = options.deadline.map(|end| end.saturating_duration_since(Instant::now()));
    left.map_or(PATIENCE, |left| (left / 8).clamp(LEAST_PATIENCE, PATIENCE))
}
