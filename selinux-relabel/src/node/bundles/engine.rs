//! Where the container engines keep their bundles, and what a bundle's place tells.
//!
//! A *root* is an engine's state directory. A *store* is a directory in it with one entry for each
//! container. CRI-O and Podman have two roots: the *run root*, which a reboot empties, and the
//! *graph root*, which lasts.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use crate::node::Engine;
use crate::{Error, MountTable};

pub const RUN_ROOT: &str = "/run/containers/storage";
/// Podman's bundles are here, and what CRI-O must keep over a reboot.
pub const GRAPH_ROOT: &str = "/var/lib/containers/storage";
/// The graph root of rootless Podman, in a home.
const ROOTLESS_ROOT: &str = ".local/share/containers/storage";
const USERS: &str = "/run/user";
/// The roots of plain containerd, of k3s and RKE2, of k0s, and of MicroK8s.
pub const CONTAINERD_ROOTS: [&str; 4] = [
    "/run/containerd",
    "/run/k3s/containerd",
    "/run/k0s/containerd",
    "/var/snap/microk8s/common/run/containerd",
];
const DOCKERS_ROOT: &str = "/run/docker/containerd/daemon";
const ROOTS: [&str; 7] = {
    let [containerd, k3s, k0s, microk8s] = CONTAINERD_ROOTS;
    [RUN_ROOT, GRAPH_ROOT, containerd, DOCKERS_ROOT, k3s, k0s, microk8s]
};
/// Each of these plugins has a store for every containerd namespace. The second plugin is used with
/// `sandboxer = "shim"`.
const CONTAINERD_PLUGINS: [&str; 2] =
    ["io.containerd.runtime.v2.task", "io.containerd.sandbox.controller.v1.shim"];
/// The stores of CRI-O and Podman are named after their driver, as in `overlay-containers`.
const STORE_SUFFIX: &str = "-containers";
const DRIVERS: [&str; 6] = ["overlay", "vfs", "btrfs", "zfs", "devicemapper", "aufs"];
const CONTAINERD_PREFIX: &str = "io.containerd.";
const USER_DATA: &str = "userdata";

/// Tells the engine by the bundle's path. Annotations cannot be trusted for that: a pod can set
/// those of another engine, and its own engine passes them on.
///
/// CRI-O and Podman share a layout. Podman's bundles are in its graph root unless its store is
/// transient. In that case the `manager` annotation decides, which a pod cannot forge because CRI-O
/// always overwrites it.
pub fn engine_of(bundle: &Path, manager: Option<&str>) -> Engine {
    let store = bundle.ancestors().nth(2).unwrap_or(bundle);
    if CONTAINERD_PLUGINS.iter().any(|plugin| store.ends_with(plugin)) {
        Engine::Containerd
    } else if !bundle.ends_with(USER_DATA) || !has_user_data(store) {
        Engine::Other
    } else if is_in_graph_root(store) || manager == Some("libpod") {
        Engine::Podman
    } else {
        Engine::CriO
    }
}

/// The id of the container that a bundle is for.
pub fn container_id(engine: Engine, bundle: &Path) -> String {
    let directory = match engine {
        Engine::CriO | Engine::Podman => bundle.parent().unwrap_or(bundle),
        Engine::Containerd | Engine::Other => bundle,
    };
    directory.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The root that a bundle is in, if it is none of the usual ones.
pub fn unusual_root(engine: Engine, bundle: &Path) -> Option<&Path> {
    let root = bundle.ancestors().nth(3)?;
    (engine != Engine::Other && ROOTS.iter().all(|usual| root != Path::new(usual))).then_some(root)
}

/// The directory that corresponds to `bundle` in `root`, the other root of CRI-O or Podman.
pub fn twin(bundle: &Path, root: &Path) -> PathBuf {
    let own_root = bundle.ancestors().nth(3).unwrap_or(bundle);
    root.join(bundle.strip_prefix(own_root).unwrap_or(bundle))
}

/// A container's bundle, relative to its store.
pub fn bundle_in(store: &Path, id: &str) -> PathBuf {
    if has_user_data(store) { [id, USER_DATA].join("/").into() } else { id.into() }
}

pub fn is_in_graph_root(store: &Path) -> bool {
    let ends = ["lib/containers/storage", "share/containers/storage"];
    store.parent().is_some_and(|root| ends.iter().any(|end| root.ends_with(end)))
}

/// Whether an engine made this source for a container and labels it, as it does `resolv.conf`.
pub fn is_engines_own(source: &Path) -> bool {
    let names: Vec<_> = source.iter().filter_map(OsStr::to_str).collect();
    names.windows(4).any(|names| match names {
        [store, _, USER_DATA, _] => {
            store.strip_suffix(STORE_SUFFIX).is_some_and(|driver| DRIVERS.contains(&driver))
        }
        [plugin, "sandboxes" | "containers", _, _] => plugin.starts_with(CONTAINERD_PREFIX),
        _ => false,
    })
}

/// The directories in `roots` that hold the engines' images and containers, but no volume.
pub fn state_in(roots: &[PathBuf]) -> Vec<PathBuf> {
    let is_state = |name: &String| {
        name.starts_with(CONTAINERD_PREFIX)
            || name.split('-').next().is_some_and(|d| DRIVERS.contains(&d))
    };
    let in_one = |root: &PathBuf| -> Vec<_> {
        let names = subdirectories(root).into_iter().flatten();
        names.filter(is_state).map(|name| root.join(name)).collect()
    };
    roots.iter().flat_map(in_one).collect()
}

/// The stores of the accounts that have run rootless Podman since they logged in.
///
/// An account can write anything in its store, but a bundle there is always taken for Podman's, and
/// so never for a pod's.
pub fn rootless_stores(mounts: &MountTable) -> Vec<PathBuf> {
    let root_of = |name: String| {
        let uid = name.parse().ok().filter(|&uid| rootless_run_root(uid).is_dir())?;
        let root = mounts.resolve(home_of(uid)?).join(ROOTLESS_ROOT);
        mounts.is_local(&root).then_some(root)
    };
    let roots = subdirectories(USERS.as_ref()).into_iter().flatten().filter_map(root_of);
    let stores_in =
        |root: PathBuf| DRIVERS.map(|driver| root.join(format!("{driver}{STORE_SUFFIX}")));
    roots.flat_map(stores_in).filter(|store| store.is_dir()).collect()
}

/// Asks the node's `getent`, since a static binary cannot load the modules that know the accounts
/// of a directory service.
fn home_of(uid: u32) -> Option<PathBuf> {
    let account = Command::new("getent").args(["passwd", &uid.to_string()]).output().ok()?.stdout;
    account.split(|&byte| byte == b':').nth(5).map(|home| OsStr::from_bytes(home).into())
}

pub fn rootless_run_root(uid: u32) -> PathBuf {
    format!("{USERS}/{uid}/containers").into()
}

/// The stores in the usual roots and in `more_roots`.
pub fn stores(more_roots: &[PathBuf], errors: &mut Vec<Error>) -> BTreeSet<PathBuf> {
    let mut list = |directory: &Path| match subdirectories(directory) {
        Ok(names) => names.map(|name| directory.join(name)).collect(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => {
            errors.push(unreadable(directory, error));
            Vec::new()
        }
    };
    let roots = ROOTS.iter().map(Path::new).chain(more_roots.iter().map(PathBuf::as_path));
    let mut stores = BTreeSet::new();
    for root in roots.collect::<BTreeSet<_>>() {
        for directory in list(root) {
            if CONTAINERD_PLUGINS.iter().any(|plugin| directory.ends_with(plugin)) {
                stores.extend(list(&directory));
            } else if has_user_data(&directory) {
                stores.insert(directory);
            }
        }
    }
    stores
}

pub fn unreadable(bundle: &Path, cause: io::Error) -> Error {
    Error::io("read the bundle", bundle, cause)
}

pub fn subdirectories(directory: &Path) -> io::Result<impl Iterator<Item = String> + use<>> {
    let entries = fs::read_dir(directory)?.flatten();
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    Ok(directories.filter_map(|entry| entry.file_name().into_string().ok()))
}

fn has_user_data(store: &Path) -> bool {
    store.as_os_str().as_encoded_bytes().ends_with(STORE_SUFFIX.as_bytes())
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
            ("/run/k3s/io.containerd.runtime.v2.task/k8s.io/1", "cri-o", Engine::Containerd),
            ("/run/c/io.containerd.sandbox.controller.v1.shim/k8s.io/1", "", Engine::Containerd),
            ("/tmp/bundle", "cri-o", Engine::Other),
        ] {
            assert_eq!(engine_of(Path::new(bundle), Some(manager)), engine, "{bundle}");
        }
    }

    #[test]
    fn a_host_path_is_not_taken_for_an_engines_file() {
        for (source, is_engines) in [
            ("/run/containers/storage/overlay-containers/1/userdata/run/secrets", true),
            ("/var/lib/containerd/io.containerd.grpc.v1.cri/sandboxes/1/hostname", true),
            ("/srv/userdata/photos", false),
            ("/srv/app-containers/1/userdata/x", false),
            ("/srv/sandboxes/1/x", false),
        ] {
            assert_eq!(is_engines_own(Path::new(source)), is_engines, "{source}");
        }
    }
}
