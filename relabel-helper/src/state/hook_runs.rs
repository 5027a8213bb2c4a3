//! How often the hook has run since the boot, and for how long. `watch` serves these as metrics.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::fcntl::{Flock, FlockArg};
use serde::{Deserialize, Serialize};

use super::run_file::RunFile;

const FILE: &str = "hook-runs.json";
/// Later versions may add fields, but must keep these and the bounds.
const VERSION: u32 = 1;
/// The upper bound of each bucket of the histogram of durations, in milliseconds.
pub const BOUNDS: [u32; 10] = [10, 25, 50, 100, 250, 1_000, 5_000, 15_000, 60_000, 120_000];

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
    pub fn add(had_problem: bool, has_failed: bool, elapsed: Duration) -> io::Result<()> {
        let file = RunFile::named(FILE).open_to_edit()?;
        let file = Flock::lock(file, FlockArg::LockExclusive).map_err(|(_, errno)| errno)?;
        let mut hook_runs =
            Self::read(&file).unwrap_or(Self { version: VERSION, ..Self::default() });
        *match (has_failed, had_problem) {
            (true, _) => &mut hook_runs.failed_container,
            (false, true) => &mut hook_runs.problem,
            (false, false) => &mut hook_runs.ok,
        } += 1;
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
        let file = File::open(RunFile::named(FILE).path()).ok()?;
        let locked = Flock::lock(file, FlockArg::LockSharedNonblock).ok()?;
        Self::read(&locked)
    }

    fn read(mut file: &File) -> Option<Self> {
        let mut text = Vec::new();
        file.read_to_end(&mut text).ok()?;
        serde_json::from_slice(&text).ok()
    }
}
