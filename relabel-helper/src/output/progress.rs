//! The progress line of a long run.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use selinux_relabel::Counts;

use super::number;

/// A shorter run shows nothing.
const LONG: Duration = Duration::from_millis(500);

/// The line for one tree. It is drawn only if stderr is a terminal, and wiped when dropped.
pub struct Progress {
    bar: ProgressBar,
    title: String,
    started: Instant,
}

impl Progress {
    pub fn start(title: String) -> Self {
        let style =
            ProgressStyle::with_template("{wide_msg}").expect("the template is well formed");
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, title, started: Instant::now() }
    }

    pub fn show(&self, counts: Counts) {
        let elapsed = self.started.elapsed();
        if elapsed >= LONG {
            let rate = u128::from(counts.total()) * 1000 / elapsed.as_millis();
            self.bar.set_message(format!(
                "{} entries, {} changed, {}/s, {} s: {}",
                number(counts.total()),
                number(counts.changed),
                number(rate.try_into().unwrap_or(u64::MAX)),
                elapsed.as_secs(),
                self.title,
            ));
        }
    }
}
