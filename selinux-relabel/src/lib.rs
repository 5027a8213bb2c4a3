//! Gives a container's volumes their SELinux label: in parallel, and safely on files that the
//! container controls.
//!
//! ```
//! use selinux_relabel::{Host, McsAllocator, Outcome, Relabel};
//!
//! # let (scratch, locks) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! # let volume = scratch.path();
//! # std::fs::write(volume.join("Corefile"), "")?;
//! let level = McsAllocator::new().allocate()?;
//! let relabel = Relabel::new(&Host::detect().file_label(&level))?;
//! # let relabel = relabel.lock_directory(locks.path().join("locks"));
//! assert_eq!(relabel.check(volume)?.outcome(), Outcome::Wrong);
//!
//! let report = relabel.apply(volume)?;
//! println!("{}: {} changed", report.outcome(), report.counts().changed);
//! for group in report.failures() {
//!     eprintln!("{group}");
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Label a pod's volumes, as a runtime must | [`PodRelabel`], [`Holder`] |
//! | Parse and compare labels | [`Label`], [`Level`] |
//! | Give a pod its categories | [`McsAllocator`], [`Host`] |
//! | Label or check a tree | [`Relabel`], [`Report`] |
//! | Preview a run, or take it back | [`Relabel::dry_run`], [`Record`] |
//! | Find a pod's volumes | [`kubelet::Pod`], [`MountTable`] |
//! | Tell what a container can use | [`Policy`], [`Accessor`], [`Need`] |
//!
//! A run works on a *tree*: a directory with everything in it, or a single file. Its *top* is the
//! outermost directory, its *entries* are all of its files and directories, and to *walk* it is to
//! visit each of them. [`Relabel`] does not know who else uses a tree, so for a pod's volumes use
//! [`PodRelabel`].
//!
//! # Promises
//!
//! 1. **Contained.** A run writes only to inodes that it has reached from the top without following
//!    a link or crossing a mount, whatever is renamed meanwhile. Hard links share one label.
//! 2. **The top tells the truth.** It gets the new label last, and only if nothing beneath failed.
//!    Until then it has a [*mark*](Label::is_unfinished), which locks out no container that can use
//!    the tree both before and after.
//! 3. **No needless work.** A second run writes nothing, and one after an interruption does what
//!    is left.
//! 4. **No hidden failure.** The walk finishes what it can, and reports the rest.
//! 5. **A pod's author selects no path.** [`kubelet`] goes by kubelet's layout and the mount table.
//! 6. **Bounded.** Memory and descriptors do not grow with the number of entries.
//! 7. **No harm.** [`PodRelabel`] takes no volume from a [`Holder`] that can use it.
//!
//! The crate never prints or exits, and leaves the caller's working directory, limits and signals
//! alone. It needs Linux, with `/proc` mounted.
//!
//! # Features
//!
//! `selinux` (default) asks the loaded policy about labels, through libselinux. Without it no C
//! library is needed, and labels are checked for their form only.
//!
//! `bundles` reads the node's pods and containers from the files of CRI-O, containerd and Podman. It
//! adds the modules `node`, `plan` and `pod`, from which `relabel-helper` is built. A runtime knows
//! its own containers, and has no need of it.

mod error;
mod fs;
pub mod kubelet;
mod label;
mod tree;
mod undo;

#[cfg(feature = "bundles")]
pub mod node;
#[cfg(feature = "bundles")]
pub mod plan;
#[cfg(feature = "bundles")]
pub mod pod;

// Without the feature only `PodRelabel` uses these, and it has no need of all that they do.
#[cfg(not(feature = "bundles"))]
#[allow(dead_code, unused_imports)]
mod node;
#[cfg(not(feature = "bundles"))]
#[allow(dead_code, unused_imports)]
mod plan;
#[cfg(not(feature = "bundles"))]
#[allow(dead_code, unused_imports)]
mod pod;

pub use crate::error::{Error, ErrorKind, Result};
pub use crate::fs::mount::{Location, MountTable};
pub use crate::label::{
    Access, Accessor, Found, Host, Label, Level, McsAllocator, Mode, Need, Permission, Policy,
    Relabelling,
};
pub use crate::pod::holder::Holder;
pub use crate::pod::pod_relabel::PodRelabel;
pub use crate::pod::pod_report::{PodReport, VolumeReport};
pub use crate::tree::relabel::{FirstChange, Recording, Relabel};
pub use crate::tree::report::{
    Activity, Cause, Counts, Example, Failure, Group, Interruption, Mismatch, Operation, Outcome,
    OutsideLinks, Report, Stage,
};
pub use crate::tree::top::Top;
pub use crate::undo::Record;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
