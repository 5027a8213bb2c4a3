//! What a type's name says, on the policies that container hosts use.

use std::ffi::OsStr;

use selinux_relabel::Label;

pub const FILE_CLASSES: [&str; 7] =
    ["file", "dir", "lnk_file", "sock_file", "fifo_file", "chr_file", "blk_file"];

/// What a volume has when nobody relabelled it: its directory's type, or its filesystem's.
const UNRELABELLED_TYPES: [&str; 10] = [
    "var_lib_t",
    "container_var_lib_t",
    "kubelet_var_lib_t",
    "kubernetes_file_t",
    "unlabeled_t",
    "file_t",
    "mnt_t",
    "default_t",
    "var_t",
    "hugetlbfs_t",
];
/// The one type that every file has on a filesystem without labels.
const FILESYSTEM_TYPES: [&str; 8] =
    ["nfs_t", "cifs_t", "fusefs_t", "dosfs_t", "cephfs_t", "virtiofs_t", "iso9660_t", "ramfs_t"];
const HOST_DEVICES: [&str; 6] = ["overlay", "proc", "sysfs", "devtmpfs", "cgroup", "cgroup2"];

pub fn is_container(process: &Label) -> bool {
    let name = process.type_name();
    let is_engine = name.contains("runtime") || name.contains("engine");
    // Any other domain with a pod's few categories, such as one that udica made; but not a VM's.
    let has_a_pods_level = (1..=8).contains(&process.level().low().categories().count())
        && !matches!(name, "svirt_t" | "svirt_tcg_t")
        && !name.starts_with("sandbox");
    process.role() != "object_r"
        && (has_a_pods_level
            || (name.starts_with("container_") && !is_engine)
            || matches!(name, "svirt_lxc_net_t" | "pod_t"))
}

pub fn is_unrelabelled_type(file: &Label) -> bool {
    UNRELABELLED_TYPES.contains(&file.type_name()) || file.type_name().ends_with("tmpfs_t")
}

pub fn is_filesystem_type(file: &Label) -> bool {
    FILESYSTEM_TYPES.contains(&file.type_name())
}

/// Whether files on this device are the image's or the kernel's.
pub fn is_host_device(device: &OsStr) -> bool {
    HOST_DEVICES.iter().any(|host| device == *host)
}
