//! The trees that have been walked already: in this run, or by an attempt that was interrupted.
//!
//! A checkpoint continues the interrupted walk of one tree. This module does the same for a command
//! with many trees. A retry takes the unfinished trees first. It then reads the labels of the
//! finished ones again.
//!
//! Every retry tries every tree. Three rules keep one tree from using up the time of each retry:
//!
//! - Under a deadline, a finished tree is read again in one retry only.
//! - A tree that failed or got nowhere goes after the others, and after those that wasted less time.
//! - A tree that has failed twice gets only the time that is left, and causes no further retry.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};

use super::Options;
use crate::fs::cache_file::CacheFile;
use crate::fs::lock::{self, open_if_private};
use crate::fs::mutex::locked;
use crate::kubelet::VolumeKind;
use crate::plan::{Action, Item, Request, Target};
use crate::{Location, Outcome, Report};

const HEADER: &[u8] = b"selinux-relabel finished 3\n";
const DIRECTORY: &str = "finished";
/// After this long, the same command counts as a new one and not as a retry.
const LIFETIME: Duration = Duration::from_secs(60 * 60);

/// How each tree ended, by its [key](FinishedTrees::key).
type Trees = BTreeMap<u64, Finished>;

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
struct Finished {
    /// The inode number of its top.
    top: u64,
    /// How many microseconds its walk took, if that was in vain: it failed, or got nowhere.
    wasted: Option<u64>,
    /// In how many attempts it has failed.
    failures: u8,
    /// Whether a later attempt has read all its labels again.
    is_rechecked: bool,
}

/// What is left to do for a tree. Trees are taken in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Left {
    Everything,
    /// Everything again. An earlier attempt spent this many microseconds on it in vain.
    Again(u64),
    Recheck,
    /// Only the label of the tree's top needs to be checked, if that is still this inode.
    Top(u64),
    /// Like `Again`, for a tree that has failed twice.
    AsTimeAllows(u64),
}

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

impl FinishedTrees {
    pub fn load(request: &Request, options: &Options) -> Self {
        let directory = lock::directory(None);
        let excludes = &options.excludes;
        // A runtime's next call may have other sources and settings, and so is no retry.
        let is_a_runtimes = options.runtimes_own.is_some();
        let can_retry = request.action != Action::Check && !options.is_dry_run && !is_a_runtimes;
        let command = can_retry.then(|| match &request.target {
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
        let load =
            |file: &CacheFile| open_if_private(&directory).ok().and_then(|_| file.get(HEADER));
        Self {
            attempts: file.as_ref().and_then(load).unwrap_or_default(),
            file,
            this_run: Mutex::default(),
            has_deadline: options.deadline.is_some(),
            is_hook: request.starting().is_some(),
            tells_paths_apart: is_a_runtimes || !excludes.is_empty(),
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
        let path = if self.tells_paths_apart { item.subject.path() } else { None };
        if goes_first { None } else { Some(hash((location?, &item.claim()?.label, path))) }
    }

    pub fn left(&self, key: Option<u64>) -> Left {
        let Some(key) = key else { return Left::Everything };
        if let Some(Finished { top, wasted: None, .. }) = locked(&self.this_run).get(&key) {
            return Left::Top(*top);
        }
        // A hook tries a tree that keeps failing before it spends its time on a finished one.
        let has_no_time = || self.is_hook && self.attempts.values().any(|tree| tree.failures > 1);
        match self.attempts.get(&key) {
            None => Left::Everything,
            Some(Finished { wasted: Some(time), failures: 2.., .. }) => Left::AsTimeAllows(*time),
            Some(Finished { wasted: Some(time), .. }) => Left::Again(*time),
            Some(tree) if self.has_deadline && (tree.is_rechecked || has_no_time()) => {
                Left::Top(tree.top)
            }
            Some(_) => Left::Recheck,
        }
    }

    pub fn note(&self, key: u64, report: &Report, path: &Path) {
        let earlier = self.attempts.get(&key);
        let got_nowhere = report.interruption().is_some_and(|it| !it.has_advanced && !it.is_stuck);
        let is_in_vain = match report.outcome() {
            Outcome::Labelled | Outcome::AlreadyRight => false,
            Outcome::Failed => true,
            Outcome::TimedOut if got_nowhere && earlier.is_none() => true,
            _ => return,
        };
        let Some(top) = inode_of(path) else { return };
        let time = report.elapsed().as_micros().try_into().unwrap_or(u64::MAX);
        let is_rechecked = earlier.is_some_and(|tree| tree.wasted.is_none());
        let has_failed = report.outcome() == Outcome::Failed;
        let failures = earlier.map_or(0, |tree| tree.failures).saturating_add(has_failed.into());
        let tree = Finished { top, wasted: is_in_vain.then_some(time), failures, is_rechecked };
        locked(&self.this_run).insert(key, tree);
    }

    /// Saves the trees for a retry if `is_unfinished`, and otherwise forgets them. Returns how many
    /// were tried in vain for the first time, and so will go later in the retry.
    pub fn save(&self, is_unfinished: bool) -> usize {
        let Some(file) = &self.file else { return 0 };
        if !is_unfinished {
            if !self.attempts.is_empty() {
                file.clear();
            }
            return 0;
        }
        let this_run = locked(&self.this_run).clone();
        let is_new = |key| self.attempts.get(key).is_none_or(|tree| tree.wasted.is_none());
        let set_back =
            this_run.iter().filter(|(key, tree)| tree.wasted.is_some() && is_new(key)).count();
        let trees: Trees = self.attempts.clone().into_iter().chain(this_run).collect();
        if trees.is_empty() || open_if_private(&lock::directory(None)).is_err() {
            return 0;
        }
        file.prune_others();
        file.put(HEADER, &trees).map_or(0, |()| set_back)
    }
}

pub fn inode_of(path: &Path) -> Option<u64> {
    Some(path.symlink_metadata().ok()?.ino())
}

/// The hash may differ in another build. A retry by that build merely starts from the beginning.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
