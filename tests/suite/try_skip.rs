//! `install --try-skip`, the renewal of its drop-in, and what `uninstall` and `status` make of it.
//!
//! A script stands in for `crio`, which no distribution of the tests has. `make test-cluster`
//! compares the configuration that a real one ends up with.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use serde_json::{Value, json};

use crate::support::host::{IN_ETC, LASTING_BINARY, UNIT, read_json, run};
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [
        each_handler_is_copied_whole_with_one_annotation_more,
        a_handlers_own_word_on_skipping_stands,
        installing_again_starts_from_the_originals,
        what_stands_in_the_way_is_named_and_nothing_is_written,
        no_draft_shows_among_the_drop_ins,
        uninstall_takes_the_drop_in_along,
        the_newer_name_counts_only_where_crio_knows_it,
        the_last_of_the_two_flags_wins,
        switching_it_leaves_the_hook_as_it_is,
        the_hook_that_is_kept_is_the_one_that_runs,
        a_flag_of_the_hooks_or_a_copy_replaces_all_flags,
        status_notices_what_has_changed_underneath,
        status_tells_whether_crio_has_restarted,
        the_metrics_follow_status,
        each_start_of_crio_renews_the_drop_in_or_leaves_none,
        a_drop_in_without_a_unit_file_is_adopted,
        only_the_binary_that_renews_it_takes_it_along,
        systemd_is_reloaded_when_the_unit_file_changes,
        no_drop_in_is_written_without_its_unit_file,
    ],
}

const KEY: &str = "io.kubernetes.cri-o.TrySkipVolumeSELinuxLabel";
const DROP_INS: &str = "/etc/crio/crio.conf.d";
const OURS: &str = host::DROP_IN;
const ENTRY: &str = "/usr/share/containers/oci/hooks.d/relabel-helper.json";
const CRIO: &str = "/mnt/bin/crio";
const RUNC: &str = "[crio.runtime.runtimes.runc]\nruntime_root = '/run/runc'\n";

fn host() {
    host::fresh();
    fs::create_dir_all(DROP_INS).unwrap();
    crio("1.34.11", "/run/crun");
}

/// `root` is the one setting of its built-in handler.
fn crio(version: &str, root: &str) {
    script(&format!(
        r#"case "$*" in
        --version) echo 'crio version {version}' ;;
        '--config= --config-dir= config --default')
            echo '[crio.runtime.runtimes.crun]'; echo 'runtime_root = "{root}"'
            echo '# A setting of the runtime, in the wrong place'; echo 'timezone = ""' ;;
        *) exit 1 ;;
        esac"#
    ));
}

fn script(body: &str) {
    host::program("crio", body);
}

fn configure(name: &str, text: &str) {
    let path = Path::new("/etc/crio").join(name);
    file(&path);
    fs::write(path, text).unwrap();
}

fn copies() -> Value {
    let mut file: Value = toml::from_str(&fs::read_to_string(OURS).unwrap()).unwrap();
    let handlers = file["crio"]["runtime"]["runtimes"].take();
    assert_eq!(file, json!({ "crio": { "runtime": { "runtimes": null } } }));
    handlers
}

#[track_caller]
fn assert_status(state: &str, is_ok: bool, detail: &str) {
    let checks = run("status --json").json()["checks"].take();
    let check = checks.as_array().unwrap().iter().find(|c| c["name"] == "try_skip").unwrap();
    assert_eq!((&check["state"], &check["ok"]), (&json!(state), &json!(is_ok)), "{check}");
    assert!(check["detail"].as_str().unwrap().contains(detail), "{check}");
}

fn each_handler_is_copied_whole_with_one_annotation_more() {
    host();
    configure("crio.conf", "[crio.runtime.runtimes.runc]\nruntime_path = '/replaced'");
    // CRI-O reads the directory `10` before the file `10-runc`, although `-` sorts before `/`.
    configure("crio.conf.d/10/runc", "[crio.runtime.runtimes.runc]\nmonitor_path = '/replaced'");
    configure(
        "crio.conf.d/10-runc",
        "[crio.runtime.runtimes.runc]
         no_sync_log = true
         of_a_later_release = { list = [1, 2] }
         default_annotations = { 'run.oci.systemd.subgroup' = '' }",
    );
    configure(
        "crio.conf.d/50-kata.conf.rpmsave",
        "[CRIO.runtime.Runtimes.'kata.v2']
         runtime_type = 'vm'
         Default_Annotations.a = 'b'
         [crio.runtime.runtimes.youki]",
    );
    run("install --try-skip").exits(0).says("crun, kata.v2, runc").logs("restart CRI-O");
    let expected = json!({
        "crun": { "runtime_root": "/run/crun", "default_annotations": { KEY: "true" } },
        "kata.v2": { "runtime_type": "vm", "Default_Annotations": { "a": "b", KEY: "true" } },
        "youki": { "default_annotations": { KEY: "true" } },
        "runc": {
            "no_sync_log": true,
            "of_a_later_release": { "list": [1, 2] },
            "default_annotations": { "run.oci.systemd.subgroup": "", KEY: "true" },
        },
    });
    assert_eq!(copies(), expected);
    assert_eq!(fs::metadata(OURS).unwrap().permissions().mode() & 0o777, 0o644);
    assert!(!fs::read_to_string(ENTRY).unwrap().contains("try-skip"));

    configure("crio.conf.d/20-crun.conf", "[crio.runtime.runtimes.crun]\nruntime_path = '/crun'");
    run("install --try-skip").exits(0);
    let crun = json!({ "runtime_path": "/crun", "default_annotations": { KEY: "true" } });
    assert_eq!(copies()["crun"], crun);
}

fn a_handlers_own_word_on_skipping_stands() {
    host();
    let says = |name, value| {
        format!("[crio.runtime.runtimes.{name}.default_annotations]\n'{KEY}' = '{value}'\n")
    };
    assert_status("off", true, "walks");
    configure("crio.conf", &(says("careful", "false") + &says("eager", "true")));
    assert_status("on", true, "pods of eager");
    let told = json!({
        "path": OURS, "changed": true, "handlers": ["crun", "eager"], "opted_out": ["careful"],
        "unit": { "path": UNIT, "binary": LASTING_BINARY },
    });
    assert_eq!(run("install --try-skip --json").exits(0).json()["try_skip"], told);
    assert_eq!(copies().as_object().unwrap().keys().collect::<Vec<_>>(), ["crun"]);
    assert_status("on", true, "not for careful");

    configure("crio.conf.d/10-crun.conf", &says("crun", "false"));
    assert_status("outdated", false, "crun now sets the annotation itself");
    run("install --try-skip").exits(0).says("not for careful, crun");
    assert_status("on", true, "pods of eager;");
}

fn the_newer_name_counts_only_where_crio_knows_it() {
    host();
    let setting = "default_annotations = { 'try-skip-volume-selinux-label.crio.io' = 'true' }";
    configure("crio.conf", &format!("{RUNC}{setting}"));
    for (version, copied) in [("1.34.11", &["crun", "runc"][..]), ("1.35.0", &["crun"])] {
        crio(version, "/run/crun");
        run("install --json --try-skip")
            .exits(0)
            .has(&json!({ "try_skip": { "handlers": ["crun", "runc"] } }));
        assert_eq!(copies().as_object().unwrap().keys().collect::<Vec<_>>(), copied);
    }
}

fn installing_again_starts_from_the_originals() {
    host();
    configure("crio.conf", RUNC);
    run("install --try-skip").exits(0);
    without_writing(&["/etc"], || {
        assert_eq!(run("install --try-skip --json").json()["try_skip"]["changed"], false);
        assert_eq!(run("install --json").exits(0).json()["try_skip"], Value::Null);
    });

    let whole = fs::read_to_string(OURS).unwrap();
    for damaged in [whole.replace("format 1", "format 2"), whole.clone() + "["] {
        fs::write(OURS, damaged).unwrap();
        assert_status("broken", false, OURS);
        run("install --try-skip").exits(0);
        assert_eq!(fs::read_to_string(OURS).unwrap(), whole);
    }
    configure("crio.conf", "");
    run("install --try-skip").exits(0);
    assert_eq!(copies()["runc"], Value::Null);
}

fn what_stands_in_the_way_is_named_and_nothing_is_written() {
    host();
    let is_refused = |flags: &str, cause: &str| {
        let install = || run(&format!("install --try-skip {flags}"));
        without_writing(&["/etc", "/usr/share"], install).exits(2).logs(cause).never_says("\x1b");
    };
    let workload = format!("[crio.runtime.workloads.skip]\nactivation_annotation = '{KEY}'\n");
    for (name, text, cause) in [
        ("crio.conf.d/zzz\x1b.conf", RUNC.into(), "zzz\\u{1b}.conf defines the handler runc"),
        ("crio.conf.d/zzz/00.conf", RUNC.into(), "zzz/00.conf defines"),
        ("crio.conf.d/README", "Drop-ins go here.".into(), "crio.conf.d/README"),
        ("crio.conf", "crio.runtime.runtimes.runc = 1".into(), "/etc/crio/crio.conf"),
        ("crio.conf", format!("{RUNC}default_annotations = 1"), "is not a table"),
        ("crio.conf", format!("{workload}resources.cpushares = 2"), "workload skip"),
        ("crio.conf", format!("{workload}[crio.runtime.workloads.other]"), "workload skip"),
        (
            "crio.conf",
            format!("crio.runtime.runtimes.crun.default_annotations.'{KEY}' = 'false'"),
            "every handler",
        ),
    ] {
        configure(name, &text);
        is_refused("", cause);
        configure(name, "");
    }
    for version in ["1.9.40", "1.30.14", "1.31.3"] {
        crio(version, "/run/crun");
        is_refused("--json", &format!("CRI-O {version} is too old"));
    }
    script("echo 'crio version 1.34.0'");
    is_refused("", "shows no runtime handler");
    script("echo 'a library is missing' >&2; exit 127");
    is_refused("", "a library is missing");
    fs::remove_file(CRIO).unwrap();
    is_refused("", "no crio on PATH");

    crio("1.31.5", "/run/crun");
    configure("crio.conf", &format!("{workload}allowed_annotations = ['{KEY}']"));
    configure("crio.conf.d/zzz.conf", "[crio.runtime]\nlog_level = 'debug'");
    run("install --try-skip").exits(0);
}

fn no_draft_shows_among_the_drop_ins() {
    host();
    for is_a_mount in [false, true] {
        if is_a_mount {
            mounts::tmpfs(DROP_INS);
        }
        let watcher = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap();
        watcher.add_watch(DROP_INS, AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVED_TO).unwrap();
        for root in ["/run/first", "/run/second"] {
            crio("1.34.11", root);
            run("install --try-skip").exits(0);
            assert_eq!(copies()["crun"]["runtime_root"], root);
            for event in watcher.read_events().unwrap() {
                assert_eq!(Path::new(DROP_INS).join(event.name.unwrap()), Path::new(OURS));
            }
        }
        assert_eq!(entries("/etc/crio"), ["/etc/crio", DROP_INS, OURS].map(Path::new));
    }

    mounts::filesystem("tmpfs", DROP_INS, "size=4k");
    configure("crio.conf.d/filler", RUNC);
    run("install --try-skip").exits(4).logs("No space left");
    assert_eq!(entries("/etc/crio").len(), 3);
}

fn uninstall_takes_the_drop_in_along() {
    host();
    run("install --try-skip").exits(0);
    without_writing(&["/etc"], || run("uninstall --binary /usr/bin/another")).exits(0);
    let ran = run(&format!("uninstall --json --binary {LASTING_BINARY}"));
    assert_eq!(ran.exits(0).logs("restart CRI-O").json()["removed"], json!([ENTRY, OURS, UNIT]));

    run("install --try-skip").exits(0);
    fs::remove_file(ENTRY).unwrap();
    fs::remove_file(CRIO).unwrap();
    run("uninstall").exits(0).says(OURS);
    assert_eq!(entries(DROP_INS).len(), 1);
    run("uninstall").exits(0).never_says("restart");
}

fn the_last_of_the_two_flags_wins() {
    host();
    run("install --no-try-skip").exits(0).never_says("keeps skipping");
    run("install --no-try-skip --try-skip").exits(0);
    assert!(Path::new(OURS).exists());

    fs::remove_file(CRIO).unwrap();
    let ran = run("install --json --try-skip --no-try-skip --no-try-skip");
    assert_eq!(ran.exits(0).logs("restart CRI-O").json()["removed"], json!([OURS, UNIT]));
    assert!(Path::new(ENTRY).exists() && !Path::new(OURS).exists());
}

fn switching_it_leaves_the_hook_as_it_is() {
    host();
    run("install --copy-to /srv/helper --audit --namespace canary-* --timeout 7").exits(0);
    let (text, mut entry) = (fs::read_to_string(ENTRY).unwrap(), read_json(ENTRY));
    for flag in ["--try-skip", "--no-try-skip"] {
        run(&format!("install {flag} --print")).exits(0).says(&text);
        assert_eq!(run(&format!("install {flag} --json")).exits(0).json()["entry"], entry);
        run(&format!("install {flag}")).exits(0).never_says("flags");
        assert_eq!(read_json(ENTRY), entry);
        assert_eq!(Path::new(OURS).exists(), flag == "--try-skip");
    }
    run(&format!("install --try-skip --binary {LASTING_BINARY}")).exits(0);
    entry["hook"]["args"][3] = LASTING_BINARY.into();
    assert_eq!(read_json(ENTRY), entry);

    for damaged in [&text[1..], "{}"] {
        fs::write(ENTRY, damaged).unwrap();
        let install = || run("install --no-try-skip");
        without_writing(&["/etc", "/usr/share"], install).exits(2).logs("cannot be kept");
    }
}

fn the_hook_that_is_kept_is_the_one_that_runs() {
    host();
    host::crio_reads(&[ENTRY, IN_ETC]);
    let in_usr = "--hooks-dir /usr/share/containers/oci/hooks.d";
    run(&format!("install --strict {in_usr}")).exits(0);
    run("install --audit").exits(0).says(IN_ETC).says("from --strict to --audit");
    run("install --json --verify --hooks-dir /srv/unread")
        .exits(0)
        .has(&json!({ "changed_flags": null }));
    run("install --try-skip --hooks-dir /srv/unread").exits(0).says("hook --verify\n");
    run(&format!("install --try-skip {in_usr}")).exits(0).says("hook --audit\n");
}

fn a_flag_of_the_hooks_or_a_copy_replaces_all_flags() {
    host();
    run("install --audit").exits(0);
    run("install --json --try-skip --strict")
        .exits(0)
        .has(&json!({ "changed_flags": { "old": ["--audit"], "new": ["--strict"] } }));
    // As the DaemonSet does when its last setting is taken out.
    run("install --copy-to /srv/helper --no-try-skip").exits(0).says("from --strict to none");
    assert_eq!(host::command_of(&read_json(ENTRY)["hook"])[1..], ["hook"]);
}

fn status_notices_what_has_changed_underneath() {
    host();
    configure("crio.conf", RUNC);
    run("install --try-skip").exits(0);
    for (name, text, state, detail) in [
        ("crio.conf.d/10", RUNC.replace("/run/", "/var/"), "outdated", "changed in runtime_root"),
        ("crio.conf.d/10", RUNC.replace("runc", "kata"), "outdated", "kata is missing"),
        ("crio.conf.d/zzz", RUNC.into(), "overridden", "zzz defines the handler runc"),
        ("crio.conf.d/10", "[".into(), "unknown", "crio.conf.d/10"),
        ("crio.conf.d/10", format!("# The same.\n{RUNC}"), "on", "crun, runc"),
    ] {
        configure(name, &text);
        assert_status(state, state == "on", detail);
        configure(name, "");
    }
    crio("1.35.0", "/run/elsewhere");
    configure("crio.conf", "");
    assert_status(
        "outdated",
        false,
        "crun has changed in runtime_root, but this file still has the old values; runc was",
    );
    run("status").exits(1).says("PROBLEM  try skip").says("which renews it");
    fs::remove_file(CRIO).unwrap();
    assert_status("unknown", false, "no crio on PATH");
}

fn status_tells_whether_crio_has_restarted() {
    host();
    configure("crio.conf", "[crio.api]\nlisten = '/mnt/socket'");
    let socket = fs::File::create("/mnt/socket").unwrap();
    socket.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    run("install --try-skip").exits(0);
    assert_status("awaits_restart", true, "after a restart");
    socket.set_modified(SystemTime::now()).unwrap();
    assert_status("on", true, "pods of crun");
}

fn the_metrics_follow_status() {
    host();
    configure("crio.conf", "[crio.api]\nlisten = '/mnt/socket'");
    let socket = fs::File::create("/mnt/socket").unwrap();
    socket.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    let watcher = Watcher::start("--interval 0.1");
    let has = |hook: &str, try_skip: &str| {
        let settings = format!(r#"hook="{hook}",try_skip="{try_skip}",repair="off"}} 1"#);
        wait_until(&settings, || watcher.series("node_info{")[0].ends_with(&settings));
        for check in run("status --json").json()["checks"].as_array().unwrap() {
            let series = format!("node_problem{{check={}}}", check["name"]);
            assert_eq!(
                watcher.series(&series),
                [if check["ok"] == true { " 0" } else { " 1" }],
                "{check}"
            );
        }
        watcher.series("node_restart_pending ")
    };
    assert_eq!(has("not_installed", "off"), ["0"]);
    assert!(watcher.series("node_info{version=\"")[0].starts_with(env!("CARGO_PKG_VERSION")));
    run("install --try-skip --audit").exits(0);
    assert_eq!(has("audit", "awaits_restart"), ["1"]);
    run("install").exits(0);
    socket.set_modified(SystemTime::now()).unwrap();
    assert_eq!(has("installed", "on"), ["0"]);
    configure("crio.conf.d/10", RUNC);
    has("installed", "outdated");
    assert_eq!(watcher.series(r#"node_problem{check="try_skip"}"#), [" 1"]);
}

/// Runs the unit file's commands, which a shell reads as systemd does if the path is plain.
fn start_crio() -> Ran {
    let unit = fs::read_to_string(UNIT).unwrap();
    let commands = unit.lines().filter_map(|line| line.strip_prefix("ExecStartPre=-+"));
    sh(&format!("PATH=/mnt/bin\n{}", commands.collect::<Vec<_>>().join("\n")))
}

fn each_start_of_crio_renews_the_drop_in_or_leaves_none() {
    host();
    run("install --try-skip --copy-to /srv/helper").exits(0).says("/srv/helper renew-drop-in");
    let reworded = fs::read_to_string(OURS).unwrap().replace("# Each table", "# Every table");
    fs::write(OURS, reworded).unwrap();
    without_writing(&[OURS], || run("renew-drop-in")).exits(0).says("is up to date");
    configure("crio.conf", RUNC);
    crio("1.35.0", "/run/moved");
    without_writing(&[UNIT, ENTRY], start_crio).exits(0).says("crun, runc");
    assert_eq!(copies()["crun"]["runtime_root"], "/run/moved");
    assert_status("on", true, "crun, runc");

    for renew in [start_crio, || run("renew-drop-in")] {
        configure("crio.conf.d/zzz", RUNC);
        renew().exits(4).logs("zzz defines the handler runc").logs("start without it");
        assert_status("overridden", false, "zzz defines");
        configure("crio.conf.d/zzz", "");
        assert_status("missing", false, OURS);
        renew().exits(0);
        assert_status("on", true, "crun, runc");
    }

    fs::remove_file("/srv/helper").unwrap();
    assert_status("not_renewed", false, "/srv/helper is to renew");
    start_crio().exits(127);
    assert!(!Path::new(OURS).exists());
    run("install --try-skip").exits(0);
    assert_status("on", true, "crun, runc");
}

fn a_drop_in_without_a_unit_file_is_adopted() {
    host();
    assert_eq!(without_writing(&["/etc"], || run("renew-drop-in")).exits(0).stdout, "");
    let of_0_2_0 = "# relabel-helper try-skip, format 1\n[crio.runtime.runtimes.gone]\n";
    host::put(OURS, of_0_2_0);
    assert_status("not_renewed", false, UNIT);
    run("status").says("next: run `relabel-helper renew-drop-in`");
    // This binary is in /run, and there is no hook whose binary could stand in.
    helper("renew-drop-in").exits(4).logs("--copy-to");
    assert_status("off", true, "walks");

    host::put(OURS, of_0_2_0);
    run("renew-drop-in").exits(0).says(&format!("{LASTING_BINARY} renew-drop-in"));
    assert_status("on", true, "pods of crun");
    without_writing(&["/etc"], || run("renew-drop-in")).exits(0).says("up to date");

    let later = fs::read_to_string(UNIT).unwrap().replace("format 1", "format 10");
    fs::write(UNIT, later).unwrap();
    assert_status("not_renewed", false, "format");
}

fn only_the_binary_that_renews_it_takes_it_along() {
    host();
    let removed = |line: &str| run(&format!("{line} --json")).exits(0).json()["removed"].take();
    let package = format!("uninstall --binary {LASTING_BINARY}");
    let odd = r#"/srv/%n$HOME"\'%%"#;
    run(&format!("install --try-skip --copy-to {odd}")).exits(0);
    let word = r#" "/srv/%%n$$HOME\"\\'%%%%" "#;
    assert!(fs::read_to_string(UNIT).unwrap().contains(word));
    run("install --copy-to /srv/other --no-try-skip").exits(0).logs("drop-in stays");
    run("install").exits(0);
    assert_eq!(removed(&package), json!([ENTRY]));
    assert_eq!(removed(&format!("uninstall --binary {odd}")), json!([OURS, UNIT]));

    // Without a unit file, it goes with the hook.
    run("install --try-skip").exits(0);
    fs::remove_file(UNIT).unwrap();
    assert_eq!(removed("uninstall --binary /srv/other"), json!([]));
    assert_eq!(removed(&package), json!([ENTRY, OURS]));
}

fn systemd_is_reloaded_when_the_unit_file_changes() {
    host();
    host::program("systemctl", &format!("echo $* {DROP_INS}/* >> /srv/asked"));
    run("install --try-skip").exits(0);
    run("uninstall").exits(0);
    assert!(!Path::new("/srv/asked").exists());

    fs::create_dir_all("/run/systemd/system").unwrap();
    for line in ["install --try-skip", "install --try-skip", "renew-drop-in", "uninstall"] {
        run(line).exits(0).never_says("daemon-reload");
    }
    // Neither time was there a drop-in.
    let asked = format!("daemon-reload {DROP_INS}/*\n").repeat(2);
    assert_eq!(fs::read_to_string("/srv/asked").unwrap(), asked);

    host::program("systemctl", "echo 'Access denied' >&2; exit 1");
    run("install --try-skip").exits(0).logs("`systemctl daemon-reload` failed (Access denied)");
}

fn no_drop_in_is_written_without_its_unit_file() {
    host();
    let install = || without_writing(&["/etc", "/usr/share"], || run("install --try-skip"));
    fs::create_dir_all(UNIT).unwrap();
    install().exits(2).logs("names a directory");
    mounts::filesystem("tmpfs", "/etc/systemd", "ro");
    install().exits(4).logs("crio.service.d: Read-only");
}
