//! The calls that start a run on one tree.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::guards::{self, Intent};
use super::usable;
use crate::{MountTable, Outcome, OutsideLinks, Relabel, Report, Result, Top};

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
    ///
    /// # Errors
    /// As for [`apply`](Self::apply).
    pub(crate) fn apply_if_links<'a>(
        &self,
        top: impl Into<Top<'a>>,
        mut condition: impl FnMut(Option<&OutsideLinks>) -> bool,
    ) -> Result<Report> {
        run(self, top.into(), Intent::Apply(&mut condition))
    }

    /// Compares every entry's type and level with the label's, and changes nothing.
    ///
    /// # Errors
    /// As for [`apply`](Self::apply).
    pub fn check<'a>(&self, top: impl Into<Top<'a>>) -> Result<Report> {
        run(self, top.into(), Intent::Check)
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

fn run(options: &Relabel, top: Top<'_>, intent: Intent<'_>) -> Result<Report> {
    let options = &options.starting_now();
    reported(options, Path::new(""), |mounts, report| {
        let volume = top.volume_at_its_path(&mounts).filter(|_| !options.allows_protected);
        let top = volume.as_ref().map_or(top, Top::from);
        report.top = top.resolved_path()?.unwrap_or(Path::new("")).into();
        match &options.need {
            Some(need) => usable::decide(options, need, top, intent, &mounts, report),
            None => guards::decide(options, top, intent, mounts, report),
        }
    })
}

/// Has `work` fill in a report, and adds its outcome and time.
pub(crate) fn reported(
    options: &Relabel,
    top: &Path,
    work: impl FnOnce(Arc<MountTable>, &mut Report) -> Result<Outcome>,
) -> Result<Report> {
    let started = Instant::now();
    let mounts = options.fresh_mounts()?;
    let mut report = Report::new(top, &options.label, Outcome::Failed);
    report.outcome = work(mounts, &mut report)?;
    report.elapsed = started.elapsed();
    tracing::debug!(top = ?report.top, outcome = %report.outcome, counts = ?report.counts, "ended");
    Ok(report)
}
