//! A run that holds its tree's lock and may write. It records the old labels first, if that is
//! needed, and then writes the new ones.

use std::sync::atomic::Ordering::Relaxed;

use super::checkpoint::Slot;
use super::job::Job;
use super::record::{Surveyed, survey};
use super::run::end;
use super::top::OpenTop;
use super::{Recording, Relabel, passes};
use crate::error::Context;
use crate::exclude::Excludes;
use crate::lock::Turn;
use crate::walk::Control;
use crate::{Label, Outcome, Report, Result};

/// The tree that a run works on.
pub(super) struct Ground {
    pub top: OpenTop,
    pub excludes: Excludes,
    /// Where the run's checkpoint goes, if it keeps one.
    pub slot: Option<Slot>,
}

/// Labels the tree, whose top has the label `found`.
pub(super) fn label(
    options: &Relabel,
    ground: Ground,
    found: Option<Label>,
    control: Control,
    turn: Option<Turn>,
    report: &mut Report,
) -> Result<Outcome> {
    let Ground { top, excludes, slot } = ground;
    if let Some((directory, when)) = &options.recording {
        // The rate limit is there to spare a file server. On a local disk the record is made
        // without it, since a long wait for the first write would puzzle the operator.
        let rate = options.max_rate.filter(|_| !top.mounts.is_local(&top.resolved));
        let new_job = || {
            let (top, control) = (top.try_clone()?, options.control(rate));
            Ok(Job::new(options, top, found.clone(), excludes.clone(), false, control, None))
        };
        let surveyed = survey(options, (directory, *when), new_job, slot.as_ref(), report)?;
        if let Surveyed::Ended(job, ending) = surveyed {
            return Ok(end(&job, false, ending, report));
        }
    }
    let job = Job::new(options, top, found, excludes, true, control, turn);
    let without_record = (options.recording.as_ref())
        .filter(|(_, when)| *when == Recording::IfHostFilesChange && !report.is_recorded());
    job.spares_hosts_files.store(without_record.is_some(), Relaxed);
    let ending = passes::apply(options, &job, slot.clone())?;
    let outcome = end(&job, false, ending, report);
    let Some((directory, _)) = without_record.filter(|_| job.has_met_hosts_file.load(Relaxed))
    else {
        return Ok(outcome);
    };

    // The run has halted at a file of the host's, so it starts again with a record. The first job
    // still holds the lock meanwhile.
    slot.iter().for_each(Slot::clear);
    let mut again = options.clone().record_in(directory, Recording::Always);
    again.receipt = None;
    let found = job.top.label().context("read the label of", &job.top.shown)?;
    let ground = Ground { top: job.top.try_clone()?, excludes: job.excludes.clone(), slot };
    let outcome = label(&again, ground, found, options.control(options.max_rate), None, report)?;
    let changed_at_first = job.counts().changed;
    report.counts.changed += changed_at_first;
    report.counts.already_right = report.counts.already_right.saturating_sub(changed_at_first);
    Ok(outcome)
}
