//! A run that holds its tree's lock and may write. It records the old labels first, if that is
//! wanted, and then writes the new ones.

use super::ending::end;
use super::exclude::Excludes;
use super::job::Job;
use super::passes;
use super::relabel::Accepts;
use super::survey::{self, Surveyed};
use super::top::OpenTop;
use crate::fs::cache_file::CacheFile;
use crate::fs::lock::Turn;
use crate::fs::walk::Control;
use crate::{Label, Outcome, Relabel, Report, Result};

/// The tree that a run works on.
pub(super) struct Ground {
    pub top: OpenTop,
    pub excludes: Excludes,
    /// Where the run's checkpoint goes, if it keeps one.
    pub checkpoint_file: Option<CacheFile>,
}

/// Labels the tree, whose top has the label `found`.
pub(super) fn label(
    options: &Relabel,
    Ground { top, excludes, mut checkpoint_file }: Ground,
    found: Option<Label>,
    (control, turn): (Control, Option<Turn>),
    accepts: Accepts<'_>,
    report: &mut Report,
) -> Result<Outcome> {
    let job = Job::new(options, top, found, excludes, true, control, turn);
    if let Some(directory) = &options.records {
        // The rate limit is there to spare a file server. On a local disk the record is made
        // without it, since a long wait for the first write would puzzle the operator.
        let rate = options.max_rate.filter(|_| !job.top.mounts.is_local(&job.top.resolved));
        let (top, control) = (job.top.try_clone()?, options.control(rate));
        let (found, excludes) = (job.found.clone(), job.excludes.clone());
        let reading = Job::new(options, top, found, excludes, false, control, None);
        match survey::record(
            options,
            directory,
            &reading,
            checkpoint_file.as_ref(),
            accepts,
            report,
        )? {
            Surveyed::Ended(ending) => return Ok(end(&reading, false, ending, report)),
            Surveyed::Recorded(recorded) => {
                // A checkpoint would let the next attempt take the record for whole.
                checkpoint_file
                    .take_if(|_| !recorded.gaps.is_empty())
                    .iter()
                    .for_each(CacheFile::clear);
                _ = job.recorded.set(*recorded);
            }
        }
    }
    let ending = passes::apply(options, &job, checkpoint_file)?;
    Ok(end(&job, false, ending, report))
}
