//! The long walks that are going on, in a file for each run, which `status` shows.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::run_file::RunFile;

const DIRECTORY: &str = "walks";
/// Later versions may add fields, but must keep these.
const VERSION: u32 = 1;
/// A run saves its file this often.
pub const SAVE_EVERY: Duration = Duration::from_millis(500);
/// A file that has not been saved for this long belongs to a run that was killed.
const LIFETIME: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Walk {
    pub pod: Option<String>,
    pub volume: String,
    pub state: State,
    /// The entries visited so far, including those of earlier attempts.
    pub entries: u64,
    pub changed: u64,
    pub entries_per_second: u64,
    pub seconds: u64,
    /// Known where the volume is a whole filesystem that counts its inodes.
    pub total_entries: Option<u64>,
    pub seconds_left: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Waiting,
    Walking,
    LookingAgain,
    NotAnswering,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    walks: Vec<Walk>,
}

/// One run's file, which is removed when this is dropped.
#[derive(Debug)]
pub struct Notice(RunFile);

impl Notice {
    pub fn new() -> Self {
        static RUNS: AtomicU64 = AtomicU64::new(0);
        RunFile::prune(DIRECTORY, 10 * LIFETIME);
        let (process, run) = (std::process::id(), RUNS.fetch_add(1, Relaxed));
        Self(RunFile::named(format!("{DIRECTORY}/{process}-{run}.json")))
    }

    pub fn save(&self, walks: Vec<Walk>) {
        _ = self.0.save(&Record { version: VERSION, walks });
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        self.0.remove();
    }
}

/// The walks of all live runs, the longest-running first.
pub fn going_on() -> Vec<Walk> {
    let files = RunFile::all_in(DIRECTORY).filter(|file| file.was_saved_within(LIFETIME));
    let records = files.filter_map(|file| file.load::<Record>().ok().flatten());
    let mut walks: Vec<_> = records.flat_map(|record| record.walks).collect();
    walks.sort_by_key(|walk| std::cmp::Reverse(walk.seconds));
    walks
}
