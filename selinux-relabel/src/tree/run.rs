//! A run, from the call to its outcome: the checks that can end it early, the wait for its tree's
//! lock, the record of the old labels, and then the [`labelling`].

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use nix::errno::Errno;

use super::checkpoint::Checkpoint;
use super::job::Job;
use super::phases::Phase;
use super::protected::ProtectedPaths;
use super::supervisor::{REPORT_EVERY, Timer};
use super::top::OpenTop;
use super::usable::Inspection;
use super::{labelling, survey};
use crate::fs::lock::{TreeLock, Wait};
use crate::fs::mount::{Mount, join};
use crate::fs::walk::{Control, Place};
use crate::{
    Activity, Label, Location, MountTable, Operation, Outcome, OutsideLinks, Relabel, Report,
    Result, Stage, Top,
};

/// Asks the caller whether to go ahead: first without links, and again if the survey finds some.
type Condition<'a> = &'a mut dyn FnMut(Option<&OutsideLinks>) -> bool;

/// What the caller has asked for, and the report that it will get.
pub(crate) struct Run<'a> {
    pub options: &'a Relabel,
    /// Only an `apply` has one.
    condition: Option<Condition<'a>>,
    started: Instant,
    pub report: Report,
}

impl Relabel {
    /// Labels a directory with everything on its mount beneath it, or a single file.
    ///
    /// If a run with the same label and patterns was interrupted, this one continues it, and then
    /// reads every label once more, in case someone has changed the finished entries in between.
    ///
    /// # Errors
    /// An error means that nothing was written: the top cannot be opened, is protected, or is a
    /// volume that must be left alone. Every other problem is in the report.
    ///
    /// A [record](Self::record_in) that cannot be written is an error too.
    pub fn apply<'a>(&self, top: impl Into<Top<'a>>) -> Result<Report> {
        self.apply_if(top, || true)
    }

    /// Like [`apply`](Self::apply), but calls `condition` once this run holds the tree's lock, and
    /// ends as [`Declined`](crate::Outcome::Declined) if it returns false.
    ///
    /// No other run can change the tree between the answer and the walk, so this is the place to
    /// check whether another pod is using the tree. The condition is not called if there will be no
    /// walk. A dry run calls it without the lock, as does a run that
    /// [could not use the lock](Report::lock_failure).
    ///
    /// # Errors
    /// As for [`apply`](Self::apply).
    pub fn apply_if<'a>(
        &self,
        top: impl Into<Top<'a>>,
        mut condition: impl FnMut() -> bool,
    ) -> Result<Report> {
        self.apply_if_links(top, |links| links.is_some() || condition())
    }

    /// Like [`apply_if`](Self::apply_if), where `condition` is called with `None`. A
    /// [recorded](Self::record_in) run calls it once more, still before it writes anything, if
    /// files that it would change have hard links outside the tree.
    pub(crate) fn apply_if_links<'a>(
        &self,
        top: impl Into<Top<'a>>,
        mut condition: impl FnMut(Option<&OutsideLinks>) -> bool,
    ) -> Result<Report> {
        Run::new(&self.starting_now(), Some(&mut condition)).carry_out(top.into())
    }

    /// Compares every entry's type and level with the label's, and changes nothing.
    ///
    /// # Errors
    /// As for [`apply`](Self::apply).
    pub fn check<'a>(&self, top: impl Into<Top<'a>>) -> Result<Report> {
        Run::new(&self.starting_now(), None).carry_out(top.into())
    }

    /// Like [`check`](Self::check), but lists no directory, so it is quick on a tree of any size.
    ///
    /// A directory with the right label ends as [`NotChecked`](crate::Outcome::NotChecked). A
    /// directory with another label ends as [`Wrong`](crate::Outcome::Wrong), with one wrong entry.
    ///
    /// # Errors
    /// As for [`apply`](Self::apply).
    pub fn check_top<'a>(&self, top: impl Into<Top<'a>>) -> Result<Report> {
        Self { stays_at_the_top: true, ..self.clone() }.check(top)
    }
}

impl<'a> Run<'a> {
    pub fn new(options: &'a Relabel, condition: Option<Condition<'a>>) -> Self {
        let report = Report::new(Path::new(""), &options.label, Outcome::Failed);
        Self { options, condition, started: Instant::now(), report }
    }

    fn carry_out(mut self, top: Top<'_>) -> Result<Report> {
        let (options, mounts) = (self.options, self.options.fresh_mounts()?);
        let volume = if options.allows_protected { None } else { top.volume_at_its_path(&mounts) };
        let top = volume.as_ref().map_or(top, Top::from);
        self.report.top = top.resolved_path()?.unwrap_or(Path::new("")).into();
        let outcome = match &options.need {
            Some(need) => Inspection::new(need, top, mounts)?.decide(&mut self)?,
            None => self.on_tree(top, mounts)?,
        };
        Ok(self.end(outcome))
    }

    pub fn end(self, outcome: Outcome) -> Report {
        let report = Report { outcome, elapsed: self.started.elapsed(), ..self.report };
        tracing::debug!(top = ?report.top, %outcome, counts = ?report.counts, "ended");
        report
    }

    pub fn applies(&self) -> bool {
        self.condition.is_some()
    }

    pub fn is_accepted(&mut self, links: Option<&OutsideLinks>) -> bool {
        self.condition.as_mut().is_none_or(|accepts| accepts(links))
    }

    /// Makes every check that can end a run before its walk, cheapest first, and then the walk.
    pub fn on_tree(&mut self, top: Top<'_>, mounts: Arc<MountTable>) -> Result<Outcome> {
        let options = self.options;
        let guard = |path: &Path, location: Option<Location>, mounts: &MountTable| {
            if options.allows_protected || top.is_kubelets_own() {
                return Ok(());
            }
            ProtectedPaths::of_host(&options.kubelet_root, &options.more_protected, mounts)
                .refuse(path, location.as_ref())
        };
        if let Some(path) = top.resolved_path()?
            && let Some(outcome) =
                mounts.serving(path).and_then(|mount| self.settled_by(mount, &mounts))
        {
            return guard(path, mounts.locate(path), &mounts).map(|()| outcome);
        }
        let mut top = top.open(mounts)?;
        let _span = tracing::debug_span!("relabel", top = ?top.shown).entered();
        self.report.top.clone_from(&top.shown);

        if let Some(outcome) = self.settled_by_top(&top)? {
            return Ok(outcome);
        }
        guard(&top.resolved, top.location(), &top.mounts)?;
        if let Some(outcome) = top.mount().and_then(|mount| self.settled_by(mount, &top.mounts)) {
            return Ok(outcome);
        }

        let excludes = options.excludes.for_tree(&top)?;
        let control = options.control(options.max_rate);
        let would_write = self.applies() && !top.mount().is_some_and(|mount| mount.read_only);
        let writes = would_write && !options.is_dry_run;
        let Wait { lock, has_waited, has_seen_advance } =
            if writes { self.wait_for_the_lock(&top, &control)? } else { Wait::default() };
        // The run that went first may have done the work.
        if has_waited && let Some(outcome) = self.settled_by_top(&top)? {
            return Ok(outcome);
        }
        if control.must_stop() {
            self.report.interruption.stage =
                if has_waited { Stage::Waiting } else { Stage::Walking };
            self.report.interruption.can_continue = writes;
            self.report.interruption.has_advanced = has_seen_advance;
            return Ok(Outcome::stopped_by(&control));
        }
        // The wait for the lock may have been long.
        if !top.mounts.is_fresh() {
            top.mounts = Arc::new(MountTable::read()?);
        }
        let found = match top.label() {
            Err(Errno::EOPNOTSUPP) => return Ok(Outcome::Unsupported),
            found => found,
        };
        let stays_at_the_top = options.stays_at_the_top && !writes && top.is_directory()?;
        if would_write && !self.is_accepted(None) {
            return Ok(Outcome::Declined);
        }

        let top_label = found.clone().ok().flatten();
        let was_right = top_label.as_ref() == Some(&options.label);
        let job =
            Job::new(options, top, top_label, excludes, writes && found.is_ok(), control, lock);
        let outcome = match found {
            // If the top's label cannot be read, nothing is written.
            Err(errno) => {
                job.failed(Operation::Read, errno, Place::TOP);
                job.conclude(None, &mut self.report)
            }
            Ok(_) if writes => self.label(&job)?,
            Ok(_) if stays_at_the_top => labelling::check_top(self, &job),
            Ok(_) if would_write => survey::preview(self, &job)?,
            Ok(_) => labelling::check(self, &job)?,
        };
        self.report.interruption.has_advanced |= has_seen_advance && !was_right;
        Ok(match outcome {
            Outcome::AlreadyRight if stays_at_the_top => Outcome::NotChecked,
            Outcome::Wrong if self.applies() && !would_write => Outcome::ReadOnly,
            outcome => outcome,
        })
    }

    /// Records the old labels, if that is wanted, and then writes the new ones.
    fn label(&mut self, job: &Arc<Job>) -> Result<Outcome> {
        let options = self.options;
        // Only the run that has the lock may keep a checkpoint.
        let mut checkpoint = job.lock.is_some().then_some(Checkpoint::file(options, &job.top)?);
        if let Some(directory) = &options.records {
            // The rate limit is there to spare a file server. On a local disk the record is made
            // without it, since a long wait for the first write would puzzle the operator.
            let rate =
                if job.top.mounts.is_local(&job.top.resolved) { None } else { options.max_rate };
            let (top, control) = (job.top.try_clone()?, options.control(rate));
            let (found, excludes) = (job.found.clone(), job.excludes.clone());
            let reading = Job::new(options, top, found, excludes, false, control, None);
            let recorded = match survey::record(self, directory, &reading, checkpoint.as_ref())? {
                ControlFlow::Break(outcome) => return Ok(outcome),
                ControlFlow::Continue(recorded) => recorded,
            };
            // A checkpoint would let the next attempt take a record with gaps for whole.
            if !recorded.gaps.is_empty()
                && let Some(checkpoint) = checkpoint.take()
            {
                checkpoint.clear();
            }
            _ = job.recorded.set(recorded);
        }
        labelling::apply(self, job, checkpoint)
    }

    pub fn wait_for_the_lock(&mut self, top: &OpenTop, control: &Control) -> Result<Wait> {
        let mut timer = Timer::every(REPORT_EVERY);
        let tick = || {
            if timer.is_due() {
                self.options.tell(Activity { stage: Stage::Waiting, ..Activity::default() });
            }
        };
        let directory = self.options.state_directory();
        // Without the lock the run goes on, and reports why: a full /run must not keep pods from
        // starting.
        let wait = TreeLock::take(&directory, &top.lock_key()?, control, tick);
        self.report.lock_failure = wait.as_ref().err().map(ToString::to_string);
        Ok(wait.unwrap_or_default())
    }

    /// The outcome on a mount whose files cannot be labelled one by one. `None` for any other.
    fn settled_by(&mut self, mount: &Mount, mounts: &MountTable) -> Option<Outcome> {
        self.report.mount_context = mount.context.as_deref().cloned();
        let wanted = &self.options.label;
        match &mount.context {
            Some(context) if context.is_equivalent(wanted) => Some(Outcome::FixedByMount),
            Some(_) => Some(Outcome::WrongMountContext),
            None => (!mounts.holds_labels(mount)).then_some(Outcome::Unsupported),
        }
    }

    /// The outcome if the top has the label and may be trusted. `None` if the tree must be walked.
    fn settled_by_top(&mut self, top: &OpenTop) -> Result<Option<Outcome>> {
        let Relabel { trusts_top, label, .. } = self.options;
        if !trusts_top || !top.label().is_ok_and(|found| found.as_ref() == Some(label)) {
            return Ok(None);
        }

        let is_directory = top.is_directory()?;
        if is_directory && may_be_unfinished(self.options, top)? {
            return Ok(None);
        }
        self.report.counts.already_right = 1;
        Ok(Some(if is_directory { Outcome::NotChecked } else { Outcome::AlreadyRight }))
    }
}

/// Whether a run may have labelled `top`, but not yet all beneath it. That can be so inside a
/// larger tree that is unfinished, and while a run looks for late entries [after its
/// top](Phase::AfterTop).
///
/// Ask after reading the top's label, since a run marks its own top before it writes any other.
fn may_be_unfinished(options: &Relabel, top: &OpenTop) -> Result<bool> {
    let is_after_top = Checkpoint::load(&Checkpoint::file(options, top)?).is_some_and(|found| {
        found.subject.wanted == options.label.to_string() && found.phases.phase == Phase::AfterTop
    });
    Ok(is_after_top
        || top.location().is_some_and(|at| top.mounts.is_marked_above(&at, &options.label)))
}

impl MountTable {
    /// Whether a directory above `location`, in its filesystem, has the
    /// [mark](Label::is_unfinished) of an unfinished relabel or cannot be asked.
    ///
    /// A walk labels a directory before its contents, so beneath a mark no directory's label tells
    /// anything of what it holds. A subPath's own mount does not show those directories, so they
    /// are read through the mount that shows the most of the filesystem.
    pub(crate) fn is_marked_above(&self, location: &Location, wanted: &Label) -> bool {
        let through = |mount: &Mount| {
            let inside = location.path.strip_prefix(&mount.root).ok()?;
            let path = join(&mount.point, inside);
            let leads_there = self.locate(&path).as_ref() == Some(location);
            (leads_there && self.holds_labels(mount)).then(|| (path, inside.iter().count()))
        };
        let may_be_marked = |directory: &Path| match Label::of_path(directory) {
            Ok(label) => label.is_some_and(|label| label.is_marked_for(wanted)),
            Err(error) => error.errno() != Some(libc::EOPNOTSUPP),
        };
        (self.showing(location).find_map(through))
            .is_some_and(|(path, depth)| path.ancestors().skip(1).take(depth).any(may_be_marked))
    }
}
