//! A `check --quick` that keeps going, with its findings as metrics.
//!
//! A few times a second the loop asks whether a mount or a bundle has changed, which costs next to
//! nothing. It then takes a *look*, a quick check, at the pods concerned. A *round* is a look at
//! all pods. A look judges a large volume by its *top*, the outermost directory, whereas a *full
//! check* reads every entry.
//!
//! Repairs and full checks can take long, so each is an [errand](errands) on a thread of its own.
//! [HTTP](http) has its own thread too, so nothing but a look ever holds up the loop.

mod backoff;
mod departures;
mod errands;
mod findings;
mod full_checks;
pub mod heap;
mod http;
mod metrics;
mod repairs;
mod runner;

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use self::departures::Departures;
use self::errands::{Done, Errands, Kind};
use self::findings::Findings;
use self::full_checks::FullChecks;
use self::metrics::{Board, Figures};
use self::repairs::Repairs;
use self::runner::Runner;
use crate::model::{Namespaces, Problem};
use crate::node::{Places, Reader};
use crate::output::{lasting, watch as tell};
use crate::run::Verdict;
use crate::store::problems::{self, Lasting};

/// Short enough to see the bundle of a container that crashes at once under containerd.
const TICK: Duration = Duration::from_millis(200);
/// While pods keep changing, the loop rests this many times as long as it has worked.
const REST_FACTOR: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(1);

type Uids = BTreeSet<Box<str>>;

pub struct Settings {
    pub places: Places,
    pub namespaces: Namespaces,
    /// The time from the end of one round to the start of the next.
    pub interval: Duration,
    pub repairs: bool,
    pub full_check: Option<FullCheck>,
}

#[derive(Clone, Copy)]
pub struct FullCheck {
    pub every: Duration,
    /// The most entries to read in a second.
    pub rate: NonZeroU64,
}

struct Watch {
    settings: Settings,
    reader: Reader,
    runner: Runner,
    departures: Departures,
    findings: Findings,
    /// The problems that hooks and errands have recorded, and when those last changed.
    recorded: Vec<Lasting>,
    recorded_at: Option<SystemTime>,
    errands: Errands,
    repairs: Repairs,
    full_checks: FullChecks,
    next_round: Instant,
    last_complete_round: Option<(Instant, SystemTime)>,
    board: Board,
}

/// Returns once `stop` is set.
pub fn run(
    settings: Settings,
    listener: TcpListener,
    stop: &Arc<AtomicBool>,
) -> Result<(), Problem> {
    let mut watch = Watch {
        reader: Reader::for_watch(&settings.places)?,
        runner: Runner::new(Arc::clone(stop)),
        departures: Departures::default(),
        findings: Findings::default(),
        recorded: Vec::new(),
        recorded_at: None,
        errands: Errands::default(),
        repairs: Repairs::default(),
        full_checks: FullChecks::default(),
        next_round: Instant::now(),
        last_complete_round: None,
        board: Board::default(),
        settings,
    };
    let pages = metrics::pages(watch.board.clone(), watch.settings.interval);
    let address = http::serve(listener, pages).map_err(|e| Problem::CannotServe(e.into()))?;
    tell::started(address, watch.settings.repairs);

    let mut was_failing = false;
    while !stop.load(Relaxed) {
        let started = Instant::now();
        let result = watch.tick();
        if let (Err(problem), false) = (&result, was_failing) {
            tell::failed(problem);
        }
        was_failing = result.is_err();
        thread::sleep((started.elapsed() * REST_FACTOR).clamp(TICK, LONGEST_REST));
    }
    // Repairs are waited for, so that each leaves a checkpoint for the next process to continue
    // from.
    watch.errands.wait_for_all();
    Ok(())
}

impl Watch {
    fn tick(&mut self) -> Result<(), Problem> {
        let changed = self.reader.read_changes()?;
        let is_round = Instant::now() >= self.next_round;
        let mut due = self.findings.due(&changed, self.reader.snapshot());
        if is_round {
            due.extend(self.reader.snapshot().pods().map(|pod| pod.id.uid.as_str().into()));
            due.extend(self.findings.pods().map(|pod| pod.id.uid.as_str().into()));
        }
        for done in self.errands.take_finished() {
            due.insert(done.uid.clone());
            self.conclude(done);
        }
        let mut unsure: Uids = due.difference(&changed).cloned().collect();
        unsure.extend(self.errands.uids().map(Box::from));
        if !unsure.is_empty() {
            self.reader.read_again(&unsure);
        }
        self.errands.call_off_the_outdated(self.reader.snapshot());

        let has_news = is_round || !due.is_empty();
        if has_news {
            self.look(&due, &changed, is_round)?;
        }
        let recorded_at = problems::changed_at();
        if has_news || recorded_at != self.recorded_at {
            self.recorded = problems::lasting(&self.reader.snapshot().mounts);
            self.recorded.retain(|problem| self.findings.has(&problem.pod_uid));
            self.recorded_at = recorded_at;
            self.publish();
        }
        self.start_errands();
        if has_news && self.errands.uids().next().is_none() {
            heap::give_back();
        }
        Ok(())
    }

    fn look(&mut self, due: &Uids, changed: &Uids, is_round: bool) -> Result<(), Problem> {
        let snapshot = self.reader.snapshot();
        self.departures.observe(snapshot);
        let watched: Vec<_> = (due.iter().filter_map(|uid| snapshot.pod(uid)))
            .filter(|pod| pod.has_directory() && !snapshot.has_ended(pod))
            .filter(|pod| !self.departures.include(pod, snapshot))
            .filter(|pod| self.settings.namespaces.admit(Some(&pod.id)))
            .collect();
        let results = self.runner.look(&self.reader, &watched);
        if is_round {
            self.next_round = Instant::now() + self.settings.interval;
        }
        let Some(results) = results? else { return Ok(()) };
        if is_round && self.last_complete_round.is_none() && snapshot.kubelets_pods().is_empty() {
            tell::no_pods(snapshot.kubelet.path());
        }
        if is_round && !results.rows.iter().any(|row| matches!(row.verdict, Verdict::NotReached)) {
            self.last_complete_round = Some((Instant::now(), SystemTime::now()));
        }
        lasting::forget_the_solved(&results);
        self.findings.replace(due, changed, &watched, results.rows, &self.settings);
        Ok(())
    }

    fn start_errands(&mut self) {
        if self.settings.repairs {
            for (uid, paths) in self.repairs.take_due(&self.findings, &self.recorded, &self.errands)
            {
                self.errands.start(Kind::Repair, uid, paths, &self.runner, &self.reader);
            }
        }
        if let Some(FullCheck { every, rate }) = self.settings.full_check
            && !self.errands.has_full_check()
            && let Some((uid, path)) = self.full_checks.take_due(&self.findings, every)
        {
            self.errands.start(Kind::FullCheck(rate), uid, vec![path], &self.runner, &self.reader);
        }
    }

    fn conclude(&mut self, Done { kind, result, was_called_off, .. }: Done) {
        let results = match result {
            Ok(results) => results,
            Err(problem) => return tell::failed(&problem),
        };
        match kind {
            Kind::Repair => self.repairs.conclude(&results),
            Kind::FullCheck(_) => results.rows.iter().for_each(tell::fully_checked),
        }
        if !was_called_off && let Err(cause) = lasting::remember(&results, &self.settings.places) {
            tell::not_recorded(&cause);
        }
    }

    fn publish(&self) {
        let snapshot = self.reader.snapshot();
        self.board.post(Figures {
            pods: snapshot.pods().filter(|pod| pod.has_directory()).count(),
            unreadable_bundles: snapshot.unreadable.len(),
            repairs: self.repairs.count,
            last_complete_round: self.last_complete_round,
            ..Figures::of(&self.findings, &self.recorded)
        });
    }
}
