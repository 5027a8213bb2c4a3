//! The denials that no volume's label can have caused, so that no search is needed.

use selinux_relabel::{Access, Accessor, Policy};

use super::Certainty::{Possible, Probable};
use super::Process::{Agent, Bystander, Host};
use super::When::Record;
use super::search::{HOSTS_OWN, MISSING_RULE, OTHERS_CATEGORIES, OTHERS_SOCKET};
use super::{Rule, Verdict};
use crate::explain::input::Denial;
use crate::explain::types::{self, is_container};

const RELABELS: [&str; 2] = ["relabelfrom", "relabelto"];
/// The kernel asks for these only once a process may read the file.
const AFTER_READING: [&str; 6] = ["watch", "watch_reads", "map", "lock", "ioctl", "execmod"];

pub static RULES: &[Rule] = &[
    Record(|d| is_not_admitted(d) && d.is_on("tmpfs"))
        .means(Verdict::MountLabel, "the tmpfs itself has the label {label}, which admits no \
            container's files")
        .advice("No relabel can change that. Delete the {pod} and let it be recreated, so that it \
            gets a fresh tmpfs."),
    Record(is_not_admitted)
        .means(Verdict::NeedsContextMount, "the filesystem's own label, {label}, admits no \
            container's files")
        .advice("To give it another label, {mount_it}."),
    Record(|d| d.asks_for(&RELABELS) && d.class == "filesystem").is(CONTEXT_MOUNT_DENIED).by(Agent),
    Record(|d| {
        (d.source.is_container_file() && !d.asks_for(&["associate"]))
            || (d.class == "process" && d.target.is_container_file())
    }).is(PROCESS_LABEL).by(Agent),
    Record(|d| {
        (d.is_by("kubelet") || d.source.type_name() == "kubelet_t")
            && matches!(d.target.type_name(), "security_t" | "selinux_config_t")
    })
        .means(Verdict::KubeletBlind, "kubelet may not read SELinux's state, and can then take it \
            for off and ask for no relabel").by(Agent)
        .advice("Allow kubelet that access in a policy module. Until then, `relabel-helper \
            watch --hook` has the hook label each pod's volumes."),
    Record(|d| d.is_by("relabel-helper") && !is_container(&d.source))
        .means(Verdict::NotAFileLabel, "the hook itself was denied").by(Host)
        .advice("`relabel-helper status` shows whether its policy module is needed and loaded."),
    Record(|d| d.asks_for(&RELABELS) && d.is_about_a_file() && is_by_an_engine(d))
        .means(Verdict::RelabelDenied, "the policy denies the engine a relabel from or to {label}; \
            the files' owner plays no part").by(Agent)
        .advice("Spare the engine the relabel: {mount_it}."),
    Record(|d| d.asks_for(&["transition"]) && !is_container(&d.source) && is_container(&d.target))
        .means(Verdict::NotAFileLabel, "the engine runs outside its own domain, so it may not \
            start a container").certainty(Probable).by(Host)
        .unsure("`ls -Z` on the engine's programs shows whether they are \
            container_runtime_exec_t.")
        .advice("Install the policy's module for containers, such as container-selinux, run \
            `restorecon -F` on the engine's programs, and restart the engine."),
    Record(|d| {
        let handles_volumes =
            types::is_engine(d.source.type_name()) || d.source.type_name() == "spc_t";
        !is_container(&d.source)
            && !handles_volumes
            && d.is_about_a_file()
            && d.target.is_container_file()
    })
        .means(Verdict::HostFile, "the file is labelled for containers, which keeps this process \
            of the host's out").by(Host)
        .advice("If both need the files, {add_a_rule}. If a directory of the host's was labelled by \
            mistake, as with :Z on a home, `restorecon -RF DIR` resets it; without -F it keeps a \
            container's label. If `apply` labelled it, see `relabel-helper undo --list`."),
    Record(|d| !is_container(&d.source) && d.is_about_a_file())
        .means(Verdict::HostFile, "a process of the host's was denied a file ({label}); no relabel \
            of a volume helps").by(Bystander)
        .advice("`restorecon -Fv FILE` mends the file's label if it is wrong. If it is right, the \
            host's policy lacks a rule: update its packages, or {add_a_rule}."),
    Record(|d| !is_container(&d.source))
        .means(Verdict::NotAFileLabel, "not about a file's label: the host's policy lacks a rule \
            for this process").by(Bystander)
        .advice("No relabel of a volume helps. Update the policy's packages, or {add_a_rule}."),
    Record(|d| {
        d.asks_for(&["connectto"])
            && is_container(&d.target)
            && !d.source.level().dominates(d.target.level())
    }).is(OTHERS_SOCKET),
    Record(|d| d.asks_for(&["connectto"])).is(MISSING_RULE)
        .cause("the policy keeps containers from this socket's server ({label}), whatever its label"),
    Record(|d| !d.is_about_a_file()).is(MISSING_RULE),
    Record(|d| d.lacks.target)
        .means(Verdict::WrongType, "a mount that is not labelled for the {pod}, which is the \
            commonest cause").certainty(Possible)
        .for_pods("`relabel-helper explain --pod NAMESPACE/NAME` on the node judges its labels.")
        .for_containers("A bind mount needs :Z or :z."),
    Record(|d| types::is_kernel_type(&d.target)).is(HOSTS_OWN)
        .cause("a file of the kernel's ({label}), which no volume's label affects"),
    Record(|d| d.asks_for(&RELABELS)).is(MISSING_RULE)
        .advice("The program tried to set a label, as mv and cp -a do when they copy attributes. \
            Most programs carry on when that fails."),
    Record(|d| d.lacks.level && d.target.is_container_file()).is(OTHERS_CATEGORIES)
        .certainty(Possible),
    Record(|d| d.asks_for(&["mounton"]) || is_its_own(d)).is(MISSING_RULE),
    // An engine makes a container's device nodes on a tmpfs, so they may have a tmpfs type.
    Record(|d| {
        matches!(&*d.class, "chr_file" | "blk_file")
            && (d.target.type_name().ends_with("device_t") || types::is_tmpfs_type(&d.target))
    })
        .means(Verdict::Device, "a device ({label}) that the policy keeps from containers")
        .advice("Do not relabel it, but {allow_devices}{unconfine}."),
    Record(can_read_it).is(MISSING_RULE),
];

pub const CONTEXT_MOUNT_DENIED: Rule =
    Rule::new(Verdict::ContextMountDenied, "the policy denies the context= mount itself")
        .advice("Let the process that mounts it relabel the filesystem, in a newer policy or a \
            module. Or do without the option.")
        .for_pods("Take it out of mountOptions, or if kubelet adds it, set seLinuxChangePolicy: \
            Recursive in the pod.");

pub const PROCESS_LABEL: Rule =
    Rule::new(Verdict::ProcessLabel, "the container was to run with a label that no process can \
            have, such as a file's")
        .advice("Its type must be a process's that the policy knows, such as container_t, and \
            never container_file_t.")
        .for_pods("Check the pod's seLinuxOptions. Mostly it is enough to set the level alone.")
        .for_containers("Check its --security-opt label.");

/// In a denial of `associate`, the source is a file's label and the target its filesystem's.
fn is_not_admitted(denial: &Denial) -> bool {
    denial.asks_for(&["associate"])
        && denial.source.is_container_file()
        && !types::is_kernel_type(&denial.target)
}

/// An engine that runs inside a confined pod relabels nobody's volumes.
fn is_by_an_engine(denial: &Denial) -> bool {
    let program = denial.program.as_deref().unwrap_or_default().to_string_lossy();
    types::is_engine(denial.source.type_name())
        || (types::is_engine(&program) && !denial.source.level().low().has_categories())
}

/// Whether the file had a label that the container can use, so that some other rule denied it.
fn is_its_own(denial: &Denial) -> bool {
    // The record may come from another host, so the policy that is loaded here is not asked.
    let process = Accessor::new(denial.source.clone(), None);
    denial.target.is_container_file()
        && Policy::assumed().permission(&process, &denial.target).access == Access::Write
}

/// Whether the label is one that the process is meant to read. An ordinary container may also read
/// some types that its volumes have by mistake, such as that of `/opt`.
fn can_read_it(Denial { source, target, permissions, is_permissive, .. }: &Denial) -> bool {
    let is_a_mistake = types::is_stray_store_type(target) || target.type_name() == "usr_t";
    !is_permissive && permissions.split(' ').all(|permission| AFTER_READING.contains(&permission))
        && source.level().dominates(target.level())
        && !(is_a_mistake && source.type_name() == "container_t")
}
