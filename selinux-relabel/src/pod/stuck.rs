//! The threads that earlier runs of this process have left stuck in a filesystem.
//!
//! Each further call to that filesystem would leave one more thread stuck, so a run passes over the
//! volumes on it until the stuck call has returned.

use std::any::Any;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::watchdog;
use crate::Location;
use crate::fs::mutex::locked;

/// Any value that a stuck thread holds until it is done. Once it is dropped, the call has returned.
type Held = dyn Any + Send + Sync;

/// The filesystems in which a call of this process is stuck.
#[derive(Debug, Default)]
pub struct StuckCalls(Mutex<Vec<(Location, Weak<Held>)>>);

impl StuckCalls {
    /// Does `work`, which touches `location`, on another thread. `None` if that filesystem is stuck
    /// already, or does not answer within `limit`.
    pub fn within<T: Send + 'static>(
        &self,
        location: &Location,
        limit: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        if self.are_stuck_near(location) {
            return None;
        }
        let token = Arc::new(());
        let held = Arc::clone(&token);
        if let Some((answer, _)) = watchdog::within(limit, move || (work(), held)) {
            return Some(answer);
        }
        self.note(location.clone(), Arc::<()>::downgrade(&token));
        None
    }

    pub(super) fn note(&self, location: Location, held: Weak<Held>) {
        locked(&self.0).push((location, held));
    }

    pub(super) fn are_stuck_near(&self, location: &Location) -> bool {
        let mut stuck_calls = locked(&self.0);
        stuck_calls.retain(|(_, held)| held.strong_count() > 0);
        stuck_calls.iter().any(|(stuck_in, _)| stuck_in.is_on_the_filesystem_of(location))
    }
}
