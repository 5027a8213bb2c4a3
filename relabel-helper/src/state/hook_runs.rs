//! The hook's latest run, which `status` shows, and the counts of all its runs, which `watch`
//! serves as metrics.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::fcntl::{Flock, FlockArg};
use serde::{Deserialize, Serialize};

use super::RunFile;

const LAST_RUN_FILE: &str = "last-hook.json";
const COUNTS_FILE: &str = "hook-runs.json";
/// Later versions may add fields, but must keep these and the bounds.
const VERSION: u32 = 1;
const LAST_RUN_VERSION: u32 = 1;
/// The upper bound of each bucket of the histogram of durations, in milliseconds.
pub const BOUNDS: [u32; 10] = [10, 25, 50, 100, 250, 1_000, 5_000, 15_000, 60_000, 120_000];

#[derive(Debug, Serialize, Deserialize)]
pub struct LastRun {
    version: u32,
    /// RFC 3339, in UTC.
    pub time: String,
    pub pod: Option<String>,
    pub summary: String,
    /// Whether anything was left undone, which the exit code does not tell.
    pub had_problem: bool,
    pub exit_code: u8,
    /// The uid of the run's pod, if the run's problems were [recorded](super::problems).
    #[serde(default)]
    pub remembered_for: Option<String>,
}

impl LastRun {
    pub fn now(pod: Option<String>, summary: String, had_problem: bool, exit_code: u8) -> Self {
        let time = format!("{:.0}", jiff::Timestamp::now());
        Self {
            version: LAST_RUN_VERSION,
            time,
            pod,
            summary,
            had_problem,
            exit_code,
            remembered_for: None,
        }
    }

    pub fn save(&self) -> io::Result<()> {
        RunFile::named(LAST_RUN_FILE).save(self)
    }

    pub fn load() -> io::Result<Option<Self>> {
        RunFile::named(LAST_RUN_FILE).load()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HookRuns {
    version: u32,
    pub ok: u64,
    /// The runs that left something undone, but let the container start.
    pub problem: u64,
    pub failed_container: u64,
    pub microseconds: u64,
    /// For each bound, the runs that took no longer.
    pub within: [u64; BOUNDS.len()],
}

impl HookRuns {
    /// Counts one run. Hooks run side by side, so the file is locked and rewritten in place.
    pub fn add(run: &LastRun, elapsed: Duration) -> io::Result<()> {
        let file = RunFile::named(COUNTS_FILE).open_to_edit()?;
        let file = Flock::lock(file, FlockArg::LockExclusive).map_err(|(_, errno)| errno)?;
        let earlier = serde_json::from_reader(BufReader::new(&*file));
        let mut hook_runs = earlier.unwrap_or(Self { version: VERSION, ..Self::default() });
        match (run.exit_code, run.had_problem) {
            (0, false) => hook_runs.ok += 1,
            (0, true) => hook_runs.problem += 1,
            _ => hook_runs.failed_container += 1,
        }
        hook_runs.microseconds += u64::try_from(elapsed.as_micros()).unwrap_or_default();
        for (count, bound) in hook_runs.within.iter_mut().zip(BOUNDS) {
            *count += u64::from(elapsed <= Duration::from_millis(bound.into()));
        }
        let text = serde_json::to_vec(&hook_runs)?;
        file.write_all_at(&text, 0)?;
        file.set_len(text.len() as u64)
    }

    /// `None` before the first run, and for the moment in which a hook is writing.
    pub fn load() -> Option<Self> {
        let file = File::open(RunFile::named(COUNTS_FILE).path).ok()?;
        let locked = Flock::lock(file, FlockArg::LockSharedNonblock).ok()?;
        serde_json::from_reader(BufReader::new(&*locked)).ok()
    }
}
