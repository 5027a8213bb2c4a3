//! Labels or checks one tree.
//!
//! A *run* is one such piece of work. If it is interrupted, a later call continues it, and each of
//! those calls is an *attempt*. A run goes through these modules:
//!
//! - [`guards`] makes the checks that can end it early, and waits for its [`turn`].
//! - [`labelling`] has the [`survey`] record the old labels first, if that is wanted.
//! - [`passes`] takes it through its [`phases`].
//! - [`phase_walker`] makes the walks of each phase, in which [`visitor`] handles each entry.
//! - [`resume`] saves and loads the [`checkpoint`] between attempts.

mod btrfs;
pub(crate) mod checkpoint;
pub(crate) mod ending;
pub(crate) mod exclude;
mod guards;
pub(crate) mod job;
mod labelling;
mod losses;
mod marked_above;
mod passes;
mod phase_walker;
mod phases;
mod protected;
pub(crate) mod record;
pub(crate) mod relabel;
pub(crate) mod report;
mod resume;
pub(crate) mod run;
#[cfg(feature = "bundles")]
pub(crate) mod search;
mod subject;
pub(crate) mod supervisor;
mod survey;
pub(crate) mod top;
pub(crate) mod turn;
mod usable;
mod visitor;
