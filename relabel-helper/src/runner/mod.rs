//! Carries out a plan, volume by volume, and keeps the results where a watchdog can see them.

mod row;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use selinux_relabel::{Label, Outcome, Relabel};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

pub use self::row::{Action, Row, Verdict, exit, total};
use crate::cli::WalkArgs;
use crate::exit::{Exit, Fatal};
use crate::output::Progress;
use crate::plan::neighbours::{Claim, TieWinner};
use crate::plan::{Item, Survey};

/// Time for a walk to stop by itself, before the thread that runs it is given up for stuck.
const GRACE: Duration = Duration::from_millis(500);

/// How long a look at the node will do for a volume that only one pod has.
const SURVEY_LASTS: Duration = Duration::from_secs(1);

pub struct Runner {
    pub action: Action,
    pub tie: TieWinner,
    /// Skip a large volume whose top is right.
    pub trusts_tops: bool,
    pub excludes: Vec<String>,
    pub shows_progress: bool,
    walk: WalkArgs,
    deadline: Option<Instant>,
    cancel: Arc<AtomicBool>,
    rows: Arc<Mutex<Vec<Row>>>,
}

impl Runner {
    /// Starts the clock, and has Ctrl-C and SIGTERM stop the run. A second signal exits at once.
    pub fn new(action: Action, tie: TieWinner, walk: &WalkArgs, timeout: Option<Duration>) -> Self {
        let cancel = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            let stopped = Exit::Stopped.code().into();
            // Without a handler the signal kills the run, which the next one also survives.
            _ = flag::register_conditional_shutdown(signal, stopped, Arc::clone(&cancel));
            _ = flag::register(signal, Arc::clone(&cancel));
        }
        Self {
            action,
            tie,
            trusts_tops: false,
            excludes: Vec::new(),
            shows_progress: false,
            walk: walk.clone(),
            deadline: timeout.map(|timeout| Instant::now() + timeout),
            cancel,
            rows: Arc::default(),
        }
    }

    /// Makes a plan and carries it out. With a deadline this returns even if a filesystem hangs.
    pub fn run(
        self,
        plan: impl FnOnce() -> Result<(Vec<Item>, Survey), Fatal> + Send + 'static,
    ) -> Result<Vec<Row>, Fatal> {
        let (rows, deadline) = (Arc::clone(&self.rows), self.deadline);
        let work = move || plan().map(|(items, mut survey)| self.carry_out(&items, &mut survey));
        let ended = match deadline {
            Some(deadline) => {
                within(deadline.saturating_duration_since(Instant::now()) + GRACE, work)
            }
            None => Some(work()),
        };
        let mut rows = lock(&rows).clone();
        if ended.transpose()?.is_none() && rows.is_empty() {
            return Err(Fatal::new(Exit::Stopped, "out of time before any volume was found"));
        }
        // Both sides of a conflict within one pod have a row for the same volume.
        rows.dedup_by(|a, b| {
            a.item.subject.path() == b.item.subject.path()
                && matches!((&a.verdict, &b.verdict), (Verdict::Conflict(_), Verdict::Conflict(_)))
        });
        Ok(rows)
    }

    /// The library's settings for `label`. An error here means bad input.
    pub fn relabel(&self, label: &Label) -> Result<Relabel, Fatal> {
        let mut relabel = Relabel::new(label)?.cancel_on(Arc::clone(&self.cancel));
        for pattern in &self.excludes {
            relabel = relabel.exclude(pattern)?;
        }
        if let Some(threads) = self.walk.threads {
            relabel = relabel.threads(threads);
        }
        if let Some(rate) = self.walk.max_rate {
            relabel = relabel.max_rate(rate);
        }
        if let Some(deadline) = self.deadline {
            relabel = relabel.deadline(deadline);
        }
        Ok(if self.action == Action::Force { relabel.allow_protected_paths() } else { relabel })
    }

    fn carry_out(&self, items: &[Item], survey: &mut Survey) {
        *lock(&self.rows) = items.iter().map(Row::before_the_run).collect();
        let mut order: Vec<_> = items.iter().enumerate().collect();
        order.sort_by_key(|(_, item)| item.order());
        let mut prepared: Option<(&Label, Result<Relabel, Fatal>)> = None;
        for (index, item) in order {
            let Some(label) = item.step.label() else { continue };
            if self.cancel.load(Relaxed) || self.deadline.is_some_and(|end| Instant::now() >= end) {
                break;
            }
            // The policy is asked once for a pod's label, not for each of its volumes.
            prepared.take_if(|(previous, _)| *previous != label);
            let verdict = match &prepared.get_or_insert_with(|| (label, self.relabel(label))).1 {
                Ok(relabel) => {
                    self.label(&self.for_item(relabel, index, item, survey), item, survey)
                }
                Err(error) => Verdict::Error(Fatal::new(Exit::Failed, error)),
            };
            lock(&self.rows)[index].verdict = verdict;
        }
    }

    fn for_item(&self, relabel: &Relabel, index: usize, item: &Item, survey: &Survey) -> Relabel {
        let rows = Arc::clone(&self.rows);
        let line = self.shows_progress.then(|| Progress::start(item.subject.title()));
        let relabel = (relabel.clone())
            .mount_table(Arc::clone(&survey.mounts))
            .kubelet_root(survey.pods_dir.root())
            .on_progress(move |counts| {
                lock(&rows)[index].verdict = Verdict::Unfinished(counts);
                if let Some(line) = &line {
                    line.show(counts);
                }
            });
        if self.trusts_tops && item.subject.has_truthful_top(&survey.mounts) {
            relabel.trust_top()
        } else {
            relabel
        }
    }

    fn label(&self, relabel: &Relabel, item: &Item, survey: &mut Survey) -> Verdict {
        let top = item.subject.top().expect("only something with a path is planned to be labelled");

        let mut objection = None;
        let has_no_objection = || {
            objection = self.objection(item, relabel.label(), survey);
            objection.is_none()
        };
        let report = match self.action {
            Action::Apply | Action::Force => relabel.apply_if(top, has_no_objection),
            Action::Check => relabel.check(top),
        };
        // A label that the operator gave is only compared, whoever else uses the tree.
        if item.step.container().is_some()
            && report.as_ref().is_ok_and(|report| report.outcome() == Outcome::Wrong)
        {
            objection = self.objection(item, relabel.label(), survey);
        }
        match (objection, report) {
            (Some(verdict), _) => verdict,
            (None, Ok(report)) => Verdict::Walked(Box::new(report)),
            (None, Err(error)) => {
                let error = Fatal::from(error);
                // Exit 2 would promise that nothing was written.
                let exit = error.exit.max(Exit::Refused);
                Verdict::Error(Fatal { exit, ..error })
            }
        }
    }

    fn objection(&self, item: &Item, label: &Label, survey: &mut Survey) -> Option<Verdict> {
        // Another pod may have been given a shared volume a moment before our turn came.
        let is_contested = self.action != Action::Check && item.subject.can_be_shared();
        if (is_contested || survey.age() > SURVEY_LASTS)
            && let Err(error) = survey.refresh()
        {
            return Some(Verdict::Error(error));
        }
        let claim = Claim { item, label, by: item.step.container(), tie: self.tie, survey };
        if self.action == Action::Force {
            return claim.newer_rival().map(|rival| Verdict::Skipped(format!("given to {rival}")));
        }
        let conflict = claim.conflict()?;
        Some(if claim.by.is_some_and(|container| container.confinement().is_none()) {
            Verdict::Skipped(format!("left to {}; this container is not confined", conflict.rival))
        } else {
            Verdict::Conflict(Box::new(conflict))
        })
    }
}

/// Runs `work` on a thread, and leaves that thread behind if it takes too long or panics.
pub fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, receiver) = mpsc::sync_channel(1);
    thread::Builder::new().spawn(move || sender.send(work())).ok()?;
    receiver.recv_timeout(limit).ok()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
