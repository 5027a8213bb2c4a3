//! Volumes that work as they are, and mounts that are not ours to label.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::node::*;
use crate::support::*;

tests! {
    Mounts: [
        a_read_only_volume_that_every_pod_shares_stays_shared,
        a_read_only_volume_is_labelled_for_the_one_pod_that_cannot_read_it,
        a_mount_that_takes_no_label_is_judged_by_the_one_it_has,
        a_read_only_mount_is_usable_only_if_all_of_it_is,
        a_protected_volume_that_works_is_no_problem,
        host_paths_are_listed_as_not_examined,
        check_fails_for_a_host_path_only_if_the_pod_is_shut_out,
        a_published_symlink_and_a_driver_without_a_vendor_are_labelled,
        a_symlink_in_an_imitated_pod_is_not_followed,
    ],
}

const COREDNS: &str = "s0:c200,c549";
const SOCKETS: &str = "/srv/sockets";

/// Gives the pod a CSI volume `csi`, bound from `source`. `asks` is what kubelet asked CRI-O to
/// relabel: this volume, and the pod's others.
fn with_csi(node: &Node, container: &str, source: &str, option: &str, asks: [bool; 2]) -> PathBuf {
    let volume = node.volume(container.split('.').next().unwrap(), "csi/csi/mount");
    mounts::bind(source, &volume);
    node.edit(container, |spec| {
        let mount =
            json!({ "destination": "/csi", "source": volume, "options": ["rbind", option] });
        spec["mounts"].as_array_mut().unwrap().push(mount);
        spec["annotations"]["io.kubernetes.cri-o.Volumes"] = json!([
            { "container_path": "/csi", "host_path": volume, "selinux_relabel": asks[0] },
            { "container_path": "/etc/hosts", "selinux_relabel": asks[1] },
        ])
        .to_string()
        .into();
    });
    volume
}

/// The first row of a run's JSON with this value in `field`.
fn row(ran: &Ran, field: &str, value: &str) -> Value {
    let rows = ran.json()["volumes"].take();
    rows.as_array().unwrap().iter().find(|row| row[field] == value).unwrap().clone()
}

fn a_read_only_volume_that_every_pod_shares_stays_shared() {
    let node = Node::replay();
    tree(SOCKETS, 1, 1, SHARED);
    for (option, asks) in [("ro", [false, true]), ("rw", [false, true]), ("ro", [false, false])] {
        let volume = with_csi(&node, "coredns.coredns", SOCKETS, option, asks);
        without_writing(&[SOCKETS], || {
            node.hook("coredns.coredns", "--strict").exits(0).logs("csi: usable as it is");
            node.hook("coredns.coredns", "--strict --verify").exits(0).logs("csi: usable as it is");
            let directory = node.directory("coredns");
            for target in [
                "--pod kube-system/coredns".into(),
                format!("--level {COREDNS} {}", directory.display()),
            ] {
                for command in ["apply", "check"] {
                    let ran = helper(&format!("{command} --json {target}"));
                    assert_eq!(row(ran.exits(0), "volume", "csi")["outcome"], "usable");
                }
            }
        });
        mounts::unmount(volume);
    }

    with_csi(&node, "coredns.coredns", SOCKETS, "ro", [true, true]);
    helper("apply --pod kube-system/coredns").exits(0);
    assert_all(SOCKETS, &at(COREDNS));
}

fn a_read_only_volume_is_labelled_for_the_one_pod_that_cannot_read_it() {
    let node = Node::replay();
    tree(SOCKETS, 1, 1, WRONG);
    let volume = with_csi(&node, "coredns.coredns", SOCKETS, "ro", [false, true]);
    node.hook("coredns.coredns", "--strict").exits(0);
    assert_all(SOCKETS, &at(COREDNS));

    set_labels(SOCKETS, WRONG);
    with_csi(&node, "descending-level.app", SOCKETS, "ro", [false, true]);
    without_writing(&[SOCKETS], || node.hook("coredns.coredns", "--strict"))
        .exits(3)
        .logs("default/descending-level (app, s0:c26,c5) and kube-system/coredns")
        .logs("apply --shared");
    helper(&format!("apply --shared {}", volume.display())).exits(0);
    for container in ["coredns.coredns", "descending-level.app"] {
        node.hook(container, "--strict").exits(0).logs("usable as it is");
    }
}

fn a_mount_that_takes_no_label_is_judged_by_the_one_it_has() {
    let node = Node::replay();
    tree(SOCKETS, 1, 1, WRONG);
    let volume = with_csi(&node, "coredns.coredns", SOCKETS, "rw", [false, false]);
    let pretence = mounts::Pretence::start();
    for (mount, is_usable) in [
        ("nfs4 server:/export rw".into(), true),
        ("fuse.s3fs s3fs rw".into(), true),
        (format!("ceph mon:/v rw,context={SHARED}"), true),
        ("cifs //server/share rw".into(), false),
        (format!("cifs //server/share rw,context=\"{A}\""), false),
    ] {
        pretence.show(&volume, &mount);
        let [hook, apply, check] = without_writing(&[SOCKETS], || {
            let command = |name| helper(&format!("{name} --json --pod kube-system/coredns"));
            [node.hook("coredns.coredns", "--strict"), command("apply"), command("check")]
        });
        let codes = if is_usable { [0, 0, 0] } else { [4, 4, 1] };
        assert_eq!([&hook, &apply, &check].map(|ran| ran.code.unwrap()), codes, "{mount}");
        let row = row(&check, "volume", "csi");
        assert_eq!(
            (row["outcome"] == "usable", &row["found"]["assumed"]),
            (is_usable, &json!(true))
        );
        hook.logs("the policy cannot be asked");
        if !is_usable {
            // The pod's next sandbox will have other categories.
            hook.logs(&format!("context=\"{SHARED}\"")).logs("seLinuxOptions.level");
            hook.never_says(&format!("{COREDNS}\""));
        }
    }
}

fn a_read_only_mount_is_usable_only_if_all_of_it_is() {
    let node = Node::replay();
    tree(SOCKETS, 1, 2, SHARED);
    set_label(format!("{SOCKETS}/d0/f0"), "system_u:object_r:container_ro_file_t:s0");
    mounts::make_read_only(with_csi(&node, "coredns.coredns", SOCKETS, "rw", [true, true]));
    helper("apply --json --pod kube-system/coredns")
        .exits(0)
        .has_volume(&json!({ "volume": "csi", "outcome": "usable", "found": { "label": SHARED } }));

    set_label(format!("{SOCKETS}/d0/f1"), B);
    helper("check --pod kube-system/coredns").exits(1);
    helper("apply --pod kube-system/coredns")
        .exits(4)
        .says("read-only")
        .never_says(&format!("{COREDNS}\""));
}

fn a_protected_volume_that_works_is_no_problem() {
    let node = Node::replay();
    tree("/var/lib/etcd", 1, 1, WRONG);
    with_csi(&node, "coredns.coredns", "/var/lib/etcd", "rw", [true, true]);
    let apply =
        || without_writing(&["/var/lib/etcd"], || helper("apply --pod kube-system/coredns"));
    apply().exits(3).logs("the node's own secrets or state");
    set_labels("/var/lib/etcd", &at(COREDNS));
    apply().exits(0);
}

fn host_paths_are_listed_as_not_examined() {
    let node = Node::replay();
    let path = "/srv/host-data";
    let unknown = node.directory("every-volume").join("volumeDevices/x");
    node.edit("every-volume.app", |spec| add_mount(spec, &unknown));
    without_writing(&["/srv"], || helper("apply --pod default/every-volume"))
        .exits(0)
        .says("not examined: a hostPath, which kubelet never relabels; the pod cannot use it, since it is var_t:s0")
        .says("not examined: a subPath of a hostPath; the pod cannot use it")
        .says("not examined: not one of this pod's volumes");

    for (label, access, usable) in
        [("system_u:object_r:container_ro_file_t:s0", "read", false), (SHARED, "write", true)]
    {
        set_label(path, label);
        let found = json!({ "access": access, "usable": usable });
        helper("check --json --pod default/every-volume").has_volume(
            &json!({ "path": path, "outcome": "not_examined", "kind": "hostPath", "found": found }),
        );
    }
}

fn check_fails_for_a_host_path_only_if_the_pod_is_shut_out() {
    let pod = scene::Pod::new("web", "s0:c10,c20");
    pod.run(&[("/srv/data".as_ref(), "/data")]);
    for (found, code) in [
        ("var_t:s0", 1),
        ("container_file_t:s0:c1,c2", 1),
        ("container_ro_file_t:s0", 0),
        ("container_file_t:s0", 0),
    ] {
        scene::directory("/srv/data", found);
        helper("check --pod shop/web").exits(code);
        helper("check --quick --all-pods").exits(code);
        helper("apply --pod shop/web").exits(0);
    }
    // Only the policy knows what another type than an ordinary container's may read.
    scene::directory("/srv/data", "container_log_t:s0");
    pod.edit(|spec| {
        spec["process"]["selinuxLabel"] =
            "system_u:system_r:container_logreader_t:s0:c10,c20".into();
    });
    let report = helper("check --json --pod shop/web");
    assert!(report.code == Some(0) || !report.stdout.contains("\"assumed\": true"));
}

fn a_published_symlink_and_a_driver_without_a_vendor_are_labelled() {
    let node = Node::replay();
    for name in ["gpfs", "flex", "victim"] {
        tree(format!("/mnt/{name}"), 1, 1, WRONG);
    }
    let publish = |name: &str, target: &Path| {
        let link = node.volume("coredns", &format!("csi/{name}/mount"));
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(target, link).unwrap();
    };
    let (flex, others) =
        (node.directory("coredns").join("volumes/lvm/flex"), node.volume("spc", "configmap/cfg"));
    mounts::bind("/mnt/flex", &flex);
    publish("gpfs", "/mnt/gpfs".as_ref());
    publish("of-another-pod", &others);
    // A pod that controls this directory has put a link where the driver expects its volume.
    symlink("/mnt/victim", "/mnt/swapped").unwrap();
    publish("swapped", "/mnt/swapped".as_ref());
    node.edit("coredns.coredns", |spec| {
        for source in [Path::new("/mnt/gpfs"), &flex, &others, Path::new("/mnt/victim")] {
            add_mount(spec, source);
        }
    });
    let mut own =
        node.sources("coredns.coredns", "/etc/coredns /serviceaccount /etc/hosts /termination-log");
    own.extend(["/mnt/gpfs".into(), "/mnt/flex".into()]);
    labels_only(&own, COREDNS, || node.hook("coredns.coredns", "--strict")).exits(0);
    let ran = helper("check --json --pod kube-system/coredns");
    assert_eq!(row(ran.exits(1), "path", "/mnt/victim")["outcome"], "not_examined");
}

fn a_symlink_in_an_imitated_pod_is_not_followed() {
    tree("/mnt/victim", 1, 1, WRONG);
    let link = "/srv/host-path/volumes/kubernetes.io~csi/pv/mount";
    fs::create_dir_all(Path::new(link).parent().unwrap()).unwrap();
    symlink("/mnt/victim", link).unwrap();
    without_writing(&["/mnt/victim"], || helper("apply --shared /srv/host-path"))
        .exits(0)
        .says("a symlink");
}
