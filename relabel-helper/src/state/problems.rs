//! Records each problem that a run leaves unsolved, in a file of its own, until the problem is
//! gone.
//!
//! A problem is gone when a later run finds the volume in order, when the label of the volume's top
//! directory shows that someone else has dealt with it, or when its pod is gone.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use selinux_relabel::internal::PodId;
use selinux_relabel::{Label, MountTable};
use serde::{Deserialize, Serialize};

use super::run_file::RunFile;
use crate::format::Trouble;

const DIRECTORY: &str = "problems";
/// Later versions may add fields, but must keep these.
const VERSION: u32 = 1;

/// One container's problem with one volume.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedProblem {
    pub pod_uid: String,
    pub pod_name: Option<String>,
    pub container: String,
    /// The volume's name as it is shown. `None` for a problem of the container as a whole.
    pub volume: Option<String>,
    pub reason: Trouble,
    pub detail: String,
    /// The command that would label the volume, once the cause is mended.
    pub command: Option<String>,
    /// RFC 3339, in UTC.
    pub since: String,
    /// The problem ends when this path disappears. It is the pod's directory, or the bundle of a
    /// container that is not kubelet's.
    pub lasts_with: PathBuf,
    pub top: Option<RecordedTop>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedTop {
    pub path: PathBuf,
    pub wanted: String,
    /// Whether the top already had the wanted label when the problem was recorded. If it did, only
    /// a look at every entry can tell that the problem is gone.
    pub was_right: bool,
}

#[derive(Serialize, Deserialize)]
struct SavedProblem {
    version: u32,
    #[serde(flatten)]
    problem: RecordedProblem,
}

impl RecordedProblem {
    pub fn pod(&self) -> PodId {
        PodId { name: self.pod_name.clone(), uid: self.pod_uid.clone() }
    }

    /// Replaces an earlier record of the same container and volume, but keeps its time.
    pub fn save(mut self) -> io::Result<()> {
        let key = (&self.pod_uid, &self.container, &self.volume);
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
        let file =
            RunFile::named(format!("{DIRECTORY}/{}-{hash:016x}.json", prefix(&self.pod_uid)));
        if let Some(earlier) = load(&file).filter(|earlier| earlier.reason == self.reason) {
            self.since = earlier.since;
        }
        file.save(&SavedProblem { version: VERSION, problem: self })
    }

    fn has_outlived_its_pod(&self) -> bool {
        matches!(self.lasts_with.try_exists(), Ok(false))
    }

    /// Whether the volume's top has gained the wanted label, lost it or vanished since the problem
    /// was recorded. A top that has lost the label belongs to a new sandbox, which gets a new walk.
    fn has_been_overtaken(&self, mounts: &MountTable) -> bool {
        // A file server may never answer.
        let is_safe =
            |top: &&RecordedTop| self.reason != Trouble::NotAnswering && mounts.is_local(&top.path);
        let Some(top) = self.top.as_ref().filter(is_safe) else { return false };
        match (Label::of_path(&top.path), top.wanted.parse()) {
            (Ok(found), Ok(wanted)) => {
                found.is_some_and(|found| found.is_finished_for(&wanted)) != top.was_right
            }
            (found, _) => found.is_err_and(|error| error.errno() == Some(libc::ENOENT)),
        }
    }
}

/// Removes the problems of the pods in `uids` for which `is_gone` returns true.
pub fn forget<'a>(uids: impl Iterator<Item = &'a str>, is_gone: impl Fn(&RecordedProblem) -> bool) {
    let prefixes: HashSet<_> = uids.map(prefix).collect();
    let is_theirs = |file: &RunFile| {
        let name = file.path().file_name().and_then(OsStr::to_str).unwrap_or_default();
        name.rsplit_once('-').is_some_and(|(prefix, _)| prefixes.contains(prefix))
    };
    let files = RunFile::all_in(DIRECTORY).filter(is_theirs);
    files.filter(|file| load(file).as_ref().is_some_and(&is_gone)).for_each(|file| file.remove());
}

/// When a problem was last recorded or removed.
pub fn changed_at() -> Option<SystemTime> {
    RunFile::named(DIRECTORY).path().metadata().and_then(|found| found.modified()).ok()
}

/// Removes the problems of pods that are gone, so that the directory cannot grow for ever.
pub fn prune() {
    keep(|problem| !problem.has_outlived_its_pod());
}

/// The problems that still hold, by pod and volume. The others are removed.
pub fn current(mounts: &MountTable) -> Vec<RecordedProblem> {
    let mut problems = keep(|p| !p.has_outlived_its_pod() && !p.has_been_overtaken(mounts));
    problems.sort_by_cached_key(|p| (p.pod(), p.volume.clone(), p.container.clone()));
    problems
}

fn keep(holds: impl Fn(&RecordedProblem) -> bool) -> Vec<RecordedProblem> {
    let mut kept = Vec::new();
    for file in RunFile::all_in(DIRECTORY) {
        match load(&file) {
            Some(problem) if holds(&problem) => kept.push(problem),
            Some(_) => file.remove(),
            None => {}
        }
    }
    kept
}

fn load(file: &RunFile) -> Option<RecordedProblem> {
    Some(file.load::<SavedProblem>().ok()??.problem)
}

/// The part of a uid that goes into a file name. A static pod's uid can be so long that it would
/// leave no room for the rest of the name.
fn prefix(uid: &str) -> String {
    format!("{uid:.40}")
}
