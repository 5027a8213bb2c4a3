//! Filesystems and files that refuse a label.

use std::fs;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use selinux_relabel::{Cause, Outcome};

use crate::support::kernel::Kernel;
use crate::support::*;

tests! {
    Mounts: [
        a_read_only_mount_fails_only_if_it_is_wrong,
        a_filesystem_without_labels_is_told_once,
        without_its_lock_a_run_goes_on_and_says_so,
        root_takes_no_lock_that_others_do_not_see,
    ],
    Root: [
        an_immutable_file_fails_alone_and_keeps_the_top_back,
        a_top_that_cannot_be_marked_keeps_its_whole_tree,
        a_full_filesystem_is_one_group_of_failures,
        a_stuck_worker_is_left_behind,
        a_dead_mount_beneath_is_not_touched,
    ],
}

fn a_read_only_mount_fails_only_if_it_is_wrong() {
    mounts::tmpfs("/mnt/v");
    tree("/mnt/v", 1, 5, A);
    set_label("/mnt/v/d0/f0", WRONG);
    mounts::make_read_only("/mnt/v");
    helper(&format!("apply --context {A} /mnt/v/d0/f1")).exits(0);
    let report = relabel(A).apply("/mnt/v").unwrap();
    assert_eq!((report.outcome(), report.counts().wrong), (Outcome::ReadOnly, 1));
    // A wrong top settles it, without a walk.
    assert_eq!(relabel(B).apply("/mnt/v").unwrap().counts().total(), 1);
    helper(&format!("apply --context {B} /mnt/v"))
        .exits(4)
        .says("read-only")
        .logs(&format!("context=\"{B}\""));
    helper(&format!("apply --json --exclude f0 --context {A} /mnt/v"))
        .exits(0)
        .counts(&[("already_right", 6), ("excluded", 1)]);
}

fn a_filesystem_without_labels_is_told_once() {
    mounts::without_labels("/mnt/v");
    let report = relabel(A).apply("/mnt/v").unwrap();
    assert_eq!((report.outcome(), report.counts().failed), (Outcome::Unsupported, 0));
    helper(&format!("apply --context {A} /mnt/v"))
        .exits(4)
        .logs(&format!("mount it with context=\"{A}\""));
}

fn without_its_lock_a_run_goes_on_and_says_so() {
    tree("/mnt/v", 1, 1, WRONG);
    sh("mkdir -m 777 /mnt/locks").exits(0);
    let report = relabel(A).lock_directory("/mnt/locks").apply("/mnt/v").unwrap();
    assert_eq!(report.outcome(), Outcome::Labelled);
    assert!(report.lock_failure().unwrap().contains("others can write"));
}

fn an_immutable_file_fails_alone_and_keeps_the_top_back() {
    mounts::small_ext4("/mnt/disk");
    for kernel in Kernel::ALL {
        let top = format!("/mnt/disk/{kernel:?}");
        tree(&top, 1, 300, B);
        set_label(format!("{top}/d0/f2"), A);
        sh(&format!("chattr +i {top}/d0/f1 {top}/d0/f2")).exits(0);

        let report = kernel.run(|| relabel(A).apply(&top).unwrap());
        let [group] = report.failures() else { panic!("{report:?}") };
        assert_eq!((group.kind().cause(), group.kind().errno()), (Cause::Immutable, libc::EPERM));
        assert_eq!((group.count(), group.examples()[0].found()), (1, B.parse().ok().as_ref()));
        assert_eq!((count_with(&top, A), label(&top)), (300, MARKED.into()));
        helper(&format!("apply --context {A} {top}")).exits(4).logs("d0/f1").logs("chattr -i");

        set_label(&top, A);
        assert_eq!(
            (relabel(A).apply(&top).unwrap().outcome(), label(&top)),
            (Outcome::Failed, A.into())
        );
    }
}

fn a_top_that_cannot_be_marked_keeps_its_whole_tree() {
    mounts::small_ext4("/mnt/disk");
    tree("/mnt/disk/v", 1, 5, B);
    sh("chattr +i /mnt/disk/v").exits(0);
    let report = without_writing(&["/mnt/disk"], || relabel(A).apply("/mnt/disk/v").unwrap());
    assert_eq!((report.outcome(), report.counts().failed), (Outcome::Failed, 1));
}

fn a_full_filesystem_is_one_group_of_failures() {
    mounts::small_ext4("/mnt/disk");
    tree("/mnt/disk/v", 1, 100, WRONG);
    set_label("/mnt/disk/v", MARKED);
    sh("cd /mnt/disk; cat /dev/zero > big || :; sync -f .; for i in $(seq 500); do mkdir $i || break; done").exits(0);
    let report = relabel(A).apply("/mnt/disk/v").unwrap();
    let [group] = report.failures() else { panic!("{report:?}") };
    assert_eq!(
        (group.kind().cause(), group.count(), group.examples().len()),
        (Cause::NoSpace, 101, 5)
    );
    assert_eq!(label("/mnt/disk/v"), MARKED);

    fs::remove_file("/mnt/disk/big").unwrap();
    sh("sync -f /mnt/disk").exits(0);
    assert_eq!(relabel(A).apply("/mnt/disk/v").unwrap().outcome(), Outcome::Labelled);
}

fn a_stuck_worker_is_left_behind() {
    mounts::small_ext4("/mnt/disk");
    tree("/mnt/disk/v", 1, 1500, WRONG);
    let (stop, freeze) = (Arc::new(AtomicBool::new(false)), Once::new());
    let slow = relabel(A).max_rate(NonZeroU64::new(200).unwrap()).cancel_on(Arc::clone(&stop));
    let slow = slow.threads(2.try_into().unwrap()).on_activity(move |_| {
        // From the next report on, the workers are blocked in a write.
        stop.store(freeze.is_completed(), Relaxed);
        freeze.call_once(|| _ = sh("fsfreeze --freeze /mnt/disk").exits(0));
    });
    let outcome = slow.apply("/mnt/disk/v").map(|report| report.outcome());
    sh("fsfreeze --unfreeze /mnt/disk").exits(0);
    assert_eq!((outcome.unwrap(), label("/mnt/disk/v")), (Outcome::Cancelled, MARKED.into()));
}

fn a_dead_mount_beneath_is_not_touched() {
    tree("/mnt/v", 1, 1, WRONG);
    let _server = mounts::dead_server("/mnt/v/nfs");
    for kernel in Kernel::ALL {
        kernel
            .run(|| helper("apply --shared --timeout 60 --exclude /mnt/v/nfs/a/b /mnt/v"))
            .exits(0)
            .says("not entered: nfs");
    }
}

fn root_takes_no_lock_that_others_do_not_see() {
    tree("/mnt/v", 1, 1, WRONG);
    sh("touch /run/selinux-relabel; TMPDIR=/srv XDG_RUNTIME_DIR=/srv $HELPER apply --shared /mnt/v")
        .exits(0)
        .says("ran without the lock: cannot use \"/run/selinux-relabel\"");
    assert_eq!(entries("/srv").len(), 1);
}
