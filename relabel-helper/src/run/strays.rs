//! The threads that earlier runs of this process have left stuck in a filesystem.
//!
//! Each further call to that filesystem would leave one more thread stuck, so a run passes over the
//! volumes on it until the stuck call has returned.

use std::any::Any;
use std::sync::{Arc, Mutex, Weak};

use selinux_relabel::Location;

use super::lock;

/// Any value that a stuck thread holds until it is done. Once it is dropped, the call has returned.
type Held = dyn Any + Send + Sync;

#[derive(Debug, Default)]
pub struct Strays(Mutex<Vec<(Location, Weak<Held>)>>);

impl Strays {
    pub(super) fn note(&self, location: Location, held: &Arc<impl Any + Send + Sync>) {
        let held = Arc::downgrade(held);
        lock(&self.0).push((location, held));
    }

    pub(super) fn are_stuck_near(&self, location: &Location) -> bool {
        let mut strays = lock(&self.0);
        strays.retain(|(_, held)| held.strong_count() > 0);
        strays.iter().any(|(stuck_in, _)| stuck_in.is_on_the_filesystem_of(location))
    }
}
