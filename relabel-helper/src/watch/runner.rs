//! The runs that `watch` makes. Each gives up on storage that has stopped answering.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::model::{Pod, Problem};
use crate::node::Reader;
use crate::output::watch::Progress;
use crate::plan::{Action, Target};
use crate::run::{Observer, Options, Results, Run, Strays, Underway};

pub const LOOK_LIMIT: Duration = Duration::from_secs(60);
const LOOK_PATIENCE: Duration = Duration::from_secs(3);
/// A repair that takes longer than this makes way for other pods' repairs, and is continued later.
const REPAIR_LIMIT: Duration = Duration::from_secs(90);
const WALK_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Runner {
    stop: Arc<AtomicBool>,
    strays: Arc<Strays>,
}

struct Minder<'a> {
    stop: &'a AtomicBool,
    cancel: Arc<AtomicBool>,
    /// The run is cancelled once all its items in progress have stood still for this long.
    patience: Duration,
    progress: Progress,
}

impl Runner {
    pub fn new(stop: Arc<AtomicBool>) -> Self {
        Self { stop, strays: Arc::default() }
    }

    /// `None` if the command was stopped meanwhile.
    pub fn look(&self, reader: &Reader, pods: &[&Pod]) -> Result<Option<Results>, Problem> {
        let uids = pods.iter().map(|pod| pod.id.uid.clone()).collect();
        let deadline = Some(Instant::now() + LOOK_LIMIT);
        let options = Options { is_quick: true, deadline, ..Options::default() };
        let target = Target::Watched { uids, only: None };
        let results = self.run(Action::Check, target, reader.clone(), options, LOOK_PATIENCE)?;
        Ok(Some(results).filter(|_| !self.stop.load(Relaxed)))
    }

    pub fn repair(
        &self,
        target: Target,
        reader: Reader,
        cancel: Arc<AtomicBool>,
    ) -> Result<Results, Problem> {
        let deadline = Some(Instant::now() + REPAIR_LIMIT);
        let options = Options { deadline, cancel, ..Options::default() };
        self.run(Action::Apply, target, reader, options, WALK_PATIENCE)
    }

    pub fn check_fully(
        &self,
        target: Target,
        reader: Reader,
        cancel: Arc<AtomicBool>,
        rate: NonZeroU64,
    ) -> Result<Results, Problem> {
        let options = Options { max_rate: Some(rate), cancel, ..Options::default() };
        self.run(Action::Check, target, reader, options, WALK_PATIENCE)
    }

    fn run(
        &self,
        action: Action,
        target: Target,
        reader: Reader,
        options: Options,
        patience: Duration,
    ) -> Result<Results, Problem> {
        let cancel = Arc::clone(&options.cancel);
        let minder = Minder { stop: &self.stop, cancel, patience, progress: Progress::default() };
        let options = Options { strays: Arc::clone(&self.strays), ..options };
        Ok(Run::start(action, options, || Ok((target, reader)))?.finish(&minder))
    }
}

impl Observer for Minder<'_> {
    fn underway(&self, items: &[Underway]) {
        self.progress.post(items);
        let shortest_standstill = items.iter().map(Underway::standstill).min();
        if self.stop.load(Relaxed) || shortest_standstill.is_some_and(|time| time >= self.patience)
        {
            self.cancel.store(true, Relaxed);
        }
    }
}
