//! A run's progress: how fast each item goes, whether it goes at all, and who is told.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::plan::Item;
use crate::{Activity, Stage};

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

/// Receives a run's progress. It is called on the thread that keeps the deadline, so it must not
/// block.
pub trait Observer {
    /// Called many times a second with the items in progress, and with none at the end.
    fn underway(&self, _items: &[Underway]) {}
    /// Called if no thread could be started. The work goes on, but nothing can end it if a
    /// filesystem hangs.
    fn unwatched(&self, _cause: &io::Error) {}
}

/// Nobody watches.
impl Observer for () {}
