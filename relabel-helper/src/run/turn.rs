//! One item's turn: the reads and the walk, with the planner's rules asked in between.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use selinux_relabel::kubelet::VolumeKind;
use selinux_relabel::{Activity, ErrorKind, Label, Outcome, Relabel, Top};

use super::as_it_is::{Answer, Inspection, glance};
use super::earlier::{Earlier, Left};
use super::{Options, Row, Size, Verdict, lock};
use crate::model::{Party, Problem};
use crate::node::{Disk, Reader, RealDisk, Snapshot};
use crate::plan::{self, Action, Claim, Found, Item, Need, Request, Step, Target};

/// How long a look at the node will do for a check, or for a volume that only one pod has.
const LOOK_LASTS: Duration = Duration::from_secs(1);

pub struct Turns {
    request: Request,
    pub options: Options,
    earlier: Arc<Earlier>,
    /// Of the engines that are not in their usual places.
    engines_state: Vec<PathBuf>,
    /// All lanes share it, so it is never held during a call to a volume.
    view: Mutex<View>,
}

struct View {
    reader: Reader,
    /// When the latest look at the node ended. Its start would be long past with little CPU.
    looked_at: Option<Instant>,
    mounts_read_at: Instant,
    /// Kept so that the policy is asked once for a pod's label, not for each of its volumes.
    prepared: Option<(Label, Result<Relabel, Problem>)>,
}

/// An item, and a place for those whom its label locks out.
#[derive(Clone, Copy)]
struct Turn<'a> {
    item: &'a Item,
    locked_out: &'a RefCell<Vec<Party>>,
}

impl Turns {
    pub fn new(request: Request, reader: Reader, options: Options, earlier: Arc<Earlier>) -> Self {
        let engines_state = reader.engines_state();
        let view = View { reader, looked_at: None, mounts_read_at: Instant::now(), prepared: None };
        Self { request, options, earlier, engines_state, view: Mutex::new(view) }
    }

    /// Fills in the row of an item.
    pub fn take(
        &self,
        row: &mut Row,
        key: Option<u64>,
        on_activity: impl Fn(Activity) + Send + Sync + 'static,
    ) {
        let item = &Arc::clone(&row.item);
        match (&item.step, item.subject.path()) {
            (Step::Glance(_, uses), Some(path)) => {
                row.found = glance(&self.snapshot(), path, uses);
            }
            (Step::Label(claim), Some(path)) => {
                let locked_out = RefCell::default();
                let result = self.relabel(&claim.label).and_then(|relabel| {
                    let relabel = self.recorded(relabel.on_activity(on_activity), item);
                    let turn = Turn { item, locked_out: &locked_out };
                    self.label(relabel, turn, claim, path, &self.earlier.left(key))
                });
                (row.verdict, row.found) = result.unwrap_or_else(|p| (Verdict::Problem(p), None));
                if let Some((key, report)) = key.zip(row.report()) {
                    self.earlier.note(key, report);
                }
                if row.report().is_some() && !row.was_right() {
                    row.locked_out = locked_out.take();
                }
                self.look_at_the_top(row, claim, path);
            }
            _ => {}
        }
    }

    fn look_at_the_top(&self, row: &mut Row, claim: &Claim, path: &Path) {
        row.is_top_only = self.stays_at_the_top(&row.item);
        let is_troubled = row.trouble().is_some();
        if row.has_hung() || !(row.is_top_only || is_troubled) {
            return;
        }
        let mounts = Arc::clone(&self.snapshot().mounts);
        if !mounts.can_hold_labels(path) {
            return;
        }
        if row.is_top_only && row.item.subject.kind() != Some(VolumeKind::TerminationLog) {
            row.size = mounts.locate(path).and_then(|location| Size::of(path, &location));
        }
        row.is_read_only = is_troubled && mounts.is_read_only(path);
        row.has_right_top = is_troubled
            && RealDisk.label(path).is_some_and(|found| found.is_equivalent(&claim.label));
    }

    /// What kubelet writes is small, and its top does not vouch for it.
    fn stays_at_the_top(&self, item: &Item) -> bool {
        self.options.is_quick && !item.subject.kind().is_some_and(VolumeKind::is_written_by_kubelet)
    }

    fn recorded(&self, relabel: Relabel, item: &Item) -> Relabel {
        let Some(directory) = &self.options.record_in else { return relabel };
        match plan::recording(item, self.request.action, &self.snapshot()) {
            Some(when) => relabel.record_in(directory, when),
            None => relabel,
        }
    }

    /// While it is held, the next look at the node must copy it.
    fn snapshot(&self) -> Arc<Snapshot> {
        lock(&self.view).reader.shared_snapshot()
    }

    fn relabel(&self, label: &Label) -> Result<Relabel, Problem> {
        let view = &mut *lock(&self.view);
        view.prepared.take_if(|(previous, _)| previous != label);
        let (_, relabel) = view.prepared.get_or_insert_with(|| {
            let relabel = self.options.relabel(label);
            let relabel =
                relabel.map(|relabel| self.engines_state.iter().fold(relabel, Relabel::protect));
            (label.clone(), relabel.map_err(|error| Problem::UnfitLabel(error.into())))
        });
        let relabel = relabel.clone()?;
        // The library would otherwise read the table anew for every volume after a change.
        if view.mounts_read_at.elapsed() > LOOK_LASTS {
            view.reader.read_mounts()?;
            view.mounts_read_at = Instant::now();
        }
        let Snapshot { mounts, kubelet, .. } = view.reader.snapshot();
        let relabel = relabel.mount_table(Arc::clone(mounts)).kubelet_root(kubelet.path());
        Ok(if self.request.action == Action::Force {
            relabel.allow_protected_paths()
        } else {
            relabel
        })
    }

    fn label(
        &self,
        mut relabel: Relabel,
        turn @ Turn { item, .. }: Turn<'_>,
        claim: &Claim,
        path: &Path,
        left: &Left,
    ) -> Result<(Verdict, Option<Found>), Problem> {
        let snapshot = self.snapshot();
        let (mounts, need) = (Arc::clone(&snapshot.mounts), Need::of_claim(claim, item, &snapshot));
        let prefers_it_as_it_is = claim.prefers_it_as_it_is(path, &snapshot);
        drop(snapshot);

        match *left {
            Left::Failures(entries) => return Err(Problem::FailedEarlier(entries)),
            Left::Recheck(Some(ref receipt)) | Left::Top(Some(ref receipt)) => {
                relabel = relabel.with_receipt(receipt.clone());
            }
            _ => {}
        }
        let relabel = &relabel;
        let top = item.subject.volume().map_or(Top::without_symlinks(path), Top::from);
        let trusts_top = matches!(left, Left::Top(_))
            || self.stays_at_the_top(item)
            || (self.request.trusts_tops()
                && item.subject.volume().is_none_or(|volume| volume.has_trustworthy_top(&mounts)));
        let Some(need) = need else {
            return Ok((self.walk(relabel, turn, top, trusts_top)?, None));
        };
        let inspection = Inspection { top, path, need, mounts: &mounts, trusts_top };
        if prefers_it_as_it_is && let Answer::Settled(verdict, found) = inspection.ask(relabel)? {
            return Ok((verdict, found));
        }
        match self.walk(relabel, turn, top, trusts_top) {
            // The mount table does not always tell beforehand that a mount takes no label.
            Ok(Verdict::Walked(report))
                if matches!(
                    report.outcome(),
                    Outcome::Unsupported | Outcome::WrongMountContext
                ) =>
            {
                let found = inspection.mounts_label();
                let is_usable = found.as_ref().is_some_and(|found| found.is_enough);
                let usable = is_usable.then(|| Verdict::Usable(report.counts()));
                Ok((usable.unwrap_or(Verdict::Walked(report)), found))
            }
            // That we would not label a volume is no problem if the engine has.
            Err(refusal)
                if refusal.kind() == ErrorKind::Protected && item.subject.volume().is_some() =>
            {
                match inspection.ask(relabel)? {
                    Answer::Settled(verdict, found) => Ok((verdict, found)),
                    Answer::GoOn => Err(refusal.into()),
                }
            }
            walked => Ok((walked?, None)),
        }
    }

    /// Labels or checks the tree, unless a neighbour objects.
    fn walk(
        &self,
        relabel: &Relabel,
        Turn { item, locked_out }: Turn<'_>,
        top: Top<'_>,
        trusts_top: bool,
    ) -> selinux_relabel::Result<Verdict> {
        let relabel = if trusts_top { &relabel.clone().trust_top() } else { relabel };
        let mut objection = None;
        let stays_at_the_top = self.stays_at_the_top(item);
        let report = if stays_at_the_top {
            relabel.check_top(top)?
        } else if self.request.action == Action::Check {
            relabel.check(top)?
        } else {
            relabel.apply_if(top, || {
                objection = self.objection(item);
                if self.request.action == Action::Force {
                    locked_out.replace(plan::victims(item, &self.snapshot(), &RealDisk));
                }
                objection.is_none()
            })?
        };
        // A label that the operator gave is only compared, whoever else uses the tree.
        let is_a_containers = item.claim().is_some_and(|claim| claim.by.is_some());
        if report.outcome() == Outcome::Wrong && is_a_containers && !self.options.is_dry_run {
            objection = self.objection(item);
        }
        if report.outcome() == Outcome::NotChecked
            && !stays_at_the_top
            && !self.request.trusts_tops()
        {
            return Ok(Verdict::WalkedEarlier(report.counts()));
        }
        Ok(objection.as_ref().map_or(Verdict::Walked(report.into()), Verdict::from))
    }

    fn objection(&self, item: &Item) -> Option<Step> {
        if !plan::needs_a_look(item, &self.request, &self.snapshot(), &RealDisk) {
            return None;
        }
        // Another pod may have been given a shared volume a moment before our turn came. And a
        // hook's last look, even an audit's, took in only the neighbours of another volume.
        let is_hook = matches!(self.request.target, Target::Container(_));
        let is_contested =
            item.subject.can_be_shared() && (is_hook || self.request.action != Action::Check);
        let mut view = lock(&self.view);
        if is_contested || view.looked_at.is_none_or(|at| at.elapsed() > LOOK_LASTS) {
            if let Err(problem) = view.reader.read_around(item.subject.path()?) {
                return Some(Step::Fail(problem));
            }
            view.looked_at = Some(Instant::now());
        }
        drop(view);
        plan::objection(item, &self.request, &self.snapshot(), &RealDisk)
    }
}
