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

use crate::model::OffNode;

/// Enters the engine's mount namespace. No other thread may be running.
///
/// Call it in the [worker](super::worker_process). The container's first process must stay behind,
/// since `kubectl exec` joins its namespaces, and would not find the binary in the node's.
pub fn enter() -> Result<(), OffNode> {
    setns(engines_namespace()?, CloneFlags::CLONE_NEWNS).map_err(io::Error::from)?;
    Host::after_entering_its_namespace();
    Ok(())
}

fn engines_namespace() -> Result<File, OffNode> {
    let own = fs::metadata("/proc/self/ns/mnt")?.ino();
    let mut ancestor = getppid().as_raw();
    // A parent outside our PID namespace is 0.
    while ancestor != 0 {
        match File::open(format!("/proc/{ancestor}/ns/mnt")) {
            Ok(namespace) if namespace.metadata()?.ino() != own => return Ok(namespace),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            // This ancestor shares our namespace, or is exiting and has none.
            _ => ancestor = parent_of(ancestor)?,
        }
    }
    Err(OffNode::NoAncestor)
}

fn parent_of(pid: i32) -> io::Result<i32> {
    let status = fs::read(format!("/proc/{pid}/status"))?;
    let status = String::from_utf8_lossy(&status);
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok());
    parent.ok_or(io::ErrorKind::InvalidData.into())
}
