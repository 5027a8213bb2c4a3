//! Kubelet's layout on disk: from a pod's directory to its volumes.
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

mod pod;
mod volume;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use self::pod::Pod;
pub use self::volume::{Volume, VolumeKind};
use crate::MountTable;

/// Where kubelet keeps its state unless it is told otherwise.
pub const DEFAULT_ROOT: &str = "/var/lib/kubelet";

const VOLUMES: &str = "volumes";
const SUB_PATHS: &str = "volume-subpaths";
const HOSTS_FILE: &str = "etc-hosts";
const TERMINATION_LOGS: &str = "containers";

/// Kubelet writes the plugin `vendor/name` as `vendor~name`.
fn is_plugin(name: &OsStr) -> bool {
    name.as_bytes().contains(&b'~')
}

/// The pod directory of a path that is in a pod's volume or subPath, going by the path alone.
///
/// The outermost match counts, since a pod can imitate the layout inside its volume.
pub(crate) fn enclosing_pod(path: &Path) -> Option<&Path> {
    let is_pod = |directory: &&Path| {
        let mut rest = path.strip_prefix(directory).unwrap_or(path).iter();
        directory.parent().is_some_and(|pods| pods.ends_with("pods"))
            && match (rest.next(), rest.next()) {
                (Some(first), Some(second)) => {
                    first == SUB_PATHS || (first == VOLUMES && is_plugin(second))
                }
                _ => false,
            }
    };
    path.ancestors().filter(is_pod).last()
}

pub(crate) fn has_plugin_directories(pod: &Path) -> bool {
    let volumes = pod.join(VOLUMES);
    let is_in_tree =
        |entry: fs::DirEntry| entry.file_name().as_bytes().starts_with(b"kubernetes.io~");
    volumes.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
        && fs::read_dir(volumes).is_ok_and(|entries| entries.flatten().take(64).any(is_in_tree))
}

/// Whether some pod has this directory, or one above it, mounted as a volume.
pub(crate) fn is_volume_of_a_pod(path: &Path, mounts: &MountTable) -> bool {
    let Some(location) = mounts.locate(path) else { return false };
    mounts.overlapping(&location).any(|point| {
        // A hostPath's subPath can be anything, kubelet's root included.
        enclosing_pod(point).is_some_and(|pod| point.starts_with(pod.join(VOLUMES)))
            && mounts.locate(point).is_some_and(|mounted| mounted.contains(&location))
    })
}
