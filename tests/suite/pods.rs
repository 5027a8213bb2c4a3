//! `--pod` and `--all-pods`.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::node::*;
use crate::support::*;

tests! {
    Mounts: [
        a_pod_is_repaired_by_name_or_uid,
        an_unknown_pod_gets_near_matches,
        all_pods_repairs_what_it_can_and_names_the_two_conflicts,
        all_pods_does_small_volumes_first_and_goes_on_past_a_failure,
        the_newest_bundle_of_the_current_sandbox_counts,
        a_sandbox_cannot_pose_as_a_container,
        with_no_container_bundle_left_the_sandbox_gives_the_label,
        a_pod_that_mounts_only_sub_paths_gets_only_those,
    ],
}

const COREDNS: &str = "/etc/coredns /serviceaccount /etc/hosts /termination-log";

fn a_pod_is_repaired_by_name_or_uid() {
    let node = Node::replay();
    without_writing(&EVERYTHING, || helper("check --pod kube-system/coredns")).exits(1);
    let sources = node.sources("coredns.coredns", COREDNS);
    labels_only(&sources, "s0:c200,c549", || helper("apply --pod kube-system/coredns")).exits(0);
    helper(&format!("check --json --pod {} --pod default/spc", node.uid("coredns")))
        .exits(0)
        .has(&json!({ "unconfined": [{ "pod": { "name": "default/spc" }, "reason": "spc_t" }] }));
}

fn an_unknown_pod_gets_near_matches() {
    helper("apply --all-pods").exits(2).logs("no bundles");
    Node::replay();
    without_writing(&EVERYTHING, || {
        for name in [
            "coredns",
            "default/coredns",
            "kube-system/corednz",
            "kube-system/coredns-7d9",
            "44d24068",
        ] {
            helper(&format!("apply --pod default/privileged --pod {name}"))
                .exits(2)
                .logs("are kube-system/coredns");
        }
        helper("apply --pod kube-system/coredns --kubelet-root /mnt")
            .exits(2)
            .logs("--kubelet-root");
    });
}

fn all_pods_repairs_what_it_can_and_names_the_two_conflicts() {
    let node = Node::replay();
    let mut untouched =
        vec![PV.into(), "/srv".into(), node.directory("spc"), node.directory("host-pid")];
    untouched.extend(node.sources("two-levels.a", "/cfg /serviceaccount /etc/hosts"));
    let ran = without_writing(&untouched, || helper("apply --all-pods"));
    ran.exits(3)
        .logs("default/every-volume (app, s0:c398,c705) and default/shares-pv (app, s0:c153,c955)")
        .logs("default/two-levels (a, s0:c1,c2) and default/two-levels (b, s0:c3,c4)");
    assert_eq!(ran.stderr.matches("conflict: ").count(), 2);

    for container in [
        "descending-level",
        "every-volume",
        "host-network",
        "names-other-pod",
        "privileged",
        "shares-pv",
    ] {
        let name = format!("{container}.app");
        let wanted: selinux_relabel::Label =
            node.spec(&name)["linux"]["mountLabel"].as_str().unwrap().parse().unwrap();
        for source in node.sources(&name, "/cfg /serviceaccount /termination-log") {
            assert_all(source, &wanted.to_string());
        }
    }
    helper("check --pod kube-system/coredns --pod default/static-node1").exits(0);
    without_writing(&EVERYTHING, || helper("apply --all-pods")).exits(3);
    assert_eq!(helper("check --all-pods --json").exits(3).json()["counts"]["wrong"], 0);
}

fn all_pods_does_small_volumes_first_and_goes_on_past_a_failure() {
    let node = Node::replay();
    mounts::make_read_only(node.volume("descending-level", "projected/kube-api-access-lp5tg"));
    fs::write(node.bundle("spc.app").join("config.json"), "{").unwrap();
    tree(node.volume("every-volume", "empty-dir/scratch"), 1, 5000, WRONG);
    let child = command::start("apply --json --all-pods --max-rate 300");
    let scratch = node.volume("every-volume", "empty-dir/scratch/d0");
    wait_until("the large volume is begun", || label(&scratch) != WRONG);
    assert_all(node.volume("coredns", "configmap/config-volume"), &at("s0:c200,c549"));
    command::send(child.id(), Signal::SIGTERM);
    command::finish(child)
        .exits(5)
        .has_volume(&json!({ "volume": "kube-api-access-lp5tg", "outcome": "read_only" }))
        .says("cannot read the bundle")
        .has_volume(&json!({ "outcome": "unfinished", "reason": null }));
}

fn the_newest_bundle_of_the_current_sandbox_counts() {
    let node = Node::replay();
    let add = |id: &str, of: &str, sandbox: Option<&str>, created: &str, level: &str| {
        let mut spec = node.spec(of);
        set_level(&mut spec, level);
        spec["annotations"]["io.kubernetes.cri-o.Created"] = created.into();
        if let Some(sandbox) = sandbox {
            spec["annotations"]["io.kubernetes.cri-o.SandboxID"] = sandbox.into();
        }
        write_bundle(Path::new(CRIO_BUNDLES).join(id).join("userdata"), &spec);
    };
    let repairs_to = |level: &str| {
        let ran = helper("apply --pod kube-system/coredns");
        assert_all(node.volume("coredns", "configmap/config-volume"), &at(level));
        ran
    };
    // Earlier than 12:08:13.012589365Z, though it sorts later as text.
    add("older", "coredns.coredns", None, "2026-12-25T14:08:13.01+02:00", "s0:c1,c9");
    repairs_to("s0:c200,c549").exits(0);
    add("new-sandbox", "coredns.sandbox", Some("new-sandbox"), "2026-12-25T13:00:00Z", "s0:c2,c9");
    repairs_to("s0:c2,c9").exits(0).says("the sandbox's label");
    add("newer", "coredns.coredns", Some("new-sandbox"), "2026-12-25T13:00:01Z", "s0:c3,c9");
    repairs_to("s0:c3,c9").exits(0).never_says("the sandbox's label");
}

fn a_sandbox_cannot_pose_as_a_container() {
    let node = Node::replay();
    node.edit("two-levels.sandbox", |spec| {
        spec["annotations"]["io.kubernetes.cri-o.ContainerType"] = "container".into();
        spec["annotations"]["io.kubernetes.cri-o.SandboxID"] = "forged".into();
        spec["annotations"]["io.kubernetes.cri-o.Created"] = "2099-01-01T00:00:00Z".into();
    });
    helper("apply --pod default/two-levels").exits(3).never_says("s0:c93,c868");
}

fn with_no_container_bundle_left_the_sandbox_gives_the_label() {
    let mut spec: Value =
        serde_json::from_str(include_str!("../fixtures/containerd-coredns.json")).unwrap();
    let note = |key: &str| {
        spec["annotations"][format!("io.kubernetes.cri.{key}")].as_str().unwrap().to_owned()
    };
    let (pod, sandbox) = (Path::new(PODS).join(note("sandbox-uid")), note("sandbox-id"));
    let (config, pv) = (
        pod.join("volumes/kubernetes.io~configmap/config-volume"),
        pod.join("volumes/kubernetes.io~local-volume/pv"),
    );
    write_atomically(&config, 1);
    file(pod.join("containers/coredns/f446be66"));
    tree("/mnt/pv", 2, 1, WRONG);
    mounts::bind("/mnt/pv", pv);
    mounts::bind("/mnt/pv/d0", pod.join("volume-subpaths/pv/coredns/1"));
    spec["annotations"]["io.kubernetes.cri.container-type"] = "sandbox".into();
    spec["mounts"] = json!([]);
    write_bundle(Path::new(CONTAINERD_BUNDLES).join(sandbox), &spec);

    let ran = labels_only(&[config, "/mnt/pv/d0".into()], "s0:c721,c963", || {
        helper("apply --pod kube-system/coredns")
    });
    ran.exits(0).says("the sandbox's label");
}

fn a_pod_that_mounts_only_sub_paths_gets_only_those() {
    let node = Node::replay();
    node.edit("every-volume.app", |spec| {
        spec["mounts"]
            .as_array_mut()
            .unwrap()
            .retain(|m| m["destination"] == "/data-sub" || m["destination"] == "/one.conf");
    });
    let parts = node.sources("every-volume.app", "/data-sub /one.conf");
    labels_only(&parts, "s0:c398,c705", || helper("apply --json --pod default/every-volume"))
        .exits(0)
        .has_volume(&json!({ "volume": "pv-data", "sub_path": false, "outcome": "skipped" }));
}
