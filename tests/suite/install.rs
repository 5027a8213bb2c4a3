//! `install`, `uninstall` and `status`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::host::{IN_USR, LASTING_BINARY, read_json, run};
use crate::support::node::{Node, state};
use crate::support::*;

tests! {
    Mounts: [
        containers_start_after_the_binary_is_deleted,
        the_entry_runs_this_binary_with_the_given_flags,
        the_default_directory_is_one_that_crio_reads,
        a_failed_install_leaves_no_file,
        status_finds_what_keeps_the_hook_from_running,
        status_tells_of_the_last_run,
        a_package_removes_only_its_own_entry,
        a_change_of_flags_is_shown,
        the_command_that_mends_an_entry_keeps_its_flags,
        a_binary_that_a_reboot_takes_is_refused,
        a_binary_that_others_can_write_is_refused,
    ],
    Root: [a_binary_of_another_user_or_group_is_refused],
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
    host::fresh();
    run("install --hooks-dir hooks --strict --timeout 30 --allow-host-path data").exits(0);
    let mut entry = read_json("/mnt/hooks/relabel-helper.json");
    let hook = entry.as_object_mut().unwrap().remove("hook").unwrap();
    let flags = "hook --strict --timeout 30 --allow-host-path /mnt/data";
    assert_eq!(host::command_of(&hook).join(" "), format!("{LASTING_BINARY} {flags}"));
    assert_eq!(hook["timeout"], 45);
    assert_eq!(
        entry,
        json!({ "version": "1.0.0", "when": { "always": true }, "stages": ["prestart"] })
    );
    assert_eq!(entries("/mnt/hooks").len(), 2);
    host::as_a_runtime(&hook, &state(node.bundle("coredns.coredns"))).exits(0).logs("5 changed");

    helper("uninstall --hooks-dir hooks").exits(0).says("removed");
    helper("uninstall --hooks-dir hooks").exits(0).says("was not installed");
}

fn the_default_directory_is_one_that_crio_reads() {
    host::fresh();
    run("install").exits(0).says(IN_USR);
    configure("crio.conf", r#"["/mnt/overridden"]"#);
    configure("crio.conf.d/10-hooks.conf", "[\n  '/etc/hooks', # kept\n  '/run/hooks',\n]");
    assert_eq!(status_of("hook")["state"], "not_read");
    run("install").exits(0).says("/etc/hooks/relabel-helper.json");
    assert_eq!(status_of("hook")["state"], "installed");
    assert_eq!(
        helper("uninstall --json").json()["removed"],
        json!(["/etc/hooks/relabel-helper.json", IN_USR])
    );

    configure("crio.conf", "[");
    run("install").exits(2).logs("/etc/crio/crio.conf");
}

fn a_failed_install_leaves_no_file() {
    host::fresh();
    mounts::filesystem("tmpfs", "/mnt/hooks", "size=4k");
    file("/mnt/hooks/filler");
    run("install --hooks-dir /mnt/hooks").exits(4).logs("No space left");
    assert_eq!(entries("/mnt/hooks").len(), 2);
}

fn status_finds_what_keeps_the_hook_from_running() {
    host::fresh();
    run("status").exits(1).says("not installed").says("next: run `relabel-helper install`");
    for (pointer, value, cause) in [
        ("/hook/path", json!("/missing"), "is missing"),
        ("/hook/args", json!(["hook"]), "program's name"),
        ("/stages", json!(["createContainer"]), "exactly one stage"),
        ("/stages", json!(["precreate"]), "unknown stage"),
        ("/when/always", json!("true"), "expected a boolean"),
        ("/when", json!({}), "matches no container"),
    ] {
        run("install").exits(0);
        let mut entry = read_json(IN_USR);
        *entry.pointer_mut(pointer).unwrap() = value;
        fs::write(IN_USR, entry.to_string()).unwrap();
        helper("status").exits(1).says(cause);
    }
    run("install").exits(0);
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
    run("install").exits(0);
    helper("uninstall --binary /usr/bin/relabel-helper").exits(0).says("was not installed");
    helper(&format!("uninstall --binary {LASTING_BINARY}")).exits(0).says(IN_USR);
}

fn a_change_of_flags_is_shown() {
    host::fresh();
    let change =
        |flags| run(&format!("install --json {flags}")).exits(0).json()["changed_flags"].take();
    run("install --audit").exits(0).never_says("flags");
    assert_eq!(change("--audit"), Value::Null);
    run("install --print").exits(0).logs("flags would change from --audit to none");
    let expected = json!({ "old": ["--audit"], "new": ["--strict"] });
    assert_eq!(change("--strict --print"), expected);
    assert_eq!(change("--strict"), expected);
    run("install").exits(0).says("flags changed from --strict to none");

    run("install --allow-host-path /\x1b\u{9b}")
        .exits(0)
        .says(r"from none to --allow-host-path $'/\033");
    for line in ["install --print", "install --print --json", "install"] {
        run(line).exits(0).never_says("\x1b").never_says("\u{9b}");
    }
}

fn the_command_that_mends_an_entry_keeps_its_flags() {
    host::fresh();
    run("install --copy-to /srv/helper --audit --namespace a-*").exits(0);
    fs::remove_file("/srv/helper").unwrap();
    let step = status_of("hook")["next_step"].take();
    let command = step.as_str().unwrap().split('`').nth(1).unwrap();
    sh(&format!("/usr/share/{command}")).exits(0);
    host::assert_hook("installed", "with --audit --namespace 'a-*'");
}

/// Tries every way to make the binary in `directory` the hook's.
#[track_caller]
fn assert_refused(directory: &str, cause: &str) {
    assert_binary_refused(&format!("{directory}/helper"), cause);
    for flags in ["helper", "new/helper"] {
        let install = || run(&format!("install --copy-to {directory}/{flags}"));
        without_writing(&["/usr/share"], install).exits(2).logs(cause);
    }
    sh(&format!("cmp /bin/true {directory}/helper; test ! -e {directory}/new")).exits(0);
}

#[track_caller]
fn assert_binary_refused(path: &str, cause: &str) {
    let install = || run(&format!("install --binary {path}"));
    without_writing(&["/usr/share"], install).exits(2).logs(cause).logs("--copy-to");
    run(&format!("install --binary {path} --print")).exits(0).logs(cause);
}

#[track_caller]
fn assert_accepted(directory: &str) {
    run(&format!("install --binary {directory}/helper")).exits(0);
    sh(&format!("umask 0; $HELPER install --copy-to {directory}/new/helper")).exits(0);
}

fn programs_in(directories: &str) {
    sh(&format!(
        "umask 022; for each in {directories}; do install -D /bin/true $each/helper; done"
    ))
    .exits(0);
}

fn a_binary_that_a_reboot_takes_is_refused() {
    host::fresh();
    without_writing(&["/usr/share"], || helper("install"))
        .exits(2)
        .logs("reboot")
        .logs("--copy-to");

    for directory in ["/tmp", "/var/tmp", "/dev/shm", "/usr/local", "/opt"] {
        mounts::filesystem("tmpfs", directory, "");
    }
    mounts::filesystem("ramfs", "/mnt/ram", "mode=755");
    let fleeting = "/run/bin /tmp /var/tmp /dev/shm /mnt/bin /mnt/ram";
    programs_in(&format!("{fleeting} /usr/local /opt"));
    sh("ln -s ../run/bin /srv/to-run; ln -s /opt /run/to-opt; ln -s /run/to-opt /srv/through-run
        ln -s /tmp/helper /srv/link; ln -s ../opt /srv/to-opt; ln -s loop /srv/loop")
    .exits(0);
    for directory in fleeting.split(' ').chain(["/srv/to-run", "/srv/through-run"]) {
        assert_refused(directory, "reboot");
    }
    assert_binary_refused("/srv/link", "reboot");
    run("install --copy-to /srv/new/../../run/helper").exits(2).logs("reboot");
    run("install --binary /srv/loop").exits(2).logs("does not exist");

    // These are in memory too, as on a diskless node.
    assert_accepted("/usr/local");
    assert_accepted("/srv/to-opt");
}

fn a_binary_that_others_can_write_is_refused() {
    host::fresh();
    programs_in("/srv/open/bin /srv/safe");
    sh("chmod 777 /srv/open; ln -s /srv/safe /srv/open/link; ln -s open/bin /srv/to-open").exits(0);
    for directory in ["/srv/open/bin", "/srv/open/link", "/srv/to-open"] {
        assert_refused(directory, "can write to /srv/open,");
    }
    for mode in ["1777", "775"] {
        sh(&format!("chmod {mode} /srv/open")).exits(0);
        assert_accepted("/srv/open/bin");
    }
    sh("chmod 1757 /srv/safe/helper").exits(0);
    assert_binary_refused("/srv/safe/helper", "can write to /srv/safe/helper,");
}

fn a_binary_of_another_user_or_group_is_refused() {
    host::fresh();
    mounts::tmpfs("/usr/local");
    programs_in("/srv/user/bin /srv/sticky /srv/staff /srv/acl /usr/local/group /usr/local/staff");
    sh("chown 1234 /srv/user /srv/sticky/helper; chmod 1777 /srv/sticky
        chgrp 50 /srv/staff /usr/local/staff; chgrp 1234 /usr/local/group
        chmod 2775 /srv/staff /usr/local/staff /usr/local/group")
    .exits(0);
    // As `setfacl -m u:1234:rwx` writes it: a version, and then each tag, permissions and id.
    let rules = [(1_u32, 7, 0), (2, 7, 1234), (4, 5, 0), (16, 7, 0), (32, 5, 0)];
    let acl =
        [2].into_iter().chain(rules.into_iter().flat_map(|(tag, may, id)| [tag | may << 16, id]));
    let acl: Vec<_> = acl.flat_map(u32::to_le_bytes).collect();
    xattr::set("/srv/acl", "system.posix_acl_access", &acl).unwrap();
    for directory in ["/srv/user/bin", "/srv/staff", "/srv/acl", "/usr/local/group"] {
        assert_refused(directory, "another user");
    }
    assert_accepted("/usr/local/staff");
    assert_binary_refused("/srv/sticky/helper", "another user");
    run("install --copy-to /srv/sticky/helper").exits(0);
}

fn containers_start_after_the_binary_is_deleted() {
    host::fresh();
    let binary = "/srv/it's $(odd)";
    let install = ["install", "--strict", "--copy-to", binary];
    Ran::from(Command::new(LASTING_BINARY).args(install).output().unwrap()).exits(0);
    let hook = read_json(IN_USR)["hook"].take();
    host::as_a_runtime(&hook, "no state").exits(2);

    fs::remove_file(binary).unwrap();
    // More than a pipe holds, as a pod's annotations can be.
    host::as_a_runtime(&hook, &"x".repeat(100_000)).exits(0);
    host::assert_hook("broken", "is missing");
}
