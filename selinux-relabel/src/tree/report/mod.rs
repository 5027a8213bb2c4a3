//! What a run returns, and what it tells on the way.

mod problem;

use std::fmt;
use std::ops::AddAssign;
use std::path::{Path, PathBuf};
use std::sync::Weak;
use std::time::Duration;

pub(crate) use self::problem::add_to_group;
pub use self::problem::{Cause, Example, Failure, Group, Mismatch, Operation};
pub use super::record::OutsideLinks;
use crate::fs::walk::Control;
use crate::{Found, Label, Level};

/// The result of labelling or checking one tree.
#[derive(Clone, Debug)]
#[must_use = "a run that returns `Ok` may still have failed; look at its outcome"]
pub struct Report {
    pub(crate) top: PathBuf,
    pub(crate) label: Label,
    pub(crate) outcome: Outcome,
    pub(crate) counts: Counts,
    pub(crate) nested_mounts: Vec<PathBuf>,
    pub(crate) failures: Vec<Group<Failure>>,
    pub(crate) mismatches: Vec<Group<Mismatch>>,
    pub(crate) mount_context: Option<Label>,
    pub(crate) found: Option<Found>,
    pub(crate) lock_failure: Option<String>,
    pub(crate) possibly_missed: u64,
    /// `None` if the run kept no record.
    pub(crate) recorded: Option<Box<OutsideLinks>>,
    pub(crate) interruption: Interruption,
    /// Lives for as long as any thread of the walk does.
    pub(crate) walkers: Weak<Control>,
    pub(crate) elapsed: Duration,
}

/// How a run ended on one mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// Labels were written, and everything is right now.
    Labelled,
    /// Everything was right, and nothing was written.
    AlreadyRight,
    /// The top is right and was trusted; see [`Relabel::trust_top`](crate::Relabel::trust_top).
    #[strum(serialize = "top_right")]
    NotChecked,
    /// A `context=` mount already gives every file the label.
    FixedByMount,
    /// A check found wrong labels; see [`Report::mismatches`].
    Wrong,
    /// Some entries could not be labelled or checked; see [`Report::failures`].
    Failed,
    /// A `context=` mount gives every file another label.
    WrongMountContext,
    /// Labels are wrong, and the mount is read-only.
    ReadOnly,
    /// The filesystem holds no labels.
    Unsupported,
    /// The condition of [`Relabel::apply_if`](crate::Relabel::apply_if) did not hold.
    Declined,
    /// The deadline passed; see [`Report::interruption`].
    TimedOut,
    /// The run was cancelled; see [`Report::interruption`].
    Cancelled,
    /// Another mount, beneath the top. It was not entered.
    NestedMount,
    /// The tree has another label, which is good enough for the container that was named with
    /// [`Relabel::usable_by`](crate::Relabel::usable_by); see [`Report::found`].
    Usable,
}

/// Numbers of entries, the top included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Given the label.
    pub changed: u64,
    /// Found with the wanted type and level, or dealt with by an attempt that was interrupted.
    pub already_right: u64,
    /// Found wrong and left so: by a check, or on a read-only mount.
    pub wrong: u64,
    /// Could not be read, listed or written.
    pub failed: u64,
    /// Removed between being listed and being visited, which is normal.
    pub vanished: u64,
    /// Left out by a pattern, or an empty placeholder in a btrfs snapshot. A directory counts once.
    pub excluded: u64,
}

/// What a run is doing; see [`Relabel::on_activity`](crate::Relabel::on_activity).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// The kind of work.
    pub stage: Stage,
    /// What has become of the entries so far.
    pub counts: Counts,
    /// How many visits to entries this run has made. The number keeps rising for as long as the
    /// storage answers.
    pub visits: u64,
}

/// The kind of work in an [`Activity`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Waiting for another run, which holds the lock on the same files.
    Waiting,
    /// Labelling or checking each entry.
    #[default]
    Walking,
    /// Every entry has had its visit, and the run looks for what has changed since.
    LookingAgain,
    /// Reading the old labels for a [record](crate::Relabel::record_in). None is changed yet.
    Recording,
}

/// How far a run had got when it timed out or was cancelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interruption {
    /// What the run was doing.
    pub stage: Stage,
    /// Whether the next run with the same label and patterns does only what is left. This is false
    /// for a check, and for a run that could not save its checkpoint.
    pub can_continue: bool,
    /// Whether the tree is half changed, and this run or one that it waited for made progress on
    /// it. A runtime should then not start the container, but try again.
    pub has_advanced: bool,
    /// How many runs at this path, this one included, have had to discard an earlier run's
    /// checkpoint and start over since a run last got to the end. It is 0 if this run continued
    /// from a checkpoint.
    ///
    /// A run starts over if its label differs from the earlier run's, or if someone else has
    /// changed the top.
    pub false_starts: u32,
    /// Whether the storage had stopped answering.
    pub is_stuck: bool,
}

impl Report {
    pub(crate) fn new(top: &Path, label: &Label, outcome: Outcome) -> Self {
        Self {
            top: top.into(),
            label: label.clone(),
            outcome,
            counts: Counts::default(),
            nested_mounts: Vec::new(),
            failures: Vec::new(),
            mismatches: Vec::new(),
            mount_context: None,
            found: None,
            lock_failure: None,
            possibly_missed: 0,
            recorded: None,
            interruption: Interruption::default(),
            walkers: Weak::new(),
            elapsed: Duration::ZERO,
        }
    }

    /// How the run ended on the top's mount.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// What became of the entries.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The outcome of each mount that was met: the top's first, then those beneath it.
    pub fn mounts(&self) -> impl Iterator<Item = (&Path, Outcome)> {
        let nested = self.nested_mounts.iter().map(|point| (&**point, Outcome::NestedMount));
        std::iter::once((&*self.top, self.outcome)).chain(nested)
    }

    /// Every failure, grouped by its cause.
    pub fn failures(&self) -> &[Group<Failure>] {
        &self.failures
    }

    /// Every wrong label that was left as it is, grouped by what is wrong.
    pub fn mismatches(&self) -> &[Group<Mismatch>] {
        &self.mismatches
    }

    /// The wanted label, in canonical form.
    pub fn label(&self) -> &Label {
        &self.label
    }

    /// The label that the tree has in place of the wanted one, and what it means for the container.
    /// Only a run with [`usable_by`](crate::Relabel::usable_by) can have this.
    pub fn found(&self) -> Option<&Found> {
        self.found.as_ref()
    }

    /// What an operator can do about a mount that cannot be labelled.
    pub fn remedy(&self) -> Option<String> {
        let mut option = self.label.mount_option();
        if self.label.level().has_categories() {
            let shared = self.label.with_level(Level::shared()).mount_option();
            option = format!("{option} if its users always get that level, or else with {shared}");
        }
        Some(match (self.outcome, &self.mount_context) {
            (Outcome::WrongMountContext, Some(context)) => format!(
                "its context= option fixes the label at {context}; mount it again with {option}"
            ),
            (Outcome::ReadOnly, _) => {
                format!("label it through a writable mount, or mount it with {option}")
            }
            (Outcome::Unsupported, _) => format!("no relabel can help; mount it with {option}"),
            _ => return None,
        })
    }

    /// Why the run went ahead without the lock that makes runs take turns, if it did.
    pub fn lock_failure(&self) -> Option<&str> {
        self.lock_failure.as_deref()
    }

    /// How many entries were never visited, because each time a walk listed them they were gone
    /// before it reached them.
    ///
    /// They were most likely scratch files, but may have been renamed and so kept a wrong label.
    pub fn possibly_missed(&self) -> u64 {
        self.possibly_missed
    }

    /// Whether the old labels are [recorded](crate::Relabel::record_in), or in a dry run would be.
    pub fn is_recorded(&self) -> bool {
        self.recorded.is_some()
    }

    /// The changed files that also have a name outside the tree, or in a part that was left out.
    ///
    /// `None` unless the run [is recorded](Self::is_recorded), since only recording looks for them.
    pub fn outside_links(&self) -> Option<&OutsideLinks> {
        self.recorded.as_deref()
    }

    /// How far the run had got and whether another can continue it, if it timed out or was
    /// cancelled.
    pub fn interruption(&self) -> Option<Interruption> {
        matches!(self.outcome, Outcome::TimedOut | Outcome::Cancelled).then_some(self.interruption)
    }

    /// How long the run took, including any wait for its lock.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}

impl Outcome {
    pub(crate) fn stopped_by(control: &Control) -> Self {
        if control.is_cancelled() { Self::Cancelled } else { Self::TimedOut }
    }

    /// Whether a container with the label can be expected to use the tree.
    pub fn is_success(self) -> bool {
        matches!(
            self,
            Self::Labelled
                | Self::AlreadyRight
                | Self::NotChecked
                | Self::FixedByMount
                | Self::Usable
        )
    }

    /// A name for logs, metrics and JSON, such as `already_right`. Unlike the text that `Display`
    /// gives, it stays the same in every release.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Labelled => "labelled",
            Self::AlreadyRight => "already right",
            Self::NotChecked => "top right, not checked",
            Self::FixedByMount => "right by its context= mount",
            Self::Wrong => "wrong",
            Self::Failed => "failed",
            Self::WrongMountContext => "context= mount with another label",
            Self::ReadOnly => "read-only mount",
            Self::Unsupported => "filesystem without labels",
            Self::Declined => "declined",
            Self::TimedOut => "timed out",
            Self::Cancelled => "cancelled",
            Self::NestedMount => "another mount",
            Self::Usable => "usable as it is",
        })
    }
}

impl Counts {
    /// All entries that were met.
    pub fn total(&self) -> u64 {
        self.changed + self.already_right + self.wrong + self.failed + self.vanished + self.excluded
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.changed += other.changed;
        self.already_right += other.already_right;
        self.wrong += other.wrong;
        self.failed += other.failed;
        self.vanished += other.vanished;
        self.excluded += other.excluded;
    }
}
