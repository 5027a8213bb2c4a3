//! A run for one container's [`Need`], which can end without a relabel if the container is able to
//! use the tree as it is.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::run::Run;
use crate::{ErrorKind, Found, Label, MountTable, Need, Outcome, Relabel, Result, Top};

/// Finds out whether the container can use the tree, without a write of its own.
pub(super) struct Inspection<'a> {
    top: Top<'a>,
    path: PathBuf,
    need: Need,
    mounts: Arc<MountTable>,
}

impl<'a> Inspection<'a> {
    pub fn new(need: &Need, top: Top<'a>, mounts: Arc<MountTable>) -> Result<Self> {
        let path = match top.resolved_path()? {
            Some(path) => path.to_owned(),
            None => top.open(Arc::clone(&mounts))?.resolved,
        };
        Ok(Self { top, need: need.clone().at(&path, &mounts), path, mounts })
    }

    /// Lets the run go on to the tree, unless that will do as it is.
    pub fn decide(&self, run: &mut Run<'_>) -> Result<Outcome> {
        let (top, inspects_first) = (self.top, self.need.prefers_it_as_it_is());
        if inspects_first && let Some(outcome) = self.settle(run)? {
            return Ok(outcome);
        }
        match run.on_tree(top, Arc::clone(&self.mounts)) {
            // The mount table does not always tell beforehand that a mount takes no label.
            Ok(outcome @ (Outcome::Unsupported | Outcome::WrongMountContext)) => {
                run.report.found = self.mounts_label();
                let is_usable = run.report.found.as_ref().is_some_and(|found| found.is_enough);
                Ok(if is_usable { Outcome::Usable } else { outcome })
            }
            // A volume in a protected place is no problem if the engine has labelled it.
            Err(refusal)
                if refusal.kind() == ErrorKind::Protected && top.is_volume() && !inspects_first =>
            {
                self.settle(run)?.ok_or(refusal)
            }
            // A volume that a neighbour keeps is no problem if the container can use its label too.
            Ok(Outcome::Declined) if !inspects_first => {
                Ok(self.settle(run)?.unwrap_or(Outcome::Declined))
            }
            other => other,
        }
    }

    /// For a mount that gives all its files one label. The mount itself is not touched.
    fn mounts_label(&self) -> Option<Found> {
        let label = self.mounts.fixed_label(&self.path);
        (label.is_some() || self.need.is_met_by_any_label()).then(|| self.need.judge(label))
    }

    /// `None` if the run must go on: the tree needs its label, or its top has that already.
    fn settle(&self, run: &mut Run<'_>) -> Result<Option<Outcome>> {
        let holds_labels = self.mounts.can_hold_labels(&self.path);
        let found = if holds_labels {
            Some(self.need.judge(Label::of_path(&self.path).ok().flatten()))
        } else {
            self.mounts_label()
        };
        let hides_nothing = !holds_labels
            || run.options.supposed.iter().all(|it| self.need.judge(Some(it.clone())).is_enough);
        let Some(found) = found.filter(|found| found.is_enough && hides_nothing) else {
            return Ok(None);
        };
        if holds_labels && !self.need.is_met_by_any_label() {
            // The container may be able to use a marked top, but not all that lies beneath it.
            let is_marked =
                found.label.as_ref().is_some_and(|top| top.is_marked_for(&run.options.label));
            if is_marked && self.need.can_be_labelled {
                return Ok(None);
            }
            if is_marked || !self.goes_by_the_top(run.options) {
                return self.walk(found, run);
            }
        }
        if found.label.as_ref().is_some_and(|label| label.is_equivalent(&run.options.label)) {
            return Ok(None);
        }
        run.report.found = Some(found);
        Ok(Some(Outcome::Usable))
    }

    fn goes_by_the_top(&self, options: &Relabel) -> bool {
        let is_marked_above = || {
            let location = self.mounts.locate(&self.path);
            location.is_some_and(|at| self.mounts.is_marked_above(&at, &options.label))
        };
        options.stays_at_the_top || (options.trusts_top && !is_marked_above())
    }

    /// Reads every label beneath a top that the container can use.
    fn walk(&self, top: Found, run: &mut Run<'_>) -> Result<Option<Outcome>> {
        let has_other_labels = Arc::new(AtomicBool::new(false));
        let (need, met_one) = (self.need.clone(), Arc::clone(&has_other_labels));
        let tolerant = run.options.clone().allow_protected_paths().tolerate(move |label| {
            met_one.store(true, Relaxed);
            need.judge(Some(label.clone())).is_enough
        });
        let mut check = Run::new(&tolerant, None);
        check.report.clone_from(&run.report);
        let outcome = match check.on_tree(self.top, Arc::clone(&self.mounts))? {
            Outcome::AlreadyRight if has_other_labels.load(Relaxed) => {
                check.report.found = Some(top);
                Outcome::Usable
            }
            outcome @ (Outcome::AlreadyRight
            | Outcome::Failed
            | Outcome::TimedOut
            | Outcome::Cancelled) => outcome,
            _ => return Ok(None),
        };
        run.report = check.report;
        Ok(Some(outcome))
    }
}

impl Need {
    /// This need on the mount that serves `path`.
    pub(crate) fn at(self, path: &Path, mounts: &MountTable) -> Self {
        self.on_mount(mounts.is_read_only(path), mounts.can_hold_labels(path))
    }
}
