//! Many runs on one node, and many volumes in one run, of which some stand still.

use std::fs;
use std::io::Write;
use std::process::Child;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::command::{finish, send, start, worker_of};
use crate::support::node::{Node, PV, state};
use crate::support::server::{Latency, Server};
use crate::support::*;

tests! {
    Mounts: [
        a_container_waits_only_while_another_run_gets_on,
        a_tree_that_is_named_twice_is_walked_once,
        a_long_walk_shows_in_the_log_and_in_status,
    ],
    Storage: [
        hooks_that_waited_do_not_walk_again, walks_share_one_budget_of_threads,
        a_dead_volume_is_named_and_holds_up_no_other,
        the_command_that_a_child_works_for_can_be_stopped,
    ],
}

const LEVEL: &str = "s0:c153,c955";

fn start_hook(node: &Node, flags: &str) -> Child {
    let mut child = start(&format!("hook {flags}"));
    let state = state(node.bundle("shares-pv.app"));
    child.stdin.take().unwrap().write_all(state.as_bytes()).unwrap();
    child
}

/// Serves `/srv/stored` as the pod's persistent volume.
fn serve(node: &Node, milliseconds: u64) -> Server {
    let latency = Latency { delay: Duration::from_millis(milliseconds), ..Latency::default() };
    Server::mount("/srv/stored", node.volume("shares-pv", "local-volume/pv-data"), latency)
}

fn hooks_that_waited_do_not_walk_again() {
    let node = Node::replay();
    tree("/srv/stored", 20, 100, B);
    let server = serve(&node, 1);
    let hooks: Vec<_> = (0..12).map(|_| start_hook(&node, "--strict --max-rate 1000")).collect();
    for hook in hooks {
        finish(hook).exits(0);
    }
    assert_all("/srv/stored", &at(LEVEL));
    assert!(server.state.label_calls.load(Relaxed) < 2021 * 3 / 2);
}

fn a_container_waits_only_while_another_run_gets_on() {
    let node = Node::replay();
    tree(PV, 1, 6000, B);
    let mut holder = start(&format!("apply --force --max-rate 50 --level {LEVEL} {PV}"));
    wait_until("the other run has begun", || label(PV) == marked(LEVEL));
    // From now on the hook has nothing of its own to write.
    node.hook("shares-pv.app", "--timeout 3").exits(5);
    node.hook("shares-pv.app", "--timeout 3")
        .exits(5)
        .logs("waiting for another run")
        .logs("timed out behind another run");

    send(worker_of(&holder), Signal::SIGSTOP);
    node.hook("shares-pv.app", "--timeout 1").exits(0).logs("to finish, run");
    holder.kill().unwrap();
    holder.wait().unwrap();
}

fn a_tree_that_is_named_twice_is_walked_once() {
    tree("/mnt/v", 2, 10, B);
    mounts::bind("/mnt/v", "/mnt/w");
    for command in ["apply", "check"] {
        let volumes = &helper(&format!("{command} --json --context {A} /mnt/v /mnt/w"))
            .exits(0)
            .json()["volumes"];
        assert_eq!(volumes[1]["outcome"], "already_right");
        assert_eq!(volumes[1]["counts"]["already_right"], 1);
    }
    set_label("/mnt/v/d0/f0", B);
    let volumes =
        &helper(&format!("check --json --context {A} /mnt/v /mnt/w")).exits(1).json()["volumes"];
    assert_eq!([0, 1].map(|at| &volumes[at]["outcome"]), ["wrong"; 2]);
}

fn walks_share_one_budget_of_threads() {
    const WALKS: usize = 12;
    (0..WALKS).for_each(|number| tree(format!("/srv/stored/{number}"), 15, 100, B));
    let latency = Latency { delay: Duration::from_millis(30), ..Latency::default() };
    let _server = Server::mount("/srv/stored", "/mnt/v", latency);
    let apply = |number| start(&format!("apply -v --context {A} /mnt/v/{number}"));
    let walks: Vec<_> = (0..WALKS).map(apply).collect();
    let threads = |pid: u32| fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count);
    let mut most = 0;
    // Once the first has ended, the others may have more for a moment.
    wait_until("one has ended", || {
        most = most.max(walks.iter().map(worker_of).map(threads).sum());
        (0..WALKS).any(|number| label(format!("/srv/stored/{number}")) == A)
    });
    for walk in walks {
        finish(walk).exits(0);
    }
    // Alone, each would have 256 threads.
    assert!((5 * WALKS..=600).contains(&most), "{most} threads");
}

fn a_dead_volume_is_named_and_holds_up_no_other() {
    let node = Node::replay();
    tree("/srv/stored", 20, 100, B);
    tree("/mnt/healthy", 2, 10, B);
    let volume = node.volume("shares-pv", "local-volume/pv-data");
    let server = serve(&node, 0);

    // Each returns although its calls are still waiting in the kernel.
    server.state.is_hung.store(true, Relaxed);
    let ran = helper(&format!(
        "apply --json --timeout 3 --force --context {A} {} /mnt/healthy",
        volume.display()
    ));
    let volumes = &ran.exits(5).never_says("continues").json()["volumes"];
    assert_eq!([0, 1].map(|at| &volumes[at]["outcome"]), ["unfinished", "labelled"]);
    assert_eq!(volumes[0]["reason"], "stuck: its storage did not answer");
    server.state.is_hung.store(false, Relaxed);

    let hook = start_hook(&node, "--timeout 4 --max-rate 200");
    wait_until("the walk has begun", || server.state.label_calls.load(Relaxed) > 100);
    server.state.is_hung.store(true, Relaxed);
    finish(hook).exits(5).logs("pv-data: stuck after");
    node.hook("shares-pv.app", "--timeout 1").exits(0).logs("pv-data: stuck: its storage did not");

    server.state.is_hung.store(false, Relaxed);
    node.hook("shares-pv.app", "--strict").exits(0);
    assert_all("/srv/stored", &at(LEVEL));
}

fn the_command_that_a_child_works_for_can_be_stopped() {
    let node = Node::replay();
    tree("/srv/stored", 20, 100, B);
    let server = serve(&node, 0);
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let hook = start_hook(&node, "--max-rate 20");
        server.state.label_calls.store(0, Relaxed);
        wait_until("the walk has begun", || server.state.label_calls.load(Relaxed) > 10);
        send(hook.id(), signal);
        // The child holds the output open for as long as it lives.
        let ran = finish(hook);
        assert_eq!(ran.code, (signal == Signal::SIGTERM).then_some(5), "{ran:?}");
        assert!(count_with("/srv/stored", B) > 1000);
    }
}

fn a_long_walk_shows_in_the_log_and_in_status() {
    let node = Node::replay();
    let volume = node.volume("shares-pv", "local-volume/pv-data");
    mounts::tmpfs(&volume);
    tree(&volume, 30, 100, B);
    let hook = start_hook(&node, "--max-rate 50");
    let shown = || {
        let checks = helper("status --json").json()["checks"].as_array().unwrap().clone();
        checks
            .into_iter()
            .find(|check| check["name"] == "walk" && check["walk"]["volume"] == "pv-data")
    };
    let mut check = None;
    wait_until("status shows it", || {
        check = shown().filter(|check| check["walk"]["seconds"].as_u64() >= Some(2));
        check.is_some()
    });
    let walk = &check.unwrap()["walk"];
    let [total, entries, rate, left] =
        ["total_entries", "entries", "entries_per_second", "seconds_left"]
            .map(|name| walk[name].as_u64().unwrap());
    // A tmpfs counts the room that labels take among its inodes.
    assert!((3031..3500).contains(&total), "{walk}");
    assert_eq!(left, (total - entries).div_ceil(rate));
    helper("status").says("default/shares-pv pv-data: ").says(" of about 3,");

    send(hook.id(), Signal::SIGTERM);
    finish(hook).exits(5).logs(" of about 3,").logs(" left");
    assert_eq!(shown(), None);
}
