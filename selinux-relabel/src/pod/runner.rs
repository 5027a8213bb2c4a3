//! The work on one item: the reads and the walk, with the planner's rules asked in between.
//!
//! To label a tree, [`Relabel`] takes its lock and then calls back. The callback refreshes the
//! [`Holders`], and asks whether a neighbour objects. The tree is walked only if none does.

use std::collections::BTreeSet;
use std::mem;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::finished::{FinishedTrees, Left, inode_of};
use super::row::lacks_only_categories;
use super::{Options, Row, RowResult, VolumeSize};
use crate::fs::mutex::locked;
use crate::kubelet::{Volume, VolumeKind};
use crate::node::{Disk, Holders, Party, RealDisk, Snapshot, Use, has_link};
use crate::plan::{
    self, Action, Claim, Conflict, ConflictKind, Item, Problem, Reason, Request, Step,
};
use crate::{
    Activity, Found, Label, Level, Outcome, OutsideLinks, Relabel, Report, Result, Stage, Top,
};

pub(super) struct Runner<H> {
    pub request: Request,
    pub options: Options,
    pub finished: FinishedTrees,
    pub on_volume: Option<OnVolume>,
    /// All threads share this lock, so no label is read or written while it is held.
    holders: Mutex<H>,
    /// Kept so that the policy is asked once for a pod's label, not for each of its volumes.
    prepared: Mutex<Option<(Label, Result<Relabel>)>>,
}

/// Called with `None` when a volume starts, and then with its progress.
pub(super) type OnVolume = Arc<dyn Fn(&Volume, Option<Activity>) + Send + Sync>;

#[derive(Default)]
struct Answer {
    objection: Option<Step>,
    /// Those who would lose the tree, where the result is to name them all.
    victims: BTreeSet<Party>,
    taken_from: Option<Level>,
}

impl<H: Holders> Runner<H> {
    pub fn new(request: Request, holders: H, options: Options) -> Self {
        let (finished, holders) = (FinishedTrees::load(&request, &options), holders.into());
        Self { request, options, finished, on_volume: None, holders, prepared: Mutex::default() }
    }

    /// Fills in the row of an item.
    pub fn take(
        &self,
        row: &mut Row,
        key: Option<u64>,
        on_activity: impl Fn(Activity) + Send + Sync + 'static,
    ) {
        let item = Arc::clone(&row.item);
        match (&item.step, item.subject.path()) {
            (Step::ReadTop(_, uses), Some(path)) => {
                row.found = read_top(&self.snapshot(), path, uses);
            }
            (Step::Label(claim), Some(path)) => {
                let (on_volume, owned) = (self.on_volume.clone(), Arc::clone(&item));
                let tell = move |activity| {
                    if let Some((tell, volume)) = on_volume.as_ref().zip(owned.subject.volume()) {
                        tell(volume, activity);
                    }
                };
                tell(None);
                let on_activity = move |activity| {
                    on_activity(activity);
                    tell(Some(activity));
                };
                row.is_top_only = self.stays_at_the_top(&item, &claim.label);
                let walked = self
                    .relabel(claim, row, self.finished.left(key))
                    .and_then(|relabel| self.walk(&relabel.on_activity(on_activity), row, path));
                if let Err(problem) = walked {
                    row.result = RowResult::Problem(problem);
                }
                if let Some((key, report)) = key.zip(row.report()) {
                    self.finished.note(key, report, path);
                }
                self.describe_the_top(row, claim, path);
            }
            _ => {}
        }
    }

    /// Whether a quick run judges the item by its top alone. A check does so only where a right top
    /// means a right tree.
    fn stays_at_the_top(&self, item: &Item, wanted: &Label) -> bool {
        let tells_all = |volume: &Volume| {
            let mounts = Arc::clone(&self.snapshot().mounts);
            let is_beneath_a_mark = (volume.is_sub_path() || volume.can_be_shared())
                && volume.location().is_some_and(|at| mounts.is_marked_above(at, wanted));
            !volume.kind().is_written_by_kubelet() && !is_beneath_a_mark
        };
        self.options.is_quick
            && (self.options.is_dry_run || item.subject.volume().is_none_or(tells_all))
    }

    /// The current snapshot. Drop it soon: while it is held, a refresh has to clone it.
    fn snapshot(&self) -> Arc<Snapshot> {
        locked(&self.holders).current()
    }

    /// The settings for a label, before any that depend on the tree.
    fn prepare(&self, label: &Label) -> Result<Relabel> {
        if let Some(own) = &self.options.runtimes_own {
            return Ok(own.clone());
        }
        let mut prepared = locked(&self.prepared);
        let relabel = match &*prepared {
            Some((previous, relabel)) if previous == label => relabel.clone()?,
            _ => prepared.insert((label.clone(), self.options.relabel(label))).1.clone()?,
        };
        let Snapshot { kubelet, engine_state, .. } = &*self.snapshot();
        Ok(engine_state.iter().fold(relabel.kubelet_root(kubelet.path()), Relabel::protect))
    }

    /// The settings for one row. They skip what an earlier walk has done, and leave the tree alone
    /// if the container can use it as it is.
    fn relabel(&self, claim: &Claim, row: &Row, left: Left) -> Result<Relabel, Problem> {
        let mut relabel = self.prepare(&claim.label).map_err(Problem::UnfitLabel)?;
        // With an outdated mount table, each tree's run would read one of its own.
        if !self.snapshot().mounts.is_fresh() {
            locked(&self.holders).refresh_mounts()?;
        }
        let subject = &row.item.subject;
        let is_finished =
            matches!(left, Left::Top(top) if subject.path().and_then(inode_of) == Some(top));
        // Kubelet keeps replacing the files that it writes, without a change to the top.
        let is_steady = !subject.kind().is_some_and(VolumeKind::is_written_by_kubelet);
        relabel.trusts_top = is_finished
            || (row.is_top_only && !self.options.is_dry_run)
            || ((self.request.trusts_tops() || self.options.trusts_tops) && is_steady);
        relabel.only_rechecks = matches!(left, Left::Recheck);
        relabel.stays_at_the_top = row.is_top_only;
        relabel.supposed.clone_from(&self.options.supposed);
        relabel.allows_protected |= self.request.action == Action::Force;
        let snapshot = self.snapshot();
        // Each child is a volume, which keeps its own label.
        if subject.path().is_some_and(|path| snapshot.holds_volumes(path)) {
            relabel = Relabel { trusts_top: true, ..relabel.exclude("*")? };
        }
        relabel.need = row.item.need(&snapshot);
        Ok(relabel.mount_table(Arc::clone(&snapshot.mounts)))
    }

    /// What the neighbour rule says to the item's label, or to its effect on these hard `links`.
    fn ask_the_neighbours(&self, item: &Item, path: &Path, links: Option<&OutsideLinks>) -> Answer {
        if links.is_none()
            && !plan::needs_the_neighbours(item, &self.request, &self.snapshot(), &RealDisk)
        {
            return Answer::default();
        }
        // Another thread may refresh the holders for its own tree at any time, so every question
        // goes to this one snapshot.
        let refreshed = locked(&self.holders).refresh(path, plan::freshness(item, &self.request));
        let snapshot = match refreshed {
            Ok(snapshot) => snapshot,
            Err(error) => {
                return Answer { objection: Some(Step::Fail(error.into())), ..Answer::default() };
            }
        };
        let is_forced = self.request.action == Action::Force;
        let Some(links) = links else {
            let objection = plan::objection(item, &self.request, &snapshot, &RealDisk);
            let names_them =
                is_forced || (objection.is_some() && self.options.runtimes_own.is_some());
            let victims = names_them.then(|| plan::victims(item, &snapshot, &RealDisk));
            let taken_from = plan::strangers_level(item, &snapshot, &RealDisk);
            return Answer { objection, victims: victims.unwrap_or_default(), taken_from };
        };
        let victims = plan::link_victims(item, links, &snapshot, |source, is_meant| {
            has_link(source, links, is_meant, || self.options.must_stop())
        });
        let objection = match (item.claim(), victims.first()) {
            (Some(claim), Some(rival)) if !is_forced => {
                Some(Step::conflict(item.party(claim), rival.clone(), ConflictKind::HardLink))
            }
            _ => None,
        };
        Answer { objection, victims, taken_from: None }
    }

    fn describe_the_top(&self, row: &mut Row, claim: &Claim, path: &Path) {
        let is_troubled = row.is_troubled();
        if row.has_hung() || !(row.is_top_only || is_troubled) {
            return;
        }
        let mounts = Arc::clone(&self.snapshot().mounts);
        if !mounts.can_hold_labels(path) {
            return;
        }
        if row.is_top_only && row.item.subject.kind() != Some(VolumeKind::TerminationLog) {
            row.size = mounts.locate(path).and_then(|location| VolumeSize::of(path, &location));
        }
        row.is_read_only = is_troubled && mounts.is_read_only(path);
        row.has_right_top = is_troubled
            && RealDisk.label(path).is_some_and(|found| found.is_finished_for(&claim.label));
    }

    /// Labels or checks the row's tree, unless a neighbour objects.
    fn walk(&self, relabel: &Relabel, row: &mut Row, path: &Path) -> Result<(), Problem> {
        let item = &*Arc::clone(&row.item);
        let top = item.subject.volume().map_or(Top::without_symlinks(path), Top::from);
        let (mut objection, mut victims, mut taken_from) = (None, BTreeSet::new(), None);

        let report = if self.request.action == Action::Check {
            relabel.check(top)?
        } else {
            relabel.apply_if_links(top, |links| {
                let answer = self.ask_the_neighbours(item, path, links);
                objection = answer.objection;
                victims.extend(answer.victims);
                taken_from = taken_from.take().or(answer.taken_from);
                objection.is_none()
            })?
        };
        // An unconfined container can use files with any label.
        if self.request.action == Action::Check
            && report.outcome() == Outcome::Wrong
            && item.claim().is_some_and(|claim| claim.accessor().is_none())
        {
            row.result = usable(&report);
            return Ok(());
        }
        // A check against an operator's label only compares labels, whoever else uses the tree. A
        // check for a container also reports a neighbour that would prevent the repair.
        let is_a_containers = item.claim().is_some_and(|claim| claim.by.is_some());
        if report.outcome() == Outcome::Wrong && is_a_containers && !self.options.is_dry_run {
            objection = self.ask_the_neighbours(item, path, None).objection;
        }
        row.found = report.found().cloned();
        if let Some(Step::Leave(Reason::WorksAsItIs)) = objection
            && let Some(need) = item.need(&self.snapshot())
        {
            (row.found, row.is_left_working) = (Some(need.judge(RealDisk.label(path))), true);
            let is_enough = move |label: &Label| need.judge(Some(label.clone())).is_enough;
            row.result = as_it_is(report, || relabel.clone().tolerate(is_enough).check(top))?;
            return Ok(());
        }
        // A search for hard links that was cut short proves no conflict.
        if report.interruption().is_some_and(|it| it.stage == Stage::Recording) {
            objection = None;
        }
        row.result = match (report.outcome(), &objection) {
            (Outcome::Usable, None) => RowResult::Usable(report.counts()),
            (Outcome::NotChecked, _)
                if !row.is_top_only
                    && !self.request.trusts_tops()
                    && !self.snapshot().holds_volumes(path) =>
            {
                RowResult::WalkedEarlier(report.counts())
            }
            (_, Some(step)) => RowResult::from(step),
            (_, None) => RowResult::Walked(report.into()),
        };
        if let Some(Conflict { rival, .. }) = row.conflict() {
            victims.remove(rival);
            row.rivals = [rival.clone()].into_iter().chain(victims).collect();
        } else if row.report().is_some() && !row.was_right() {
            row.locked_out = victims.into_iter().collect();
            row.taken_from = taken_from;
        }
        Ok(())
    }
}

/// The result for a tree that keeps its top, where only what the container cannot use is wrong.
/// `find_unusable` looks for that, and is called unless `report` shows that there is none.
fn as_it_is(
    report: Report,
    find_unusable: impl FnOnce() -> Result<Report>,
) -> Result<RowResult, Problem> {
    let works = |report: &Report| report.outcome().is_success() || lacks_only_categories(report);
    let report = if works(&report) { report } else { find_unusable()? };
    Ok(if works(&report) { usable(&report) } else { RowResult::Walked(report.into()) })
}

fn usable(report: &Report) -> RowResult {
    let mut counts = report.counts();
    counts.already_right += mem::take(&mut counts.wrong);
    RowResult::Usable(counts)
}

/// What the label of a top that is never labelled means for the user that is worst off.
fn read_top(snapshot: &Snapshot, path: &Path, uses: &[Use]) -> Option<Found> {
    let label = if snapshot.mounts.is_local(path) {
        // The policy has other rules for devices and sockets.
        path.symlink_metadata().ok().filter(|found| found.is_dir() || found.is_file())?;
        RealDisk.label(path)
    } else if snapshot.mounts.can_hold_labels(path) {
        return None;
    } else {
        Some(snapshot.mounts.fixed_label(path)?)
    };
    let confined = uses.iter().filter(|user| user.container.confinement().is_some());
    let judged = confined.map(|user| user.need(path, snapshot).judge(label.clone()));
    judged.min_by_key(|found| found.is_enough)
}
