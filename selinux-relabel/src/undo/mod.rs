//! Takes a recorded run back.

mod restore;

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::Context;
use crate::tree::record::{RecordFile, Summary, finished_in, number_of};
use crate::tree::run::Run;
use crate::{Label, Relabel, Report, Result};

/// The labels that one tree had before a run, for [`Relabel::undo`].
#[derive(Debug)]
pub struct Record {
    path: PathBuf,
    label: Label,
    summary: Summary,
}

impl Record {
    /// The records in a directory, in the order in which to undo them: the newest first.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if the directory cannot be listed. A record that cannot be
    /// read, is damaged or is of a later version appears as an error of that kind at the end of the
    /// list.
    pub fn all_in(directory: impl AsRef<Path>) -> Result<Vec<Result<Self>>> {
        let paths = finished_in(directory.as_ref()).context("list", &directory)?;
        let mut records: Vec<_> = paths.into_iter().map(Self::open).collect();
        // The clock may have been set back between two records of one tree.
        let order = |record: &Self| (number_of(&record.path), record.summary.began);
        records.sort_by_key(|found| Reverse(found.as_ref().ok().map(order)));
        Ok(records)
    }

    /// The file that holds this record.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn open(path: PathBuf) -> Result<Self> {
        let (_, summary) = RecordFile::open(&path).context("read", &path)?;
        Ok(Self { label: summary.subject.wanted.parse()?, path, summary })
    }

    /// Where the tree was, without symlinks.
    pub fn top(&self) -> &Path {
        self.names().next().unwrap_or(Path::new(""))
    }

    /// The label that the run gave the tree.
    pub fn label(&self) -> &Label {
        &self.label
    }

    /// The label that the top had, if that was a well-formed one.
    pub fn old_label(&self) -> Option<Label> {
        Label::from_bytes(self.summary.top_value.as_ref()?).ok()
    }

    /// How many entries the run set out to change.
    pub fn entries(&self) -> u64 {
        self.summary.entries
    }

    /// The paths that led to the top. There are several because a pod's own path to a volume
    /// disappears with the pod, while another mount of the volume may stay.
    fn names(&self) -> impl Iterator<Item = &Path> {
        self.summary.names.iter().map(|name| Path::new(OsStr::from_bytes(name)))
    }
}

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
        let mut run = Run::new(options, None);
        let outcome = restore::undo(&mut run, record)?;
        Ok(run.end(outcome))
    }
}
