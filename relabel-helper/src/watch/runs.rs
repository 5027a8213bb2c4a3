//! The runs that `watch` makes. Each gives up on storage that has stopped answering.
//!
//! A *job* is a repair or a full check for one pod, on a thread of its own. A walk keeps its volume
//! from being unmounted. So a job is cancelled as soon as its pod's sandbox stops, which is before
//! kubelet unmounts the volumes, and also when the pod's labels change.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use selinux_relabel::Label;
use selinux_relabel::internal::{
    Action, Holders, Life, Observer, Options, PodInfo, Problem, Reader, Request, Results, Run,
    Snapshot, StuckCalls, Target, Underway,
};
use tracing::warn;

use crate::process::time_limit::stop_on_signals;
use crate::state::walks::WalkFile;

pub const QUICK_CHECK_LIMIT: Duration = Duration::from_secs(60);
const QUICK_CHECK_PATIENCE: Duration = Duration::from_secs(3);
/// A repair that takes longer than this makes way for other pods' repairs, and is continued later.
const REPAIR_LIMIT: Duration = Duration::from_secs(90);
const WALK_PATIENCE: Duration = Duration::from_secs(60);

/// One copy of the node, for all the jobs that start between two ticks.
type SharedReader = Arc<Mutex<Reader>>;

#[derive(Default)]
pub struct Runs {
    stuck_calls: Arc<StuckCalls>,
    /// A job that has ended stays here until the next tick takes it.
    pub jobs: Vec<Job>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    /// If only tops were found wrong, one that is right by now was finished by another run.
    Repair { of_wrong_tops: bool },
    /// Holds the most entries to read in a second.
    FullCheck(NonZeroU64),
}

pub struct Job {
    pub uid: Box<str>,
    pub kind: JobKind,
    /// As it was when the job started.
    pod: Option<PodFacts>,
    cancel: Arc<AtomicBool>,
    pub is_outdated: bool,
    thread: JoinHandle<Result<Results, Problem>>,
}

/// The facts about a pod that a job relies on. If they change, the job is cancelled.
#[derive(PartialEq, Eq)]
struct PodFacts {
    sandbox: Option<(PathBuf, Life)>,
    labels: BTreeSet<Label>,
    /// How many volumes are mounted. If the count drops, kubelet has got ahead of us and begun to
    /// unmount them.
    volumes: usize,
}

struct RunObserver {
    cancel: Arc<AtomicBool>,
    walk_file: WalkFile,
}

pub fn share(reader: &Reader) -> SharedReader {
    Arc::new(Mutex::new(reader.clone()))
}

impl Runs {
    pub fn quick_check(&self, reader: &Reader, pods: &[&PodInfo]) -> Result<Results, Problem> {
        let target = Target::Watched(pods.iter().map(|pod| pod.id.uid.clone()).collect());
        let deadline = Some(Instant::now() + QUICK_CHECK_LIMIT);
        let options = Options { is_quick: true, deadline, ..self.options(QUICK_CHECK_PATIENCE) };
        run(Request::new(target, Action::Check), share(reader), options)
    }

    pub fn start(&mut self, kind: JobKind, uid: Box<str>, paths: Vec<PathBuf>, node: SharedReader) {
        let pod = PodFacts::of(&uid, &node.current());
        let (action, deadline, max_rate) = match kind {
            JobKind::Repair { .. } => (Action::Apply, Some(Instant::now() + REPAIR_LIMIT), None),
            JobKind::FullCheck(rate) => (Action::Check, None, Some(rate)),
        };
        let request =
            Request { target: Target::Watched(vec![uid.to_string()]), action, only: Some(paths) };
        let trusts_tops = kind == JobKind::Repair { of_wrong_tops: true };
        let options = Options { max_rate, deadline, trusts_tops, ..self.options(WALK_PATIENCE) };
        let cancel = Arc::clone(&options.cancel);
        match thread::Builder::new().spawn(move || run(request, node, options)) {
            Ok(thread) => {
                self.jobs.push(Job { uid, kind, pod, cancel, is_outdated: false, thread });
            }
            Err(cause) => warn!(
                outcome = "error",
                "cannot start a thread for a repair or a full check: {cause}"
            ),
        }
    }

    fn options(&self, patience: Duration) -> Options {
        let stuck_calls = Arc::clone(&self.stuck_calls);
        Options { stuck_calls, patience: Some(patience), ..Options::default() }
    }

    pub fn repairs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| matches!(job.kind, JobKind::Repair { .. }))
    }

    pub fn running_repairs(&self) -> usize {
        self.repairs().filter(|job| !job.thread.is_finished()).count()
    }

    pub fn cancel_the_outdated(&mut self, snapshot: &Snapshot) {
        for job in &mut self.jobs {
            if PodFacts::of(&job.uid, snapshot) != job.pod {
                job.is_outdated = true;
                job.cancel.store(true, Relaxed);
            }
        }
    }

    pub fn take_finished(&mut self) -> Vec<Job> {
        self.jobs.extract_if(.., |job| job.thread.is_finished()).collect()
    }
}

fn run(request: Request, reader: SharedReader, options: Options) -> Result<Results, Problem> {
    let cancel = Arc::clone(&options.cancel);
    let observer = RunObserver { cancel, walk_file: WalkFile::default() };
    Ok(Run::new(request, reader, options)?.finish(&observer))
}

impl Observer for RunObserver {
    fn underway(&self, items: &[Underway]) {
        self.walk_file.update(items);
        self.cancel.fetch_or(stop_on_signals().load(Relaxed), Relaxed);
    }
}

impl Job {
    pub fn join(self) -> Result<Results, Problem> {
        self.thread.join().unwrap_or_else(|_| Err(Problem::Panicked("see stderr".into())))
    }
}

impl PodFacts {
    fn of(uid: &str, snapshot: &Snapshot) -> Option<Self> {
        let pod = snapshot.pod(uid)?;
        let mounted = pod.volumes().iter().filter(|v| v.is_visible() && !v.is_sub_path());
        Some(Self {
            sandbox: pod.sandbox.as_ref().map(|sandbox| (sandbox.bundle.clone(), sandbox.life)),
            labels: pod.bundles().filter_map(|bundle| bundle.mount_label().cloned()).collect(),
            volumes: mounted.filter(|volume| !volume.kind().is_pod_file()).count(),
        })
    }
}
