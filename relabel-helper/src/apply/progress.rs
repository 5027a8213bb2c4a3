//! Shows a long walk on the terminal.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::io;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use selinux_relabel::internal::{Observer, Underway};

use crate::format::note;
use crate::format::walk::{self, Walk, WalkState};
use crate::state::walks::WalkFile;

#[derive(Default)]
pub struct Terminal {
    walk_file: WalkFile,
    is_quiet: bool,
    /// It is drawn only if stderr is a terminal, and wiped when dropped.
    line: RefCell<Option<ProgressBar>>,
    told_of_silence: RefCell<HashSet<String>>,
    told_of_no_thread: OnceCell<()>,
}

impl Terminal {
    pub fn new(is_quiet: bool) -> Self {
        Self { is_quiet, ..Self::default() }
    }
}

impl Observer for Terminal {
    fn underway(&self, items: &[Underway]) {
        let walks = self.walk_file.update(items);
        let mut line = self.line.borrow_mut();
        // Without a timeout the command waits for such a volume, so it must say why.
        let silent = walks.iter().filter(|walk| walk.state == WalkState::NotAnswering);
        for name in silent.map(Walk::name) {
            if self.told_of_silence.borrow_mut().insert(name.clone()) {
                line.take();
                note(format_args!("{name}: its storage is not answering"));
            }
        }
        // A narrow terminal cuts off the end, so the figures come first.
        match walks.iter().min_by_key(|walk| walk.seconds) {
            Some(walk) if !self.is_quiet => {
                line.get_or_insert_with(new_line).set_message(format!("{walk}: {}", walk.volume));
            }
            _ => *line = None,
        }
    }

    fn unwatched(&self, cause: &io::Error) {
        self.told_of_no_thread.get_or_init(|| note(walk::unwatched(cause)));
    }
}

fn new_line() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_msg}").expect("the template is well formed");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}
