//! `watch --hook`: the NRI plugin, and CRI-O's entry.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::command::BINARY;
use crate::support::host::*;
use crate::support::nri::{Engine, POST_CREATE, REMOVE, field, frame, listen, ttrpc};
use crate::support::scene::Pod;
use crate::support::server::{Latency, Server};
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [
        it_waits_for_the_engine_and_returns_after_a_restart,
        the_added_hook_has_the_flags_and_labels,
        it_also_repairs_unless_it_audits,
        a_claim_is_left_to_the_hook_at_first,
        the_hooks_flags_need_the_hook,
        no_container_gets_the_hook_twice,
        a_validator_fails_one_attempt_and_no_more,
        a_container_that_fails_by_itself_does_not_end_the_hook,
        a_bad_message_ends_only_the_connection,
        it_names_only_a_binary_that_is_there_and_roots,
        a_newer_container_without_the_hook_is_reported,
        crio_gets_an_entry_and_no_plugin,
        an_entry_that_was_installed_by_hand_stays,
        a_pods_entry_ends_with_the_pod,
    ],
    Storage: [it_replies_while_its_storage_is_dead],
}

const LEVEL: &str = "s0:c10,c20";

fn on_containerd(flags: &str) -> (Watcher, Engine) {
    fresh();
    put("/etc/containerd/config.toml", "");
    let listener = listen();
    let accepting = std::thread::spawn(move || Engine::containerd(&listener));
    (Watcher::start(&format!("--hook {flags}")), accepting.join().unwrap())
}

#[track_caller]
fn wait_for_state(watcher: &Watcher, state: &str) {
    let wanted = format!("hook=\"{state}\"");
    wait_until(&wanted, || watcher.series("node_info")[0].contains(&wanted));
}

fn it_waits_for_the_engine_and_returns_after_a_restart() {
    fresh();
    put("/etc/containerd/config.toml", "");
    let watcher = Watcher::start("--hook");
    for pod in ["before", "after"] {
        wait_for_state(&watcher, "not_in_force");
        assert_hook("not_in_force", "`disable = false`");
        let mut engine = Engine::containerd(&listen());
        let hook = engine.run("app").unwrap();
        assert_eq!(engine.call("SomeCallOfTheFuture", &field(1, "x")), b"");
        start_on_containerd(pod, |spec| spec["hooks"]["createRuntime"] = json!([hook]));
        wait_for_state(&watcher, "installed");
    }
    assert_eq!(watcher.stop(), Some(0));
    // The newest container has the hook, but the next will not.
    assert_hook("not_installed", "watch --hook");
    assert!(!fs::exists(IN_USR).unwrap());
}

fn the_added_hook_has_the_flags_and_labels() {
    let (watcher, mut engine) = on_containerd("--namespace shop --timeout 600 --interval 9");
    let hook = engine.run("app").unwrap();
    assert_eq!(command_of(&hook), [COPY, "hook", "--namespace", "shop", "--timeout", "600"]);
    assert_eq!(hook["timeout"], 615);
    wait_for_state(&watcher, "installed");
    assert_hook("installed", "through NRI, with --namespace shop");

    // containerd runs the hook when it starts the container, which may be after our end.
    watcher.stop();
    let pod = Pod::new("web", LEVEL);
    let volume = pod.volume("empty-dir/cache", "var_lib_t:s0");
    let state = node::state(pod.run(&[(&volume, "/cache")]));
    as_a_runtime(&hook, &state).exits(0);
    assert_all(&volume, A);
    run("uninstall --json").exits(0).has(&json!({ "removed": [COPY] }));
    without_writing(&["/run/selinux-relabel"], || as_a_runtime(&hook, &state)).exits(0);
}

fn it_also_repairs_unless_it_audits() {
    let (watcher, _engine) = on_containerd("--audit --interval 0.1");
    let pod = Pod::new("web", LEVEL);
    let volume = pod.volume("empty-dir/cache", "var_lib_t:s0");
    pod.run(&[(&volume, "/cache")]);
    wait_for_state(&watcher, "audit");
    watcher.wait_for_rounds(3);
    assert_all(&volume, WRONG);
    let _repairing = Watcher::start("--hook");
    wait_until("it is repaired", || label(&volume) == A);
}

fn a_claim_is_left_to_the_hook_at_first() {
    let (watcher, _engine) = on_containerd("--interval 0.1");
    tree("/srv/claim", 1, 1, WRONG);
    let pod = Pod::new("web", LEVEL);
    let cache = pod.volume("empty-dir/cache", "var_lib_t:s0");
    pod.run(&[(&pod.claim("/srv/claim"), "/data"), (&cache, "/cache")]);
    wait_until("the pod's own volume is repaired", || label(&cache) == A);
    watcher.wait_for_rounds(2);
    assert_all("/srv/claim", WRONG);
    wait_until("no hook has come, so the claim is too", || label("/srv/claim") == A);
}

fn the_hooks_flags_need_the_hook() {
    for flags in ["--timeout 5", "--label-ahead", "--audit", "--try-skip", "--allow-host-path /srv"]
    {
        helper(&format!("watch --repair {flags}")).exits(2).logs("--hook");
    }
}

fn no_container_gets_the_hook_twice() {
    let (watcher, mut engine) = on_containerd("");
    let from_a_base_spec = json!({ "path": "/opt/helper", "args": ["relabel-helper", "hook"] });
    let from_a_plugin = engine.run("first").unwrap();
    assert_eq!(engine.create("a", "1", Some(&from_a_base_spec)), None);
    assert_eq!(engine.create("b", "2", Some(&from_a_plugin)), None);
    let another = json!({ "path": "/bin/sh", "args": ["sh", "-c", "true"] });
    assert_eq!(engine.create("c", "3", Some(&another)), Some(from_a_plugin));

    wait_for_state(&watcher, "installed");
    let audits = json!({ "path": LASTING_BINARY, "args": ["relabel-helper", "hook", "--audit"] });
    start_on_containerd("web", |spec| spec["hooks"]["createRuntime"] = json!([audits]));
    assert_hook("installed", "newest container shows, with --audit");
    drop(engine);
    watcher.wait_for_log("no engine listens");
    wait_until("status tells of NRI", || checks("hook")[0].to_string().contains("disable = false"));
}

fn a_validator_fails_one_attempt_and_no_more() {
    let (watcher, mut engine) = on_containerd("");
    for removal in [Some(false), Some(true), None] {
        assert!(engine.create("app", "1", None).is_some());
        if let Some(is_old) = removal {
            engine.event(REMOVE, "1", is_old);
            assert_eq!(engine.run("other"), None);
        }
        assert_eq!([engine.run("app"), engine.run("later")], [None, None]);
        wait_for_state(&watcher, "not_in_force");
        assert_hook("not_in_force", "reject_oci_hook_adjustment");
        // Its configuration may have changed with the restart.
        drop(engine);
        engine = Engine::containerd(&listen());
        wait_for_state(&watcher, "installed");
    }
    watcher.wait_for_log("rejects containers");

    // A validator that comes later, as a plugin of its own.
    assert!(engine.run("fine").is_some());
    for name in ["one", "two"] {
        assert!(engine.create(name, name, None).is_some());
        engine.event(REMOVE, name, false);
    }
    assert_eq!(engine.run("three"), None);
}

fn a_container_that_fails_by_itself_does_not_end_the_hook() {
    let (_watcher, mut engine) = on_containerd("");
    for id in ["1", "2", "3", "4"] {
        assert_eq!(engine.create("doomed", id, None).is_some(), id == "1");
        engine.event(REMOVE, id, false);
    }
    // Kubelet removes a container's earlier run while the next is being created.
    for id in ["5", "6", "7"] {
        assert!(engine.create("app", id, None).is_some());
        engine.event(REMOVE, "earlier", true);
        engine.event(POST_CREATE, id, true);
        engine.event(REMOVE, id, true);
    }
}

fn a_bad_message_ends_only_the_connection() {
    let (watcher, mut engine) = on_containerd("");
    let listener = listen();
    let garbage = [field(2, "CreateContainer"), field(3, [0xff; 9])].concat();
    for (bytes, cause) in [
        ([1_u32, u32::MAX].map(u32::to_be_bytes).concat(), "over the limit of 4 MiB"),
        (frame(9, b"x"), "unknown channel 9"),
        (frame(1, &[0, 0x40, 0, 1, 0, 0, 0, 1, 1, 0]), "a message of 4194305 bytes"),
        (frame(1, &ttrpc(1, 1, &garbage)), "failed to decode"),
    ] {
        engine.stream.write_all(&bytes).unwrap();
        engine.assert_closed();
        watcher.wait_for_log(cause);
        engine = Engine::containerd(&listener);
        assert!(engine.run("app").is_some());
    }
}

fn it_names_only_a_binary_that_is_there_and_roots() {
    let (watcher, mut engine) = on_containerd("");
    let listener = listen();
    fs::remove_file(COPY).unwrap();
    assert_eq!(engine.create("a", "1", None), None);
    let mut engine = Engine::containerd(&listener);
    assert!(engine.run("b").is_some() && fs::read(COPY).unwrap() == fs::read(BINARY).unwrap());
    wait_for_state(&watcher, "installed");

    fs::set_permissions("/usr/local/libexec", Permissions::from_mode(0o777)).unwrap();
    assert_eq!(engine.create("c", "3", None), None);
    wait_for_state(&watcher, "not_in_force");
    assert_hook("not_in_force", "another user owns or can write to /usr/local/libexec");
    watcher.stop();

    let accepting = std::thread::spawn(move || Engine::containerd(&listener));
    let _in_a_safe_place = Watcher::of(Command::new(LASTING_BINARY), "--hook");
    assert_eq!(command_of(&accepting.join().unwrap().run("d").unwrap())[0], LASTING_BINARY);
}

fn a_newer_container_without_the_hook_is_reported() {
    let (watcher, _engine) = on_containerd("");
    wait_for_state(&watcher, "installed");
    let backdate =
        |path| File::open(path)?.set_modified(SystemTime::now() - Duration::from_secs(9));
    backdate("/run/selinux-relabel/hooking-v1.json").unwrap();
    start_on_containerd("web", |_| ());
    assert_hook("not_in_force", "created without it");
    watcher.stop();

    put("/var/run/crio/crio.sock", "");
    run("install").exits(0);
    assert_hook("installed", IN_USR);
    backdate(IN_USR).unwrap();
    assert_hook("not_in_force", "created without it");
}

fn crio_gets_an_entry_and_no_plugin() {
    fresh();
    let watcher = Watcher::start("--hook --label-ahead --interval 0.1");
    Engine::greet(&listen(), "cri-o").assert_closed();
    for _ in 0..2 {
        wait_until("the entry is written", || fs::exists(IN_USR).unwrap());
        assert_eq!(command_of(&read_json(IN_USR)["hook"]), [COPY, "hook", "--label-ahead"]);
        fs::remove_file(IN_USR).unwrap();
    }
    watcher.stop();

    // The next start replaces the flags, and the entry outlasts it, as over a reboot.
    crio_reads(&[IN_ETC]);
    for flags in ["--verify", "--strict"] {
        Watcher::start(&format!("--hook {flags}")).stop();
        assert_hook("installed", &format!("{IN_ETC}, with {flags}"));
    }
}

fn an_entry_that_was_installed_by_hand_stays() {
    fresh();
    crio_reads(&[IN_USR]);
    run("install --audit").exits(0);
    let watcher = without_writing(&["/usr/share"], || Watcher::start("--hook"));
    wait_for_state(&watcher, "audit");
    // Mending it with other flags would end the audit.
    fs::remove_file(LASTING_BINARY).unwrap();
    without_writing(&["/usr/share"], || Watcher::start("--hook"));
}

/// Starts `watch --hook` in a container of the pod `uid`, beneath a shell that stands for conmon.
fn in_the_pod(uid: &str, flags: &str) -> Watcher {
    let log = format!("/var/lib/kubelet/pods/{uid}/containers/watch/1f");
    put(&log, "");
    let container = format!(
        "mount -n -t tmpfs none /dev; touch /dev/termination-log
         mount -n --bind {log} /dev/termination-log
         PATH=/mnt/bin exec {BINARY} --on-node \"$@\""
    );
    let conmon =
        "PATH=/usr/bin:/bin setpriv --pdeathsig KILL unshare -m sh -ec \"$0\" sh \"$@\"; exit $?";
    let mut command = Command::new("/bin/sh");
    command.args(["-c", conmon, &container]);
    Watcher::of(command, &format!("--hook {flags}"))
}

fn a_pods_entry_ends_with_the_pod() {
    fresh();
    crio_reads(&[IN_USR]);
    program("crio", "echo 'crio version 1.34.11'; echo '[crio.runtime.runtimes.crun]'");
    run("install --audit").exits(0);
    let files = || [DROP_IN, UNIT].map(|path| fs::exists(path).unwrap());
    for (uid, flags) in [("first", "--try-skip"), ("second", "")] {
        let watcher = in_the_pod(uid, flags);
        let address = watcher.address;
        assert_eq!(files(), [uid == "first"; 2]);
        drop(watcher);
        wait_until("it has ended", || std::net::TcpStream::connect(address).is_err());
    }

    let (hook, pod) = (&read_json(IN_USR)["hook"], Pod::new("web", LEVEL));
    let volume = pod.volume("empty-dir/cache", "var_lib_t:s0");
    let state = node::state(pod.run(&[(&volume, "/cache")]));
    as_a_runtime(hook, &state).exits(0);
    assert_all(&volume, A);

    set_labels(&volume, WRONG);
    fs::remove_dir_all("/var/lib/kubelet/pods/second").unwrap();
    without_writing(&[&volume], || as_a_runtime(hook, &state)).exits(0);
    assert_hook("not_installed", "run `relabel-helper install`");
    run("uninstall --json").has(&json!({ "removed": [IN_USR, COPY] }));
}

fn it_replies_while_its_storage_is_dead() {
    let (watcher, mut engine) = on_containerd("--interval 0.1");
    tree("/mnt/stored", 1, 1, WRONG);
    let server = Server::mount("/mnt/stored", "/srv/v", Latency::default());
    let pod = Pod::new("web", LEVEL);
    pod.run(&[(&pod.claim("/srv/v"), "/data")]);
    server.state.is_hung.store(true, Relaxed);
    watcher.wait_for(&["web pv not_answering"]);
    assert!(engine.run("app").is_some());
}
