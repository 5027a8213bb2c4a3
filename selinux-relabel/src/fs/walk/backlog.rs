//! The work that is waiting, and which of it a thread gets next.
//!
//! A directory is read in *chunks* of entries. It is *open* while it has files to visit, and a
//! thread *attends* it while doing one of its tasks.
//!
//! Threads spread over directories before they share one. Some filesystems look up only one name of
//! a directory at a time, and on any filesystem threads in one directory contend for its locks. So
//! a thread gets, in this order:
//!
//! 1. work in an open directory that no thread attends, which keeps few directories open;
//! 2. the newest subdirectory, which keeps the walk depth-first and the backlog small;
//! 3. work in the open directory that the fewest threads attend.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::directory::Directory;
use super::listing::{Names, Rest};

#[derive(Clone)]
pub(super) enum Task {
    /// Visits a directory, and reads its first chunk.
    Enter(Arc<Directory>),
    /// Reads the next chunk.
    List(Arc<Directory>, Rest),
    Visit(Arc<Files>, Range<usize>),
}

/// The entries of one chunk that are no directories.
pub(super) struct Files {
    pub directory: Arc<Directory>,
    /// The open directory. `None` if the names come from an earlier walk, so it must be reopened.
    pub fd: Option<Arc<OwnedFd>>,
    pub names: Names,
}

/// What one chunk of a directory has added to the work.
pub(super) struct NewWork {
    pub files: Files,
    pub subdirectories: Names,
    pub rest: Option<Rest>,
}

#[derive(Default)]
pub(super) struct Backlog {
    open: Vec<Open>,
    stack: Vec<Stacked>,
    /// How many more listings may stay open on the stack.
    may_pause: usize,
}

/// A directory whose files are being visited.
struct Open {
    directory: Arc<Directory>,
    files: VecDeque<(Arc<Files>, Range<usize>)>,
    rest: Option<Rest>,
    threads: usize,
}

enum Stacked {
    Subdirectories(Arc<Directory>, Names, Range<usize>),
    /// A directory to enter, or the rest of a listing. That is stacked below the subdirectories of
    /// its last chunk, so that they are done first and do not pile up.
    Task(Task),
}

impl Task {
    pub fn directory(&self) -> &Arc<Directory> {
        match self {
            Self::Enter(directory) | Self::List(directory, _) => directory,
            Self::Visit(files, _) => &files.directory,
        }
    }
}

impl Open {
    fn has_work(&self) -> bool {
        !self.files.is_empty() || self.rest.is_some()
    }

    fn take(&mut self, batch: usize) -> Option<Task> {
        self.threads += 1;
        // The next chunk is read while the last is visited, so that threads do not run dry.
        let may_read_ahead = self.files.len() <= usize::from(self.threads > 1);
        if may_read_ahead && let Some(rest) = self.rest.take() {
            return Some(Task::List(Arc::clone(&self.directory), rest));
        }
        let (files, waiting) = self.files.front_mut()?;
        let taken = waiting.start..waiting.end.min(waiting.start + batch);
        waiting.start = taken.end;
        let task = Task::Visit(Arc::clone(files), taken);
        if Range::is_empty(waiting) {
            self.files.pop_front();
        }
        Some(task)
    }
}

impl Backlog {
    pub fn new(most_paused: usize) -> Self {
        Self { may_pause: most_paused, ..Self::default() }
    }

    pub fn has_work(&self) -> bool {
        !self.stack.is_empty() || self.open.iter().any(Open::has_work)
    }

    /// Hands out a task of at most `batch` files, to be followed by [`Self::done`].
    pub fn take(&mut self, batch: usize) -> Option<Task> {
        let least_attended = (self.open.iter_mut().rev().filter(|open| open.has_work()))
            .min_by_key(|open| open.threads);
        if let Some(open) = least_attended.filter(|o| o.threads == 0 || self.stack.is_empty()) {
            return open.take(batch);
        }
        match self.stack.pop()? {
            Stacked::Task(task) => {
                if let Task::List(directory, rest) = &task {
                    self.may_pause = self.may_pause.saturating_add(rest.listing.is_some().into());
                    self.opened(directory).threads += 1;
                }
                Some(task)
            }
            Stacked::Subdirectories(parent, names, mut waiting) => {
                let directory = parent.child(names.get(waiting.next()?));
                if !waiting.is_empty() {
                    self.stack.push(Stacked::Subdirectories(parent, names, waiting));
                }
                Some(Task::Enter(directory))
            }
        }
    }

    pub fn done(&mut self, task: &Task) {
        let Some(at) = self.position(task.directory()) else { return };
        let open = &mut self.open[at];
        open.threads -= usize::from(!matches!(task, Task::Enter(_)));
        if open.threads == 0 && !open.has_work() {
            self.open.remove(at);
        }
    }

    /// Adds a task that was not finished, or one of an earlier walk.
    pub fn put(&mut self, task: Task) {
        match task {
            Task::Enter(_) => self.stack.push(Stacked::Task(task)),
            Task::List(directory, rest) => self.pause(directory, rest),
            Task::Visit(_, range) if range.is_empty() => {}
            Task::Visit(files, range) => {
                self.opened(&Arc::clone(&files.directory)).files.push_back((files, range));
            }
        }
    }

    pub fn add(&mut self, NewWork { files, subdirectories, rest }: NewWork) {
        let (directory, all) = (Arc::clone(&files.directory), 0..files.names.len());
        self.put(Task::Visit(Arc::new(files), all));
        match (subdirectories.len(), rest) {
            (0, None) => {}
            (0, rest) => self.opened(&directory).rest = rest,
            (count, rest) => {
                if let Some(rest) = rest {
                    self.pause(Arc::clone(&directory), rest);
                }
                self.stack.push(Stacked::Subdirectories(directory, subdirectories, 0..count));
            }
        }
    }

    /// Everything that is waiting, in an order in which [`Self::put`] restores it.
    pub fn describe(&self) -> Vec<Task> {
        let mut tasks = Vec::new();
        for stacked in &self.stack {
            match stacked {
                Stacked::Task(task) => tasks.push(task.clone()),
                Stacked::Subdirectories(parent, names, waiting) => tasks.extend(
                    waiting.clone().rev().map(|at| Task::Enter(parent.child(names.get(at)))),
                ),
            }
        }
        for Open { directory, files, rest, .. } in &self.open {
            tasks.extend(rest.clone().map(|rest| Task::List(Arc::clone(directory), rest)));
            tasks.extend(files.iter().cloned().map(|(files, range)| Task::Visit(files, range)));
        }
        tasks
    }

    /// Puts an unfinished listing on the stack. An open listing holds descriptors, so once
    /// `may_pause` is used up the listing is closed and only its offset is kept.
    fn pause(&mut self, directory: Arc<Directory>, mut rest: Rest) {
        if self.may_pause == 0 && rest.offset.is_some() {
            rest.listing = None;
        }
        self.may_pause = self.may_pause.saturating_sub(rest.listing.is_some().into());
        self.stack.push(Stacked::Task(Task::List(directory, rest)));
    }

    fn position(&self, directory: &Arc<Directory>) -> Option<usize> {
        self.open.iter().rposition(|open| Arc::ptr_eq(&open.directory, directory))
    }

    fn opened(&mut self, directory: &Arc<Directory>) -> &mut Open {
        let at = self.position(directory).unwrap_or_else(|| {
            let directory = Arc::clone(directory);
            self.open.push(Open { directory, files: VecDeque::new(), rest: None, threads: 0 });
            self.open.len() - 1
        });
        &mut self.open[at]
    }
}
