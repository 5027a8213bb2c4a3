//! The names that kubelet gives to its files, and what they tell about a path without opening it.
//!
//! ```text
//! ROOT/pki
//! ROOT/plugins/kubernetes.io/csi/DRIVER/HASH/globalmount
//! ROOT/pods/UID/volumes/PLUGIN/NAME                 for CSI, NAME/mount
//! ROOT/pods/UID/volume-subpaths/NAME/CONTAINER/INDEX
//! ROOT/pods/UID/containers/CONTAINER/ATTEMPT        a termination log
//! ROOT/pods/UID/etc-hosts
//! ```

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) const PODS: &str = "pods";
pub(super) const PLUGINS: &str = "plugins";
pub(super) const KEYS: &str = "pki";
pub(super) const STAGED: &str = "globalmount";
pub(super) const VOLUMES: &str = "volumes";
pub(super) const SUB_PATHS: &str = "volume-subpaths";
pub(super) const HOSTS_FILE: &str = "etc-hosts";
pub(super) const TERMINATION_LOGS: &str = "containers";
pub(super) const CSI_MOUNT: &str = "mount";
/// What the directory of each of kubelet's own plugins starts with.
pub(super) const IN_TREE: &str = "kubernetes.io~";

/// A path in a pod's directory, classified by its components alone. No file is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodPath<'a> {
    directory: &'a Path,
    area: Area,
}

/// The part of a pod's directory that a path is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Area {
    /// The directory itself, or its `volumes`.
    Whole,
    /// In `volumes`.
    Volume,
    /// In `volume-subpaths`.
    SubPath,
    /// `etc-hosts`, or among the termination logs.
    PodFile,
    /// Kubelet's own records, or block devices.
    Other,
}

impl<'a> PodPath<'a> {
    /// Classifies `path`, if it is in `directory`. The caller must know that `directory` is a
    /// pod's.
    pub fn within(directory: &Path, path: &'a Path) -> Option<Self> {
        let rest = path.strip_prefix(directory).ok()?;
        let mut names = rest.iter();
        let area = match (names.next().map(OsStr::to_str), names.next()) {
            (None, _) | (Some(Some(VOLUMES)), None) => Area::Whole,
            (Some(Some(VOLUMES)), Some(_)) => Area::Volume,
            (Some(Some(SUB_PATHS)), Some(_)) => Area::SubPath,
            (Some(Some(HOSTS_FILE | TERMINATION_LOGS)), _) => Area::PodFile,
            _ => Area::Other,
        };
        Some(Self { directory: path.ancestors().nth(rest.iter().count())?, area })
    }

    /// Classifies `path`, if it is in a volume or subPath of a pod under any kubelet root.
    ///
    /// The outermost match counts, since a pod can imitate the layout inside its volume.
    pub(crate) fn anywhere(path: &'a Path) -> Option<Self> {
        let is_unmistakable = |found: &Self| match found.area {
            Area::SubPath => true,
            Area::Volume => {
                (path.iter().nth(found.directory.iter().count() + 1)).is_some_and(names_its_vendor)
            }
            _ => false,
        };
        let named = path.ancestors().filter(|directory| is_named_as_a_pod(directory));
        named.filter_map(|directory| Self::within(directory, path)).filter(is_unmistakable).last()
    }

    /// The pod's directory.
    pub fn directory(&self) -> &'a Path {
        self.directory
    }

    /// The pod's uid.
    pub fn uid(&self) -> &'a OsStr {
        self.directory.file_name().unwrap_or_default()
    }

    /// Where in the directory the path is.
    pub fn area(&self) -> Area {
        self.area
    }
}

/// Whether a plugin's directory is named `vendor~name`, as kubelet writes the plugin `vendor/name`.
/// The name of a FlexVolume driver may lack the vendor.
pub(super) fn names_its_vendor(plugin: &OsStr) -> bool {
    plugin.as_bytes().contains(&b'~')
}

pub(super) fn is_named_as_a_pod(directory: &Path) -> bool {
    directory.parent().is_some_and(|pods| pods.ends_with(PODS))
}

/// Whether `directory` has volumes of kubelet's own plugins, as only a pod's directory does.
pub(super) fn has_plugin_directories(directory: &Path) -> bool {
    let volumes = directory.join(VOLUMES);
    let is_in_tree =
        |entry: fs::DirEntry| entry.file_name().as_bytes().starts_with(IN_TREE.as_bytes());
    volumes.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
        && fs::read_dir(volumes).is_ok_and(|entries| entries.flatten().take(64).any(is_in_tree))
}

/// Whether at least `count` of the things that kubelet makes for every pod are in `directory`.
pub(super) fn has_pod_entries(directory: &Path, count: usize) -> bool {
    let names = [VOLUMES, PLUGINS, HOSTS_FILE, TERMINATION_LOGS];
    let there = names.iter().filter(|name| directory.join(name).symlink_metadata().is_ok());
    there.take(count).count() == count
}
