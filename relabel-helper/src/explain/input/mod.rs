//! Reads a log, a pod's events or a ticket, and counts the denials and messages in it. Nothing here
//! looks at the node.
//!
//! [`scan`] splits the text into lines and denial records, and [`denial`] parses each record.
//! [`passage`] joins the lines into log entries, in which [`message`] looks for known phrases.
//! [`tally`] drives both and keeps the counts.

mod denial;
mod message;
mod passage;
mod scan;
mod tally;
mod time;

pub use self::denial::Denial;
pub use self::message::{Message, Platform, Said, level_of};
pub use self::scan::Log;
pub use self::tally::{Occurrences, Tally};
pub use self::time::moment;
