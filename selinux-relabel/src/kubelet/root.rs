//! A kubelet's root directory: which of its files are whose.

use std::ffi::OsStr;
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::layout::{self, KEYS, PLUGINS, PODS, STAGED};
use super::{Area, PodPath};
use crate::MountTable;

/// How many entries of a directory called `pods` are looked at to tell whether it is kubelet's.
const PODS_SAMPLED: usize = 16;

/// Kubelet's `--root-dir`. An engine may spell paths in it with or without its symlinks resolved.
#[derive(Clone, Debug)]
pub struct Root {
    given: PathBuf,
    resolved: PathBuf,
    given_pods: PathBuf,
    resolved_pods: PathBuf,
}

impl Root {
    /// Resolves `path` and its `pods`, each of which may be a symlink, and need not exist.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let given = std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().into());
        let given_pods = given.join(PODS);
        let resolve = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        Self { resolved: resolve(&given), resolved_pods: resolve(&given_pods), given, given_pods }
    }

    /// The root that a pod's directory is in. If that is not named `pods/UID`, only the directory
    /// that holds the pods is known.
    pub(crate) fn of_pod(directory: &Path) -> Self {
        let pods = directory.parent().unwrap_or(directory);
        let root = if pods.ends_with(PODS) { pods.parent().unwrap_or(pods) } else { directory };
        Self {
            given: root.into(),
            resolved: root.into(),
            given_pods: pods.into(),
            resolved_pods: pods.into(),
        }
    }

    /// The root as it was given, made absolute.
    pub fn path(&self) -> &Path {
        &self.given
    }

    /// The directory of the pod with this uid, with symlinks resolved. `uid` must be a single path
    /// component.
    pub fn pod_directory(&self, uid: impl AsRef<OsStr>) -> PathBuf {
        self.resolved_pods.join(uid.as_ref())
    }

    /// Rewrites a mount's source to the spelling that [`pod_directory`](Self::pod_directory) uses,
    /// in which `ROOT/pods` has its symlinks resolved. The filesystem is not touched.
    pub fn respell(&self, source: &Path) -> PathBuf {
        let rest = source.strip_prefix(&self.given_pods).map(|rest| self.resolved_pods.join(rest));
        rest.as_deref().unwrap_or(source).components().collect()
    }

    /// Classifies `path`, if it is in the directory of a pod under this root. The path must be
    /// spelled as [`respell`](Self::respell) returns it.
    pub fn pod_path<'a>(&self, path: &'a Path) -> Option<PodPath<'a>> {
        match path.strip_prefix(&self.resolved_pods).ok()?.components().next()? {
            Component::Normal(uid) => PodPath::within(&self.pod_directory(uid), path),
            _ => None,
        }
    }

    /// Like [`pod_path`](Self::pod_path), but also recognises a path in a volume or subPath under
    /// any other kubelet root, by its layout.
    pub fn any_pod_path<'a>(&self, path: &'a Path) -> Option<PodPath<'a>> {
        self.pod_path(path).or_else(|| PodPath::anywhere(path))
    }

    /// Like [`any_pod_path`](Self::any_pod_path), but only for a path in a volume or a subPath.
    pub(crate) fn volume_path<'a>(&self, path: &'a Path) -> Option<PodPath<'a>> {
        let is_in_a_volume =
            |found: &PodPath<'_>| matches!(found.area(), Area::Volume | Area::SubPath);
        self.pod_path(path).filter(is_in_a_volume).or_else(|| PodPath::anywhere(path))
    }

    /// Whether `path` starts with this root or its `pods`, as they are with symlinks resolved.
    pub fn contains(&self, path: &Path) -> bool {
        path.starts_with(&self.resolved) || path.starts_with(&self.resolved_pods)
    }

    /// Whether the files at `path` are kubelet's or a pod's own, whichever mount leads to them.
    pub(crate) fn owns_files_at(&self, path: &Path, mounts: &MountTable) -> bool {
        let Some(location) = mounts.locate(path) else { return false };
        // The pods may be on another disk than the root, and a volume on a tmpfs of its own.
        let is_in = |top: &Path| mounts.locate(top).is_some_and(|top| top.contains(&location));
        let is_own_tmpfs = |point: &Path| {
            self.pod_path(point).is_some_and(|found| found.area() != Area::SubPath)
                && is_in(point)
                && mounts.locate(point).is_some_and(|top| top.parent().is_none())
        };
        is_in(&self.resolved)
            || is_in(&self.resolved_pods)
            || (location.is_on_tmpfs()
                && mounts.showing(&location).any(|mount| is_own_tmpfs(&mount.point)))
    }

    /// Whether `directory` is or holds this root or its pods.
    pub(crate) fn is_in(&self, directory: &Path) -> bool {
        self.resolved.starts_with(directory) || self.resolved_pods.starts_with(directory)
    }

    pub(crate) fn resolved(&self) -> &Path {
        &self.resolved
    }

    pub(crate) fn pods(&self) -> &Path {
        &self.resolved_pods
    }
}

/// Whether `directory` is a kubelet root, going by whether pods have mounts under it. This finds a
/// root that the caller has not named.
pub(crate) fn is_root(directory: &Path, mounts: &MountTable) -> bool {
    let pods = directory.join(PODS);
    mounts.beneath(&pods).any(|mount| {
        PodPath::anywhere(&mount.point).is_some_and(|pod| pod.directory().parent() == Some(&pods))
    })
}

/// Whether `path`, in the kubelet root `root`, is kubelet's own and not a volume's.
pub(crate) fn is_kubelets_state(root: &Path, path: &Path, mounts: &MountTable) -> bool {
    let plugins = root.join(PLUGINS);
    let is_staged = || {
        path.starts_with(&plugins)
            && (path.iter().any(|name| name == STAGED)
                || (mounts.serving(path)).is_some_and(|mount| {
                    mount.point.parent().is_some_and(|p| p.starts_with(&plugins))
                }))
    };
    path.starts_with(root.join(KEYS))
        || !(path.starts_with(root.join(PODS)) || is_staged() || is_volume_of_a_pod(path, mounts))
}

/// Whether some pod has this directory, or one above it, mounted as a volume.
pub(super) fn is_volume_of_a_pod(path: &Path, mounts: &MountTable) -> bool {
    let Some(location) = mounts.locate(path) else { return false };
    mounts.showing(&location).any(|mount| {
        // A hostPath's subPath can be anything, kubelet's root included.
        PodPath::anywhere(&mount.point).is_some_and(|found| found.area() == Area::Volume)
            && mounts.locate(&mount.point).is_some_and(|mounted| mounted.contains(&location))
    })
}

/// Whether `path` is above the pods of any kubelet, going by their mounts or their layout.
pub(crate) fn holds_pods(path: &Path, mounts: &MountTable) -> bool {
    // What a pod creates in its own volume must not get that volume refused.
    if PodPath::anywhere(path).is_some() || is_volume_of_a_pod(path, mounts) {
        return false;
    }
    let mut mounted = mounts.beneath(path).filter_map(|mount| PodPath::anywhere(&mount.point));
    mounted.any(|found| found.directory() != path && found.directory().starts_with(path))
        || [path.to_owned(), path.join(PODS), path.join("kubelet").join(PODS)]
            .iter()
            .filter(|pods| pods.ends_with(PODS) && mounts.can_hold_labels(pods))
            .filter_map(|pods| fs::read_dir(pods).ok())
            .flat_map(|pods| pods.flatten().take(PODS_SAMPLED))
            .any(|pod| layout::has_plugin_directories(&pod.path()))
}
