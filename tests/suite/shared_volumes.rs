//! Persistent volumes that work at `s0`, where pods on other nodes may be using them too.

use std::path::PathBuf;

use serde_json::json;

use crate::support::command::with_input;
use crate::support::node::hook;
use crate::support::scene::{LEVEL, OTHER_LEVEL, Pod, TOKEN, denied, is_cured};
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [
        the_level_that_it_is_taken_from_is_named,
        an_unrelated_denial_gets_no_command_that_takes_it,
        a_path_outside_the_mount_table_could_not_be_told,
        only_its_pods_name_takes_it, two_pods_that_use_it_are_no_problem,
        what_its_pod_cannot_use_is_reported_and_left,
    ],
}

const DISK: &str = "/mnt/v";

/// Returns its bundle.
fn user(name: &'static str, level: &'static str) -> (Pod, PathBuf) {
    tree(DISK, 1, 3, SHARED);
    let pod = Pod::new(name, level);
    let bundle = pod.run(&[(&pod.claim(DISK), "/v")]);
    (pod, bundle)
}

/// Asserts that a command with `--json` has left the claim at `s0`, and reports that.
#[track_caller]
fn is_left_open(ran: &Ran) {
    ran.exits(0).has_volume(&json!({ "volume": "pv", "outcome": "usable", "not_isolated": true }));
}

fn only_its_pods_name_takes_it() {
    let (pod, bundle) = user("web", LEVEL);
    without_writing(&[DISK], || {
        set_labels(&pod.token, SHARED);
        hook(&bundle, "--strict").exits(0).logs("but not isolated");
        assert_all(&pod.token, A);
        hook(&bundle, "--strict --verify").exits(0).logs("but not isolated");
        for command in ["apply", "apply --force", "apply --dry-run", "check", "check --quick"] {
            is_left_open(&helper(&format!("{command} --all-pods --json")));
        }
        assert!(host::checks("pod").is_empty());
    });
    helper("check --json --pod shop/web")
        .exits(1)
        .has_volume(&json!({ "mismatches": [{ "kind": "no_categories" }] }));
    helper("apply --pod shop/web").exits(0);
    assert_all(DISK, A);
}

fn two_pods_that_use_it_are_no_problem() {
    let (_, bundle) = user("web", LEVEL);
    user("batch", OTHER_LEVEL);
    without_writing(&[DISK], || {
        hook(&bundle, "--strict").exits(0).never_says("--force");
        for command in ["apply", "check", "check --quick"] {
            for target in ["--pod shop/web", "--all-pods"] {
                let ran = helper(&format!("{command} {target}"));
                ran.exits(0).says("but not isolated").never_says("--force");
            }
        }
        with_input("explain --pod shop/web", "").exits(0).never_says("--force");
        let watcher = Watcher::start("--repair --interval 0.1");
        watcher.wait_for_rounds(2);
        assert_eq!(watcher.problems(), ["batch pv not_isolated", "web pv not_isolated"]);
    });
    helper("apply --json --pod shop/web --force")
        .exits(0)
        .has_volume(&json!({ "locked_out": [{ "pod": { "name": "shop/batch" } }] }));
    assert_all(DISK, A);
}

fn what_its_pod_cannot_use_is_reported_and_left() {
    user("web", LEVEL);
    user("batch", OTHER_LEVEL);
    set_label("/mnt/v/d0/f1", WRONG);
    without_writing(&[DISK], || {
        for (command, code) in [("apply", 4), ("apply --dry-run", 4), ("check", 1)] {
            let ran = helper(&format!("{command} --all-pods"));
            ran.exits(code).says("1 wrong type: d0/f1").says("--shared").never_says("--force");
        }
    });
    is_cured(&denied("read file", "path=\"/v/d0/f1\"", "var_lib_t:s0"), "wrong_type");
    assert_all(DISK, SHARED);
}

fn the_level_that_it_is_taken_from_is_named() {
    let (_, bundle) = user("web", LEVEL);
    set_labels(DISK, B);
    helper("apply --all-pods --dry-run").exits(0).says("would take it from the level s0:c30,c40");
    let rows = helper("apply --all-pods --json").exits(0).json()["volumes"].take();
    let levels: Vec<_> =
        rows.as_array().unwrap().iter().filter_map(|it| it.get("taken_from")).collect();
    assert_eq!(levels, [OTHER_LEVEL]);
    for (found, times) in [(B, 1), (WRONG, 0), (MARKED, 0)] {
        set_labels(DISK, found);
        let log = hook(&bundle, "--strict").exits(0).stderr.clone();
        assert_eq!(log.matches("takes it from the level s0:c").count(), times, "{log}");
    }
}

fn an_unrelated_denial_gets_no_command_that_takes_it() {
    let (pod, _) = user("web", LEVEL);
    for found in [SHARED, B] {
        set_labels(DISK, found);
        set_labels(&pod.token, WRONG);
        let denial = denied("read file", &format!("path=\"{TOKEN}/token\""), "var_lib_t:s0");
        without_writing(&[DISK], || is_cured(&denial, "wrong_type"));
    }
}

/// A chroot's mount table lacks the mount that its root is on.
fn a_path_outside_the_mount_table_could_not_be_told() {
    tree("/mnt/jail/data/v", 1, 1, B);
    sh("cd /mnt/jail; cp $HELPER helper; mkdir run
        for top in proc sys usr lib lib64; do
            if [ -d /$top ]; then mkdir $top; mount -n --rbind /$top $top; fi
        done")
    .exits(0);
    let apply = |flag| {
        sh(&format!("chroot /mnt/jail /helper apply --context {A} --no-undo {flag} /data/v"))
    };
    without_writing(&["/mnt/jail/data"], || apply("")).exits(4).logs("could not tell");
    // Now the tree has a mount, but the path by which a pod mounts it has none.
    Pod::new("db", OTHER_LEVEL).run(&[("/mnt/jail/data/v".as_ref(), "/db")]);
    sh("cd /mnt/jail; mkdir var; mount -n --bind data data; mount -n --rbind /run run; mount -n --rbind /var var").exits(0);
    without_writing(&["/mnt/jail/data"], || apply("")).exits(4).logs("could not tell");
    apply("--force").exits(0);
    assert_all("/mnt/jail/data/v", A);
}
