//! One item's turn: the reads and the walk, with the planner's rules asked in between.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use selinux_relabel::{Counts, ErrorKind, Label, Outcome, Relabel, Top};

use super::as_it_is::{Answer, Inspection, glance};
use super::{Options, Row, Verdict};
use crate::model::Problem;
use crate::node::{Reader, RealDisk, Snapshot};
use crate::plan::{self, Action, Claim, Found, Item, Need, Request, Step};

/// How long a look at the node will do for a check, or for a volume that only one pod has.
const LOOK_LASTS: Duration = Duration::from_secs(1);

pub struct Turns<'a> {
    request: &'a Request,
    options: &'a Options,
    reader: Reader,
    /// Of the engines that are not in their usual places.
    engines_state: Vec<PathBuf>,
    /// When the latest look at the node ended. Its start would be long past with little CPU.
    looked_at: Option<Instant>,
    mounts_read_at: Instant,
    /// Kept so that the policy is asked once for a pod's label, not for each of its volumes.
    prepared: Option<(Label, Result<Relabel, Problem>)>,
}

impl<'a> Turns<'a> {
    pub fn new(request: &'a Request, reader: Reader, options: &'a Options) -> Self {
        Self {
            request,
            options,
            engines_state: reader.engines_state(),
            reader,
            looked_at: None,
            mounts_read_at: Instant::now(),
            prepared: None,
        }
    }

    pub fn take(
        &mut self,
        item: &Arc<Item>,
        on_progress: impl Fn(Counts) + Send + Sync + 'static,
    ) -> Row {
        let mut row = Row::before_the_run(item);
        match (&item.step, item.subject.path()) {
            (Step::Glance(_, uses), Some(path)) => row.found = glance(self.snapshot(), path, uses),
            (Step::Label(claim), Some(path)) => {
                let result = self.relabel(&claim.label).and_then(|relabel| {
                    self.label(&relabel.on_progress(on_progress), item, claim, path)
                });
                (row.verdict, row.found) = result.unwrap_or_else(|p| (Verdict::Problem(p), None));
            }
            _ => {}
        }
        row
    }

    fn snapshot(&self) -> &Snapshot {
        self.reader.snapshot()
    }

    fn relabel(&mut self, label: &Label) -> Result<Relabel, Problem> {
        self.prepared.take_if(|(previous, _)| previous != label);
        let (_, relabel) = self.prepared.get_or_insert_with(|| {
            let relabel = self.options.relabel(label);
            let relabel =
                relabel.map(|relabel| self.engines_state.iter().fold(relabel, Relabel::protect));
            (label.clone(), relabel.map_err(|error| Problem::UnfitLabel(error.into())))
        });
        let relabel = relabel.clone()?;
        // The library would otherwise read the table anew for every volume after a change.
        if self.mounts_read_at.elapsed() > LOOK_LASTS {
            self.reader.read_mounts()?;
            self.mounts_read_at = Instant::now();
        }
        let Snapshot { mounts, kubelet, .. } = self.snapshot();
        let relabel = relabel.mount_table(Arc::clone(mounts)).kubelet_root(kubelet.path());
        Ok(if self.request.action == Action::Force {
            relabel.allow_protected_paths()
        } else {
            relabel
        })
    }

    fn label(
        &mut self,
        relabel: &Relabel,
        item: &Item,
        claim: &Claim,
        path: &Path,
    ) -> Result<(Verdict, Option<Found>), Problem> {
        let snapshot = self.snapshot();
        let top = item.subject.volume().map_or(Top::without_symlinks(path), Top::from);
        let trusts_top = self.request.trusts_tops()
            && item.subject.volume().is_none_or(|v| v.has_trustworthy_top(&snapshot.mounts));
        let Some(need) = Need::of_claim(claim, item, snapshot) else {
            return Ok((self.walk(relabel, item, top, trusts_top)?, None));
        };
        let inspection = Inspection { top, path, need, trusts_top };
        if claim.prefers_it_as_it_is(path, snapshot)
            && let Answer::Settled(verdict, found) = inspection.ask(relabel, snapshot)?
        {
            return Ok((verdict, found));
        }
        match self.walk(relabel, item, top, trusts_top) {
            // The mount table does not always tell beforehand that a mount takes no label.
            Ok(Verdict::Walked(report))
                if matches!(
                    report.outcome(),
                    Outcome::Unsupported | Outcome::WrongMountContext
                ) =>
            {
                let found = inspection.mounts_label(self.snapshot());
                let is_usable = found.as_ref().is_some_and(|found| found.is_enough);
                let usable = is_usable.then(|| Verdict::Usable(report.counts()));
                Ok((usable.unwrap_or(Verdict::Walked(report)), found))
            }
            // That we would not label a volume is no problem if the engine has.
            Err(refusal)
                if refusal.kind() == ErrorKind::Protected && item.subject.volume().is_some() =>
            {
                match inspection.ask(relabel, self.snapshot())? {
                    Answer::Settled(verdict, found) => Ok((verdict, found)),
                    Answer::GoOn => Err(refusal.into()),
                }
            }
            walked => Ok((walked?, None)),
        }
    }

    /// Labels or checks the tree, unless a neighbour objects.
    fn walk(
        &mut self,
        relabel: &Relabel,
        item: &Item,
        top: Top<'_>,
        trusts_top: bool,
    ) -> selinux_relabel::Result<Verdict> {
        let relabel = if trusts_top { &relabel.clone().trust_top() } else { relabel };
        let mut objection = None;
        let report = if self.request.action == Action::Check {
            relabel.check(top)?
        } else {
            relabel.apply_if(top, || {
                objection = self.objection(item);
                objection.is_none()
            })?
        };
        // A label that the operator gave is only compared, whoever else uses the tree.
        if report.outcome() == Outcome::Wrong && item.claim().is_some_and(|c| c.by.is_some()) {
            objection = self.objection(item);
        }
        Ok(objection.as_ref().map_or(Verdict::Walked(report.into()), Verdict::from))
    }

    fn objection(&mut self, item: &Item) -> Option<Step> {
        if !plan::needs_a_look(item, self.request, self.snapshot(), &RealDisk) {
            return None;
        }
        // Another pod may have been given a shared volume a moment before our turn came.
        let is_contested = self.request.action != Action::Check && item.subject.can_be_shared();
        if is_contested || self.looked_at.is_none_or(|at| at.elapsed() > LOOK_LASTS) {
            if let Err(problem) = self.reader.read_around(item.subject.path()?) {
                return Some(Step::Fail(problem));
            }
            self.looked_at = Some(Instant::now());
        }
        plan::objection(item, self.request, self.snapshot(), &RealDisk)
    }
}
