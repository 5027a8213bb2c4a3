//! Whether a container can use something that is not labelled for it.

use std::path::Path;

use selinux_relabel::{Access, Accessor, Label};

use super::{Claim, Item, Subject};
use crate::model::Relabelling;
use crate::node::Snapshot;

/// A label that was found, and what it means for a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// `None` for a file without one.
    pub label: Option<Label>,
    pub access: Access,
    /// Whether that is all the container needs.
    pub is_enough: bool,
    /// Whether the policy could not be asked.
    pub is_assumed: bool,
}

/// What `label` on `path` means for `accessor`, which is `None` if labels do not limit it.
pub fn judge(
    snapshot: &Snapshot,
    path: &Path,
    label: Option<Label>,
    accessor: Option<&Accessor>,
    needs: Access,
) -> Found {
    let permission = accessor.zip(label.as_ref()).map(|(a, l)| snapshot.policy.permission(a, l));
    let unasked = if accessor.is_some() { Access::None } else { Access::Write };
    let access = permission.map_or(unasked, |permission| permission.access);
    Found {
        label,
        access,
        is_enough: access >= least_needed(snapshot, path, needs),
        is_assumed: permission.is_some_and(|permission| permission.is_assumed),
    }
}

/// No label can make a read-only mount writable.
fn least_needed(snapshot: &Snapshot, path: &Path, needs: Access) -> Access {
    if snapshot.mounts.is_read_only(path) { Access::Read } else { needs }
}

impl Claim {
    /// The access that is enough for it to do without its label. `None` if nothing is: an operator
    /// who gives a label for a plain path wants that label, and a hidden mount cannot be judged.
    pub fn would_settle_for(&self, item: &Item, snapshot: &Snapshot) -> Option<Access> {
        let path = match &item.subject {
            Subject::Volume(volume) if volume.is_visible() => volume.path(),
            Subject::HostPath(path) => path,
            _ => return None,
        };
        // Where no mount was seen, a volume that can only be read is probably meant to be.
        let is_unseen = self.relabelling == Relabelling::Unknown;
        Some(if is_unseen { Access::Read } else { least_needed(snapshot, path, self.needs) })
    }

    /// Whether the tree is to be left if it can be used as it is, since it is not ours to label.
    pub fn prefers_it_as_it_is(&self, path: &Path, snapshot: &Snapshot) -> bool {
        self.relabelling != Relabelling::Wanted || snapshot.mounts.is_read_only(path)
    }
}
