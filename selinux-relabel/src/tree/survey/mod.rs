//! The *survey*: the walk that reads the old labels before a recorded run writes anything.

mod surveyor;

use std::mem;
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use self::surveyor::{Notes, Surveyor, foresee_failure};
use super::checkpoint::{Checkpoint, RunIdentity};
use super::job::{Entry, Job};
use super::phases::TopWas;
use super::record::{Gaps, LateRecord, Links, RecordPaths, Recorded, Summary};
use super::run::Run;
use super::supervisor::Walks;
use crate::error::Context;
use crate::fs::cache_file::CacheFile;
use crate::fs::mutex::locked;
use crate::fs::walk::{Place, Stopped, WorkLeft};
use crate::fs::{clock, xattr};
use crate::{Error, Interruption, Outcome, Relabel, Result, Stage};

/// The most paths to record for the top. A volume that hundreds of pods share has hundreds.
const MOST_NAMES: usize = 16;

/// Makes sure that the old labels are recorded in `directory`, or else ends the run.
///
/// `job` writes nothing, and `saved` has the checkpoint of the labelling.
pub(crate) fn record(
    run: &mut Run<'_>,
    directory: &Path,
    job: &Arc<Job>,
    saved: Option<&CacheFile>,
) -> Result<ControlFlow<Outcome, Recorded>> {
    let (paths, fresh) = (RecordPaths::new(directory, &job.top.resolved), summary(job)?);
    if is_continued(run.options, saved, &fresh.subject)
        && let Some((path, summary)) = paths.latest()
    {
        run.report.recorded = Some(summary.links.outside().into());
        let late = LateRecord::new(path, summary.since(), false);
        let (surveyed, gaps) = (paths.directories(summary.began), Gaps::new());
        return Ok(Continue(Recorded { late, surveyed, gaps, found_all_right: false }));
    }
    let resumed = paths.resume().filter(|(_, earlier)| earlier.subject == fresh.subject);
    let is_in_one_piece = resumed.is_none();
    let (file, summary) = resumed.map_or((None, fresh), |(file, found)| (Some(file), found));
    let notes = Arc::new(Mutex::new(Notes::new(summary, paths, file)));
    let walked = walk(run, job, &notes)?;

    let (notes, counts) = (&mut *locked(&notes), job.counts());
    let is_all_right = is_in_one_piece
        && job.found.as_ref() == Some(&job.wanted)
        && counts.wrong + counts.vanished == 0;
    let outcome = match walked {
        _ if notes.error.is_some() => None,
        // A record that is continued would not know what has failed.
        Err(Stopped { left, is_stuck }) if counts.failed == 0 && job.control.is_interrupted() => {
            notes.summary.left = Some(left);
            let (stage, can_continue) = (Stage::Recording, notes.close().is_ok());
            let stopped = Interruption { stage, can_continue, is_stuck, ..Interruption::default() };
            return Ok(Break(job.conclude(Some(stopped), &mut run.report)));
        }
        Err(_) => Some(job.conclude(None, &mut run.report)),
        Ok(()) if is_all_right || notes.gaps.is_none() => Some(job.conclude(None, &mut run.report)),
        Ok(()) => decline_links(run, job, &notes.summary),
    };
    if let Some(outcome) = outcome {
        notes.paths.discard();
        return Ok(Break(outcome));
    }
    let path = notes.close().map_err(|cause| {
        notes.paths.discard();
        Error::not_recorded(directory, cause)
    })?;
    let is_quiet = is_in_one_piece && run.options.max_rate.is_none();
    run.report.recorded = Some(notes.summary.links.outside().into());

    Ok(Continue(Recorded {
        found_all_right: notes.summary.entries + counts.failed + counts.vanished == 0,
        late: LateRecord::new(path, notes.summary.since(), is_quiet),
        surveyed: mem::take(&mut notes.directories),
        gaps: notes.gaps.take().unwrap_or_default(),
    }))
}

/// A dry run: counts what a run would change as wrong, and foresees what would fail.
pub(crate) fn preview(run: &mut Run<'_>, job: &Arc<Job>) -> Result<Outcome> {
    let records = run.options.records.as_deref();
    let paths = RecordPaths::new(records.unwrap_or(Path::new("")), &job.top.resolved);
    let notes = Arc::new(Mutex::new(Notes::new(summary(job)?, paths, None)));
    let walked = walk(run, job, &notes)?;
    if job.top_was() == TopWas::OfAnotherUser {
        let counts = &mut locked(&job.totals).counts;
        counts.already_right = counts.already_right.saturating_sub(1);
        counts.wrong += 1;
    }
    if let Err(Stopped { is_stuck, .. }) = walked {
        let stopped = Interruption { is_stuck, ..Interruption::default() };
        return Ok(job.conclude(Some(stopped), &mut run.report));
    }
    let Notes { summary, paths, bytes, changes_a_directory, .. } = &*locked(&notes);
    // A right top is written too, if it needs a mark.
    if job.found.as_ref() != Some(&job.wanted) || *changes_a_directory {
        let path = &mut Vec::new();
        let top = Entry { address: job.top.address(path), place: Place::TOP };
        foresee_failure(job, job.top.identity()?, top, job.found.as_ref());
    }

    if records.is_some() && summary.entries > 0 {
        if let Some(outcome) = decline_links(run, job, summary) {
            return Ok(outcome);
        }
        paths.check_room(*bytes).map_err(|cause| Error::not_recorded(&paths.directory, cause))?;
        run.report.recorded = Some(summary.links.outside().into());
    }
    Ok(job.conclude(None, &mut run.report))
}

/// The run's outcome if it must not change the files that have hard links outside the tree.
fn decline_links(run: &mut Run<'_>, job: &Job, summary: &Summary) -> Option<Outcome> {
    let links = summary.links.outside();
    if (links.files == 0 && !links.is_incomplete) || run.is_accepted(Some(&links)) {
        return None;
    }
    // The caller's search for the other names may have been cut short.
    let stopped = Interruption { stage: Stage::Recording, ..Interruption::default() };
    Some(if job.control.is_interrupted() {
        job.conclude(Some(stopped), &mut run.report)
    } else {
        Outcome::Declined
    })
}

/// Whether an earlier attempt has already begun to label the tree, and so has had its survey.
fn is_continued(options: &Relabel, saved: Option<&CacheFile>, subject: &RunIdentity) -> bool {
    (options.only_rechecks && subject.top_label.as_ref() == Some(&subject.wanted))
        || saved.and_then(Checkpoint::load).is_some_and(|checkpoint| checkpoint.subject == *subject)
}

/// A summary that covers only the top, for a survey to start from.
fn summary(job: &Job) -> Result<Summary> {
    let (top, mut buffer) = (&job.top, Vec::new());
    let (since, began) = (clock::earliest_now(), clock::latest_now());
    let value = xattr::read_raw(top.address(&mut Vec::new()), &mut buffer);
    let value = value.context("read the label of", &top.shown)?;
    let (changes, mut links) = (job.found.as_ref() != Some(&job.wanted), Links::none_yet());
    let times = top.identity()?;
    if changes && !top.is_directory()? {
        links.meet(times, job.found.as_ref(), || top.shown.clone());
    }
    let names = top.names().take(MOST_NAMES).map(PathBuf::into_os_string);
    Ok(Summary {
        subject: RunIdentity::new(job, times),
        names: names.map(OsStringExt::into_vec).collect(),
        top_value: value.map(Vec::from),
        began,
        entries: changes.into(),
        listed: 0,
        links,
        unused: false,
        lag: (began - since).try_into().unwrap_or_default(),
        left: None,
    })
}

fn walk(run: &Run<'_>, job: &Arc<Job>, notes: &Arc<Mutex<Notes>>) -> Result<Result<(), Stopped>> {
    let left = locked(notes).summary.left.take().filter(WorkLeft::is_well_formed);
    if left.is_none() {
        job.check_top();
    }
    let is_preview = run.options.is_dry_run;
    // A real run is about to fix the wrong labels, so it does not report them as mismatches.
    if !is_preview {
        locked(&job.totals).mismatches.clear();
    }
    let surveyor = Surveyor { job: Arc::clone(job), is_preview, notes: Arc::clone(notes) };
    let stage = if is_preview { Stage::Walking } else { Stage::Recording };
    let work = left.unwrap_or_else(WorkLeft::whole);
    let walked = Walks::new(run.options, job)?.walk(stage, work, surveyor, |_| ());
    let mut notes = locked(notes);
    notes.write_drafts();
    // A failure that left no gap is that of opening the top.
    if job.counts().failed > 0 && notes.gaps.as_ref().is_some_and(Gaps::is_empty) {
        notes.gaps = None;
    }
    Ok(walked)
}
