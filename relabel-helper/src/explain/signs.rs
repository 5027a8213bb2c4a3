//! What a denial's own fields suggest about its file, its device and its container.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sys::stat::{major, minor};
use selinux_relabel::Location;

use super::input::{Denial, Platform};
use super::types::{self, System};
use super::users::Source;

/// Where an image keeps its programs, in `/` or `/usr`. Pods hardly ever mount a volume there.
const PROGRAMS: [&str; 5] = ["bin", "lib", "lib64", "libexec", "sbin"];
/// The kernel's own filesystems, as `dev=` names them.
const KERNELS: [&str; 8] =
    ["proc", "sysfs", "devtmpfs", "cgroup", "cgroup2", "devpts", "mqueue", "nsfs"];
/// Shared filesystems, as `dev=` names them. NFS appears as a device number instead, such as
/// `0:52`.
const SHARES: [&str; 6] = ["cifs", "smb3", "ceph", "fuse", "virtiofs", "9p"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device<'a> {
    NotGiven,
    Tmpfs,
    Overlay,
    Kernel,
    Share,
    /// A block device, by the kernel's name for it, such as `sda3` or `dm-0`.
    Disk(&'a str),
}

impl<'a> Device<'a> {
    pub fn of(denial: &'a Denial) -> Self {
        match denial.device.as_deref().and_then(|name| name.to_str()) {
            None | Some("") => Self::NotGiven,
            Some("tmpfs") => Self::Tmpfs,
            Some("overlay") => Self::Overlay,
            Some(name) if KERNELS.contains(&name) => Self::Kernel,
            Some(name) if SHARES.contains(&name) || name.starts_with("0:") => Self::Share,
            Some(name) if name.starts_with("nfs") => Self::Share,
            Some(name) => Self::Disk(name),
        }
    }

    /// Whether `source` can be on this device, judging by the mount table alone.
    pub fn may_hold(self, source: &Source<'_>) -> bool {
        let mounts = &source.snapshot.mounts;
        let location = mounts.locate(&source.path);
        let is_on_tmpfs = location.as_ref().is_some_and(Location::is_on_tmpfs);
        let is_a_tmpfs = is_on_tmpfs && location.is_some_and(|top| top.parent().is_none());

        let is_elsewhere = match self {
            // This volume's mount is in another mount namespace, and the bare mount point that we
            // see says nothing about the volume's device.
            _ if source.is_hidden() => false,
            Self::NotGiven => false,
            Self::Tmpfs => !is_on_tmpfs,
            Self::Share => mounts.is_local(&source.path),
            Self::Kernel => true,
            Self::Overlay => is_on_tmpfs || source.is_written_by_kubelet(),
            Self::Disk(_) => is_a_tmpfs,
        };
        !is_elsewhere
    }

    /// Whether a file whose `st_dev` is `device` is on another disk than the denial names.
    ///
    /// A disk that is attached anew may get another name, so a mismatch counts for less than an
    /// entry that has the denial's name and label.
    pub fn is_not(self, device: u64) -> bool {
        // Filesystems without one disk of their own, such as btrfs, have the major number 0.
        let is_on_a_disk = major(device) != 0;
        let number = || format!("{}:{}", major(device), minor(device));
        match self {
            Self::Overlay => is_on_a_disk,
            Self::Disk(name) if is_on_a_disk && self.is_here() => {
                let own = fs::read_link(Path::new("/sys/dev/block").join(number()));
                own.is_ok_and(|own| !own.ends_with(name))
            }
            _ => false,
        }
    }

    /// Whether this node has a block device of that name. An unknown name proves nothing, since the
    /// disks may have been renamed after the denial.
    pub fn is_here(self) -> bool {
        matches!(self, Self::Disk(name) if !name.contains('/') && Path::new("/sys/class/block").join(name).exists())
    }
}

pub fn looks_like_the_image(denial: &Denial) -> bool {
    // A small image has its one program at the top, as with `/pause`.
    let is_a_program = |path: &Path| {
        let inside = path.strip_prefix("/usr").or(path.strip_prefix("/")).unwrap_or(path);
        PROGRAMS.iter().any(|top| inside.starts_with(top))
            || (path.iter().count() == 2 && denial.asks_for(&["execute", "map"]))
    };
    let name = denial.entry_name().unwrap_or_default().to_string_lossy();
    // People often start a script from a bind mount of their own files, or mount one in /usr/local.
    let is_local = denial.absolute_path().is_some_and(|path| path.starts_with("/usr/local/bin"));
    ((is_local || denial.asks_for(&["entrypoint"])) && !types::is_a_persons(&denial.target))
        || denial.is_on("overlay")
        || denial.absolute_path().is_some_and(is_a_program)
        || ["libc.so", "libc-", "ld-linux", "ld-musl"].iter().any(|start| name.starts_with(start))
}

/// Whether the file looks like one that kubelet writes, as for a configMap or a secret.
pub fn looks_like_kubelets(denial: &Denial) -> bool {
    let name = denial.entry_name().unwrap_or_default().as_bytes();
    // Kubelet publishes each key of a configMap as a link through `..data`.
    let is_a_key = denial.class == "lnk_file" || name.starts_with(b"..");
    types::is_tmpfs_type(&denial.target) || (is_a_key && types::is_volume_type(&denial.target))
}

/// Whether a provisioner would give this name to a volume's directory.
pub fn is_a_claim(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b"pvc-")
}

pub fn platform(denial: &Denial) -> Option<Platform> {
    let Denial { source, target, .. } = denial;
    if System::of(source, target) != System::Usual
        || [source, target].iter().any(|label| label.type_name().starts_with("kube"))
        || looks_like_kubelets(denial)
        || denial.entry_name().is_some_and(is_a_claim)
    {
        return Some(Platform::Kubernetes);
    }
    let is_in_a_home = matches!(target.type_name(), "data_home_t" | "user_home_dir_t");
    (is_in_a_home || types::is_a_persons(target)).then_some(Platform::Standalone)
}
