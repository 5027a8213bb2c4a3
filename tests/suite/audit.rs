//! A hook that is held back: by `--audit`, by `--namespace`, or by a flag that it does not know.

use std::fs;
use std::os::unix::net::UnixDatagram;

use crate::support::command::with_input;
use crate::support::node::*;
use crate::support::*;

tests! {
    Mounts: [
        an_audit_tells_what_is_wrong_and_writes_nothing, an_audit_fails_no_container,
        only_the_named_namespaces_are_labelled, a_pattern_that_cannot_match_is_refused,
        an_unknown_flag_lets_the_container_start, the_journal_has_pod_volume_and_outcome_as_fields,
    ],
}

fn an_audit_tells_what_is_wrong_and_writes_nothing() {
    let node = Node::replay();
    tree(PV, 3, 10, WRONG);
    let audit = |name, flags| without_writing(&EVERYTHING, || node.hook(name, flags));
    audit("coredns.coredns", "--audit")
        .exits(0)
        .logs("audit: kube-system/coredns config-volume: 5 wrong for s0:c200,c549");
    audit("shares-pv.app", "--audit").logs("pv-data: top wrong").logs("; 1 ");
    let entries = entries(PV).len();
    audit("shares-pv.app", "--audit --verify").logs(&format!("pv-data: {entries} wrong"));

    node.hook("every-volume.app", "--strict").exits(0);
    audit("every-volume.app", "--audit").logs("pv-data: top right").never_says("wrong");
    audit("shares-pv.app", "--audit").exits(0).logs("pv-data: conflict with default/every-volume");
}

fn an_audit_fails_no_container() {
    let node = Node::replay();
    for flags in ["--strict", "--strict --timeout 0"] {
        node.hook("coredns.coredns", &format!("--audit {flags}")).exits(0);
    }
    hook("/mnt/no-bundle", "--audit --strict").exits(0).logs("cannot read the bundle");
    with_input("hook --audit", "no state").exits(0).logs("not an OCI state");
}

fn only_the_named_namespaces_are_labelled() {
    let node = Node::replay();
    let flags = "--strict --namespace canary --namespace kube-*";
    without_writing(&EVERYTHING, || node.hook("every-volume.app", flags))
        .exits(0)
        .logs("in no namespace that --namespace names");
    // No engine vouches for the annotations of a bundle in another place.
    write_bundle("/mnt/bundle", &node.spec("coredns.coredns"));
    without_writing(&EVERYTHING, || hook("/mnt/bundle", flags)).exits(0);
    node.hook("coredns.coredns", flags).exits(0).logs("config-volume: 5 changed");
}

fn a_pattern_that_cannot_match_is_refused() {
    for command in ["install --hooks-dir /mnt/hooks", "watch --listen 127.0.0.1:0"] {
        for pattern in ["a,b", "Default", "ns/pod", "[a", ""] {
            helper(&format!("{command} --namespace={pattern}")).exits(2).logs("--namespace");
        }
    }
    assert!(!fs::exists("/mnt/hooks").unwrap());
    host::fresh();
    host::run("install --hooks-dir /mnt/hooks --audit --namespace a-*").exits(0);
    let entry = fs::read_to_string("/mnt/hooks/relabel-helper.json").unwrap();
    let entry: serde_json::Value = serde_json::from_str(&entry).unwrap();
    assert_eq!(host::command_of(&entry["hook"])[2..], ["--audit", "--namespace", "a-*"]);
    helper("status --hooks-dir /mnt/hooks").says("with --audit --namespace 'a-*'").says("nothing");
}

fn an_unknown_flag_lets_the_container_start() {
    let node = Node::replay();
    // More than a pipe holds, which a runtime writes before it waits for anything.
    let state = state(node.bundle("coredns.coredns")) + &" ".repeat(1 << 20);
    fs::write("/run/state", state).unwrap();
    for line in ["hook --strict --newer 5", "hook --verify=deep", "--newer hook"] {
        let script = format!("(cat /run/state; echo all-written >&2) | $HELPER {line}");
        without_writing(&EVERYTHING, || sh(&script))
            .exits(0)
            .logs("all-written")
            .logs("which this release does not know")
            .logs("the container starts");
    }
    helper("status").says("PROBLEM  last run").says("--newer");
    helper("install --newer").exits(2);
    helper("check --newer hook").exits(2);
}

fn the_journal_has_pod_volume_and_outcome_as_fields() {
    let node = Node::replay();
    fs::create_dir_all("/run/systemd/journal").unwrap();
    let socket = UnixDatagram::bind("/run/systemd/journal/socket").unwrap();
    node.hook("coredns.coredns", "").exits(0).never_says("outcome=");

    socket.set_nonblocking(true).unwrap();
    let mut buffer = [0; 4096];
    let records = std::iter::from_fn(|| {
        let length = socket.recv(&mut buffer).ok()?;
        Some(buffer[..length].to_vec())
    });
    // The journal's own form of a field: its name, the value's length, and the value.
    let has = |record: &[u8], (name, value): (&str, &str)| {
        let length = (value.len() as u64).to_le_bytes();
        let field = [b"\n", name.as_bytes(), b"\n", &length, value.as_bytes(), b"\n"].concat();
        record.windows(field.len()).any(|window| window == field)
    };
    let fields = [
        ("POD", "kube-system/coredns"),
        ("POD_UID", node.uid("coredns")),
        ("NAMESPACE", "kube-system"),
        ("VOLUME", "config-volume"),
        ("OUTCOME", "labelled"),
    ];
    assert_eq!(records.filter(|record| fields.iter().all(|field| has(record, *field))).count(), 1);
}
