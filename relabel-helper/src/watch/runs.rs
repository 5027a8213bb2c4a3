//! The runs that `watch` makes. Each gives up on storage that has stopped answering.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use selinux_relabel::internal::{
    Action, Observer, Options, PodInfo, Problem, Reader, Request, Results, Run, StuckCalls, Target,
    Underway,
};

use crate::state::walks::WalkFile;

pub const QUICK_CHECK_LIMIT: Duration = Duration::from_secs(60);
const QUICK_CHECK_PATIENCE: Duration = Duration::from_secs(3);
/// A repair that takes longer than this makes way for other pods' repairs, and is continued later.
const REPAIR_LIMIT: Duration = Duration::from_secs(90);
const WALK_PATIENCE: Duration = Duration::from_secs(60);

/// One copy of the node, for all the jobs that start between two ticks.
pub type SharedReader = Arc<Mutex<Reader>>;

#[derive(Clone)]
pub struct Runs {
    stop: Arc<AtomicBool>,
    stuck_calls: Arc<StuckCalls>,
}

struct RunObserver<'a> {
    stop: &'a AtomicBool,
    cancel: Arc<AtomicBool>,
    walk_file: WalkFile,
}

pub fn share(reader: &Reader) -> SharedReader {
    Arc::new(Mutex::new(reader.clone()))
}

impl Runs {
    pub fn new(stop: Arc<AtomicBool>) -> Self {
        Self { stop, stuck_calls: Arc::default() }
    }

    /// `None` if the command was stopped meanwhile.
    pub fn quick_check(
        &self,
        reader: &Reader,
        pods: &[&PodInfo],
    ) -> Result<Option<Results>, Problem> {
        let target = Target::Watched(pods.iter().map(|pod| pod.id.uid.clone()).collect());
        let (deadline, patience) =
            (Some(Instant::now() + QUICK_CHECK_LIMIT), Some(QUICK_CHECK_PATIENCE));
        let options = Options { is_quick: true, deadline, patience, ..Options::default() };
        let results = self.run(Request::new(target, Action::Check), share(reader), options)?;
        Ok(if self.stop.load(Relaxed) { None } else { Some(results) })
    }

    /// A repair, or with a `max_rate` a full check.
    pub fn job(
        &self,
        request: Request,
        reader: SharedReader,
        cancel: Arc<AtomicBool>,
        max_rate: Option<NonZeroU64>,
    ) -> Result<Results, Problem> {
        let deadline = (request.action == Action::Apply).then(|| Instant::now() + REPAIR_LIMIT);
        let patience = Some(WALK_PATIENCE);
        let options = Options { max_rate, deadline, cancel, patience, ..Options::default() };
        self.run(request, reader, options)
    }

    fn run(
        &self,
        request: Request,
        reader: SharedReader,
        options: Options,
    ) -> Result<Results, Problem> {
        let cancel = Arc::clone(&options.cancel);
        let observer = RunObserver { stop: &self.stop, cancel, walk_file: WalkFile::default() };
        let options = Options { stuck_calls: Arc::clone(&self.stuck_calls), ..options };
        Ok(Run::new(request, reader, options)?.finish(&observer))
    }
}

impl Observer for RunObserver<'_> {
    fn underway(&self, items: &[Underway]) {
        self.walk_file.update(items);
        self.cancel.fetch_or(self.stop.load(Relaxed), Relaxed);
    }
}
