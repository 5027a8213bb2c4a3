//! `install`, `uninstall` and `status` where the engine is containerd.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::host::*;
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [
        the_engine_that_runs_pods_gets_the_advice,
        status_follows_the_base_spec,
        a_watch_that_repairs_stands_in_for_the_hook,
        the_old_instructions_limit_is_noticed,
        k3s_and_rke2_get_their_own_steps,
        the_running_containerds_file_is_the_one_that_counts,
    ],
}

const CONFIG: &str = "/etc/containerd/config.toml";
const SPEC: &str = "/etc/containerd/spec.json";
const STORE: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
const VERSION_2: &str = "io.containerd.grpc.v1.cri";
const VERSION_3: &str = "io.containerd.cri.v1.runtime";

fn config(version: u8, plugin: &str) -> String {
    format!(
        "version = {version}
         [plugins.'{plugin}']
         enable_selinux = true
         containerd.runtimes.runc.base_runtime_spec = '{SPEC}'\n"
    )
}

fn snippet() -> Value {
    run("install --containerd").exits(0).json()
}

fn container(id: &str, kind: &str, mut spec: Value) {
    spec["annotations"] = json!({ "io.kubernetes.cri.container-type": kind });
    put(format!("{STORE}/{id}/config.json"), &spec.to_string());
}

fn the_engine_that_runs_pods_gets_the_advice() {
    fresh();
    let (for_containerd, for_others) = ("install --containerd", "run `relabel-helper install`");
    put(CONFIG, "");
    assert_hook("not_installed", for_containerd);
    assert_eq!(checks("try_skip")[0]["next_step"], Value::Null);
    program("podman", "");
    assert_hook("not_installed", for_others);
    crio_reads(&[IN_USR]);
    container("1", "container", json!({}));
    assert_hook("not_installed", for_containerd);

    run("install").exits(0).logs("containerd, which reads no hooks.d").never_says("CRI-O");
    assert_hook("not_read", for_containerd);
    // As a plugin that reads hooks.d would make it.
    container("2", "container", snippet());
    assert_hook("installed", IN_USR);

    run("uninstall").exits(0);
    fs::create_dir_all("/var/run/crio").unwrap();
    file("/var/run/crio/crio.sock");
    assert_hook("not_installed", for_others);
}

fn status_follows_the_base_spec() {
    fresh();
    let whole = run("install --containerd --copy-to /srv/helper").exits(0).json();
    assert!(!fs::exists(IN_USR).unwrap());
    put(SPEC, &whole.to_string());
    let other_default = config(3, VERSION_3) + "containerd.default_runtime_name = 'crun'";
    for (text, state, detail) in [
        (config(1, "cri"), "installed", SPEC),
        (config(3, VERSION_2), "not_installed", "runtime runc"),
        (other_default, "not_installed", "runtime crun"),
        (config(3, VERSION_3).replace("true", "false"), "broken", "enable_selinux = true"),
        (config(3, VERSION_3).replace("spec.json", "gone"), "broken", "No such file"),
        ("[".into(), "unknown", "containerd's configuration"),
        (config(2, VERSION_2), "installed", SPEC),
    ] {
        put(CONFIG, &text);
        assert_hook(state, detail);
    }

    container("1", "container", json!({}));
    assert_hook("installed", "restart containerd and start a pod");
    container("2", "container", whole.clone());
    container("3", "sandbox", json!({}));
    assert_eq!(checks("hook")[0]["next_step"], Value::Null);

    let uninstall = |binary| without_writing(&["/etc"], || run(&format!("uninstall {binary}")));
    uninstall("--binary /srv/helper").exits(0).logs("still has the hook");
    uninstall("--binary /srv/another").exits(0).never_says("still has");
    fs::remove_file("/srv/helper").unwrap();
    assert_hook("broken", "put the binary back");
    put(SPEC, &snippet().to_string().replace("createRuntime", "createContainer"));
    assert_hook("broken", "exactly one stage");
    put(SPEC, r#"{"hooks":{"createRuntime":[{"path":"/bin/true"}]}}"#);
    assert_hook("not_installed", CONFIG);
}

fn a_watch_that_repairs_stands_in_for_the_hook() {
    fresh();
    put(CONFIG, "");
    let _others = (Watcher::start(""), Watcher::start("--repair --namespace canary"));
    assert_hook("not_installed", "watch --repair");
    let (first, second) = (Watcher::start("--repair"), Watcher::start("--repair"));
    assert_eq!(first.series(r#"node_problem{check="hook"}"#), [" 0"]);
    assert!(
        first.series("node_info")[0].contains(r#"hook="watch_repairs",try_skip="off",repair="on""#)
    );
    first.stop();
    run("install").exits(0);
    run("status").says("ok       hook         not needed").never_says("to try the hook");

    // It does not make up for a hook that keeps containers from starting.
    put(CONFIG, &config(2, VERSION_2));
    assert_hook("broken", SPEC);
    put(CONFIG, "");
    drop(second);
    wait_until("the killed one is missed", || checks("hook")[0]["state"] == "not_read");
}

fn the_old_instructions_limit_is_noticed() {
    fresh();
    run("install --containerd").logs("delete process.rlimits");
    put(CONFIG, &config(2, VERSION_2));
    let mut spec = snippet();
    for (limit, alarms) in [(65536, 0), (1024, 1)] {
        let limit = json!({ "type": "RLIMIT_NOFILE", "hard": limit, "soft": 1024 });
        spec["process"] = json!({ "rlimits": [limit] });
        put(SPEC, &spec.to_string());
        assert_eq!(checks("base_spec").len(), alarms);
    }
    run("status").says(&format!("PROBLEM  base spec    {SPEC} limits every container to 1,024"));
}

fn k3s_and_rke2_get_their_own_steps() {
    fresh();
    put(CONFIG, "disabled_plugins = ['cri']");
    put(SPEC, &snippet().to_string());
    for (name, ctr) in [("k3s", "`k3s ctr oci spec`"), ("rke2", "rke2/bin/ctr oci spec`")] {
        let directory = format!("/var/lib/rancher/{name}/agent/etc/containerd");
        let imports = format!("imports = ['{directory}/config-v3.toml.d/*.toml', 'config.toml']");
        put(format!("{directory}/config.toml"), &imports);
        assert_hook("not_installed", &directory);
        run("install --containerd").logs(ctr).logs(&format!("{directory}/config-v3.toml.d"));

        let drop_in = format!("{directory}/config-v3.toml.d/hook.toml");
        put(&drop_in, &config(3, VERSION_3).replace("enable_selinux = true", ""));
        assert_hook("broken", &format!("/etc/rancher/{name}/config.yaml"));
        put(&drop_in, &config(3, VERSION_3));
        assert_hook("installed", SPEC);
    }
}

fn the_running_containerds_file_is_the_one_that_counts() {
    fresh();
    put(CONFIG, "");
    put(SPEC, &snippet().to_string());
    put("/mnt/own.toml", &config(2, VERSION_2));
    program("containerd", "read -r line");
    let mut command = Command::new("/mnt/bin/containerd");
    let mut running = command.args(["--config", "own.toml"]).stdin(Stdio::piped()).spawn().unwrap();
    wait_until("it is seen", || checks("hook")[0]["state"] == "installed");
    drop(running.stdin.take());
    running.wait().unwrap();
    assert_hook("not_installed", CONFIG);
}
