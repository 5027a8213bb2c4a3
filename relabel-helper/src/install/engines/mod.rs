//! Which container engines this node has, and their configuration.

pub mod config_file;
pub mod crio_config;
pub mod newest;
pub mod podman_config;

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, io};

use selinux_relabel::internal::CONTAINERD_ROOTS;

use crate::flags::usual_places;

/// k3s and RKE2, which always run their pods with containerd unless they are told otherwise.
const DISTRIBUTIONS: [&str; 2] = ["/var/lib/rancher/k3s/agent", "/var/lib/rancher/rke2/agent"];

pub fn has_crio() -> bool {
    let signs = [crio_config::MAIN_FILE, crio_config::DROP_INS, crio_config::SOCKET];
    signs.iter().any(|path| Path::new(path).exists()) || is_on_path("crio")
}

pub fn has_podman() -> bool {
    is_on_path("podman") || podman_config::hooks_dir("").is_ok_and(|set| set.is_some())
}

/// Whether containerd is the engine that matters here.
///
/// An engine that runs pods outweighs one that is merely there, as containerd is beside Docker.
pub fn is_containerd() -> bool {
    let in_a_root = |name| CONTAINERD_ROOTS.iter().any(|root| Path::new(root).join(name).exists());
    let exists = |path: &str| Path::new(path).exists();
    if exists(crio_config::SOCKET) {
        return false;
    }
    let is_there = || exists("/etc/containerd/config.toml") || in_a_root("containerd.sock");
    in_a_root("io.containerd.runtime.v2.task/k8s.io")
        || !has_crio() && (DISTRIBUTIONS.into_iter().any(exists) || is_there() && !has_podman())
}

pub fn is_podman_alone() -> bool {
    has_podman() && !has_crio() && !is_containerd() && !usual_places().kubelet_root.exists()
}

pub fn is_crio() -> bool {
    has_crio() && !is_containerd()
}

fn is_on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|one| one.is_absolute() && one.join(program).is_file())
}

/// Runs a program for its stdout. If it fails, the error is its last line of stderr.
pub fn output_of(program: &str, arguments: &[&str]) -> io::Result<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output()?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let log = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(log.lines().last().unwrap_or(&output.status.to_string())))
}
