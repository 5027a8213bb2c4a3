//! The runner: carries out a plan over many trees, in order, in time, and past dead mounts.
//!
//! A [`Run`] gives each item of the plan a [`Row`] for its result.
//! [`PodRelabel`](crate::PodRelabel) is the same run for one pod, with the holders from a runtime's
//! memory.

mod finished;
pub(crate) mod holder;
mod options;
pub(crate) mod pod_relabel;
pub(crate) mod pod_report;
mod results;
mod row;
mod run;
mod runner;
mod underway;
mod undo;
pub mod watchdog;

pub use self::options::{Options, WalkListener};
pub use self::results::Results;
pub use self::row::{Row, RowResult, VolumeSize};
pub use self::run::Run;
pub use self::underway::{Observer, Underway};
pub use self::undo::{Undone, undo};
pub use self::watchdog::StuckCalls;
