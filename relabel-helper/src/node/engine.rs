//! The container engines, and where they keep their bundles.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use selinux_relabel::MountTable;

use super::Container;
use super::bundle::unreadable;

/// CRI-O's runroot, then the state directories of containerd, k3s and RKE2, k0s and MicroK8s.
const ROOTS: [&str; 5] = [
    "/run/containers/storage",
    "/run/containerd",
    "/run/k3s/containerd",
    "/run/k0s/containerd",
    "/var/snap/microk8s/common/run/containerd",
];
const CONTAINERD_TASKS: &str = "io.containerd.runtime.v2.task";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    CriO,
    Containerd,
    Podman,
    /// A runtime that was called directly.
    Other,
}

impl Engine {
    /// Each engine passes on the other's annotations from the pod, so only the place tells.
    ///
    /// CRI-O and Podman share a layout. Podman's bundles are in its graph root unless its store is
    /// transient, and then `manager` tells, which CRI-O always overwrites.
    pub(super) fn of(bundle: &Path, manager: Option<&str>) -> Self {
        let upwards: Vec<_> = bundle.iter().rev().map(OsStr::to_string_lossy).collect();
        let upwards: Vec<_> = upwards.iter().map(AsRef::as_ref).collect();
        match upwards[..] {
            [_, _, CONTAINERD_TASKS, ..] => Self::Containerd,
            ["userdata", _, store, ref above @ ..] if store.ends_with("-containers") => {
                let is_graph_root = matches!(above, ["storage", "containers", "lib" | "share", ..]);
                if is_graph_root || manager == Some("libpod") { Self::Podman } else { Self::CriO }
            }
            _ => Self::Other,
        }
    }

    /// The id of the container that a bundle is for.
    pub(super) fn container_id(self, bundle: &Path) -> String {
        let directory = match self {
            Self::CriO | Self::Podman => bundle.parent().unwrap_or(bundle),
            Self::Containerd | Self::Other => bundle,
        };
        directory.file_name().unwrap_or_default().to_string_lossy().into()
    }
}

/// Every bundle in the usual places, in `more_roots`, and beside the one that is starting.
pub(super) fn bundles(
    more_roots: &[PathBuf],
    starting: Option<&Container>,
    mounts: &MountTable,
    errors: &mut Vec<String>,
) -> BTreeSet<PathBuf> {
    let mut list = |directory: &Path| match fs::read_dir(directory) {
        Ok(entries) => {
            let entries =
                entries.flatten().filter(|entry| entry.file_type().is_ok_and(|t| t.is_dir()));
            entries.map(|entry| entry.path()).collect()
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => {
            errors.push(unreadable(directory, &error));
            Vec::new()
        }
    };
    let own_root =
        starting.filter(|s| s.engine != Engine::Other).and_then(|s| s.bundle.ancestors().nth(3));
    let roots = ROOTS.iter().map(Path::new).chain(more_roots.iter().map(PathBuf::as_path));
    let roots: BTreeSet<_> = roots.chain(own_root).collect();

    let mut bundles = BTreeSet::new();
    for store in roots.into_iter().flat_map(&mut list).collect::<Vec<_>>() {
        if store.ends_with(CONTAINERD_TASKS) {
            bundles.extend(list(&store.join("k8s.io")));
        } else if store.to_string_lossy().ends_with("-containers") {
            bundles.extend(list(&store).into_iter().map(|container| container.join("userdata")));
        }
    }
    // Podman keeps the bundles of stopped containers, but unmounts their /dev/shm.
    bundles.retain(|bundle| {
        Engine::of(bundle, None) != Engine::Podman || mounts.is_mount_point(bundle.join("shm"))
    });
    bundles
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_place_of_a_bundle_tells_its_engine() {
        for (bundle, manager, engine) in [
            ("/run/containers/storage/overlay-containers/1/userdata", "cri-o", Engine::CriO),
            ("/run/containers/storage/overlay-containers/1/userdata", "libpod", Engine::Podman),
            ("/var/lib/containers/storage/vfs-containers/1/userdata", "cri-o", Engine::Podman),
            (
                "/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/1",
                "cri-o",
                Engine::Containerd,
            ),
            ("/tmp/bundle", "cri-o", Engine::Other),
        ] {
            assert_eq!(Engine::of(Path::new(bundle), Some(manager)), engine, "{bundle}");
        }
    }
}
