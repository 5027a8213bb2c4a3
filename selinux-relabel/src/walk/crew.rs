//! Starting, supervising and stopping the threads of a walk.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use super::step::Stepper;
use super::tuner::{Reading, Tuner};
use super::{Thread, Visitor, Walk};

/// A thread costs as much as a few dozen entries, so the caller does this many alone...
const ENTRIES_ALONE: u64 = 256;
/// ...unless they take this long, which means slow storage.
const TIME_ALONE: Duration = Duration::from_millis(10);
const SUPERVISE_EVERY: Duration = Duration::from_millis(5);
/// How long a stopped run waits for its workers to come back from the kernel.
const GRACE: Duration = Duration::from_millis(250);
/// Nothing recurses, and there can be many threads.
const STACK_SIZE: usize = 256 << 10;

/// Runs the walk, and returns whether it got to the end.
pub(super) fn run<V: Visitor>(
    walk: &Arc<Walk<V>>,
    fixed: Option<NonZeroUsize>,
    most: usize,
    tick: &mut dyn FnMut(),
) -> bool {
    let most = fixed.map_or(most, |fixed| most.min(fixed.get()));
    let mut may_hire = most > 1;
    let started = Instant::now();
    let mut alone = Stepper::new(walk, Thread::Caller);
    while !walk.control.must_stop() && alone.step() {
        tick();
        let is_long =
            walk.visited.load(Relaxed) >= ENTRIES_ALONE || started.elapsed() >= TIME_ALONE;
        if may_hire && is_long && walk.queue.has_work() {
            let tuner = fixed.is_none().then(|| Tuner::new(cores(), most));
            Crew::new(walk).supervise(tuner, most, tick);
            // If no thread could be started, the work is still there.
            may_hire = false;
        }
    }
    let is_unfinished = walk.queue.close();
    !is_unfinished && !walk.is_cut_short.load(Relaxed)
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

struct Crew<'a, V: Visitor> {
    walk: &'a Arc<Walk<V>>,
    workers: Vec<JoinHandle<()>>,
    cpu_nanoseconds: Arc<AtomicU64>,
}

impl<'a, V: Visitor> Crew<'a, V> {
    fn new(walk: &'a Arc<Walk<V>>) -> Self {
        Self { walk, workers: Vec::new(), cpu_nanoseconds: Arc::default() }
    }

    fn supervise(mut self, mut tuner: Option<Tuner>, most: usize, tick: &mut dyn FnMut()) {
        let Walk { queue, control, visited, .. } = &**self.walk;
        let started = Instant::now();
        self.resize(tuner.as_ref().map_or(most, Tuner::threads));
        while !self.workers.is_empty() && !queue.ends_within(SUPERVISE_EVERY) {
            tick();
            if control.must_stop() {
                return;
            }
            let reading = Reading {
                time: started.elapsed(),
                entries: visited.load(Relaxed),
                cpu: Duration::from_nanos(self.cpu_nanoseconds.load(Relaxed)),
            };
            if let Some(threads) = tuner.as_mut().and_then(|tuner| tuner.observe(reading)) {
                tracing::debug!(threads, "concurrency changed");
                self.resize(threads);
            }
        }
    }

    fn resize(&mut self, threads: usize) {
        self.walk.queue.allow(threads);
        while self.workers.len() < threads {
            let (walk, cpu) = (Arc::clone(self.walk), Arc::clone(&self.cpu_nanoseconds));
            let builder = thread::Builder::new().name("relabel".into()).stack_size(STACK_SIZE);
            let Ok(worker) = builder.spawn(move || work(&walk, &cpu)) else { return };
            self.workers.push(worker);
        }
    }
}

impl<V: Visitor> Drop for Crew<'_, V> {
    /// Also runs if the progress callback panics, so that no worker goes on unsupervised.
    fn drop(&mut self) {
        if self.workers.is_empty() {
            return;
        }
        if self.walk.queue.close() {
            self.walk.is_cut_short.store(true, Relaxed);
            self.walk.control.halt();
        }
        // A worker that is left behind finishes the call that it is in, and starts no other.
        let all_returned = self.walk.queue.ends_within(GRACE);
        for worker in self.workers.drain(..).filter(|worker| all_returned || worker.is_finished()) {
            if let Err(panic) = worker.join()
                && !thread::panicking()
            {
                std::panic::resume_unwind(panic);
            }
        }
    }
}

fn work<V: Visitor>(walk: &Walk<V>, cpu_nanoseconds: &AtomicU64) {
    /// A task that ends in a panic is never done, and the others would wait for it.
    struct HaltOnPanic<'a>(&'a super::Control);
    impl Drop for HaltOnPanic<'_> {
        fn drop(&mut self) {
            if thread::panicking() {
                self.0.halt();
            }
        }
    }
    let _guard = HaltOnPanic(&walk.control);

    let mut stepper = Stepper::new(walk, Thread::Worker);
    let (mut reported, mut reported_at) = (0, Instant::now());
    while !walk.control.must_stop() && stepper.step() {
        // This clock takes a system call, which is too much for each small directory.
        if reported_at.elapsed() >= Duration::from_millis(1) {
            let used = clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from);
            let used = used.ok().and_then(|used| u64::try_from(used.as_nanos()).ok()).unwrap_or(0);
            cpu_nanoseconds.fetch_add(used.saturating_sub(reported), Relaxed);
            (reported, reported_at) = (used, Instant::now());
        }
    }
}
