//! Runs that are interrupted, and what the next one makes of their work.

use std::fs;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use selinux_relabel::{Activity, Counts, Outcome, Relabel, Stage};

use crate::support::command::start;
use crate::support::kernel::Kernel;
use crate::support::node::{CONTAINERD_BUNDLES, Node, PV, hook, set_level, write_bundle};
use crate::support::scene::{LEVEL, Pod};
use crate::support::server::{Latency, Server};
use crate::support::*;

tests! {
    Mounts: [
        a_volume_that_gets_nowhere_does_not_use_up_every_attempt,
        whatever_is_changed_between_two_attempts_is_mended,
        a_checkpoint_that_is_damaged_or_does_not_fit_is_passed_over,
        excludes_hold_in_a_continued_walk, a_killed_run_is_continued_too,
        a_busy_top_stays_right_and_its_last_look_is_finished,

        a_pod_whose_level_keeps_changing_is_not_held_up_for_ever,
        each_engine_is_told_the_truth_about_its_retry,
        only_what_can_continue_says_so, a_finished_tree_that_was_replaced_is_not_trusted,
        only_work_on_a_half_changed_tree_is_an_advance,
    ],
    Root: [
        a_volume_that_failed_is_tried_by_the_last_attempt,
        a_failure_in_an_earlier_attempt_is_not_forgotten,
        trees_that_fail_do_not_keep_a_command_from_its_end,
        a_recheck_that_has_met_a_failure_is_not_continued,
    ],
    Storage: [
        all_attempts_together_make_three_calls_an_entry,
        a_hook_fails_its_container_until_the_volume_is_done,
        a_command_with_many_trees_continues_with_the_next,

        a_check_tells_that_its_storage_is_stuck,
    ],
}

const CHECKPOINTS: &str = "/run/selinux-relabel/checkpoints";

/// Runs slowly, and is cancelled once `is_enough` says so.
fn until(
    relabel: Relabel,
    is_enough: impl Fn(Activity) -> bool + Send + Sync + 'static,
) -> Relabel {
    let stop = Arc::new(AtomicBool::new(false));
    let slow = relabel.max_rate(NonZeroU64::new(1000).unwrap()).cancel_on(Arc::clone(&stop));
    slow.on_activity(move |activity| _ = stop.fetch_or(is_enough(activity), Relaxed))
}

#[track_caller]
fn interrupt(relabel: Relabel, top: &str) -> Counts {
    let report = until(relabel, |activity| activity.visits > 300).apply(top).unwrap();
    assert!(report.interruption().unwrap().can_continue);
    report.counts()
}

fn flat(top: &str, files: usize, label: &str) {
    fs::create_dir_all(top).unwrap();
    (0..files).for_each(|name| file(format!("{top}/f{name}")));
    set_labels(top, label);
}

/// Retries for as long as the command is stopped, and returns the number of attempts.
#[track_caller]
fn attempts(mut attempt: impl FnMut() -> Ran) -> usize {
    let last = (1..200).map(|number| (number, attempt())).find(|(_, ran)| ran.code != Some(5));
    let (number, ran) = last.expect("it never ends");
    ran.exits(0);
    number
}

/// Three calls for each entry, and a few for a top in each attempt.
fn most_calls(stored: &str, attempts: usize, tops: usize) -> u64 {
    (3 * entries(stored).len() + 10 * attempts * tops) as u64
}

fn all_attempts_together_make_three_calls_an_entry() {
    let shapes: [fn(&str, &str); 2] =
        [|top, old| tree(top, 30, 100, old), |top, old| flat(top, 3000, old)];
    for (number, build) in shapes.into_iter().enumerate() {
        for (old, flags) in [(B, ""), (WRONG, "--no-undo"), (A, ""), (A, "--no-undo")] {
            let stored = format!("/srv/{number}-{old}");
            build(&stored, old);
            let server = Server::mount(&stored, "/mnt/v", Latency::default());
            let command =
                format!("apply --context {A} {flags} --max-rate 2000 --timeout 0.4 /mnt/v");
            let attempts = attempts(|| helper(&command));
            let calls = server.state.label_calls.load(Relaxed);
            assert!(
                attempts >= 4 && calls <= most_calls(&stored, attempts, 1),
                "{stored}: {calls}"
            );
            assert_all(&stored, A);
            assert_eq!(fs::read_dir(CHECKPOINTS).unwrap().count(), 0);
        }
    }
}

fn a_hook_fails_its_container_until_the_volume_is_done() {
    let node = Node::replay();
    let label = at("s0:c153,c955");
    tree("/srv/stored", 30, 100, B);
    let volume = node.volume("shares-pv", "local-volume/pv-data");
    let server = Server::mount("/srv/stored", volume, Latency::default());
    assert!(attempts(|| node.hook("shares-pv.app", "--max-rate 1500 --timeout 0.5")) >= 4);
    assert_all("/srv/stored", &label);
    assert!(server.state.label_calls.load(Relaxed) <= 3031 * 3);
}

fn a_command_with_many_trees_continues_with_the_next() {
    (0..8).for_each(|number| tree(format!("/srv/stored/{number}"), 3, 100, B));
    let server = Server::mount("/srv/stored", "/mnt/v", Latency::default());
    let apply = |flags: &str| sh(&format!("$HELPER apply --context {A} {flags} /mnt/v/*"));

    let slowly = || apply("--max-rate 1500 --timeout 0.4");
    wait_until("the first tree is done", || {
        slowly().exits(5).code.is_some() && label("/mnt/v/0") == A
    });
    set_label("/srv/stored/0/d0/f0", B);
    let attempts = attempts(slowly);
    let calls = server.state.label_calls.load(Relaxed);
    // The trees that were finished before the last attempt are read once more.
    let most = most_calls("/srv/stored", attempts, 8) + entries("/srv/stored").len() as u64;
    assert!(attempts >= 2 && calls <= most, "{calls}");
    (0..8).for_each(|number| assert_all(format!("/srv/stored/{number}"), A));
}

fn whatever_is_changed_between_two_attempts_is_mended() {
    let changes: [fn(&[PathBuf]); 9] = [
        |done| set_label(&done[0], B),
        |done| set_labels(done[0].parent().unwrap(), B),
        |_| set_labels("/mnt/v", B),
        |_| (0..12).for_each(|d| set_labels(format!("/mnt/v/d{d}"), B)),
        |done| fs::rename("/mnt/outside", done[0].with_file_name("moved-in")).unwrap(),
        |done| fs::rename("/mnt/outside/d0/f0", &done[0]).unwrap(),
        |_| _ = sh("cd /mnt/v; for d in d*; do mv $d renamed-$d; done").exits(0),
        |done| {
            let moved = done[0].with_file_name("moved-in");
            fs::rename("/mnt/outside", &moved).unwrap();
            file(moved.join("written"));
            set_label(moved, A);
        },
        |_| _ = sh("cd /mnt/v; mv d0 x; mv d11 d0; mv x d11").exits(0),
    ];

    for (kernel, is_mostly_right) in [(Kernel::This, false), (Kernel::WithoutOpenat2, true)] {
        for change in changes {
            sh("rm -rf /mnt/v /mnt/outside").exits(0);
            tree("/mnt/outside", 2, 3, B);
            tree("/mnt/v", 12, 100, if is_mostly_right { A } else { B });
            // One in ten, so that the attempt gets to some, however its threads spread out.
            let mut done = entries("/mnt/v");
            done.retain(|path| path.is_file() && path.to_str().unwrap().ends_with('0'));
            for path in &done {
                set_label(path, B);
            }

            kernel.run(|| interrupt(relabel(A), "/mnt/v"));
            done.retain(|path| label(path) == A);
            change(&done);
            assert!(kernel.run(|| relabel(A).apply("/mnt/v")).unwrap().outcome().is_success());
            assert_all("/mnt/v", A);
        }
    }
}

fn a_checkpoint_that_is_damaged_or_does_not_fit_is_passed_over() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        Vec::clear,
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| *bytes.iter_mut().rev().nth(20).unwrap() ^= 1,
        |bytes| *bytes.iter_mut().find(|byte| **byte == b'3').unwrap() = b'4',
    ];
    let start_over = |next: Relabel| {
        let report = until(next.clone(), |activity| activity.visits > 0).apply("/mnt/v").unwrap();
        // A run that continues counts the work of the last among what is right.
        assert!(report.counts().total() < 300, "{report:?}");
        assert!(next.apply("/mnt/v").unwrap().outcome().is_success());
        assert_all("/mnt/v", &next.label().to_string());
    };
    let slowly = |label| relabel(label).without_threads();
    for damage in damages {
        tree("/mnt/v", 12, 100, B);
        interrupt(relabel(A), "/mnt/v");
        let path = fs::read_dir(CHECKPOINTS).unwrap().next().unwrap().unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(path, bytes).unwrap();
        start_over(slowly(A));
    }
    interrupt(relabel(B), "/mnt/v");
    start_over(slowly(SHARED));
    interrupt(relabel(A).exclude("f1").unwrap(), "/mnt/v");
    start_over(slowly(A));
}

fn excludes_hold_in_a_continued_walk() {
    tree("/mnt/v/a/b", 12, 100, B);
    let choosy = relabel(A).exclude("a/b/*/f7").unwrap();
    interrupt(choosy.clone(), "/mnt/v");
    assert_eq!(choosy.apply("/mnt/v").unwrap().outcome(), Outcome::Labelled);
    assert_eq!(count_with("/mnt/v", B), 12);
}

fn a_failure_in_an_earlier_attempt_is_not_forgotten() {
    tree("/mnt/v", 12, 100, B);
    // A directory's files come before its subdirectories.
    file("/mnt/v/first");
    set_label("/mnt/v/first", B);
    sh("chattr +i /mnt/v/first").exits(0);
    assert_eq!(interrupt(relabel(A), "/mnt/v").failed, 1);
    let report = relabel(A).apply("/mnt/v").unwrap();
    assert_eq!((report.outcome(), report.counts().failed), (Outcome::Failed, 1));
    assert_eq!((label("/mnt/v"), count_with("/mnt/v", B)), (MARKED.into(), 1));
}

fn a_killed_run_is_continued_too() {
    tree("/mnt/v", 40, 100, B);
    let mut child = start(&format!("apply --max-rate 300 --context {A} /mnt/v"));
    let is_saved = |entry: fs::DirEntry| entry.path().extension().is_none();
    wait_until("it has saved", || {
        fs::read_dir(CHECKPOINTS).into_iter().flatten().flatten().any(is_saved)
    });
    child.kill().unwrap();
    child.wait().unwrap();

    let mut done = entries("/mnt/v");
    done.retain(|path| path.is_file() && label(path) == A);
    let at_once = relabel(A).max_rate(NonZeroU64::MIN);
    let stop = Arc::new(AtomicBool::new(false));
    let at_once =
        at_once.cancel_on(Arc::clone(&stop)).on_activity(move |_| stop.store(true, Relaxed));
    assert!(at_once.apply("/mnt/v").unwrap().counts().already_right > 10);
    assert!(without_writing(&done, || relabel(A).apply("/mnt/v")).unwrap().outcome().is_success());
    assert_all("/mnt/v", A);
}

fn a_busy_top_stays_right_and_its_last_look_is_finished() {
    flat("/mnt/v", 4200, B);
    let busy = until(relabel(A), |activity| {
        file("/mnt/v/scratch");
        fs::remove_file("/mnt/v/scratch").unwrap();
        activity.stage == Stage::LookingAgain && label("/mnt/v") == A
    });
    let report = busy.max_rate(NonZeroU64::new(5000).unwrap()).apply("/mnt/v").unwrap();
    assert_eq!((report.outcome(), label("/mnt/v")), (Outcome::Cancelled, A.into()));

    set_label("/mnt/v/f7", B);
    let trusting = relabel(A).trust_top();
    assert_eq!(trusting.apply("/mnt/v").unwrap().outcome(), Outcome::Labelled);
    assert_all("/mnt/v", A);
    assert_eq!(trusting.apply("/mnt/v").unwrap().outcome(), Outcome::NotChecked);
}

fn a_pod_whose_level_keeps_changing_is_not_held_up_for_ever() {
    let node = Node::replay();
    tree(PV, 1, 3000, WRONG);
    let attempt = |number: usize| {
        node.edit("shares-pv.app", |spec| set_level(spec, &format!("s0:c{number},c900")));
        node.hook("shares-pv.app", "--timeout 2.5 --max-rate 200")
    };
    attempt(1).exits(5).logs("retry continues the work");
    for number in [2, 3] {
        attempt(number).exits(5).logs("starting over").never_says("continues the work");
    }
    attempt(4).exits(0).logs("seLinuxOptions.level").logs("run: relabel-helper apply --pod");
}

fn each_engine_is_told_the_truth_about_its_retry() {
    let node = Node::replay();
    let spec = serde_json::from_str(include_str!("../fixtures/containerd-coredns.json")).unwrap();
    let bundle = format!("{CONTAINERD_BUNDLES}/1");
    write_bundle(&bundle, &spec);
    let mut sources =
        spec["mounts"].as_array().unwrap().iter().filter_map(|m| m["source"].as_str());
    tree(sources.find(|source| source.contains("configmap")).unwrap(), 1, 3000, WRONG);
    drop(node);
    hook(bundle, "--timeout 2.5 --max-rate 200")
        .exits(5)
        .logs("with restartPolicy: Never there is none")
        .never_says("kubelet's retry");
}

fn only_what_can_continue_says_so() {
    tree("/mnt/v", 1, 3000, B);
    let slowly =
        |command| helper(&format!("{command} --context {A} --max-rate 100 --timeout 2 /mnt/v"));
    slowly("check").exits(5).logs("starts from the beginning").never_says("continues");
    slowly("apply").exits(5).logs("continues");
    sh(&format!("rm -r {CHECKPOINTS}; touch {CHECKPOINTS}")).exits(0);
    slowly("apply").exits(5).logs("starts from the beginning").never_says("continues");
}

fn a_finished_tree_that_was_replaced_is_not_trusted() {
    for (name, files) in [("a", 700), ("b", 2000), ("other", 10)] {
        flat(&format!("/mnt/{name}"), files, B);
    }
    set_label("/mnt/other", A);
    let apply = || {
        helper(&format!(
            "apply --context {A} --no-undo --max-rate 1000 --timeout 0.5 /mnt/a /mnt/b"
        ))
    };
    wait_until("the first tree is rechecked", || {
        apply().code == Some(5) && label("/mnt/b") == MARKED
    });
    sh("mv /mnt/a /mnt/old; mv /mnt/other /mnt/a").exits(0);
    attempts(apply);
    assert_all("/mnt/a", A);
}

fn trees_that_fail_do_not_keep_a_command_from_its_end() {
    for name in ["a", "b", "c"] {
        tree(format!("/mnt/{name}"), 5, 100, B);
    }
    sh("chattr +i /mnt/a/d2/f2 /mnt/b/d2/f2").exits(0);
    let apply =
        || helper(&format!("apply --context {A} --max-rate 500 --timeout 1 /mnt/a /mnt/b /mnt/c"));
    let last = (0..60).map(|_| apply()).find(|ran| ran.code != Some(5)).expect("it never ends");
    last.exits(4).logs("it failed in two earlier attempts");
    assert_all("/mnt/c", A);
    assert_eq!([label("/mnt/a"), label("/mnt/b")], [MARKED; 2]);
}

fn only_work_on_a_half_changed_tree_is_an_advance() {
    let without_checkpoints = relabel(A).lock_directory("/proc/none");
    for (name, top, entries, relabel, has_advanced) in [
        ("right", A, A, relabel(A), false),
        ("marked", MARKED, A, relabel(A), true),
        ("wrong", B, B, without_checkpoints, true),
    ] {
        let path = format!("/mnt/{name}");
        flat(&path, 3000, entries);
        set_label(&path, top);
        let report = until(relabel, |activity| activity.visits > 0).apply(&path).unwrap();
        assert_eq!(report.interruption().unwrap().has_advanced, has_advanced, "{name}");
    }
}

fn a_recheck_that_has_met_a_failure_is_not_continued() {
    flat("/mnt/v", 3000, B);
    let rechecking = until(relabel(A), |activity| activity.stage == Stage::LookingAgain);
    interrupt(relabel(A), "/mnt/v");
    assert_eq!(rechecking.apply("/mnt/v").unwrap().outcome(), Outcome::Cancelled);
    (0..3000).step_by(3).for_each(|name| set_label(format!("/mnt/v/f{name}"), B));
    sh("seq -f /mnt/v/f%.0f 0 3 2999 | xargs chattr +i").exits(0);
    let recheck = until(relabel(A), |activity| activity.counts.failed > 0);
    assert_eq!(recheck.apply("/mnt/v").unwrap().outcome(), Outcome::Failed);
}

fn a_check_tells_that_its_storage_is_stuck() {
    flat("/srv/stored", 3000, A);
    let server = Server::mount("/srv/stored", "/mnt/v", Latency::default());
    let state = Arc::clone(&server.state);
    let (seen, stuck) = (AtomicU64::new(0), relabel(A).threads(2.try_into().unwrap()));
    let stuck = until(stuck, move |activity| {
        // Stops once a second's worth of reports have come with the server dead.
        state.is_hung.store(activity.visits > 300, Relaxed);
        activity.visits > 300 && seen.fetch_add(1, Relaxed) >= 10
    });
    let report = stuck.check("/mnt/v");
    server.state.is_hung.store(false, Relaxed);
    assert!(report.unwrap().interruption().unwrap().is_stuck);
}

fn a_volume_that_failed_is_tried_by_the_last_attempt() {
    let pod = Pod::new("web", LEVEL);
    let [small, large] = [("a", 10), ("b", 1500)].map(|(name, files)| {
        let volume = pod.directory.join(format!("volumes/kubernetes.io~csi/{name}/mount"));
        flat(&format!("/mnt/{name}"), files, WRONG);
        mounts::bind(format!("/mnt/{name}"), &volume);
        volume
    });
    let bundle = pod.run(&[(&small, "/a"), (&large, "/b")]);
    let attempt = || hook(&bundle, "--max-rate 1000 --timeout 1");
    sh("chattr +i /mnt/a/f0").exits(0);
    wait_until("it has met the failure", || attempt().exits(5).stderr.contains("immutable"));
    sh("chattr -i /mnt/a/f0").exits(0);
    attempts(attempt);
    assert_all("/mnt/a", A);
    assert_all("/mnt/b", A);
}

fn a_volume_that_gets_nowhere_does_not_use_up_every_attempt() {
    let pod = Pod::new("web", LEVEL);
    let [right, wrong] = [("a", 3000, A), ("b", 3, WRONG)].map(|(name, files, found)| {
        let volume = pod.directory.join(format!("volumes/kubernetes.io~csi/{name}/mount"));
        flat(&format!("/mnt/{name}"), files, found);
        mounts::bind(format!("/mnt/{name}"), &volume);
        volume
    });
    let bundle = pod.run(&[(&right, "/a"), (&wrong, "/b")]);
    attempts(|| hook(&bundle, "--verify --max-rate 200 --timeout 2"));
    assert_all("/mnt/b", A);
}
