//! What a container needs of a tree, and whether a label other than its own will do.

use super::{Access, Accessor, Label, Policy};

/// What one container needs of a tree. See [`Relabel::usable_by`](crate::Relabel::usable_by).
///
/// ```
/// use selinux_relabel::{Access, Accessor, Need, Policy, Relabelling};
///
/// let pod = Accessor::with_mount_label("system_u:object_r:container_file_t:s0:c1,c2".parse()?);
/// let need = Need::new(Some(pod), Access::Write, Relabelling::NotWanted, Policy::assumed());
/// assert!(need.judge(Some("system_u:object_r:container_file_t:s0".parse()?)).is_enough);
/// assert!(!need.judge(Some("system_u:object_r:var_lib_t:s0".parse()?)).is_enough);
/// # Ok::<(), selinux_relabel::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Need {
    accessor: Option<Accessor>,
    access: Access,
    relabelling: Relabelling,
    policy: Policy,
    /// False on a mount that is read-only or holds no labels.
    pub(crate) can_be_labelled: bool,
}

/// Whether kubelet wants a mount relabelled. If containers differ, the least of these counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relabelling {
    /// It does, so the tree gets the container's own label wherever that is possible.
    Wanted,
    /// The container's mounts are not known, so this one may be read-only.
    Unknown,
    /// It does not, as for a read-only persistent volume.
    NotWanted,
}

/// A label that was found, and what it means for a container.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// `None` for a file without one.
    pub label: Option<Label>,
    /// What the container may do with the file.
    pub access: Access,
    /// Whether that is all the container needs.
    pub is_enough: bool,
    /// Whether the usual rules were assumed, because the policy could not be asked.
    pub is_assumed: bool,
}

impl Need {
    /// `accessor` is `None` for a container that runs without a label, and so can use any file.
    pub fn new(
        accessor: Option<Accessor>,
        access: Access,
        relabelling: Relabelling,
        policy: Policy,
    ) -> Self {
        Self { accessor, access, relabelling, policy, can_be_labelled: true }
    }

    /// This need on a mount. On a read-only one, reading is enough.
    pub(crate) fn on_mount(self, is_read_only: bool, holds_labels: bool) -> Self {
        let access = if is_read_only { self.access.min(Access::Read) } else { self.access };
        Self { access, can_be_labelled: !is_read_only && holds_labels, ..self }
    }

    /// Whether the container runs without a label.
    pub(crate) fn is_met_by_any_label(&self) -> bool {
        self.accessor.is_none()
    }

    /// Whether a tree that the container can use keeps its labels: kubelet has not asked for
    /// others, or the mount cannot take them.
    pub(crate) fn prefers_it_as_it_is(&self) -> bool {
        self.relabelling != Relabelling::Wanted || !self.can_be_labelled
    }

    /// What a file with this label means for the container.
    pub fn judge(&self, label: Option<Label>) -> Found {
        let asked = self.accessor.as_ref().zip(label.as_ref());
        let permission = asked.map(|(accessor, label)| self.policy.permission(accessor, label));
        let unasked = if self.is_met_by_any_label() { Access::Write } else { Access::None };
        let access = permission.map_or(unasked, |permission| permission.access);
        // A read-only type for containers suggests that the unknown mount is read-only. A type of
        // the host's that happens to be readable, as that of `/opt`, suggests nothing.
        let is_meant_to_be_read = self.relabelling == Relabelling::Unknown
            && access == Access::Read
            && label.as_ref().is_some_and(Label::is_for_containers);
        Found {
            label,
            access,
            is_enough: access >= self.access || is_meant_to_be_read,
            is_assumed: permission.is_some_and(|permission| permission.is_assumed),
        }
    }
}
