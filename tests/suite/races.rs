//! The walk while a pod, kubelet or another run changes the tree.

use std::fs::{self, File};
use std::num::NonZeroU64;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::thread;

use nix::fcntl::{AT_FDCWD, Flock, FlockArg, RenameFlags, renameat2};
use nix::sys::signal::Signal;
use selinux_relabel::{Activity, Cause, Outcome, Relabel};

use crate::support::command::{finish, send, start};
use crate::support::kernel::Kernel;
use crate::support::*;

tests! {
    Mounts: [
        swapping_directories_for_links_never_leads_outside,
        a_mount_point_that_is_moved_is_still_not_crossed,
        entries_that_vanish_are_normal, a_directory_renamed_ahead_of_the_walk_is_found_again,
        a_directory_that_dodges_every_walk_is_a_failure,
        a_token_rotated_during_the_run_ends_up_right,
        what_appears_in_a_large_top_during_the_run_is_labelled,
        a_killed_run_leaves_a_top_that_no_pod_takes_for_its_own,
        ctrl_c_stops_cleanly,
        two_runs_take_turns_and_a_pod_cannot_hold_them_up,
    ],
}

/// A run that does `interfere` once, a tenth of a second in, with most of its walk still ahead.
fn interrupted_by(rate: u64, interfere: impl Fn() + Send + Sync + 'static) -> (Relabel, Arc<Once>) {
    let once = Arc::new(Once::new());
    let shared = Arc::clone(&once);
    let slow = relabel(A).max_rate(NonZeroU64::new(rate).unwrap());
    (
        slow.on_activity(move |Activity { counts, .. }| {
            if counts.total() >= 2 {
                shared.call_once(&interfere);
            }
        }),
        once,
    )
}

fn swapping_directories_for_links_never_leads_outside() {
    const SWAPPED: usize = 8;
    // The canaries have the same names as the files inside, so that any slip would hit one.
    tree("/mnt/outside", 1, 40, WRONG);
    tree("/mnt/v", SWAPPED, 40, WRONG);
    for d in 0..SWAPPED {
        symlink("/mnt/outside/d0", format!("/mnt/v/l{d}")).unwrap();
        symlink("/mnt/outside/d0/f0", format!("/mnt/v/d{d}/link")).unwrap();
    }
    let whole = entries("/mnt/v").len() as u64;
    let (is_over, swaps) = (AtomicBool::new(false), AtomicUsize::new(0));
    let swap = |a: String, b: String| {
        _ = renameat2(AT_FDCWD, &*a, AT_FDCWD, &*b, RenameFlags::RENAME_EXCHANGE);
    };
    let inside = File::open("/mnt/v/d0").unwrap();

    without_writing(&["/mnt/outside"], || {
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    let d = swaps.fetch_add(1, Relaxed) % SWAPPED;
                    swap(format!("/mnt/v/d{d}"), format!("/mnt/v/l{d}"));
                    renameat2(&inside, "f0", &inside, "link", RenameFlags::RENAME_EXCHANGE)
                        .unwrap();
                }
            });
            let racing = scope.spawn(|| {
                for kernel in Kernel::ALL {
                    // A run that misses or repeats a directory has met a swap. Many must.
                    let (mut runs, mut hits) = (0, 0);
                    wait_until("the race was hit", || {
                        runs += 1;
                        let report =
                            kernel.run(|| relabel([A, B][runs % 2]).apply("/mnt/v").unwrap());
                        assert!(report.outcome().is_success(), "{report:?}");
                        hits += usize::from(report.counts().total() != whole);
                        hits >= 5
                    });
                }
            });
            let result = racing.join();
            is_over.store(true, Relaxed);
            result.unwrap();
        });
    });
}

/// The table that the run has read is out of date, so only the kernel's own check is left.
fn a_mount_point_that_is_moved_is_still_not_crossed() {
    tree("/mnt/outside", 1, 1, WRONG);
    for kernel in Kernel::ALL {
        let top = format!("/mnt/{kernel:?}");
        mounts::bind("/mnt/outside/d0/f0", format!("{top}/old/file"));
        mounts::bind("/mnt/outside", format!("{top}/old/directory"));
        let move_them = || fs::rename(format!("{top}/old"), format!("{top}/new")).is_ok();
        let report = without_writing(&["/mnt/outside"], || {
            kernel.run(|| relabel(A).apply_if(&top, move_them))
        });
        assert_eq!(report.unwrap().mounts().count(), 3);
    }
}

fn entries_that_vanish_are_normal() {
    tree("/mnt/v", 30, 30, WRONG);
    let remove_all = || (0..30).for_each(|d| fs::remove_dir_all(format!("/mnt/v/d{d}")).unwrap());
    let report = interrupted_by(100, remove_all).0.apply("/mnt/v").unwrap();
    assert_eq!((report.outcome(), label("/mnt/v")), (Outcome::Labelled, A.into()));
    assert!(report.counts().vanished > 0);
}

fn a_directory_renamed_ahead_of_the_walk_is_found_again() {
    for (top, files, rate) in [("/mnt/small", 5, 100), ("/mnt/large", 250, 4000)] {
        tree(format!("{top}/inner"), 30, files, WRONG);
        let rename_all = move || {
            for d in 0..30 {
                fs::rename(format!("{top}/inner/d{d}"), format!("{top}/inner/new{d}")).unwrap();
            }
        };
        // With many threads, every directory might be open before the first rename.
        let slow = interrupted_by(rate, rename_all).0.threads(2.try_into().unwrap());
        let report = slow.apply(top).unwrap();
        assert!(report.counts().vanished > 0);
        assert_all(top, A);
    }
}

fn a_directory_that_dodges_every_walk_is_a_failure() {
    for (dodges, outcome) in [(3, Outcome::Labelled), (usize::MAX, Outcome::Failed)] {
        sh("rm -rf /mnt/v").exits(0);
        tree("/mnt/v/moving-0", 1, 1, B);
        // Visiting these takes long enough for a rename between each listing and the directory.
        (0..40).for_each(|name| file(format!("/mnt/v/f{name}")));
        let renames = AtomicUsize::new(0);
        let slow = relabel(A).without_threads().max_rate(NonZeroU64::new(16).unwrap());
        let dodging = slow.on_activity(move |_| {
            let old = renames.fetch_add(1, Relaxed);
            if old / 10 < dodges {
                fs::rename(format!("/mnt/v/moving-{old}"), format!("/mnt/v/moving-{}", old + 1))
                    .unwrap();
            }
        });
        let report = dodging.apply("/mnt/v").unwrap();
        assert_eq!(report.outcome(), outcome);
        if outcome == Outcome::Failed {
            assert_eq!(report.failures()[0].kind().cause(), Cause::KeptMoving);
            assert_eq!((count_with("/mnt/v", B), label("/mnt/v") == A), (3, false));
        } else {
            assert_all("/mnt/v", A);
        }
    }
}

fn a_token_rotated_during_the_run_ends_up_right() {
    mounts::tmpfs("/mnt/token");
    write_atomically("/mnt/token", 1);
    set_labels("/mnt/token", WRONG);
    let (relabel, rotated) = interrupted_by(15, || {
        write_atomically("/mnt/token", 2);
        // Under Fedora's policy these would inherit a usable label, and leave nothing to test.
        set_label("/mnt/token/..data", WRONG);
        set_labels("/mnt/token/..data/", WRONG);
    });
    assert_eq!(relabel.apply("/mnt/token").unwrap().outcome(), Outcome::Labelled);
    assert!(rotated.is_completed());
    assert_all("/mnt/token", A);
}

fn what_appears_in_a_large_top_during_the_run_is_labelled() {
    tree("/mnt/v", 5, 1000, WRONG);
    let (relabel, added) = interrupted_by(10_000, || tree("/mnt/v/new", 1, 1, WRONG));
    assert_eq!(relabel.apply("/mnt/v").unwrap().outcome(), Outcome::Labelled);
    assert!(added.is_completed());
    assert_all("/mnt/v", A);
}

fn stop_midway(signal: Signal) -> Ran {
    tree("/mnt/v", 2, 1000, B);
    let child = start(&format!("apply --max-rate 20 --context {A} /mnt/v"));
    wait_until("it has written", || count_with("/mnt/v", A) > 2);
    send(child.id(), signal);
    finish(child)
}

fn a_killed_run_leaves_a_top_that_no_pod_takes_for_its_own() {
    assert_eq!(stop_midway(Signal::SIGKILL).code, None);
    assert_eq!(label("/mnt/v"), MARKED);
    // Back to the old pod: had the top kept its label, this run would be skipped.
    assert_eq!(relabel(B).trust_top().apply("/mnt/v").unwrap().outcome(), Outcome::Labelled);
    assert_all("/mnt/v", B);
}

fn ctrl_c_stops_cleanly() {
    stop_midway(Signal::SIGINT).exits(5).says("cancelled after").logs("again and it continues");
    assert_eq!(label("/mnt/v"), MARKED);
}

fn two_runs_take_turns_and_a_pod_cannot_hold_them_up() {
    tree("/mnt/v", 2, 5, WRONG);
    mounts::bind("/mnt/v/d0", "/mnt/sub-path");
    let _pods_lock = Flock::lock(File::open("/mnt/v").unwrap(), FlockArg::LockExclusive).unwrap();
    let mut waiting = None;
    let first = relabel(A).apply_if("/mnt/v", || {
        let late =
            without_writing(&["/mnt/v"], || helper("apply --shared --timeout 0.2 /mnt/sub-path"));
        late.exits(5);
        waiting = Some(start(&format!("apply --json --context {B} /mnt/v")));
        true
    });
    assert_eq!(first.unwrap().counts().changed, 13);
    finish(waiting.unwrap()).exits(0).counts(&[("changed", 13)]);
    assert_all("/mnt/v", B);
}
