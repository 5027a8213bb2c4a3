//! The trees that have been walked already: in this run, or by an attempt that was interrupted.
//!
//! The library continues the interrupted walk of one tree. This module does the same for a command
//! with many trees. A retry takes the unfinished trees first. It then *rechecks* the finished ones,
//! by reading their labels.
//!
//! Under a deadline, each tree is rechecked in one retry only, and trees that failed are passed
//! over. Otherwise every attempt might spend its time on the same trees, and none get to the end.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use selinux_relabel::kubelet::VolumeKind;
use selinux_relabel::{Location, Outcome, Report};

use super::{Options, lock};
use crate::plan::{Action, Item, Request, Target};
use crate::store::finished::{self, Finished, Trees};

/// What is left to do for a tree.
pub enum Left {
    Everything,
    Recheck,
    /// Only the label of the tree's top needs to be checked, if that is still this inode.
    Top(u64),
    /// Only to report that this many entries failed in an earlier attempt.
    Failures(u64),
}

pub struct Earlier {
    /// A hash that identifies the command across attempts. `None` for a check or a dry run, which
    /// is never continued.
    command: Option<u64>,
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

impl Earlier {
    pub fn load(request: &Request, options: &Options) -> Self {
        let excludes = &options.excludes;
        let writes = request.action != Action::Check && !options.is_dry_run;
        let command = writes.then(|| match &request.target {
            Target::Container(starting) => {
                let pod = starting.container.pod.as_ref().ok().map(|pod| &pod.uid);
                hash(("container", pod, &starting.container.name))
            }
            Target::Pods(names) => hash(("pods", names, excludes)),
            Target::Watched { uids, .. } => hash(("watched", uids)),
            Target::AllPods => hash(("all pods", excludes)),
            Target::Paths { paths, .. } => {
                hash(("paths", paths.iter().map(|p| &p.resolved).collect::<Vec<_>>(), excludes))
            }
        });
        Self {
            command,
            attempts: command.map(finished::load).unwrap_or_default(),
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
        if let Some(Finished::Right(top) | Finished::Rechecked(top)) =
            lock(&self.this_run).get(&key)
        {
            return Left::Top(*top);
        }
        match self.attempts.get(&key) {
            Some(Finished::Failed(entries)) if self.has_deadline => Left::Failures(*entries),
            Some(Finished::Rechecked(top)) if self.has_deadline => Left::Top(*top),
            Some(Finished::Right(_) | Finished::Rechecked(_)) => Left::Recheck,
            Some(Finished::Failed(_)) | None => Left::Everything,
        }
    }

    pub fn note(&self, key: u64, report: &Report, path: &Path) {
        let finished = match report.outcome() {
            Outcome::Failed => Finished::Failed(report.counts().failed),
            Outcome::Labelled | Outcome::AlreadyRight => match inode_of(path) {
                Some(top) if self.attempts.contains_key(&key) => Finished::Rechecked(top),
                Some(top) => Finished::Right(top),
                None => return,
            },
            _ => return,
        };
        lock(&self.this_run).insert(key, finished);
    }

    /// Saves the finished trees for a retry if `is_unfinished`, and otherwise forgets them. Returns
    /// whether the retry will pass over a tree that failed in this run.
    pub fn save(&self, is_unfinished: bool) -> bool {
        let Some(command) = self.command else { return false };
        if !is_unfinished {
            if !self.attempts.is_empty() {
                finished::remove(command);
            }
            return false;
        }
        let this_run = lock(&self.this_run).clone();
        let has_failure = this_run.values().any(|tree| matches!(tree, Finished::Failed(_)));
        let trees: Trees = self.attempts.clone().into_iter().chain(this_run).collect();
        !trees.is_empty() && finished::save(command, trees) && has_failure
    }
}

pub fn inode_of(path: &Path) -> Option<u64> {
    Some(path.symlink_metadata().ok()?.ino())
}

/// The hash may differ in another build. A retry by that build merely starts from the beginning.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
