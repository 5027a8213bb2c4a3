//! `apply --dry-run`, and what a real run says of those whom it locks out.

use std::fs;
use std::os::unix::net::UnixDatagram;

use serde_json::{Value, json};

use crate::support::node::*;
use crate::support::*;

tests! {
    Mounts: [
        a_dry_run_foretells_the_real_one, force_names_whom_it_locks_out,
        an_interrupted_force_leaves_it_to_neither, apply_and_undo_go_to_the_journal,
        what_is_right_is_one_line, a_top_of_another_selinux_user_counts_once,
    ],
}

const OWNER: &str = "default/every-volume";

/// With the persistent volume labelled for one of the two pods that mount it.
fn contested() -> Node {
    let node = Node::replay();
    node.hook("every-volume.app", "--strict").exits(0);
    node
}

fn a_dry_run_foretells_the_real_one() {
    let node = contested();
    tree("/srv/v", 2, 3, WRONG);
    tree("/srv/user", 1, 1, &A.replace("system_u", "unconfined_u"));
    mounts::tmpfs("/srv/ro");
    mounts::make_read_only("/srv/ro");
    let own_directory = node.directory("coredns").display().to_string();
    for flags in [
        &format!("--context {A} /srv/v /srv/user /srv/ro"),
        &format!("--context {A} /srv"),
        &format!("--context {A} {PV}"),
        &format!("--context {A} {own_directory}"),
        "--pod kube-system/coredns",
        "--pod default/shares-pv",
        "--pod default/shares-pv --force",
    ] {
        let dry =
            without_writing(&EVERYTHING, || helper(&format!("apply --dry-run --json {flags}")));
        let (dry, real) = (dry.json(), helper(&format!("apply --json {flags}")).json());
        assert_eq!(
            (&dry["dry_run"], &dry["exit_code"]),
            (&true.into(), &real["exit_code"]),
            "{flags}"
        );
        let rows = |document: &Value| document["volumes"].as_array().unwrap().clone();
        assert_eq!(rows(&dry).len(), rows(&real).len());
        for (dry, real) in rows(&dry).into_iter().zip(rows(&real)) {
            if real["outcome"] == "labelled" {
                let foretold = (&dry["outcome"], &dry["counts"]["wrong"]);
                assert_eq!(
                    foretold,
                    (&"would_change".into(), &real["counts"]["changed"]),
                    "{flags}"
                );
            } else {
                assert_eq!(dry["outcome"], real["outcome"], "{flags}");
            }
            assert_eq!(dry["locked_out"], real["locked_out"], "{flags}");
        }
    }
    set_labels("/srv/v", WRONG);
    helper(&format!("apply --dry-run --context {A} /srv/v"))
        .says("/srv/v: 9 would change")
        .logs("changed nothing; the real one records the old labels");
}

fn force_names_whom_it_locks_out() {
    contested();
    let force = "apply --force --pod default/shares-pv";
    helper(&format!("{force} --dry-run"))
        .exits(0)
        .says(&format!("this would lock out {OWNER} (app"));
    helper(force).exits(0).says(&format!("this locks out {OWNER} (app, s0:c398,c705)"));
    let nobody = json!({ "locked_out": null });
    helper(&format!("{force} --json")).exits(0).each_volume_has(&nobody);

    helper(&format!("apply --force --json --context {A} {PV}"))
        .each_volume_has(&json!({ "locked_out": [{ "pod": { "name": "default/shares-pv" } }] }));
    helper(&format!("apply --force --json --shared {PV}")).exits(0).each_volume_has(&nobody);
}

fn an_interrupted_force_leaves_it_to_neither() {
    contested();
    tree(PV, 5, 200, &at("s0:c398,c705"));
    for _ in 0..2 {
        helper("apply --force --pod default/shares-pv --max-rate 100 --timeout 2")
            .exits(5)
            .says(&format!("neither {OWNER} (app, s0:c398,c705) nor default/shares-pv can use"))
            .says("relabel-helper undo");
    }
    helper("undo").exits(0);
    assert_all(PV, &at("s0:c398,c705"));
}

fn apply_and_undo_go_to_the_journal() {
    contested();
    fs::create_dir_all("/run/systemd/journal").unwrap();
    let socket = UnixDatagram::bind("/run/systemd/journal/socket").unwrap();
    socket.set_nonblocking(true).unwrap();
    let journal = |line: &str| {
        helper(line).exits(0).never_says("relabel-helper: ");
        let mut buffer = vec![0; 1 << 16];
        let next = || {
            socket
                .recv(&mut buffer)
                .ok()
                .map(|n| String::from_utf8_lossy(&buffer[..n]).into_owned())
        };
        std::iter::from_fn(next).collect::<String>()
    };
    assert_eq!(journal(&format!("apply --force --dry-run --context {A} {PV}")), "");
    let forced = journal(&format!("apply --force --context {A} {PV}"));
    for text in ["apply --force: /mnt/pv-data: ", "labelled", "locks out default/every", "undo 2"] {
        assert!(forced.contains(text), "{text}: {forced}");
    }
    assert!(journal("undo").contains(" restored in "));
}

fn what_is_right_is_one_line() {
    let node = Node::replay();
    node.keep_only(&["coredns", "shares-pv"]);
    helper("apply --pod kube-system/coredns").exits(0);
    let token = node.volume("shares-pv", "projected/kube-api-access-dgwnp");
    mounts::make_read_only(token);
    helper("check --all-pods")
        .says("4 volumes already right")
        .says("its mount is read-only")
        .never_says("coredns");
    helper("check --all-pods --verbose").says("kube-system/coredns  config-volume");
    helper("check --pod kube-system/coredns").says("config-volume");
}

fn a_top_of_another_selinux_user_counts_once() {
    tree("/mnt/v", 1, 3, A);
    set_label("/mnt/v", &A.replace("system_u", "unconfined_u"));
    let counts = |relabel: selinux_relabel::Relabel| {
        let counts = relabel.apply("/mnt/v").unwrap().counts();
        [counts.already_right, counts.wrong, counts.changed]
    };
    assert_eq!(counts(relabel(A).dry_run()), [4, 1, 0]);
    assert_eq!(counts(relabel(A)), [4, 0, 1]);
    assert_eq!(counts(relabel(A)), [5, 0, 0]);
}
