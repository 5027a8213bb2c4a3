//! The long walks that are going on, in a file for each run, which `status` shows.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use selinux_relabel::internal::Underway;
use serde::{Deserialize, Serialize};

use super::RunFile;
use crate::format::walk::Walk;

const DIRECTORY: &str = "walks";
/// Later versions may add fields, but must keep these.
const VERSION: u32 = 1;
/// A shorter walk is not shown.
const LONG: Duration = Duration::from_millis(500);
const SAVE_EVERY: Duration = Duration::from_millis(500);
/// A file that has not been saved for this long belongs to a run that was killed.
const LIFETIME: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct SavedWalks {
    version: u32,
    walks: Vec<Walk>,
}

/// Keeps one run's file up to date, and removes it at the end.
#[derive(Default)]
pub struct WalkFile {
    /// The file and when it was last saved, while the run has a long walk.
    saved: RefCell<Option<(RunFile, Instant)>>,
}

impl WalkFile {
    /// Returns the walks that are long enough to be shown.
    pub fn update(&self, underway: &[Underway]) -> Vec<Walk> {
        let long = underway.iter().filter(|one| one.began.elapsed() >= LONG);
        let walks: Vec<_> = long.map(Walk::of).collect();
        let mut saved = self.saved.borrow_mut();
        match (saved.take(), walks.is_empty()) {
            (None, true) => {}
            (Some((file, _)), true) => file.remove(),
            (Some((file, at)), false) if at.elapsed() < SAVE_EVERY => *saved = Some((file, at)),
            (earlier, false) => {
                let file = earlier.map_or_else(new_file, |(file, _)| file);
                _ = file.save(&SavedWalks { version: VERSION, walks: walks.clone() });
                *saved = Some((file, Instant::now()));
            }
        }
        walks
    }
}

fn new_file() -> RunFile {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    let is_abandoned = |file: &RunFile| !was_saved_within(file, 10 * LIFETIME);
    RunFile::all_in(DIRECTORY).filter(is_abandoned).for_each(|file| file.remove());
    let (process, run) = (std::process::id(), RUNS.fetch_add(1, Relaxed));
    RunFile::named(format!("{DIRECTORY}/{process}-{run}.json"))
}

fn was_saved_within(file: &RunFile, time: Duration) -> bool {
    let saved_at = file.path.metadata().and_then(|metadata| metadata.modified());
    saved_at.is_ok_and(|saved_at| saved_at.elapsed().is_ok_and(|age| age < time))
}

impl Drop for WalkFile {
    fn drop(&mut self) {
        self.update(&[]);
    }
}

/// The walks of all live runs, the longest-running first.
pub fn going_on() -> Vec<Walk> {
    let files = RunFile::all_in(DIRECTORY).filter(|file| was_saved_within(file, LIFETIME));
    let records = files.filter_map(|file| file.load::<SavedWalks>().ok().flatten());
    let mut walks: Vec<_> = records.flat_map(|record| record.walks).collect();
    walks.sort_by_key(|walk| std::cmp::Reverse(walk.seconds));
    walks
}
