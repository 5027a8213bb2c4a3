//! Classifies SELinux types by their names, for the policies that container hosts use.

use selinux_relabel::{Host, Label, Level};

/// What a volume has when nobody relabelled it: its directory's type, or its filesystem's. The last
/// two are Bottlerocket's.
#[rustfmt::skip]
const VOLUME_TYPES: [&str; 9] = [
    "var_lib_t", "container_var_lib_t", "kubelet_var_lib_t", "kubernetes_file_t", "unlabeled_t",
    "file_t", "hugetlbfs_t", "local_t", "any_t",
];
/// What a directory gets that an operator makes for data, as in `/mnt`, `/data` or `/srv`.
const DATA_TYPES: [&str; 3] = ["mnt_t", "default_t", "var_t"];
/// The types of a person's own files, which only Podman's and Docker's containers tend to mount.
const PERSONS_TYPES: [&str; 5] =
    ["user_home_t", "admin_home_t", "user_tmp_t", "config_home_t", "cache_home_t"];
/// The types that a network share gives to all of its files. The last is Talos's.
const NETWORK_TYPES: [&str; 5] = ["nfs_t", "cifs_t", "cephfs_t", "virtiofs_t", "network_fs_t"];
/// The types that other filesystems without labels give to all of their files.
const FILESYSTEM_TYPES: [&str; 4] = ["fusefs_t", "dosfs_t", "iso9660_t", "ramfs_t"];
/// Prefixes of the types of the kernel's own filesystems.
const KERNEL_TYPES: [&str; 8] =
    ["proc_", "sysfs_", "sysctl_", "cgroup_", "debugfs_", "tracefs_", "security_", "bpf_"];
/// Suffixes of the types of the system's own files.
#[rustfmt::skip]
const SYSTEM_TYPES: [&str; 16] = [
    "shadow_t", "passwd_file_t", "etc_t", "_conf_t", "cert_t", "bin_t", "lib_t", "_exec_t",
    "run_t", "devpts_t", "modules_object_t", "boot_t", "_unit_file_t", "_spool_t", "_key_t", "_config_t",
];
/// Keys, passwords, a whole home and the disks of virtual machines.
const GUARDED_TYPES: [&str; 5] =
    ["ssh_home_t", "gpg_secret_t", "shadow_t", "user_home_dir_t", "virt_image_t"];
/// What Bottlerocket keeps from ordinary containers by design.
const BOTTLEROCKET_SYSTEM_TYPES: [&str; 8] =
    ["os_t", "cache_t", "secret_t", "state_t", "private_t", "api_socket_t", "lease_t", "measure_t"];
const BOTTLEROCKET_PRIVILEGED: [&str; 2] = ["control_t", "super_t"];

/// container-selinux's switches, by the type that each opens to containers.
const BOOLEANS: [(&str, &str); 7] = [
    ("nfs_t", "virt_use_nfs"),
    ("cifs_t", "virt_use_samba"),
    ("cephfs_t", "container_use_cephfs"),
    ("cgroup_t", "container_manage_cgroup"),
    ("cert_t", "container_read_certs"),
    ("dri_device_t", "container_use_dri_devices"),
    ("xserver_misc_device_t", "container_use_xserver_devices"),
];

/// The system whose policy a denial comes from. Talos and Bottlerocket need different advice, since
/// they have types of their own and no shell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum System {
    #[default]
    Usual,
    Talos,
    Bottlerocket,
}

impl System {
    pub(super) fn of(process: &Label, file: &Label) -> Self {
        let (process, file) = (process.type_name(), file.type_name());
        if matches!(process, "pod_t" | "pod_containerd_t")
            || matches!(file, "ephemeral_t" | "network_fs_t")
        {
            Self::Talos
        } else if BOTTLEROCKET_PRIVILEGED.contains(&process)
            || BOTTLEROCKET_SYSTEM_TYPES.contains(&file)
            || matches!(file, "data_t" | "local_t" | "any_t")
        {
            Self::Bottlerocket
        } else {
            Self::Usual
        }
    }

    /// The label for the volumes of a container at `level` on this system. It is the label that
    /// `host` would give, with this system's type.
    pub(super) fn file_label(self, host: &Host, level: &Level) -> Option<Label> {
        let usual = host.file_label(level);
        match self {
            Self::Usual => Some(usual),
            Self::Talos => usual.with_type("ephemeral_t").ok(),
            Self::Bottlerocket => usual.with_type("data_t").ok(),
        }
    }
}

pub fn is_container(process: &Label) -> bool {
    let name = process.type_name();
    // A domain of any name, such as one that udica made, counts as a container's if it has a few
    // categories as a pod does. Virtual machines and sandboxes have those too, and do not count.
    let has_a_pods_level = (1..=8).contains(&process.level().low().categories().count())
        && !matches!(name, "svirt_t" | "svirt_tcg_t")
        && !name.starts_with("sandbox");
    process.role() != "object_r"
        && (has_a_pods_level
            || (name.starts_with("container_") && !is_engine(name))
            || matches!(name, "svirt_lxc_net_t" | "pod_t")
            || BOTTLEROCKET_PRIVILEGED.contains(&name))
}

/// Whether a process's type or its program's name is that of something that relabels volumes.
pub fn is_engine(name: &str) -> bool {
    ["runtime", "engine", "containerd", "crio", "docker", "podman", "kubelet"]
        .iter()
        .any(|part| name.contains(part))
}

pub fn boolean(file: &Label) -> Option<(&'static str, &'static str)> {
    BOOLEANS.into_iter().find(|(opened, _)| *opened == file.type_name())
}

/// What the kernel shows for a file that has no label.
pub fn unlabelled() -> Label {
    "system_u:object_r:unlabeled_t:s0".parse().expect("the label is well formed")
}

pub fn is_volume_type(file: &Label) -> bool {
    VOLUME_TYPES.contains(&file.type_name()) || is_tmpfs_type(file)
}

pub fn is_unrelabelled_type(file: &Label) -> bool {
    is_volume_type(file) || DATA_TYPES.contains(&file.type_name())
}

pub fn is_a_persons(file: &Label) -> bool {
    PERSONS_TYPES.contains(&file.type_name())
}

pub fn is_tmpfs_type(file: &Label) -> bool {
    file.type_name().ends_with("tmpfs_t")
}

/// Whether the files of an image have this type when their store is mislabelled.
pub fn is_stray_store_type(file: &Label) -> bool {
    (is_unrelabelled_type(file) && !is_tmpfs_type(file))
        || is_a_persons(file)
        || matches!(file.type_name(), "data_home_t" | "home_root_t")
}

pub fn is_network_type(file: &Label) -> bool {
    NETWORK_TYPES.contains(&file.type_name())
}

pub fn is_filesystem_type(file: &Label) -> bool {
    is_network_type(file) || FILESYSTEM_TYPES.contains(&file.type_name())
}

pub fn is_kernel_type(file: &Label) -> bool {
    KERNEL_TYPES.iter().any(|start| file.type_name().starts_with(start))
}

/// Whether something on the host would stop working if the file lost this type.
pub fn must_stay_the_hosts(file: &Label) -> bool {
    is_a_services_type(file) || GUARDED_TYPES.contains(&file.type_name())
}

/// Whether the type marks one service's logs or runtime state, which that service must go on using.
fn is_a_services_type(file: &Label) -> bool {
    let name = file.type_name();
    ["_log_t", "_run_t", "_runtime_t"].iter().any(|end| name.ends_with(end))
        && !matches!(name, "var_log_t" | "var_run_t")
}

/// Whether the type marks the system's own files, as opposed to somebody's data.
pub fn is_system_type(file: &Label) -> bool {
    let name = file.type_name();
    (SYSTEM_TYPES.iter().any(|end| name.ends_with(end)) && !is_volume_type(file))
        || BOTTLEROCKET_SYSTEM_TYPES.contains(&name)
        || is_a_services_type(file)
        || is_kernel_type(file)
}
