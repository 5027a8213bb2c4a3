//! `install`, `uninstall` and `status` where the engine is containerd.

use std::fs;

use serde_json::{Value, json};

use crate::support::host::*;
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [
        the_engine_that_runs_pods_gets_the_advice,
        a_base_spec_is_seen_in_the_newest_container,
        a_watch_that_repairs_stands_in_for_the_hook,
        an_engine_that_gives_no_labels_is_reported_in_every_set_up,
    ],
}

const CONFIG: &str = "/etc/containerd/config.toml";

fn the_engine_that_runs_pods_gets_the_advice() {
    fresh();
    let (for_containerd, for_others) = ("watch --hook", "run `relabel-helper install`");
    for sign in ["/var/lib/rancher/k3s/agent", "/var/lib/rancher/rke2/agent", CONFIG] {
        put(sign, "");
        assert_hook("not_installed", for_containerd);
        without_writing(&["/etc", "/usr/share"], || run("install")).exits(2).logs(for_containerd);
        fs::remove_file(sign).unwrap();
    }
    put(CONFIG, "not even [TOML");
    assert_eq!(checks("try_skip")[0]["next_step"], Value::Null);
    run("install --print").exits(0);
    program("podman", "");
    fs::create_dir("/var/lib/kubelet").unwrap();
    assert_hook("not_installed", for_others);

    crio_reads(&[IN_USR]);
    start_on_containerd("web", |_| ());
    run("install").exits(0).logs(for_containerd).never_says("CRI-O");
    assert_hook("not_installed", for_containerd);
    run("uninstall").exits(0);
    put("/var/run/crio/crio.sock", "");
    assert_hook("not_installed", for_others);
}

/// The hook is as release 0.3.0 had its users write it.
fn a_base_spec_is_seen_in_the_newest_container() {
    fresh();
    sh(&format!("install -D $HELPER {COPY}")).exits(0);
    let hook = json!({ "path": COPY, "args": ["relabel-helper", "hook", "--timeout", "600"], "timeout": 615 });
    put(CONFIG, "");
    without_writing(&["/usr/local"], || run("uninstall")).exits(0);
    start_on_containerd("old", |_| ());
    start_on_containerd("new", |spec| spec["hooks"]["createRuntime"] = json!([hook]));
    assert_hook("installed", "with --timeout 600");
    // Without its binary, that base spec would fail every container.
    without_writing(&["/usr/local"], || run("uninstall")).exits(0).logs("base spec");
    run("uninstall --binary /srv/another").exits(0).never_says("base spec");

    fs::remove_file(COPY).unwrap();
    assert_hook("broken", "is missing");
    start_on_containerd("newest", |_| ());
    assert_hook("not_installed", "watch --hook");
}

fn a_watch_that_repairs_stands_in_for_the_hook() {
    fresh();
    put(CONFIG, "");
    let _others = (Watcher::start(""), Watcher::start("--repair --namespace canary"));
    assert_hook("not_installed", "watch --hook");
    let (first, second) = (Watcher::start("--repair"), Watcher::start("--repair"));
    assert_eq!(first.series(r#"node_problem{check="hook"}"#), [" 0"]);
    assert!(
        first.series("node_info")[0].contains(r#"hook="watch_repairs",try_skip="off",repair="on""#)
    );
    first.stop();
    run("status").says("ok       hook         not needed").never_says("to try the hook");
    drop(second);
    wait_until("the killed one is missed", || checks("hook")[0]["state"] == "not_installed");
}

fn an_engine_that_gives_no_labels_is_reported_in_every_set_up() {
    fresh();
    let unlabelled = |masked: Value| {
        move |spec: &mut Value| {
            spec["process"]["selinuxLabel"] = Value::Null;
            spec["linux"] = json!({ "maskedPaths": masked });
        }
    };
    start_on_containerd("confined", |_| ());
    start_on_containerd("privileged", unlabelled(json!([])));
    assert_eq!(checks("labels").len(), 0);

    start_on_containerd("plain", unlabelled(json!(["/proc/kcore"])));
    start_on_containerd("privileged-too", unlabelled(json!([])));
    for flags in ["", "--repair", "--hook"] {
        assert_eq!(Watcher::start(flags).series(r#"node_problem{check="labels"}"#), [" 1"]);
    }
    run("status").exits(1).says("enable_selinux = true").says("selinux: true");
    start_on_containerd("later", |_| ());
    assert_eq!(checks("labels").len(), 0);
}
