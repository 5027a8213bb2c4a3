//! The trees that have been walked already: in this run, or by an attempt that was interrupted.
//!
//! The library continues an interrupted walk. This does the same for a command with many trees. A
//! retry takes those that were finished last, and only rechecks them. With a deadline it rechecks
//! each once, and leaves those that failed, or no attempt might ever get to the end.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Mutex;

use selinux_relabel::kubelet::VolumeKind;
use selinux_relabel::{Location, Outcome, Receipt, Report};

use super::{Options, lock};
use crate::plan::{Action, Item, Request, Target};
use crate::store::finished::{self, Finished, Trees};

/// What is left to do for a tree.
pub enum Left {
    Everything,
    Recheck(Option<Receipt>),
    /// A right top will do.
    Top(Option<Receipt>),
    /// To say that so many entries failed.
    Failures(u64),
}

pub struct Earlier {
    /// `None` for a check or a dry run, which is never continued.
    command: Option<u64>,
    attempts: Trees,
    this_run: Mutex<Trees>,
    has_deadline: bool,
    is_hook: bool,
    /// A pattern may fit one path to a tree and not another.
    tells_paths_apart: bool,
}

impl Left {
    /// Trees are taken in this order.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Everything => 0,
            Self::Recheck(_) => 1,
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

    /// What a tree with its label is known by. `None` for one that is always walked.
    pub fn key(&self, item: &Item, location: Option<&Location>) -> Option<u64> {
        // A container cannot start without these few files, which kubelet keeps replacing.
        let goes_first = self.is_hook
            && (item.subject.kind()).is_some_and(|kind| {
                kind.is_written_by_kubelet() || kind == VolumeKind::TerminationLog
            });
        let path = item.subject.path().filter(|_| self.tells_paths_apart);
        Some(hash((location.filter(|_| !goes_first)?, item.claim()?.label.to_string(), path)))
    }

    pub fn left(&self, key: Option<u64>) -> Left {
        let Some(key) = key else { return Left::Everything };
        if matches!(
            lock(&self.this_run).get(&key),
            Some(Finished::Right(_) | Finished::Rechecked(_))
        ) {
            return Left::Top(None);
        }
        match self.attempts.get(&key) {
            Some(Finished::Failed(entries)) if self.has_deadline => Left::Failures(*entries),
            Some(Finished::Rechecked(receipt)) if self.has_deadline => {
                Left::Top(Receipt::from_bytes(receipt))
            }
            Some(Finished::Right(receipt) | Finished::Rechecked(receipt)) => {
                Left::Recheck(Receipt::from_bytes(receipt))
            }
            Some(Finished::Failed(_)) | None => Left::Everything,
        }
    }

    pub fn note(&self, key: u64, report: &Report) {
        let receipt = report.receipt().map(Receipt::to_bytes).unwrap_or_default();
        let finished = match report.outcome() {
            Outcome::Failed => Finished::Failed(report.counts().failed),
            Outcome::Labelled | Outcome::AlreadyRight if self.attempts.contains_key(&key) => {
                Finished::Rechecked(receipt)
            }
            Outcome::Labelled | Outcome::AlreadyRight => Finished::Right(receipt),
            _ => return,
        };
        lock(&self.this_run).insert(key, finished);
    }

    /// `is_unfinished` says whether a retry has anything to continue. Returns whether that retry
    /// will be spared a tree on which this run has spent its time in vain.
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

/// It may differ in another build, which then only starts from the beginning.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
