//! This node as the engines' bundles, kubelet's directories and the mount table describe it.
//!
//! A [`Reader`] does all the reading, and keeps a [`Snapshot`] up to date. No API server is asked.
//!
//! A *bundle* is the directory in which an engine keeps a container's `config.json`. An *outsider*
//! is a container that kubelet does not know of, such as Podman's or Docker's.

mod bundle;
mod catalogue;
mod csi;
mod disk;
mod engine;
mod holdings;
mod index;
mod life;
mod reader;
mod snapshot;

pub use self::bundle::read_limited;
pub use self::csi::Lifecycle;
pub use self::disk::{Disk, NamedPath, RealDisk, Unknown, has_link};
pub use self::engine::CONTAINERD_ROOTS;
pub use self::holdings::{Holder, Title};
pub use self::reader::{Places, Reader};
pub use self::snapshot::Snapshot;
