//! The runs that `undo` can reverse. Each is a directory with the library's *records*: the old
//! labels of each tree that the run changed.
//!
//! The library makes the directory when it first has something to write. `run.json`, which says how
//! far the run has got, is added before it changes a label, and again when it ends.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use jiff::Timestamp;
use nix::unistd::geteuid;
use selinux_relabel::internal::{Severity, WalkListener};
use selinux_relabel::{FirstChange, Record};
use serde::{Deserialize, Serialize};

use crate::format::{Fatal, note};
use crate::state::{RUN_DIRECTORY, whole_file};

const NONE_RECORDED: &str = "no run is recorded; a record is kept by `apply --force`, and by `apply` on a path \
    outside kubelet's directory";
const LATEST_NOT_RECORDED: &str = "the latest `apply` that changed a label was not recorded, since it had --no-undo \
    or was for a pod, so nothing was changed; `relabel-helper undo --list` shows the \
    earlier runs, which you can name";
const SYSTEM_STATE: &str = "/var/lib";
/// While this file exists, the latest `apply` that changed a label is one without a record. It is
/// empty, so that it can be made on a full disk.
const UNRECORDED: &str = "unrecorded-v1";
const RUN_FILE: &str = "run.json";
/// Later versions may add fields, but must keep these.
const VERSION: u32 = 1;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Every run but the latest is kept for this long, and only while it and the later ones are within
/// the next two limits.
const KEPT_FOR: Duration = DAY.saturating_mul(30);
const MOST_KEPT: usize = 100;
const MOST_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedRun {
    version: u32,
    /// Its directory's name: when it began, in UTC, and a hash of what it was asked to do.
    #[serde(skip)]
    pub id: String,
    pub stage: RunStage,
    /// The command line, quoted for a shell. `None` if no attempt got as far as saving it.
    pub command: Option<String>,
    /// When it last changed a label.
    pub time: SystemTime,
    /// The records that an unfinished `undo` has already been through.
    pub undone: BTreeSet<PathBuf>,
    /// True while its attempts have only read the old labels.
    #[serde(default)]
    has_changed_nothing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStage {
    /// Running the same command again continues this run, and adds to its records.
    Unfinished,
    Finished,
    PartlyUndone,
    Undone,
}

/// One `apply`, which becomes the one that `undo` means just before it changes a label.
#[derive(Debug)]
pub struct Attempt {
    pub run: RecordedRun,
    /// Set before the first write, to whether the latest `apply` until then had no record.
    was_unrecorded: OnceLock<bool>,
    has_changed: AtomicBool,
}

impl Attempt {
    /// `command` is the command line, and `request` what it asks for. Nothing is written yet.
    pub fn new(command: String, request: impl Hash) -> Self {
        let run = RecordedRun { command: Some(command), ..RecordedRun::for_request(request) };
        Self { run, was_unrecorded: OnceLock::new(), has_changed: false.into() }
    }

    /// Notes how the attempt has ended, and removes old runs. Returns the run if there is anything
    /// to undo. A run that has changed nothing leaves no trace, unless it was stopped.
    pub fn end(&self, severity: Severity, is_recorded: bool) -> Option<RecordedRun> {
        // A write that is stuck may still succeed.
        let may_change = severity == Severity::Stopped && self.was_unrecorded.get().is_some();
        let has_changed = self.has_changed.load(Relaxed) || may_change;
        if !has_changed && let Some(&was_unrecorded) = self.was_unrecorded.get() {
            set_unrecorded(was_unrecorded);
        }
        let mut run = if has_changed { self.after_a_change() } else { self.run.clone() };
        if !is_recorded || !run.directory().is_dir() {
            return None;
        }
        if run.has_changed_nothing && severity != Severity::Stopped {
            _ = fs::remove_dir_all(run.directory());
            return None;
        }
        let is_finished = severity < Severity::Failed;
        let saved = run.reach(if is_finished { RunStage::Finished } else { RunStage::Unfinished });
        prune(&run);
        if !run.can_be_undone() {
            return None;
        }
        saved.unwrap_or_else(note);
        Some(run)
    }

    fn after_a_change(&self) -> RecordedRun {
        // Runs are ordered by their times, and the clock may have been set back since the latest.
        let latest =
            all().unwrap_or_default().first().map(|run| run.time + Duration::from_nanos(1));
        let time = SystemTime::now().max(latest.unwrap_or(SystemTime::UNIX_EPOCH));
        RecordedRun { has_changed_nothing: false, time, ..self.run.clone() }
    }
}

impl WalkListener for Attempt {
    /// Becomes the latest `apply` before its first write, since it may be killed right after.
    fn first_change(&self, change: FirstChange, is_recorded: bool) {
        self.has_changed.fetch_or(change == FirstChange::Made, Relaxed);
        self.was_unrecorded.get_or_init(|| {
            let was_unrecorded = is_unrecorded();
            if is_recorded {
                _ = self.after_a_change().reach(RunStage::Unfinished);
            }
            set_unrecorded(!is_recorded);
            was_unrecorded
        });
    }
}

impl RecordedRun {
    /// The run to record `request` in: an unfinished run of the same request that is less than a
    /// day old, or else a new one.
    fn for_request(request: impl Hash) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(request);
        let suffix = format!("-{:06x}", hash >> 40);
        let runs = all().unwrap_or_default();
        let position = runs.iter().position(|run| run.id.ends_with(&suffix));
        // Continuing a run makes it the latest. If a later run has touched the same trees, the two
        // would then be undone in the wrong order.
        let is_open = |&position: &usize| {
            let (later, run) = (&runs[..position], &runs[position]);
            run.stage == RunStage::Unfinished
                && run.age() < DAY
                && !later.iter().any(|later| later.overlaps(run))
        };
        if let Some(position) = position.filter(is_open) {
            return runs[position].clone();
        }
        let new = |later| {
            let began = Timestamp::now() + Duration::from_secs(later);
            let id = format!("{}{suffix}", began.strftime("%Y%m%d-%H%M%S"));
            Self { has_changed_nothing: true, ..Self::unfinished(id, SystemTime::now()) }
        };
        (0..u64::MAX).map(new).find(|run| !run.directory().exists()).expect("one is free")
    }

    fn unfinished(id: String, time: SystemTime) -> Self {
        let (stage, undone) = (RunStage::Unfinished, BTreeSet::new());
        Self {
            version: VERSION,
            id,
            stage,
            command: None,
            time,
            undone,
            has_changed_nothing: false,
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        let tops = |run: &Self| -> Vec<PathBuf> {
            run.records().iter().flatten().map(|record| record.top().into()).collect()
        };
        let others = tops(other);
        tops(self).iter().any(|a| others.iter().any(|b| a.starts_with(b) || b.starts_with(a)))
    }

    /// The run with this id, or else the latest `apply` that changed a label.
    pub fn find(id: Option<&str>) -> Result<Self, Fatal> {
        if id.is_none() && is_unrecorded() {
            return Err(Fatal::bad_input(LATEST_NOT_RECORDED));
        }
        let is_meant = |run: &Self| id.is_none_or(|id| run.id == id.trim());
        let unknown =
            |id| format!("no run {id:?} is recorded; `relabel-helper undo --list` shows them");
        let missing = || Fatal::bad_input(id.map_or(NONE_RECORDED.into(), unknown));
        Self::list()?.into_iter().find(is_meant).ok_or_else(missing)
    }

    /// The runs that have something to undo, the latest first.
    pub fn list() -> Result<Vec<Self>, Fatal> {
        let mut runs = match all() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            runs => runs.map_err(|error| Fatal::input("list", &directory(), error))?,
        };
        runs.retain(Self::can_be_undone);
        Ok(runs)
    }

    pub fn directory(&self) -> PathBuf {
        directory().join(&self.id)
    }

    /// The run's records, the newest first, and then an error for each that cannot be read.
    pub fn records(&self) -> Vec<selinux_relabel::Result<Record>> {
        Record::all_in(self.directory()).unwrap_or_else(|error| vec![Err(error)])
    }

    /// A damaged record counts too, so that it gets reported.
    fn can_be_undone(&self) -> bool {
        !self.has_changed_nothing && !self.records().is_empty()
    }

    fn bytes(&self) -> u64 {
        let files = fs::read_dir(self.directory()).into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    }

    pub fn reach(&mut self, stage: RunStage) -> Result<(), Fatal> {
        self.stage = stage;
        if stage != RunStage::PartlyUndone {
            self.undone.clear();
        }
        let path = self.directory().join(RUN_FILE);
        whole_file::replace(&path, |mut file| file.write_all(&serde_json::to_vec(self)?))
            .map_err(|error| Fatal::io("write", &path, error))
    }

    fn age(&self) -> Duration {
        self.time.elapsed().unwrap_or_default()
    }

    fn read(entry: &fs::DirEntry) -> Option<Self> {
        let id = entry.file_name().into_string().ok()?;
        let changed_at = entry.metadata().ok().filter(fs::Metadata::is_dir)?.modified().ok()?;
        let text = fs::read(entry.path().join(RUN_FILE)).unwrap_or_default();
        Some(match serde_json::from_slice(&text) {
            Ok(saved) => Self { version: VERSION, id, ..saved },
            Err(_) => Self::unfinished(id, changed_at),
        })
    }
}

/// Root's records are the system's. Any other user has their own, and so has one who is root only
/// in a user namespace, as under `podman unshare`.
fn directory() -> PathBuf {
    let is_ours = fs::metadata(SYSTEM_STATE).is_ok_and(|found| found.uid() == geteuid().as_raw());
    let own = || {
        let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        chosen.or_else(|| Some(env::home_dir()?.join(".local/state")))
    };
    (!is_ours).then(own).flatten().unwrap_or(SYSTEM_STATE.into()).join("selinux-relabel/undo")
}

fn is_unrecorded() -> bool {
    unrecorded_files().iter().any(|file| file.exists())
}

fn set_unrecorded(is_unrecorded: bool) {
    if !is_unrecorded {
        _ = unrecorded_files().map(fs::remove_file);
    } else if directory().exists() {
        _ = unrecorded_files().iter().any(|file| fs::write(file, "").is_ok());
    }
}

/// The second is for a state directory that is read-only, which is one reason to keep no record.
fn unrecorded_files() -> [PathBuf; 2] {
    [&directory(), Path::new(RUN_DIRECTORY)].map(|directory| directory.join(UNRECORDED))
}

/// Removes the runs that are past a limit, but neither `current` nor the latest that can be undone.
fn prune(current: &RecordedRun) {
    let runs = all().unwrap_or_default();
    let latest = runs.iter().position(RecordedRun::can_be_undone);
    let mut bytes = 0_u64;
    for (position, run) in runs.iter().enumerate() {
        bytes = bytes.saturating_add(run.bytes());
        let is_past_a_limit = position >= MOST_KEPT || bytes > MOST_BYTES || run.age() > KEPT_FOR;
        if is_past_a_limit && Some(position) != latest && run.id != current.id {
            _ = fs::remove_dir_all(run.directory());
        }
    }
}

/// Every run in the directory, the latest first.
fn all() -> io::Result<Vec<RecordedRun>> {
    let entries = fs::read_dir(directory())?.flatten();
    let mut runs: Vec<_> = entries.filter_map(|entry| RecordedRun::read(&entry)).collect();
    runs.sort_by_key(|run| std::cmp::Reverse(run.time));
    Ok(runs)
}
