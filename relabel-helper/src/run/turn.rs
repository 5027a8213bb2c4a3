//! One item's turn: the reads and the walk, with the planner's rules asked in between.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use selinux_relabel::{Access, Counts, Label, Outcome, Relabel, Top};

use super::{Options, Row, Verdict};
use crate::model::{Problem, Use};
use crate::node::{Disk, Reader, RealDisk, Snapshot};
use crate::plan::{self, Action, Claim, Found, Item, Request, Step};

/// How long a look at the node will do for a check, or for a volume that only one pod has.
const LOOK_LASTS: Duration = Duration::from_secs(1);

pub struct Turns<'a> {
    request: &'a Request,
    options: &'a Options,
    reader: Reader,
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
        let top = item.subject.volume().map_or(Top::without_symlinks(path), Top::from);
        let trusts_top = self.request.trusts_tops()
            && item.subject.volume().is_none_or(|v| v.has_trustworthy_top(&self.snapshot().mounts));
        let settles_for = claim.would_settle_for(item, self.snapshot());
        if let Some(needs) = settles_for
            && claim.prefers_it_as_it_is(path, self.snapshot())
            && let Some(result) = self.as_it_is(relabel, claim, needs, (top, path), trusts_top)?
        {
            return Ok(result);
        }

        let relabel = if trusts_top { &relabel.clone().trust_top() } else { relabel };
        let mut objection = None;
        let report = if self.request.action == Action::Check {
            relabel.check(top)?
        } else {
            relabel.apply_if(top, || {
                objection = self.objection(item, path);
                objection.is_none()
            })?
        };
        // A label that the operator gave is only compared, whoever else uses the tree.
        if report.outcome() == Outcome::Wrong && claim.by.is_some() {
            objection = self.objection(item, path);
        }
        if let Some(step) = objection {
            return Ok((Verdict::from(&step), None));
        }

        let has_one_label =
            matches!(report.outcome(), Outcome::Unsupported | Outcome::WrongMountContext);
        let found = settles_for.filter(|_| has_one_label).and_then(|needs| {
            let (label, accessor) = (self.snapshot().mounts.fixed_label(path), claim.accessor());
            let can_tell = label.is_some() || accessor.is_none();
            can_tell.then(|| plan::judge(self.snapshot(), path, label, accessor.as_ref(), needs))
        });
        let is_usable = found.as_ref().is_some_and(|found| found.is_enough);
        let verdict = if is_usable {
            Verdict::Usable(Counts::default())
        } else {
            Verdict::Walked(report.into())
        };
        Ok((verdict, found))
    }

    /// The result, if the tree can stay as it is. `None` if it needs its label after all.
    fn as_it_is(
        &self,
        relabel: &Relabel,
        claim: &Claim,
        needs: Access,
        (top, path): (Top<'_>, &Path),
        trusts_top: bool,
    ) -> Result<Option<(Verdict, Option<Found>)>, Problem> {
        let (snapshot, accessor) = (self.snapshot(), claim.accessor());
        if !snapshot.mounts.can_hold_labels(path) {
            return Ok(None);
        }
        let label = RealDisk.label(path);
        let is_own = label.as_ref().is_some_and(|found| found.is_equivalent(relabel.label()));
        let found = plan::judge(snapshot, path, label, accessor.as_ref(), needs);
        let accessor = match accessor {
            _ if !found.is_enough || (is_own && (trusts_top || accessor.is_none())) => {
                return Ok(None);
            }
            Some(accessor) if !trusts_top => accessor,
            _ => return Ok(Some((Verdict::Usable(Counts::default()), Some(found)))),
        };

        let (policy, has_others) = (snapshot.policy.clone(), Arc::new(AtomicBool::new(false)));
        let seen = Arc::clone(&has_others);
        let tolerant = relabel.clone().allow_protected_paths().tolerate(move |label| {
            seen.store(true, Relaxed);
            policy.permission(&accessor, label).access >= needs
        });
        let report = tolerant.check(top)?;
        Ok(match report.outcome() {
            Outcome::AlreadyRight if has_others.load(Relaxed) => {
                Some((Verdict::Usable(report.counts()), Some(found)))
            }
            Outcome::AlreadyRight | Outcome::Failed | Outcome::TimedOut | Outcome::Cancelled => {
                Some((Verdict::Walked(report.into()), None))
            }
            _ => None,
        })
    }

    fn objection(&mut self, item: &Item, path: &Path) -> Option<Step> {
        if !plan::needs_a_look(item, self.request, self.snapshot(), &RealDisk) {
            return None;
        }
        // Another pod may have been given a shared volume a moment before our turn came.
        let is_contested = self.request.action != Action::Check && item.subject.can_be_shared();
        if is_contested || self.looked_at.is_none_or(|at| at.elapsed() > LOOK_LASTS) {
            if let Err(problem) = self.reader.read_around(path) {
                return Some(Step::Fail(problem));
            }
            self.looked_at = Some(Instant::now());
        }
        plan::objection(item, self.request, self.snapshot(), &RealDisk)
    }
}

/// What the top of something that is not walked means for the user that is worst off.
fn glance(snapshot: &Snapshot, path: &Path, uses: &[Use]) -> Option<Found> {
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
