//! What is the matter with a volume, in a word that alerts can match.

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
    Refused,
    NotAnswering,
    Unfinished,
    /// Also stands for any value that a later release has written and this one does not know.
    #[serde(other)]
    Failed,
}
