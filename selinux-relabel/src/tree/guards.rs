//! The start of a run: refusing protected paths, ending early where the mount or the top's label
//! settles the outcome, and waiting for the run's turn, which is the lock on its tree.

use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;

use super::checkpoint::Checkpoint;
use super::ending::{Ending, end, stop_reason};
use super::job::Job;
use super::phases::Phase;
use super::protected::ProtectedPaths;
use super::relabel::Accepts;
use super::top::OpenTop;
use super::turn::take_turn;
use super::{labelling, passes};
use crate::fs::lock::Wait;
use crate::fs::mount::Mount;
use crate::fs::walk::Place;
use crate::{Location, MountTable, Operation, Outcome, Relabel, Report, Result, Stage, Top};

pub(super) enum Intent<'a> {
    Check,
    Apply(Accepts<'a>),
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
    let stays_at_the_top = options.stays_at_the_top && !writes && top.is_directory()?;
    let accepts: Accepts<'_> = match intent {
        Intent::Apply(accepts) => accepts,
        Intent::Check => &mut |_| true,
    };
    if would_write && !accepts(None) {
        return Ok(Outcome::Declined);
    }

    let top_label = found.clone().ok().flatten();
    let was_right = top_label.as_ref() == Some(&options.label);
    let job = Job::new(options, top, top_label, excludes, writes && found.is_ok(), control, turn);
    let outcome = if job.writes {
        labelling::label(options, &job, accepts, report)?
    } else {
        let ending = match found {
            Ok(_) if stays_at_the_top => passes::check_top(options, &job),
            Ok(_) if would_write => passes::dry_run(options, &job, accepts, report)?,
            Ok(_) => passes::check(options, &job, applies)?,
            // Without the old label there is no telling which mark would be harmless.
            Err(errno) => {
                job.failed(Operation::Read, errno, Place::TOP);
                Ending::Complete
            }
        };
        end(&job, applies && !would_write, ending, report)
    };
    report.interruption.has_advanced |= has_seen_advance && !was_right;
    let is_unchecked = outcome == Outcome::AlreadyRight && stays_at_the_top;
    Ok(if is_unchecked { Outcome::NotChecked } else { outcome })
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
/// larger tree that is unfinished, and while a run looks for late entries [after its top](Phase::AfterTop).
///
/// Ask after reading the top's label, since a run marks its own top before it writes any other.
fn may_be_unfinished(options: &Relabel, top: &OpenTop) -> Result<bool> {
    let is_after_top = Checkpoint::load(&Checkpoint::file(options, top)?).is_some_and(|found| {
        found.subject.wanted == options.label.to_string() && found.phases.phase == Phase::AfterTop
    });
    Ok(is_after_top
        || top.location().is_some_and(|at| top.mounts.is_marked_above(&at, &options.label)))
}
