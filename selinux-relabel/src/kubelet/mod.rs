//! Kubelet's layout on disk: from its root to a pod's directory, and from there to its volumes.
//!
//! Only kubelet's own directories and the mount table are read. No volume is opened unless it is
//! an ordinary directory, so a dead server cannot hang a listing.
//!
//! ```
//! use selinux_relabel::kubelet::{Pod, VolumeKind};
//! use selinux_relabel::MountTable;
//!
//! # let root = tempfile::tempdir()?;
//! # let directory = root.path().join("pods/44d24068");
//! # std::fs::create_dir_all(directory.join("volumes/kubernetes.io~configmap/config"))?;
//! # std::fs::create_dir_all(directory.join("volumes/kubernetes.io~nfs/share"))?;
//! let volumes = Pod::open(&directory)?.volumes(&MountTable::read()?)?;
//! let managed: Vec<_> = volumes.iter().filter(|volume| volume.kind().is_managed()).collect();
//! assert_eq!(managed.len(), 1);
//! assert_eq!(managed[0].kind(), VolumeKind::ConfigMap);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "bundles")]
mod host_volumes;
mod layout;
mod listing;
mod root;
mod volume;

#[cfg(feature = "bundles")]
pub(crate) use self::host_volumes::add_host_volumes;
pub use self::layout::{Area, PodPath};
pub use self::listing::Pod;
pub use self::root::Root;
pub(crate) use self::root::{holds_pods, is_kubelets_state, is_root};
pub use self::volume::{Volume, VolumeKind};

/// Where kubelet keeps its state unless it is told otherwise.
pub const DEFAULT_ROOT: &str = "/var/lib/kubelet";
