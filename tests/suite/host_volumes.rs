//! `--host-volumes`: the life of a volume that local-path-provisioner makes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::json;

use crate::support::host::{self, IN_USR};
use crate::support::node::hook;
use crate::support::scene::{Pod, directory};
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [
        only_the_directory_itself_is_opened_for_the_provisioner,
        a_new_child_is_isolated_and_follows_its_pods,
        a_new_child_is_isolated_whoever_mounts_the_directory,
        only_a_child_without_files_is_new,
        a_pod_keeps_its_child_between_two_containers,
        a_privileged_pod_takes_no_child,
        explain_opens_no_child_to_all,
        a_child_that_works_at_s0_is_left,
        a_sub_path_of_a_child_is_labelled_alone,
        nothing_but_a_child_is_labelled,
        an_unfit_directory_is_refused,
        watch_reports_and_repairs_them,
    ],
}

const DIRECTORY: &str = "/srv/local-path";
const CHILD: &str = "/srv/local-path/pvc-1";
const FLAG: &str = "--host-volumes /srv/local-path";
const OURS: &str = "s0:c10,c20";
const THEIRS: &str = "s0:c30,c40";

/// A pod that mounts `source`, and its container's bundle. Kubelet asks for no relabel of a hostPath.
fn mounting(name: &'static str, level: &'static str, source: &str) -> (Pod, std::path::PathBuf) {
    let pod = Pod::new(name, level);
    let bundle = pod.run(&[(Path::new(source), "/data")]);
    let requests = json!([
        { "host_path": pod.token, "selinux_relabel": true },
        { "host_path": source, "container_path": "/data", "selinux_relabel": false },
    ]);
    pod.edit(|spec| {
        spec["annotations"]["io.kubernetes.cri-o.Volumes"] = requests.to_string().into();
    });
    (pod, bundle)
}

fn only_the_directory_itself_is_opened_for_the_provisioner() {
    tree(CHILD, 1, 2, B);
    tree("/srv/local-path/.hidden", 1, 1, WRONG);
    let _running = mounting("db", THEIRS, CHILD);
    let (_, helpers) = mounting("helper", "s0-s0:c0.c1023", "/srv/local-path/");
    let ways: [&dyn Fn() -> Ran; 3] = [
        &|| hook(&helpers, &format!("--strict {FLAG}")),
        &|| helper(&format!("apply --pod shop/helper {FLAG}")),
        &|| helper(&format!("apply --shared {DIRECTORY} {FLAG}")),
    ];
    for way in ways {
        set_label(DIRECTORY, "system_u:object_r:usr_t:s0");
        helper(&format!("check --shared {DIRECTORY} {FLAG}")).exits(1);
        without_writing(&[CHILD, "/srv/local-path/.hidden"], way).exits(0);
        assert_eq!(label(DIRECTORY), SHARED);
        without_writing(&[DIRECTORY], way).exits(0);
    }
}

fn a_new_child_is_isolated_and_follows_its_pods() {
    fs::create_dir_all(CHILD).unwrap();
    set_label(CHILD, SHARED);
    let (first, bundle) = mounting("first", OURS, CHILD);
    without_writing(&[DIRECTORY], || hook(&bundle, "")).exits(0);
    hook(&bundle, FLAG).exits(0);
    assert_all(CHILD, A);

    // The top is trusted.
    tree(format!("{CHILD}/stored"), 2, 2, B);
    let (beside, bundle) = mounting("beside", OURS, CHILD);
    without_writing(&[DIRECTORY], || hook(&bundle, FLAG)).exits(0);
    helper(&format!("check --json --pod shop/beside {FLAG}"))
        .exits(1)
        .has_volume(&json!({ "volume": "pvc-1", "kind": "hostVolume", "outcome": "wrong" }));
    helper(&format!("apply --pod shop/beside {FLAG}")).exits(0);

    let (_, bundle) = mounting("stranger", THEIRS, CHILD);
    without_writing(&[DIRECTORY], || hook(&bundle, &format!("--strict {FLAG}"))).exits(3);
    first.delete();
    beside.delete();
    hook(&bundle, FLAG).exits(0);
    assert_all(CHILD, B);
}

fn a_new_child_is_isolated_whoever_mounts_the_directory() {
    fs::create_dir_all(format!("{CHILD}/sub-path")).unwrap();
    sh(&format!("$HELPER apply --shared {DIRECTORY}")).exits(0);
    let _creating_another = mounting("helper", THEIRS, DIRECTORY);
    hook(mounting("web", OURS, CHILD).1, FLAG).exits(0);
    assert_all(CHILD, A);
}

fn only_a_child_without_files_is_new() {
    tree(CHILD, 1, 1, SHARED);
    directory(&format!("{CHILD}/uploads"), "container_file_t:s0");
    let (pod, uploads) = (Pod::new("web", OURS), format!("{CHILD}/uploads"));
    let part = pod.directory.join("volume-subpaths/pvc-1/app/0");
    mounts::bind(uploads, &part);
    let bundle = pod.run(&[(&part, "/data")]);
    without_writing(&[DIRECTORY], || hook(&bundle, FLAG)).exits(0);
}

fn a_pod_keeps_its_child_between_two_containers() {
    tree(CHILD, 1, 1, B);
    let owner = Pod::new("db", THEIRS);
    owner.move_to_containerd();
    let (_, bundle) = mounting("web", OURS, CHILD);
    without_writing(&[DIRECTORY], || hook(&bundle, &format!("--strict {FLAG}"))).exits(3);
}

fn a_privileged_pod_takes_no_child() {
    let (pod, bundle) = mounting("backup", OURS, CHILD);
    pod.edit(|spec| spec["process"]["selinuxLabel"] = "".into());
    for found in [SHARED, B] {
        tree(CHILD, 1, 1, found);
        without_writing(&[DIRECTORY], || {
            hook(&bundle, &format!("--strict {FLAG}")).exits(0);
            helper(&format!("apply --all-pods {FLAG}")).exits(0);
        });
    }
}

fn explain_opens_no_child_to_all() {
    let (directory, child) = ("/var/lib/rancher/k3s/storage", "/var/lib/rancher/k3s/storage/pvc-1");
    tree(child, 1, 1, B);
    let _pod = mounting("web", OURS, child);
    for flag in ["", &format!("--host-volumes {directory}")] {
        helper(&format!("explain --pod shop/web {flag}"))
            .says("fix ")
            .says("`relabel-helper watch --hook` with --host-volumes")
            .never_says("--shared");
    }
}

fn a_child_that_works_at_s0_is_left() {
    tree(CHILD, 1, 1, SHARED);
    let (_pod, bundle) = mounting("web", OURS, CHILD);
    without_writing(&[DIRECTORY], || {
        hook(&bundle, &format!("--strict {FLAG}")).exits(0);
        helper(&format!("apply --json --all-pods {FLAG}"))
            .exits(0)
            .has_volume(&json!({ "path": CHILD, "outcome": "usable", "not_isolated": true }));
    });
    helper(&format!("apply --pod shop/web {FLAG}")).exits(0);
    assert_all(CHILD, A);
}

fn a_sub_path_of_a_child_is_labelled_alone() {
    tree(CHILD, 2, 1, WRONG);
    let pod = Pod::new("web", OURS);
    let part = pod.directory.join("volume-subpaths/pvc-1/app/0");
    mounts::bind(format!("{CHILD}/d0"), &part);
    hook(pod.run(&[(&part, "/data")]), &format!("--strict {FLAG}")).exits(0);
    assert_all(format!("{CHILD}/d0"), A);
    assert_eq!([label(CHILD), label(format!("{CHILD}/d1"))], [WRONG; 2]);
}

fn nothing_but_a_child_is_labelled() {
    tree(CHILD, 1, 1, WRONG);
    tree("/srv/elsewhere", 1, 1, WRONG);
    symlink("/srv/elsewhere", "/srv/local-path/link").unwrap();
    for source in ["link", "..", "../elsewhere", "pvc-1/d0"] {
        let (pod, bundle) = mounting("web", OURS, &format!("{DIRECTORY}/{source}"));
        without_writing(&["/srv"], || {
            hook(&bundle, FLAG).exits(0);
            helper(&format!("apply --pod shop/web {FLAG}"));
        });
        pod.delete();
    }
}

fn an_unfit_directory_is_refused() {
    host::fresh();
    tree(CHILD, 1, 1, WRONG);
    let (_pod, bundle) = mounting("web", OURS, CHILD);
    symlink("/etc", "/srv/settings").unwrap();
    for (directory, code) in [
        ("local-path", 2),
        ("/srv", 3),
        ("/srv/settings", 3),
        ("/var/lib/kubelet/pods/uid-web/volumes", 3),
    ] {
        let flags = format!("{FLAG} --host-volumes {directory}");
        without_writing(&["/srv", "/usr/share"], || {
            for command in
                ["install", "watch", "apply --all-pods", "check --all-pods", "explain /dev/null"]
            {
                host::run(&format!("{command} {flags}")).exits(code).logs("--host-volumes");
            }
            if code == 3 {
                hook(&bundle, &flags).exits(0).logs("--host-volumes");
            }
        });
    }
    // Kubelet makes the directory when the provisioner first needs it.
    host::run("install --host-volumes /var/lib/rancher/k3s/storage").exits(0);
    assert!(fs::read_to_string(IN_USR).unwrap().contains("k3s/storage"));
}

fn watch_reports_and_repairs_them() {
    tree(CHILD, 1, 1, WRONG);
    mounting("web", OURS, CHILD).0.move_to_containerd();
    let watcher = Watcher::start(FLAG);
    watcher.wait_for(&["web pvc-1 wrong_label"]);
    assert!(watcher.series("volume_walked")[0].ends_with(" 0"));
    let _repairing = Watcher::start(&format!("--repair {FLAG}"));
    watcher.wait_for(&[]);
    assert_all(CHILD, A);
}
