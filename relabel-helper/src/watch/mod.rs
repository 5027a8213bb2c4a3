//! A `check --quick` that keeps going, with its findings as metrics.
//!
//! A few times a second the loop asks whether a mount or a bundle has changed, which costs next to
//! nothing. It then makes a *quick check* of the pods concerned. A *round* is a quick check of all
//! pods. A quick check judges a large volume by its *top*, the outermost directory, whereas a *full
//! check* reads every entry.
//!
//! Repairs and full checks can take long, so each is a [job](runs) on a thread of its own.
//! [HTTP](http), [the hook](hooking) and the checks of `status` have their own threads too, so
//! nothing but a quick check ever holds up the loop.

mod args;
mod backoff;
mod figures;
mod findings;
mod full_checks;
pub mod heap;
mod hooking;
mod http;
mod metrics;
mod nri;
mod repairs;
mod runs;
mod stopping;

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use clap::ArgMatches;
use selinux_relabel::internal::{Problem, Reader, RowResult, Severity};
use tracing::{info, warn};

pub use self::args::WatchArgs;
use self::figures::Figures;
use self::findings::Findings;
use self::full_checks::FullChecks;
use self::hooking::HookNews;
use self::metrics::Latest;
use self::repairs::Repairs;
use self::runs::{Job, JobKind, Runs};
use self::stopping::StoppingPods;
use crate::flags::check_host_volumes;
use crate::format::{Fatal, escape, log, sentences};
use crate::install::WatchHook;
use crate::process::time_limit::stop_on_signals;
use crate::process::worker;
use crate::state::RUN_DIRECTORY;
use crate::state::problems::{self, RecordedProblem};
use crate::state::watchers::Duty;

/// Short enough to see the bundle of a container that crashes at once under containerd.
const TICK: Duration = Duration::from_millis(200);
/// While pods keep changing, the loop rests this many times as long as it has worked.
const REST_FACTOR: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(1);
const MOST_REPAIRS_AT_ONCE: usize = 4;
const LOOK_AT_JOBS_EVERY: Duration = Duration::from_millis(2);

type Uids = BTreeSet<Box<str>>;

struct Watch {
    args: WatchArgs,
    reader: Reader,
    runs: Runs,
    stopping: StoppingPods,
    findings: Findings,
    /// The problems that hooks and jobs have recorded, and when those last changed.
    recorded: Vec<RecordedProblem>,
    recorded_at: Option<SystemTime>,
    repairs: Repairs,
    full_checks: FullChecks,
    next_round: Instant,
    last_complete_round: Option<(Instant, SystemTime)>,
    figures: Arc<Latest<Figures>>,
}

/// Returns once a signal has come. `given` holds the matches that `args` was parsed from.
pub fn run(args: &WatchArgs, given: &ArgMatches, verbose: bool) -> Result<Severity, Fatal> {
    let reader = Reader::for_watch(&args.passed_on.node.places())?;
    check_host_volumes(&reader)?;
    let hook = args.hook.then(|| WatchHook::new(&args.passed_on, args.try_skip, given));
    let hook = hook.transpose()?;
    let (stop, address) = (stop_on_signals(), args.listen);
    let listener = TcpListener::bind(address).map_err(|cause| {
        Fatal::bad_input(format!(
            "cannot listen on {address}: {cause}; --listen takes another address"
        ))
    })?;
    worker::close_at_the_end(&listener);
    log::to_system_and_stderr(verbose);
    let mut watch = Watch {
        reader,
        runs: Runs::default(),
        stopping: StoppingPods::default(),
        findings: Findings::default(),
        recorded: Vec::new(),
        recorded_at: None,
        repairs: Repairs::default(),
        full_checks: FullChecks::default(),
        next_round: Instant::now(),
        last_complete_round: None,
        figures: Arc::default(),
        args: args.clone(),
    };
    // One that keeps to some namespaces does not stand in for the hook.
    let stands_in = args.repairs() && args.passed_on.scope.admits(None);
    let announced = stands_in.then(|| Duty::REPAIRING.announce());
    let (address, status_thread) = metrics::serve(listener, Arc::clone(&watch.figures), args)
        .map_err(|cause| Fatal::failed(format!("cannot serve the metrics: {cause}")))?;
    let mode = if args.repairs() { "repairing what is wrong" } else { "changing no label" };
    info!("watching this node's pods, and {mode}; metrics are at http://{address}/metrics");
    if let Some(Err(cause)) = &announced {
        warn!("cannot write to {RUN_DIRECTORY}, so status will not know of these repairs: {cause}");
    }

    let mut hook_news = (hook.map(|hook| HookNews::start(hook, args.interval)).transpose())
        .map_err(|cause| Fatal::failed(format!("cannot start a thread for the hook: {cause}")))?;
    let mut was_failing = false;
    while !stop.load(Relaxed) {
        if hook_news.as_mut().is_some_and(HookNews::tell) {
            status_thread.unpark();
        }
        let started = Instant::now();
        let result = watch.tick();
        if let (Err(problem), false) = (&result, was_failing) {
            warn!(outcome = "error", "{}", sentences::problem(problem));
        }
        was_failing = result.is_err();
        let next_tick =
            Instant::now() + (started.elapsed() * REST_FACTOR).clamp(TICK, LONGEST_REST);
        if result.is_ok() {
            watch.start_jobs(next_tick);
        }
        thread::sleep(next_tick.saturating_duration_since(Instant::now()));
    }
    // Each job sees the signal and ends within a second. Repairs are waited for, so that each
    // leaves a checkpoint for the next process to continue from.
    watch.runs.jobs.into_iter().map(Job::join).for_each(drop);
    Ok(Severity::Fine)
}

impl Watch {
    fn tick(&mut self) -> Result<(), Problem> {
        let changed = self.reader.read_everything()?;
        let is_round = Instant::now() >= self.next_round;
        let mut due = self.findings.due(&changed, self.reader.snapshot());
        if is_round {
            due.extend(self.reader.snapshot().pods().map(|pod| pod.id.uid.as_str().into()));
            due.extend(self.findings.pods().map(|pod| pod.id.uid.as_str().into()));
        }
        for done in self.runs.take_finished() {
            due.insert(done.uid.clone());
            self.conclude(done);
        }
        let mut unsure: Uids = due.difference(&changed).cloned().collect();
        unsure.extend(self.runs.jobs.iter().map(|job| job.uid.clone()));
        if !unsure.is_empty() {
            self.reader.read_again(&unsure);
        }
        self.runs.cancel_the_outdated(self.reader.snapshot());

        let has_news = is_round || !due.is_empty();
        if has_news {
            self.quick_check(&due, &changed, is_round)?;
        }
        let recorded_at = problems::changed_at();
        if has_news || recorded_at != self.recorded_at {
            self.recorded = problems::current(&self.reader.snapshot().mounts);
            self.recorded.retain(|problem| self.findings.has(&problem.pod_uid));
            self.recorded_at = recorded_at;
            self.publish();
        }
        if has_news && self.runs.jobs.is_empty() {
            heap::give_back();
        }
        Ok(())
    }

    fn quick_check(&mut self, due: &Uids, changed: &Uids, is_round: bool) -> Result<(), Problem> {
        let snapshot = self.reader.snapshot();
        self.stopping.observe(snapshot);
        let watched: Vec<_> = (due.iter().filter_map(|uid| snapshot.pod(uid)))
            .filter(|pod| pod.has_directory() && !snapshot.has_ended(pod))
            .filter(|pod| !self.stopping.include(pod, snapshot))
            .filter(|pod| self.args.passed_on.scope.admits(Some(&pod.id)))
            .collect();
        let results = self.runs.quick_check(&self.reader, &watched);
        if is_round {
            self.next_round = Instant::now() + self.args.interval;
        }
        let results = results?;
        if stop_on_signals().load(Relaxed) {
            return Ok(());
        }
        if is_round && self.last_complete_round.is_none() && snapshot.kubelets_pods().is_empty() {
            let root = escape::text(snapshot.kubelet.path());
            warn!(
                "no pod is in sight in {root}; if the node has any, give --kubelet-root or --engine-root"
            );
        }
        if is_round && !results.rows.iter().any(|row| matches!(row.result, RowResult::NotReached)) {
            self.last_complete_round = Some((Instant::now(), SystemTime::now()));
        }
        problems::forget_the_solved(&results);
        self.findings.replace(due, changed, &watched, results.rows, &self.args);
        self.findings.note_the_covered(snapshot);
        Ok(())
    }

    /// A tick takes longer on a larger node, so its cost is spread over all the repairs that can be
    /// started before the next.
    fn start_jobs(&mut self, next_tick: Instant) {
        let reader = LazyCell::new(|| runs::share(&self.reader));
        if let Some(every) = self.args.full_check
            && self.runs.jobs.len() == self.runs.repairs().count()
            && let Some((uid, path)) = self.full_checks.take_due(&self.findings, every)
        {
            let kind = JobKind::FullCheck(self.args.full_check_rate);
            self.runs.start(kind, uid, vec![path], Arc::clone(&reader));
        }
        if !self.args.repairs() {
            return;
        }
        for (uid, paths) in
            self.repairs.due(&self.findings, &self.recorded, &self.runs, self.args.hook)
        {
            while self.runs.running_repairs() >= MOST_REPAIRS_AT_ONCE && Instant::now() < next_tick
            {
                thread::sleep(LOOK_AT_JOBS_EVERY);
            }
            if Instant::now() >= next_tick || stop_on_signals().load(Relaxed) {
                return;
            }
            self.repairs.attempt(&uid, &paths);
            let of_wrong_tops = self
                .recorded
                .iter()
                .all(|it| *it.pod_uid != *uid || it.top.as_ref().is_none_or(|top| !top.was_right));
            self.runs.start(JobKind::Repair { of_wrong_tops }, uid, paths, Arc::clone(&reader));
        }
    }

    fn conclude(&mut self, job: Job) {
        let (kind, is_outdated) = (job.kind, job.is_outdated);
        let results = match job.join() {
            Ok(results) => results,
            Err(problem) => return warn!(outcome = "error", "{}", sentences::problem(&problem)),
        };
        match kind {
            JobKind::Repair { .. } => self.repairs.conclude(&results),
            JobKind::FullCheck(_) => {
                results.rows.iter().for_each(|it| log::volume("full check: ", it));
            }
        }
        if !is_outdated
            && let Err(cause) = problems::record(&results, &self.args.passed_on.node.places())
        {
            let cost = "so status and the metrics may lack it";
            warn!(outcome = "error", "cannot record a problem in {RUN_DIRECTORY}, {cost}: {cause}");
        }
    }

    fn publish(&self) {
        let snapshot = self.reader.snapshot();
        self.figures.post(Figures {
            pods: snapshot.pods().filter(|pod| pod.has_directory()).count(),
            unreadable_bundles: snapshot.unreadable.len(),
            repairs: self.repairs.count,
            last_complete_round: self.last_complete_round,
            ..Figures::of(&self.findings, &self.recorded)
        });
    }
}
