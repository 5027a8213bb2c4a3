//! What became of a pod's volumes.

use std::fmt;

use super::Holder;
use crate::kubelet::Volume;
use crate::{Error, ErrorKind, Report, Result};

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
    pub(super) fn new(volumes: Vec<VolumeReport>) -> Self {
        Self(volumes)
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
    pub(super) fn new(
        volume: Volume,
        mut result: Result<Report>,
        mut holders: Vec<Holder>,
    ) -> Self {
        // Those who keep a volume that the pod can use along with them are not in its way.
        if result.as_ref().is_ok_and(|report| report.outcome().is_success()) {
            holders.clear();
        }
        if let [first, others @ ..] = &holders[..] {
            let (path, name) = (volume.path(), first.name());
            let more = if others.is_empty() { "" } else { " and others" };
            let message = format!(
                "a new label on {path:?} would lock out {name:?}{more}; pods that share a volume \
                 need one level"
            );
            result = Err(Error::about(path, ErrorKind::InUse, message));
        }
        Self { volume, result, holders }
    }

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
            report.failures().iter().try_for_each(|group| write!(f, "; {group}"))?;
        }
        Ok(())
    }
}
