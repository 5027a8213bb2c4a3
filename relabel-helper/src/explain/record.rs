//! Judges a denial by its own fields, before the node is searched or when a search cannot help.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use selinux_relabel::{Access, Accessor, Label, Policy};

use super::device::Device;
use super::finding::{Diagnosis, Doubt, Fix, HostDenial, Verdict};
use super::input::Denial;
use super::types::{self, System};

const RELABELS: [&str; 2] = ["relabelfrom", "relabelto"];
/// Where an image keeps its programs and libraries. Pods hardly ever mount a volume there.
const PROGRAMS: [&str; 10] = [
    "/bin",
    "/lib",
    "/lib64",
    "/sbin",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/bin",
    "/usr/sbin",
];

/// The verdict, if the denial's fields show that no volume's label can have caused it. `None` if
/// the container's mounts must be searched.
pub fn settled(denial: &Denial) -> Option<Verdict> {
    let Denial { source, target, .. } = denial;
    let is_relabel = denial.asks_for(&RELABELS);
    let program = denial.program.as_deref().map(|name| name.to_string_lossy());
    let is_kubelet = program.as_deref() == Some("kubelet") || source.type_name() == "kubelet_t";
    // An engine that runs inside a confined pod relabels nobody's volumes.
    let is_engine = (program.is_some_and(|name| types::is_engine(&name))
        && !source.level().low().has_categories())
        || (types::is_engine(source.type_name()) && !is_the_helper(denial));
    Some(if denial.asks_for(&["associate"]) {
        // Here the source is a file's label, which the filesystem's own label does not admit.
        if !source.is_container_file() || types::is_kernel_type(target) {
            Verdict::NotAFileLabel
        } else if denial.is_on("tmpfs") {
            Verdict::MountLabel
        } else {
            Verdict::NeedsContextMount
        }
    } else if is_relabel && denial.class == "filesystem" {
        Verdict::ContextMountDenied
    } else if source.is_container_file()
        || (denial.class == "process" && target.is_container_file())
    {
        Verdict::ProcessLabel
    } else if is_kubelet && matches!(target.type_name(), "security_t" | "selinux_config_t") {
        Verdict::KubeletBlind
    } else if !denial.is_about_a_file() {
        Verdict::NotAFileLabel
    } else if is_relabel && is_engine {
        Verdict::RelabelDenied
    } else if !types::is_container(source) || types::is_kernel_type(target) {
        Verdict::HostFile
    } else if is_relabel || denial.asks_for(&["mounton"]) || is_its_own(denial) {
        Verdict::NotAFileLabel
    } else if is_a_device(denial) {
        Verdict::Device
    } else {
        return None;
    })
}

/// Classifies the denial of a host process, given its verdict from [`settled`]. `None` if the
/// process is a container's, or was acting for a container.
pub fn of_the_host(denial: &Denial, verdict: Verdict) -> Option<HostDenial> {
    let Denial { source, target, .. } = denial;
    if !matches!(verdict, Verdict::HostFile | Verdict::NotAFileLabel) || types::is_container(source)
    {
        return None;
    }
    let handles_volumes = types::is_engine(source.type_name()) || source.type_name() == "spc_t";
    Some(if is_the_helper(denial) {
        HostDenial::OfTheHook
    } else if verdict == Verdict::HostFile && target.is_container_file() && !handles_volumes {
        HostDenial::OnAContainersFile
    } else {
        HostDenial::Unrelated
    })
}

fn is_the_helper(denial: &Denial) -> bool {
    denial.program.as_deref().is_some_and(|name| name == "relabel-helper")
}

/// Whether the file had a label that the container can use, so that some other rule denied it.
fn is_its_own(denial: &Denial) -> bool {
    // The record may come from another host, so the policy that is loaded here is not asked.
    let process = Accessor::new(denial.source.clone(), None);
    denial.target.is_container_file()
        && Policy::assumed().permission(&process, &denial.target).access == Access::Write
}

/// An engine makes a container's device nodes on a tmpfs, so they may have a tmpfs type.
fn is_a_device(denial: &Denial) -> bool {
    matches!(&*denial.class, "chr_file" | "blk_file")
        && (types::is_device_type(&denial.target) || types::is_tmpfs_type(&denial.target))
}

/// The verdict on a file in a volume, given the label that keeps its pod from using it.
pub fn in_a_volume(file: &Label) -> Verdict {
    if file.is_container_file() { Verdict::OtherCategories } else { Verdict::WrongType }
}

/// The best guess for a container that is not on this node.
pub fn without_the_container(denial: &Denial, cause: Diagnosis) -> Diagnosis {
    let (file, device) = (&denial.target, Device::of(denial));
    // A network share's type can turn up on a tmpfs or a disk, because a program that copies a
    // file's attributes copies its label too. The mount is then not to blame.
    let is_copied = device == Device::Tmpfs
        || (types::is_network_type(file) && matches!(device, Device::Disk(_)));
    if types::is_stray_store_type(file) && looks_like_the_image(denial) {
        return cause.with(Verdict::ImageStore, Some(Doubt::Circumstantial));
    }
    if types::is_filesystem_type(file) && !is_copied {
        return cause.with(Verdict::NeedsContextMount, None);
    }
    let verdict = if file.is_container_file() || types::is_unrelabelled_type(file) {
        in_a_volume(file)
    } else if types::is_system_type(file) || device == Device::Kernel {
        Verdict::HostFile
    } else {
        Verdict::Unknown
    };
    let mut cause = cause.with(verdict, Some(Doubt::NoContainer));
    if cause.system == System::Usual && looks_like_a_volume(denial, verdict) {
        cause.fixes.insert(Fix::SomePod(denial.source.level().low()));
    }
    cause
}

/// The verdict on a file that is in none of the container's mounts.
pub fn outside_the_mounts(denial: &Denial, cause: Diagnosis) -> Diagnosis {
    let (file, device) = (&denial.target, Device::of(denial));
    let is_placed = denial.absolute_path().is_some() || looks_like_the_image(denial);
    if file.is_container_file() {
        cause.with(Verdict::OtherCategories, Some(Doubt::NotFound))
    } else if types::is_filesystem_type(file) {
        cause.with(Verdict::NeedsContextMount, Some(Doubt::NotFound))
    } else if types::is_stray_store_type(file) && is_placed && device != Device::Tmpfs {
        let doubt = (!looks_like_the_image(denial)).then_some(Doubt::Circumstantial);
        cause.with(Verdict::ImageStore, doubt)
    } else {
        let is_sure = is_placed || device == Device::Kernel;
        cause.with(Verdict::HostFile, (!is_sure).then_some(Doubt::NotFound))
    }
}

pub fn looks_like_the_image(denial: &Denial) -> bool {
    let is_a_program = |path: &Path| PROGRAMS.iter().any(|top| path.starts_with(top));
    let name = denial.entry_name().unwrap_or_default().to_string_lossy();
    denial.is_on("overlay")
        || denial.asks_for(&["entrypoint"])
        || denial.absolute_path().is_some_and(is_a_program)
        || ["libc.so", "libc-", "ld-linux", "ld-musl"].iter().any(|start| name.starts_with(start))
}

/// Whether the denial looks like one in a volume that kubelet writes, such as a configMap or a
/// secret. Other volumes cannot be recognised, since a hostPath can have the same types.
fn looks_like_a_volume(denial: &Denial, verdict: Verdict) -> bool {
    let name = denial.entry_name().unwrap_or_default().as_bytes();
    // Kubelet publishes each key of a configMap as a link through `..data`.
    let is_a_key = denial.class == "lnk_file" || name.starts_with(b"..");
    verdict == Verdict::WrongType && (is_a_key || types::is_tmpfs_type(&denial.target))
}
