//! The *survey*: the walks that read the old labels before a recorded run writes anything.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::Recording;
use super::file::{Shelf, Summary};
use super::links::Links;
use super::surveyor::{Aim, Notes, Surveyor, is_hosts};
use crate::error::Context;
use crate::relabel::checkpoint::{Slot, Subject};
use crate::relabel::job::Job;
use crate::relabel::passes::{Ending, check_top};
use crate::relabel::watch::Watch;
use crate::relabel::{Relabel, history, memory};
use crate::walk::{Frontier, Stopped, lock};
use crate::{Cause, Error, Interruption, Operation, Report, Result, Stage, sys, xattr};

/// The most paths to record for the top. A volume that hundreds of pods share has hundreds.
const MOST_NAMES: usize = 16;
/// How many entries are searched for a file of the host's. Either number takes some tens of
/// milliseconds.
const SEARCHED_ON_A_DISK: u64 = 16_384;
const SEARCHED_ON_A_SERVER: u64 = 128;

pub(in crate::relabel) enum Surveyed {
    /// The old labels are recorded, or need not be.
    GoOn,
    /// The run ends with this job's findings.
    Ended(Arc<Job>, Ending),
}

/// Makes sure that the old labels are recorded, if `when` calls for that.
///
/// `new_job` gives a job that writes nothing, and `slot` has the checkpoint of the labelling.
pub(in crate::relabel) fn survey(
    options: &Relabel,
    (directory, when): (&Path, Recording),
    new_job: impl Fn() -> Result<Arc<Job>>,
    slot: Option<&Slot>,
    report: &mut Report,
) -> Result<Surveyed> {
    let mut job = new_job()?;
    let (shelf, fresh) = (Shelf::new(directory, &job.top.resolved), summary(&job, when)?);
    if is_continued(options, slot, &fresh.subject) {
        let latest = shelf.latest();
        if latest.is_some() || when != Recording::Always {
            report.recorded = latest.map(|summary| summary.links.outside().into());
            return Ok(Surveyed::GoOn);
        }
    }
    let resumed = shelf.resume().filter(|(_, earlier)| earlier.subject == fresh.subject);
    let is_resumed = resumed.is_some();
    let (file, mut summary) = resumed.map_or((None, fresh), |(file, found)| (Some(file), found));
    let left = summary.left.take().filter(Frontier::is_well_formed);
    let aim = if summary.is_needed { Aim::Record } else { Aim::Search };
    let notes = Arc::new(Mutex::new(Notes::new(summary, shelf, file)));

    let mut walked = walk(options, &job, aim, &notes, left)?;
    if aim == Aim::Search && lock(&notes).summary.is_needed {
        job = new_job()?;
        walked = walk(options, &job, Aim::Record, &notes, None)?;
    }
    let is_in_one_piece = !is_resumed && walked.is_ok();
    let ending = finish(&job, &mut lock(&notes), walked, report)?;
    let counts = job.counts();
    let is_all_right = is_in_one_piece
        && job.found.as_ref() == Some(&job.wanted)
        && counts.wrong + counts.failed + counts.vanished == 0;
    Ok(match ending {
        Some(ending) => Surveyed::Ended(job, ending),
        None if is_all_right => Surveyed::Ended(job, Ending::Complete(None)),
        None => Surveyed::GoOn,
    })
}

/// Finds out what a run would change, and whether it would keep a record.
pub(in crate::relabel) fn preview(
    options: &Relabel,
    job: &Arc<Job>,
    when: Recording,
    report: &mut Report,
) -> Result<Ending> {
    let shelf = Shelf::new(Path::new(""), &job.top.resolved);
    let notes = Arc::new(Mutex::new(Notes::new(summary(job, when)?, shelf, None)));
    let walked = walk(options, job, Aim::Preview, &notes, None)?;
    let summary = &lock(&notes).summary;
    if summary.is_needed && summary.entries > 0 {
        report.recorded = Some(summary.links.outside().into());
    }
    Ok(walked.map_or_else(
        |Stopped { is_stuck, .. }| {
            Ending::Interrupted(Interruption { is_stuck, ..Interruption::default() })
        },
        |()| Ending::Complete(None),
    ))
}

/// Whether an earlier attempt has already begun to label the tree, and so has had its survey.
fn is_continued(options: &Relabel, slot: Option<&Slot>, subject: &Subject) -> bool {
    options.receipt.as_ref().is_some_and(|receipt| receipt.subject == *subject)
        || slot.and_then(Slot::load).is_some_and(|checkpoint| checkpoint.subject == *subject)
}

/// A summary that covers only the top, for a survey to start from.
fn summary(job: &Job, when: Recording) -> Result<Summary> {
    let (top, path) = (&job.top, &mut Vec::new());
    let mut buffer = Vec::new();
    let value = xattr::read_raw(top.address(path), &mut buffer);
    let value = value.context("read the label of", &top.shown)?;
    let (changes, mut links) = (job.found.as_ref() != Some(&job.wanted), Links::default());
    let times = sys::identity(top.address(path)).context("examine", &top.shown)?;
    if changes && !top.is_directory()? {
        links.meet(times, || top.shown.clone());
    }
    let is_local = top.mounts.is_local(&top.resolved);
    let names = top.names().take(MOST_NAMES).map(PathBuf::into_os_string);
    Ok(Summary {
        subject: memory::subject_of(times, top, job.found.as_ref(), &job.wanted, &job.excludes),
        names: names.map(OsStringExt::into_vec).collect(),
        top_value: value.map(Vec::from),
        began: history::latest_now(),
        entries: changes.into(),
        listed: 0,
        links,
        is_needed: when == Recording::Always
            || is_hosts(value.unwrap_or_default(), job.found.as_ref()),
        left_to_search: if is_local { SEARCHED_ON_A_DISK } else { SEARCHED_ON_A_SERVER },
        left: None,
    })
}

fn walk(
    options: &Relabel,
    job: &Arc<Job>,
    aim: Aim,
    notes: &Arc<Mutex<Notes>>,
    left: Option<Frontier>,
) -> Result<std::result::Result<(), Stopped>> {
    if left.is_none() {
        check_top(job);
    }
    // A real run is about to fix the wrong labels, so it does not report them as mismatches.
    if aim != Aim::Preview {
        lock(&job.ledger).mismatches.clear();
    }
    let surveyor = Surveyor { job: Arc::clone(job), aim, notes: Arc::clone(notes) };
    let stage = if aim == Aim::Preview { Stage::Walking } else { Stage::Recording };
    Watch::new().over(options, job, stage, left.unwrap_or_else(Frontier::whole), surveyor)
}

/// Keeps the record, or what is needed to continue it if the survey was interrupted. Returns the
/// run's ending if the labelling must not start.
fn finish(
    job: &Job,
    notes: &mut Notes,
    walked: std::result::Result<(), Stopped>,
    report: &mut Report,
) -> Result<Option<Ending>> {
    // The run could overwrite a label that cannot be read, and nothing could bring that back.
    let has_blind_spot = lock(&job.ledger).failures.iter().any(|group| {
        group.kind().operation() == Operation::Read && group.kind().cause() != Cause::Unsupported
    });
    let closed = match walked {
        _ if has_blind_spot && notes.summary.is_needed => {
            notes.shelf.discard();
            return Ok(Some(Ending::Complete(None)));
        }
        Err(Stopped { left, is_stuck })
            if notes.error.is_none() && job.control.is_interrupted() =>
        {
            notes.summary.left = Some(left);
            let can_continue = notes.close().is_ok();
            let stage = Stage::Recording;
            let stopped = Interruption { stage, can_continue, is_stuck, ..Interruption::default() };
            return Ok(Some(Ending::Interrupted(stopped)));
        }
        // The survey has halted itself, as it does on a filesystem without labels.
        Err(_) if notes.error.is_none() && notes.summary.is_needed => {
            notes.shelf.discard();
            return Ok(Some(Ending::Complete(None)));
        }
        _ if !notes.summary.is_needed || notes.summary.entries == 0 => {
            notes.shelf.discard();
            return Ok(None);
        }
        _ => notes.close(),
    };
    closed.map_err(|cause| {
        notes.shelf.discard();
        Error::not_recorded(notes.shelf.directory(), cause)
    })?;
    report.recorded = Some(notes.summary.links.outside().into());
    Ok(None)
}
