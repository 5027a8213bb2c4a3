//! The runs that `undo` can reverse. Each is a directory with the library's *records*: the old
//! labels of each tree that the run changed.
//!
//! The library makes the directory when it first has something to write. `run.json`, which says how
//! the run ended, is added afterwards. So a directory without that file belongs to a run that was
//! killed or is still going on.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use selinux_relabel::Record;
use serde::{Deserialize, Serialize};

use super::whole_file;
use crate::model::Problem;

pub const DIRECTORY: &str = "/var/lib/selinux-relabel/undo";
const ENDING_FILE: &str = "run.json";
/// Later versions may add fields, but must keep these.
const VERSION: u32 = 1;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A run is kept for this long, and only while it is among the [`MOST_KEPT`] latest.
const KEPT_FOR: Duration = DAY.saturating_mul(30);
const MOST_KEPT: usize = 100;

#[derive(Clone, Debug)]
pub struct RecordedRun {
    /// When it began, in UTC, and a hash of what it was asked to do.
    pub id: String,
    pub stage: Stage,
    /// The command line, quoted for a shell. `None` if no attempt got as far as saving it.
    pub command: Option<String>,
    /// When an attempt at it last began or ended.
    pub time: SystemTime,
    /// The records that an unfinished `undo` has already been through.
    pub undone: BTreeSet<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Running the same command again continues this run, and adds to its records.
    Unfinished,
    Finished,
    PartlyUndone,
    Undone,
}

#[derive(Serialize, Deserialize)]
struct Ending {
    version: u32,
    stage: Stage,
    command: Option<String>,
    time: SystemTime,
    undone: BTreeSet<PathBuf>,
}

impl RecordedRun {
    /// The run to record `request` in: an unfinished run of the same request that is less than a
    /// day old, or else a new one.
    ///
    /// Nothing is written yet.
    pub fn for_request(request: impl Hash) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(request);
        let suffix = format!("-{:06x}", hash >> 40);
        let runs = all().unwrap_or_default();
        let position = runs.iter().position(|run| run.id.ends_with(&suffix));
        // Continuing a run makes it the latest. If a later run has touched the same trees, the two
        // would then be undone in the wrong order.
        let is_open = |&position: &usize| {
            let (later, run) = (&runs[..position], &runs[position]);
            run.stage == Stage::Unfinished
                && run.age() < DAY
                && !later.iter().any(|later| later.overlaps(run))
        };
        if let Some(position) = position.filter(is_open) {
            return runs[position].clone();
        }
        let new = |later| {
            let began = Timestamp::now() + Duration::from_secs(later);
            Self::unfinished(
                format!("{}{suffix}", began.strftime("%Y%m%d-%H%M%S")),
                SystemTime::now(),
            )
        };
        (0..u64::MAX).map(new).find(|run| !run.directory().exists()).expect("one is free")
    }

    fn unfinished(id: String, time: SystemTime) -> Self {
        Self { id, stage: Stage::Unfinished, command: None, time, undone: BTreeSet::new() }
    }

    fn overlaps(&self, other: &Self) -> bool {
        let tops = |run: &Self| -> Vec<PathBuf> {
            run.records().iter().flatten().map(|record| record.top().into()).collect()
        };
        let others = tops(other);
        tops(self).iter().any(|a| others.iter().any(|b| a.starts_with(b) || b.starts_with(a)))
    }

    /// The run with this id, or else the latest.
    pub fn find(id: Option<&str>) -> Result<Self, Problem> {
        let is_meant = |run: &Self| id.is_none_or(|id| run.id == id.trim());
        Self::list()?
            .into_iter()
            .find(is_meant)
            .ok_or_else(|| Problem::NoSuchRun(id.map(Into::into)))
    }

    /// The runs that have something to undo, the latest first.
    pub fn list() -> Result<Vec<Self>, Problem> {
        let mut runs = match all() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            runs => runs.map_err(|error| Problem::input("list", DIRECTORY.as_ref(), error))?,
        };
        runs.retain(Self::has_records);
        Ok(runs)
    }

    pub fn directory(&self) -> PathBuf {
        Path::new(DIRECTORY).join(&self.id)
    }

    /// The run's records, the newest first, and then a problem for each that cannot be read.
    pub fn records(&self) -> Vec<Result<Record, Problem>> {
        let records = Record::all_in(self.directory()).unwrap_or_else(|error| vec![Err(error)]);
        records.into_iter().map(|record| Ok(record?)).collect()
    }

    /// A damaged record counts too, so that it gets reported.
    pub fn has_records(&self) -> bool {
        self.directory().is_dir() && !self.records().is_empty()
    }

    /// Makes a run that is being continued the latest, in case this attempt is killed.
    pub fn begin(&mut self) -> Result<(), Problem> {
        self.time = SystemTime::now();
        if self.has_records() { self.reach(Stage::Unfinished) } else { Ok(()) }
    }

    /// Notes how an attempt has ended, and removes old runs. It leaves no trace of a run that had
    /// nothing to record.
    pub fn end(&mut self, command: String, is_finished: bool) -> Result<(), Problem> {
        if !self.has_records() {
            _ = fs::remove_dir(self.directory());
            return Ok(());
        }
        (self.command, self.time) = (Some(command), SystemTime::now());
        self.reach(if is_finished { Stage::Finished } else { Stage::Unfinished })?;
        for (position, run) in all().into_iter().flatten().enumerate() {
            if position >= MOST_KEPT || run.age() > KEPT_FOR {
                _ = fs::remove_dir_all(run.directory());
            }
        }
        Ok(())
    }

    pub fn reach(&mut self, stage: Stage) -> Result<(), Problem> {
        self.stage = stage;
        if stage != Stage::PartlyUndone {
            self.undone.clear();
        }
        let Self { command, time, undone, .. } = self.clone();
        let ending = Ending { version: VERSION, stage, command, time, undone };
        let path = self.directory().join(ENDING_FILE);
        whole_file::replace(&path, |mut file| file.write_all(&serde_json::to_vec(&ending)?))
            .map_err(|error| Problem::io("write", &path, error))
    }

    fn age(&self) -> Duration {
        self.time.elapsed().unwrap_or_default()
    }

    fn read(entry: &fs::DirEntry) -> Option<Self> {
        let id = entry.file_name().into_string().ok()?;
        let changed_at = entry.metadata().ok().filter(fs::Metadata::is_dir)?.modified().ok()?;
        let text = fs::read(entry.path().join(ENDING_FILE)).unwrap_or_default();
        Some(match serde_json::from_slice(&text) {
            Ok(Ending { stage, command, time, undone, .. }) => {
                Self { id, stage, command, time, undone }
            }
            Err(_) => Self::unfinished(id, changed_at),
        })
    }
}

/// Tells without a write whether a record could be made.
pub fn check_writable() -> io::Result<()> {
    whole_file::check_writable(DIRECTORY.as_ref())
}

/// Every run in the directory, the latest first.
fn all() -> io::Result<Vec<RecordedRun>> {
    let entries = fs::read_dir(DIRECTORY)?.flatten();
    let mut runs: Vec<_> = entries.filter_map(|entry| RecordedRun::read(&entry)).collect();
    runs.sort_by_key(|run| std::cmp::Reverse(run.time));
    Ok(runs)
}
