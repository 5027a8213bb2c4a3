//! Every command ends at its timeout or on a signal, whatever its storage does.
//!
//! The server stays hung until the command has ended and closed its output, so no test needs a clock.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::process::{Child, Command};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::support::command::{BINARY, finish, send, start, worker_of};
use crate::support::node::{Node, state};
use crate::support::scene::{LEVEL, Pod};
use crate::support::server::{Latency, Server};
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [
        a_hook_that_gets_a_signal_says_so,
        a_stopped_worker_goes_on,
        a_stalled_stderr_holds_up_no_label,
        the_hook_logs_although_its_state_cannot_be_written,
        a_hook_that_never_gets_its_input_lets_the_container_start,
        a_hook_whose_worker_is_killed_says_so, the_timeout_does_not_cut_off_a_slow_reader,
    ],
    Root: [the_hook_labels_although_it_cannot_fork],
    Storage: [
        a_path_that_cannot_be_resolved_keeps_the_timeout, undo_keeps_its_timeout,
        one_signal_ends_a_command_on_dead_storage, watch_ends_and_frees_its_address,
    ],
}

/// Serves `/srv/stored` at `/mnt/v`.
fn serve() -> Server {
    tree("/srv/stored", 4, 100, B);
    Server::mount("/srv/stored", "/mnt/v", Latency::default())
}

/// Like `finish`, but fails instead of hanging.
#[track_caller]
fn ends(command: Child) -> Ran {
    let waiter = thread::spawn(|| finish(command));
    wait_until("it has ended and closed its output", || waiter.is_finished());
    waiter.join().unwrap()
}

fn a_path_that_cannot_be_resolved_keeps_the_timeout() {
    tree("/srv/stored", 1, 1, B);
    let server = Server::mount(
        "/srv/stored",
        "/mnt/v",
        Latency { delays_names: true, ..Latency::default() },
    );
    server.state.is_hung.store(true, Relaxed);
    let run = |command| start(&format!("{command} --json --shared --timeout 0.2 /mnt/v/d0"));
    for command in ["apply", "check"].map(run) {
        assert_eq!(ends(command).exits(5).logs("out of time").json()["exit_code"], 5);
    }
}

fn undo_keeps_its_timeout() {
    let server = serve();
    helper("apply --force --shared /mnt/v").exits(0);
    server.state.is_hung.store(true, Relaxed);
    ends(start("undo --timeout 0.2")).exits(5).logs("out of time");
    server.state.is_hung.store(false, Relaxed);

    let undo = start("undo --timeout 3 --max-rate 20");
    wait_until("it has begun", || count_with("/srv/stored", B) > 2);
    server.state.is_hung.store(true, Relaxed);
    ends(undo).exits(5);
    server.state.is_hung.store(false, Relaxed);

    helper("undo").exits(0);
    assert_all("/srv/stored", B);
}

fn one_signal_ends_a_command_on_dead_storage() {
    let node = Node::replay();
    let server = serve();
    mounts::bind("/mnt/v", node.volume("shares-pv", "local-volume/pv-data"));
    helper("apply --force --shared /mnt/v").exits(0);
    for (signal, line) in [
        (Signal::SIGINT, "check --shared /mnt/v"),
        (Signal::SIGINT, "explain --pod default/shares-pv"),
        (Signal::SIGTERM, "undo"),
        (Signal::SIGTERM, "apply --pod default/shares-pv"),
    ] {
        server.state.is_hung.store(true, Relaxed);
        server.state.label_calls.store(0, Relaxed);
        let mut command = start(line);
        command.stdin.take();
        wait_until("it is stuck", || server.state.label_calls.load(Relaxed) > 0);
        send(command.id(), signal);
        ends(command).exits(5);
        server.state.is_hung.store(false, Relaxed);
        // This is answered after the stuck calls, which then hold up no later command.
        label("/mnt/v");
    }
}

fn watch_ends_and_frees_its_address() {
    let node = Node::replay();
    node.keep_only(&["shares-pv"]);
    let server = serve();
    mounts::bind("/mnt/v", node.volume("shares-pv", "local-volume/pv-data"));
    helper("apply --pod default/shares-pv").exits(0);
    server.state.is_hung.store(true, Relaxed);

    let watcher = Watcher::start("");
    watcher.wait_for(&["shares-pv pv-data not_answering"]);
    let address = watcher.address;
    assert_eq!(watcher.stop(), Some(0));
    TcpListener::bind(address).unwrap();
}

fn the_hook_logs_although_its_state_cannot_be_written() {
    let node = Node::replay();
    // The hook reads its pod's problems to update them, and opening a FIFO waits for ever.
    fs::create_dir_all("/run/selinux-relabel/problems").unwrap();
    let problem = format!("/run/selinux-relabel/problems/{}-0.json", node.uid("coredns"));
    mkfifo(&*problem, Mode::S_IRWXU).unwrap();
    node.hook("coredns.coredns", "").exits(0).logs("config-volume: 5 changed");
    assert!(!fs::exists("/run/selinux-relabel/last-hook.json").unwrap());
}

fn a_hook_that_never_gets_its_input_lets_the_container_start() {
    let hooks = [("", 0), ("--strict", 5)].map(|(flag, code)| {
        let mut hook = start(&format!("hook --timeout 0.1 {flag}"));
        (hook.stdin.take(), hook, code)
    });
    for (_input, hook, code) in hooks {
        ends(hook).exits(code).logs("out of time");
    }
}

fn a_hook_whose_worker_is_killed_says_so() {
    for (flag, code) in [("", 4), ("--audit", 0)] {
        let hook = start(&format!("hook {flag}"));
        wait_until("it has forked", || worker_of(&hook) != hook.id());
        send(worker_of(&hook), Signal::SIGKILL);
        ends(hook).exits(code).logs("was killed; the container");
    }
}

fn the_hook_labels_although_it_cannot_fork() {
    let node = Node::replay();
    fs::write("/run/state", state(node.bundle("coredns.coredns"))).unwrap();
    // The limit on processes does not bind the real root, nor anyone with these capabilities.
    let ran = sh("setpriv --ruid 65534 --bounding-set -sys_admin,-sys_resource \
                  prlimit --nproc=1 $HELPER hook --strict < /run/state");
    ran.exits(0).logs("cannot start a thread").logs("config-volume: 5 changed");
}

fn the_timeout_does_not_cut_off_a_slow_reader() {
    // Far more output than a pipe holds.
    let paths: Vec<_> = (0..600).map(|number| format!("/mnt/{number:0>200}")).collect();
    paths.iter().for_each(file);
    let mut check = start(&format!("check --json --shared --timeout 1 {}", paths.join(" ")));
    let mut first = [0];
    check.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
    thread::sleep(Duration::from_secs(4));
    let mut ran = ends(check);
    ran.stdout.insert(0, first[0].into());
    assert_eq!(ran.json()["volumes"].as_array().unwrap().len(), paths.len());
}

/// Starts a hook on a volume `/mnt/v` that takes it a while, and returns once it has begun.
fn slow_hook() -> Child {
    let pod = Pod::new("web", LEVEL);
    tree("/mnt/v", 1, 200, WRONG);
    let bundle = pod.run(&[(&pod.claim("/mnt/v"), "/v")]);
    let mut hook = start("hook --max-rate 100");
    hook.stdin.take().unwrap().write_all(state(bundle).as_bytes()).unwrap();
    wait_until("it has begun", || label("/mnt/v/d0") == A);
    hook
}

fn a_hook_that_gets_a_signal_says_so() {
    let hook = slow_hook();
    send(hook.id(), Signal::SIGTERM);
    ends(hook).exits(5).logs("stopped by a signal; the container fails").never_says("out of time");
}

fn a_stopped_worker_goes_on() {
    let hook = slow_hook();
    send(worker_of(&hook), Signal::SIGSTOP);
    ends(hook).exits(0);
    assert_all("/mnt/v", A);
}

fn a_stalled_stderr_holds_up_no_label() {
    let pod = Pod::new("web", LEVEL);
    tree("/mnt/v", 1, 3, WRONG);
    fs::write("/run/state", state(pod.run(&[(&pod.claim("/mnt/v"), "/v")]))).unwrap();
    let (_unread, mut full) = io::pipe().unwrap();
    let room = fcntl(&full, FcntlArg::F_GETPIPE_SZ).unwrap();
    full.write_all(&vec![0; room.try_into().unwrap()]).unwrap();

    let mut hook = Command::new(BINARY);
    hook.args(["hook", "--verbose", "--strict"]).stdin(fs::File::open("/run/state").unwrap());
    ends(hook.stderr(full).spawn().unwrap()).exits(0);
    assert_all("/mnt/v", A);
}
