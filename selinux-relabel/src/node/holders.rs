//! The one way in which a run learns who else mounts a tree.

use std::path::Path;
use std::sync::{Arc, Mutex};

use super::Snapshot;
use crate::Result;
use crate::fs::mutex::locked;

/// A source of the node's containers: the engines' bundles, or a runtime's own memory.
///
/// A *holder* of a tree is a container that mounts it, and that runs or will run again.
pub trait Holders {
    /// What is known without reading anything: the mounts, and the pods that the request is for.
    fn current(&self) -> Arc<Snapshot>;

    /// Returns a snapshot in which the holders of `tree` are up to date. A run calls this once it
    /// has the tree's lock, and after an error leaves the tree as it is.
    fn refresh(&mut self, tree: &Path, freshness: Freshness) -> Result<Arc<Snapshot>>;

    fn refresh_mounts(&mut self) -> Result<()>;
}

/// What a [refresh](Holders::refresh) must not miss. Anything else may be a second old.
#[derive(Clone, Copy, Debug)]
pub struct Freshness {
    /// A container that has just been created.
    pub needs_latest_containers: bool,
    /// A mount that no container has yet. On a busy node some mount has always just changed, so
    /// asking for this at each volume would take quadratic time.
    pub needs_latest_mounts: bool,
}

/// For runs that go on side by side, so that each need not have a copy of the whole node.
impl<H: Holders> Holders for Arc<Mutex<H>> {
    fn current(&self) -> Arc<Snapshot> {
        locked(self).current()
    }

    fn refresh(&mut self, tree: &Path, freshness: Freshness) -> Result<Arc<Snapshot>> {
        locked(self).refresh(tree, freshness)
    }

    fn refresh_mounts(&mut self) -> Result<()> {
        locked(self).refresh_mounts()
    }
}

/// A node that stays as it was read, for dry runs that must agree with each other.
impl Holders for Arc<Snapshot> {
    fn current(&self) -> Arc<Snapshot> {
        Arc::clone(self)
    }

    fn refresh(&mut self, _: &Path, _: Freshness) -> Result<Arc<Snapshot>> {
        Ok(self.current())
    }

    fn refresh_mounts(&mut self) -> Result<()> {
        Ok(())
    }
}
