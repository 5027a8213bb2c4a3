//! How a run is getting on, and how far it had got when it was stopped.

use super::Counts;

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
