//! What became of a pod's volumes.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use super::{Results, Row, RowResult};
use crate::kubelet::Volume;
use crate::node::Party;
use crate::plan::Problem;
use crate::{
    Accessor, Error, ErrorKind, Holder, Interruption, Label, Outcome, Relabel, Report, Result,
};

/// The result of [`PodRelabel::apply`](crate::PodRelabel::apply).
#[derive(Debug)]
#[must_use = "a call that returns `Ok` may still have failed; ask `is_success`"]
pub struct PodReport(Vec<VolumeReport>);

/// What became of one volume. It prints as one line, with the cause of any problem.
#[derive(Debug)]
pub struct VolumeReport {
    volume: Volume,
    result: Result<Report>,
    holders: Vec<Holder>,
}

impl PodReport {
    /// `named` has the holders that the runtime gave for each volume's path.
    pub(super) fn new(
        volumes: Vec<Volume>,
        results: &Results,
        relabel: &Relabel,
        named: &HashMap<PathBuf, Vec<Holder>>,
    ) -> Self {
        let by_path: HashMap<_, _> =
            results.rows.iter().map(|row| (row.item.subject.path(), row)).collect();
        let report = |volume: Volume| {
            let path = volume.path();
            // A row without a path is for the container as a whole.
            let row =
                by_path.get(&Some(path)).or(by_path.get(&None)).expect("each mount has a row");
            let named = named.get(path).map_or(&[][..], Vec::as_slice);
            let holders: Vec<_> = row
                .rivals
                .iter()
                .filter_map(|rival| holder(rival, named, &volume, relabel))
                .collect();
            VolumeReport { result: result(row, &volume, &holders, relabel), volume, holders }
        };
        Self(volumes.into_iter().map(report).collect())
    }

    /// Whether the pod can be expected to use every volume in this report.
    ///
    /// That says nothing of what is never labelled, such as a hostPath or a built-in NFS volume.
    pub fn is_success(&self) -> bool {
        self.problems().next().is_none()
    }

    /// Each volume, in the order in which they were labelled.
    pub fn volumes(&self) -> &[VolumeReport] {
        &self.0
    }

    /// The volumes that were refused, failed or are unfinished.
    pub fn problems(&self) -> impl Iterator<Item = &VolumeReport> {
        self.0.iter().filter(|volume| !volume.is_success())
    }
}

impl VolumeReport {
    /// The volume.
    pub fn volume(&self) -> &Volume {
        &self.volume
    }

    /// The report of its run.
    ///
    /// # Errors
    /// If nothing was written to it: [`InUse`](ErrorKind::InUse) if it has
    /// [`holders`](Self::holders), and otherwise as for [`Relabel::apply`](crate::Relabel::apply).
    pub fn result(&self) -> std::result::Result<&Report, &Error> {
        self.result.as_ref()
    }

    /// Those for whose sake it was refused.
    pub fn holders(&self) -> &[Holder] {
        &self.holders
    }

    /// Whether the pod can be expected to use it.
    pub fn is_success(&self) -> bool {
        self.result().is_ok_and(|report| report.outcome().is_success())
    }
}

impl fmt::Display for VolumeReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: ", self.volume.name())?;
        let report = match &self.result {
            Ok(report) => report,
            Err(error) => return error.fmt(f),
        };
        report.outcome().fmt(f)?;
        if !report.outcome().is_success() {
            report.remedy().iter().try_for_each(|remedy| write!(f, "; {remedy}"))?;
            if report.outcome() == Outcome::Wrong && report.found().is_some() {
                f.write_str(
                    "; the pod cannot use some of its files, but others may need its top as it is",
                )?;
            }
            report.failures().iter().try_for_each(|group| write!(f, "; {group}"))?;
        }
        Ok(())
    }
}

/// The holder that a side of a conflict stands for: one of those `named`, or a pod that is presumed
/// to run at the level of its files.
fn holder(rival: &Party, named: &[Holder], volume: &Volume, relabel: &Relabel) -> Option<Holder> {
    if let Some(position) = &rival.container {
        return named.get(position.parse::<usize>().ok()?).cloned();
    }
    let (uid, mounts) = (&rival.pod.as_ref()?.uid, relabel.fresh_mounts().ok()?);
    let is_its_own = |point: &&Path| point.iter().any(|name| *name == **uid);
    let source = mounts.overlapping(volume.location()?).find(is_its_own)?;
    let level = Label::of_path(source).ok()??.level().high();
    Some(Holder::new(uid, Accessor::with_mount_label(relabel.label.with_level(level)), source))
}

fn result(row: &Row, volume: &Volume, holders: &[Holder], relabel: &Relabel) -> Result<Report> {
    let path = volume.path_to_label()?;
    let report = |outcome| Report {
        counts: row.counts(),
        found: row.found.clone(),
        ..Report::new(path, &relabel.label, outcome)
    };
    let stopped = |is_stuck| {
        let is_cancelled = relabel.cancel.as_ref().is_some_and(|flag| flag.load(Relaxed));
        let interruption = Interruption { can_continue: true, is_stuck, ..Interruption::default() };
        Report {
            interruption,
            ..report(if is_cancelled { Outcome::Cancelled } else { Outcome::TimedOut })
        }
    };
    Ok(match &row.result {
        RowResult::Walked(walked) => Report { found: row.found.clone(), ..(**walked).clone() },
        RowResult::WalkedEarlier(_) => report(Outcome::AlreadyRight),
        RowResult::Usable(_) | RowResult::Left(_) | RowResult::NotExamined(_) => {
            report(Outcome::Usable)
        }
        RowResult::NotReached => stopped(false),
        RowResult::Hung(_) => stopped(true),
        RowResult::Problem(Problem::Conflict(_)) => {
            let name = holders.first().map_or("a container", Holder::name);
            let more = if holders.len() > 1 { " and others" } else { "" };
            let message = format!(
                "a new label on {path:?} would lock out {name:?}{more}; pods that share a volume \
                 need one level"
            );
            return Err(Error::about(path, ErrorKind::InUse, message));
        }
        RowResult::Problem(Problem::Error(error)) => return Err(error.clone()),
        RowResult::Problem(Problem::Panicked(message)) => panic!("{message}"),
        // The others can only come from bundles or from an operator's request.
        RowResult::Problem(other) => {
            return Err(Error::about(path, ErrorKind::InvalidInput, format!("{other:?}")));
        }
    })
}
