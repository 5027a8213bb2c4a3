//! Which pods SELinux does not hold to categories of their own, and why.

use super::{Container, Life, PodInfo};
use crate::label::CATEGORIES;

/// Why SELinux does not hold a container to categories of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Unconfined {
    /// It is privileged, so the engine gave its processes no label.
    Privileged,
    /// It runs as `spc_t`, which labels do not limit.
    #[strum(serialize = "spc_t")]
    SuperPrivileged,
    /// CRI-O gave its processes no label, since it has `hostPID`, `hostIPC` or `hostNetwork`.
    HostNamespace,
    /// The engine gave its processes no label for another reason, such as that its SELinux is off.
    NoLabel,
    /// It has every category, so it can use the files of every pod.
    AllCategories,
    /// It runs at `s0`, so every pod can use its files.
    NoCategories,
}

impl Container {
    /// `None` if it is confined to a few categories, as containers are by default.
    pub fn unconfined(&self) -> Option<Unconfined> {
        let Some(process) = self.accessor() else { return Some(self.labels.why_unlabelled) };
        match process.level().categories().count() {
            _ if !process.is_confined() => Some(Unconfined::SuperPrivileged),
            0 => Some(Unconfined::NoCategories),
            count => (count == usize::from(CATEGORIES)).then_some(Unconfined::AllCategories),
        }
    }
}

impl PodInfo {
    /// The gravest reason among its containers that have not finished.
    pub fn unconfined(&self) -> Option<Unconfined> {
        let containers = self.containers.iter().filter(|it| it.life != Life::Finished);
        containers.filter_map(|container| container.unconfined()).min()
    }
}
