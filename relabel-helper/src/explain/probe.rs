//! Runs filesystem calls on volumes with a timeout, so that dead storage cannot hang `explain`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::iter;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use selinux_relabel::{Label, Location, MountTable};

use crate::node::{Disk, RealDisk, Unknown};
use crate::run::watchdog::{self, Ending};

const PATIENCE_WITH_A_SERVER: Duration = Duration::from_secs(3);
/// Longer than for a server, so that a busy node is not taken for a dead disk.
const PATIENCE_WITH_A_DISK: Duration = Duration::from_secs(15);
/// Once this many filesystems have timed out, no new remote one is tried. A single dead server may
/// be behind the volumes of every pod.
const MOST_WAITS: usize = 3;

pub struct Probe<'a> {
    mounts: &'a Arc<MountTable>,
    /// Whether each filesystem has answered, by its root.
    answers: RefCell<HashMap<Option<Location>, bool>>,
}

impl<'a> Probe<'a> {
    pub fn new(mounts: &'a Arc<MountTable>) -> Self {
        Self { mounts, answers: RefCell::default() }
    }

    /// Does `work`, which touches `path`. `None` if its filesystem does not answer.
    pub fn ask<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let filesystem = iter::successors(self.mounts.locate(path), Location::parent).last();
        let is_in_memory = filesystem.as_ref().is_some_and(Location::is_on_tmpfs);
        let is_local = self.mounts.is_local(path);
        let mut answers = self.answers.borrow_mut();
        match answers.get(&filesystem) {
            Some(false) => return None,
            Some(true) if is_local => return Some(work()),
            None if is_in_memory => return Some(work()),
            None if !is_local && answers.values().filter(|is| !**is).count() >= MOST_WAITS => {
                return None;
            }
            _ => {}
        }
        let patience = if is_local { PATIENCE_WITH_A_DISK } else { PATIENCE_WITH_A_SERVER };
        let answer = match watchdog::within(patience, work) {
            Ending::Returned(answer) => Some(answer),
            Ending::GivenUp | Ending::Panicked(_) => None,
        };
        answers.insert(filesystem, answer.is_some());
        answer
    }
}

impl Disk for Probe<'_> {
    fn examine(&self, path: &Path) -> Result<Option<Label>, Unknown> {
        let owned = path.to_owned();
        self.ask(path, move || RealDisk.examine(&owned)).ok_or(Unknown)?
    }

    fn has_moved(&self, path: &Path, since: SystemTime) -> bool {
        let owned = path.to_owned();
        self.ask(path, move || RealDisk.has_moved(&owned, since)) != Some(false)
    }

    fn begins_with(&self, directory: &Path, label: &Label, _: &MountTable) -> bool {
        let (owned, label, mounts) = (directory.to_owned(), label.clone(), Arc::clone(self.mounts));
        self.ask(directory, move || RealDisk.begins_with(&owned, &label, &mounts)) == Some(true)
    }
}
