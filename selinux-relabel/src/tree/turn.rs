//! The wait for a run's *turn*, which is the lock on its tree.

use nix::sys::stat::{major, minor};

use super::supervisor::Timer;
use super::top::OpenTop;
use crate::fs::lock::{self, LockKey, Turn, Wait};
use crate::fs::walk::Control;
use crate::{Activity, Location, Relabel, Report, Result, Stage};

pub(crate) fn take_turn(
    options: &Relabel,
    top: &OpenTop,
    control: &Control,
    report: &mut Report,
) -> Result<Wait> {
    let mut timer = Timer::for_reports();
    let tick = || {
        if let Some(tell) = options.activity.as_ref().filter(|_| timer.is_due()) {
            tell(Activity { stage: Stage::Waiting, ..Activity::default() });
        }
    };
    let directory = lock::directory(options.lock_directory.as_deref());
    // Without the lock the run goes on, and reports why: a full /run must not keep pods from
    // starting.
    Ok(Turn::take(&directory, &lock_key(top)?, control, tick).unwrap_or_else(|error| {
        report.lock_failure = Some(error.to_string());
        Wait::default()
    }))
}

pub(crate) fn lock_key(top: &OpenTop) -> Result<LockKey> {
    if let Some(Location { device, path, .. }) = top.location() {
        return Ok(LockKey { device, path });
    }
    let stat = top.stat()?;
    let part = |number| u32::try_from(number).unwrap_or_default();
    let device = (part(major(stat.st_dev)), part(minor(stat.st_dev)));
    Ok(LockKey { device, path: format!("/{}", stat.st_ino).into() })
}
