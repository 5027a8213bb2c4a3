//! `install`, `uninstall` and `status`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::command::{BINARY, with_input};
use crate::support::host::{IN_USR, read_json};
use crate::support::node::{Node, state};
use crate::support::*;

tests! {
    Mounts: [
        the_entry_runs_this_binary_with_the_given_flags,
        the_default_directory_is_one_that_crio_reads,
        a_failed_install_leaves_no_file,
        containerd_gets_a_snippet_and_no_file,
        status_finds_what_keeps_the_hook_from_running,
        status_tells_of_the_last_run,
        a_package_removes_only_its_own_entry,
    ],
}

fn configure(file_name: &str, hooks_dir: &str) {
    fs::create_dir_all("/etc/crio/crio.conf.d").unwrap();
    fs::write(
        Path::new("/etc/crio").join(file_name),
        format!("[crio.runtime]\nhooks_dir = {hooks_dir}\n"),
    )
    .unwrap();
}

fn status_of(name: &str) -> Value {
    let checks = helper("status --json").json()["checks"].take();
    checks.as_array().unwrap().iter().find(|check| check["name"] == name).unwrap().clone()
}

fn the_entry_runs_this_binary_with_the_given_flags() {
    let node = Node::replay();
    helper("install --hooks-dir hooks --strict --timeout 30 --allow-host-path data").exits(0);
    let args =
        ["relabel-helper", "hook", "--strict", "--timeout", "30", "--allow-host-path", "/mnt/data"];
    let hook = json!({ "path": BINARY, "args": args, "timeout": 45 });
    let entry = json!({ "version": "1.0.0", "hook": hook, "when": { "always": true }, "stages": ["prestart"] });
    assert_eq!(read_json("/mnt/hooks/relabel-helper.json"), entry);
    assert_eq!(entries("/mnt/hooks").len(), 2);
    with_input(&args[1..].join(" "), state(node.bundle("coredns.coredns")))
        .exits(0)
        .logs("5 changed");

    helper("uninstall --hooks-dir hooks").exits(0).says("removed");
    helper("uninstall --hooks-dir hooks").exits(0).says("was not installed");
}

fn the_default_directory_is_one_that_crio_reads() {
    host::fresh();
    helper("install").exits(0).says(IN_USR);
    configure("crio.conf", r#"["/mnt/overridden"]"#);
    configure("crio.conf.d/10-hooks.conf", "[\n  '/etc/hooks', # kept\n  '/run/hooks',\n]");
    assert_eq!(status_of("hook")["state"], "not_read");
    helper("install").exits(0).says("/etc/hooks/relabel-helper.json");
    assert_eq!(status_of("hook")["state"], "installed");
    assert_eq!(
        helper("uninstall --json").json()["removed"],
        json!(["/etc/hooks/relabel-helper.json", IN_USR])
    );

    configure("crio.conf", "[");
    helper("install").exits(2).logs("/etc/crio/crio.conf");
}

fn a_failed_install_leaves_no_file() {
    mounts::filesystem("tmpfs", "/mnt/hooks", "size=4k");
    file("/mnt/hooks/filler");
    helper("install --hooks-dir /mnt/hooks").exits(4).logs("No space left");
    assert_eq!(entries("/mnt/hooks").len(), 2);
}

fn containerd_gets_a_snippet_and_no_file() {
    host::fresh();
    let ran = helper("install --containerd --verify");
    let hook = &ran.exits(0).logs("base_runtime_spec").json()["hooks"]["createRuntime"][0];
    assert_eq!(hook["args"], json!(["relabel-helper", "hook", "--verify"]));
    assert!(!Path::new(IN_USR).exists());
}

fn status_finds_what_keeps_the_hook_from_running() {
    host::fresh();
    helper("status").exits(1).says("not installed").says("next: run `relabel-helper install`");
    for (pointer, value, cause) in [
        ("/hook/path", json!("/missing"), "is missing"),
        ("/hook/args", json!(["hook"]), "program's name"),
        ("/stages", json!(["createContainer"]), "exactly one stage"),
        ("/stages", json!(["precreate"]), "unknown stage"),
        ("/when/always", json!("true"), "expected a boolean"),
        ("/when", json!({}), "matches no container"),
    ] {
        helper("install").exits(0);
        let mut entry = read_json(IN_USR);
        *entry.pointer_mut(pointer).unwrap() = value;
        fs::write(IN_USR, entry.to_string()).unwrap();
        helper("status").exits(1).says(cause);
    }
    helper("install").exits(0);
    fs::write(IN_USR.replace("relabel-helper", "other"), "{").unwrap();
    assert_eq!(
        (status_of("hook")["ok"].take(), status_of("other_hook")["ok"].take()),
        (json!(true), json!(false))
    );
}

fn status_tells_of_the_last_run() {
    let node = Node::replay();
    assert_eq!(status_of("last_run")["state"], "never");
    node.hook("two-levels.a", "").exits(0);
    assert_eq!(status_of("last_run")["state"], "ok");
    node.hook("two-levels.b", "").exits(0);
    helper("status").exits(1).says("for default/two-levels, exit 0; cfg: conflict");
}

fn a_package_removes_only_its_own_entry() {
    host::fresh();
    helper("install").exits(0);
    helper("uninstall --binary /usr/bin/relabel-helper").exits(0).says("was not installed");
    helper(&format!("uninstall --binary {BINARY}")).exits(0).says(IN_USR);
}
