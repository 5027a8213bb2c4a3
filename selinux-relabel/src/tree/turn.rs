//! The wait for a run's *turn*, which is the lock on its tree.

use super::supervisor::{REPORT_EVERY, Timer};
use super::top::OpenTop;
use crate::fs::lock::{Turn, Wait};
use crate::fs::walk::Control;
use crate::{Activity, Relabel, Report, Result, Stage};

pub(crate) fn take_turn(
    options: &Relabel,
    top: &OpenTop,
    control: &Control,
    report: &mut Report,
) -> Result<Wait> {
    let mut timer = Timer::every(REPORT_EVERY);
    let tick = || {
        if let Some(tell) = options.activity.as_ref().filter(|_| timer.is_due()) {
            tell(Activity { stage: Stage::Waiting, ..Activity::default() });
        }
    };
    // Without the lock the run goes on, and reports why: a full /run must not keep pods from
    // starting.
    Ok(Turn::take(&options.state_directory(), &top.lock_key()?, control, tick).unwrap_or_else(
        |error| {
            report.lock_failure = Some(error.to_string());
            Wait::default()
        },
    ))
}
