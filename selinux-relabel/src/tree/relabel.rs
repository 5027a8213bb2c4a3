//! [`Relabel`] and its settings.

use std::fmt;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::exclude::Excludes;
use crate::fs::lock;
use crate::fs::walk::Control;
use crate::{Activity, Host, Label, MountTable, Need, Result, kubelet};

pub(crate) type Tolerance = Arc<dyn Fn(&Label) -> bool + Send + Sync>;

/// Labels or checks trees. Set it up once for a label, and use it for each volume.
///
/// `Relabel` does not know who else uses a tree, so the new label can lock other containers out.
/// For the volumes of a pod, wrap it in a [`PodRelabel`](crate::PodRelabel), which checks for that.
///
/// ```
/// use std::time::Duration;
/// use selinux_relabel::Relabel;
///
/// # let volume = tempfile::tempdir()?;
/// # std::fs::create_dir(volume.path().join(".snapshot"))?;
/// let report = Relabel::new(&"system_u:object_r:container_file_t:s0:c1,c2".parse()?)?
///     .timeout(Duration::from_secs(90))
///     .exclude(".snapshot")?
///     .on_activity(|now| eprintln!("{} so far", now.counts.total()))
///     .check(volume.path())?;
/// assert_eq!((report.counts().wrong, report.counts().excluded), (1, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use = "nothing happens until `apply` or `check` is called"]
#[expect(clippy::struct_excessive_bools, reason = "each is a setting")]
pub struct Relabel {
    pub(crate) label: Label,
    pub(crate) threads: Option<NonZeroUsize>,
    pub(crate) max_rate: Option<NonZeroU64>,
    /// When the timeout of the present call ends.
    pub(crate) deadline: Option<Instant>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) cancel: Option<Arc<AtomicBool>>,
    pub(crate) activity: Option<Arc<dyn Fn(Activity) + Send + Sync>>,
    pub(crate) excludes: Excludes,
    pub(crate) tolerated: Option<Tolerance>,
    pub(crate) need: Option<Need>,
    pub(crate) trusts_top: bool,
    /// Whether an earlier attempt of the same command has finished the tree.
    pub(crate) only_rechecks: bool,
    /// Whether a run that writes nothing lists no directory.
    pub(crate) stays_at_the_top: bool,
    /// A label that such a run supposes one entry beneath the top to have.
    pub(crate) supposed: Option<Label>,
    pub(crate) records: Option<PathBuf>,
    pub(crate) on_change: Option<Arc<dyn Fn(FirstChange) + Send + Sync>>,
    pub(crate) on_long_walk: Option<Arc<dyn Fn() + Send + Sync>>,
    pub(crate) is_dry_run: bool,
    pub(crate) allows_protected: bool,
    pub(crate) kubelet_root: PathBuf,
    pub(crate) more_protected: Vec<PathBuf>,
    pub(crate) lock_directory: Option<PathBuf>,
    pub(crate) mounts: Option<Arc<MountTable>>,
}

/// What [`Relabel::on_first_change`] tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstChange {
    /// The run is about to write a label, which may fail.
    Imminent,
    /// A write has succeeded.
    Made,
}

impl Relabel {
    /// Prepares to give trees `label`. The loaded policy is asked about the label once, by this
    /// call.
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a process label, and
    /// [`RejectedByPolicy`](crate::ErrorKind::RejectedByPolicy) for a label that the policy lacks.
    pub fn new(label: &Label) -> Result<Self> {
        label.require_file_label()?;
        Ok(Self {
            label: Host::canonicalize(label)?.unwrap_or_else(|| label.clone()),
            threads: None,
            max_rate: None,
            deadline: None,
            timeout: None,
            cancel: None,
            activity: None,
            excludes: Excludes::default(),
            tolerated: None,
            need: None,
            trusts_top: false,
            only_rechecks: false,
            stays_at_the_top: false,
            supposed: None,
            records: None,
            on_change: None,
            on_long_walk: None,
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

    /// Sets a fixed number of threads, as far as the limit on open files allows.
    ///
    /// By default threads start only once work piles up, and their number is tuned to the speed of
    /// the storage. All such runs that use one [lock directory](Self::lock_directory) share a
    /// budget of 256 threads.
    pub fn threads(mut self, threads: NonZeroUsize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Starts no thread, for a caller that is about to fork or enter a namespace.
    ///
    /// This is the same as setting [`threads`](Self::threads) to 1. Before Linux 6.13 the calling
    /// thread reaches labels through `/proc`, which is slower.
    pub fn without_threads(self) -> Self {
        self.threads(NonZeroUsize::MIN)
    }

    /// Visits at most this many entries a second. There is no limit by default.
    ///
    /// An entry counts as a tenth while the run only searches for a renamed one.
    pub fn max_rate(mut self, entries_per_second: NonZeroU64) -> Self {
        self.max_rate = Some(entries_per_second);
        self
    }

    /// Stops each call with [`TimedOut`](crate::Outcome::TimedOut) once it has taken this long.
    /// There is no limit by default.
    ///
    /// The call returns even if one of its threads is still stuck in the kernel. The top and the
    /// first entries are handled on the calling thread, though, so a dead file server can block the
    /// call there beyond the timeout.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Stops with [`Cancelled`](crate::Outcome::Cancelled) once `flag` is set.
    pub fn cancel_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.cancel = Some(flag);
        self
    }

    /// Reports about ten times a second, on the calling thread, during a walk and while the run
    /// waits for another run on the same files.
    pub fn on_activity(mut self, callback: impl Fn(Activity) + Send + Sync + 'static) -> Self {
        self.activity = Some(Arc::new(callback));
        self
    }

    /// Calls back, on any thread, before a run's first write and again once a label has changed.
    /// The run waits for the callback, so what that stores the first time outlasts any kill.
    pub fn on_first_change(
        mut self,
        callback: impl Fn(FirstChange) + Send + Sync + 'static,
    ) -> Self {
        self.on_change = Some(Arc::new(callback));
        self
    }

    /// Leaves out the entries that match a glob, with everything beneath them.
    ///
    /// A pattern with a `/` matches the path from the top, and any other pattern matches a name at
    /// any depth. A pattern that starts with `/` also matches an entry's absolute path; a run is
    /// refused if that would leave out its whole tree.
    ///
    /// The top still gets the label, so a right top says nothing about the entries that were left
    /// out.
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the pattern is malformed.
    pub fn exclude(mut self, pattern: &str) -> Result<Self> {
        self.excludes.add(pattern)?;
        Ok(self)
    }

    /// Makes a check or a dry run count an entry as right if `is_good_enough` accepts its label.
    /// That may be called on any thread, and only for labels other than the wanted one. A run that
    /// writes labels ignores this.
    pub(crate) fn tolerate(
        mut self,
        is_good_enough: impl Fn(&Label) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.tolerated = Some(Arc::new(is_good_enough));
        self
    }

    /// Ends a run as [`Usable`](crate::Outcome::Usable) if the container that `need` describes can
    /// use the tree as it is, and the tree either cannot be labelled or
    /// should keep its labels, since kubelet has not asked for others.
    ///
    /// Typical cases are a CSI volume on NFS under most policies,
    /// and a read-only volume that pods share at `s0`.
    /// To decide, the run reads every label in the tree, unless the top is
    /// [trusted](Self::trust_top).
    pub fn usable_by(mut self, need: Need) -> Self {
        self.need = Some(need);
        self
    }

    /// Skips the walk of a directory whose top already has the label, and ends as
    /// [`NotChecked`](crate::Outcome::NotChecked).
    ///
    /// This is off by default, because a file that was moved into the tree keeps its old label and
    /// would be missed.
    pub fn trust_top(mut self) -> Self {
        self.trusts_top = true;
        self
    }

    /// Has [`apply`](Self::apply) write the old labels to a file in `directory` before it changes
    /// any, so that [`undo`](Self::undo) can put them back.
    ///
    /// Recording costs one more walk, which [`max_rate`](Self::max_rate) does not slow on a local
    /// disk. What that walk cannot read is not labelled, and is reported as a failure. An entry
    /// that appears or changes after it is added to the record before it is labelled.
    ///
    /// The directory is created when it is first needed, with access for its owner alone. To
    /// continue an interrupted run, pass the same directory again.
    pub fn record_in(mut self, directory: impl Into<PathBuf>) -> Self {
        self.records = Some(directory.into());
        self
    }

    /// Has [`apply`](Self::apply) write nothing, and count what it would change as wrong.
    ///
    /// A tree that would be changed ends as [`Wrong`](crate::Outcome::Wrong). A dry run does not
    /// wait for other runs on the same files, and foresees only those failures that show
    /// beforehand: an immutable file, one of another owner, and no room for the record.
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

    /// Names a kubelet root to protect. `/var/lib/kubelet` is always protected, and so is any root
    /// that the mounts of its pods reveal.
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

    /// Sets the directory for the locks that make runs on the same files take turns, and for the
    /// checkpoints of interrupted runs. Runs wait for each other, and continue each other's work,
    /// only if they use the same directory.
    ///
    /// The default is `/run/selinux-relabel` for root, and for other users a directory in
    /// `$XDG_RUNTIME_DIR` or `$TMPDIR`. It is created if it is missing, and must be writable by its
    /// owner only.
    pub fn lock_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.lock_directory = Some(directory.into());
        self
    }

    /// Uses a mount table that the caller has just read, instead of reading one for each tree.
    ///
    /// The run reads its own table all the same if this one lacks the top's mount, or if this one
    /// is more than a second old and some mount has changed since.
    pub fn mount_table(mut self, mounts: Arc<MountTable>) -> Self {
        self.mounts = Some(mounts);
        self
    }

    /// These settings, with the timeout turned into a deadline.
    pub(crate) fn starting_now(&self) -> Self {
        let end = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { deadline: self.deadline.or(end), timeout: None, ..self.clone() }
    }

    pub(crate) fn tell(&self, activity: Activity) {
        if let Some(callback) = &self.activity {
            callback(activity);
        }
    }

    pub(crate) fn state_directory(&self) -> PathBuf {
        lock::directory(self.lock_directory.as_deref())
    }

    pub(crate) fn fresh_mounts(&self) -> Result<Arc<MountTable>> {
        match self.mounts.as_ref().filter(|mounts| mounts.is_fresh()) {
            Some(mounts) => Ok(Arc::clone(mounts)),
            None => Ok(Arc::new(MountTable::read()?)),
        }
    }

    pub(crate) fn control(&self, max_rate: Option<NonZeroU64>) -> Control {
        Control::new(self.cancel.clone(), self.deadline, max_rate)
    }
}

impl fmt::Debug for Relabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relabel").field("label", &self.label).finish_non_exhaustive()
    }
}
