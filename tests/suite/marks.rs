//! The mark on the top of a half-changed tree: whom it admits, and that nobody trusts it.

use std::fs;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use selinux_relabel::Outcome;

use crate::support::node::hook;
use crate::support::scene::{LEVEL, Pod};
use crate::support::*;

tests! {
    Mounts: [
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
    let slow = slow.on_progress(move |_| stop.store(label("/mnt/v/d0") == wanted, Relaxed));
    assert_eq!(slow.apply("/mnt/v").unwrap().outcome(), Outcome::Cancelled);
    fs::remove_dir_all("/run/selinux-relabel").unwrap();
}

fn a_stopped_run_leaves_a_mark_that_its_owner_can_use() {
    for (old, new, mark) in [
        (SHARED, A, MARKED),
        (WRONG, A, MARKED),
        (B, A, MARKED),
        (PARKED, A, MARKED),
        (A, SHARED, MARKED),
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
    for mark in [MARKED, MARKED_AT_S0, PARKED] {
        set_label("/mnt/v", mark);
        helper("check --quick --pod shop/web").exits(1).says("has not finished");
    }
    let bundle = pod.run(&[(&volume, "/v")]);
    for mark in [MARKED, PARKED] {
        set_labels("/mnt/v", WRONG);
        set_label("/mnt/v", mark);
        hook(&bundle, "--strict").exits(0);
        assert_all("/mnt/v", A);
    }
    set_label("/mnt/v", MARKED_AT_S0);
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
    set_label("/mnt/v", PARKED);
    hook(&bundle, "--strict").exits(0);
    assert_all("/mnt/v/d0", A);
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
        helper("apply --pod shop/web").exits(4).logs("immutable");
        assert_eq!(label("/mnt/v"), MARKED);
    }
    helper("apply --shared /mnt/v").exits(0);
    assert_all("/mnt/v", SHARED);
}
