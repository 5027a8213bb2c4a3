//! Takes a long walk out of the pod's cgroup.
//!
//! With `conmon_cgroup = "pod"`, as on OpenShift, CRI-O runs hooks under the pod's limits. A CPU
//! limit then slows the walk, and the kernel charges the inodes that it caches to the application's
//! memory. CRI-O's own walk would run in its service's cgroup, so ours moves there. A move can take
//! longer than a whole short run, so only a long walk makes it.
//!
//! Only the worker process moves. It dies with its parent, which stays, so it still ends with the
//! pod.

use std::sync::OnceLock;
use std::{fs, io};

use selinux_relabel::internal::WalkListener;

const CGROUPS: &str = "/sys/fs/cgroup";

#[derive(Debug, Default)]
pub struct PodCgroup {
    pub pod_uid: OnceLock<String>,
    left: OnceLock<io::Result<()>>,
}

impl PodCgroup {
    /// Why a long walk had to stay under the pod's limits, if one did.
    pub fn why_not_left(&self) -> Option<&io::Error> {
        self.left.get()?.as_ref().err()
    }
}

impl WalkListener for PodCgroup {
    fn grows_long(&self) {
        self.left.get_or_init(|| match self.pod_uid.get() {
            Some(uid) if is_in_the_cgroup_of(uid) => join_crio(),
            _ => Ok(()),
        });
    }
}

/// Kubelet names a pod's cgroup after its uid, with underscores for dashes if systemd manages it.
fn is_in_the_cgroup_of(pod_uid: &str) -> bool {
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroups.replace('_', "-").contains(&format!("pod{pod_uid}"))
}

fn join_crio() -> io::Result<()> {
    // The service is in `system.slice`, unless the operator has given it a slice of its own.
    let slices = fs::read_dir(CGROUPS)?.flatten();
    let mut members = slices.map(|slice| slice.path().join("crio.service/cgroup.procs"));
    let members = members
        .find(|members| members.exists())
        .ok_or_else(|| io::Error::other("no slice of cgroup v2 has crio.service"))?;
    // 0 stands for the process that writes it.
    io::Write::write_all(&mut fs::File::options().write(true).open(members)?, b"0")
}
