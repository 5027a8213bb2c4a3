//! What is the matter with a volume, in a word that alerts can match.

use selinux_relabel::Outcome;
use selinux_relabel::internal::{Action, Row, RowResult, Severity};
use selinux_relabel::kubelet::VolumeKind;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    WrongLabel,
    /// The volume's pod can use it, and so can every other pod.
    NotIsolated,
    /// The label is wrong, but no container that mounts the volume has been created yet, so the
    /// engine has had no occasion to label it.
    NotStarted,
    Conflict,
    /// Its mount is read-only, has another `context=`, or holds no labels.
    CannotBeLabelled,
    /// The pod cannot use a hostPath, which nobody labels for it.
    HostPath,
    Refused,
    NotAnswering,
    Unfinished,
    /// Also stands for any value that a later release has written and this one does not know.
    #[serde(other)]
    Failed,
}

impl Trouble {
    /// `None` if all is well with the row.
    pub fn of(row: &Row) -> Option<Self> {
        let is_wrong = row.report().is_some_and(|report| report.outcome() == Outcome::Wrong);
        let is_of_no_use = matches!(row.result, RowResult::NotExamined(_))
            && row.found.as_ref().is_some_and(|found| !found.is_enough);
        Some(match row.severity(Action::Check) {
            _ if is_of_no_use && row.item.subject.kind() == Some(VolumeKind::HostPath) => {
                Self::HostPath
            }
            Severity::Fine => return None,
            _ if row.has_hung() => Self::NotAnswering,
            _ if row.conflict().is_some() => Self::Conflict,
            Severity::FoundWrong if row.lacks_only_categories() => Self::NotIsolated,
            Severity::FoundWrong if is_wrong => Self::WrongLabel,
            Severity::FoundWrong => Self::CannotBeLabelled,
            Severity::Stopped => Self::Unfinished,
            Severity::Refused => Self::Refused,
            Severity::BadInput | Severity::Failed => Self::Failed,
        })
    }
}
