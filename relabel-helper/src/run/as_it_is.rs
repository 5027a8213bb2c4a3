//! Finds out whether a container can use a tree without a relabel. Nothing here writes.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use selinux_relabel::{Counts, Label, MountTable, Outcome, Relabel, Top};

use super::Verdict;
use crate::model::Use;
use crate::node::{Disk, RealDisk, Snapshot};
use crate::plan::{Found, Need};

/// A tree, and what a container needs of it.
pub struct Inspection<'a> {
    pub top: Top<'a>,
    pub path: &'a Path,
    pub need: Need,
    pub mounts: &'a MountTable,
    /// Whether the top's label is taken for that of the whole tree.
    pub trusts_top: bool,
}

pub enum Answer {
    /// The tree can stay as it is, or the look at it came to no end.
    Settled(Verdict, Option<Found>),
    /// It needs its label, or has it already.
    GoOn,
}

impl Inspection<'_> {
    /// For a mount that gives all its files one label. It is not touched.
    pub fn mounts_label(&self) -> Option<Found> {
        let label = self.mounts.fixed_label(self.path);
        (label.is_some() || self.need.is_met_by_any_label()).then(|| self.need.judge(label))
    }

    pub fn ask(&self, relabel: &Relabel) -> selinux_relabel::Result<Answer> {
        let holds_labels = self.mounts.can_hold_labels(self.path);
        let found = if holds_labels {
            Some(self.need.judge(RealDisk.label(self.path)))
        } else {
            self.mounts_label()
        };
        let Some(found) = found.filter(|found| found.is_enough) else { return Ok(Answer::GoOn) };
        if holds_labels && !self.trusts_top && !self.need.is_met_by_any_label() {
            return self.walk(relabel, found);
        }
        let is_own = |label: &Label| label.is_equivalent(relabel.label());
        Ok(if found.label.as_ref().is_some_and(is_own) {
            Answer::GoOn
        } else {
            usable(found, Counts::default())
        })
    }

    fn walk(&self, relabel: &Relabel, top: Found) -> selinux_relabel::Result<Answer> {
        let has_other_labels = Arc::new(AtomicBool::new(false));
        let (need, met_one) = (self.need.clone(), Arc::clone(&has_other_labels));
        let tolerant = relabel.clone().allow_protected_paths().tolerate(move |label| {
            met_one.store(true, Relaxed);
            need.judge(Some(label.clone())).is_enough
        });
        let report = tolerant.check(self.top)?;
        Ok(match report.outcome() {
            Outcome::AlreadyRight if has_other_labels.load(Relaxed) => usable(top, report.counts()),
            Outcome::AlreadyRight | Outcome::Failed | Outcome::TimedOut | Outcome::Cancelled => {
                Answer::Settled(Verdict::Walked(report.into()), None)
            }
            _ => Answer::GoOn,
        })
    }
}

fn usable(found: Found, counts: Counts) -> Answer {
    Answer::Settled(Verdict::Usable(counts), Some(found))
}

/// What the top of something that is not walked means for the user that is worst off.
pub fn glance(snapshot: &Snapshot, path: &Path, uses: &[Use]) -> Option<Found> {
    let label = if snapshot.mounts.is_local(path) {
        // The policy has other rules for devices and sockets.
        path.symlink_metadata().ok().filter(|found| found.is_dir() || found.is_file())?;
        RealDisk.label(path)
    } else {
        Some(snapshot.mounts.fixed_label(path).filter(|_| !snapshot.mounts.can_hold_labels(path))?)
    };
    let needs = uses.iter().map(|user| Need::of_use(user, path, snapshot));
    let confined = needs.filter(|need| !need.is_met_by_any_label());
    confined.map(|need| need.judge(label.clone())).min_by_key(|found| found.is_enough)
}
