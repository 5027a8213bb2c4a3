//! One call of [`PodRelabel`](crate::PodRelabel), as a [`Run`].
//!
//! A run labels on threads of its own, but the runtime's callbacks must be called on the runtime's
//! thread. So the run goes on beside the calling thread, which answers its [`Event`]s.

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, mpsc};
use std::thread;

use super::in_memory::InMemory;
use super::runner::OnVolume;
use super::{Options, Results, Run, StuckCalls};
use crate::kubelet::Volume;
use crate::node::{PodInfo, Snapshot};
use crate::plan::{Action, Request, Starting, Target};
use crate::{Activity, Holder, Relabel};

/// Shared by all calls of the process, since a runtime makes a new `PodRelabel` for each.
static STUCK_CALLS: LazyLock<Arc<StuckCalls>> = LazyLock::new(Arc::default);

pub(super) struct Call<'a> {
    pub relabel: &'a Relabel,
    /// The node without any container.
    pub node: Snapshot,
    /// The pod, with the starting container alone.
    pub own: PodInfo,
    pub verify: bool,
}

enum Event {
    WhoHolds(Volume, mpsc::Sender<Vec<Holder>>),
    Progress(Volume, Option<Activity>),
    Ended(Results),
}

impl Call<'_> {
    pub fn carry_out(
        &self,
        mut ask: impl FnMut(&Volume) -> Vec<Holder>,
        on_volume: OnVolume,
    ) -> Results {
        let may_start_threads = self.relabel.threads != Some(NonZeroUsize::MIN);
        let beside = may_start_threads.then(|| self.beside_this_thread(&mut ask, &on_volume));
        beside.flatten().unwrap_or_else(|| {
            self.plan(|volume: &Volume| Some(ask(volume)), on_volume).finish_here()
        })
    }

    /// `None` if no thread can be started.
    fn beside_this_thread(
        &self,
        mut ask: impl FnMut(&Volume) -> Vec<Holder>,
        on_volume: &OnVolume,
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
        let run = self.plan(ask_the_caller, Arc::new(tell));
        thread::scope(|scope| {
            let work = move || _ = events.send(Event::Ended(run.finish(&())));
            thread::Builder::new().spawn_scoped(scope, work).ok()?;
            received.into_iter().find_map(|event| {
                match event {
                    Event::WhoHolds(volume, reply) => _ = reply.send(ask(&volume)),
                    Event::Progress(volume, activity) => on_volume(&volume, activity),
                    Event::Ended(results) => return Some(results),
                }
                None
            })
        })
    }

    fn plan<F: FnMut(&Volume) -> Option<Vec<Holder>>>(
        &self,
        ask: F,
        on_volume: OnVolume,
    ) -> Run<InMemory<F>> {
        let starting = Starting {
            container: Arc::clone(&self.own.containers[0]),
            is_in_scope: true,
            verify: self.verify,
            allowed_host_paths: Vec::new(),
            labels_ahead: false,
            is_run_by_the_engine: true,
        };
        let options = Options {
            deadline: self.relabel.deadline,
            cancel: self.relabel.cancel.clone().unwrap_or_default(),
            is_dry_run: self.relabel.is_dry_run,
            stuck_calls: Arc::clone(&STUCK_CALLS),
            runtimes_own: Some(self.relabel.clone()),
            ..Options::default()
        };
        let holders =
            InMemory::new(self.node.clone(), self.own.clone(), self.relabel.label.clone(), ask);
        let request = Request::new(Target::Container(starting), Action::Apply);
        let mut run = Run::new(request, holders, options).expect("a container's plan has no error");
        run.0.runner.on_volume = Some(on_volume);
        run
    }
}
