//! A run that holds its tree's lock and may write. It records the old labels first, if that is
//! wanted, and then writes the new ones.

use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::ending::end;
use super::job::Job;
use super::passes;
use super::relabel::Accepts;
use super::survey::{self, Surveyed};
use crate::fs::cache_file::CacheFile;
use crate::{Outcome, Relabel, Report, Result};

pub(super) fn label(
    options: &Relabel,
    job: &Arc<Job>,
    accepts: Accepts<'_>,
    report: &mut Report,
) -> Result<Outcome> {
    // Only the run whose turn it is may keep a checkpoint.
    let mut checkpoint = job.turn.is_some().then_some(Checkpoint::file(options, &job.top)?);
    if let Some(directory) = &options.records {
        // The rate limit is there to spare a file server. On a local disk the record is made
        // without it, since a long wait for the first write would puzzle the operator.
        let rate = options.max_rate.filter(|_| !job.top.mounts.is_local(&job.top.resolved));
        let (top, control) = (job.top.try_clone()?, options.control(rate));
        let (found, excludes) = (job.found.clone(), job.excludes.clone());
        let reading = Job::new(options, top, found, excludes, false, control, None);
        match survey::record(options, directory, &reading, checkpoint.as_ref(), accepts, report)? {
            Surveyed::Ended(ending) => return Ok(end(&reading, false, ending, report)),
            Surveyed::Recorded(recorded) => {
                // A checkpoint would let the next attempt take the record for whole.
                checkpoint.take_if(|_| !recorded.gaps.is_empty()).iter().for_each(CacheFile::clear);
                _ = job.recorded.set(*recorded);
            }
        }
    }
    let ending = passes::apply(options, job, checkpoint)?;
    Ok(end(job, false, ending, report))
}
