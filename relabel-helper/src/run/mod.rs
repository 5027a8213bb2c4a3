//! Makes a plan and carries it out, volume by volume.
//!
//! A volume may hang in the kernel, so the volumes are worked on in [`lanes`]. The results are kept
//! outside those threads, so that they can be fetched even if a thread never returns.
//!
//! Each item of the plan has a [`Row`] for its result, which is filled in during the item's
//! [`turn`]. The *top* of a volume is its outermost directory.

mod earlier;
mod glance;
mod lanes;
mod results;
mod row;
mod size;
mod strays;
mod turn;
mod underway;
mod undo;
pub mod watchdog;

use std::io;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use selinux_relabel::kubelet::Volume;
use selinux_relabel::{Counts, Label, Recording, Relabel};

use self::earlier::Earlier;
use self::lanes::{Job, Lanes};
pub use self::results::{Prospect, Results};
pub use self::row::{Row, Verdict};
pub use self::size::Size;
pub use self::strays::Strays;
use self::turn::Turns;
pub use self::underway::Underway;
pub use self::undo::{Undone, undo};
use crate::model::{Container, Problem};
use crate::node::Reader;
use crate::plan::{self, Action, Request, Sharing, Step, Target};
use crate::store::undo::Attempt;

/// How long a walk is given to stop by itself, before its thread is abandoned as stuck.
const GRACE: Duration = Duration::from_millis(500);

/// How to walk, and when to stop.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub threads: Option<NonZeroUsize>,
    pub max_rate: Option<NonZeroU64>,
    pub deadline: Option<Instant>,
    pub excludes: Vec<String>,
    pub cancel: Arc<AtomicBool>,
    /// For a check: judge a volume that may be large by its top, and find out its size.
    pub is_quick: bool,
    pub is_dry_run: bool,
    /// Where to record old labels for `undo`, if [the plan calls for that](plan::is_recorded).
    pub record_in: Option<PathBuf>,
    /// To be told when the run has changed a label.
    pub attempt: Option<Arc<Attempt>>,
    pub strays: Arc<Strays>,
}

/// Receives a run's progress. It is called on the thread that keeps the deadline, so it must not
/// block.
pub trait Observer {
    /// Called for each unreadable bundle, if the plan has no rows for those.
    fn passed_over(&self, _problem: &Problem) {}
    /// Called many times a second with the items in progress, and with none at the end.
    fn underway(&self, _items: &[Underway]) {}
    /// Called if no thread could be started. The work goes on, but nothing can end it if a
    /// filesystem hangs.
    fn unwatched(&self, _cause: &io::Error) {}
}

/// A run that has made its plan.
pub struct Run {
    action: Action,
    lanes: Arc<Lanes>,
    earlier: Arc<Earlier>,
    passed_over: Vec<Problem>,
    starting: Option<Arc<Container>>,
    is_recorded: bool,
}

impl Run {
    /// Reads the node with `read`, and makes the plan.
    pub fn start(
        action: Action,
        options: Options,
        read: impl FnOnce() -> Result<(Target, Reader), Problem>,
    ) -> Result<Self, Problem> {
        let work = || {
            let (target, reader) = read()?;
            Self::plan(Request { target, action }, reader, options)
        };
        watchdog::attempt(work).map_err(Problem::Panicked)?
    }

    fn plan(request: Request, reader: Reader, mut options: Options) -> Result<Self, Problem> {
        let (snapshot, action) = (reader.snapshot(), request.action);
        let mounts = &snapshot.mounts;
        let items = plan::plan(snapshot, &request)?;
        options.record_in.take_if(|_| !plan::is_recorded(&items, action, snapshot));
        let is_recorded = options.record_in.is_some();
        let is_by_name = matches!(request.target, Target::Pods(_));
        let passed_over = if is_by_name { snapshot.unreadable.clone() } else { Vec::new() };

        let earlier = Arc::new(Earlier::load(&request, &options));
        let row = |item| Row::before_the_run(item, options.is_dry_run);
        let mut rows: Vec<_> = items.into_iter().map(row).collect();
        let starting = match &request.target {
            Target::Container(starting) => Some(Arc::clone(&starting.container)),
            _ => None,
        };
        // A hook cannot tell who shares a volume, since it has not read the other pods.
        if options.is_quick && starting.is_none() {
            let sharing = Sharing::of(snapshot);
            for row in &mut rows {
                row.shared_by = sharing.levels_of(&row.item);
            }
        }
        let mut jobs = Vec::new();
        for (row, Row { item, verdict, .. }) in rows.iter_mut().enumerate() {
            if !matches!(item.step, Step::Label(_) | Step::Glance(..)) {
                continue;
            }
            let location = item.subject.path().and_then(|path| mounts.locate(path));
            if location.as_ref().is_some_and(|location| options.strays.are_stuck_near(location)) {
                *verdict = Verdict::Hung(Counts::default());
            } else {
                jobs.push(Job { row, key: earlier.key(item, location.as_ref()), location });
            }
        }
        jobs.sort_by_cached_key(|job| {
            // A path that is not a volume may be of any size, so it goes after the volumes.
            let rank = rows[job.row].item.subject.volume().map(Volume::rank).ok_or(());
            (earlier.left(job.key).rank(), rank)
        });
        let turns = Turns::new(request, reader, options, Arc::clone(&earlier));
        let lanes = Lanes::new(turns, rows, jobs.into());
        Ok(Self { action, lanes, earlier, passed_over, starting, is_recorded })
    }

    pub fn finish(self, observer: &impl Observer) -> Results {
        self.passed_over.iter().for_each(|problem| observer.passed_over(problem));
        let mut results = Results::new(self.action, self.lanes.work_through(observer));
        (results.starting, results.is_recorded) = (self.starting, self.is_recorded);
        let is_unfinished = results.stopped().any(|row| !row.has_hung());
        results.has_set_a_failure_aside = self.earlier.save(is_unfinished);
        results
    }
}

impl Options {
    fn must_stop(&self) -> bool {
        self.cancel.load(Relaxed) || self.deadline.is_some_and(|end| Instant::now() >= end)
    }

    /// The library's settings for `label`. An error means that the label or a pattern is unfit.
    pub fn relabel(&self, label: &Label) -> selinux_relabel::Result<Relabel> {
        let mut relabel = Relabel::new(label)?.cancel_on(Arc::clone(&self.cancel));
        for pattern in &self.excludes {
            relabel = relabel.exclude(pattern)?;
        }
        if let Some(threads) = self.threads {
            relabel = relabel.threads(threads);
        }
        if let Some(rate) = self.max_rate {
            relabel = relabel.max_rate(rate);
        }
        if let Some(deadline) = self.deadline {
            relabel = relabel.deadline(deadline);
        }
        if let Some(directory) = &self.record_in {
            relabel = relabel.record_in(directory, Recording::Always);
        }
        if let Some(attempt) = self.attempt.clone() {
            let is_recorded = self.record_in.is_some();
            relabel = relabel.on_first_change(move |change| attempt.note(change, is_recorded));
        }
        Ok(if self.is_dry_run { relabel.dry_run() } else { relabel })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Severity;

    #[test]
    fn a_panic_is_a_failure() {
        let problem = Run::start(Action::Apply, Options::default(), || panic!("a bug")).err();
        assert!(matches!(&problem, Some(Problem::Panicked(message)) if message == "a bug"));
        assert_eq!(problem.unwrap().severity(), Severity::Failed);
    }
}
