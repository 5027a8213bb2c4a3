//! The entry point.

mod checkpoint;
mod course;
mod history;
mod job;
mod labelling;
mod losses;
mod memory;
mod passes;
mod receipt;
mod record;
mod run;
mod sealed;
mod snapshot;
mod sweeper;
mod top;
mod visitor;
mod watch;

use std::fmt;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

pub use self::receipt::Receipt;
pub use self::record::{OutsideLinks, Record, Recording};
use self::run::Intent;
pub use self::top::Top;
use crate::exclude::Excludes;
use crate::walk::Control;
use crate::{Activity, Counts, Host, Label, MountTable, Report, Result, kubelet};

type Tolerance = Arc<dyn Fn(&Label) -> bool + Send + Sync>;

/// Labels or checks trees. Set it up once for a label, and use it for each volume.
///
/// ```
/// use std::time::{Duration, Instant};
/// use selinux_relabel::Relabel;
///
/// # let volume = tempfile::tempdir()?;
/// # std::fs::create_dir(volume.path().join(".snapshot"))?;
/// let report = Relabel::new(&"system_u:object_r:container_file_t:s0:c1,c2".parse()?)?
///     .deadline(Instant::now() + Duration::from_secs(90))
///     .exclude(".snapshot")?
///     .on_progress(|counts| eprintln!("{} so far", counts.total()))
///     .check(volume.path())?;
/// assert_eq!((report.counts().wrong, report.counts().excluded), (1, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use = "nothing happens until `apply` or `check` is called"]
pub struct Relabel {
    label: Label,
    threads: Option<NonZeroUsize>,
    max_rate: Option<NonZeroU64>,
    deadline: Option<Instant>,
    cancel: Option<Arc<AtomicBool>>,
    progress: Option<Arc<dyn Fn(Counts) + Send + Sync>>,
    activity: Option<Arc<dyn Fn(Activity) + Send + Sync>>,
    excludes: Excludes,
    tolerated: Option<Tolerance>,
    trusts_top: bool,
    receipt: Option<Receipt>,
    recording: Option<(PathBuf, Recording)>,
    is_dry_run: bool,
    allows_protected: bool,
    kubelet_root: PathBuf,
    more_protected: Vec<PathBuf>,
    lock_directory: Option<PathBuf>,
    mounts: Option<Arc<MountTable>>,
}

impl Relabel {
    /// Prepares to give trees `label`, which the loaded policy is asked about once, here.
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a process label, and
    /// [`RejectedByPolicy`](crate::ErrorKind::RejectedByPolicy) for one that the policy lacks.
    pub fn new(label: &Label) -> Result<Self> {
        label.require_file_label()?;
        Ok(Self {
            label: Host::canonicalize(label)?.unwrap_or_else(|| label.clone()),
            threads: None,
            max_rate: None,
            deadline: None,
            cancel: None,
            progress: None,
            activity: None,
            excludes: Excludes::default(),
            tolerated: None,
            trusts_top: false,
            receipt: None,
            recording: None,
            is_dry_run: false,
            allows_protected: false,
            kubelet_root: kubelet::DEFAULT_ROOT.into(),
            more_protected: Vec::new(),
            lock_directory: None,
            mounts: None,
        })
    }

    /// The label in canonical form, as it is written.
    pub fn label(&self) -> &Label {
        &self.label
    }

    /// Fixes the concurrency, as far as the descriptor limit allows.
    ///
    /// By default threads start once there is a backlog, and their number follows the storage.
    /// The runs that use one [lock directory](Self::lock_directory) then share 128 of them.
    pub fn threads(mut self, threads: NonZeroUsize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Starts no thread, for a caller that is about to fork or enter a namespace.
    ///
    /// The same as one thread. Before Linux 6.13 it goes through `/proc`, which is slower.
    pub fn without_threads(self) -> Self {
        self.threads(NonZeroUsize::MIN)
    }

    /// Visits at most this many entries a second. There is no limit by default.
    ///
    /// An entry whose label is not touched, as when a continued run rechecks it, counts as a tenth.
    pub fn max_rate(mut self, entries_per_second: NonZeroU64) -> Self {
        self.max_rate = Some(entries_per_second);
        self
    }

    /// Stops at `deadline` with [`TimedOut`](crate::Outcome::TimedOut). There is none by default.
    ///
    /// A worker that is stuck in the kernel is left behind. The top and the first entries are
    /// handled on the calling thread, though, where a dead server blocks like any other call.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// Stops with [`Cancelled`](crate::Outcome::Cancelled) once `flag` is set.
    pub fn cancel_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.cancel = Some(flag);
        self
    }

    /// Reports the counts about ten times a second during a walk, on the calling thread.
    pub fn on_progress(mut self, callback: impl Fn(Counts) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(callback));
        self
    }

    /// Like [`on_progress`](Self::on_progress), but tells more, and also while the run waits.
    pub fn on_activity(mut self, callback: impl Fn(Activity) + Send + Sync + 'static) -> Self {
        self.activity = Some(Arc::new(callback));
        self
    }

    /// Leaves out the entries that match a glob, with everything beneath them.
    ///
    /// A pattern with a `/` matches the path from the top, and any other a name at any depth. One
    /// that starts with `/` also matches an entry's absolute path; a run is refused if that leaves
    /// out its whole tree. The top is still labelled, so it no longer vouches for what was left out.
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the pattern is malformed.
    pub fn exclude(mut self, pattern: &str) -> Result<Self> {
        self.excludes.add(pattern)?;
        Ok(self)
    }

    /// Has a run that writes nothing count an entry as right if `is_good_enough` takes its label.
    ///
    /// With a [`Policy`](crate::Policy), a check can thus tell whether a container is able to use a
    /// tree as it is. It is asked on any thread, and only about labels other than the wanted one.
    pub fn tolerate(
        mut self,
        is_good_enough: impl Fn(&Label) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.tolerated = Some(Arc::new(is_good_enough));
        self
    }

    /// Skips a directory whose top is right, as [`NotChecked`](crate::Outcome::NotChecked).
    ///
    /// Off by default: a file that was moved into the tree keeps its old label, and is missed.
    pub fn trust_top(mut self) -> Self {
        self.trusts_top = true;
        self
    }

    /// Spares [`apply`](Self::apply) the labels of a tree that an earlier run has finished.
    ///
    /// It then reads only those of entries that have changed since. A receipt for another tree,
    /// label or set of patterns is ignored, and has the top not be [trusted](Self::trust_top).
    pub fn with_receipt(mut self, receipt: Receipt) -> Self {
        self.receipt = Some(receipt);
        self
    }

    /// Has [`apply`](Self::apply) write the old labels to a file in `directory` before it changes
    /// any, so that [`undo`](Self::undo) can put them back.
    ///
    /// That costs one more walk, which [`max_rate`](Self::max_rate) does not slow on a local disk.
    /// The directory is made when it is first needed, for its owner alone. Give the same one to a
    /// run that continues an interrupted one. Entries that appear after that walk are not recorded.
    pub fn record_in(mut self, directory: impl Into<PathBuf>, when: Recording) -> Self {
        self.recording = Some((directory.into(), when));
        self
    }

    /// Has [`apply`](Self::apply) write nothing, and count what it would change as wrong.
    ///
    /// A tree that it would change ends as [`Wrong`](crate::Outcome::Wrong). It does not wait for
    /// its turn, and cannot foresee that a write would fail.
    pub fn dry_run(mut self) -> Self {
        self.is_dry_run = true;
        self
    }

    /// Accepts system directories, homes, the node's own state, and trees that hold kubelet's pods.
    ///
    /// They are refused by default. A container label there can lock users out of the host.
    pub fn allow_protected_paths(mut self) -> Self {
        self.allows_protected = true;
        self
    }

    /// Names a kubelet root to protect, beside `/var/lib/kubelet` and any that shows by its mounts.
    pub fn kubelet_root(mut self, root: impl Into<PathBuf>) -> Self {
        self.kubelet_root = root.into();
        self
    }

    /// Protects one more directory with everything in it, such as an engine's store that is not in
    /// its usual place. The path must be absolute.
    pub fn protect(mut self, directory: impl Into<PathBuf>) -> Self {
        self.more_protected.push(directory.into());
        self
    }

    /// Sets where runs lock each other out and keep their checkpoints. Only those that use one
    /// directory take turns, and continue each other's work.
    ///
    /// The default is `/run/selinux-relabel`, or for other users than root a directory in
    /// `$XDG_RUNTIME_DIR` or `$TMPDIR`. It is created, and only its owner may write to it.
    pub fn lock_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.lock_directory = Some(directory.into());
        self
    }

    /// Uses a table that was just read instead of reading one for each tree.
    ///
    /// It is passed over if it lacks the top's mount, or if it is more than a second old and no
    /// longer [current](MountTable::is_current).
    pub fn mount_table(mut self, mounts: Arc<MountTable>) -> Self {
        self.mounts = Some(mounts);
        self
    }

    /// Labels a directory with everything on its mount beneath it, or a single file.
    ///
    /// If a run with the same label and patterns was interrupted, this one continues it, and then
    /// checks by their timestamps that nobody has changed the finished entries in between.
    ///
    /// # Errors
    /// Only if nothing was written: the top cannot be opened, is protected, or is a volume that
    /// must be left alone. Everything else is in the report. A [record](Self::record_in) that cannot
    /// be written is an error too, and then no file of the host's has been changed.
    pub fn apply<'a>(&self, top: impl Into<Top<'a>>) -> Result<Report> {
        self.apply_if(top, || true)
    }

    /// Like [`apply`](Self::apply), but asks `condition` once it is this run's turn.
    ///
    /// No other run can change the tree between the answer and the walk. This is the place to look
    /// whether another pod is using it. The condition is not asked if there will be no walk.
    ///
    /// # Errors
    /// As for [`apply`](Self::apply).
    pub fn apply_if<'a>(
        &self,
        top: impl Into<Top<'a>>,
        mut condition: impl FnMut() -> bool,
    ) -> Result<Report> {
        run::run(self, top.into(), Intent::Apply(&mut condition))
    }

    /// Compares every entry's type and level with the label's, and changes nothing.
    ///
    /// # Errors
    /// As for [`apply`](Self::apply).
    pub fn check<'a>(&self, top: impl Into<Top<'a>>) -> Result<Report> {
        run::run(self, top.into(), Intent::Check)
    }

    /// Like [`check`](Self::check), but lists no directory, so it is quick on a tree of any size.
    ///
    /// A directory with the right label ends as [`NotChecked`](crate::Outcome::NotChecked), and
    /// one with another as [`Wrong`](crate::Outcome::Wrong) with one wrong entry.
    ///
    /// # Errors
    /// As for [`apply`](Self::apply).
    pub fn check_top<'a>(&self, top: impl Into<Top<'a>>) -> Result<Report> {
        run::run(self, top.into(), Intent::CheckTop)
    }

    /// Gives the entries of a record their old labels, if they still have this one.
    ///
    /// In the report's counts, `changed` entries were restored, `already_right` ones had their old
    /// label, `wrong` ones were left since someone has relabelled them, and `vanished` ones have
    /// been removed, renamed or replaced. If a mount now covers any, it ends as
    /// [`Failed`](crate::Outcome::Failed). An interrupted undo is continued by the next.
    ///
    /// ```
    /// use selinux_relabel::{Record, Recording, Relabel};
    ///
    /// fn label_and_take_back(relabel: Relabel) -> selinux_relabel::Result<()> {
    ///     let report = relabel.record_in("/var/lib/app/run-1", Recording::Always).apply("/srv/data")?;
    ///     if report.is_recorded() {
    ///         for record in Record::all_in("/var/lib/app/run-1")? {
    ///             let record = record?;
    ///             let undone = Relabel::new(record.label())?.undo(&record)?;
    ///             println!("{} restored", undone.counts().changed);
    ///         }
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// Only if nothing was written: the record is damaged, or its tree is
    /// [not there](crate::ErrorKind::NotMounted).
    pub fn undo(&self, record: &Record) -> Result<Report> {
        run::reported(self, record.top(), |mounts, report| {
            record::undo(self, record, &mounts, report)
        })
    }

    fn control(&self, max_rate: Option<NonZeroU64>) -> Control {
        Control::new(self.cancel.clone(), self.deadline, max_rate)
    }
}

impl fmt::Debug for Relabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relabel").field("label", &self.label).finish_non_exhaustive()
    }
}
