//! Makes a plan and carries it out.

use std::sync::Arc;

use super::runner::Runner;
use super::scheduler::Scheduler;
use super::{Observer, Options, Results, Row, RowResult, watchdog};
use crate::node::Holders;
use crate::plan::{self, Action, Problem, Request, Sharing};

/// A run over many trees that has made its plan.
///
/// It takes small volumes first, and for each one its lock. It then refreshes the [`Holders`], asks
/// the neighbour rule, and walks the tree only if no neighbour objects. A tree that hangs holds up
/// no other, and does not keep the run from ending.
#[expect(missing_debug_implementations, reason = "it is only ever finished")]
pub struct Run<H>(pub(super) Scheduler<H>);

impl<H: Holders> Run<H> {
    /// Makes the plan, or fails if the request as a whole is unfit. Nothing is written yet.
    pub fn new(request: Request, holders: H, options: Options) -> Result<Self, Problem> {
        watchdog::attempt(|| Self::plan(request, holders, options)).map_err(Problem::Panicked)?
    }

    fn plan(request: Request, holders: H, mut options: Options) -> Result<Self, Problem> {
        let snapshot = &*holders.current();
        let items = plan::plan(snapshot, &request)?;
        if !plan::is_recorded(&items, request.action, snapshot) {
            options.record_in = None;
        }
        let row = |item| Row::before_the_run(item, options.is_dry_run, snapshot);
        let mut rows: Vec<_> = items.into_iter().map(row).collect();
        // A hook cannot tell who shares a volume, since it has not read the other pods.
        if request.action == Action::Check && request.starting().is_none() {
            let sharing = Sharing::of(snapshot);
            for row in &mut rows {
                row.shared_by = sharing.levels_of(&row.item);
            }
        }
        Ok(Self(Scheduler::new(Runner::new(request, holders, options), rows, &snapshot.mounts)))
    }

    /// Carries the plan out on this thread, which a tree on dead storage blocks.
    pub(super) fn finish_here(self) -> Results {
        self.0.drive();
        conclude(&self.0)
    }
}

impl<H: Holders + Send + 'static> Run<H> {
    /// Carries the plan out. It returns when all is done, or shortly after the run must stop.
    pub fn finish(self, observer: &impl Observer) -> Results {
        let scheduler = Arc::new(self.0);
        scheduler.supervise(observer);
        observer.underway(&[]);
        conclude(&scheduler)
    }
}

fn conclude(scheduler: &Scheduler<impl Holders>) -> Results {
    let Runner { request, options, finished, .. } = &scheduler.runner;
    let mut results = Results::new(request.action, scheduler.take_rows());
    results.starting = request.starting().cloned();
    results.is_recorded = options.record_in.is_some();
    let is_unfinished = results.stopped().any(|row| !row.has_hung());
    let set_back = finished.save(is_unfinished);
    let not_reached = results.rows.iter().filter(|row| matches!(row.result, RowResult::NotReached));
    // Moving a tree to the back helps only if another tree is waiting.
    results.will_change_order = set_back > 0 && set_back + not_reached.count() > 1;
    results
}
