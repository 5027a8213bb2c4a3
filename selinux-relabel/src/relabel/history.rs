//! Tells from an entry's timestamps whether it is still as the earlier attempts left it.
//!
//! An *attempt* is one call that works on a tree, and may be interrupted and continued by the next.
//! Between two attempts anyone may relabel, move or add entries. Each of those sets the entry's
//! change time, which no program can set back. So an entry that last changed while an attempt was
//! writing has that attempt's label, and one that changed in between must be read again.
//!
//! ```text
//!   older     | attempt 1 |  between  | attempt 2 |  between  | this attempt
//!   see below |  trusted  |   read    |  trusted  |   read    |  trusted
//! ```
//!
//! An entry that is older than the first attempt was either found right and not written, or missed,
//! as in a directory that was moved. If the attempts found few entries right, the labels of all
//! older entries are read. If they found many right, that would double the work, so an older entry
//! is read only beneath a directory that may have been moved.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use borsh::{BorshDeserialize, BorshSerialize};
use nix::time::{ClockId, clock_gettime};

use crate::sys::Times;

/// Nanoseconds since 1970.
pub(super) type Moment = i128;

const SECOND: Moment = 1_000_000_000;
/// How many earlier attempts are remembered. The labels that older ones wrote are read again.
const MOST_SPANS: usize = 1024;

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(super) struct History {
    began: Moment,
    /// The start and the end of each attempt that wrote.
    spans: Vec<(Moment, Moment)>,
    /// How far the filesystem's clock was seen to be from ours. A file server has its own.
    clock_error: Moment,
    pub changed: u64,
    pub found_right: u64,
    /// Whether any entry failed. Such an entry may have any timestamps, so then none is trusted.
    has_failed: bool,
}

/// What one attempt has done so far.
pub(super) struct Attempt {
    pub began: Moment,
    pub changed: u64,
    pub found_right: u64,
    pub has_failed: bool,
    pub clock_error: Moment,
}

impl History {
    /// The history of a tree that no attempt has touched yet.
    pub fn new() -> Self {
        Self {
            began: earliest_now(),
            spans: Vec::new(),
            clock_error: 0,
            changed: 0,
            found_right: 0,
            has_failed: false,
        }
    }

    /// The history of a tree whose entries were all found right by a walk that began then.
    pub fn all_right_since(began: Moment, entries: u64) -> Self {
        Self { began, found_right: entries, ..Self::new() }
    }

    /// This history with one more attempt added, whose writes are trusted only up to `end`.
    pub fn and(&self, attempt: &Attempt, end: Moment) -> Self {
        let mut spans = self.spans[self.spans.len().saturating_sub(MOST_SPANS)..].to_vec();
        spans.extend((attempt.changed > 0).then_some((attempt.began, end)));
        Self {
            began: self.began,
            spans,
            clock_error: self.clock_error.max(attempt.clock_error),
            changed: self.changed + attempt.changed,
            found_right: self.found_right + attempt.found_right,
            has_failed: self.has_failed || attempt.has_failed,
        }
    }

    /// How many entries the attempts have dealt with.
    pub fn entries(&self) -> u64 {
        self.changed + self.found_right
    }

    /// Whether an entry with these times has the label, as far as that is known without reading it.
    pub fn vouches_for(&self, times: Times, may_have_moved: bool) -> bool {
        let changed_after = times.changed - self.clock_error;
        let changed_before = times.changed + resolution(times.changed) + self.clock_error;
        if self.has_failed {
            false
        } else if changed_before < self.began {
            self.found_right * 3 >= self.changed && !may_have_moved
        } else {
            // Writing to a file, or adding an entry to a directory, moves the change time too, and
            // so could hide an earlier relabel. An entry that was modified since the first attempt
            // began is therefore not trusted.
            !(self.began..=times.changed).contains(&times.modified)
                && (self.spans.iter())
                    .any(|&(from, to)| from < changed_after && changed_before < to)
        }
    }
}

/// How far the filesystem's clock is from ours, at least. A write began at `before`, has just
/// ended, and gave its file the change time `changed`.
pub(super) fn clock_error(before: Moment, changed: Moment) -> Moment {
    (before - changed - resolution(changed)).max(changed - latest_now()).max(0)
}

/// Some filesystems keep whole seconds only.
pub(super) fn resolution(time: Moment) -> Moment {
    if time % SECOND == 0 { SECOND } else { 0 }
}

/// A lower bound for the timestamp of any change from now on. It uses the coarse clock, since the
/// kernel's timestamps lag behind the exact time by up to a tick.
pub(super) fn earliest_now() -> Moment {
    let now = clock_gettime(ClockId::CLOCK_REALTIME_COARSE).map(Duration::from);
    now.unwrap_or_default().as_nanos().cast_signed()
}

/// An upper bound for the timestamp of any change so far.
pub(super) fn latest_now() -> Moment {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two attempts, in the seconds from 100 to 110 and from 120 to 130.
    fn history(found_right: u64, clock_error: Moment, has_failed: bool) -> History {
        let attempt = |began| Attempt { began, changed: 100, found_right, has_failed, clock_error };
        History { began: 100 * SECOND, ..History::new() }
            .and(&attempt(100 * SECOND), 110 * SECOND)
            .and(&attempt(120 * SECOND), 130 * SECOND)
    }

    /// The seconds in which an entry may have changed and still be vouched for.
    fn trusted(history: &History, modified: Moment, may_have_moved: bool) -> Vec<Moment> {
        let times = |second| Times { changed: second * SECOND + 1, modified, ..Times::default() };
        let mut seconds = vec![50, 101, 109, 111, 119, 125, 131];
        seconds.retain(|&second| history.vouches_for(times(second), may_have_moved));
        seconds
    }

    #[test]
    fn only_what_the_attempts_explain_is_vouched_for() {
        assert_eq!(trusted(&history(0, 0, false), 0, false), [101, 109, 125]);
        assert_eq!(trusted(&history(90, 0, false), 0, false), [50, 101, 109, 125]);
        assert_eq!(trusted(&history(90, 0, false), 0, true), [101, 109, 125]);
        assert_eq!(trusted(&history(0, 0, false), 115 * SECOND, false), [101, 109]);
        assert_eq!(trusted(&history(90, 0, true), 0, false), []);
    }

    #[test]
    fn a_wrong_or_coarse_clock_narrows_the_trust() {
        assert_eq!(trusted(&history(0, 2 * SECOND, false), 0, false), [125]);
        assert_eq!(trusted(&history(90, 3600 * SECOND, false), 0, false), []);
        let whole = |second| Times { changed: second * SECOND, ..Times::default() };
        let vouched =
            [108, 109].map(|second| history(0, 0, false).vouches_for(whole(second), false));
        assert_eq!(vouched, [true, false]);
    }
}
