//! What became of one item of a plan.

use std::path::Path;
use std::sync::Arc;

use nix::sys::statvfs::statvfs;

use crate::node::{ContextOption, Party, Snapshot};
use crate::plan::{Action, Conflict, Item, Problem, Reason, Severity, Step};
use crate::{Access, Counts, Found, Level, Location, Mismatch, Outcome, Report};

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Row {
    pub item: Arc<Item>,
    pub result: RowResult,
    /// The label that the item has instead of the container's own, if that label was judged.
    pub found: Option<Found>,
    /// Whether the top keeps its label, because the pod can use that and others may depend on it.
    pub is_left_working: bool,
    /// Whether a quick check has judged the item by its top, the outermost directory, alone.
    pub is_top_only: bool,
    /// How large it is. Only a quick check finds that out.
    pub size: Option<VolumeSize>,
    /// One user for each level, if a check finds the volume shared at several.
    pub shared_by: Vec<Party>,
    /// The `context=` option that kubelet gave the volume's driver, if the mount lacks it.
    pub dropped_context: Option<ContextOption>,
    /// Whether the item is in trouble although its top has the right label.
    pub has_right_top: bool,
    /// Whether the item is in trouble on a mount that `apply` cannot write to.
    pub is_read_only: bool,
    /// Whether the run only showed what it would change.
    pub is_dry_run: bool,
    /// The parties that lose access to the item because of `--force`.
    pub locked_out: Vec<Party>,
    /// The level that a shared volume had, if no container that mounts it here has that level. A
    /// pod on another node may have it.
    pub taken_from: Option<Level>,
    /// In a conflict: its rival, and then any others that the label would lock out.
    pub(crate) rivals: Vec<Party>,
}

#[derive(Clone, Debug)]
pub enum RowResult {
    /// The tree was labelled or checked.
    Walked(Box<Report>),
    /// The tree's top is right, and the tree was walked for another row or by an earlier attempt.
    WalkedEarlier(Counts),
    /// The tree does not have the container's label, but the container can use it.
    Usable(Counts),
    Left(Reason),
    /// It is never labelled, so only its top's label was read.
    NotExamined(Reason),
    /// It was refused, or could not be dealt with.
    Problem(Problem),
    /// The run stopped before this item.
    NotReached,
    /// A call to its filesystem had not returned when the run ended.
    Hung(Counts),
}

/// How large a volume is, where its filesystem tells that without a walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VolumeSize {
    /// The inodes in use on its filesystem.
    pub entries: u64,
    /// Whether the volume is the whole filesystem. If not, `entries` is only an upper bound.
    pub is_its_own: bool,
}

impl VolumeSize {
    /// `None` for a filesystem that does not count its inodes, such as btrfs.
    #[allow(clippy::useless_conversion, reason = "the counts are narrower on some targets")]
    pub(super) fn of(path: &Path, location: &Location) -> Option<Self> {
        let found = statvfs(path).ok()?;
        let entries = u64::from(found.files()).checked_sub(found.files_free().into())?;
        (entries > 0).then_some(Self { entries, is_its_own: location.parent().is_none() })
    }
}

/// Whether a check has found wrong labels, and all of them are the right type at `s0`.
pub(super) fn lacks_only_categories(report: &Report) -> bool {
    report.outcome() == Outcome::Wrong
        && report.mismatches().iter().all(|group| group.kind() == Mismatch::NoCategories)
}

impl From<&Step> for RowResult {
    fn from(step: &Step) -> Self {
        match step {
            Step::Label(_) => Self::NotReached,
            Step::Leave(reason) => Self::Left(reason.clone()),
            Step::ReadTop(reason, _) => Self::NotExamined(reason.clone()),
            Step::Fail(problem) => Self::Problem(problem.clone()),
        }
    }
}

impl Row {
    pub(super) fn before_the_run(item: Item, is_dry_run: bool, snapshot: &Snapshot) -> Self {
        let pod = item.pod.as_ref().and_then(|id| snapshot.pod(&id.uid));
        let of_a_pod = pod.zip(item.subject.volume());
        let dropped = of_a_pod.and_then(|(pod, volume)| snapshot.dropped_context(pod, volume));
        Self {
            dropped_context: dropped.cloned(),
            result: RowResult::from(&item.step),
            item: Arc::new(item),
            found: None,
            is_left_working: false,
            is_top_only: false,
            size: None,
            shared_by: Vec::new(),
            has_right_top: false,
            is_read_only: false,
            is_dry_run,
            locked_out: Vec::new(),
            taken_from: None,
            rivals: Vec::new(),
        }
    }

    pub fn report(&self) -> Option<&Report> {
        if let RowResult::Walked(report) = &self.result { Some(report) } else { None }
    }

    /// The conflict that kept it from being labelled, if one did.
    pub fn conflict(&self) -> Option<&Conflict> {
        if let RowResult::Problem(Problem::Conflict(conflict)) = &self.result {
            Some(conflict)
        } else {
            None
        }
    }

    /// Whether the item was left at `s0`, although kubelet would give it categories.
    pub fn is_not_isolated(&self) -> bool {
        let top = self.found.as_ref().and_then(|found| found.label.as_ref());
        self.is_left_working && top.is_some_and(|top| !top.level().has_categories())
    }

    /// Whether the entries that are counted as wrong are those that a real run would change.
    pub fn would_change(&self) -> bool {
        self.is_dry_run && !self.is_left_working
    }

    /// Whether its storage stopped answering.
    pub fn has_hung(&self) -> bool {
        matches!(self.result, RowResult::Hung(_))
            || self.report().and_then(Report::interruption).is_some_and(|found| found.is_stuck)
    }

    pub fn counts(&self) -> Counts {
        match &self.result {
            RowResult::Walked(report) => report.counts(),
            RowResult::WalkedEarlier(counts)
            | RowResult::Usable(counts)
            | RowResult::Hung(counts) => *counts,
            RowResult::Left(_)
            | RowResult::NotExamined(_)
            | RowResult::Problem(_)
            | RowResult::NotReached => Counts::default(),
        }
    }

    /// Whether a check would object to the item as it is now.
    pub fn is_troubled(&self) -> bool {
        self.severity(Action::Check) != Severity::Fine
    }

    /// Whether wrong labels were found, and all of them are the right type at `s0`.
    pub fn lacks_only_categories(&self) -> bool {
        self.report().is_some_and(lacks_only_categories)
    }

    /// Whether the tree was already right, so that nothing had to change.
    pub fn was_right(&self) -> bool {
        let is_right = |outcome: Outcome| outcome.is_success() && outcome != Outcome::Labelled;
        matches!(self.result, RowResult::WalkedEarlier(_))
            || self.report().is_some_and(|report| is_right(report.outcome()))
    }

    /// Whether every entry was looked at.
    pub fn is_thorough(&self) -> bool {
        !self.is_top_only && self.report().is_none_or(|r| r.outcome() != Outcome::NotChecked)
    }

    /// Whether the pod certainly cannot use a hostPath. One that can read it may never need to
    /// write, and the assumed rules are only those for an ordinary container.
    fn is_shut_out(&self) -> bool {
        let (Step::ReadTop(_, uses), Some(found)) = (&self.item.step, &self.found) else {
            return false;
        };
        let mut types =
            uses.iter().filter_map(|user| user.container.confinement()?.process_label());
        found.access == Access::None
            && (!found.is_assumed
                || (found.label.is_some() && types.all(|it| it.type_name() == "container_t")))
    }

    /// How bad the result is for a run with this action.
    pub fn severity(&self, action: Action) -> Severity {
        match &self.result {
            RowResult::NotExamined(_) if self.is_shut_out() && action == Action::Check => {
                Severity::FoundWrong
            }
            RowResult::WalkedEarlier(_)
            | RowResult::Usable(_)
            | RowResult::Left(_)
            | RowResult::NotExamined(_) => Severity::Fine,
            // `BadInput` would promise that nothing was written, but other rows may have been
            // labelled.
            RowResult::Problem(problem) => problem.severity().max(Severity::Refused),
            RowResult::NotReached | RowResult::Hung(_) => Severity::Stopped,
            RowResult::Walked(report) => match report.outcome() {
                outcome if outcome.is_success() => Severity::Fine,
                Outcome::Wrong if self.would_change() => Severity::Fine,
                Outcome::TimedOut | Outcome::Cancelled => Severity::Stopped,
                Outcome::Failed => Severity::Failed,
                _ if action == Action::Check => Severity::FoundWrong,
                _ => Severity::Failed,
            },
        }
    }
}
