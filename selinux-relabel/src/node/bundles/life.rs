//! Whether a container still runs. A bundle is no proof of that, since CRI-O and Podman keep the
//! bundles of stopped containers.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde::Deserialize;

use super::bundle::{Bundle, read_json};
use super::engine::{GRAPH_ROOT, RUN_ROOT, rootless_run_root, twin};
use crate::MountTable;
use crate::node::{Container, Engine, Life, Role};

/// What can be told of the container's life now.
pub fn of(bundle: &Bundle, mounts: &MountTable) -> Life {
    match (bundle.container.engine, bundle.container.role) {
        (Engine::Podman, _) | (Engine::CriO, Role::Standalone) => of_podmans(bundle, mounts),
        (Engine::CriO, Role::Member) => of_crios(bundle),
        // CRI-O unmounts a pod's /dev/shm when it stops the sandbox.
        (Engine::CriO, Role::Sandbox) if !has_shared_memory(bundle, mounts) => Life::Vanished,
        // containerd deletes a bundle when its container exits.
        _ => Life::Running,
    }
}

fn of_crios(bundle: &Bundle) -> Life {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct SavedState {
        exit_code: Option<i32>,
    }
    // A root filesystem is GRAPH_ROOT/DRIVER/LAYER/merged, or as deep with other drivers.
    let graph_root = bundle.root_filesystem.as_deref().and_then(|path| path.ancestors().nth(3));
    let lasting = twin(&bundle.container.bundle, graph_root.unwrap_or(GRAPH_ROOT.as_ref()));
    let exit_code: Option<i32> = read_json(&lasting.join("exit"))
        .or_else(|| read_json::<SavedState>(&lasting.join("state.json"))?.exit_code);
    match exit_code {
        Some(0) => Life::Finished,
        Some(_) => Life::Unknown,
        None => match is_alive(&bundle.container.bundle) {
            Some(true) => Life::Running,
            Some(false) if bundle.is_first_attempt => Life::Vanished,
            _ => Life::Unknown,
        },
    }
}

/// Tries several signs of life, since none is always there: a container in a Podman pod, or with
/// `--ipc=host`, has no `/dev/shm` of its own, and a rootless container's mounts are in another
/// namespace.
fn of_podmans(bundle: &Bundle, mounts: &MountTable) -> Life {
    let directory = &bundle.container.bundle;
    let in_run_root = in_run_root(directory);
    let places = [bundle.own_files.as_deref(), Some(&in_run_root), Some(directory)];
    let is_running = has_shared_memory(bundle, mounts)
        || bundle.root_filesystem.as_ref().is_some_and(|path| mounts.is_mount_point(path))
        || places.into_iter().flatten().find_map(is_alive) == Some(true);
    if is_running { Life::Running } else { Life::Finished }
}

/// The id of the container's process, if its engine has left that in a usual place.
pub fn process_of(container: &Container) -> Option<u32> {
    let bundle = &container.bundle;
    let files =
        [bundle.join("pidfile"), bundle.join("init.pid"), in_run_root(bundle).join("pidfile")];
    files.iter().find_map(|file| read_json(file))
}

/// Where Podman keeps the files of a container that last only while it runs.
fn in_run_root(bundle: &Path) -> PathBuf {
    let run_root = match bundle.metadata().map(|metadata| metadata.uid()) {
        Ok(owner @ 1..) => rootless_run_root(owner),
        _ => RUN_ROOT.into(),
    };
    twin(bundle, &run_root)
}

fn has_shared_memory(bundle: &Bundle, mounts: &MountTable) -> bool {
    mounts.is_mount_point(bundle.container.bundle.join("shm"))
}

/// Whether the process of the `pidfile` in `directory` exists. A refusal to signal it means yes.
fn is_alive(directory: &Path) -> Option<bool> {
    let pid = read_json(&directory.join("pidfile")).filter(|&pid| pid > 0)?;
    Some(kill(Pid::from_raw(pid), None) != Err(Errno::ESRCH))
}
