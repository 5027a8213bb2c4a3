//! When a run must stop, and how fast it may go.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::fs::mutex::locked;

/// The longest that a sleeper goes without noticing a stop.
const NAP: Duration = Duration::from_millis(10);
/// How much lost time a rate-limited run may make up at once. Sleeps always overshoot a little.
const BURST: Duration = Duration::from_millis(5);

/// What the visit of one entry counts for under a rate limit, in tenths.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Effort {
    Full = 10,
    /// Only its inode number is compared.
    Search = 1,
}

#[derive(Debug)]
pub(crate) struct Control {
    cancel: Option<Arc<AtomicBool>>,
    deadline: Option<Instant>,
    halted: AtomicBool,
    /// How many entries have been visited, over all the walks of the run.
    visits: AtomicU64,
    /// The time between entries, and when the next one is due.
    pace: Option<(Duration, Mutex<Instant>)>,
}

impl Control {
    pub fn new(
        cancel: Option<Arc<AtomicBool>>,
        deadline: Option<Instant>,
        entries_per_second: Option<NonZeroU64>,
    ) -> Self {
        let pace = entries_per_second
            .map(|rate| (Duration::from_nanos(1_000_000_000 / rate), Mutex::new(Instant::now())));
        Self { cancel, deadline, halted: AtomicBool::new(false), visits: AtomicU64::new(0), pace }
    }

    pub(super) fn count_visits(&self, visits: u64) {
        self.visits.fetch_add(visits, Relaxed);
    }

    pub fn visits(&self) -> u64 {
        self.visits.load(Relaxed)
    }

    /// Stops the run for a reason of its own, as opposed to the caller's flag or deadline.
    pub fn halt(&self) {
        self.halted.store(true, Relaxed);
    }

    pub fn has_deadline(&self) -> bool {
        self.deadline.is_some()
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.as_ref().is_some_and(|flag| flag.load(Relaxed))
    }

    /// Whether the caller's flag or deadline has stopped the run.
    pub fn is_interrupted(&self) -> bool {
        self.is_cancelled() || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    pub fn must_stop(&self) -> bool {
        self.halted.load(Relaxed) || self.is_interrupted()
    }

    /// Waits until the rate limit allows one more entry. False if the run must stop instead.
    pub fn admit(&self, effort: Effort) -> bool {
        let Some((interval, next)) = &self.pace else { return !self.must_stop() };
        let now = Instant::now();
        let due = {
            let mut next = locked(next);
            *next = (*next).max(now.checked_sub(BURST).unwrap_or(now))
                + *interval * effort as u32 / Effort::Full as u32;
            *next
        };
        self.sleep(due.saturating_duration_since(now))
    }

    /// Sleeps for `time`. Returns false, without finishing the sleep, if the run must stop.
    pub fn sleep(&self, time: Duration) -> bool {
        let end = Instant::now() + time;
        while !self.must_stop() {
            match end.saturating_duration_since(Instant::now()) {
                Duration::ZERO => return true,
                left => thread::sleep(left.min(NAP)),
            }
        }
        false
    }
}
