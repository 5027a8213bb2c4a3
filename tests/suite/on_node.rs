//! `--on-node`, from a container that has nothing but the binary.
//!
//! A shell in the test's namespace stands for conmon. It must stay there: the next ancestor is the
//! harness, whose namespace is the machine's.

use std::fs;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::command::{BINARY, finish};
use crate::support::host::*;
use crate::support::server::{Latency, Server};
use crate::support::*;

tests! {
    Mounts: [
        it_works_on_the_engines_mounts_and_copies_the_containers_binary,
        the_daemonset_removes_only_the_drop_in_that_it_wrote,
        what_the_pod_lacks_is_named,
        the_first_process_stays_behind_asleep_and_passes_signals_on,
        killing_either_process_ends_both,
    ],
    Storage: [it_ends_on_time_when_a_server_hangs],
}

/// Starts the binary as `/run/in-image`, after `wrapper`, where the node's directories are covered.
fn start(wrapper: &str, line: &str) -> Child {
    let container = format!(
        "touch /run/in-image; mount -n --bind {BINARY} /run/in-image
         for each in /srv /etc /usr/share; do mount -n -t tmpfs none $each; done
         echo $$ > /mnt/pid; exec {wrapper} /run/in-image --on-node {line}"
    );
    let mut conmon = Command::new("sh");
    conmon.args(["-c", "unshare -m sh -ec \"$0\"; exit $?", &container]);
    conmon.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// A slow `apply`, once it is at work, with the container's first process and its child.
fn start_long_run() -> (Child, Pid, Pid) {
    tree("/srv/v", 1, 3000, WRONG);
    let conmon = start("", &format!("apply --context {A} --max-rate 10 /srv/v"));
    wait_until("it is at work", || count_with("/srv/v", A) > 0);
    let first = fs::read_to_string("/mnt/pid").unwrap().trim().to_owned();
    let child = process::child_of(first.parse().unwrap()).unwrap().cast_signed();
    (conmon, Pid::from_raw(first.parse().unwrap()), Pid::from_raw(child))
}

/// Empty if the process is gone.
fn status(pid: Pid, field: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap_or_default().trim().into()
}

fn it_works_on_the_engines_mounts_and_copies_the_containers_binary() {
    fresh();
    tree("/srv/v", 1, 1, WRONG);
    finish(start("", &format!("check --context {A} /srv/v"))).exits(1);
    finish(start("", &format!("apply --context {A} /srv/v"))).exits(0);
    assert_all("/srv/v", A);

    without_writing(&["/usr/share"], || finish(start("", "install"))).exits(2).logs("--copy-to");
    finish(start("", "install --copy-to /srv/helper")).exits(0);
    assert!(fs::read("/srv/helper").unwrap() == fs::read(BINARY).unwrap());
    assert_hook("installed", IN_USR);
    finish(start("", "install --no-try-skip")).exits(0).says("run: /srv/helper hook");
}

fn the_daemonset_removes_only_the_drop_in_that_it_wrote() {
    fresh();
    program("crio", "echo 'crio version 1.34.11'; echo '[crio.runtime.runtimes.crun]'");
    program("systemctl", "echo $* >> /srv/asked");
    fs::create_dir_all("/run/systemd/system").unwrap();
    let pod = |line| _ = finish(start("env PATH=/mnt/bin", line)).exits(0);
    let files = || [DROP_IN, UNIT].map(|path| fs::exists(path).unwrap());
    let ways_off =
        ["install --copy-to /srv/helper --no-try-skip", "uninstall --binary /srv/helper"];
    for off in ways_off {
        pod("install --copy-to /srv/helper --try-skip");
        assert!(fs::read_to_string(UNIT).unwrap().contains("\"/srv/helper\" renew-drop-in"));
        pod(off);
        assert_eq!(files(), [false; 2]);
    }
    assert_eq!(fs::read_to_string("/srv/asked").unwrap(), "daemon-reload\n".repeat(4));

    // An operator switches skipping on beside the DaemonSet's hook, with this release or with 0.2.0.
    for has_unit in [true, false] {
        pod(ways_off[0]);
        run("install --try-skip").exits(0).says("run: /srv/helper hook");
        if !has_unit {
            fs::remove_file(UNIT).unwrap();
        }
        ways_off.into_iter().for_each(pod);
        assert_eq!(files(), [true, has_unit]);
    }
    pod(ways_off[0]);
    pod("renew-drop-in");
    assert!(fs::read_to_string(UNIT).unwrap().contains("\"/srv/helper\" renew-drop-in"));

    // An operator does so from the DaemonSet's pod, so that the DaemonSet's binary renews it.
    pod("install --try-skip");
    ways_off.into_iter().for_each(pod);
    assert_eq!(files(), [true; 2]);
}

fn what_the_pod_lacks_is_named() {
    let own_pids = "unshare --pid --fork --mount-proc";
    finish(start(own_pids, "status")).exits(2).logs("hostPID: true");
    for capabilities in ["-all", "-sys_admin"] {
        let unprivileged = format!("setpriv --bounding-set {capabilities}");
        let ran = finish(start(&unprivileged, "status --json"));
        assert_eq!(ran.exits(2).says("privileged: true").json()["exit_code"], 2);
    }
}

fn the_first_process_stays_behind_asleep_and_passes_signals_on() {
    let (conmon, first, child) = start_long_run();
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).unwrap();
    assert_eq!(namespace(&child.to_string()), namespace("thread-self"));
    assert_ne!(namespace(&first.to_string()), namespace("thread-self"));

    wait_until("it sleeps", || status(first, "State").starts_with('S'));
    let (wakings, done) = (status(first, "voluntary_ctxt_switches"), count_with("/srv/v", A));
    wait_until("the work has gone on", || count_with("/srv/v", A) > done + 3);
    assert_eq!(status(first, "voluntary_ctxt_switches"), wakings);

    kill(first, Signal::SIGTERM).unwrap();
    finish(conmon).exits(5).says("changed");
}

fn killing_either_process_ends_both() {
    let (conmon, first, _) = start_long_run();
    kill(first, Signal::SIGKILL).unwrap();
    // The output ends only once the child has.
    finish(conmon).exits(137);
    assert_ne!(label("/srv/v"), A);

    let (conmon, _, child) = start_long_run();
    kill(child, Signal::SIGKILL).unwrap();
    finish(conmon).exits(4);
}

fn it_ends_on_time_when_a_server_hangs() {
    tree("/mnt/stored", 1, 1, WRONG);
    let server = Server::mount("/mnt/stored", "/srv/v", Latency::default());
    server.state.is_hung.store(true, std::sync::atomic::Ordering::Relaxed);
    finish(start("", &format!("apply --context {A} --timeout 1 /srv/v"))).exits(5);
}
