//! Who counts as running, under each engine.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::command::with_input;
use crate::support::node::*;
use crate::support::*;

tests! {
    Mounts: [
        podman_cannot_take_a_pods_volume,
        every_engines_running_container_holds_its_mounts,
        a_mount_is_held_however_it_leads_to_the_files,
        a_rootless_container_holds_its_mounts_too,
        a_named_engine_root_is_protected_but_not_its_volumes,
        a_host_path_holds_the_disks_beneath_it,
        a_pods_last_container_is_restarted_even_if_it_succeeded,
        a_pod_under_another_kubelet_root_holds_its_volumes,
        a_privileged_sandbox_is_found_and_holds_its_volumes,
        only_an_init_container_that_succeeded_holds_nothing,
    ],
}

const PODMAN_BUNDLES: &str = "/var/lib/containers/storage/overlay-containers";
const LEVEL: &str = "s0:c10,c20";

fn mounting(source: impl AsRef<Path>, level: &str) -> Value {
    let mut spec = json!({ "mounts": [{ "source": source.as_ref() }] });
    set_level(&mut spec, level);
    spec
}

fn write(path: impl AsRef<Path>, text: &str) {
    file(&path);
    fs::write(path, text).unwrap();
}

fn podman_cannot_take_a_pods_volume() {
    let node = Node::replay();
    let config = node.volume("coredns", "configmap/config-volume");
    let bundle = format!("{PODMAN_BUNDLES}/1/userdata");
    write_bundle(&bundle, &mounting(&config, LEVEL));
    let podman = || without_writing(&[&config], || hook(&bundle, "--strict"));
    podman().exits(3).logs("container 1 (s0:c10,c20) and kube-system/coredns");
    node.hook("coredns.coredns", "--strict").exits(0);
    podman().exits(3).logs("would lock out kube-system/coredns");
    // So far the pod has only an init container, which does not mount it.
    node.edit("coredns.coredns", |spec| spec["mounts"] = json!([]));
    podman().exits(3).logs("kube-system/coredns");
}

fn every_engines_running_container_holds_its_mounts() {
    let podman = format!("{PODMAN_BUNDLES}/1/userdata");
    let (root, pidfile) = (
        "/var/lib/containers/storage/overlay/1/merged",
        format!("{CRIO_BUNDLES}/1/userdata/pidfile"),
    );
    let docker = "/run/containerd/io.containerd.runtime.v2.task/moby/1";
    let mut spec = mounting("/mnt/v/d0", LEVEL);
    spec["root"] = json!({ "path": root });
    let is_held = || {
        let conflict = json!({ "kind": "locks_out", "container": "1", "level": LEVEL });
        without_writing(&["/mnt/v"], || helper("apply --json --level s0:c30,c40 /mnt/v"))
            .exits(3)
            .has_volume(&json!({ "conflict": conflict }));
        helper(&format!("apply --level {LEVEL} /mnt/v")).exits(0);
    };
    let is_free = || {
        helper("apply --level s0:c30,c40 /mnt/v").exits(0);
        set_labels("/mnt/v", A);
    };
    tree("/mnt/v", 1, 1, A);
    write_bundle(&podman, &spec);
    is_free();

    // Without a /dev/shm of its own, as in a Podman pod or with --ipc=host.
    mounts::tmpfs(root);
    is_held();
    mounts::unmount(root);
    write(&pidfile, &std::process::id().to_string());
    is_held();
    write(&pidfile, &sh("echo $$").stdout);
    is_free();

    write_bundle(docker, &spec);
    is_held();
    // Every container can read this type.
    set_labels("/mnt/v", "system_u:object_r:container_ro_file_t:s0");
    is_held();
}

fn a_mount_is_held_however_it_leads_to_the_files() {
    let bundle = format!("{PODMAN_BUNDLES}/1/userdata");
    mounts::tmpfs(format!("{bundle}/shm"));
    mounts::tmpfs("/srv/parent/disk");
    symlink("/srv/parent", "/mnt/link").unwrap();
    tree("/srv/parent/disk", 1, 1, A);
    let is_held = |source: &str| {
        write_bundle(&bundle, &mounting(source, LEVEL));
        without_writing(&["/srv"], || helper("apply --json --level s0:c30,c40 /srv/parent/disk"))
            .exits(3)
            .conflicts_with("1", "locks_out");
    };
    is_held("/mnt/link/disk");
    is_held("/srv/parent");
    set_label("/srv/parent/disk", WRONG);
    is_held("/srv/parent/disk");
}

fn a_rootless_container_holds_its_mounts_too() {
    let store = "/srv/user/.local/share/containers/storage";
    let volume = format!("{store}/volumes/v/_data");
    tree(&volume, 1, 1, WRONG);
    helper(&format!("apply --level {LEVEL} {volume}")).exits(0);
    tree("/mnt/v", 1, 1, A);

    let mut spec = mounting(&volume, LEVEL);
    let own_files = "/run/user/4242/containers/overlay-containers/1/userdata";
    add_mount(&mut spec, "/mnt/v");
    add_mount(&mut spec, format!("{own_files}/.containerenv"));
    write(format!("{own_files}/pidfile"), &std::process::id().to_string());
    write("/run/passwd", "user:x:4242:4242::/srv/user:/bin/sh\n");
    mounts::bind("/run/passwd", "/etc/passwd");

    // A store that a pod makes up in its volume is nobody's.
    write_bundle("/mnt/v/.local/share/containers/storage/overlay-containers/1/userdata", &spec);
    helper("apply --level s0:c30,c40 /mnt/v").exits(0);
    set_labels("/mnt/v", A);

    write_bundle(format!("{store}/overlay-containers/1/userdata"), &spec);
    without_writing(&[store, "/mnt"], || {
        for path in [&*volume, "/mnt/v"] {
            helper(&format!("apply --json --level s0:c30,c40 {path}"))
                .exits(3)
                .conflicts_with("1", "locks_out");
        }
        helper(&format!("apply --shared {store}/overlay-containers")).exits(3).logs("state");
    });

    // A check needs no neighbours, so it does not wait for a directory service.
    host::program("getent", ": >/run/asked");
    let asks_for_accounts = |command: &str| {
        host::run(&format!("{command} /mnt/v")).exits(0);
        fs::remove_file("/run/asked").is_ok()
    };
    assert!(asks_for_accounts("apply --shared"));
    assert!(!asks_for_accounts("check --shared"));
}

fn a_named_engine_root_is_protected_but_not_its_volumes() {
    for directory in ["overlay", "overlay-images", "volumes"] {
        tree(format!("/srv/graph/{directory}"), 1, 1, WRONG);
    }
    let apply =
        |path: &str| helper(&format!("apply --shared --engine-root /srv/graph /srv/graph/{path}"));
    for path in ["", "overlay/d0", "overlay-images"] {
        without_writing(&["/srv"], || apply(path)).exits(3).logs("state");
    }
    apply("volumes/d0").exits(0);
}

fn a_host_path_holds_the_disks_beneath_it() {
    let node = Node::replay();
    let volume = node.volume("coredns", "local-volume/pv");
    mounts::tmpfs("/srv/disks/1");
    tree("/srv/disks/1", 1, 1, B);
    mounts::bind("/srv/disks/1", &volume);
    node.edit("coredns.coredns", |spec| add_mount(spec, &volume));
    node.edit("descending-level.app", |spec| {
        add_mount(spec, "/srv/disks");
        set_level(spec, "s0:c30,c40");
    });
    without_writing(&["/srv"], || node.hook("coredns.coredns", "--strict"))
        .exits(3)
        .logs("would lock out default/descending-level");
}

fn a_pods_last_container_is_restarted_even_if_it_succeeded() {
    let node = Node::replay();
    node.hook("every-volume.app", "--strict").exits(0);
    mounts::tmpfs(node.bundle("every-volume.sandbox").join("shm"));
    let lasting = node.bundle("every-volume.app").to_str().unwrap().replace("/run", "/var/lib");
    write(format!("{lasting}/exit"), "0");
    without_writing(&[PV], || node.hook("shares-pv.app", "--strict")).exits(3);
}

fn a_pod_under_another_kubelet_root_holds_its_volumes() {
    Node::replay();
    helper("apply --pod default/every-volume").exits(0);
    without_writing(&[PV], || {
        helper(&format!("apply --json --level {LEVEL} --kubelet-root /run/none {PV}"))
    })
    .exits(3)
    .conflicts_with("default/every-volume", "locks_out");
}

fn a_privileged_sandbox_is_found_and_holds_its_volumes() {
    let node = Node::replay();
    let level = "s0:c398,c705";
    for name in ["every-volume.app", "every-volume.sandbox"] {
        fs::remove_dir_all(node.bundle(name)).unwrap();
    }
    mounts::unmount(&node.sources("every-volume.app", "/data-sub")[0]);
    let sandbox = json!({
        "process": { "selinuxLabel": "" },
        "linux": { "mountLabel": at(level) },
        "annotations": {
            "io.kubernetes.cri.container-type": "sandbox",
            "io.kubernetes.cri.sandbox-uid": node.uid("every-volume"),
            "io.kubernetes.cri.sandbox-namespace": "default",
            "io.kubernetes.cri.sandbox-name": "every-volume",
        },
    });
    let denial = format!(
        "avc: denied {{ read }} for name=\"app.conf\" scontext=u:r:container_t:{level} tcontext={WRONG} tclass=lnk_file"
    );
    for store in
        [CONTAINERD_BUNDLES, "/run/containerd/io.containerd.sandbox.controller.v1.shim/k8s.io"]
    {
        let bundle = Path::new(store).join("1");
        write_bundle(&bundle, &sandbox);
        with_input("explain --json", &denial).has_finding(
            &json!({ "commands": ["relabel-helper apply --pod default/every-volume"] }),
        );
        set_labels(PV, &at(level));
        without_writing(&[PV], || node.hook("shares-pv.app", "--strict"))
            .exits(3)
            .logs(&format!("would lock out default/every-volume ({level})"));
        fs::remove_dir_all(bundle).unwrap();
    }
}

fn only_an_init_container_that_succeeded_holds_nothing() {
    let node = Node::replay();
    let graph_root = "/srv/elsewhere";
    let relative =
        node.bundle("two-levels.a").strip_prefix("/run/containers/storage").unwrap().to_owned();
    for (root, record, text, code) in [
        (None, "exit", "1", 3),
        (None, "exit", "0", 0),
        (None, "state.json", r#"{"status":"running"}"#, 3),
        (Some(graph_root), "state.json", r#"{"status":"stopped","exitCode":0}"#, 0),
    ] {
        node.edit("two-levels.a", |spec| {
            spec["annotations"]["io.kubernetes.container.restartCount"] = "3".into();
            spec["root"] = json!({ "path": root.map(|root| format!("{root}/overlay/1/merged")) });
        });
        let record = PathBuf::from(root.unwrap_or("/var/lib/containers/storage"))
            .join(&relative)
            .join(record);
        for source in node.sources("two-levels.a", "/cfg /serviceaccount /etc/hosts") {
            set_labels(source, &at("s0:c1,c2"));
        }
        write(&record, text);
        node.hook("two-levels.b", "--strict").exits(code);
        fs::remove_file(record).unwrap();
    }
}
