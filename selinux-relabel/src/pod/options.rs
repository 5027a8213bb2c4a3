//! How a run walks, and when it stops.

use std::fmt;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::StuckCalls;
use crate::{FirstChange, Label, Relabel, Result};

/// How a run walks, and when it stops. Most fields are the [`Relabel`] setting of the same name.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub threads: Option<NonZeroUsize>,
    pub max_rate: Option<NonZeroU64>,
    pub deadline: Option<Instant>,
    /// Stops the run once it is set.
    pub cancel: Arc<AtomicBool>,
    /// Sets `cancel` once all the trees in progress have stood still for this long.
    pub patience: Option<Duration>,
    pub excludes: Vec<String>,
    pub is_dry_run: bool,
    /// For a check or a dry run: judge a volume that may be large by its top.
    pub is_quick: bool,
    /// Pass over a volume whose top is right, as a hook does.
    pub trusts_tops: bool,
    /// For a quick dry run: suppose that each tree has an entry with this label.
    pub supposed: Option<Label>,
    /// Where to record old labels, if the run is forced or has a path outside kubelet's directory.
    pub record_in: Option<PathBuf>,
    /// Who is told what each tree's walk is about to do.
    pub listener: Option<Arc<dyn WalkListener>>,
    /// Share this between runs, so that they pass over a filesystem in which one of them is stuck.
    pub stuck_calls: Arc<StuckCalls>,
    /// If a runtime sets this, every tree gets it, and not one built from the fields above.
    pub runtimes_own: Option<Relabel>,
}

/// Is told, on any thread, what a tree's walk is about to do. The walk waits for it.
pub trait WalkListener: fmt::Debug + Send + Sync {
    /// See [`Relabel::on_first_change`]. `is_recorded` says whether the run keeps the old labels.
    fn first_change(&self, _change: FirstChange, _is_recorded: bool) {}

    /// The walk has gone past its first few hundred entries or its first few milliseconds, and has
    /// not yet counted the cores that it may use.
    fn grows_long(&self) {}
}

impl Options {
    pub(super) fn must_stop(&self) -> bool {
        self.cancel.load(Relaxed) || self.deadline.is_some_and(|end| Instant::now() >= end)
    }

    /// These options as the settings for one tree.
    pub fn relabel(&self, label: &Label) -> Result<Relabel> {
        let Self { threads, max_rate, deadline, is_dry_run, .. } = *self;
        let (cancel, records) = (Some(Arc::clone(&self.cancel)), self.record_in.clone());
        let plain = Relabel::new(label)?;
        let mut relabel =
            Relabel { threads, max_rate, deadline, cancel, records, is_dry_run, ..plain };
        if let Some(listener) = self.listener.clone() {
            let (told, is_recorded) = (Arc::clone(&listener), self.record_in.is_some());
            relabel = relabel.on_first_change(move |change| told.first_change(change, is_recorded));
            relabel.on_long_walk = Some(Arc::new(move || listener.grows_long()));
        }
        self.excludes.iter().try_fold(relabel, |relabel, pattern| relabel.exclude(pattern))
    }
}
