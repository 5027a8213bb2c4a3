//! Starting, supervising and stopping the threads of a walk.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use super::step::Stepper;
use super::tuner::{Sample, Tuner};
use super::{Supervisor, Thread, Visitor, Walker, WorkLeft};

/// Starting a thread costs as much as visiting a few dozen entries, so the calling thread visits
/// this many entries alone...
const ENTRIES_ALONE: u64 = 256;
/// ...unless they take this long, which means slow storage.
const TIME_ALONE: Duration = Duration::from_millis(10);
const SUPERVISE_EVERY: Duration = Duration::from_millis(5);
/// How often the supervisor is asked how many threads there may be.
const ASK_EVERY: Duration = Duration::from_millis(100);
/// How long a stopped run waits for its threads to come back from the kernel.
const GRACE: Duration = Duration::from_millis(250);
/// A small stack is enough since nothing recurses, and there can be many threads.
const STACK_SIZE: usize = 256 << 10;

/// Runs the walk, and returns whether it ended with its threads stuck.
pub(super) fn run<V: Visitor>(
    walk: &Arc<Walker<V>>,
    fixed: Option<NonZeroUsize>,
    most: usize,
    supervisor: &mut dyn Supervisor,
) -> bool {
    let most = fixed.map_or(most, |fixed| most.min(fixed.get()));
    let (mut may_start_threads, mut is_long) = (most > 1, false);
    let (started, earlier_visits) = (Instant::now(), walk.control.visits());
    let (earlier_cpu, mut alone) = (cpu_time(), Stepper::new(walk, Thread::Caller));
    while !walk.control.must_stop() && alone.step() {
        supervisor.tick(&|| WorkLeft::of(&walk.queue.describe()));
        let visits = walk.control.visits() - earlier_visits;
        if !is_long && (visits >= ENTRIES_ALONE || started.elapsed() >= TIME_ALONE) {
            is_long = true;
            supervisor.grows_long();
        }
        if may_start_threads && is_long && walk.queue.has_work() {
            let mut threads = Threads::new(walk);
            let busy = cpu_time().saturating_sub(earlier_cpu).div_duration_f64(started.elapsed());
            if threads.supervise(fixed.is_none().then_some(busy), most, supervisor) {
                return threads.stop();
            }
            may_start_threads = false;
        }
    }
    false
}

/// That of the calling thread.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

struct Threads<'a, V: Visitor> {
    walk: &'a Arc<Walker<V>>,
    handles: Vec<JoinHandle<()>>,
    cpu_nanoseconds: Arc<AtomicU64>,
}

impl<'a, V: Visitor> Threads<'a, V> {
    fn new(walk: &'a Arc<Walker<V>>) -> Self {
        Self { walk, handles: Vec::new(), cpu_nanoseconds: Arc::default() }
    }

    /// Returns once the walk has ended or must stop, or with false if no thread can be started.
    /// `busy` is for the [`Tuner`], and `None` if the number of threads is fixed.
    fn supervise(
        &mut self,
        busy: Option<f64>,
        most: usize,
        supervisor: &mut dyn Supervisor,
    ) -> bool {
        let Walker { queue, control, .. } = &**self.walk;
        let (started, earlier_visits) = (Instant::now(), control.visits());
        let (allowed, mut asked_at) = (supervisor.most_threads(), started);
        let mut tuner = busy.map(|busy| Tuner::new(cores(), most.min(allowed), busy));
        let mut threads = tuner.as_ref().map_or(most, Tuner::threads);
        if !self.resize(threads) {
            return false;
        }
        while !queue.ends_within(SUPERVISE_EVERY) {
            supervisor.tick(&|| WorkLeft::of(&queue.describe()));
            if control.must_stop() {
                break;
            }
            let Some(tuner) = &mut tuner else { continue };
            if asked_at.elapsed() >= ASK_EVERY {
                tuner.limit(most.min(supervisor.most_threads()));
                asked_at = Instant::now();
            }
            tuner.observe(Sample {
                time: started.elapsed(),
                entries: control.visits() - earlier_visits,
                cpu: Duration::from_nanos(self.cpu_nanoseconds.load(Relaxed)),
            });
            if tuner.threads() != threads {
                threads = tuner.threads();
                tracing::debug!(threads, "concurrency changed");
                self.resize(threads);
            }
        }
        true
    }

    /// Sets the number of threads, and returns whether at least one is running.
    fn resize(&mut self, threads: usize) -> bool {
        self.join(JoinHandle::is_finished);
        self.walk.queue.resize(threads, || {
            let (walk, cpu) = (Arc::clone(self.walk), Arc::clone(&self.cpu_nanoseconds));
            let builder = thread::Builder::new().name("relabel".into()).stack_size(STACK_SIZE);
            let thread = builder.spawn(move || work(&walk, &cpu));
            thread.map(|thread| self.handles.push(thread)).is_ok()
        })
    }

    /// Stops the threads, and returns whether they are stuck.
    fn stop(&mut self) -> bool {
        let Walker { queue, control, .. } = &**self.walk;
        if queue.close() {
            control.halt();
        }
        let visits = control.visits();
        // A thread that is left behind finishes the call that it is in, and starts no other.
        let all_returned = queue.ends_within(GRACE);
        self.join(|thread| all_returned || thread.is_finished());
        self.handles.clear();
        !all_returned && control.visits() == visits
    }

    fn join(&mut self, is_ready: impl Fn(&JoinHandle<()>) -> bool) {
        for thread in self.handles.extract_if(.., |thread| is_ready(thread)) {
            if let Err(panic) = thread.join()
                && !thread::panicking()
            {
                std::panic::resume_unwind(panic);
            }
        }
    }
}

impl<V: Visitor> Drop for Threads<'_, V> {
    /// If the progress callback panics, no thread may go on unsupervised.
    fn drop(&mut self) {
        if !self.handles.is_empty() {
            self.stop();
        }
    }
}

fn work<V: Visitor>(walk: &Walker<V>, cpu_nanoseconds: &AtomicU64) {
    /// A task that panics is never marked as done, so the other threads would wait for it for ever.
    struct HaltOnPanic<'a>(&'a super::Control);
    impl Drop for HaltOnPanic<'_> {
        fn drop(&mut self) {
            if thread::panicking() {
                self.0.halt();
            }
        }
    }
    let _guard = HaltOnPanic(&walk.control);

    let mut stepper = Stepper::new(walk, Thread::Started);
    let (mut reported, mut reported_at) = (0, Instant::now());
    while !walk.control.must_stop() && stepper.step() {
        // Reading the CPU clock takes a system call, which is too costly after each small task.
        if reported_at.elapsed() >= Duration::from_millis(1) {
            let used = u64::try_from(cpu_time().as_nanos()).unwrap_or(0);
            cpu_nanoseconds.fetch_add(used.saturating_sub(reported), Relaxed);
            (reported, reported_at) = (used, Instant::now());
        }
    }
}
