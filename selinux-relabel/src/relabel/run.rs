//! The start of a run: refusing protected paths, ending early where the mount or the top's label
//! settles the outcome, and waiting for the run's turn, which is the lock on its tree.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::stat::{major, minor};

use super::checkpoint::Slot;
use super::course::Phase;
use super::job::Job;
use super::labelling::{self, Ground};
use super::passes::{self, Ending};
use super::top::OpenTop;
use super::watch::Timer;
use super::{OutsideLinks, Relabel, Top, as_it_is};
use crate::lock::{self, Tree, Turn, Wait};
use crate::mount::Mount;
use crate::protected::ProtectedPaths;
use crate::walk::{Control, Place, lock};
use crate::{
    Activity, Cause, Counts, Interruption, Location, MountTable, Operation, Outcome, Report,
    Result, Stage,
};

pub(super) enum Intent<'a> {
    Check,
    CheckTop,
    Apply(Accepts<'a>),
}

/// Asks the caller whether to go ahead: first without links, and again if the survey finds some.
pub(super) type Accepts<'a> = &'a mut dyn FnMut(Option<&OutsideLinks>) -> bool;

pub(super) fn run(options: &Relabel, top: Top<'_>, intent: Intent<'_>) -> Result<Report> {
    let path = top.resolved_path()?.unwrap_or(Path::new(""));
    let options = &options.starting_now();
    reported(options, path, |mounts, report| match &options.need {
        Some(need) => as_it_is::decide(options, need, top, intent, &mounts, report),
        None => decide(options, top, intent, mounts, report),
    })
}

/// Has `work` fill in a report, and adds its outcome and time.
pub(super) fn reported(
    options: &Relabel,
    top: &Path,
    work: impl FnOnce(Arc<MountTable>, &mut Report) -> Result<Outcome>,
) -> Result<Report> {
    let started = Instant::now();
    let mounts = options.fresh_mounts()?;
    let mut report = Report {
        top: top.into(),
        label: options.label.clone(),
        outcome: Outcome::Failed,
        counts: Counts::default(),
        nested_mounts: Vec::new(),
        failures: Vec::new(),
        mismatches: Vec::new(),
        mount_context: None,
        found: None,
        lock_failure: None,
        possibly_missed: 0,
        recorded: None,
        interruption: Interruption::default(),
        elapsed: Duration::ZERO,
    };
    report.outcome = work(mounts, &mut report)?;
    report.elapsed = started.elapsed();
    tracing::debug!(top = ?report.top, outcome = %report.outcome, counts = ?report.counts, "ended");
    Ok(report)
}

/// Makes every check that can end a run before its walk, cheapest first, and then does the walk.
pub(super) fn decide(
    options: &Relabel,
    top: Top<'_>,
    intent: Intent<'_>,
    mounts: Arc<MountTable>,
    report: &mut Report,
) -> Result<Outcome> {
    let is_guarded = !options.allows_protected && !top.is_kubelets_own();
    let guard = |path: &Path, location: Option<Location>, mounts: &MountTable| {
        let protected = is_guarded.then(|| {
            ProtectedPaths::of_host(&options.kubelet_root, &options.more_protected, mounts)
        });
        protected.map_or(Ok(()), |protected| protected.refuse(path, location.as_ref()))
    };
    if let Some(path) = top.resolved_path()?
        && let Some(outcome) =
            mounts.serving(path).and_then(|mount| settled_by(mount, &mounts, report))
    {
        return guard(path, mounts.locate(path), &mounts).map(|()| outcome);
    }
    let mut top = top.open(mounts)?;
    let _span = tracing::debug_span!("relabel", top = ?top.shown).entered();
    report.top.clone_from(&top.shown);

    if let Some(outcome) = settled_by_top(options, &top, report)? {
        return Ok(outcome);
    }
    guard(&top.resolved, top.location(), &top.mounts)?;
    if let Some(outcome) = top.mount().and_then(|mount| settled_by(mount, &top.mounts, report)) {
        return Ok(outcome);
    }

    let excludes = options.excludes.for_tree(|| top.names(), &top.mounts)?;
    let control = options.control(options.max_rate);
    let applies = matches!(intent, Intent::Apply(_));
    let would_write = applies && !top.mount().is_some_and(|mount| mount.read_only);
    let writes = would_write && !options.is_dry_run;
    let Wait { turn, has_waited, has_seen_advance } =
        if writes { take_turn(options, &top, &control, report)? } else { Wait::default() };
    // The run that went first may have done the work.
    if has_waited && let Some(outcome) = settled_by_top(options, &top, report)? {
        return Ok(outcome);
    }
    if control.must_stop() {
        report.interruption.stage = if has_waited { Stage::Waiting } else { Stage::Walking };
        report.interruption.can_continue = writes;
        report.interruption.has_advanced = has_seen_advance;
        return Ok(stop_reason(&control));
    }
    // The wait for a turn may have been long.
    if !top.mounts.is_fresh() {
        top.mounts = Arc::new(MountTable::read()?);
    }
    let found = match top.label() {
        Err(Errno::EOPNOTSUPP) => return Ok(Outcome::Unsupported),
        found => found,
    };
    let stays_at_the_top = matches!(intent, Intent::CheckTop) && top.is_directory()?;
    let accepts: Accepts<'_> = match intent {
        Intent::Apply(accepts) => accepts,
        Intent::Check | Intent::CheckTop => &mut |_| true,
    };
    if would_write && !accepts(None) {
        return Ok(Outcome::Declined);
    }

    let directory = lock::directory(options.lock_directory.as_deref());
    let slot = turn.is_some().then_some(Slot::new(&directory, &tree(&top)?));
    let was_right = found.as_ref().is_ok_and(|found| found.as_ref() == Some(&options.label));
    let ground = Ground { top, excludes, slot };
    let outcome = match found {
        Ok(found) if writes => {
            labelling::label(options, ground, found, (control, turn), accepts, report)?
        }
        found => {
            let Ground { top, excludes, .. } = ground;
            let job = Job::new(
                options,
                top,
                found.clone().ok().flatten(),
                excludes,
                false,
                control,
                turn,
            );
            let ending = match found {
                Ok(_) if would_write => passes::dry_run(options, &job, accepts, report)?,
                Ok(_) if stays_at_the_top => passes::check_top(&job),
                Ok(_) => passes::check(options, &job, applies)?,
                // Without the old label there is no telling which mark would be harmless.
                Err(errno) => {
                    job.failed(Operation::Read, errno, Place::TOP);
                    Ending::Complete
                }
            };
            end(&job, applies && !would_write, ending, report)
        }
    };
    report.interruption.has_advanced |= has_seen_advance && !was_right;
    let is_unchecked = outcome == Outcome::AlreadyRight && stays_at_the_top;
    Ok(if is_unchecked { Outcome::NotChecked } else { outcome })
}

pub(super) fn end(job: &Job, is_read_only: bool, ending: Ending, report: &mut Report) -> Outcome {
    let is_complete = matches!(ending, Ending::Complete);
    match ending {
        Ending::Complete => {}
        Ending::Interrupted(interruption) => report.interruption = interruption,
        Ending::Declined => return Outcome::Declined,
    }
    conclude(job, is_read_only, is_complete, report)
}

/// Copies the job's findings into the report, and chooses the outcome.
///
/// `is_read_only` says that wrong labels were to be changed, but the mount forbids it.
pub(super) fn conclude(
    job: &Job,
    is_read_only: bool,
    is_complete: bool,
    report: &mut Report,
) -> Outcome {
    let ledger = lock(&job.ledger).clone();
    let Counts { changed, already_right, wrong, failed, .. } = ledger.counts;
    report.counts = ledger.counts;
    report.possibly_missed = ledger.possibly_missed;
    report.failures = ledger.failures;
    report.mismatches = ledger.mismatches;
    report.nested_mounts = ledger.nested_mounts.into_iter().collect();

    let only_refusals =
        report.failures.iter().all(|group| group.kind().cause() == Cause::Unsupported);
    if failed > 0 && only_refusals && changed + already_right == 0 {
        Outcome::Unsupported
    } else if !is_complete && (failed == 0 || job.control.is_interrupted()) {
        stop_reason(&job.control)
    } else if failed > 0 {
        Outcome::Failed
    } else if wrong > 0 {
        if is_read_only { Outcome::ReadOnly } else { Outcome::Wrong }
    } else if changed > 0 {
        Outcome::Labelled
    } else {
        Outcome::AlreadyRight
    }
}

/// The outcome on a mount whose files cannot be labelled one by one. `None` for any other mount.
fn settled_by(mount: &Mount, mounts: &MountTable, report: &mut Report) -> Option<Outcome> {
    report.mount_context = mount.context.as_deref().cloned();
    match &mount.context {
        Some(context) if context.is_equivalent(&report.label) => Some(Outcome::FixedByMount),
        Some(_) => Some(Outcome::WrongMountContext),
        None => (!mounts.holds_labels(mount)).then_some(Outcome::Unsupported),
    }
}

/// The outcome if the top has the label and may be trusted. `None` if the tree must be walked.
fn settled_by_top(
    options: &Relabel,
    top: &OpenTop,
    report: &mut Report,
) -> Result<Option<Outcome>> {
    if !options.trusts_top || !top.label().is_ok_and(|found| found.as_ref() == Some(&options.label))
    {
        return Ok(None);
    }

    let is_directory = top.is_directory()?;
    if is_directory && may_be_unfinished(options, top)? {
        return Ok(None);
    }
    report.counts.already_right = 1;
    Ok(Some(if is_directory { Outcome::NotChecked } else { Outcome::AlreadyRight }))
}

/// Whether a run may have labelled `top`, but not yet all beneath it. That can be so inside a
/// larger tree that is unfinished, and during a run's [last look](Phase::LastLook).
///
/// Ask after reading the top's label, since a run marks its own top before it writes any other.
fn may_be_unfinished(options: &Relabel, top: &OpenTop) -> Result<bool> {
    let directory = lock::directory(options.lock_directory.as_deref());
    let is_in_last_look = Slot::new(&directory, &tree(top)?).load().is_some_and(|found| {
        found.subject.wanted == options.label.to_string() && found.course.phase == Phase::LastLook
    });
    Ok(is_in_last_look || top.location().is_some_and(|at| top.mounts.is_marked_above(&at)))
}

pub(super) fn take_turn(
    options: &Relabel,
    top: &OpenTop,
    control: &Control,
    report: &mut Report,
) -> Result<Wait> {
    let mut timer = Timer::for_reports();
    let tick = || {
        if let Some(tell) = options.activity.as_ref().filter(|_| timer.is_due()) {
            tell(Activity { stage: Stage::Waiting, ..Activity::default() });
        }
    };
    let directory = lock::directory(options.lock_directory.as_deref());
    // Without the lock the run goes on, and reports why: a full /run must not keep pods from
    // starting.
    Ok(Turn::take(&directory, &tree(top)?, control, tick).unwrap_or_else(|error| {
        report.lock_failure = Some(error.to_string());
        Wait::default()
    }))
}

pub(super) fn tree(top: &OpenTop) -> Result<Tree> {
    if let Some(Location { device, path, .. }) = top.location() {
        return Ok(Tree { device, path });
    }
    let stat = top.stat()?;
    let part = |number| u32::try_from(number).unwrap_or_default();
    let device = (part(major(stat.st_dev)), part(minor(stat.st_dev)));
    Ok(Tree { device, path: format!("/{}", stat.st_ino).into() })
}

pub(super) fn stop_reason(control: &Control) -> Outcome {
    if control.is_cancelled() { Outcome::Cancelled } else { Outcome::TimedOut }
}
