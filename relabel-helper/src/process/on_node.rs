//! `--on-node`: from a privileged hostPID container into the container engine's mount namespace.
//!
//! Pods' volumes are mounted in that namespace. It need not be PID 1's: OpenShift can give kubelet
//! and CRI-O one of their own. But the process that started this container, conmon or a shim, is in
//! it. So it is the namespace of our nearest ancestor that does not share ours.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;

use nix::sched::{CloneFlags, setns};
use nix::unistd::getppid;
use selinux_relabel::Host;

use crate::format::Fatal;

/// Enters the engine's mount namespace. No other thread may be running.
///
/// Call it in the [worker](super::worker). The container's first process must stay behind,
/// since `kubectl exec` joins its namespaces, and would not find the binary in the node's.
pub fn enter() -> Result<(), Fatal> {
    let entered = engines_namespace()
        .and_then(|found| found.map(|it| Ok(setns(it, CloneFlags::CLONE_NEWNS)?)).transpose());
    let why = match entered {
        Ok(Some(())) => {
            Host::after_entering_its_namespace();
            return Ok(());
        }
        Ok(None) => {
            "the engine's processes are not visible from here; give the pod hostPID: true, or on \
                     the node itself leave the flag out"
                .into()
        }
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
            format!("{cause}; run the container as root, with privileged: true")
        }
        Err(cause) => format!("{cause}; it needs /proc, and a second process"),
    };
    Err(Fatal::bad_input(format!(
        "--on-node cannot enter the container engine's mount namespace: {why}"
    )))
}

/// The uid of the pod that we run in. The container's first process has stayed in its namespace,
/// where kubelet has mounted `UID/containers/NAME/ID` as the termination log.
pub fn pod_uid() -> Option<String> {
    let mounts = fs::read(format!("/proc/{}/mountinfo", getppid())).ok()?;
    String::from_utf8_lossy(&mounts).lines().find_map(|line| {
        let [_, _, _, source, "/dev/termination-log", ..] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        source.rsplit('/').nth(3).map(String::from)
    })
}

fn engines_namespace() -> io::Result<Option<File>> {
    let own = fs::metadata("/proc/self/ns/mnt")?.ino();
    let mut ancestor = getppid().as_raw();
    // A parent outside our PID namespace is 0.
    while ancestor != 0 {
        match File::open(format!("/proc/{ancestor}/ns/mnt")) {
            Ok(namespace) if namespace.metadata()?.ino() != own => return Ok(Some(namespace)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            // This ancestor shares our namespace, or is exiting and has none.
            _ => ancestor = parent_of(ancestor)?,
        }
    }
    Ok(None)
}

fn parent_of(pid: i32) -> io::Result<i32> {
    let status = fs::read(format!("/proc/{pid}/status"))?;
    let status = String::from_utf8_lossy(&status);
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok());
    parent.ok_or(io::ErrorKind::InvalidData.into())
}
