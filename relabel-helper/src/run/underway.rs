//! An item that is being worked on: how fast it goes, and whether it goes at all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use selinux_relabel::{Activity, Stage};

use crate::plan::Item;
use crate::store::walks::{State, Walk};

/// A walk that has not moved for this long is shown as not answering.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Underway {
    pub item: Arc<Item>,
    pub(super) activity: Activity,
    pub(super) total_entries: Option<u64>,
    pub began: Instant,
    /// When the current walk began: after the wait for its turn, or after recording the old labels.
    walk_began: Instant,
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

    /// The item's progress figures, under the pod and volume names that are to be shown.
    pub fn to_walk(&self, pod: Option<String>, volume: String) -> Walk {
        let Activity { stage, counts, visits, .. } = self.activity;
        let walked_for = self.walk_began.elapsed();
        let state = match stage {
            _ if self.standstill().min(walked_for) >= SILENCE => State::NotAnswering,
            Stage::Waiting => State::Waiting,
            Stage::Walking | Stage::Recording => State::Walking,
            _ => State::LookingAgain,
        };
        let rate = (u128::from(visits) * 1000).checked_div(walked_for.as_millis());
        let entries_per_second = rate.and_then(|rate| rate.try_into().ok()).unwrap_or(0);
        let total_entries = self.total_entries.filter(|&total| total >= counts.total());
        let left = total_entries.filter(|_| state == State::Walking && entries_per_second > 0);
        Walk {
            pod,
            volume,
            state,
            entries: counts.total(),
            changed: counts.changed,
            entries_per_second,
            seconds: self.began.elapsed().as_secs(),
            total_entries,
            seconds_left: left.map(|total| (total - counts.total()).div_ceil(entries_per_second)),
        }
    }
}
