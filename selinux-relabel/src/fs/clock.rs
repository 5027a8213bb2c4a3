//! The time, as the kernel's timestamps have it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::time::{ClockId, clock_gettime};

/// Nanoseconds since 1970.
pub(crate) type Moment = i128;

const SECOND: Moment = 1_000_000_000;

/// Some filesystems keep whole seconds only.
pub(crate) fn resolution(time: Moment) -> Moment {
    if time % SECOND == 0 { SECOND } else { 0 }
}

/// A lower bound for the timestamp of any change from now on. It uses the coarse clock, since the
/// kernel's timestamps lag behind the exact time by up to a tick.
pub(crate) fn earliest_now() -> Moment {
    let now = clock_gettime(ClockId::CLOCK_REALTIME_COARSE).map(Duration::from);
    now.unwrap_or_default().as_nanos().cast_signed()
}

/// An upper bound for the timestamp of any change so far.
pub(crate) fn latest_now() -> Moment {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().cast_signed()
}
