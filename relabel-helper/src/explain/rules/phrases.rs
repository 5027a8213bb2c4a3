//! The texts that several rules share, and those that a doubt or an obstacle adds to any rule.

use selinux_relabel::Level;

use super::Text;
use crate::explain::facts::{Doubt, Facts, Obstacle};
use crate::explain::input::Platform::{Kubernetes, Standalone, Unknown};
use crate::explain::types::{self, System};
use crate::format::row::SHARED_OR_FIXED;
use crate::format::sentences::NAMESPACE_LEVEL;

/// The text that `{word}` stands for. `None` for a word that stands for data.
pub fn phrase(word: &str, facts: &Facts) -> Option<Text> {
    let has_type = |end| facts.target.as_ref().is_some_and(|it| it.type_name().ends_with(end));
    let is_usual = facts.system == System::Usual;
    let has_boolean = is_usual && facts.target.as_ref().and_then(types::boolean).is_some();
    let is_host_path = facts.suspects.iter().any(|suspect| suspect.is_host_path);
    let is_private = facts.host_paths_level().map(Level::has_categories);
    let is_for_one_pod = facts.suspects.iter().any(|it| it.kind.as_deref() == Some("hostVolume"))
        || (is_private == Some(true) && facts.platform() == Kubernetes);
    Some(match (word, facts.platform()) {
        ("pod", Standalone) => "container",
        ("pod", _) => "pod",
        ("mount", Kubernetes) => "hostPath",
        ("mount", Standalone) => "bind mount",
        ("mount", Unknown) => "hostPath or bind mount",
        ("nobody_labels_it", Kubernetes) => "kubelet never has one relabelled",
        ("nobody_labels_it", _) => "the engine relabels one only if it is asked to",
        ("failed", _) => "the engine's relabel failed, so the container was not created",
        ("store", _) if has_type("_home_t") => "~/.local/share/containers",
        ("store", _) => "/var/lib/containers, or containerd's `root`",
        ("levels", _) => NAMESPACE_LEVEL,
        ("one_level", _) if facts.is_openshift =>
            "Pods can share a volume only in one namespace, or with one seLinuxOptions.level.",
        ("one_level", _) => "If pods share the volume, give them one level, with {levels} or with \
            seLinuxOptions.level, spelled alike in each.",
        ("spare_the_walk", _) if facts.can_skip && facts.is_openshift => "{skip}",
        ("spare_the_walk", _) if facts.can_skip => "{skip} {lasting_level}",
        ("spare_the_walk", _) => "containerd cannot skip its walk, but kubelet asks for none if a \
            CSI driver has seLinuxMount: true. Set that, with the hook (`relabel-helper watch \
            --hook`). Before Kubernetes 1.37 it takes a ReadWriteOncePod claim. {lasting_level}",
        ("skip", _) => "`relabel-helper apply --pod` on the node labels the volume now, and no \
            timeout stops it. Run `relabel-helper install --try-skip` and restart CRI-O, so that it \
            skips a volume that has the pod's level.",
        ("provisioners", _) => "If it is a provisioner's directory or a volume in one, as with \
            local-path, give the hook that directory as --host-volumes, which keeps its volumes apart.",
        ("lasting_level", _) =>
            "Give the pod a level that lasts, with {levels} or with seLinuxOptions.level.",
        ("will_it_last", _) if is_for_one_pod && !facts.fixes.is_empty() => "The fix is for this \
            pod's level alone. `relabel-helper watch --hook` with --host-volumes serves every pod.",
        ("will_it_last", _) if facts.may_recur && !facts.fixes.is_empty() => "The fix is for this \
            pod alone. If the next is denied too, kubelet asks for no relabel: give it a writable \
            /sys/fs/selinux, or keep the hook on with `relabel-helper watch --hook` (the unit \
            relabel-helper-watch).",
        ("will_it_last", Standalone) if is_private == Some(true) => "That label lasts only as long as the \
            container's level, so fix that with --security-opt label=level:{level}, or with \
            SecurityLabelLevel={level} in a quadlet.",
        // Nothing of the host's uses a container's files, or those that have no label.
        ("cost", _) if facts.has_a_containers_label() || has_type("unlabeled_t") => "{undo}",
        ("cost", _) => " The host's confined services may lose access to it.{undo}",
        ("undo", _) if !facts.fixes.is_empty() && facts.obstacle != Some(Obstacle::Rootless) =>
            " The command labels it now, and prints how to undo that.",
        ("mount_it", platform) if is_host_path || platform == Standalone =>
            "mount it on the host with {option}, which every container may use",
        ("mount_it", _) => "mount it with {option} (for a pod, in the mountOptions of its \
            PersistentVolume and StorageClass). That is a label {shared_or_fixed}",
        ("shared_or_fixed", _) => SHARED_OR_FIXED,
        ("unconfine", _) if !is_usual => "look in this system's manual for a type that may use it",
        ("unconfine", Kubernetes) => "lift its confinement with seLinuxOptions.type: spc_t",
        ("unconfine", Standalone) => "lift its confinement with --security-opt label=disable",
        ("unconfine", Unknown) =>
            "lift its confinement with seLinuxOptions.type: spc_t or --security-opt label=disable",
        ("add_a_rule", _) if !is_usual => "ask this system's makers for a rule",
        ("add_a_rule", _) => "add a rule to the policy in a module, which `audit2allow -M NAME` \
            drafts from these records",
        ("or_a_boolean", _) if has_boolean => " Or run {boolean} on every such mount.",
        ("allow_devices", _) if has_boolean => "run {boolean} if it is given the device, or ",
        ("allow_devices", _) if is_usual => "run `setsebool -P container_use_devices on`, which \
            lets every container use the devices that it is given, or ",
        ("or_a_boolean" | "allow_devices" | "will_it_last" | "undo", _) => "",
        ("do_without", _) if has_boolean => "Run {boolean} wherever it has them",
        ("do_without", _) if is_usual && has_type("log_t") =>
            "To read logs, give the container the SELinux type container_logreader_t",
        ("do_without", _) => "Give the container a copy in a volume or a directory of its own",
        ("volume_option", _) if is_private == Some(false) || !facts.holders.is_empty() =>
            "Other containers use it too, so mount it with :z and not :Z, which locks them out.",
        ("volume_option", _) =>
            "Mount it with :Z to keep it to this container, or with :z to share it with all.",
        ("mend_the_stray", _) if facts.obstacle == Some(Obstacle::Rootless) => "As the container's \
            user, and not as root, run `{command}`. In future copy files there, or use mv -Z.",
        ("mend_the_stray", _) =>
            "It needs that directory's label. In future copy files there, or use mv -Z.",
        _ => return None,
    })
}

/// What an obstacle adds to the cause, and the advice that takes the place of the rule's.
pub fn of_an_obstacle(obstacle: Option<Obstacle>) -> (Text, Text) {
    match obstacle {
        Some(Obstacle::Conflict) =>
            ("; another container stands in the way of a relabel", "It is a conflict: {problem}."),
        Some(Obstacle::ReadOnly) => ("; it is mounted read-only, so no relabel can change it",
            "Label it through a writable mount, or {mount_it}."),
        Some(Obstacle::NeverRelabelled) => ("; kubelet never has this volume relabelled",
            "Label the files where they are stored, or {mount_it}."),
        Some(Obstacle::AnotherVolume) => ("; it is in another volume, which must keep its label",
            "A {pod} that looks after other pods' volumes needs all categories, as with the level \
            s0-s0:c0.c1023, which deploy/local-path gives to local-path's helper. For one that only \
            shares this volume, set the volume's level."),
        Some(Obstacle::Refused) => ("", "`apply` would fail: {problem}."),
        Some(Obstacle::Protected) => ("; the path is protected", ""),
        _ => ("", ""),
    }
}

/// What is not known, and how to find out.
pub fn of_a_doubt(doubt: Doubt) -> Text {
    match doubt {
        Doubt::Circumstantial => "The file itself was not found, but this volume or path has the \
            label that was denied. `ls -dZ FILE` in the container shows the file's own.",
        Doubt::Trimmed => "The record is not whole. `ausearch -m AVC | relabel-helper explain` on \
            its machine reads all of it.",
        Doubt::NoContainer =>
            "The container is gone or on another machine, so its mounts are not known. {find}",
        Doubt::NoBundle => "The container has exited, and the list of its mounts has gone with it. \
            `kubectl describe pod` shows its hostPaths. {find}",
        Doubt::NotFound => "Nothing that the {pod} mounts has such an entry with that label now. \
            {check} shows the labels of its mounts, and --since whether the denials go on.",
        Doubt::TooLarge => "It is too large to search here. {check} reads every label of a volume.",
        Doubt::NotAnswering => "Its storage does not answer, so it can be neither searched nor \
            labelled. Restore the server or the disk, and run this again.",
        Doubt::HiddenMounts => "Kubelet's mounts are not visible in this mount namespace. Run this \
            again with `kubensenter` or `nsenter --mount --target \"$(pidof kubelet)\"` in front.",
        Doubt::NotExamined => "It cannot be examined: {problem}. Mend that, and run {check}.",
        Doubt::WritableNow => "The mount is writable now, so the next attempt may succeed.",
        Doubt::MayOnlyRead => "The pod can read it, so this matters only if it writes.",
        // Their rules have the next step.
        Doubt::OnlyATimeout | Doubt::SlowElsewhere | Doubt::Summary | Doubt::Apparmor => "",
    }
}
