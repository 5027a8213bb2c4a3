//! What a run that succeeded can tell a later one.

use serde::{Deserialize, Serialize};

use super::checkpoint::Subject;
use super::history::History;

/// Evidence that one tree had its label at the end of a run; see
/// [`Relabel::with_receipt`](crate::Relabel::with_receipt).
///
/// It can be stored with serde, for as long as this release of the crate is to read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub(super) subject: Subject,
    pub(super) history: History,
}
