//! What a run that succeeded can tell a later one.

use super::checkpoint::Subject;
use super::history::History;
use super::sealed::{seal, unseal};

const HEADER: &[u8] = b"receipt 1\n";

/// Evidence that one tree had its label at the end of a run; see
/// [`Relabel::with_receipt`](crate::Relabel::with_receipt).
#[derive(Clone, Debug)]
pub struct Receipt {
    pub(super) subject: Subject,
    pub(super) history: History,
}

impl Receipt {
    /// The receipt in a form that can be stored for another process.
    #[must_use]
    pub fn to_bytes(&self) -> Vec<u8> {
        seal(HEADER, &(&self.subject, &self.history))
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave. `None` if the bytes are damaged or of another
    /// version, which is harmless: a run without its receipt only takes longer.
    #[must_use]
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        unseal(HEADER, bytes).map(|(subject, history)| Self { subject, history })
    }
}
