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
use tracing::warn;

use super::runs::{Runs, SharedReader};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    Repair,
    /// Holds the most entries to read in a second.
    FullCheck(NonZeroU64),
}

#[derive(Default)]
pub struct Jobs {
    running: Vec<Job>,
    finished: Vec<Job>,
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

impl Jobs {
    pub fn start(
        &mut self,
        kind: JobKind,
        uid: Box<str>,
        paths: Vec<PathBuf>,
        runs: &Runs,
        reader: &SharedReader,
    ) {
        let pod = PodFacts::of(&uid, &reader.current());
        let action = if kind == JobKind::Repair { Action::Apply } else { Action::Check };
        let request =
            Request { target: Target::Watched(vec![uid.to_string()]), action, only: Some(paths) };
        let cancel = Arc::new(AtomicBool::new(false));
        let (runs, reader, flag) = (runs.clone(), Arc::clone(reader), Arc::clone(&cancel));
        let max_rate = if let JobKind::FullCheck(rate) = kind { Some(rate) } else { None };
        let work = move || runs.job(request, reader, flag, max_rate);
        match thread::Builder::new().spawn(work) {
            Ok(thread) => {
                self.running.push(Job { uid, kind, pod, cancel, is_outdated: false, thread });
            }
            Err(cause) => {
                warn!(
                    outcome = "error",
                    "cannot start a thread for a repair or a full check: {cause}"
                );
            }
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
            if PodFacts::of(&job.uid, snapshot) != job.pod {
                job.is_outdated = true;
                job.cancel.store(true, Relaxed);
            }
        }
    }

    pub fn take_finished(&mut self) -> Vec<Job> {
        self.collect();
        mem::take(&mut self.finished)
    }

    /// Makes way for new jobs, by setting aside those that have ended.
    pub fn collect(&mut self) {
        self.finished.extend(self.running.extract_if(.., |job| job.thread.is_finished()));
    }

    /// Call this once the command's stop flag is set. Each job sees it, and ends within a
    /// second.
    pub fn wait_for_all(self) {
        self.running.into_iter().map(Job::join).for_each(drop);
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
