//! Whether a container can use something that is not labelled for it.

use std::path::Path;

use selinux_relabel::{Access, Accessor, Label, Policy};

use super::{Claim, Item, Subject};
use crate::model::{Relabelling, Use};
use crate::node::Snapshot;

/// What a container needs of a tree, in order to do without its own label there.
#[derive(Clone, Debug)]
pub struct Need {
    /// `None` for a container that labels do not limit.
    accessor: Option<Accessor>,
    access: Access,
    /// No mount of it was seen, so it may be a read-only one.
    is_guessed: bool,
    policy: Policy,
}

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

impl Need {
    pub fn of_use(user: &Use, path: &Path, snapshot: &Snapshot) -> Self {
        let accessor = user.container.confinement().cloned();
        Self::new(accessor, user.needs, user.relabelling, path, snapshot)
    }

    /// `None` if only the claim's own label will do: an operator who gives a label for a plain path
    /// wants that label, and a mount that is out of sight cannot be judged.
    pub fn of_claim(claim: &Claim, item: &Item, snapshot: &Snapshot) -> Option<Self> {
        let path = match &item.subject {
            Subject::Volume(volume) if volume.is_visible() => volume.path(),
            Subject::HostPath(path) => path,
            _ => return None,
        };
        Some(Self::new(claim.accessor(), claim.needs, claim.relabelling, path, snapshot))
    }

    fn new(
        accessor: Option<Accessor>,
        access: Access,
        relabelling: Relabelling,
        path: &Path,
        snapshot: &Snapshot,
    ) -> Self {
        // No label can make a read-only mount writable.
        let access = if snapshot.mounts.is_read_only(path) { Access::Read } else { access };
        let is_guessed = relabelling == Relabelling::Unknown;
        Self { accessor, access, is_guessed, policy: snapshot.policy.clone() }
    }

    pub fn is_met_by_any_label(&self) -> bool {
        self.accessor.is_none()
    }

    pub fn judge(&self, label: Option<Label>) -> Found {
        let asked = self.accessor.as_ref().zip(label.as_ref());
        let permission = asked.map(|(accessor, label)| self.policy.permission(accessor, label));
        let unasked = if self.is_met_by_any_label() { Access::Write } else { Access::None };
        let access = permission.map_or(unasked, |permission| permission.access);
        // Somebody chose a container's read-only type. That `/opt` is readable is mere chance.
        let is_meant_to_be_read = self.is_guessed
            && access == Access::Read
            && label.as_ref().is_some_and(is_for_containers);
        Found {
            label,
            access,
            is_enough: access >= self.access || is_meant_to_be_read,
            is_assumed: permission.is_some_and(|permission| permission.is_assumed),
        }
    }
}

impl Claim {
    /// Whether the tree is to be left if it can be used as it is, since it is not ours to label.
    pub fn prefers_it_as_it_is(&self, path: &Path, snapshot: &Snapshot) -> bool {
        self.relabelling != Relabelling::Wanted
            || snapshot.mounts.is_read_only(path)
            || !snapshot.mounts.can_hold_labels(path)
    }
}

/// As opposed to a type of the host's that containers happen to be allowed to read.
pub(super) fn is_for_containers(label: &Label) -> bool {
    label.is_container_file() || label.type_name().starts_with("container_")
}
