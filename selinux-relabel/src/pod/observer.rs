//! Who watches a run's progress.

use std::io;

use super::Underway;

/// Receives a run's progress. It is called on the thread that keeps the deadline, so it must not
/// block.
pub trait Observer {
    /// Called many times a second with the items in progress, and with none at the end.
    fn underway(&self, _items: &[Underway]) {}
    /// Called if no thread could be started. The work goes on, but nothing can end it if a
    /// filesystem hangs.
    fn unwatched(&self, _cause: &io::Error) {}
}

/// Nobody watches.
impl Observer for () {}
