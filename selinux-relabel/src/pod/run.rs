//! Makes a plan and carries it out.

use std::fmt;
use std::sync::Arc;

use super::runner::{Runner, Template};
use super::scheduler::Scheduler;
use super::{Observer, Options, Results, Row, RowResult, watchdog};
use crate::node::Holders;
use crate::plan::{self, Action, Problem, Request, Sharing};

/// A run over many trees that has made its plan.
///
/// It takes small volumes first, and for each one its lock. It then refreshes the [`Holders`], asks
/// the neighbour rule, and walks the tree only if no neighbour objects. A tree that hangs holds up no
/// other, and does not keep the run from ending.
pub struct Run<H> {
    scheduler: Scheduler<H>,
    is_recorded: bool,
}

impl<H: Holders> Run<H> {
    /// Makes the plan, or fails if the request as a whole is unfit. Nothing is written yet.
    pub fn new(request: Request, holders: H, options: Options) -> Result<Self, Problem> {
        watchdog::attempt(|| Self::plan(request, holders, options, None))
            .map_err(Problem::Panicked)?
    }

    pub(super) fn plan(
        request: Request,
        holders: H,
        mut options: Options,
        template: Option<Template>,
    ) -> Result<Self, Problem> {
        let snapshot = &*holders.current();
        let items = plan::plan(snapshot, &request)?;
        options.record_in.take_if(|_| !plan::is_recorded(&items, request.action, snapshot));
        let is_recorded = options.record_in.is_some();
        let row = |item| Row::before_the_run(item, options.is_dry_run, snapshot);
        let mut rows: Vec<_> = items.into_iter().map(row).collect();
        // A hook cannot tell who shares a volume, since it has not read the other pods.
        if options.is_quick && request.action == Action::Check && request.starting().is_none() {
            let sharing = Sharing::of(snapshot);
            for row in &mut rows {
                row.shared_by = sharing.levels_of(&row.item);
            }
        }
        let runner = Runner::new(request, holders, options, template);
        Ok(Self { scheduler: Scheduler::new(runner, rows, &snapshot.mounts), is_recorded })
    }

    /// Carries the plan out on this thread, which a tree on dead storage blocks.
    pub(super) fn finish_here(self) -> Results {
        self.scheduler.drive();
        conclude(&self.scheduler, self.is_recorded)
    }
}

impl<H: Holders + Send + 'static> Run<H> {
    /// Carries the plan out. It returns when all is done, or shortly after the run must stop.
    pub fn finish(self, observer: &impl Observer) -> Results {
        let scheduler = Arc::new(self.scheduler);
        scheduler.supervise(observer);
        observer.underway(&[]);
        conclude(&scheduler, self.is_recorded)
    }
}

fn conclude(scheduler: &Scheduler<impl Holders>, is_recorded: bool) -> Results {
    let Runner { request, finished, .. } = &scheduler.runner;
    let mut results = Results::new(request.action, scheduler.take_rows());
    (results.starting, results.is_recorded) = (request.starting().cloned(), is_recorded);
    let is_unfinished = results.stopped().any(|row| !row.has_hung());
    let set_back = finished.save(is_unfinished);
    let not_reached = results.rows.iter().filter(|row| matches!(row.result, RowResult::NotReached));
    // A tree that goes later helps only if there is another to go before it.
    results.will_change_order = set_back > 0 && set_back + not_reached.count() > 1;
    results
}

impl<H> fmt::Debug for Run<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}
