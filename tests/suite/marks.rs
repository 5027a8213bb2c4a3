//! The mark on the top of a half-changed tree: whom it admits, and that nobody trusts it.

use std::fs;
use std::io::Write;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use selinux_relabel::{Outcome, Stage};
use serde_json::json;

use crate::support::command::{finish, start, with_input};
use crate::support::node::{hook, state};
use crate::support::scene::{LEVEL, Pod, denied};
use crate::support::*;

tests! {
    Mounts: [
        a_file_that_root_made_is_right,
        a_false_alarm_fails_nothing,
        a_pod_whose_level_is_a_range_is_finished,
        a_top_is_marked_before_the_last_look,
        a_kill_just_after_a_busy_top_is_not_trusted,
        a_stopped_run_leaves_a_mark_that_its_owner_can_use,
        a_marked_top_is_neither_right_nor_usable,
        a_sub_path_of_a_half_changed_volume_is_not_trusted,
        a_right_top_is_marked_only_for_a_directory,
    ],
    Root: [a_working_pod_keeps_its_volume_over_an_immutable_file],
}

/// Labels `/mnt/v` until its directory `d0` has the label, and forgets that run as a reboot does.
fn stop_halfway(wanted: &'static str) {
    let stop = Arc::new(AtomicBool::new(false));
    let slow = relabel(wanted).max_rate(NonZeroU64::new(100).unwrap()).cancel_on(Arc::clone(&stop));
    let slow = slow.on_activity(move |_| stop.store(label("/mnt/v/d0") == wanted, Relaxed));
    assert_eq!(slow.apply("/mnt/v").unwrap().outcome(), Outcome::Cancelled);
    fs::remove_dir_all("/run/selinux-relabel").unwrap();
}

/// Asserts that a `check --json` has found the claim wrong in just these ways.
#[track_caller]
fn is_wrong(checked: &Ran, kinds: &[&str]) {
    let mismatches: Vec<_> = kinds.iter().map(|kind| json!({ "kind": kind })).collect();
    checked.exits(1).has_volume(&json!({ "volume": "pv", "mismatches": mismatches }));
}

fn a_stopped_run_leaves_a_mark_that_its_owner_can_use() {
    for (old, new, mark) in [
        (SHARED, A, MARKED),
        (WRONG, A, MARKED),
        (B, A, MARKED),
        (PARKED, A, MARKED),
        (MARKED_BY_A_RANGE, A, MARKED),
        (A, SHARED, MARKED_AT_S0),
        ("system_u:object_r:usr_t:s0", SHARED, MARKED_AT_S0),
    ] {
        tree("/mnt/v", 1, 500, old);
        stop_halfway(new);
        assert_eq!(label("/mnt/v"), mark, "{old} to {new}");
        assert_eq!(relabel(new).check_top("/mnt/v").unwrap().outcome(), Outcome::Wrong);
        assert_eq!(relabel(new).trust_top().apply("/mnt/v").unwrap().outcome(), Outcome::Labelled);
        assert_all("/mnt/v", new);
    }
}

fn a_marked_top_is_neither_right_nor_usable() {
    let pod = Pod::new("web", LEVEL);
    tree("/mnt/v", 1, 3, WRONG);
    let volume = pod.claim("/mnt/v");
    // Without a container's bundle the volume may be a read-only one, which is left if it is usable.
    for mark in [MARKED, MARKED_AT_S0, MARKED_BY_A_RANGE, PARKED] {
        set_label("/mnt/v", mark);
        is_wrong(&helper("check --json --quick --pod shop/web"), &["unfinished"]);
    }
    let bundle = pod.run(&[(&volume, "/v")]);
    for mark in [MARKED, MARKED_BY_A_RANGE, PARKED] {
        set_labels("/mnt/v", WRONG);
        set_label("/mnt/v", mark);
        hook(&bundle, "--strict").exits(0);
        assert_all("/mnt/v", A);
    }
    set_label("/mnt/v", MARKED_AT_S0);
    set_label("/mnt/v/d0/f0", WRONG);
    without_writing(&["/mnt"], || hook(&bundle, "--strict")).exits(4).logs("has not finished");
}

/// A pod that mounts `/mnt/v/d0` as a subPath. Returns its bundle.
fn pod_with_a_sub_path() -> PathBuf {
    let pod = Pod::new("web", LEVEL);
    let source = pod.directory.join("volume-subpaths/pv/app/0");
    mounts::bind(pod.claim("/mnt/v").join("d0"), &source);
    pod.run(&[(&source, "/v")])
}

fn a_sub_path_of_a_half_changed_volume_is_not_trusted() {
    tree("/mnt/v", 1, 500, WRONG);
    let bundle = pod_with_a_sub_path();
    for top in [WRONG, B, A] {
        set_labels("/mnt/v", WRONG);
        set_label("/mnt/v", top);
        stop_halfway(A);
        helper("check --quick --pod shop/web").exits(1);
        hook(&bundle, "--strict").exits(0);
        assert_all("/mnt/v/d0", A);
    }

    // What works at s0 is left there, but is not called usable before its files are.
    for top in [WRONG, SHARED] {
        set_labels("/mnt/v", WRONG);
        set_label("/mnt/v", top);
        stop_halfway(SHARED);
        hook(&bundle, "--strict").exits(4).logs("wrong type");
    }

    set_labels("/mnt/v", WRONG);
    set_label("/mnt/v/d0", A);
    hook(&bundle, "--strict").exits(0).logs("top right, not checked");
    for mark in [PARKED, MARKED_BY_A_RANGE] {
        set_label("/mnt/v/d0/f0", SHARED);
        set_label("/mnt/v", mark);
        hook(&bundle, "--strict").exits(0);
        assert_all("/mnt/v/d0", A);
    }
}

fn a_right_top_is_marked_only_for_a_directory() {
    tree("/mnt/v", 1, 3, A);
    for (wrong, written_to) in [("/mnt/v/d0/f1", 1), ("/mnt/v/d0", 2)] {
        set_label(wrong, B);
        let before = snapshot(&["/mnt/v"]);
        let counts = relabel(A).apply("/mnt/v").unwrap().counts();
        assert_eq!((counts.changed, counts.total()), (1, 5));
        assert_eq!(written(&before, &snapshot(&["/mnt/v"])).len(), written_to);
        assert_all("/mnt/v", A);
    }
}

fn a_working_pod_keeps_its_volume_over_an_immutable_file() {
    let pod = Pod::new("web", LEVEL);
    tree("/mnt/v", 1, 3, SHARED);
    pod.run(&[(&pod.claim("/mnt/v"), "/v")]);
    sh("chattr +i /mnt/v/d0/f0").exits(0);
    for _ in 0..2 {
        helper("apply --json --pod shop/web")
            .exits(4)
            .has_volume(&json!({ "failures": [{ "cause": "immutable" }] }));
        assert_eq!(label("/mnt/v"), MARKED);
    }
    helper("apply --shared /mnt/v").exits(0);
    assert_all("/mnt/v", SHARED);
}

fn a_file_that_root_made_is_right() {
    let pod = Pod::new("web", LEVEL);
    tree("/mnt/v", 2, 3, A);
    let bundle = pod.run(&[(&pod.claim("/mnt/v"), "/v")]);
    set_labels("/mnt/v/d0", MARKED);
    without_writing(&["/mnt/v"], || {
        for command in ["check", "apply"] {
            helper(&format!("{command} --json --pod shop/web"))
                .exits(0)
                .each_volume_has(&json!({ "mismatches": [] }));
        }
        helper("explain --json --pod shop/web").exits(0).has(&json!({ "findings": [] }));
        hook(&bundle, "--strict --verify").exits(0);
    });
    set_label("/mnt/v/d1/f0", MARKED_BY_A_RANGE);
    is_wrong(&helper("check --json --pod shop/web"), &["other_level"]);
}

fn a_false_alarm_fails_nothing() {
    let pod = Pod::new("web", LEVEL);
    tree("/mnt/v", 1, 3, MARKED);
    let volume = pod.claim("/mnt/v");
    mounts::make_read_only(&volume);
    let bundle = pod.run(&[(&volume, "/v")]);
    hook(&bundle, "--strict").exits(0);
    helper("check --pod shop/web").exits(0);

    set_label("/mnt/v/d0/f1", WRONG);
    hook(&bundle, "--strict").exits(4);
    is_wrong(&helper("check --json --pod shop/web"), &["wrong_type", "unfinished"]);
}

fn a_pod_whose_level_is_a_range_is_finished() {
    for (name, level) in [("web", "s0-s0:c10,c20"), ("all", "s0-s0:c0.c1023")] {
        let (pod, disk) = (Pod::new(name, level), format!("/mnt/{name}"));
        tree(&disk, 1, 3, WRONG);
        let part = pod.directory.join("volume-subpaths/pv/app/0");
        let whole = pod.claim(&disk);
        mounts::bind(whole.join("d0"), &part);
        let bundle = pod.run(&[(&whole, "/v"), (&part, "/part")]);
        hook(&bundle, "--strict").exits(0);
        assert_all(&disk, &at(level));

        let again = without_writing(&[&disk], || hook(&bundle, "--strict"));
        assert_eq!(again.exits(0).stderr.matches("top right, not checked").count(), 2);
        helper(&format!("check --quick --pod shop/{name}")).exits(0);
        let denial =
            denied("read dir", &format!("name=\"{name}\""), &format!("container_file_t:{level}"));
        let denial =
            denial.replace(&format!("container_t:{LEVEL}"), &format!("container_t:{level}"));
        with_input("explain --all", denial).exits(0).never_says("not finished");
    }
}

/// Otherwise a file that is made just before the top's write inherits the old label.
fn a_top_is_marked_before_the_last_look() {
    tree("/mnt/v", 1, 100, A);
    set_label("/mnt/v", WRONG);
    let (seen, stop) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    let (is_marked, cancel) = (Arc::clone(&seen), Arc::clone(&stop));
    let slow = relabel(A).max_rate(NonZeroU64::new(200).unwrap()).cancel_on(stop);
    let busy = slow.on_activity(move |now| {
        if now.stage == Stage::LookingAgain {
            is_marked.store(label("/mnt/v") == MARKED, Relaxed);
            cancel.store(true, Relaxed);
        } else {
            file("/mnt/v/scratch");
            fs::remove_file("/mnt/v/scratch").unwrap();
        }
    });
    assert_eq!(busy.apply("/mnt/v").unwrap().outcome(), Outcome::Cancelled);
    assert!(seen.load(Relaxed));
}

fn a_kill_just_after_a_busy_top_is_not_trusted() {
    let pod = Pod::new("web", LEVEL);
    tree("/mnt/v", 1, 20, WRONG);
    let bundle = pod.run(&[(&pod.claim("/mnt/v"), "/v")]);
    let move_in = |name: &str| {
        file("/mnt/moved");
        set_label("/mnt/moved", WRONG);
        fs::rename("/mnt/moved", format!("/mnt/v/{name}")).unwrap();
    };
    let mut first = start("hook --max-rate 50");
    first.stdin.take().unwrap().write_all(state(&bundle).as_bytes()).unwrap();
    wait_until("the top has its label", || {
        move_in("late");
        label("/mnt/v") == A
    });
    first.kill().unwrap();
    finish(first);
    move_in("late");

    hook(&bundle, "--strict").exits(0);
    assert_all("/mnt/v", A);
}
