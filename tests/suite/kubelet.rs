//! Paths that are, or are in, a pod's directory.

use std::fs;

use selinux_relabel::ErrorKind;
use selinux_relabel::kubelet::Pod;
use serde_json::json;

use crate::support::node::{EVERYTHING, Node, PODS, PV, labels_only};
use crate::support::*;

tests! {
    Mounts: [
        a_pod_directory_means_its_volumes,
        a_running_pods_directory_takes_no_other_level,
        only_a_pods_directory_opens_as_a_pod,
        the_nodes_state_is_protected_but_not_the_volumes_in_it,
        only_what_kubelet_would_relabel_is_labelled,
        a_sub_path_is_matched_by_its_mount_not_its_name,
        a_sub_path_of_a_rotated_file_is_labelled,
        one_label_over_several_pods_is_refused_wherever_they_are,
        a_volume_that_imitates_the_layout_is_labelled_whole,
        hidden_mounts_are_not_taken_for_empty_volumes,
    ],
}

fn a_pod_directory_means_its_volumes() {
    let node = Node::replay();
    let pod = node.directory("coredns");
    let run = |command: &str, rest: &str| {
        helper(&format!("{command} --json --level s0:c200,c549 {}{rest}", pod.display()))
    };
    run("check", "").exits(1).counts(&[("wrong", 14)]);
    let volumes = node.sources("coredns.coredns", "/etc/coredns /serviceaccount");
    labels_only(&volumes, "s0:c200,c549", || run("apply", "")).exits(0);
    run("check", "/volumes").exits(0).counts(&[("already_right", 14)]);
    without_writing(&EVERYTHING, || run("apply", "/volumes/")).exits(0);
    labels_only(&[pod.join("etc-hosts")], "s0:c200,c549", || run("apply", "/etc-hosts")).exits(0);
}

fn only_what_kubelet_would_relabel_is_labelled() {
    let pod = "/mnt/data/kubelet/pods/1";
    let kept = [
        "volumes/kubernetes.io~csi/pv/vol_data.json",
        "volumes/kubernetes.io~nfs/n/x",
        "plugins/x",
        "volumeDevices/d/x",
    ];
    let labelled = [
        "volumes/kubernetes.io~csi/pv/mount",
        "volumes/kubernetes.io~iscsi/i",
        "volumes/acme~flex/f",
    ];
    for path in kept {
        file(format!("{pod}/{path}"));
    }
    for path in labelled {
        file(format!("{pod}/{path}/x"));
    }
    set_labels("/mnt/data", WRONG);
    let apply = |path: &str| helper(&format!("apply --json --shared {pod}/{path}"));
    labels_only(&labelled.map(|path| format!("{pod}/{path}").into()), "s0", || {
        apply("volumes/kubernetes.io~csi/pv").exits(0);
        apply("")
            .exits(0)
            .has_volume(&json!({ "volume": "n", "kind": "unmanaged", "outcome": "skipped" }));
        for path in kept.iter().chain(&["volumes/kubernetes.io~nfs/n"]) {
            apply(path).exits(3);
        }
    });
}

fn a_sub_path_is_matched_by_its_mount_not_its_name() {
    let node = Node::replay();
    let pod = node.directory("coredns");
    // A hostPath may be given the name of a configMap's directory, and point at another pod.
    mounts::bind("/srv/host-data", pod.join("volume-subpaths/config-volume/app/0"));
    mounts::bind(
        node.volume("spc", "configmap/cfg"),
        pod.join("volume-subpaths/config-volume/app/1"),
    );
    let volumes = node.sources("coredns.coredns", "/etc/coredns /serviceaccount");
    let apply = || helper(&format!("apply --level s0:c200,c549 {}", pod.display()));
    labels_only(&volumes, "s0:c200,c549", apply).exits(0);
}

fn a_sub_path_of_a_rotated_file_is_labelled() {
    let (volume, sub_path) =
        ("/mnt/pods/1/volumes/kubernetes.io~configmap/c", "/mnt/pods/1/volume-subpaths/c/app/0");
    write_atomically(volume, 1);
    mounts::bind(format!("{volume}/key"), sub_path);
    write_atomically(volume, 2);
    helper("apply --shared /mnt/pods/1").exits(0);
    assert_eq!(label(sub_path), SHARED);
}

fn one_label_over_several_pods_is_refused_wherever_they_are() {
    for uid in ["1", "2"] {
        file(format!("/mnt/data/kubelet/pods/{uid}/volumes/kubernetes.io~configmap/c/x"));
    }
    mounts::tmpfs("/srv/far/above/root/pods/1/volumes/kubernetes.io~projected/token");
    let cases = [
        "/mnt/data",
        "/mnt/data/kubelet",
        "/mnt/data/kubelet/pods",
        "/srv/far",
        "data/kubelet/pods/1 data/kubelet/pods/2",
    ];
    without_writing(&EVERYTHING, || {
        for paths in cases {
            helper(&format!("apply --shared {paths}")).exits(3).logs("several");
        }
    });
}

fn a_volume_that_imitates_the_layout_is_labelled_whole() {
    let node = Node::replay();
    for top in [PV.into(), node.volume("every-volume", "empty-dir/scratch")] {
        file(top.join("volumes/kubernetes.io~configmap/c/x"));
        file(top.join("pods/1/volumes/kubernetes.io~nfs/n/x"));
        helper(&format!("apply --shared {}", top.display())).exits(0);
        assert_all(top, SHARED);
    }
}

fn hidden_mounts_are_not_taken_for_empty_volumes() {
    let node = Node::replay();
    let token = node.volume("coredns", "projected/kube-api-access-sdrbc");
    let memory = node.volume("coredns", "empty-dir/memory");
    mounts::unmount(&token);
    fs::create_dir_all(&memory).unwrap();
    without_writing(&[&token, &memory], || {
        helper("apply --pod kube-system/coredns").exits(4).logs("nsenter");
        helper(&format!("apply --shared {}", node.directory("coredns").display()))
            .exits(4)
            .logs("nsenter");
        helper(&format!("check --shared {}", token.display())).exits(4).logs("nsenter");
    });

    // A pod without a token: only its neighbour shows that mounts are out of sight.
    for volume in
        ["1/volumes/kubernetes.io~empty-dir/memory", "2/volumes/kubernetes.io~projected/token"]
    {
        fs::create_dir_all(format!("/srv/pods/{volume}")).unwrap();
    }
    helper("apply --shared /srv/pods/1").exits(4).logs("nsenter");
}

fn a_running_pods_directory_takes_no_other_level() {
    let node = Node::replay();
    let pod = node.directory("coredns");
    let apply = |flags: &str| helper(&format!("apply {flags} {}", pod.display()));
    for _ in ["broken", "repaired"] {
        for flags in ["--shared", "--level s0:c1,c2"] {
            without_writing(&EVERYTHING, || apply(flags))
                .exits(3)
                .logs("it belongs to kube-system/coredns (s0:c200,c549)");
        }
        apply("--level s0:c549,c200").exits(0);
    }
    apply("--shared --force").exits(0);
    assert_all(node.volume("coredns", "configmap/config-volume"), SHARED);
}

fn only_a_pods_directory_opens_as_a_pod() {
    let node = Node::replay();
    let pod = node.directory("coredns");
    fs::create_dir(format!("{PODS}/just-made")).unwrap();
    for directory in [pod.clone(), format!("{PODS}/just-made").into()] {
        assert_eq!(Pod::open(&directory).unwrap().directory(), directory);
    }
    for directory in [pod.join("volumes"), pod.join("../.."), PODS.into(), PV.into()] {
        assert_eq!(Pod::open(directory).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(Pod::open(pod.join("etc-hosts")).unwrap_err().errno(), Some(libc::ENOTDIR));
}

fn the_nodes_state_is_protected_but_not_the_volumes_in_it() {
    let secrets = "etcd kubelet/pki rancher/k3s/server rancher/rke2 containers/storage/overlay rpm";
    let volumes = "kubelet/plugins/kubernetes.io/csi/driver/1/globalmount rancher/k3s/storage \
                   containers/storage/volumes/named/_data";
    let paths = |list: &'static str| list.split(' ').map(|path| format!("/var/lib/{path}"));
    paths(secrets).chain(paths(volumes)).for_each(|path| tree(path, 1, 1, WRONG));
    mounts::bind("/var/lib/etcd", "/mnt/alias");
    for path in paths(secrets).chain(["/mnt/alias/d0".into()]) {
        without_writing(&EVERYTHING, || helper(&format!("apply --shared {path}")))
            .exits(3)
            .logs("state");
    }
    for path in paths(volumes) {
        helper(&format!("apply --shared {path}")).exits(0);
        assert_all(path, SHARED);
    }
}
