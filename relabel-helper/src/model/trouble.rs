//! What is the matter with a volume, in a word that alerts can match.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    WrongLabel,
    /// Its pod can use it, and so can every other.
    NotIsolated,
    /// Wrong, but the engine has had no container to label it for.
    NotStarted,
    Conflict,
    /// Its mount is read-only, has another `context=`, or holds no labels.
    CannotBeLabelled,
    Refused,
    NotAnswering,
    Unfinished,
    /// Also stands for a word of a later release.
    #[serde(other)]
    Failed,
}
