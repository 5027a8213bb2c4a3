//! Works through a plan so that one volume that stands still holds up no other.
//!
//! A *lane* is a thread that takes one item after another. The calling thread touches no volume and
//! only watches. If a lane's item stands still, on dead storage or waiting for another run's lock,
//! that lane is *passed*: a new lane takes the remaining items, and the old one ends when its item
//! does, if ever. At most one lane is *open*, that is, not passed.
//!
//! Take the items A, B and C, with A and B on one dead NFS mount. The first lane hangs in A, and is
//! passed after a second. The second lane takes C first, since B will probably hang too, and only
//! then B.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use selinux_relabel::{Counts, Location};

use super::turn::Turns;
use super::{GRACE, Observer, Options, Row, Size, Underway, Verdict, lock, watchdog};
use crate::model::Problem;

const WATCH_EVERY: Duration = Duration::from_millis(50);
/// How long an item may stand still before its lane is passed, unless time is short.
const PATIENCE: Duration = Duration::from_secs(1);
const LEAST_PATIENCE: Duration = Duration::from_millis(200);
const MOST_PASSED: usize = 32;

/// An item to work on.
pub struct Job {
    /// The position of its row.
    pub row: usize,
    pub location: Option<Location>,
    /// The tree's key in [`Earlier`](super::Earlier).
    pub key: Option<u64>,
}

pub struct Lanes {
    turns: Turns,
    state: Mutex<State>,
    lane_has_ended: Condvar,
}

struct State {
    rows: Vec<Row>,
    waiting: VecDeque<Job>,
    /// The jobs that lanes are working on, by the position of their row.
    taken: BTreeMap<usize, Taken>,
    /// Whether there is a lane that has not been passed.
    has_open_lane: bool,
    /// Whether one job must wait for another that is unfinished.
    depends_on: fn(&Location, &Location) -> bool,
}

struct Taken {
    underway: Underway,
    location: Option<Location>,
    is_passed: bool,
    /// Dropped when the lane is done with the item, which tells `Strays` that it is not stuck.
    token: Arc<()>,
}

impl Lanes {
    pub fn new(turns: Turns, rows: Vec<Row>, waiting: VecDeque<Job>) -> Arc<Self> {
        // A quick check has no long work, so if one of its calls stands still, the whole filesystem
        // is taken to be stuck.
        let depends_on = if turns.options.is_quick {
            Location::is_on_the_filesystem_of
        } else {
            Location::overlaps
        };
        let state =
            State { rows, waiting, taken: BTreeMap::new(), has_open_lane: false, depends_on };
        Arc::new(Self { turns, state: Mutex::new(state), lane_has_ended: Condvar::new() })
    }

    /// Returns the rows as they are when all is done, or shortly after the run must stop.
    pub fn work_through(self: &Arc<Self>, observer: &impl Observer) -> Vec<Row> {
        self.watch(observer);
        observer.underway(&[]);
        let mut state = lock(&self.state);
        let mut rows = mem::take(&mut state.rows);
        let Options { strays, cancel, .. } = &self.turns.options;
        // The stuck workers that a walk has left behind still hold its cancel flag, so the flag
        // lives as long as they do.
        let stuck = rows.iter().filter(|row| row.report().is_some() && row.has_hung());
        for location in stuck.filter_map(|row| row.item.subject.volume()?.location()) {
            strays.note(location.clone(), cancel);
        }
        for (&row, taken) in &state.taken {
            rows[row].verdict = Verdict::Hung(taken.underway.activity.counts);
            if let Some(location) = &taken.location {
                strays.note(location.clone(), &taken.token);
            }
        }
        for job in state.waiting.iter().filter(|job| state.is_near(job, state.depends_on)) {
            rows[job.row].verdict = Verdict::Hung(Counts::default());
        }
        state.waiting.clear();
        rows
    }

    fn watch(self: &Arc<Self>, observer: &impl Observer) {
        let options = &self.turns.options;
        let mut stopped_at = None;
        loop {
            let mut state = lock(&self.state);
            if options.must_stop() {
                stopped_at.get_or_insert_with(Instant::now);
            }
            let is_done =
                state.taken.is_empty() && (state.waiting.is_empty() || stopped_at.is_some());
            if is_done || stopped_at.is_some_and(|at| at.elapsed() >= GRACE) {
                return;
            }
            state.pass_what_stands_still(patience(options));
            if stopped_at.is_none() && !state.has_open_lane && state.next().is_some() {
                state.has_open_lane = true;
                drop(state);
                self.open_lane(observer);
                continue;
            }
            let waited = self.lane_has_ended.wait_timeout(state, WATCH_EVERY);
            let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            let underway: Vec<_> = state.taken.values().map(|t| t.underway.clone()).collect();
            drop(state);
            observer.underway(&underway);
        }
    }

    /// Starts a lane. If no thread can be started, as at a limit on processes, the calling thread
    /// becomes the lane.
    fn open_lane(self: &Arc<Self>, observer: &impl Observer) {
        let lanes = Arc::clone(self);
        if let Err(error) = thread::Builder::new().spawn(move || lanes.drive()) {
            if self.turns.options.deadline.is_some() {
                observer.unwatched(&error);
            }
            self.drive();
        }
    }

    fn drive(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        loop {
            let next = state.next().filter(|_| !self.turns.options.must_stop());
            let Some(job) = next.and_then(|at| state.waiting.remove(at)) else {
                state.has_open_lane = false;
                break;
            };
            let (row, location) = (job.row, job.location.clone());
            let mut result = state.rows[row].clone();
            let underway = Underway::new(&result.item);
            state
                .taken
                .insert(row, Taken { underway, location, is_passed: false, token: Arc::default() });
            drop(state);

            if let Err(message) = watchdog::attempt(|| self.work_on(&mut result, job)) {
                result.verdict = Verdict::Problem(Problem::Panicked(message));
            }

            state = lock(&self.state);
            // The rows are gone if the run has given this lane up.
            if let Some(place) = state.rows.get_mut(row) {
                *place = result;
            }
            if state.taken.remove(&row).is_some_and(|taken| taken.is_passed) {
                break;
            }
        }
        drop(state);
        self.lane_has_ended.notify_one();
    }

    fn work_on(self: &Arc<Self>, result: &mut Row, Job { row, location, key }: Job) {
        let (lanes, owned) = (Arc::clone(self), Arc::clone(&result.item));
        let total_entries = OnceLock::new();
        self.turns.take(result, key, move |activity| {
            // This asks the filesystem, which the watching thread must never do.
            let count = || {
                let size = Size::of(owned.subject.path()?, location.as_ref()?)?;
                size.is_its_own.then_some(size.entries)
            };
            let total_entries = (activity.visits > 0).then(|| *total_entries.get_or_init(count));
            if let Some(Taken { underway, .. }) = lock(&lanes.state).taken.get_mut(&row) {
                underway.total_entries = total_entries.flatten();
                underway.observe(activity);
            }
        });
    }
}

impl State {
    fn pass_what_stands_still(&mut self, patience: Duration) {
        let may_pass = self.taken.len() <= MOST_PASSED;
        let mut open = self.taken.values_mut().filter(|taken| !taken.is_passed);
        if let Some(taken) = open.find(|taken| may_pass && taken.underway.standstill() >= patience)
        {
            taken.is_passed = true;
            self.has_open_lane = false;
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

    /// Whether `job` is `near` to a job that a lane is still working on.
    fn is_near(&self, job: &Job, near: fn(&Location, &Location) -> bool) -> bool {
        let mut unfinished = self.taken.values().flat_map(|taken| &taken.location);
        job.location.as_ref().is_some_and(|own| unfinished.any(|other| near(own, other)))
    }
}

fn patience(options: &Options) -> Duration {
    let left = options.deadline.map(|end| end.saturating_duration_since(Instant::now()));
    left.map_or(PATIENCE, |left| (left / 8).clamp(LEAST_PATIENCE, PATIENCE))
}
