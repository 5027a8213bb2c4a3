//! Which container engines this node has, and their configuration.

pub mod config_file;
pub mod containerd_config;
pub mod crio_config;
pub mod podman_config;

use std::env;
use std::path::{Path, PathBuf};

use selinux_relabel::internal::CONTAINERD_ROOTS;

use self::containerd_config::MainFile;

pub fn has_crio() -> bool {
    let signs = [crio_config::MAIN_FILE, crio_config::DROP_INS, crio_config::SOCKET];
    signs.iter().any(|path| Path::new(path).exists()) || is_on_path("crio")
}

pub fn has_podman() -> bool {
    is_on_path("podman") || podman_config::hooks_dir("").is_ok_and(|set| set.is_some())
}

/// containerd's configuration, if that is the engine which matters here.
///
/// An engine that runs pods outweighs one that is merely there, as containerd is beside Docker.
pub fn containerd() -> Option<MainFile> {
    if Path::new(crio_config::SOCKET).exists() {
        return None;
    }
    let file = MainFile::find();
    let runs_pods = containerd_stores().any(|store| store.exists());
    let has_socket = |state: &&str| Path::new(state).join("containerd.sock").exists();
    let is_there = file.path.exists() || CONTAINERD_ROOTS.iter().any(has_socket);
    let is_for_pods =
        || file.is_generated() || file.read().is_ok_and(|config| !config.base_specs.is_empty());
    (runs_pods || (is_there && !has_crio() && (is_for_pods() || !has_podman()))).then_some(file)
}

/// Where containerd may keep the bundles of pods' containers.
pub fn containerd_stores() -> impl Iterator<Item = PathBuf> {
    let store = |state| Path::new(state).join("io.containerd.runtime.v2.task/k8s.io");
    CONTAINERD_ROOTS.into_iter().map(store)
}

fn is_on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|one| one.is_absolute() && one.join(program).is_file())
}
