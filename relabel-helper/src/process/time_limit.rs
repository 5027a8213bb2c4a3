//! Ends a command soon after its timeout or a signal, whatever its work is stuck in.
//!
//! The work normally stops by itself, saves its place and tells what it has done. It runs on a
//! second thread, so that the first can end the command if it does not.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use selinux_relabel::internal::watchdog::{self, Patience};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::Abort;

/// How long the work is given to stop by itself.
pub const GRACE: Duration = Duration::from_secs(2);
/// After a signal, how long printing the results may take. It is longer than the journal's limit.
const GRACE_TO_TELL: Duration = Duration::from_secs(4);

static HAS_RESULTS: Mutex<bool> = Mutex::new(false);

/// Returns the flag that Ctrl-C and SIGTERM set, from the first call on.
pub fn stop_on_signals() -> Arc<AtomicBool> {
    static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
        let stop = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            // If no handler can be set, the signal kills the run, and the next run can recover from
            // that.
            _ = signal_hook::flag::register(signal, Arc::clone(&stop));
        }
        stop
    });
    Arc::clone(&STOP)
}

/// Switches the timeout off once there are results, so that a slow reader gets all of them.
///
/// If the work has been given up already, this never returns, and so nothing is told twice.
pub fn lift() {
    *HAS_RESULTS.lock().unwrap_or_else(PoisonError::into_inner) = true;
}

/// Runs `work`, and gives it up if it has not ended `grace` after the timeout or a signal.
pub fn keep<T: Send + 'static>(
    timeout: Option<Duration>,
    grace: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Abort> {
    let (started, stop) = (Instant::now(), stop_on_signals());
    let (mut to_stop, mut to_tell) = (Patience::new(grace), Patience::new(GRACE_TO_TELL));
    let gives_up = || {
        let has_results = HAS_RESULTS.lock().unwrap_or_else(PoisonError::into_inner);
        if *has_results {
            return stop.load(Relaxed) && to_tell.runs_out();
        }
        let is_due = stop.load(Relaxed) || timeout.is_some_and(|time| started.elapsed() >= time);
        let gives_up = is_due && to_stop.runs_out();
        if gives_up {
            // The lock is kept for good, to hold the work in `lift`.
            std::mem::forget(has_results);
        }
        gives_up
    };
    match watchdog::unless(gives_up, work) {
        Some(result) => result.map_err(Abort::Panicked),
        None if stop.load(Relaxed) => Err(Abort::Interrupted),
        None => Err(Abort::OutOfTime),
    }
}
