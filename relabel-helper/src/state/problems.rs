//! Records each problem that a run leaves unsolved, in a file of its own, until the problem is
//! gone.
//!
//! A problem is gone when a later run finds the volume in order, when the label of the volume's top
//! directory shows that someone else has dealt with it, or when its pod is gone.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use selinux_relabel::internal::{Container, Places, PodId, Results, Role, Row};
use selinux_relabel::kubelet::Root;
use selinux_relabel::{Label, MountTable};
use serde::{Deserialize, Serialize};

use super::RunFile;
use crate::format::{Trouble, row, suggest};

const DIRECTORY: &str = "problems";
/// Later versions may add fields, but must keep these.
const VERSION: u32 = 1;

/// One container's problem with one volume.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedProblem {
    version: u32,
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

impl RecordedProblem {
    pub fn pod(&self) -> PodId {
        PodId { name: self.pod_name.clone(), uid: self.pod_uid.clone() }
    }

    /// Replaces an earlier record of the same container and volume, but keeps its time.
    fn save(mut self) -> io::Result<()> {
        let key = (&self.pod_uid, &self.container, &self.volume);
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
        let file =
            RunFile::named(format!("{DIRECTORY}/{}-{hash:016x}.json", prefix(&self.pod_uid)));
        let earlier: Option<Self> = file.load().ok().flatten();
        if let Some(earlier) = earlier.filter(|earlier| earlier.reason == self.reason) {
            self.since = earlier.since;
        }
        file.save(&self)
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

/// Forgets the problems that `results` show to be gone.
pub fn forget_the_solved(results: &Results) {
    let starting = results.starting.as_deref();
    let mut solved: HashMap<&str, Vec<&Row>> = HashMap::new();
    for row in results.rows.iter().filter(|row| !row.is_troubled()) {
        if let Some(pod) = &row.item.pod {
            solved.entry(&pod.uid).or_default().push(row);
        }
    }
    let prefixes: HashSet<_> = solved.keys().copied().map(prefix).collect();
    let is_theirs = |file: &RunFile| {
        let name = file.path.file_name().and_then(OsStr::to_str).unwrap_or_default();
        name.rsplit_once('-').is_some_and(|(prefix, _)| prefixes.contains(prefix))
    };
    remove_if(RunFile::all_in(DIRECTORY).filter(is_theirs), |problem| {
        solved.get(&*problem.pod_uid).into_iter().flatten().any(|row| ends(problem, row, starting))
    });
}

/// Also records the problems in `results`. Returns whether each belonged to a pod's container.
pub fn record(results: &Results, places: &Places) -> io::Result<bool> {
    forget_the_solved(results);
    let starting = results.starting.as_deref();
    let troubled = results.rows.iter().filter(|row| row.is_troubled());
    let found: Vec<_> = troubled.map(|row| problem(row, starting, places)).collect();
    if !found.is_empty() {
        // Otherwise the directory could grow for ever.
        remove_if(RunFile::all_in(DIRECTORY), RecordedProblem::has_outlived_its_pod);
    }
    let has_all = found.iter().all(Option::is_some);
    found.into_iter().flatten().try_for_each(RecordedProblem::save)?;
    Ok(has_all)
}

/// One container's success says nothing of another that wants the volume at another level.
fn ends(problem: &RecordedProblem, row: &Row, starting: Option<&Container>) -> bool {
    let is_same_container = container(row, starting).is_some_and(|c| c.name == problem.container);
    let Some(volume) = &problem.volume else { return is_same_container };
    let top = problem.top.as_ref();
    let has_same_label =
        row.item.claim().zip(top).is_some_and(|(claim, top)| claim.label.to_string() == top.wanted);
    (is_same_container || has_same_label)
        && *volume == row::title(&row.item.subject)
        && (row.is_thorough() || top.is_none_or(|top| !top.was_right))
}

fn problem(row: &Row, starting: Option<&Container>, places: &Places) -> Option<RecordedProblem> {
    let (pod, container) = row.item.pod.as_ref().zip(container(row, starting))?;
    let path = row.item.subject.path();
    let top = row.item.claim().zip(path).map(|(claim, path)| RecordedTop {
        path: path.into(),
        wanted: claim.label.to_string(),
        was_right: row.has_right_top,
    });
    Some(RecordedProblem {
        version: VERSION,
        pod_uid: pod.uid.clone(),
        pod_name: pod.name.clone(),
        container: container.name.clone(),
        volume: path.map(|_| row::title(&row.item.subject)),
        reason: Trouble::of(row)?,
        detail: row::in_one_line(row, row::result(row)),
        command: suggest::apply_to_item(&row.item, places),
        since: format!("{:.0}", jiff::Timestamp::now()),
        lasts_with: match container.role {
            Role::Standalone => container.bundle.clone(),
            _ => Root::new(&places.kubelet_root).pod_directory(&pod.uid),
        },
        top,
    })
}

fn container<'a>(row: &'a Row, starting: Option<&'a Container>) -> Option<&'a Container> {
    starting.or_else(|| row.item.claim()?.by.as_deref())
}

/// When a problem was last recorded or removed.
pub fn changed_at() -> Option<SystemTime> {
    RunFile::named(DIRECTORY).path.metadata().and_then(|found| found.modified()).ok()
}

/// The problems that still hold, by pod and volume. The others are removed.
pub fn current(mounts: &MountTable) -> Vec<RecordedProblem> {
    let is_gone = |p: &RecordedProblem| p.has_outlived_its_pod() || p.has_been_overtaken(mounts);
    let mut problems = remove_if(RunFile::all_in(DIRECTORY), is_gone);
    problems.sort_by_cached_key(|p| (p.pod(), p.volume.clone(), p.container.clone()));
    problems
}

/// Returns the problems that are left.
fn remove_if(
    files: impl Iterator<Item = RunFile>,
    is_gone: impl Fn(&RecordedProblem) -> bool,
) -> Vec<RecordedProblem> {
    let mut kept = Vec::new();
    for file in files {
        let Ok(Some(problem)) = file.load() else { continue };
        if is_gone(&problem) { file.remove() } else { kept.push(problem) }
    }
    kept
}

/// The part of a uid that goes into a file name. A static pod's uid can be so long that it would
/// leave no room for the rest of the name.
fn prefix(uid: &str) -> String {
    format!("{uid:.40}")
}
