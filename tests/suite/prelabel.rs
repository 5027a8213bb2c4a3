//! A container named `selinux-relabel`, whose hook labels its pod's persistent volumes ahead.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::json;

use crate::support::node::*;
use crate::support::*;

tests! {
    Mounts: [
        only_its_own_pods_persistent_volumes_are_labelled,
        a_csi_volume_must_be_known_to_be_persistent,
        a_volume_that_works_is_taken_only_if_the_engine_would_take_it,
        sub_paths_and_neighbours_keep_a_volume,
        a_read_only_mount_is_left_without_a_complaint,
        only_an_engines_word_gives_a_container_the_name,
    ],
}

const NAME: &str = "selinux-relabel";
const COREDNS: &str = "s0:c200,c549";
const DATA: &str = "/srv/data";
const PERSISTENT: &str = r#"{"driverName":"a","volumeLifecycleMode":"Persistent"}"#;
const INLINE: &str = r#"{"driverName":"a","volumeLifecycleMode":"Ephemeral"}"#;

/// Runs the hook of `container` as if it had the name and mounted nothing.
fn ahead(node: &Node, container: &str, is_kubelet_healthy: bool, flags: &str) -> Ran {
    node.edit(container, |spec| {
        let asked =
            json!([{ "container_path": "/etc/hosts", "selinux_relabel": is_kubelet_healthy }]);
        spec["mounts"] = json!([]);
        spec["annotations"]["io.kubernetes.container.name"] = NAME.into();
        spec["annotations"]["io.kubernetes.cri-o.Volumes"] = asked.to_string().into();
    });
    node.hook(container, &format!("--label-ahead {flags}"))
}

fn coredns(node: &Node) -> Ran {
    ahead(node, "coredns.coredns", true, "--strict")
}

/// Gives the pod a CSI volume that is bound from `source`, with this `vol_data.json`.
fn csi(node: &Node, pod: &str, source: &str, record: &str) -> PathBuf {
    let volume = node.volume(pod, "csi/data/mount");
    tree(source, 2, 2, WRONG);
    mounts::bind(source, &volume);
    fs::write(volume.with_file_name("vol_data.json"), record).unwrap();
    volume
}

fn only_its_own_pods_persistent_volumes_are_labelled() {
    let node = Node::replay();
    csi(&node, "coredns", DATA, PERSISTENT);
    csi(&node, "spc", "/srv/other", PERSISTENT);
    node.edit("coredns.coredns", |spec| spec["mounts"] = json!([]));
    without_writing(&EVERYTHING, || node.hook("coredns.coredns", "--strict --label-ahead"))
        .exits(0);
    node.edit("coredns.coredns", |spec| {
        spec["mounts"] = json!([]);
        spec["annotations"]["io.kubernetes.container.name"] = NAME.into();
    });
    // The name alone selects nothing.
    without_writing(&EVERYTHING, || node.hook("coredns.coredns", "--strict")).exits(0);
    labels_only(&[DATA.into()], COREDNS, || coredns(&node)).exits(0).logs("data: 7 changed");
    without_writing(&EVERYTHING, || coredns(&node)).exits(0);
}

fn a_csi_volume_must_be_known_to_be_persistent() {
    let node = Node::replay();
    let record = csi(&node, "coredns", DATA, INLINE).with_file_name("vol_data.json");
    let is_left = |why| _ = without_writing(&[DATA], || coredns(&node)).exits(0).logs(why);
    is_left("an inline CSI volume is not labelled ahead");

    for text in ["{}", "{", r#"{"volumeLifecycleMode":"Other"}"#] {
        fs::write(&record, text).unwrap();
        is_left("it may be an inline CSI volume");
    }
    fs::remove_file(&record).unwrap();
    // A pod can make a directory of this name in its own volume, but not kubelet's.
    mounts::bind(DATA, node.volume("coredns", "empty-dir/globalmount"));
    is_left("it may be an inline CSI volume");

    mounts::bind(DATA, "/var/lib/kubelet/plugins/kubernetes.io/csi/a/1f/globalmount");
    fs::write(&record, INLINE).unwrap();
    is_left("an inline CSI volume is not labelled ahead");
    fs::remove_file(&record).unwrap();
    labels_only(&[DATA.into()], COREDNS, || coredns(&node)).exits(0);
}

fn a_volume_that_works_is_taken_only_if_the_engine_would_take_it() {
    let node = Node::replay();
    let volume = csi(&node, "coredns", DATA, PERSISTENT);
    set_labels(DATA, SHARED);
    let with_the_fault = || ahead(&node, "coredns.coredns", false, "--strict");
    without_writing(&[DATA], with_the_fault).exits(0).logs("usable as it is");
    labels_only(&[DATA.into()], COREDNS, || coredns(&node)).exits(0);

    mounts::unmount(&volume);
    fs::remove_dir(&volume).unwrap();
    symlink(DATA, &volume).unwrap();
    set_labels(DATA, SHARED);
    without_writing(&[DATA], || coredns(&node)).exits(0).logs("usable as it is");
    set_labels(DATA, B);
    labels_only(&[DATA.into()], COREDNS, || coredns(&node)).exits(0);
}

fn sub_paths_and_neighbours_keep_a_volume() {
    let node = Node::replay();
    let hook = || ahead(&node, "shares-pv.app", true, "");
    without_writing(&EVERYTHING, hook).exits(0).logs("a pod mounts a subPath of it");

    mounts::unmount(&node.sources("every-volume.app", "/data-sub")[0]);
    set_labels(PV, SHARED);
    without_writing(&EVERYTHING, hook).exits(0).logs("not isolated");
    set_labels(PV, &at("s0:c398,c705"));
    without_writing(&EVERYTHING, hook).exits(0).logs("would lock out default/every-volume");
    set_labels(PV, WRONG);
    labels_only(&[PV.into()], "s0:c153,c955", hook).exits(0);
}

fn a_read_only_mount_is_left_without_a_complaint() {
    let node = Node::replay();
    mounts::make_read_only(csi(&node, "coredns", DATA, PERSISTENT));
    without_writing(&[DATA], || coredns(&node)).exits(0).logs("a read-only mount is not labelled");
}

fn only_an_engines_word_gives_a_container_the_name() {
    let node = Node::replay();
    csi(&node, "coredns", DATA, PERSISTENT);
    // CRI-O passes containerd's key on from the pod's own annotations.
    node.edit("coredns.coredns", |spec| {
        spec["annotations"]["io.kubernetes.cri.container-name"] = NAME.into();
    });
    without_writing(&[DATA], || node.hook("coredns.coredns", "--strict --label-ahead")).exits(0);

    // A bare runtime's container is called after its bundle, and is no member of the pod.
    let mut spec = node.spec("coredns.coredns");
    spec["annotations"]["io.kubernetes.container.name"] = NAME.into();
    let bundle = format!("/mnt/{NAME}");
    write_bundle(&bundle, &spec);
    without_writing(&[DATA], || hook(&bundle, "--label-ahead")).exits(0).logs("config-volume");
}
