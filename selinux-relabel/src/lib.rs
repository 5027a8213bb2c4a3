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
//! # In a runtime
//!
//! Call [`PodRelabel::apply`] before you create each container, and start the container only if the
//! report [is a success](PodReport::is_success). `examples/runtime.rs` adds the rest of the job:
//! allocating levels, and keeping the list of holders.
//!
//! Every call blocks, so async code makes it in `spawn_blocking`. Dropping that future does not
//! stop the thread. Give the run a flag with [`Relabel::cancel_on`], and set it when the future is
//! dropped, as `examples/async_runtime.rs` does.
//!
//! Each volume ends with an [`Error`], which means that nothing was written, or with a [`Report`]:
//!
//! | [`Outcome`] | What a runtime would do |
//! |---|---|
//! | `Labelled`, `AlreadyRight`, `NotChecked`, `FixedByMount`, `Usable` | Start the container. |
//! | `Unsupported`, `ReadOnly`, `WrongMountContext` | Show [`Report::remedy`], since the mount takes no label. |
//! | `TimedOut`, `Cancelled` | Fail for now. The next call continues, and [`Report::interruption`] says whether that is getting anywhere. |
//! | `Failed` | Fail, and show [`Report::failures`]. |
//! | `Wrong` | Fail, and show [`Report::mismatches`]. |
//!
//! For logs and metrics, [`Outcome`], [`Mismatch`], [`Operation`] and [`Cause`] each have a
//! `name()` that stays the same in every release. A pod chose the paths in a report, and `Display`
//! escapes them, but `path()` does not.
//!
//! ## Easy mistakes
//!
//! | Mistake | What goes wrong | Instead |
//! |---|---|---|
//! | [`Relabel::apply`] in a loop over a pod's volumes | It locks other pods out. | Use [`PodRelabel`]. |
//! | `relabel.apply(volume.path())` | A volume that a driver has published as a symlink loses its guards. | Pass `&volume`. |
//! | A new [`McsAllocator`] for each pod | Two pods can get one level. | Keep one, and [`reserve`](McsAllocator::reserve) every pod's level after a restart. |
//!
//! ## What is left to the caller
//!
//! - **Dead servers.** [`PodRelabel`] returns at its timeout, and leaves a stuck thread behind.
//!   [`Relabel`] alone starts on the calling thread, where a dead server blocks like any other call.
//! - **The lock.** Root's runs take turns through `/run/selinux-relabel`, and keep their checkpoints
//!   there. If that cannot be used, the run goes on, and [`Report::lock_failure`] says why.
//! - **Retries.** If you label several trees with [`Relabel`], use [`Relabel::trust_top`] in a retry, or
//!   the finished ones are read again.
//! - **Forking.** [`Relabel::without_threads`] suits a caller that is about to fork.
//! - **Tests.** [`MountTable::from_mountinfo`], [`Policy::assumed`] and [`Relabel::lock_directory`] stand
//!   in for the node.
//!
//! ## Coming from opencontainers/selinux
//!
//! | In Go | Here | Difference |
//! |---|---|---|
//! | `label.Relabel`, `Chcon` | [`Relabel::apply`], with [`Level::shared`] for a shared label | It stops at mounts, reports every failure, and also runs where SELinux is off. |
//! | `SetFileLabel`, `LsetFileLabel` | The same on a file, or on an `O_PATH` descriptor of a symlink | A directory is always labelled with its contents. |
//! | `LfileLabel` | [`Label::of_path`] | The label is parsed. |
//! | CRI-O's `TrySkipVolumeSELinuxLabel` | [`Relabel::trust_top`] | A skip is reported as `NotChecked`. |
//! | `InitLabels`, `ContainerLabels` | [`McsAllocator::allocate`], [`Host::process_label`], [`Host::file_label`] | It is an error when the pairs run out. |
//! | `ReserveLabelV2`, `ReleaseLabel`, `SetCategoryRange` | [`McsAllocator`] | The state is in a value, and `c1,c2` equals `c2,c1`. |
//! | `FormatMountLabel` | [`Label::mount_option`] | It returns just the one option. |
//! | `NewContext`, `CopyLevel` | `str::parse`, [`Label::with_level`] | |
//! | `CanonicalizeContext`, `SecurityCheckContext` | [`Host::canonicalize`] | [`Relabel::new`] calls it for you. |
//! | `GetEnabled`, `EnforceMode` | [`Mode::current`] | A read-only `/sys/fs/selinux` does not count as off. |
//!
//! This crate does not set the labels of processes, sockets and keys. The crate `selinux` does.
//!
//! # Promises
//!
//! 1. **Contained.** A run writes only to inodes that it has reached from the top without following
//!    a link or crossing a mount, whatever is renamed meanwhile. Hard links share one label.
//! 2. **The top tells the truth.** It gets the new label last, and only if nothing beneath failed.
//!    Until then it has a [*mark*](Label::is_unfinished), which admits the same containers as the
//!    new label, and gives new files the same level.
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
//! library is needed, and labels are checked for their form only. A type's alias is then not
//! resolved, and a caller with `CAP_MAC_ADMIN` can store a type that the policy lacks.

mod error;
mod fs;
#[doc(hidden)]
pub mod internal;
pub mod kubelet;
mod label;
#[doc(hidden)]
mod node;
#[doc(hidden)]
mod plan;
#[doc(hidden)]
mod pod;
mod tree;
mod undo;

pub use crate::error::{Error, ErrorKind, Result};
pub use crate::fs::mount::{Location, MountTable};
pub use crate::label::{
    Access, Accessor, Found, Host, Label, Level, McsAllocator, Mode, Need, Permission, Policy,
    Relabelling,
};
pub use crate::pod::holder::Holder;
pub use crate::pod::pod_relabel::PodRelabel;
pub use crate::pod::pod_report::{PodReport, VolumeReport};
pub use crate::tree::relabel::{FirstChange, Relabel};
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
