//! What a command that prints its results tells the journal too.

use selinux_relabel::internal::watchdog;

use crate::format::log::{self, LogEntry};
use crate::process::{LOGGING_LIMIT, time_limit};

/// Writes `lines` to the journal, for a command that prints its results itself. A stalled journal
/// holds the command up only briefly.
pub fn write(verbose: bool, lines: Vec<LogEntry>) {
    time_limit::lift();
    let write = move || {
        log::to_system(verbose);
        lines.iter().for_each(LogEntry::write);
    };
    watchdog::within(LOGGING_LIMIT, write);
}
