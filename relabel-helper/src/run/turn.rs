//! One item's turn: the reads and the walk, with the planner's rules asked in between.
//!
//! For `apply`, the library takes the tree's lock and then calls back. The callback takes a *look*
//! at the node, which is a refresh of the snapshot, and asks whether a neighbour objects to the
//! label. The tree is walked only if none does. The *top* of a tree is its outermost directory.

use std::collections::BTreeSet;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use selinux_relabel::kubelet::VolumeKind;
use selinux_relabel::{Activity, Label, Outcome, OutsideLinks, Relabel, Report, Stage, Top};

use super::earlier::{Earlier, Left, inode_of};
use super::glance::glance;
use super::row::lacks_only_categories;
use super::{Options, Row, Size, Verdict, lock};
use crate::model::{Party, Problem, Reason};
use crate::node::{Disk, Reader, RealDisk, Snapshot, has_link};
use crate::plan::{self, Action, Claim, Item, Request, Step, Target};

/// How long a look at the node stays valid for a check, or for a volume that only one pod has.
const LOOK_LASTS: Duration = Duration::from_secs(1);

pub struct Turns {
    request: Request,
    pub options: Options,
    earlier: Arc<Earlier>,
    /// The image and container directories of engines in unusual roots, to protect from
    /// relabelling.
    engines_state: Vec<PathBuf>,
    /// All lanes share this lock, so it is never held during a call to a volume, which may hang.
    view: Mutex<View>,
}

struct View {
    reader: Reader,
    /// When the latest look at the node ended. Timed from its start, a look on a starved CPU could
    /// be out of date as soon as it was done.
    looked_at: Option<Instant>,
    /// Kept so that the policy is asked once for a pod's label, not for each of its volumes.
    prepared: Option<(Label, Result<Relabel, Problem>)>,
}

impl Turns {
    pub fn new(request: Request, reader: Reader, options: Options, earlier: Arc<Earlier>) -> Self {
        let engines_state = reader.engines_state();
        let view = View { reader, looked_at: None, prepared: None };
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
                row.is_top_only = self.stays_at_the_top(item);
                let relabel = self.relabel(&claim.label).and_then(|relabel| {
                    self.as_far_as_needed(
                        relabel.on_activity(on_activity),
                        row,
                        &self.earlier.left(key),
                    )
                });
                if let Err(problem) = relabel.and_then(|relabel| self.walk(&relabel, row, path)) {
                    row.verdict = Verdict::Problem(problem);
                }
                if let Some((key, report)) = key.zip(row.report()) {
                    self.earlier.note(key, report, path);
                }
                self.look_at_the_top(row, claim, path);
            }
            _ => {}
        }
    }

    fn look_at_the_top(&self, row: &mut Row, claim: &Claim, path: &Path) {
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

    /// Whether a quick check judges the item by its top alone.
    fn stays_at_the_top(&self, item: &Item) -> bool {
        self.options.is_quick && self.has_trustworthy_top(item)
    }

    fn has_trustworthy_top(&self, item: &Item) -> bool {
        let mounts = Arc::clone(&self.snapshot().mounts);
        item.subject.volume().is_none_or(|volume| volume.has_trustworthy_top(&mounts))
    }

    /// The current snapshot. Drop it soon: while it is held, a look at the node has to clone it.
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
        // With an outdated mount table, the library would read the table anew for every volume.
        if !view.reader.snapshot().mounts.is_fresh() {
            view.reader.read_mounts()?;
        }
        let Snapshot { mounts, kubelet, .. } = view.reader.snapshot();
        let relabel = relabel.mount_table(Arc::clone(mounts)).kubelet_root(kubelet.path());
        Ok(if self.request.action == Action::Force {
            relabel.allow_protected_paths()
        } else {
            relabel
        })
    }

    /// Sets `relabel` up to skip what an earlier walk has done, and to leave a tree alone if the
    /// container can use it as it is.
    fn as_far_as_needed(
        &self,
        mut relabel: Relabel,
        Row { item, is_top_only, .. }: &Row,
        left: &Left,
    ) -> Result<Relabel, Problem> {
        match *left {
            Left::Failures(entries) => return Err(Problem::FailedEarlier(entries)),
            Left::Recheck => relabel = relabel.only_recheck(),
            Left::Everything | Left::Top(_) => {}
        }
        let need = item.need(&self.snapshot());
        let trusts_top = matches!(*left, Left::Top(top) if item.subject.path().and_then(inode_of) == Some(top))
            || *is_top_only
            || (self.request.trusts_tops() && self.has_trustworthy_top(item));
        let relabel = need.into_iter().fold(relabel, Relabel::usable_by);
        Ok(if trusts_top { relabel.trust_top() } else { relabel })
    }

    /// Labels or checks the row's tree, unless a neighbour objects.
    fn walk(&self, relabel: &Relabel, row: &mut Row, path: &Path) -> Result<(), Problem> {
        let item = &*Arc::clone(&row.item);
        let top = item.subject.volume().map_or(Top::without_symlinks(path), Top::from);
        let (mut objection, mut victims) = (None, BTreeSet::new());
        let stays_at_the_top = row.is_top_only;
        let check =
            |with: &Relabel| if stays_at_the_top { with.check_top(top) } else { with.check(top) };
        let report = if self.request.action == Action::Check {
            check(relabel)?
        } else {
            relabel.apply_if_links(top, |links| {
                let by_links = links.map(|links| self.link_victims(item, links));
                match (by_links, self.request.action) {
                    (Some(by_links), Action::Force) => victims.extend(by_links),
                    (Some(by_links), _) => objection = plan::link_objection(item, by_links),
                    (None, action) => {
                        objection = self.objection(item);
                        if action == Action::Force {
                            victims.extend(plan::victims(item, &self.snapshot(), &RealDisk));
                        }
                    }
                }
                objection.is_none()
            })?
        };
        // A check against an operator's label only compares labels, whoever else uses the tree. A
        // check for a container also reports a neighbour that would prevent the repair.
        let is_a_containers = item.claim().is_some_and(|claim| claim.by.is_some());
        if report.outcome() == Outcome::Wrong && is_a_containers && !self.options.is_dry_run {
            objection = self.objection(item);
        }
        row.found = report.found().cloned();
        if objection.take_if(|step| matches!(step, Step::Leave(Reason::WorksAsItIs))).is_some()
            && let Some(need) = item.need(&self.snapshot())
        {
            (row.found, row.is_left_working) = (Some(need.judge(RealDisk.label(path))), true);
            let is_enough = move |label: &Label| need.judge(Some(label.clone())).is_enough;
            row.verdict = as_it_is(report, || check(&relabel.clone().tolerate(is_enough)))?;
            return Ok(());
        }
        // A search for hard links that was cut short proves no conflict.
        objection.take_if(|_| report.interruption().is_some_and(|it| it.stage == Stage::Recording));
        row.verdict = match (report.outcome(), &objection) {
            (Outcome::Usable, None) => Verdict::Usable(report.counts()),
            (Outcome::NotChecked, _) if !stays_at_the_top && !self.request.trusts_tops() => {
                Verdict::WalkedEarlier(report.counts())
            }
            (_, Some(step)) => Verdict::from(step),
            (_, None) => Verdict::Walked(report.into()),
        };
        if row.report().is_some() && !row.was_right() {
            row.locked_out = victims.into_iter().collect();
        }
        Ok(())
    }

    fn link_victims(&self, item: &Item, links: &OutsideLinks) -> BTreeSet<Party> {
        plan::link_victims(item, links, &self.snapshot(), |source, is_meant| {
            has_link(source, links, is_meant, || self.options.must_stop())
        })
    }

    fn objection(&self, item: &Item) -> Option<Step> {
        if !plan::needs_a_look(item, &self.request, &self.snapshot(), &RealDisk) {
            return None;
        }
        // A shared volume calls for a fresh look, for two reasons. Another pod may have been given
        // it a moment before our turn came. And a hook's last look, even under `--audit`, read only
        // the neighbours of another volume.
        let is_hook = matches!(self.request.target, Target::Container(_));
        let is_contested =
            item.subject.can_be_shared() && (is_hook || self.request.action != Action::Check);
        let mut view = lock(&self.view);
        if is_contested || view.looked_at.is_none_or(|at| at.elapsed() > LOOK_LASTS) {
            let read = if plan::needs_latest_mounts(item, &self.request) {
                Reader::read_around
            } else {
                Reader::read_containers_around
            };
            if let Err(problem) = read(&mut view.reader, item.subject.path()?) {
                return Some(Step::Fail(problem));
            }
            view.looked_at = Some(Instant::now());
        }
        drop(view);
        plan::objection(item, &self.request, &self.snapshot(), &RealDisk)
    }
}

/// The verdict on a tree that keeps its top, where only what the container cannot use is wrong.
/// `find_unusable` looks for that, and is called unless `report` shows that there is none.
fn as_it_is(
    report: Report,
    find_unusable: impl FnOnce() -> selinux_relabel::Result<Report>,
) -> Result<Verdict, Problem> {
    let works = |report: &Report| report.outcome().is_success() || lacks_only_categories(report);
    let report = if works(&report) { report } else { find_unusable()? };
    let mut counts = report.counts();
    counts.already_right += mem::take(&mut counts.wrong);
    Ok(if works(&report) { Verdict::Usable(counts) } else { Verdict::Walked(report.into()) })
}
