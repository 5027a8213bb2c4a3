//! Makes a plan and carries it out, volume by volume.
//!
//! The work runs under a [`watchdog`], and keeps its results where they can be fetched even if it
//! never returns.

mod as_it_is;
mod row;
mod turn;
pub mod watchdog;

use std::io;
use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use selinux_relabel::kubelet::{Volume, VolumeKind};
use selinux_relabel::{Counts, Label, Relabel};

pub use self::row::{Row, Verdict};
use self::turn::Turns;
use self::watchdog::Ending;
use crate::model::{Problem, Severity};
use crate::node::Reader;
use crate::plan::{self, Action, Item, Request, Step};

/// Time for a walk to stop by itself, before the thread that runs it is given up for stuck.
const GRACE: Duration = Duration::from_millis(500);

/// How to walk, and when to stop.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub threads: Option<NonZeroUsize>,
    pub max_rate: Option<NonZeroU64>,
    pub deadline: Option<Instant>,
    pub excludes: Vec<String>,
    pub cancel: Arc<AtomicBool>,
}

/// Is told how a run gets on, on the thread that does the work.
pub trait Observer: Send + Sync + 'static {
    /// Bundles that could not be read, where the plan does not have rows for them.
    fn passed_over(&self, _problem: &Problem) {}
    /// About ten times a second during a walk, which began at `since`.
    fn walking(&self, _item: &Item, _counts: Counts, _since: Instant) {}
    fn walked(&self) {}
    /// The work goes on, but nothing can end it if a filesystem hangs.
    fn unwatched(&self, _cause: &io::Error) {}
}

/// The results of a run, in the order of its plan.
#[derive(Debug)]
pub struct Results {
    pub action: Action,
    pub rows: Vec<Row>,
}

type Rows = Arc<Mutex<Vec<Row>>>;

/// `prepare` reads the node. With a deadline this returns even if a filesystem hangs.
pub fn run(
    action: Action,
    options: Options,
    observer: &Arc<impl Observer>,
    prepare: impl FnOnce() -> Result<(plan::Target, Reader), Problem> + Send + 'static,
) -> Result<Results, Problem> {
    let rows = Rows::default();
    let limit = options.deadline.map(|end| end.saturating_duration_since(Instant::now()) + GRACE);
    let work = {
        let (rows, observer) = (Arc::clone(&rows), Arc::clone(observer));
        move || {
            let (target, reader) = prepare()?;
            carry_out(&Request { target, action }, reader, &options, &rows, &observer)
        }
    };
    let ending = watchdog::within(limit, work, |cause| observer.unwatched(cause));

    let mut rows = lock(&rows).clone();
    match ending {
        Ending::Returned(result) => result?,
        Ending::OutOfTime if rows.is_empty() => return Err(Problem::OutOfTimeBeforePlan),
        Ending::OutOfTime => {}
        Ending::Panicked(message) => {
            let problem = Problem::Panicked(message);
            // Trying again would not get further, so these must not look as if it could.
            let mut unfinished = rows
                .iter_mut()
                .filter(|row| matches!(row.verdict, Verdict::Unfinished(_)))
                .peekable();
            unfinished.peek().ok_or_else(|| problem.clone())?;
            unfinished.for_each(|row| row.verdict = Verdict::Problem(problem.clone()));
        }
    }
    // Both sides of a conflict within one pod have a row for the same volume.
    rows.dedup_by(|a, b| {
        (&a.item.pod, a.item.subject.path()) == (&b.item.pod, b.item.subject.path())
            && a.conflict().and(b.conflict()).is_some()
    });
    Ok(Results { action, rows })
}

fn carry_out(
    request: &Request,
    reader: Reader,
    options: &Options,
    rows: &Rows,
    observer: &Arc<impl Observer>,
) -> Result<(), Problem> {
    let items: Vec<_> = plan::plan(reader.snapshot(), request)?.into_iter().map(Arc::new).collect();
    if let plan::Target::Pods(_) = request.target {
        reader.snapshot().unreadable.iter().for_each(|problem| observer.passed_over(problem));
    }
    *lock(rows) = items.iter().map(Row::before_the_run).collect();

    let mut order: Vec<_> = items.iter().enumerate().collect();
    order.retain(|(_, item)| matches!(item.step, Step::Label(_) | Step::Glance(..)));
    // What is no volume may be of any size, and so goes last.
    order.sort_by_key(|(_, item)| item.subject.volume().map(Volume::rank).ok_or(()));
    let mut turns = Turns::new(request, reader, options);
    for (index, item) in order {
        if options.cancel.load(Relaxed) || options.deadline.is_some_and(|end| Instant::now() >= end)
        {
            break;
        }
        let on_progress = {
            let (rows, observer, item) = (Arc::clone(rows), Arc::clone(observer), Arc::clone(item));
            let since = Instant::now();
            move |counts| {
                lock(&rows)[index].verdict = Verdict::Unfinished(counts);
                observer.walking(&item, counts, since);
            }
        };
        let row = turns.take(item, on_progress);
        observer.walked();
        lock(rows)[index] = row;
    }
    Ok(())
}

impl Options {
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
        Ok(relabel)
    }
}

impl Results {
    pub fn severity(&self) -> Severity {
        self.rows.iter().map(|row| row.severity(self.action)).max().unwrap_or_default()
    }

    /// Whether the run was stopped while it was changing labels, so that another would do more.
    pub fn would_get_further(&self) -> bool {
        // Every attempt has a new termination log. Counting it would fail every retry, for ever.
        let lasts = |row: &&Row| row.item.subject.kind() != Some(VolumeKind::TerminationLog);
        self.severity() == Severity::Stopped
            && self.rows.iter().filter(lasts).any(|row| row.counts().changed > 0)
    }

    pub fn total(&self) -> Counts {
        let mut total = Counts::default();
        self.rows.iter().for_each(|row| total += row.counts());
        total
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Nobody;
    impl Observer for Nobody {}

    #[test]
    fn a_panic_is_a_failure_and_no_timeout() {
        for deadline in [None, Some(Instant::now() + Duration::from_secs(600))] {
            let options = Options { deadline, ..Options::default() };
            let problem =
                run(Action::Apply, options, &Arc::new(Nobody), || panic!("a bug")).unwrap_err();
            assert!(matches!(&problem, Problem::Panicked(message) if message == "a bug"));
            assert_eq!(problem.severity(), Severity::Failed);
        }
    }
}
