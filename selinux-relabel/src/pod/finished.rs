//! The trees that have been walked already: in this run, or by an attempt that was interrupted.
//!
//! A checkpoint continues the interrupted walk of one tree. This module does the same for a command
//! with many trees. A retry takes the unfinished trees first. It then *rechecks* the finished ones,
//! by reading their labels.
//!
//! Under a deadline, each tree is rechecked in one retry only, and trees that failed are passed
//! over. Otherwise every attempt might spend its time on the same trees, and none get to the end.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use super::Options;
use crate::fs::cache_file::CacheFile;
use crate::fs::encoding::encoded;
use crate::fs::lock::{self, open_if_private};
use crate::fs::mutex::locked;
use crate::kubelet::VolumeKind;
use crate::plan::{Action, Item, Request, Target};
use crate::{Location, Outcome, Report};

const HEADER: &[u8] = b"selinux-relabel finished 2\n";
const DIRECTORY: &str = "finished";
/// After this long, the same command counts as a new one and not as a retry.
const LIFETIME: Duration = Duration::from_secs(60 * 60);

/// How each tree ended, by its [key](FinishedTrees::key).
type Trees = BTreeMap<u64, Finished>;

#[derive(Clone, Copy)]
struct Finished {
    /// The inode number of its top.
    top: u64,
    /// How many of its entries could not be labelled.
    failed: u64,
    /// Whether a later attempt has read all its labels again.
    is_rechecked: bool,
}
encoded!(struct Finished { top, failed, is_rechecked });

/// What is left to do for a tree.
pub enum Left {
    Everything,
    Recheck,
    /// Only the label of the tree's top needs to be checked, if that is still this inode.
    Top(u64),
    /// Only to report that this many entries failed in an earlier attempt.
    Failures(u64),
}

#[derive(Default)]
pub struct FinishedTrees {
    /// `None` for a check or a dry run, which is never continued.
    file: Option<CacheFile>,
    attempts: Trees,
    this_run: Mutex<Trees>,
    has_deadline: bool,
    is_hook: bool,
    /// Whether a tree's key includes its path. An `--exclude` pattern may match under one path to a
    /// tree and not under another.
    tells_paths_apart: bool,
}

impl Left {
    /// Trees are taken in this order.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Everything => 0,
            Self::Recheck => 1,
            Self::Top(_) | Self::Failures(_) => 2,
        }
    }
}

impl FinishedTrees {
    /// For a runtime, whose next call may have other sources and settings, and so is no retry.
    pub fn of_one_call() -> Self {
        Self { is_hook: true, tells_paths_apart: true, ..Self::default() }
    }

    pub fn load(request: &Request, options: &Options) -> Self {
        let directory = lock::directory(None);
        let excludes = &options.excludes;
        let writes = request.action != Action::Check && !options.is_dry_run;
        let command = writes.then(|| match &request.target {
            Target::Container(starting) => {
                let pod = starting.container.pod.as_ref().ok().map(|pod| &pod.uid);
                hash(("container", pod, &starting.container.name))
            }
            Target::Pods(names) => hash(("pods", names, excludes)),
            Target::Watched(uids) => hash(("watched", uids)),
            Target::AllPods => hash(("all pods", excludes)),
            Target::Paths(paths, _) => {
                hash(("paths", paths.iter().map(|p| &p.resolved).collect::<Vec<_>>(), excludes))
            }
        });
        let file = command.map(|hash| CacheFile::new(&directory.join(DIRECTORY), hash, LIFETIME));
        let trusted = file.as_ref().filter(|_| open_if_private(&directory).is_ok());
        Self {
            attempts: trusted.and_then(|file| file.get(HEADER)).unwrap_or_default(),
            file,
            this_run: Mutex::default(),
            has_deadline: options.deadline.is_some(),
            is_hook: matches!(request.target, Target::Container(_)),
            tells_paths_apart: !excludes.is_empty(),
        }
    }

    /// The key for a tree together with its label. `None` for a tree that is always walked.
    pub fn key(&self, item: &Item, location: Option<&Location>) -> Option<u64> {
        // A hook always walks these few files, and first: a container cannot start without them,
        // and kubelet keeps replacing them.
        let goes_first = self.is_hook
            && (item.subject.kind()).is_some_and(|kind| {
                kind.is_written_by_kubelet() || kind == VolumeKind::TerminationLog
            });
        let path = item.subject.path().filter(|_| self.tells_paths_apart);
        Some(hash((location.filter(|_| !goes_first)?, item.claim()?.label.to_string(), path)))
    }

    pub fn left(&self, key: Option<u64>) -> Left {
        let Some(key) = key else { return Left::Everything };
        if let Some(tree) = locked(&self.this_run).get(&key).filter(|tree| tree.failed == 0) {
            return Left::Top(tree.top);
        }
        match self.attempts.get(&key) {
            Some(tree) if tree.failed > 0 && self.has_deadline => Left::Failures(tree.failed),
            Some(tree) if tree.is_rechecked && self.has_deadline => Left::Top(tree.top),
            Some(tree) if tree.failed == 0 => Left::Recheck,
            _ => Left::Everything,
        }
    }

    pub fn note(&self, key: u64, report: &Report, path: &Path) {
        let has_ended =
            matches!(report.outcome(), Outcome::Failed | Outcome::Labelled | Outcome::AlreadyRight);
        if has_ended && let Some(top) = inode_of(path) {
            let failed = report.counts().failed;
            let is_rechecked = self.attempts.contains_key(&key);
            locked(&self.this_run).insert(key, Finished { top, failed, is_rechecked });
        }
    }

    /// Saves the finished trees for a retry if `is_unfinished`, and otherwise forgets them. Returns
    /// whether the retry will pass over a tree that failed in this run.
    pub fn save(&self, is_unfinished: bool) -> bool {
        let Some(file) = &self.file else { return false };
        if !is_unfinished {
            if !self.attempts.is_empty() {
                file.clear();
            }
            return false;
        }
        let this_run = locked(&self.this_run).clone();
        let has_failure = this_run.values().any(|tree| tree.failed > 0);
        let trees: Trees = self.attempts.clone().into_iter().chain(this_run).collect();
        if trees.is_empty() || open_if_private(&lock::directory(None)).is_err() {
            return false;
        }
        file.prune_others();
        file.put(HEADER, &trees).is_ok() && has_failure
    }
}

pub fn inode_of(path: &Path) -> Option<u64> {
    Some(path.symlink_metadata().ok()?.ino())
}

/// The hash may differ in another build. A retry by that build merely starts from the beginning.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
