//! How a long walk is getting on: for a terminal, for the hook's log, and for `status`.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashSet;
use std::time::{Duration, Instant};
use std::{fmt, io};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use super::{note, number, row, text};
use crate::model::Problem;
use crate::run::{Observer, Underway};
use crate::store::walks::{self, Notice, State, Walk};

/// A shorter walk shows nothing.
const LONG: Duration = Duration::from_millis(500);

/// Keeps the file up to date from which `status` shows this run's walks.
#[derive(Default)]
pub(super) struct Noticeboard {
    notice: RefCell<Option<Notice>>,
    saved_at: Cell<Option<Instant>>,
}

impl Noticeboard {
    /// Returns the walks that are long enough to be shown.
    pub fn post(&self, underway: &[Underway]) -> Vec<Walk> {
        let long = underway.iter().filter(|one| one.began.elapsed() >= LONG);
        let walk = |one: &Underway| {
            let pod = one.item.pod.as_ref().map(ToString::to_string);
            one.to_walk(pod, row::title(&one.item.subject))
        };
        let walks: Vec<_> = long.map(walk).collect();
        if walks.is_empty() {
            self.notice.take();
        } else if self.saved_at.get().is_none_or(|at| at.elapsed() >= walks::SAVE_EVERY) {
            self.notice.borrow_mut().get_or_insert_with(Notice::new).save(walks.clone());
            self.saved_at.set(Some(Instant::now()));
        }
        walks
    }
}

#[derive(Default)]
pub struct Terminal {
    noticeboard: Noticeboard,
    /// It is drawn only if stderr is a terminal, and wiped when dropped.
    line: RefCell<Option<ProgressBar>>,
    told_of_silence: RefCell<HashSet<String>>,
    told_of_no_thread: OnceCell<()>,
}

impl Observer for Terminal {
    fn passed_over(&self, problem: &Problem) {
        note(problem);
    }

    fn underway(&self, items: &[Underway]) {
        let walks = self.noticeboard.post(items);
        let mut line = self.line.borrow_mut();
        // Without a timeout the command waits for such a volume, so it must say why.
        for name in walks.iter().filter(|walk| walk.state == State::NotAnswering).map(name) {
            if self.told_of_silence.borrow_mut().insert(name.clone()) {
                line.take();
                note(format_args!("{name}: its storage is not answering"));
            }
        }
        // A narrow terminal cuts off the end, so the figures come first.
        match walks.iter().min_by_key(|walk| walk.seconds) {
            Some(walk) => {
                line.get_or_insert_with(new_line).set_message(format!("{walk}: {}", walk.volume));
            }
            None => *line = None,
        }
    }

    fn unwatched(&self, cause: &io::Error) {
        self.told_of_no_thread.get_or_init(|| note(text::unwatched(cause)));
    }
}

/// The pod and the volume.
pub(super) fn name(Walk { pod, volume, .. }: &Walk) -> String {
    pod.as_ref().map_or_else(|| volume.clone(), |pod| format!("{pod} {volume}"))
}

impl fmt::Display for Walk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (entries, seconds) = (number(self.entries), self.seconds);
        match self.state {
            State::Waiting => {
                return write!(f, "waiting for another run on the same files, {seconds} s");
            }
            State::NotAnswering => {
                return write!(f, "its storage is not answering, after {entries} entries");
            }
            State::LookingAgain => write!(f, "looking for changes in {entries}")?,
            State::Walking => match self.total_entries {
                Some(total) => write!(f, "{entries} of about {}", number(total))?,
                None => write!(f, "{entries}")?,
            },
        }
        let (changed, rate) = (number(self.changed), number(self.entries_per_second));
        write!(f, " entries, {changed} changed, {rate}/s, {seconds} s")?;
        let left = self.seconds_left.map(|left| HumanDuration(Duration::from_secs(left)));
        left.map_or(Ok(()), |left| write!(f, ", about {left} left"))
    }
}

fn new_line() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_msg}").expect("the template is well formed");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}
