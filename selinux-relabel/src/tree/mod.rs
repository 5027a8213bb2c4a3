//! Labels or checks one tree.
//!
//! A *run* is one such piece of work. If it is interrupted, a later call continues it, and each of
//! those calls is an *attempt*. A run goes through these modules:
//!
//! - [`run`] makes the checks that can end it early, and waits for the tree's lock.
//! - [`survey`] records the old labels first, if that is wanted.
//! - [`labelling`] makes the walks that its [`phases`] call for, in which [`visitor`] handles each entry.
//! - [`job`] writes every label, and keeps the counts from which the outcome follows.
//! - [`checkpoint`] carries what is left from one attempt to the next.

pub(crate) mod checkpoint;
pub(crate) mod exclude;
pub(crate) mod job;
mod labelling;
mod losses;
mod phases;
pub(crate) mod protected;
pub(crate) mod record;
pub(crate) mod relabel;
pub(crate) mod report;
pub(crate) mod run;
#[cfg(feature = "bundles")]
#[doc(hidden)]
pub(crate) mod search;
pub(crate) mod supervisor;
mod survey;
pub(crate) mod top;
mod usable;
mod visitor;
