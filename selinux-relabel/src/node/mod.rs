//! The pods and containers on this node, and what they mount.
//!
//! A [`Snapshot`] describes them at one moment, and a run gets it through [`Holders`]. A *bundle*
//! is the directory in which an engine keeps a container's `config.json`. A *standalone* container
//! is one that kubelet does not know of, such as Podman's or Docker's.

#[cfg(feature = "bundles")]
mod bundles;
mod container;
mod covering;
mod disk;
mod holders;
mod holdings;
mod party;
mod pod;
mod snapshot;

#[cfg(feature = "bundles")]
pub use self::bundles::{CONTAINERD_ROOTS, Places, Reader, read_limited};
pub use self::container::{Bind, Container, Engine, Labels, Life, NoPod, Role, Unconfined};
pub use self::covering::Covered;
#[cfg(test)]
pub(crate) use self::disk::Unknown;
pub(crate) use self::disk::{Disk, RealDisk, has_link};
pub use self::holders::{Freshness, Holders};
pub(crate) use self::holdings::{HeldAs, Holding};
pub use self::party::{Party, PodId};
pub use self::pod::{ContextOption, PodInfo, Use, Volumes};
pub use self::snapshot::{Lifecycle, Snapshot};
