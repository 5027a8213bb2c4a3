//! `watch` without `--repair`: what it finds, and what it serves.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::Ordering::Relaxed;

use crate::support::node::*;
use crate::support::server::{Latency, Server};
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [
        it_names_the_pod_and_changes_nothing, pods_are_seen_as_they_come_and_go,
        each_kind_of_problem_has_its_reason, it_counts_the_hooks_runs, names_cannot_forge_a_series,
        no_client_holds_up_another, bad_settings_are_refused,
    ],
    Storage: [a_dead_volume_costs_one_thread_and_holds_up_no_other],
}

pub const COREDNS: [&str; 4] = [
    "coredns config-volume wrong_label",
    "coredns etc-hosts wrong_label",
    "coredns kube-api-access-sdrbc wrong_label",
    "coredns termination log (coredns) wrong_label",
];

fn it_names_the_pod_and_changes_nothing() {
    Node::replay();
    let watcher = without_writing(&EVERYTHING, || {
        let watcher = Watcher::start("--interval 0.2 --namespace kube-*");
        watcher.wait_for_rounds(2);
        watcher
    });
    assert_eq!(watcher.problems(), COREDNS);
    let series = r#"volume_problem{namespace="kube-system",pod="coredns",volume="config-volume",reason="wrong_label"}"#;
    assert_eq!(watcher.series(series), [" 1"]);
    assert_eq!(watcher.series("pods "), ["11"]);
    assert_eq!(
        watcher.log().matches("found: kube-system/coredns config-volume: 5 wrong").count(),
        1
    );

    helper("apply --pod kube-system/coredns").exits(0);
    watcher.wait_for(&[]);
    watcher.wait_for_log("solved: kube-system/coredns config-volume");
    assert_eq!(watcher.stop(), Some(0));
}

fn pods_are_seen_as_they_come_and_go() {
    let node = Node::replay();
    node.keep_only(&[]);
    let watcher = Watcher::start("--interval 100000");
    assert_eq!(watcher.series("pods "), ["0"]);
    let mut descriptors = Vec::new();
    for _ in 0..4 {
        node.bring_back("coredns");
        watcher.wait_for(&COREDNS);
        node.remove_bundle("coredns.sandbox");
        node.remove_bundle("coredns.coredns");
        watcher.wait_for(&[]);
        // A tick has a few open for a moment.
        descriptors.push((0..50).map(|_| watcher.count("fd")).min().unwrap());
    }
    assert!(descriptors[3] <= descriptors[0] + 2, "{descriptors:?}");
}

fn each_kind_of_problem_has_its_reason() {
    let node = Node::replay();
    node.keep_only(&["coredns", "every-volume", "shares-pv", "static-node1"]);
    helper("apply --all-pods").exits(3);
    set_label(&entries(node.volume("coredns", "configmap/config-volume"))[1], SHARED);
    node.remove_bundle("static-node1.app");
    fs::remove_dir_all(node.directory("static-node1").join("containers")).unwrap();
    set_label(node.volume("static-node1", "empty-dir/scratch"), WRONG);

    let watcher = Watcher::start("");
    assert_eq!(
        watcher.problems(),
        [
            "every-volume pv-data conflict",
            "every-volume pv-data (subPath app/9) conflict",
            "shares-pv pv-data conflict",
            "static-node1 scratch not_started",
            "coredns config-volume not_isolated",
        ]
    );
    node.remove_bundle("every-volume.sandbox");
    node.remove_bundle("every-volume.app");
    wait_until("the conflict is gone", || watcher.problems()[0] == "shares-pv pv-data wrong_label");
}

fn it_counts_the_hooks_runs() {
    let node = Node::replay();
    node.keep_only(&["coredns"]);
    node.hook("coredns.coredns", "--strict").exits(0);
    let watcher = Watcher::start("--interval 100000");
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| node.hook("coredns.coredns", ""));
        }
    });
    hook("/mnt/no-bundle", "").exits(0);
    hook("/mnt/no-bundle", "--strict").exits(4);
    assert_eq!(
        watcher.series("hook_runs_total{outcome="),
        [r#""ok"} 9"#, r#""problem"} 1"#, r#""failed_container"} 1"#]
    );
    for series in ["count ", r#"bucket{le="120"} "#, r#"bucket{le="+Inf"} "#] {
        assert_eq!(watcher.series(&format!("hook_duration_seconds_{series}")), ["11"]);
    }
    assert!(watcher.value("hook_duration_seconds_sum") > 0.0);

    // No look would find this one.
    node.edit("coredns.coredns", |spec| add_mount(spec, "/srv/link/x"));
    sh("mkdir -p /mnt/d/x; ln -s /mnt/d /srv/link").exits(0);
    node.hook("coredns.coredns", "--allow-host-path /srv").exits(0);
    wait_until("the hook's problem shows", || watcher.problems().concat().contains("/srv/link/x"));
}

fn names_cannot_forge_a_series() {
    let node = Node::replay();
    node.keep_only(&["coredns"]);
    let name = "a\"} 1\nselinux_relabel_pods 7\n\u{1b}\\";
    node.edit("coredns.coredns", |spec| {
        spec["annotations"]["io.kubernetes.pod.name"] = name.into();
    });
    let watcher = Watcher::start("");
    assert_eq!(watcher.series("pods "), ["1"]);
    let escaped = r#"pod="a\"} 1\\nselinux_relabel_pods 7\\n\\u{1b}\\\\",volume="#;
    assert!(watcher.series("volume_problem{")[0].contains(escaped), "{}", watcher.get("/metrics"));
    watcher.wait_for_log("termination log");
    assert!(!watcher.log().contains('\u{1b}'));
}

fn no_client_holds_up_another() {
    Node::replay();
    let watcher = Watcher::start("--interval 0.2");
    let _slow: Vec<_> = (0..200)
        .map(|number| {
            let mut stream = TcpStream::connect(watcher.address).unwrap();
            let request = ["", "GET /met", "GET /metrics HTTP/1.1\r\n\r\n"][number % 3];
            stream.write_all(request.as_bytes()).unwrap();
            stream
        })
        .collect();
    watcher.wait_for_rounds(2);
    assert!(watcher.count("fd") < 80 && watcher.count("task") < 8);

    let endless = format!("GET / HTTP/1.1\r\nA: {}", "a".repeat((16 << 10) - 19));
    for (request, status) in [
        ("GET /metrics?x=1 HTTP/1.0\r\n\r\n", "200"),
        ("GET / HTTP/1.1\r\n\r\n", "404"),
        ("POST /metrics HTTP/1.1\r\n\r\n", "405"),
        ("\0\u{ff}", "400"),
        (&endless, "400"),
    ] {
        assert_eq!(
            watcher.ask(request.as_bytes()).split(' ').nth(1),
            Some(status),
            "{request:.40}"
        );
    }
    assert!(watcher.ask(b"HEAD /healthz HTTP/1.1\r\n\r\n").ends_with("close\r\n\r\n"));
}

fn bad_settings_are_refused() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    helper(&format!("watch --listen {address}"))
        .exits(2)
        .logs(&format!("cannot listen on {address}"));
    helper("watch --listen 9784").exits(2).logs("an IP address and a port");
    helper("watch --interval 0").exits(2).logs("more than 0");
    helper("watch --full-check-rate 5").exits(2).logs("--full-check");
}

fn a_dead_volume_costs_one_thread_and_holds_up_no_other() {
    let node = Node::replay();
    node.keep_only(&["coredns", "shares-pv"]);
    tree("/srv/stored", 2, 10, B);
    let volume = node.volume("shares-pv", "local-volume/pv-data");
    let server = Server::mount("/srv/stored", volume, Latency::default());
    helper("apply --pod default/shares-pv").exits(0);
    server.state.is_hung.store(true, Relaxed);

    let watcher = Watcher::start("--interval 0.1 --repair --full-check 0.1");
    watcher.wait_for(&["shares-pv pv-data not_answering"]);
    let calls = server.state.label_calls.load(Relaxed);
    watcher.wait_for_rounds(10);
    assert_eq!(server.state.label_calls.load(Relaxed), calls);
    assert!(watcher.count("task") <= 7, "{} threads", watcher.count("task"));

    server.state.is_hung.store(false, Relaxed);
    watcher.wait_for(&[]);
}
