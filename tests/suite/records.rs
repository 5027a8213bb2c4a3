//! That a recorded run overwrites no label before it is stored, and whose records go where.

use std::fs;
use std::path::PathBuf;
use std::process::Child;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::command::{BINARY, finish, send, start, worker_of};
use crate::support::*;

tests! {
    Mounts: [
        a_large_tree_of_container_files_is_recorded_whole,
        what_arrives_during_the_run_is_recorded, what_changes_between_attempts_is_recorded,
        a_run_with_a_pods_volume_too_is_recorded_whole, a_busy_directory_is_not_recorded_twice,
        what_was_renamed_beneath_a_right_top_is_not_called_undone,
        an_entry_that_is_recorded_twice_is_gone_only_once,
    ],
    Root: [
        a_user_has_records_of_their_own,
        root_in_a_user_namespace_is_that_user, what_could_not_be_listed_keeps_its_labels,
        a_dry_run_foresees_what_it_may_not_label,
    ],
}

const HOSTS: &str = "system_u:object_r:usr_t:s0";

fn apply(flags: &str) -> Ran {
    helper(&format!("apply --context {A} {flags}"))
}

/// A tree whose top has enough files to keep a slow run busy, before that gets to `d0` and `d1`.
fn slow_tree() {
    (0..40).for_each(|name| file(format!("/mnt/v/f{name}")));
    tree("/mnt/v", 2, 3, WRONG);
}

fn has_begun(child: Child) -> Child {
    wait_until("it has begun to label", || label("/mnt/v") == MARKED);
    child
}

fn a_large_tree_of_container_files_is_recorded_whole() {
    tree("/mnt/v", 85, 200, B);
    set_label("/mnt/v/d0/f7", WRONG);
    apply("/mnt/v").exits(0).says("17,086 changed");
    helper("undo").exits(0).says("17,086 restored").says("is undone");
    assert_eq!((count_with("/mnt/v", B), &*label("/mnt/v/d0/f7")), (17_085, WRONG));
}

/// Moves in a directory and a file of the host's, replaces one file, and relabels another.
fn disturb() {
    sh("cd /mnt; mv outside/d0 v/d0/moved; mv outside/d1/f0 v/d1/new; mv outside/d1/f1 v/d1/f1")
        .exits(0);
    set_label("/mnt/v/d1/f2", HOSTS);
}

#[track_caller]
fn assert_undone_with_what_came_late() {
    assert_all("/mnt/v", A);
    let counts = json!({ "already_restored": 0, "relabelled_since": 0 });
    helper("undo --json")
        .exits(0)
        .has(&json!({ "state": "undone", "trees": [{ "counts": counts }] }));
    assert_all("/mnt/v/d0/moved", HOSTS);
    assert_eq!((count_with("/mnt/v", HOSTS), count_with("/mnt/v", A)), (7, 0));
}

fn what_arrives_during_the_run_is_recorded() {
    tree("/mnt/outside", 2, 3, HOSTS);
    slow_tree();
    let child = has_begun(start(&format!("apply --context {A} --threads 1 --max-rate 10 /mnt/v")));
    send(worker_of(&child), Signal::SIGSTOP);
    disturb();
    send(worker_of(&child), Signal::SIGCONT);
    finish(child).exits(0);
    assert_undone_with_what_came_late();
}

fn an_entry_that_is_recorded_twice_is_gone_only_once() {
    slow_tree();
    let child = has_begun(start(&format!("apply --context {A} --threads 1 --max-rate 10 /mnt/v")));
    send(worker_of(&child), Signal::SIGSTOP);
    set_labels("/mnt/v/d1", HOSTS);
    send(worker_of(&child), Signal::SIGCONT);
    finish(child).exits(0);
    fs::remove_dir_all("/mnt/v/d1").unwrap();
    helper("undo --json").exits(0).counts(&[("restored", 45), ("gone", 4)]);
}

fn what_changes_between_attempts_is_recorded() {
    tree("/mnt/outside", 2, 3, HOSTS);
    slow_tree();
    let child = has_begun(start(&format!("apply --context {A} --threads 1 --max-rate 2 /mnt/v")));
    send(child.id(), Signal::SIGTERM);
    finish(child).exits(5);
    disturb();
    apply("/mnt/v").exits(0);

    // A crash may leave half an entry at the end, whose label had then not been changed.
    fs::write(late_file(), [fs::read(late_file()).unwrap(), vec![90, 0, 0, 0, 1]].concat())
        .unwrap();
    assert_undone_with_what_came_late();
}

fn a_busy_directory_is_not_recorded_twice() {
    tree("/mnt/v/d0/data", 5, 200, WRONG);
    slow_tree();
    snapshot(&["/mnt/v/d1"]);
    let child = has_begun(start(&format!("apply --context {A} --threads 1 --max-rate 2 /mnt/v")));
    sh(&format!("kill {}; cd /mnt/v; touch x d0/x; rm x d0/x", child.id())).exits(0);
    finish(child).exits(5);
    apply("/mnt/v").exits(0);
    assert!(late_file().metadata().unwrap().len() < 500);
}

fn late_file() -> PathBuf {
    let is_late = |path: &PathBuf| path.extension().is_some_and(|it| it == "late");
    entries("/var/lib/selinux-relabel").into_iter().find(is_late).unwrap()
}

fn what_was_renamed_beneath_a_right_top_is_not_called_undone() {
    tree("/mnt/v", 1, 3, WRONG);
    set_label("/mnt/v", A);
    apply("/mnt/v").exits(0);
    fs::rename("/mnt/v/d0", "/mnt/v/renamed").unwrap();
    helper("undo --json")
        .exits(0)
        .counts(&[("already_restored", 1), ("gone", 4)])
        .has(&json!({ "state": "partly_undone" }));
}

fn a_run_with_a_pods_volume_too_is_recorded_whole() {
    let volume = scene::Pod::new("web", scene::LEVEL).volume("empty-dir/tmp", "var_lib_t:s0");
    tree("/mnt/v", 1, 1, WRONG);
    apply(&format!("/mnt/v {}", volume.display())).exits(0);
    helper("undo").exits(0);
    assert_all("/mnt/v", WRONG);
    assert_all(volume, WRONG);
}

/// The command line that runs the binary as a user who owns `/mnt/v`, and whose home is `/srv/home`.
fn as_user(variables: &str, line: &str) -> String {
    sh("mkdir -p /srv/home; chown -R 4242 /srv/home /mnt/v").exits(0);
    format!(
        "exec setpriv --reuid 4242 --regid 4242 --clear-groups \
         env -i HOME=/srv/home TMPDIR=/srv/home {variables} {BINARY} {line}"
    )
}

fn a_user_has_records_of_their_own() {
    tree("/mnt/v", 1, 1, WRONG);
    for (variables, state) in [("", ".local/state"), ("XDG_STATE_HOME=/srv/home/state", "state")] {
        for line in ["apply --shared --dry-run /mnt/v", "apply --shared /mnt/v"] {
            sh(&as_user(variables, line)).exits(0);
        }
        assert!(fs::exists(format!("/srv/home/{state}/selinux-relabel/undo")).unwrap());
        helper("undo").exits(2);
        sh(&as_user(variables, "undo")).exits(0);
        assert_all("/mnt/v", WRONG);
    }
    for line in ["apply --shared --dry-run /mnt/v", "apply --shared /mnt/v"] {
        sh(&as_user("XDG_STATE_HOME=/var/lib/state", line)).exits(4).logs("--no-undo");
    }
}

/// As under `podman unshare`. Only a kernel with SELinux lets such a run write its labels.
fn root_in_a_user_namespace_is_that_user() {
    tree("/mnt/v", 1, 1, WRONG);
    let line = format!("apply --json --context {A} --no-undo /mnt/v");
    sh(&as_user("XDG_RUNTIME_DIR=/srv/home unshare -Ur", &line))
        .each_volume_has(&json!({ "lock_failure": null }));
    assert!(fs::exists("/srv/home/selinux-relabel/lock").unwrap());
}

fn what_could_not_be_listed_keeps_its_labels() {
    slow_tree();
    let line = as_user("", &format!("apply --context {A} --threads 1 --max-rate 10 /mnt/v"));
    sh("chmod 0 /mnt/v/d1").exits(0);
    std::thread::scope(|scope| {
        let run = scope.spawn(|| sh(&line));
        wait_until("it has begun to label", || label("/mnt/v") == MARKED);
        sh("chmod 755 /mnt/v/d1").exits(0);
        run.join().unwrap().exits(4).logs("cannot open").logs("d1");
    });
    assert_all("/mnt/v/d0", A);
    assert_all("/mnt/v/d1", WRONG);
    sh(&as_user("", "undo")).exits(0);
    assert_all("/mnt/v", WRONG);
}

fn a_dry_run_foresees_what_it_may_not_label() {
    tree("/mnt/v", 1, 2, WRONG);
    let lines =
        ["apply --shared --dry-run /mnt/v", "apply --shared /mnt/v"].map(|it| as_user("", it));
    sh("chown 0 /mnt/v/d0/f0; chattr +i /mnt/v/d0/f1").exits(0);
    for line in lines {
        sh(&line).exits(4).logs("labelling takes root").logs("immutable");
    }

    // A right top must take a mark before a directory beneath it may change.
    tree("/mnt/w", 1, 1, WRONG);
    set_label("/mnt/w", A);
    sh("chattr +i /mnt/w").exits(0);
    for flag in ["--dry-run", ""] {
        apply(&format!("--json {flag} /mnt/w"))
            .exits(4)
            .has_volume(&json!({ "failures": [{ "cause": "immutable" }] }));
    }
}
