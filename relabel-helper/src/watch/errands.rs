//! An *errand* is a repair or a full check for one pod, on a thread of its own.
//!
//! A walk keeps its volume from being unmounted. So an errand is called off as soon as its pod's
//! sandbox stops, which is before kubelet unmounts the volumes, and also when the pod's labels
//! change.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use selinux_relabel::Label;

use super::runner::Runner;
use crate::model::{Life, Problem};
use crate::node::{Reader, Snapshot};
use crate::output::watch as tell;
use crate::plan::Target;
use crate::run::Results;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Repair,
    /// Holds the most entries to read in a second.
    FullCheck(NonZeroU64),
}

#[derive(Default)]
pub struct Errands(Vec<Errand>);

struct Errand {
    uid: Box<str>,
    kind: Kind,
    pod_at_the_start: Option<Outline>,
    cancel: Arc<AtomicBool>,
    was_called_off: bool,
    thread: JoinHandle<Result<Results, Problem>>,
}

pub struct Done {
    pub uid: Box<str>,
    pub kind: Kind,
    pub result: Result<Results, Problem>,
    pub was_called_off: bool,
}

/// The facts about a pod that an errand relies on. If they change, the errand is called off.
#[derive(PartialEq, Eq)]
struct Outline {
    sandbox: Option<(PathBuf, Life)>,
    labels: BTreeSet<Label>,
    /// How many volumes are mounted. If the count drops, kubelet has got ahead of us and begun to
    /// unmount them.
    volumes: usize,
}

impl Errands {
    pub fn start(
        &mut self,
        kind: Kind,
        uid: Box<str>,
        paths: Vec<PathBuf>,
        runner: &Runner,
        reader: &Reader,
    ) {
        let pod_at_the_start = Outline::of(&uid, reader.snapshot());
        let target = Target::Watched { uids: vec![uid.to_string()], only: Some(paths) };
        let cancel = Arc::new(AtomicBool::new(false));
        let (runner, reader, flag) = (runner.clone(), reader.clone(), Arc::clone(&cancel));
        let work = move || match kind {
            Kind::Repair => runner.repair(target, reader, flag),
            Kind::FullCheck(rate) => runner.check_fully(target, reader, flag, rate),
        };
        match thread::Builder::new().spawn(work) {
            Ok(thread) => {
                let was_called_off = false;
                self.0.push(Errand { uid, kind, pod_at_the_start, cancel, was_called_off, thread });
            }
            Err(cause) => tell::no_thread(&cause),
        }
    }

    pub fn uids(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|errand| &*errand.uid)
    }

    /// The pods that are being repaired.
    pub fn repairs(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|errand| errand.kind == Kind::Repair).map(|errand| &*errand.uid)
    }

    pub fn has_full_check(&self) -> bool {
        self.0.iter().any(|errand| errand.kind != Kind::Repair)
    }

    pub fn call_off_the_outdated(&mut self, snapshot: &Snapshot) {
        for errand in &mut self.0 {
            if Outline::of(&errand.uid, snapshot) != errand.pod_at_the_start {
                errand.was_called_off = true;
                errand.cancel.store(true, Relaxed);
            }
        }
    }

    pub fn take_finished(&mut self) -> Vec<Done> {
        self.0.extract_if(.., |errand| errand.thread.is_finished()).map(Errand::join).collect()
    }

    /// Call this once the command's stop flag is set. Each errand sees it, and ends within a
    /// second.
    pub fn wait_for_all(self) {
        self.0.into_iter().map(Errand::join).for_each(drop);
    }
}

impl Errand {
    fn join(self) -> Done {
        let Self { uid, kind, was_called_off, thread, .. } = self;
        let result = thread.join().unwrap_or_else(|_| Err(Problem::Panicked("see stderr".into())));
        Done { uid, kind, result, was_called_off }
    }
}

impl Outline {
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
