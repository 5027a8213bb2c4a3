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
    /// How often this run has looked at an entry. It rises for as long as the storage answers.
    pub visits: u64,
}

/// The kind of work in an [`Activity`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Another run has the same files.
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
    /// What it was doing.
    pub stage: Stage,
    /// Whether the next run with the same label and patterns does only what is left. A check does
    /// not, nor does a run that could not save its checkpoint.
    pub can_continue: bool,
    /// Whether the tree is half changed, and this run or one that it waited for got further with
    /// it. A runtime should then not start the container, but try again.
    pub has_advanced: bool,
    /// If this run had to start from the beginning, how many have had to at this path since one
    /// got to the end. The cause is another label than before, or someone else's change to the top.
    pub false_starts: u32,
    /// Whether the storage had stopped answering.
    pub is_stuck: bool,
}
