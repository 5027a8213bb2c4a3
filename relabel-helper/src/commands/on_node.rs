//! `--on-node`: from a privileged hostPID container into the container engine's mount namespace.
//!
//! Pods' volumes are mounted in that namespace. It need not be PID 1's: OpenShift can give kubelet
//! and CRI-O one of their own. But the process that started this container, conmon or a shim, is in
//! it. So it is the namespace of our nearest ancestor that does not share ours.

use std::fs::{self, File};
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getppid};
use selinux_relabel::Host;

use super::{exit_code, understudy};
use crate::model::{OffNode, Severity};

/// Forks, and returns in the child, which has entered the engine's mount namespace. No other thread
/// may be running.
///
/// This process stays behind, since `kubectl exec` joins the namespaces of a container's first
/// process, and would not find the binary in the node's.
pub fn enter() -> Result<(), OffNode> {
    let namespace = engines_namespace()?;
    leave_parent_behind().map_err(|error| OffNode::Failed(error.into()))?;
    setns(namespace, CloneFlags::CLONE_NEWNS).map_err(io::Error::from)?;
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

fn leave_parent_behind() -> io::Result<()> {
    let stops = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    // The signals are blocked before the fork, so that none is lost.
    let mask = stops.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let signals = SignalFd::with_flags(&stops, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    understudy::split(exit_code(Severity::Failed), |child, from_child| {
        exit_code(pass_on(&signals, child, from_child))
    })?;
    Ok(mask.thread_set_mask()?)
}

/// Passes signals on to the child until it is done. Returns the severity to exit with if the child
/// has given no exit code.
fn pass_on(signals: &SignalFd, child: Pid, from_child: &PipeReader) -> Severity {
    let mut severity = Severity::Failed;
    loop {
        let mut ready =
            [from_child.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        _ = poll(&mut ready, PollTimeout::NONE);
        while let Ok(Some(received)) = signals.read_signal() {
            severity = Severity::Stopped;
            // A terminal signals the child as well, and a second signal would end it at once.
            if received.ssi_code != libc::SI_KERNEL {
                _ = kill(child, Signal::try_from(received.ssi_signo.cast_signed()).ok());
            }
        }
        if ready[0].any() == Some(true) {
            return severity;
        }
    }
}
