//! The hook on the captured node.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::command::{start, with_input};
use crate::support::node::*;
use crate::support::*;

tests! {
    Mounts: [
        coredns, every_volume, descending_level, privileged, host_network, host_pid, spc,
        static_node1, two_levels, shares_pv, names_other_pod,
        containerd_is_told_by_its_bundles_place,
        without_a_trusted_uid_the_sources_must_be_one_pods,
        a_host_path_is_labelled_only_where_it_is_allowed,
        no_other_name_makes_kubelets_files_a_host_path, a_sub_paths_top_is_not_trusted_under_an_unfinished_volume, the_kubelet_root_may_be_a_symlink,
        small_volumes_are_always_checked_and_others_trusted,
        only_strict_fails_a_container,
        stdin_that_is_no_state_is_bad_input,
        a_timeout_fails_the_container_only_while_it_makes_progress,

        decisions_reach_the_journal_or_else_syslog,
        a_suggested_command_is_as_safe_and_looks_in_the_same_places,
        without_a_thread_it_still_labels_and_says_so,
    ],
    Root: [a_dead_server_does_not_hang_it],
}

const USUAL: &str = "/cfg /serviceaccount /etc/hosts /termination-log";
const COREDNS: &str = "/etc/coredns /serviceaccount /etc/hosts /termination-log";

/// Runs the hook, which must label exactly these mounts, and then again, which must write nothing.
#[track_caller]
fn labels(node: &Node, container: &str, destinations: &str, level: &str) -> Ran {
    let ran =
        labels_only(&node.sources(container, destinations), level, || node.hook(container, ""));
    without_writing(&EVERYTHING, || node.hook(container, "")).exits(0);
    ran.exits(0);
    ran
}

fn coredns() {
    labels(&Node::replay(), "coredns.coredns", COREDNS, "s0:c200,c549")
        .logs("coredns config-volume: 5 changed");
}

fn every_volume() {
    let mounted = format!("{USUAL} /creds /info /scratch /mem /one.conf /data /data-sub");
    labels(&Node::replay(), "every-volume.app", &mounted, "s0:c398,c705")
        .logs("a subPath of a hostPath");
}

fn descending_level() {
    labels(&Node::replay(), "descending-level.app", USUAL, "s0:c5,c26");
}

fn privileged() {
    labels(&Node::replay(), "privileged.app", USUAL, "s0:c657,c899");
}

fn host_network() {
    labels(&Node::replay(), "host-network.app", USUAL, "s0:c740,c914");
}

fn host_pid() {
    labels(&Node::replay(), "host-pid.app", "", "").logs("no mount label");
}

fn spc() {
    labels(&Node::replay(), "spc.app", "", "").logs("spc_t");
}

fn static_node1() {
    labels(
        &Node::replay(),
        "static-node1.app",
        "/scratch /etc/hosts /termination-log",
        "s0:c410,c450",
    );
}

fn two_levels() {
    let node = Node::replay();
    labels(&node, "two-levels.a", USUAL, "s0:c1,c2");
    labels(&node, "two-levels.b", "/termination-log", "s0:c3,c4")
        .logs("lock out default/two-levels (a, s0:c1,c2)");
    labels(&node, "two-levels.sandbox", "", "").logs("a sandbox");
}

fn shares_pv() {
    let node = Node::replay();
    node.hook("every-volume.app", "").exits(0);
    labels(&node, "shares-pv.app", USUAL, "s0:c153,c955")
        .logs("lock out default/every-volume (app, s0:c398,c705)");
    node.hook("shares-pv.app", "--strict").exits(3);
}

fn names_other_pod() {
    let node = Node::replay();
    labels(&node, "names-other-pod.app", "/cfg /serviceaccount /termination-log", "s0:c517,c845");
    without_writing(&EVERYTHING, || node.hook("names-other-pod.app", "--allow-host-path /var/lib"))
        .exits(0);
}

fn containerd_is_told_by_its_bundles_place() {
    let node = Node::replay();
    // CRI-O's key holds this pod's uid and containerd's holds CoreDNS's: here, the other way round.
    let mut spec = node.spec("names-other-pod.app");
    spec["annotations"]["io.kubernetes.pod.uid"] = node.uid("coredns").into();
    spec["annotations"]["io.kubernetes.cri.sandbox-uid"] = node.uid("names-other-pod").into();
    let bundle = Path::new(CONTAINERD_BUNDLES).join("1");
    write_bundle(&bundle, &spec);
    let own = node.sources("names-other-pod.app", "/cfg /serviceaccount /termination-log");
    labels_only(&own, "s0:c517,c845", || hook(&bundle, "--strict")).exits(0);

    spec["annotations"]["io.kubernetes.cri.sandbox-uid"] =
        format!("../pods/{}", node.uid("coredns")).into();
    write_bundle(&bundle, &spec);
    without_writing(&EVERYTHING, || hook(&bundle, "--strict"))
        .exits(3)
        .logs("not one directory name");
}

fn without_a_trusted_uid_the_sources_must_be_one_pods() {
    let node = Node::replay();
    for bundle in ["/run/bare", "/var/lib/containers/storage/overlay-containers/1/userdata"] {
        write_bundle(bundle, &node.spec("names-other-pod.app"));
        without_writing(&EVERYTHING, || hook(bundle, "")).exits(0).logs("volumes of several");
    }
    write_bundle("/run/bare", &node.spec("coredns.coredns"));
    labels_only(&node.sources("coredns.coredns", COREDNS), "s0:c200,c549", || {
        hook("/run/bare", "")
    })
    .exits(0);
}

fn a_host_path_is_labelled_only_where_it_is_allowed() {
    let node = Node::replay();
    node.hook("every-volume.app", "").exits(0);
    tree("/srv/secret", 1, 1, WRONG);
    file("/srv/host-data/inner-other/file");
    symlink("/srv/secret", "/srv/host-data/inner/link").unwrap();
    node.edit("every-volume.app", |spec| {
        for source in ["inner/link", "inner/link/d0", "inner/../../secret", "inner-other"] {
            add_mount(spec, Path::new("/srv/host-data").join(source));
        }
        add_mount(spec, "/srv");
    });
    let allowing =
        |directory: &str| node.hook("every-volume.app", &format!("--allow-host-path {directory}"));
    labels_only(&["/srv/host-data/inner".into()], "s0:c398,c705", || {
        allowing("/srv/host-data/inner")
    })
    .exits(0);
    labels_only(&["/srv/host-data".into()], "s0:c398,c705", || allowing("/srv"))
        .logs("/srv: refused");
}

fn no_other_name_makes_kubelets_files_a_host_path() {
    let node = Node::replay();
    node.hook("privileged.app", "").exits(0);
    mounts::bind("/var/lib/kubelet", "/srv/disk/alias");
    mounts::bind(node.volume("coredns", "projected/kube-api-access-sdrbc"), "/srv/token");
    node.edit("privileged.app", |spec| {
        add_mount(
            spec,
            format!(
                "/srv/disk/alias/pods/{}/volumes/kubernetes.io~configmap/config-volume",
                node.uid("coredns")
            ),
        );
        add_mount(spec, "/srv/token");
    });
    without_writing(&EVERYTHING, || node.hook("privileged.app", "--allow-host-path /srv")).exits(0);
}

fn a_sub_paths_top_is_not_trusted_under_an_unfinished_volume() {
    let node = Node::replay();
    node.edit("every-volume.app", |spec| {
        spec["mounts"].as_array_mut().unwrap().retain(|m| m["destination"] == "/data-sub");
    });
    let part = Path::new(PV).join("tenant-a");
    tree(&part, 1, 1, B);
    set_label(&part, &at("s0:c398,c705"));
    set_label(PV, PARKED);
    labels_only(&[part], "s0:c398,c705", || node.hook("every-volume.app", "")).exits(0);
}

fn the_kubelet_root_may_be_a_symlink() {
    let node = Node::replay();
    symlink("/var/lib/kubelet", "/run/kubelet").unwrap();
    node.hook("coredns.coredns", "--kubelet-root /mnt").exits(0).logs("is --kubelet-root right?");
    let sources = node.sources("coredns.coredns", COREDNS);
    labels_only(&sources, "s0:c200,c549", || {
        node.hook("coredns.coredns", "--kubelet-root /run/kubelet")
    });
}

fn small_volumes_are_always_checked_and_others_trusted() {
    let node = Node::replay();
    node.hook("every-volume.app", "").exits(0);
    let (small, large) =
        (node.volume("every-volume", "secret/creds/password"), Path::new(PV).join("file"));
    set_label(&small, WRONG);
    set_label(&large, WRONG);
    labels_only(&[small], "s0:c398,c705", || node.hook("every-volume.app", ""))
        .logs("pv-data: top right, not checked");
    labels_only(&[large], "s0:c398,c705", || node.hook("every-volume.app", "--verify"));
}

fn only_strict_fails_a_container() {
    let node = Node::replay();
    mounts::make_read_only(node.volume("coredns", "projected/kube-api-access-sdrbc"));
    node.edit("spc.app", |spec| set_level(spec, "s0:c1024"));
    node.edit("host-pid.app", |spec| spec["padding"] = " ".repeat(17 << 20).into());
    fs::write(node.bundle("privileged.app").join("config.json"), "{").unwrap();
    sh("mkdir /run/fifo; mkfifo /run/fifo/config.json").exits(0);
    let cases: [(PathBuf, _); 6] = [
        (node.bundle("coredns.coredns"), "read-only"),
        (node.bundle("spc.app"), "bad mount label"),
        (node.bundle("host-pid.app"), "limit of 16 MiB"),
        (node.bundle("privileged.app"), "cannot read the bundle"),
        ("/run/fifo".into(), "not a regular file"),
        ("/run/missing".into(), "No such file"),
    ];
    for (bundle, cause) in cases {
        hook(&bundle, "").exits(0).logs(cause);
        hook(&bundle, "--strict").exits(4).logs(cause);
    }
    assert_all(node.volume("coredns", "configmap/config-volume"), &at("s0:c200,c549"));
}

fn stdin_that_is_no_state_is_bad_input() {
    let node = Node::replay();
    let bundle = node.bundle("coredns.coredns");
    let spec = node.spec("coredns.coredns").to_string();
    let too_large = state(&bundle) + &" ".repeat(17 << 20);
    without_writing(&EVERYTHING, || {
        for input in ["", "{}", "text", r#"["/run", null]"#, &state("relative"), &spec, &too_large]
        {
            with_input("hook", input).exits(2).logs("not an OCI state");
        }
        with_input("hook --strict", json!({ "bundle": bundle, "status": "stopped" }).to_string())
            .exits(0);
    });
}

fn a_timeout_fails_the_container_only_while_it_makes_progress() {
    let node = Node::replay();
    tree(PV, 1, 2000, WRONG);
    let slowly =
        |flags: &str| node.hook("shares-pv.app", &format!("--timeout 5 --max-rate 100 {flags}"));
    slowly("").exits(5).logs("retry continues");
    node.hook("shares-pv.app", "").exits(0);

    // Each attempt has a new termination log to label, which is no progress.
    set_label(&node.sources("shares-pv.app", "/termination-log")[0], WRONG);
    slowly("--verify").exits(0).logs("run: relabel-helper apply --pod default/shares-pv");
    slowly("--verify --strict").exits(5);
}

fn decisions_reach_the_journal_or_else_syslog() {
    let node = Node::replay();
    mounts::tmpfs("/dev");
    fs::create_dir_all("/run/systemd/journal").unwrap();
    for (path, start_of_record) in
        [("/dev/log", "<30>relabel-helper["), ("/run/systemd/journal/socket", "PRIORITY")]
    {
        let socket = UnixDatagram::bind(path).unwrap();
        // With nobody reading stderr, as under crun.
        let mut child = start("hook");
        drop((child.stdout.take(), child.stderr.take()));
        child
            .stdin
            .take()
            .unwrap()
            .write_all(state(node.bundle("coredns.coredns")).as_bytes())
            .unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(0));

        socket.set_nonblocking(true).unwrap();
        let mut buffer = [0; 4096];
        let received = std::iter::from_fn(|| {
            socket
                .recv(&mut buffer)
                .ok()
                .map(|n| String::from_utf8_lossy(&buffer[..n]).into_owned())
        });
        let records: Vec<_> =
            received.filter(|record| record.starts_with(start_of_record)).collect();
        assert_eq!(records.len(), 4, "{records:?}");
        assert!(
            records[0].contains("kube-system/coredns config-volume: 5 ")
                && records[0].contains(" ms")
        );
    }
}

fn a_dead_server_does_not_hang_it() {
    let node = Node::replay();
    let (nfs, csi) = (node.volume("coredns", "nfs/share"), node.volume("coredns", "csi/pv/mount"));
    let _servers = [&nfs, &csi, Path::new("/srv/dead")].map(mounts::dead_server);
    node.edit("coredns.coredns", |spec| {
        add_mount(spec, &nfs);
        add_mount(spec, "/srv/dead/x");
    });
    node.hook("coredns.coredns", "--strict").exits(0).logs("kubelet never relabels");

    // Without SELinux nothing says that this mount holds no labels, and the deadline must do.
    node.edit("coredns.coredns", |spec| add_mount(spec, &csi));
    node.hook("coredns.coredns", "--timeout 5")
        .exits(0)
        .logs("coredns pv: ")
        .logs("config-volume: 5 already right");
}

fn a_suggested_command_is_as_safe_and_looks_in_the_same_places() {
    let node = Node::replay();
    sh("ln -s /var/lib/kubelet /run/kubelet; mv /run/containers/storage /run/store").exits(0);
    let bundle = Path::new("/run/store")
        .join(node.bundle("coredns.coredns").strip_prefix("/run/containers/storage").unwrap());
    tree("/srv/secret", 1, 1, WRONG);
    tree("/srv/host-data/plain", 1, 1, WRONG);
    symlink("/srv/secret", "/srv/host-data/link").unwrap();
    let mut spec = node.spec("coredns.coredns");
    add_mount(&mut spec, "/srv/host-data/link");
    add_mount(&mut spec, "/srv/host-data/plain");
    write_bundle(&bundle, &spec);

    let flags =
        "--kubelet-root ../run/kubelet --engine-root /run/more --allow-host-path /srv/host-data";
    let ran = hook(&bundle, &format!("--timeout 0 {flags}"));
    let commands: Vec<_> =
        ran.stderr.lines().filter_map(|line| line.split_once("run: relabel-helper ")).collect();
    let mut sources = node.sources("coredns.coredns", COREDNS);
    sources.push("/srv/host-data/plain".into());
    let codes = labels_only(&sources, "s0:c200,c549", || {
        let run = |(_, command): &(_, &str)| {
            assert!(
                command.ends_with("/run/kubelet --engine-root /run/more --engine-root /run/store")
            );
            sh(&format!("cd /srv/secret; $HELPER {command}")).code.unwrap()
        };
        commands.iter().map(run).collect::<Vec<_>>()
    });
    assert_eq!(codes, [3, 0, 0]);
}

fn without_a_thread_it_still_labels_and_says_so() {
    let node = Node::replay();
    fs::write("/run/state", state(node.bundle("coredns.coredns"))).unwrap();
    // No thread can have a stack of this size.
    let hook = || sh("RUST_MIN_STACK=1000000000000000 $HELPER hook --strict < /run/state");
    labels_only(&node.sources("coredns.coredns", COREDNS), "s0:c200,c549", hook)
        .exits(0)
        .logs("cannot start a thread")
        .logs("config-volume: 5 changed");
}
