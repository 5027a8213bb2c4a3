//! Takes a recorded run back.

mod record;
mod restore;

pub use self::record::Record;
use crate::tree::run::reported;
use crate::{Relabel, Report, Result};

impl Relabel {
    /// Gives the entries of a record their old labels, if they still have [`label`](Self::label).
    ///
    /// In the report's counts:
    ///
    /// - `changed` entries were restored;
    /// - `already_right` entries had their old label already;
    /// - `wrong` entries were left alone, because someone has relabelled them since;
    /// - `vanished` entries have been removed, renamed or replaced.
    ///
    /// If a mount now covers any of the entries, the undo ends as
    /// [`Failed`](crate::Outcome::Failed). An interrupted undo is continued by the next call.
    ///
    /// ```
    /// use selinux_relabel::{Record, Relabel};
    ///
    /// fn label_and_take_back(relabel: Relabel) -> selinux_relabel::Result<()> {
    ///     let relabel = relabel.record_in("/var/lib/app/run-1");
    ///     let report = relabel.apply("/srv/data")?;
    ///     if report.is_recorded() {
    ///         for record in Record::all_in("/var/lib/app/run-1")? {
    ///             let record = record?;
    ///             let undone = Relabel::new(record.label())?.undo(&record)?;
    ///             println!("{} restored", undone.counts().changed);
    ///         }
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// If this is a [dry run](Self::dry_run), the record is damaged, or its tree is
    /// [not there](crate::ErrorKind::NotMounted). Nothing is written then, unless the record was
    /// damaged after an undo of it had begun.
    pub fn undo(&self, record: &Record) -> Result<Report> {
        let options = &self.starting_now();
        reported(options, record.top(), |mounts, report| {
            restore::undo(options, record, &mounts, report)
        })
    }
}
