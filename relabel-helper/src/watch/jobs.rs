//! A *job* is a repair or a full check for one pod, on a thread of its own.
//!
//! A walk keeps its volume from being unmounted. So a job is cancelled as soon as its pod's
//! sandbox stops, which is before kubelet unmounts the volumes, and also when the pod's labels
//! change.

use std::collections::BTreeSet;
use std::mem;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use selinux_relabel::Label;
use selinux_relabel::internal::{
    Action, Holders, Life, Problem, Request, Results, Snapshot, Target,
};

use super::log;
use super::runs::{Runs, SharedReader};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    Repair,
    /// Holds the most entries to read in a second.
    FullCheck(NonZeroU64),
}

#[derive(Default)]
pub struct Jobs {
    running: Vec<BackgroundJob>,
    finished: Vec<FinishedJob>,
}

struct BackgroundJob {
    uid: Box<str>,
    kind: JobKind,
    pod_at_the_start: Option<PodFacts>,
    cancel: Arc<AtomicBool>,
    was_cancelled: bool,
    thread: JoinHandle<Result<Results, Problem>>,
}

pub struct FinishedJob {
    pub uid: Box<str>,
    pub kind: JobKind,
    pub result: Result<Results, Problem>,
    pub was_cancelled: bool,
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

impl Jobs {
    pub fn start(
        &mut self,
        kind: JobKind,
        uid: Box<str>,
        paths: Vec<PathBuf>,
        runs: &Runs,
        reader: &SharedReader,
    ) {
        let pod_at_the_start = PodFacts::of(&uid, &reader.current());
        let action = if kind == JobKind::Repair { Action::Apply } else { Action::Check };
        let request =
            Request { target: Target::Watched(vec![uid.to_string()]), action, only: Some(paths) };
        let cancel = Arc::new(AtomicBool::new(false));
        let (runs, reader, flag) = (runs.clone(), Arc::clone(reader), Arc::clone(&cancel));
        let max_rate = if let JobKind::FullCheck(rate) = kind { Some(rate) } else { None };
        let work = move || runs.job(request, reader, flag, max_rate);
        match thread::Builder::new().spawn(work) {
            Ok(thread) => {
                let was_cancelled = false;
                self.running.push(BackgroundJob {
                    uid,
                    kind,
                    pod_at_the_start,
                    cancel,
                    was_cancelled,
                    thread,
                });
            }
            Err(cause) => log::no_thread(&cause),
        }
    }

    pub fn uids(&self) -> impl Iterator<Item = &str> {
        self.running.iter().map(|job| &*job.uid)
    }

    /// The pods that are being repaired.
    pub fn repairs(&self) -> impl Iterator<Item = &str> {
        self.running.iter().filter(|job| job.kind == JobKind::Repair).map(|job| &*job.uid)
    }

    pub fn has_full_check(&self) -> bool {
        self.running.iter().any(|job| job.kind != JobKind::Repair)
    }

    pub fn cancel_the_outdated(&mut self, snapshot: &Snapshot) {
        for job in &mut self.running {
            if PodFacts::of(&job.uid, snapshot) != job.pod_at_the_start {
                job.was_cancelled = true;
                job.cancel.store(true, Relaxed);
            }
        }
    }

    pub fn take_finished(&mut self) -> Vec<FinishedJob> {
        self.collect();
        mem::take(&mut self.finished)
    }

    /// Makes way for new jobs, by setting aside those that have ended.
    pub fn collect(&mut self) {
        let ended = self.running.extract_if(.., |job| job.thread.is_finished());
        self.finished.extend(ended.map(BackgroundJob::join));
    }

    /// Call this once the command's stop flag is set. Each job sees it, and ends within a
    /// second.
    pub fn wait_for_all(self) {
        self.running.into_iter().map(BackgroundJob::join).for_each(drop);
    }
}

impl BackgroundJob {
    fn join(self) -> FinishedJob {
        let Self { uid, kind, was_cancelled, thread, .. } = self;
        let result = thread.join().unwrap_or_else(|_| Err(Problem::Panicked("see stderr".into())));
        FinishedJob { uid, kind, result, was_cancelled }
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
