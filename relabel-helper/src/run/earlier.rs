//! The trees that have been walked already: in this run, or by an attempt that was interrupted.
//!
//! The library continues an interrupted walk. This does the same for a command with many trees. A
//! retry takes those that were finished last, and only rechecks them. If even that takes several
//! attempts, each tree is rechecked once, or no attempt might ever get to the end.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Mutex;
use std::time::SystemTime;

use selinux_relabel::Location;

use super::{Options, lock};
use crate::plan::{Action, Item, Request, Target};
use crate::store::finished::{self, Finished, Trees};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Walked {
    Never,
    /// It was right then, and only what has changed since needs a look.
    At(SystemTime),
    /// A right top will do.
    Enough,
}

pub struct Earlier {
    /// `None` for a check, which is never continued.
    command: Option<u64>,
    attempts: Trees,
    has_deadline: bool,
    /// A pattern may fit one path to a tree and not another.
    tells_paths_apart: bool,
    /// With whether that was a recheck.
    this_run: Mutex<HashMap<u64, bool>>,
}

impl Earlier {
    pub fn load(request: &Request, options: &Options) -> Self {
        let excludes = &options.excludes;
        let command = (request.action != Action::Check).then(|| match &request.target {
            Target::Container(starting) => {
                let pod = starting.container.pod.as_ref().ok().map(|pod| &pod.uid);
                hash(("container", pod, &starting.container.name))
            }
            Target::Pods(names) => hash(("pods", names, excludes)),
            Target::AllPods => hash(("all pods", excludes)),
            Target::Paths { paths, .. } => hash((
                "paths",
                paths.iter().map(|path| &path.resolved).collect::<Vec<_>>(),
                excludes,
            )),
        });
        Self {
            command,
            attempts: command.map(finished::load).unwrap_or_default(),
            has_deadline: options.deadline.is_some(),
            tells_paths_apart: !excludes.is_empty(),
            this_run: Mutex::default(),
        }
    }

    /// What a tree with its label is known by. `None` for one that is too small to matter.
    pub fn key(&self, item: &Item, location: Option<&Location>) -> Option<u64> {
        let is_small =
            item.subject.kind().is_some_and(|k| k.is_written_by_kubelet() || k.is_pod_file());
        let path = item.subject.path().filter(|_| self.tells_paths_apart);
        Some(hash((location.filter(|_| !is_small)?, item.claim()?.label.to_string(), path)))
    }

    pub fn walked(&self, key: Option<u64>) -> Walked {
        let Some(key) = key else { return Walked::Never };
        match self.attempts.get(&key) {
            _ if lock(&self.this_run).contains_key(&key) => Walked::Enough,
            Some(found) if found.is_rechecked && self.has_deadline => Walked::Enough,
            Some(found) => Walked::At(found.at),
            None => Walked::Never,
        }
    }

    pub fn was_found_right(&self, key: u64) {
        lock(&self.this_run).insert(key, self.attempts.contains_key(&key));
    }

    /// `is_unfinished` says whether a retry has anything to continue.
    pub fn save(&self, is_unfinished: bool) {
        let Some(command) = self.command else { return };
        let (at, mut trees) = (SystemTime::now(), self.attempts.clone());
        if is_unfinished {
            let this_run = lock(&self.this_run);
            trees.extend(
                this_run.iter().map(|(&key, &is_rechecked)| (key, Finished { at, is_rechecked })),
            );
        }
        match (trees.is_empty(), is_unfinished) {
            (true, _) => {}
            (false, true) => finished::save(command, trees),
            (false, false) => finished::remove(command),
        }
    }
}

/// It may differ in another build, which then only starts from the beginning.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
