//! Finds out whether a container can use a tree without a relabel. Nothing here writes.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use selinux_relabel::{Access, Accessor, Counts, Label, Outcome, Relabel, Top};

use super::Verdict;
use crate::model::{Problem, Use};
use crate::node::{Disk, RealDisk, Snapshot};
use crate::plan::{self, Found};

/// A tree, and what a container needs of it.
pub struct Inspection<'a> {
    pub top: Top<'a>,
    pub path: &'a Path,
    /// `None` for a container that labels do not limit.
    pub accessor: Option<Accessor>,
    pub needs: Access,
    pub trusts_top: bool,
}

impl Inspection<'_> {
    /// For a mount that gives all its files one label. It is not touched.
    pub fn by_mount(&self, snapshot: &Snapshot) -> Option<Found> {
        let label = snapshot.mounts.fixed_label(self.path);
        (label.is_some() || self.accessor.is_none()).then(|| self.judge(label, snapshot))
    }

    /// The verdict, if the tree can stay as it is. `None` if it needs the label of `relabel`.
    pub fn by_labels(
        &self,
        relabel: &Relabel,
        snapshot: &Snapshot,
    ) -> Result<Option<(Verdict, Option<Found>)>, Problem> {
        let found = self.judge(RealDisk.label(self.path), snapshot);
        let is_own = found.label.as_ref().is_some_and(|top| top.is_equivalent(relabel.label()));
        let needs_a_walk = self.accessor.clone().filter(|_| !self.trusts_top);
        let accessor = match needs_a_walk {
            _ if !found.is_enough => return Ok(None),
            Some(accessor) => accessor,
            // An ordinary run says best that it is right.
            None if is_own => return Ok(None),
            None => return Ok(Some((Verdict::Usable(Counts::default()), Some(found)))),
        };

        let (policy, needs) = (snapshot.policy.clone(), self.needs);
        let has_other_labels = Arc::new(AtomicBool::new(false));
        let met_one = Arc::clone(&has_other_labels);
        let tolerant = relabel.clone().allow_protected_paths().tolerate(move |label| {
            met_one.store(true, Relaxed);
            policy.permission(&accessor, label).access >= needs
        });
        let report = tolerant.check(self.top)?;
        Ok(match report.outcome() {
            Outcome::AlreadyRight if has_other_labels.load(Relaxed) => {
                Some((Verdict::Usable(report.counts()), Some(found)))
            }
            Outcome::AlreadyRight | Outcome::Failed | Outcome::TimedOut | Outcome::Cancelled => {
                Some((Verdict::Walked(report.into()), None))
            }
            _ => None,
        })
    }

    fn judge(&self, label: Option<Label>, snapshot: &Snapshot) -> Found {
        plan::judge(snapshot, self.path, label, self.accessor.as_ref(), self.needs)
    }
}

/// What the top of something that is not walked means for the user that is worst off.
pub fn glance(snapshot: &Snapshot, path: &Path, uses: &[Use]) -> Option<Found> {
    let mounts = &snapshot.mounts;
    let label = match (mounts.can_hold_labels(path), mounts.fixed_label(path)) {
        (false, label) => Some(label?),
        // Its server may be dead.
        (true, Some(_)) => return None,
        // The policy has other rules for devices and sockets.
        (true, None) => {
            path.symlink_metadata().ok().filter(|found| found.is_dir() || found.is_file())?;
            RealDisk.label(path)
        }
    };
    let confined = uses.iter().filter_map(|user| Some((user.container.confinement()?, user.needs)));
    let found =
        confined.map(|(user, needs)| plan::judge(snapshot, path, label.clone(), Some(user), needs));
    found.min_by_key(|found| found.is_enough)
}
