//! `watch --repair`, and the full check.

use std::fs;
use std::path::{Path, PathBuf};

use nix::mount::umount;
use serde_json::{Value, json};

use crate::support::node::*;
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [
        many_pods_are_repaired_between_two_ticks,
        it_cures_a_pod_and_no_other, it_takes_no_volume_from_a_neighbour,
        a_sandbox_alone_gets_no_shared_volume, a_crashed_container_gets_what_it_was_seen_to_mount,
        it_backs_off_on_what_is_undone_or_fails, the_full_check_finds_what_lies_beneath_a_right_top,
        a_walk_lets_go_of_a_pod_that_ends, a_pod_that_is_going_gets_no_repair,
        a_shared_volume_at_s0_is_only_reported, a_volume_stays_with_the_container_that_is_coming,
        a_healthy_pod_of_containerds_raises_no_alarm,
    ],
}

const OF_SHARES_PV: &str = "s0:c153,c955";

/// Moves one of CRI-O's bundles to containerd, and returns it.
fn under_containerd(node: &Node, name: &str, change: impl FnOnce(&mut Value)) -> PathBuf {
    let (pod, container) = name.split_once('.').unwrap();
    let mut spec = node.spec(name);
    spec["annotations"] = json!({
        "io.kubernetes.cri.sandbox-uid": node.uid(pod),
        "io.kubernetes.cri.sandbox-namespace": "default",
        "io.kubernetes.cri.sandbox-name": pod,
        "io.kubernetes.cri.sandbox-id": format!("{pod}.sandbox"),
        "io.kubernetes.cri.container-type": if container == "sandbox" { "sandbox" } else { "container" },
        "io.kubernetes.cri.container-name": container,
    });
    change(&mut spec);
    let bundle = Path::new(CONTAINERD_BUNDLES).join(name);
    write_bundle(&bundle, &spec);
    bundle
}

fn it_cures_a_pod_and_no_other() {
    let node = Node::replay();
    let volumes =
        node.sources("coredns.coredns", "/coredns /serviceaccount /hosts /termination-log");
    labels_only(&volumes, "s0:c200,c549", || {
        let watcher = Watcher::start("--repair --namespace kube-system");
        watcher.wait_for(&[]);
        wait_until("it has counted", || {
            watcher.series("repairs_total{")[0] == r#"outcome="repaired"} 4"#
        });
        watcher.wait_for_log("repair: kube-system/coredns config-volume: 5 changed");
    });
}

fn it_takes_no_volume_from_a_neighbour() {
    let node = Node::replay();
    node.keep_only(&["every-volume", "shares-pv"]);
    node.hook("every-volume.app", "--strict").exits(0);
    without_writing(&[PV], || {
        let watcher = Watcher::start("--repair --interval 0.2");
        watcher.wait_for(&["shares-pv pv-data conflict"]);
        watcher.wait_for_rounds(2);
    });
}

fn a_sandbox_alone_gets_no_shared_volume() {
    let node = Node::replay();
    node.keep_only(&[]);
    under_containerd(&node, "shares-pv.sandbox", |_| {});
    let watcher = without_writing(&[PV], || {
        let watcher = Watcher::start("--repair --interval 0.2");
        watcher.wait_for(&["shares-pv pv-data wrong_label"]);
        watcher.wait_for_log("pv-data: not repaired: other pods may share it");
        watcher.wait_for_rounds(2);
        watcher
    });
    let config = node.volume("shares-pv", "configmap/cfg");
    assert_all(&config, &at(OF_SHARES_PV));

    // The engine may be doing this for a container with a level of its own.
    set_labels(&config, B);
    without_writing(&[&config], || watcher.wait_for_rounds(15));

    under_containerd(&node, "shares-pv.app", |_| {});
    watcher.wait_for(&[]);
    assert_all(PV, &at(OF_SHARES_PV));
}

fn a_crashed_container_gets_what_it_was_seen_to_mount() {
    let node = Node::replay();
    node.keep_only(&[]);
    mounts::unmount(node.volume("shares-pv", "local-volume/pv-data"));
    let [whole, part] =
        ["/data", "/data-sub"].map(|at| node.sources("every-volume.app", at).remove(0));
    under_containerd(&node, "every-volume.sandbox", |_| {});
    let bundle = under_containerd(&node, "every-volume.app", |spec| {
        spec["mounts"].as_array_mut().unwrap().retain(|mount| mount["source"] != json!(whole));
    });
    let watcher = Watcher::start("--repair --interval 0.2");
    watcher.wait_for(&[]);
    fs::remove_dir_all(bundle).unwrap();
    watcher.wait_for_rounds(1);

    set_labels(PV, WRONG);
    let level = at("s0:c398,c705");
    wait_until("the subPath is repaired", || label(&part) == level);
    watcher.wait_for(&[]);
    assert_eq!(count_with(PV, &level), entries(&part).len());
    assert_eq!(label(PV), WRONG);
}

fn it_backs_off_on_what_is_undone_or_fails() {
    let node = Node::replay();
    node.keep_only(&["coredns"]);
    let token = node.volume("coredns", "projected/kube-api-access-sdrbc");
    mounts::make_read_only(&token);
    let config = node.volume("coredns", "configmap/config-volume");
    let watcher = Watcher::start("--repair --interval 0.1");
    let undone = "config-volume: its repair keeps being undone, so the next waits for 8 seconds";
    wait_until("it backs off", || {
        if label(&config) != WRONG {
            set_label(&config, WRONG);
        }
        watcher.log().contains(undone)
    });
    watcher.wait_for_log("sdrbc: its repair keeps failing, so the next waits for 8 seconds");
    let log = watcher.log();
    let attempts =
        log[..log.find(undone).unwrap()].matches("repair: kube-system/coredns config-volume");
    assert_eq!(attempts.count(), 3);
    assert!(watcher.value(r#"repairs_total{outcome="failed"}"#) >= 2.0);
    helper("status").says("kube-api-access-sdrbc, since").says("read-only mount");
}

fn the_full_check_finds_what_lies_beneath_a_right_top() {
    let node = Node::replay();
    node.keep_only(&["shares-pv"]);
    node.hook("shares-pv.app", "--strict").exits(0);
    let stray = &entries(PV)[1];
    set_label(stray, WRONG);

    let watcher = Watcher::start("--repair --interval 0.1");
    watcher.wait_for_rounds(3);
    assert_eq!((watcher.problems().len(), &*label(stray)), (0, WRONG));
    watcher.stop();

    let watcher = Watcher::start("--full-check 1000 --interval 0.1");
    watcher.wait_for(&["shares-pv pv-data wrong_label"]);
    watcher.wait_for_rounds(3);
    assert_eq!((watcher.problems().len(), &*label(stray)), (1, WRONG));
    assert_eq!(watcher.log().matches("full check: ").count(), 1);
    watcher.stop();

    Watcher::start("--repair").wait_for(&[]);
    assert_all(PV, &at(OF_SHARES_PV));
}

fn a_walk_lets_go_of_a_pod_that_ends() {
    let node = Node::replay();
    node.keep_only(&["shares-pv"]);
    tree(PV, 5, 200, WRONG);
    let shared_memory = node.bundle("shares-pv.sandbox").join("shm");
    mounts::tmpfs(&shared_memory);
    node.hook("shares-pv.app", "--strict").exits(0);

    let watcher = Watcher::start("--full-check 1000 --full-check-rate 2");
    wait_until("it walks", || watcher.series(r#"walks_in_progress{state="walking"} "#) == ["1"]);
    let volume = node.volume("shares-pv", "local-volume/pv-data");
    assert_eq!(umount(&volume), Err(nix::Error::EBUSY));
    // This is how CRI-O stops a sandbox.
    mounts::unmount(shared_memory);
    watcher.wait_for_log("full check: default/shares-pv pv-data: cancelled");
    wait_until("it can be unmounted", || umount(&volume).is_ok());
}

fn a_pod_that_is_going_gets_no_repair() {
    let node = Node::replay();
    node.keep_only(&["shares-pv"]);
    let shared_memory = node.bundle("shares-pv.sandbox").join("shm");
    mounts::tmpfs(&shared_memory);
    let watcher = Watcher::start("--repair --interval 0.1");
    watcher.wait_for(&[]);
    mounts::unmount(shared_memory);
    watcher.wait_for_rounds(1);
    set_labels(PV, WRONG);
    without_writing(&[PV], || watcher.wait_for_rounds(30));
    assert_eq!(watcher.problems(), [""; 0]);
    watcher.stop();

    // One that starts only now sees that kubelet has removed the token.
    let token = node.sources("shares-pv.app", "/serviceaccount").remove(0);
    mounts::unmount(&token);
    fs::remove_dir_all(token).unwrap();
    without_writing(&[PV], || Watcher::start("--repair --interval 0.1").wait_for_rounds(3));
}

fn a_shared_volume_at_s0_is_only_reported() {
    let node = Node::replay();
    node.keep_only(&["shares-pv"]);
    set_labels(PV, SHARED);
    without_writing(&[PV], || {
        let watcher = Watcher::start("--repair --interval 0.1");
        watcher.wait_for(&["shares-pv pv-data not_isolated"]);
        watcher.wait_for_rounds(3);
    });
}

fn a_volume_stays_with_the_container_that_is_coming() {
    let node = Node::replay();
    node.keep_only(&["shares-pv"]);
    // The engine has labelled it for another pod, whose container has no bundle yet.
    node.bring_back("every-volume");
    node.edit("every-volume.app", |init_container| init_container["mounts"] = json!([]));
    mounts::tmpfs(node.bundle("every-volume.sandbox").join("shm"));
    set_labels(PV, &at("s0:c398,c705"));
    let is_left = |reason: &str| {
        without_writing(&[PV], || {
            let watcher = Watcher::start("--repair --interval 0.1");
            let problem = format!("shares-pv pv-data {reason}");
            wait_until("it has looked", || watcher.problems().contains(&problem));
            watcher.wait_for_rounds(3);
        });
    };
    is_left("conflict");

    // Or for this pod's next container, at a level of its own, after an init container.
    set_labels(PV, B);
    mounts::tmpfs(node.bundle("shares-pv.sandbox").join("shm"));
    let bundle = node.bundle("shares-pv.app");
    let lasting = Path::new("/var/lib").join(bundle.strip_prefix("/run").unwrap());
    fs::create_dir_all(&lasting).unwrap();
    fs::write(lasting.join("exit"), "0").unwrap();
    is_left("wrong_label");
}

fn a_healthy_pod_of_containerds_raises_no_alarm() {
    let node = Node::replay();
    node.keep_only(&[]);
    let directory = node.directory("shares-pv");
    // An init container has come and gone, and the app mounts one key of its configMap.
    file(directory.join("containers/init/1"));
    let (config, part) =
        (node.volume("shares-pv", "configmap/cfg"), directory.join("volume-subpaths/cfg/app/0"));
    mounts::bind(config.join("..data").canonicalize().unwrap(), &part);
    write_atomically(node.volume("shares-pv", "configmap/for-later"), 1);
    under_containerd(&node, "shares-pv.sandbox", |_| {});
    let bundle = under_containerd(&node, "shares-pv.app", |spec| {
        spec["mounts"].as_array_mut().unwrap().retain(|mount| mount["source"] != json!(config));
        add_mount(spec, &part);
    });
    hook(bundle, "--strict").exits(0);
    assert_eq!(Watcher::start("").problems(), ["shares-pv for-later not_started"]);
}

/// Each tick costs time in line with the node, so the repairs must not need one for every few pods.
fn many_pods_are_repaired_between_two_ticks() {
    const PODS: usize = 120;
    for number in 0..PODS {
        let pod = scene::Pod::new(number.to_string().leak(), scene::LEVEL);
        set_labels(&pod.token, WRONG);
        pod.run(&[]);
    }
    let watcher = Watcher::start("--repair");
    watcher.wait_for(&[]);
    wait_until("it has logged them", || watcher.log().matches("repair: ").count() == PODS);
    // A tick logs its finished repairs together, and then what it finds solved.
    let log = watcher.log();
    let is_repair: Vec<_> = log.lines().map(|line| line.contains("repair: ")).collect();
    let most_at_once = is_repair.split(|is| !is).map(<[bool]>::len).max().unwrap();
    assert!(most_at_once > 4, "{log}");
}
