//! Runs filesystem calls on volumes with a timeout, so that dead storage cannot hang `explain`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::iter;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use selinux_relabel::internal::StuckCalls;
use selinux_relabel::{Label, Location, MountTable};

const PATIENCE_WITH_A_SERVER: Duration = Duration::from_secs(3);
/// Longer than for a server, so that a busy node is not taken for a dead disk.
const PATIENCE_WITH_A_DISK: Duration = Duration::from_secs(15);
/// Once this many filesystems have timed out, no new remote one is tried. A single dead server may
/// be behind the volumes of every pod.
const MOST_WAITS: usize = 3;

pub struct Probe<'a> {
    mounts: &'a Arc<MountTable>,
    /// Whether each filesystem has answered, by its root.
    answers: RefCell<HashMap<Location, bool>>,
    /// Shared with the dry runs, so that nobody waits twice for one filesystem.
    pub stuck_calls: Arc<StuckCalls>,
}

impl<'a> Probe<'a> {
    pub fn new(mounts: &'a Arc<MountTable>) -> Self {
        Self { mounts, answers: RefCell::default(), stuck_calls: Arc::default() }
    }

    /// Does `work`, which touches `path`. `None` if its filesystem does not answer.
    pub fn ask<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let root = iter::successors(self.mounts.locate(path), Location::parent).last();
        let Some(filesystem) = root else { return Some(work()) };
        let is_local = self.mounts.is_local(path);
        let mut answers = self.answers.borrow_mut();
        match answers.get(&filesystem) {
            Some(false) => return None,
            Some(true) if is_local => return Some(work()),
            None if filesystem.is_on_tmpfs() => return Some(work()),
            None if !is_local && answers.values().filter(|is| !**is).count() >= MOST_WAITS => {
                return None;
            }
            _ => {}
        }
        let answer = self.stuck_calls.within(&filesystem, self.patience(path), work);
        answers.insert(filesystem, answer.is_some());
        answer
    }

    pub fn patience(&self, path: &Path) -> Duration {
        if self.mounts.is_local(path) { PATIENCE_WITH_A_DISK } else { PATIENCE_WITH_A_SERVER }
    }

    /// `None` also if the label cannot be read.
    pub fn label(&self, path: &Path) -> Option<Label> {
        let owned = path.to_owned();
        self.ask(path, move || Label::of_path(owned).ok()?)?
    }
}
