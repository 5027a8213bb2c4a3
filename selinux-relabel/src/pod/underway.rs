//! An item that is being worked on: how fast it goes, and whether it goes at all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Activity, Stage};

use crate::plan::Item;

#[derive(Clone, Debug)]
pub struct Underway {
    pub item: Arc<Item>,
    /// What its run has last reported.
    pub activity: Activity,
    /// Known where the volume is a whole filesystem that counts its inodes.
    pub total_entries: Option<u64>,
    pub began: Instant,
    /// When the current walk began: after the wait for the lock, or after recording the old labels.
    pub walk_began: Instant,
    moved_at: Instant,
}

impl Underway {
    pub(super) fn new(item: &Arc<Item>) -> Self {
        let (item, now) = (Arc::clone(item), Instant::now());
        let activity = Activity::default();
        Self { item, activity, total_entries: None, began: now, walk_began: now, moved_at: now }
    }

    pub(super) fn observe(&mut self, activity: Activity) {
        if activity.stage == Stage::Waiting {
            self.walk_began = Instant::now();
        } else if activity.visits != self.activity.visits {
            // The count of visits starts again when the labelling follows the recording of old
            // labels.
            if activity.visits < self.activity.visits {
                self.walk_began = Instant::now();
            }
            self.moved_at = Instant::now();
        }
        self.activity = activity;
    }

    /// How long the item has made no progress, whether it is stuck in the kernel or waiting for
    /// another run.
    pub fn standstill(&self) -> Duration {
        self.moved_at.elapsed()
    }
}
