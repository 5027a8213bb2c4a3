//! What a tree's label must allow for a container to use it, if it is not the container's own.

use std::path::Path;

use selinux_relabel::Need;

use super::{Item, Subject};
use crate::model::Use;
use crate::node::Snapshot;

/// What one container needs of `path`, which it mounts.
pub fn need_of(user: &Use, path: &Path, snapshot: &Snapshot) -> Need {
    let accessor = user.container.confinement().cloned();
    Need::new(accessor, user.needs, user.relabelling, snapshot.policy.clone())
        .at(path, &snapshot.mounts)
}

impl Item {
    /// What another label must allow for the tree to be left as it is.
    ///
    /// `None` if only the claim's own label will do: an operator who gives a label for a plain path
    /// wants that label, and a mount that is not visible to us cannot be judged.
    pub fn need(&self, snapshot: &Snapshot) -> Option<Need> {
        let path = match &self.subject {
            Subject::Volume(volume) if volume.is_visible() => volume.path(),
            Subject::HostPath(path) => path,
            _ => return None,
        };
        let (claim, policy) = (self.claim()?, snapshot.policy.clone());
        let need = Need::new(claim.accessor(), claim.needs, claim.relabelling, policy);
        Some(need.at(path, &snapshot.mounts))
    }
}
