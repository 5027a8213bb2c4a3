//! What a person at a terminal sees while a run goes on.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use selinux_relabel::Counts;

use super::{note, number, row, text};
use crate::model::Problem;
use crate::plan::Item;
use crate::run::Observer;

/// A shorter walk shows nothing.
const LONG: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Terminal {
    /// It is drawn only if stderr is a terminal, and wiped when dropped.
    line: Mutex<Option<ProgressBar>>,
}

impl Observer for Terminal {
    fn passed_over(&self, problem: &Problem) {
        note(problem);
    }

    fn walking(&self, item: &Item, counts: Counts, since: Instant) {
        let elapsed = since.elapsed();
        if elapsed < LONG {
            return;
        }
        let rate = u128::from(counts.total()) * 1000 / elapsed.as_millis();
        let mut line = self.line.lock().unwrap_or_else(PoisonError::into_inner);
        line.get_or_insert_with(new_line).set_message(format!(
            "{} entries, {} changed, {}/s, {} s: {}",
            number(counts.total()),
            number(counts.changed),
            number(rate.try_into().unwrap_or(u64::MAX)),
            elapsed.as_secs(),
            row::title(&item.subject),
        ));
    }

    fn walked(&self) {
        self.line.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    fn unwatched(&self, cause: &io::Error) {
        note(text::unwatched(cause));
    }
}

fn new_line() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_msg}").expect("the template is well formed");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}
