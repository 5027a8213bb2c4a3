//! One call that labels a pod's volumes.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, mpsc};
use std::{fmt, thread};

use super::holder::InMemory;
use super::runner::OnVolume;
use super::{Options, Results, Run, StuckCalls};
use crate::kubelet::{Pod, Root, Volume};
use crate::node::{Bind, Container, PodId, PodInfo, Snapshot, Volumes};
use crate::plan::{Action, Request, Starting, Target};
use crate::{
    Accessor, Activity, Error, ErrorKind, Holder, Label, MountTable, PodReport, Policy, Relabel,
    Relabelling, Result,
};

/// Shared by all calls of the process, since a runtime makes a new `PodRelabel` for each.
static STUCK_CALLS: LazyLock<Arc<StuckCalls>> = LazyLock::new(Arc::default);

type OnProgress = Arc<dyn Fn(&Volume, Activity) + Send + Sync>;

/// What a run sends to the calling thread.
enum Event {
    WhoHolds(Volume, mpsc::Sender<Vec<Holder>>),
    Progress(Volume, Option<Activity>),
    Ended(Results),
}

/// Labels the volumes of a pod, without taking any of them from another container. It runs the same
/// code as `relabel-helper`'s hook.
///
/// - Small volumes go first, so that a large one cannot use up their time.
/// - A volume whose top is right is not walked, unless kubelet writes its files.
/// - A volume on dead storage holds up no other, and does not keep the call from ending at its timeout,
///   unless the call is made [without threads](Relabel::without_threads). A thread then stays
///   behind, and until the storage answers it, later calls report that filesystem's volumes as timed
///   out without touching them.
/// - A volume that cannot be labelled is no problem if the pod [can use it](Relabel::usable_by).
/// - A volume is refused if its new label would lock out a [`Holder`], unless the pod can use it as
///   it is.
///
/// ```
/// use std::time::Duration;
/// use selinux_relabel::kubelet::Pod;
/// use selinux_relabel::{Holder, Label, PodRelabel, Relabel};
///
/// fn prepare(pod: &Pod, label: &Label, running: &[Holder]) -> selinux_relabel::Result<bool> {
///     let relabel = Relabel::new(label)?.timeout(Duration::from_secs(90));
///     let report = PodRelabel::new(relabel)
///         .on_progress(|volume, now| eprintln!("{:?}: {}", volume.name(), now.counts.total()))
///         .apply(pod, |_| running.to_vec())?;
///     for problem in report.problems() {
///         eprintln!("{problem}");
///     }
///     Ok(report.is_success())
/// }
/// ```
///
/// Kubelet makes subPaths and termination logs for each container, so call it before each one is
/// created, and say with [`only`](Self::only) what that container mounts.
///
/// The call blocks. `examples/async_runtime.rs` shows how to make it from async code.
#[derive(Clone)]
#[must_use = "nothing happens until `apply` is called"]
pub struct PodRelabel {
    relabel: Relabel,
    process_label: Option<Label>,
    sources: Option<Vec<PathBuf>>,
    verifies: bool,
    presumes_holders: bool,
    progress: Option<OnProgress>,
}

impl PodRelabel {
    /// Uses the label and the settings of `relabel`. Its timeout is for all volumes together, and
    /// its [`trust_top`](Relabel::trust_top) is ignored.
    pub fn new(relabel: Relabel) -> Self {
        Self {
            relabel,
            process_label: None,
            sources: None,
            verifies: false,
            presumes_holders: true,
            progress: None,
        }
    }

    /// Labels just these sources of mounts: those for which kubelet has asked for a relabel. Unlike
    /// in the hook, a persistent volume at `s0` among them is taken, unless a holder would lose it.
    ///
    /// By default it takes every volume that is there now and of a
    /// [managed](crate::kubelet::VolumeKind::is_managed) kind, with two precautions for persistent
    /// ones. One that the pod can already read, as at `s0`, may be meant to be shared, and keeps
    /// its labels. And of one that has subPath mounts, only those are labelled and reported.
    pub fn only(mut self, sources: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.sources = Some(sources.into_iter().map(Into::into).collect());
        self
    }

    /// Sets the label that the pod runs with, by default the host's usual one at the pod's level.
    ///
    /// It decides whether the pod can use a volume that has another label than its own. A pod that
    /// is not confined can use any, so its volumes keep their labels.
    pub fn process_label(mut self, label: Label) -> Self {
        self.process_label = Some(label);
        self
    }

    /// Walks a volume even if its top is right, and so also finds wrong files beneath that.
    pub fn verify(mut self) -> Self {
        self.verifies = true;
        self
    }

    /// Declares that the caller names every holder, as a runtime that knows all pods should.
    ///
    /// By default, a pod that the caller does not name, and for which kubelet has mounted the same
    /// files, is presumed to run at the level that those files have. That never locks anyone out,
    /// but it can refuse too much: two pods that both wait to start on one volume refuse each other
    /// for as long as it has a third pod's level.
    pub fn only_named_holders(mut self) -> Self {
        self.presumes_holders = false;
        self
    }

    /// Reports, on the calling thread, when a volume is begun and then about ten times a second.
    ///
    /// This takes the place of [`Relabel::on_activity`].
    pub fn on_progress(
        mut self,
        callback: impl Fn(&Volume, Activity) + Send + Sync + 'static,
    ) -> Self {
        self.progress = Some(Arc::new(callback));
        self
    }

    /// Labels the pod's volumes. One that fails or is refused does not stop the others.
    ///
    /// `holders`, which is called on this thread, gives the mounts of the containers that run or
    /// are being started. It may give them all, since those that do not overlap the volume are
    /// ignored. It is asked before a walk that could lock someone out, when no other run can change
    /// the volume any more.
    ///
    /// # Errors
    /// Only if nothing was written: the pod's directory cannot be listed, or a source given to
    /// [`only`](Self::only) is none of its volumes. Everything else is in the report.
    pub fn apply<H: IntoIterator<Item = Holder>>(
        &self,
        pod: &Pod,
        mut holders: impl FnMut(&Volume) -> H,
    ) -> Result<PodReport> {
        let relabel = self.relabel.starting_now();
        let mounts = match relabel.fresh_mounts()? {
            mounts if mounts.is_outdated() => Arc::new(MountTable::read()?),
            mounts => mounts,
        };
        let all = pod.volumes(&mounts)?;
        let mut chosen = self.choose(pod, all.clone(), &mounts)?;
        chosen.sort_by_key(Volume::rank);
        let id = PodId::unnamed(pod.uid().to_string_lossy());
        let container = Arc::new(self.container(id.clone(), &chosen));
        let mut node = Snapshot::new(mounts, Root::of_pod(pod.directory()), Policy::loaded());
        node.sees_sandboxes = !self.presumes_holders;
        node.put_pod(PodInfo::new(id, None, vec![container], Volumes::Listed(all)));

        let mut named = HashMap::new();
        let mut ask = |volume: &Volume| {
            let found = Vec::from_iter(holders(volume));
            named.insert(volume.path().to_owned(), found.clone());
            found
        };
        let may_start_threads = relabel.threads != Some(NonZeroUsize::MIN);
        let beside = may_start_threads.then(|| self.run_beside(&relabel, &node, &mut ask));
        let results = beside.flatten().unwrap_or_else(|| {
            let this = self.clone();
            let tell = Arc::new(move |volume: &Volume, activity| this.tell(volume, activity));
            self.plan(&relabel, &node, |volume: &Volume| Some(ask(volume)), tell).finish_here()
        });
        Ok(PodReport::new(chosen, &results, &relabel, &named))
    }

    /// A run labels on threads of its own, but the runtime's callbacks must be called on the
    /// runtime's thread. So the run goes on beside this thread, which answers its [`Event`]s.
    /// `None` if no thread can be started.
    fn run_beside(
        &self,
        relabel: &Relabel,
        node: &Snapshot,
        mut ask: impl FnMut(&Volume) -> Vec<Holder>,
    ) -> Option<Results> {
        let (events, received) = mpsc::channel();
        let (questions, news) = (events.clone(), events.clone());
        let ask_the_caller = move |volume: &Volume| {
            let (reply, answer) = mpsc::channel();
            questions.send(Event::WhoHolds(volume.clone(), reply)).ok()?;
            answer.recv().ok()
        };
        let tell = move |volume: &Volume, activity| {
            // The caller has gone, as after a panic in its callback, and no walk may go on without
            // it.
            if news.send(Event::Progress(volume.clone(), activity)).is_err() {
                std::panic::resume_unwind(Box::new(()));
            }
        };
        let run = self.plan(relabel, node, ask_the_caller, Arc::new(tell));
        thread::scope(|scope| {
            let work = move || _ = events.send(Event::Ended(run.finish(&())));
            thread::Builder::new().spawn_scoped(scope, work).ok()?;
            received.into_iter().find_map(|event| {
                match event {
                    Event::WhoHolds(volume, reply) => _ = reply.send(ask(&volume)),
                    Event::Progress(volume, activity) => self.tell(&volume, activity),
                    Event::Ended(results) => return Some(results),
                }
                None
            })
        })
    }

    /// `node` has only the pod, and that only the starting container.
    fn plan<F: FnMut(&Volume) -> Option<Vec<Holder>>>(
        &self,
        relabel: &Relabel,
        node: &Snapshot,
        ask: F,
        on_volume: OnVolume,
    ) -> Run<InMemory<F>> {
        let own = node.pods().next().expect("the node has the pod").clone();
        let starting = Starting {
            container: Arc::clone(&own.containers[0]),
            is_in_scope: true,
            verify: self.verifies,
            allowed_host_paths: Vec::new(),
            labels_ahead: false,
            is_run_by_the_engine: true,
        };
        let options = Options {
            deadline: relabel.deadline,
            cancel: relabel.cancel.clone().unwrap_or_default(),
            is_dry_run: relabel.is_dry_run,
            stuck_calls: Arc::clone(&STUCK_CALLS),
            runtimes_own: Some(relabel.clone()),
            ..Options::default()
        };
        let (node, file_label) = (Arc::new(node.clone()), relabel.label.clone());
        let holders = InMemory { node, own, file_label, ask };
        let request = Request::new(Target::Container(starting), Action::Apply);
        let mut run = Run::new(request, holders, options).expect("a container's plan has no error");
        run.runner.on_volume = Some(on_volume);
        run
    }

    fn container(&self, pod: PodId, volumes: &[Volume]) -> Container {
        let own = self.relabel.label().clone();
        let accessor = match &self.process_label {
            Some(process) => Accessor::new(process.clone(), Some(own.clone())),
            None => Accessor::with_mount_label(own.clone()),
        };
        let bind = |volume: &Volume| Bind {
            source: volume.path().into(),
            destination: PathBuf::new(),
            is_read_only: false,
            relabelling: Some(if self.sources.is_some() {
                Relabelling::Wanted
            } else {
                volume.usual_relabelling()
            }),
        };
        // No container of a pod has a slash in its name, so no holder is taken for this one.
        Container::running(pod, "/".into(), accessor, own, volumes.iter().map(bind).collect())
    }

    fn tell(&self, volume: &Volume, activity: Option<Activity>) {
        match (&self.progress, activity) {
            (Some(tell), _) => tell(volume, activity.unwrap_or_default()),
            (None, Some(activity)) => self.relabel.tell(activity),
            (None, None) => {}
        }
    }

    fn choose(
        &self,
        pod: &Pod,
        mut volumes: Vec<Volume>,
        mounts: &MountTable,
    ) -> Result<Vec<Volume>> {
        let Some(sources) = &self.sources else {
            // The rest of such a volume may belong to pods on other nodes.
            let parted: Vec<_> = (volumes.iter().filter(|part| part.can_be_shared()))
                .filter_map(|part| part.part_of().map(PathBuf::from))
                .collect();
            // A subPath that is not mounted is left over from before a reboot, unless it is we who
            // cannot see kubelet's mounts.
            let mounts_are_hidden =
                volumes.iter().any(|whole| !whole.is_sub_path() && !whole.is_visible());
            volumes.retain(|volume| {
                (if volume.is_visible() { volume.kind().is_managed() } else { mounts_are_hidden })
                    && !parted.iter().any(|whole| whole == volume.path())
            });
            return Ok(volumes);
        };
        let sources: Vec<_> = sources.iter().map(|source| mounts.resolve(source)).collect();
        volumes.retain(|volume| sources.iter().any(|source| source == volume.path()));
        match sources.iter().find(|source| volumes.iter().all(|volume| volume.path() != *source)) {
            None => Ok(volumes),
            Some(source) => {
                let message = format!("{source:?} is no volume of the pod {:?}", pod.uid());
                Err(Error::about(source, ErrorKind::InvalidInput, message))
            }
        }
    }
}

impl fmt::Debug for PodRelabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PodRelabel").field("relabel", &self.relabel).finish_non_exhaustive()
    }
}
