//! What to do about a finding, and what that costs.

use selinux_relabel::{Label, Level};

use super::cause::is_from_an_option;
use super::{list, name};
use crate::explain::finding::{Diagnosis, Doubt, Finding, Fix, HostDenial, Obstacle, Verdict};
use crate::explain::input::{Digest, RelabelFailure};
use crate::explain::types::System;
use crate::format::row::SHARED_OR_FIXED;
use crate::format::sentences::NAMESPACE_LEVEL;
use crate::format::{escape, sentences};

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
const NO_WALK: &str = "With a level, a CSI driver's seLinuxMount: true and the hook (`relabel-helper \
    install`) spare later pods the relabel, on containerd too. Before Kubernetes 1.37 that takes a \
    ReadWriteOncePod claim.";
const TAKEN_FROM_THE_HOST: &str = "In a pod's volume that is as it should be. If a directory of the \
    host's was labelled by mistake, as with :Z on a home, `restorecon -RF DIR` resets it; without -F \
    it keeps a container's label. If `apply` labelled it, see `relabel-helper undo --list`.";
const HOST_LOSES: &str = "The host's confined services may lose access to it.";
const UNDO: &str = "`apply` records the old labels, and prints how to undo the change.";

pub fn advice(finding: &Finding) -> String {
    let cause = &finding.cause;
    match (cause.obstacle, &finding.problem) {
        _ if cause.of_the_host == Some(HostDenial::OnAContainersFile) => TAKEN_FROM_THE_HOST.into(),
        _ if cause.of_the_host.is_some() => String::new(),
        (Some(Obstacle::Conflict), Some(conflict)) => {
            format!("It is a conflict: {}.", sentences::problem(conflict))
        }
        (Some(Obstacle::Refused), Some(problem)) => {
            format!("`apply` would fail: {}.", sentences::problem(problem))
        }
        (Some(Obstacle::ReadOnly), _) => {
            format!("Label it through a writable mount, or {}.", mount_with(cause))
        }
        (Some(Obstacle::NeverRelabelled), _) => {
            format!("Label the files where they are stored, or {}.", mount_with(cause))
        }
        (Some(Obstacle::Protected), _) if !cause.fixes.is_empty() => format!(
            "It holds the cluster's state, so labelling it takes --force. At s0 any container that \
             is given the path can read it, and so every secret. {UNDO} Or leave the labels, and {}.",
            unconfine(cause)
        ),
        (Some(Obstacle::Protected | Obstacle::UsedByTheHost), _) => host_files(cause),
        _ if cause.suspects.iter().any(|s| s.is_host_path) && has_a_wrong_label(cause) => {
            host_path(cause)
        }
        _ if cause.doubt == Some(Doubt::NoContainer) => without_the_container(cause),
        _ => by_verdict(finding),
    }
}

fn has_a_wrong_label(cause: &Diagnosis) -> bool {
    matches!(cause.verdict, Verdict::HostPath | Verdict::OtherCategories)
}

fn one_level() -> String {
    format!(
        "Give the pods that share the volume one level, with {NAMESPACE_LEVEL} or with \
         seLinuxOptions.level, spelled alike in each."
    )
}

fn by_verdict(finding: &Finding) -> String {
    let cause = &finding.cause;
    match cause.verdict {
        Verdict::OtherCategories if cause.target.as_ref().is_some_and(Label::is_unfinished) => {
            "`relabel-helper status` shows whether that relabel still runs. If it was stopped, \
             `apply` continues it."
                .into()
        }
        Verdict::WrongType | Verdict::OtherCategories if cause.dropped_context.is_some() => {
            format!("From now on, {}.", sentences::WITHOUT_THE_OPTION)
        }
        Verdict::OtherCategories => {
            format!("No allow rule can fix this. {} {NO_WALK}", one_level())
        }
        Verdict::NeedsContextMount if is_from_an_option(cause) => {
            format!("To change the option, {}.", mount_with(cause))
        }
        Verdict::NeedsContextMount => {
            let switch = boolean(cause, "on every such mount").map(|b| format!(" Or run {b}."));
            format!(
                "To give it another label, {}.{}",
                mount_with(cause),
                switch.unwrap_or_default()
            )
        }
        Verdict::ImageStore => image_store(cause),
        Verdict::Device => {
            let all = "`setsebool -P container_use_devices on`, which lets every container use the \
                devices that it is given";
            let switch = boolean(cause, "if it is given the device").unwrap_or_else(|| all.into());
            match cause.system {
                System::Usual => {
                    format!("Do not relabel it. Run {switch}. Or {}.", unconfine(cause))
                }
                _ => format!("Do not relabel it, but {}.", unconfine(cause)),
            }
        }
        Verdict::MountLabel => {
            "No relabel can change that, and such a volume takes no mount options. \
            Delete the pod and let it be recreated, so that kubelet mounts a fresh tmpfs."
                .into()
        }
        Verdict::ContextMountDenied => context_mount_denied(cause.system),
        Verdict::RelabelDenied => format!(
            "On an overlay, the driver that mounted it needs that permission too. Spare the engine \
             the relabel: {}.",
            mount_with(cause)
        ),
        Verdict::RelabelFailed(failure) => relabel_failed(failure, cause),
        Verdict::ProcessLabel => {
            "Check the pod's seLinuxOptions. Its type must be a process's, such \
            as container_t, and never container_file_t. Mostly it is enough to set the level alone."
                .into()
        }
        Verdict::SlowRelabel => slow_relabel(cause.can_skip),
        Verdict::LabelConflict if cause.has_two_spellings() => {
            "Spell seLinuxOptions.level as the pod that already has the volume does.".into()
        }
        Verdict::LabelConflict => format!(
            "{} If the labels must differ, as beside a privileged pod, set seLinuxChangePolicy: \
             Recursive in each pod. If the other pod is being deleted, this passes once it has gone.",
            one_level()
        ),
        Verdict::KubeletBlind => {
            "Allow kubelet that access in a policy module. Until then, `relabel-helper install` \
            has the hook label each pod's volumes."
                .into()
        }
        Verdict::Unknown => next_step(cause.doubt.as_ref()),
        Verdict::HostFile => host_files(cause),
        Verdict::NotAFileLabel => policy_rule(finding),
        Verdict::WrongType | Verdict::HostPath | Verdict::NotIsolated | Verdict::AlreadyFixed => {
            String::new()
        }
    }
}

fn next_step(doubt: Option<&Doubt>) -> String {
    let source = match doubt {
        Some(Doubt::Digest(Digest::Alert { id, .. })) => {
            format!("sealert -l {}", escape::shell(id.as_deref().unwrap_or("*")))
        }
        Some(Doubt::Digest(Digest::Other)) => "ausearch -m AVC".into(),
        Some(Doubt::AppArmor) => {
            return "No label can help. Look at the profile that it names.".into();
        }
        _ => return String::new(),
    };
    format!("On the machine that logged it, run `{source} | relabel-helper explain`.")
}

fn without_the_container(cause: &Diagnosis) -> String {
    match (cause.verdict, cause.system) {
        (Verdict::HostFile, _) => host_files(cause),
        (Verdict::OtherCategories, _) => format!(
            "No allow rule can fix this. {} If the other pod has gone, the engine relabels the \
             volume when this one is recreated. With Podman or Docker, share a directory with :z, \
             not :Z.",
            one_level()
        ),
        (_, System::Talos | System::Bottlerocket) => format!(
            "If it is in a CSI volume, {}. If it is in an emptyDir, recreate the pod, and keep the \
             program from copying labels from other storage, as mv and cp -a do.",
            mount_with(cause)
        ),
        _ if !cause.fixes.is_empty() => {
            "If it is in a volume, run this on the pod's node, with the pod's uid.".into()
        }
        _ => {
            "If it is in a volume, `apply --pod` on the pod's node labels it. A hostPath that only \
            containers use needs `apply --shared` with its path, and a bind mount of Podman's or \
            Docker's needs :Z or :z."
                .into()
        }
    }
}

fn host_path(cause: &Diagnosis) -> String {
    let is_shared =
        |fix: &Fix| matches!(fix, Fix::HostPath { label, .. } if !label.level().has_categories());
    // Nothing of the host's uses a container's files, or those that have no label.
    let was_the_hosts = cause
        .target
        .as_ref()
        .is_some_and(|file| !file.is_container_file() && file.type_name() != "unlabeled_t");
    let cost = match (was_the_hosts, cause.fixes.is_empty()) {
        (false, _) => String::new(),
        (true, true) => format!(" {HOST_LOSES}"),
        (true, false) => format!(" {HOST_LOSES} {UNDO}"),
    };
    let cost = cost + &tenants(cause);
    if !cause.is_an_outsiders() && !cause.fixes.iter().all(is_shared) {
        return "The command gives the rest of the path the label that its outermost directory has.".into();
    }
    if !cause.is_an_outsiders() {
        return format!(
            "At s0 every container that mounts the path can read and change it.{cost} To keep it to \
             one pod at a time, add --allow-host-path DIR to the flags that you give `relabel-helper \
             install`, and the hook gives it that pod's level instead."
        );
    }
    let options = "Mount it with :Z to keep it to this container, or with :z to share it with every \
        container.";
    match cause.fixes.first() {
        None => format!("{options}{cost}"),
        Some(fix) if is_shared(fix) => format!(
            "It cannot be kept to this container, so mount it with :z and not :Z. The command does \
             that now, and opens it to every container that mounts it.{cost}"
        ),
        Some(_) => format!("{options} The command does now what :Z would.{cost}"),
    }
}

fn tenants(cause: &Diagnosis) -> String {
    match list(cause.tenants.iter().map(name)) {
        pods if pods.is_empty() => pods,
        pods => format!(
            " It holds volumes of {pods}, which lose their categories too: run `apply --pod` for \
             each afterwards."
        ),
    }
}

fn host_files(cause: &Diagnosis) -> String {
    let is_a_log = cause.target.as_ref().is_some_and(|file| file.type_name().ends_with("log_t"));
    let first = match boolean(cause, "wherever it has them") {
        _ if cause.system != System::Usual => "Give the container a copy in a volume".into(),
        _ if is_a_log => {
            "To read logs, give the container the SELinux type container_logreader_t".into()
        }
        Some(switch) => format!("Run {switch}"),
        None => {
            "Give the container a copy in a volume or a directory of its own, or write a policy \
            for it, as udica does"
                .into()
        }
    };
    format!("{first}. Or {}.", unconfine(cause))
}

fn image_store(cause: &Diagnosis) -> String {
    let is_rootless = cause.target.as_ref().is_some_and(|file| file.type_name() == "data_home_t");
    let example = if is_rootless { "~/.local/share/containers" } else { "/var/lib/containers" };
    format!(
        "No relabel of a volume can help. Run `restorecon -R STORE` on the engine's store, such as \
         {example}, and recreate the container. If the store was moved, first run `semanage fcontext \
         -a -e USUAL_PLACE STORE`. If nothing changes, reinstall container-selinux."
    )
}

fn context_mount_denied(system: System) -> String {
    let cure = match system {
        System::Usual => {
            "Let the process that mounts it relabel the filesystem, in a policy module."
        }
        System::Talos => {
            "Upgrade Talos, whose newer policy lets CSI drivers mount with ephemeral_t."
        }
        System::Bottlerocket => {
            "Upgrade Bottlerocket, whose newer policy lets CSI drivers mount with data_t."
        }
    };
    format!(
        "{cure} Or do without the option: take it out of mountOptions, or if kubelet adds it, set \
         seLinuxChangePolicy: Recursive in the pod."
    )
}

fn relabel_failed(failure: RelabelFailure, cause: &Diagnosis) -> String {
    match failure {
        RelabelFailure::ReadOnly => format!(
            "If it should be writable, `dmesg` shows whether an error made it read-only. If not, set \
             readOnly: true on the pod's volume, not only on its volumeMount, so that kubelet asks \
             for no relabel, and {}.",
            mount_with(cause)
        ),
        RelabelFailure::Unsupported => format!("Ask for no relabel, and {}.", mount_with(cause)),
        RelabelFailure::Denied => {
            "If it was the policy, `journalctl -b | relabel-helper explain` on the node \
            explains the denial. If there is none, look at the server's permissions."
                .into()
        }
        RelabelFailure::NotPermitted => {
            "`lsattr -R` shows an immutable or append-only file. A rootless \
            engine, or one on a share that squashes root, can label only the files that it owns."
                .into()
        }
        RelabelFailure::NoSpace => "Free some space, or expand the volume.".into(),
        RelabelFailure::InvalidLabel => {
            "Check the pod's seLinuxOptions. A level looks like s0:c1,c2, with \
            categories from c0 to c1023."
                .into()
        }
        RelabelFailure::Vanished => {
            "If the path exists, the next attempt may succeed. Current engines pass \
            over a file that vanishes."
                .into()
        }
        RelabelFailure::SystemDirectory => {
            "Mount a directory of the container's own instead, or leave out :Z and :z.".into()
        }
        RelabelFailure::Other => {
            "`relabel-helper check --pod` on the node shows the volume's state.".into()
        }
    }
}

fn slow_relabel(can_skip: bool) -> String {
    let skip = if can_skip {
        "For any other volume, run `relabel-helper install --try-skip` and restart CRI-O, so that \
         it skips one that has the pod's level."
    } else {
        "containerd cannot skip its walk of any other volume."
    };
    format!(
        "Give the pod a level that lasts, with {NAMESPACE_LEVEL} or with seLinuxOptions.level. \
         {NO_WALK} {skip} docs/large-volumes.md has the whole set-up."
    )
}

fn policy_rule(finding: &Finding) -> String {
    let asks = |word| finding.evidence.accesses.iter().any(|access| access.contains(word));
    if asks("relabel") {
        "The program tried to set a label, as mv and cp -a do when they copy attributes. Most \
         programs carry on when that fails."
            .into()
    } else if asks("associate") {
        "The program tried to create a file in one of the kernel's filesystems.".into()
    } else {
        format!(
            "No relabel can help. Write a policy for the container, as udica does, or {}.",
            unconfine(&finding.cause)
        )
    }
}

/// Unless its manifest fixes the level, a pod's categories do not last. So the option has none.
fn mount_with(cause: &Diagnosis) -> String {
    let shared = cause.wanted.as_ref().map(|label| label.with_level(Level::shared()));
    let place = "in the mountOptions of its PersistentVolume and StorageClass";
    match shared {
        Some(label) if cause.system == System::Talos => format!("put context={label} {place}"),
        Some(label) if cause.is_an_outsiders() || cause.suspects.iter().any(|s| s.is_host_path) => {
            format!(
                "mount it on the host with {}, which every container may use",
                label.mount_option()
            )
        }
        Some(label) => {
            format!("put {} {place}. That is a label {SHARED_OR_FIXED}", label.mount_option())
        }
        None => "mount it with a context= option that containers can use".into(),
    }
}

fn boolean(cause: &Diagnosis, extent: &str) -> Option<String> {
    let file = cause.target.as_ref().filter(|_| cause.system == System::Usual)?.type_name();
    let (_, name) = BOOLEANS.iter().find(|(opened, _)| *opened == file)?;
    Some(format!("`setsebool -P {name} on`, which lets every container use {file} {extent}"))
}

fn unconfine(cause: &Diagnosis) -> &'static str {
    match cause.system {
        _ if cause.is_an_outsiders() => {
            "run it with --security-opt label=disable, which lifts SELinux's confinement of it"
        }
        System::Usual => {
            "set seLinuxOptions.type: spc_t, which lifts SELinux's confinement of the pod"
        }
        System::Talos => "ask Talos to allow it, since its policy is part of the system",
        System::Bottlerocket => {
            "set seLinuxOptions.type to control_t or super_t, which give the pod power over the host"
        }
    }
}
