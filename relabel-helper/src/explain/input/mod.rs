//! From a log, a pod's events or a ticket to a count of what they report. The node plays no part.

mod denial;
mod message;
mod passage;
mod scan;
mod tally;
mod time;

pub use self::denial::Denial;
pub use self::message::{Digest, Failure, Message, Said};
pub use self::scan::Unreadable;
pub use self::tally::{Filter, Occurrences, Tally};
pub use self::time::moment;
