//! Which hooks directory `install` takes, what it prints, and which files there alarm `status`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::json;

use crate::support::host::*;
use crate::support::*;

tests! {
    Mounts: [
        a_read_only_or_fleeting_directory_is_passed_over,
        without_a_fit_directory_the_way_out_is_named,
        an_entry_that_would_hide_the_new_one_goes_or_stops_it,
        podmans_files_are_merged_as_podman_does,
        podman_6_has_other_drop_ins,
        a_host_with_only_podman_needs_no_hook,
        beside_crio_podman_is_served_or_named,
        printing_shows_what_installing_writes,
        the_named_binary_must_be_one_that_runs,
        only_a_file_that_the_engine_refuses_is_an_alarm,
    ],
}

const PODMAN: &str = "/etc/containers/containers.conf";
const TOUCHED: [&str; 3] = ["/etc", "/usr/share", "/srv"];

fn podman_reads(file: &str, list: &str) {
    put(file, &format!("[engine]\nhooks_dir = {list}"));
}

#[track_caller]
fn installs_in(entry: &str) -> Ran {
    let ran = run("install --json");
    assert_eq!(ran.exits(0).json()["installed"], entry);
    assert_hook("installed", entry);
    assert_eq!(run("uninstall --json").exits(0).json()["removed"], json!([entry]));
    ran
}

fn a_read_only_or_fleeting_directory_is_passed_over() {
    fresh();
    symlink("/run", "/etc/volatile").unwrap();
    file("/etc/plain");
    let unfit = ["/etc/volatile/hooks/x", "/etc/plain/x", "relative/x"];
    crio_reads(&[&[IN_ETC, IN_RUN, IN_USR], &unfit[..]].concat());
    installs_in(IN_USR);
    mounts::make_read_only("/usr/share");
    installs_in(IN_ETC).logs("restart CRI-O");
    installs_in(IN_ETC).never_says("note");

    crio_reads(&[IN_RUN]);
    installs_in(IN_RUN).logs("a reboot empties").logs("/etc/containers/oci/hooks.d");
}

fn without_a_fit_directory_the_way_out_is_named() {
    fresh();
    mounts::make_read_only("/usr/share");
    let flag = "install --hooks-dir /etc/containers/oci/hooks.d";
    without_writing(&TOUCHED, || run("install")).exits(4).logs("Read-only").logs(flag);
    assert_hook("not_installed", flag);

    crio_reads(&[IN_RUN, IN_USR]);
    let ran = without_writing(&TOUCHED, || run("install"));
    let setting = ran.exits(4).logs("[crio.runtime]").stderr.split('`').nth(1).unwrap();
    run(flag).exits(0).logs("CRI-O's hooks_dir does not name").logs(setting);
    put("/etc/crio/crio.conf.d/99-hooks.conf", &format!("[crio.runtime]\n{setting}"));
    installs_in(IN_ETC);

    run("install --hooks-dir /usr/share/hooks").exits(4).logs("Read-only").logs("leave out");
    put("/etc/crio/crio.conf.d/99-hooks.conf", "crio.runtime.hooks_dir = []");
    run("install").exits(2).logs("names no absolute path").logs(flag);
}

fn an_entry_that_would_hide_the_new_one_goes_or_stops_it() {
    fresh();
    symlink("containers/oci/hooks.d", "/etc/alias").unwrap();
    crio_reads(&[IN_USR, IN_ETC, IN_RUN, "/etc/alias/x"]);
    put(IN_RUN, "{}");
    put(IN_ETC, "{}");
    let ran = run("install --json --hooks-dir /usr/share/containers/oci/hooks.d");
    assert_eq!(ran.exits(0).json()["removed"], json!([IN_ETC, IN_RUN]));
    run("install --json --hooks-dir /etc/containers/oci/hooks.d")
        .exits(0)
        .has(&json!({ "removed": [] }));
    assert_hook("installed", &format!("which hides {IN_USR}"));

    crio_reads(&[IN_ETC, IN_USR]);
    mounts::make_read_only("/usr/share");
    without_writing(&TOUCHED, || run("install")).exits(2).logs(IN_USR).logs("would hide");
}

fn podmans_files_are_merged_as_podman_does() {
    fresh();
    run("install --json").exits(0).has(&json!({ "installed": IN_USR }));
    podman_reads("/usr/share/containers/containers.conf", "['/srv/vendor']");
    assert_hook("not_read", "Podman looks in /srv/vendor");
    fs::remove_file(IN_USR).unwrap();
    podman_reads(PODMAN, "['/etc/containers/oci/hooks.d']");
    installs_in(IN_ETC).never_says("CRI-O");

    podman_reads(&format!("{PODMAN}.d/10.conf"), "['/srv/ten', {append = true}]");
    podman_reads(&format!("{PODMAN}.d/20.conf"), "['/run/twenty']");
    podman_reads(&format!("{PODMAN}.d/30.conf.rpmsave"), "['/srv/unread']");
    podman_reads(&format!("{PODMAN}.d/40.conf/nested.conf"), "['/srv/unread']");
    fs::create_dir("/var/lib/kubelet").unwrap();
    assert_hook("not_installed", "in /etc/containers/oci/hooks.d, /srv/ten, /run/twenty\"");
    installs_in("/srv/ten/relabel-helper.json");

    podman_reads(&format!("{PODMAN}.d/50.conf"), "[{append = false}]");
    installs_in(IN_ETC);
    podman_reads(PODMAN, "[1]");
    run("install").exits(2).logs("Podman's configuration").logs(PODMAN);
}

fn a_host_with_only_podman_needs_no_hook() {
    fresh();
    program("podman", "");
    assert_has(
        &checks("hook")[0],
        &json!({ "state": "not_installed", "ok": true, "next_step": null }),
    );
    assert!(checks("policy")[0]["ok"] == true && checks("last_run")[0]["next_step"].is_null());
    assert_has(&checks("try_skip")[0], &json!({ "state": "off", "next_step": null }));
    fs::create_dir_all("/var/lib/kubelet").unwrap();
    assert_hook("not_installed", "not installed");
}

fn podman_6_has_other_drop_ins() {
    fresh();
    podman_reads(&format!("{PODMAN}.d/10.conf"), "['/srv/old']");
    podman_reads("/usr/share/containers/containers.rootful.conf.d/20.conf", "['/srv/new']");
    for (version, directory) in [("5.8.2", "old"), ("6.0.0", "new")] {
        program("podman", &format!("echo podman version {version}"));
        installs_in(&format!("/srv/{directory}/relabel-helper.json"));
    }
}

fn beside_crio_podman_is_served_or_named() {
    fresh();
    crio_reads(&[IN_ETC, IN_USR]);
    podman_reads(PODMAN, "['/etc/containers/oci/hooks.d']");
    installs_in(IN_ETC).never_says("Podman");
    podman_reads(PODMAN, "['/srv/hooks']");
    installs_in(IN_USR).logs("Podman's hooks_dir does not name").logs("containers.conf.d");
    put(PODMAN, "[");
    installs_in(IN_USR);
}

fn printing_shows_what_installing_writes() {
    fresh();
    let elsewhere = "install --print --binary /opt/none --hooks-dir /usr/share/hooks --strict";
    mounts::make_read_only("/usr/share");
    let ran = without_writing(&TOUCHED, || run(elsewhere));
    let (head, text) = ran.exits(0).stdout.split_once('\n').unwrap();
    assert_eq!(head, "# /usr/share/hooks/relabel-helper.json");
    let hook = serde_json::from_str::<serde_json::Value>(text).unwrap()["hook"].take();
    assert_eq!(host::command_of(&hook), ["/opt/none", "hook", "--strict"]);
    assert_eq!(hook["timeout"], 105);
    let print =
        |flags| without_writing(&TOUCHED, || run(&format!("{elsewhere} --try-skip {flags}")));
    print("").exits(0).says("\"/opt/none\" renew-drop-in").logs("out of an image");
    let printed = print("--json").exits(0).json();
    assert!(printed["files"][1]["path"] == UNIT && printed["drop_in"].is_null(), "{printed}");

    crio_reads(&[IN_ETC]);
    program("crio", "echo 'crio version 1.34.11'; echo '[crio.runtime.runtimes.crun]'");
    let install = "install --try-skip --copy-to /srv/bin/helper";
    let print = |flags| without_writing(&TOUCHED, || run(&format!("{install} --print {flags}")));
    let (as_text, printed) = (print(""), print("--json").exits(0).json());
    run(install).exits(0);
    let files = printed["files"].as_array().unwrap();
    assert_eq!(files.iter().map(|file| &file["path"]).collect::<Vec<_>>(), [IN_ETC, UNIT]);
    for file in files.iter().chain([&printed["drop_in"]]) {
        let path = file["path"].as_str().unwrap();
        let written = fs::read_to_string(path).unwrap();
        assert_eq!(file["contents"], written);
        as_text.says(&format!("# {path}\n{written}"));
    }
    assert_eq!(print("--no-try-skip --json").json()["would_remove"], json!([DROP_IN, UNIT]));
}

fn the_named_binary_must_be_one_that_runs() {
    fresh();
    file("/srv/text");
    mounts::without_exec("/srv/noexec");
    fs::copy("/bin/true", "/srv/noexec/helper").unwrap();
    for (path, cause) in [
        ("helper", "absolute path"),
        ("/srv/\x1b", "/srv/\\u{1b} does not exist"),
        ("/srv/text", "not an executable"),
        ("/srv", "not an executable"),
        ("/srv/noexec/helper", "noexec"),
    ] {
        without_writing(&TOUCHED, || run(&format!("install --binary {path}"))).exits(2).logs(cause);
    }
    symlink(LASTING_BINARY, "/srv/link").unwrap();
    run("install --binary /srv/link").exits(0);
    assert_eq!(host::command_of(&read_json(IN_USR)["hook"])[0], "/srv/link");
    run("install --binary /opt/none --hooks-dir /srv/image").exits(0).logs("does not exist here");
    assert!(Path::new("/srv/image/relabel-helper.json").exists());
}

/// Each verdict is that of `hooks.New` in CRI-O 1.34.11.
fn only_a_file_that_the_engine_refuses_is_an_alarm() {
    fresh();
    crio_reads(&[IN_ETC]);
    let other = IN_ETC.replace("relabel-helper", "other");
    let new = |rest: &str| format!(r#"{{"version":"1.0.0","hook":{{"path":"/bin/true"{rest}}}"#);
    let precreate = new(r#"},"stages":["precreate"]"#);
    for (text, alarm) in [
        (new(r#"},"stages":["prestart"]"#), None),
        (new(r#","args":null,"env":[null],"timeout":-1},"when":null,"stages":[]"#), None),
        (r#"{"Version":"1.0.0","HOOK":{"Path":"/bin/true"},"Stages":["poststop"]}"#.into(), None),
        (r#"{"version":"1.0.0","hook":{"path":"/gone"},"stages":["never"]}"#.into(), None),
        (r#"{"hook":"/bin/true","stage":["prestart"]}"#.into(), None),
        (r#"{"version":"0.1.0","hook":"/bin/true","stages":["never"]}"#.into(), Some("never")),
        (r#"{"hook":"/bin/true"}"#.into(), Some("stages")),
        (r#"{"hook":{"path":"/bin/true"},"stages":[]}"#.into(), Some("no version")),
        (r#"{"version":"2","hook":"/bin/true","stages":[]}"#.into(), Some("unknown version")),
        (r#"{"version":"1.0.0","stages":[]}"#.into(), Some("no hook.path")),
        (new("}"), Some("no stages")),
        (new(r#","env":"A=b"},"stages":[]"#), Some("expected a sequence")),
        (new(r#"},"when":{"hasBindMounts":1},"stages":[]"#), Some("expected a boolean")),
        (String::new(), Some("EOF")),
        ("[]".into(), Some("object")),
        (precreate.clone(), Some("precreate")),
    ] {
        put(&other, &text);
        match (alarm, &checks("other_hook")[..]) {
            (None, []) => {}
            (Some(cause), [check]) if check["detail"].as_str().unwrap().contains(cause) => {}
            (_, checks) => panic!("{text}: {checks:?}"),
        }
    }
    fs::remove_dir_all("/etc/crio").unwrap();
    podman_reads(PODMAN, "['/etc/containers/oci/hooks.d']");
    symlink("/gone", other.replace("other", "dangling")).unwrap();
    assert_eq!(checks("other_hook").len(), 0);
    fs::create_dir(other.replace("other", "directory")).unwrap();
    assert_eq!(checks("other_hook").len(), 1);
}
