//! The files that earlier releases wrote, which every later release must still open.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::command::with_input;
use crate::support::host::{self, DROP_IN, IN_USR, LASTING_BINARY, UNIT};
use crate::support::node::{hook, state};
use crate::support::scene::{LEVEL, Pod, directory};
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [
        the_first_hook_entry_runs_and_can_be_removed, the_first_record_of_the_last_run_is_shown,
        a_hook_entry_runs_and_keeps_its_flags, the_drop_in_of_0_2_0_gets_a_unit_file,
        the_drop_in_and_unit_file_of_0_3_0_stay_as_they_are, a_problem_is_shown_until_it_is_solved,
        the_hooks_runs_are_counted_on, a_recorded_run_is_listed, an_unrecorded_run_is_still_the_latest,
    ],
    Root: [a_run_of_0_2_0_is_undone, a_run_of_0_3_0_is_undone_with_its_late_entries],
}

/// It has every flag of release 0.1.0 but `--kubelet-root`.
const ENTRY: &str = include_str!("../fixtures/0.1.0/relabel-helper.json");
const LAST_RUN: &str = include_str!("../fixtures/0.1.0/last-hook.json");

const RUN_DIRECTORY: &str = "/run/selinux-relabel";
const RECORDS: &str = "/var/lib/selinux-relabel/undo";
const PROBLEM: &str = "problems/uid-web-f31062afc32630cd.json";
const RUN_OF_0_2_0: &str = "20261231-121257-0a6431";
const RUN_OF_0_3_0: &str = "20261231-121303-0a6431";
const RECORDED_TOP: &str = "/mnt/disk/v";
const HOSTS: &str = "system_u:object_r:usr_t:s0";

/// A file's name in its release's folder, and its contents.
type Stored = (&'static str, &'static [u8]);

/// The files are built in, since a test's own mounts may cover the checkout.
macro_rules! stored {
    ($release:literal: $($name:literal),+ $(,)?) => {
        Release(&[$(($name, include_bytes!(concat!("../fixtures/", $release, "/", $name)))),+])
    };
}

struct Release(&'static [Stored]);

const V0_2_0: Release = stored!("0.2.0":
    "relabel-helper.json", "drop-in.conf",
    "last-hook.json", "hook-runs.json", "problems/uid-web-f31062afc32630cd.json",
    "undo/20261231-121257-0a6431/run.json",
    "undo/20261231-121257-0a6431/f3c12de37f94c75c-0.labels",
);
const V0_3_0: Release = stored!("0.3.0":
    "relabel-helper.json", "drop-in.conf", "unit.conf",
    "last-hook.json", "hook-runs.json", "problems/uid-web-f31062afc32630cd.json",
    "undo/20261231-121303-0a6431/run.json",
    "undo/20261231-121303-0a6431/f3c12de37f94c75c-0.labels",
    "undo/20261231-121303-0a6431/f3c12de37f94c75c-0.late",
    "undo/unrecorded-v1",
);

impl Release {
    fn text(&self, name: &str) -> &'static str {
        str::from_utf8(self.0.iter().find(|(own, _)| *own == name).unwrap().1).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(self.text(name)).unwrap()
    }

    fn put_in_run_directory(&self, name: &str) {
        host::put(format!("{RUN_DIRECTORY}/{name}"), self.text(name));
    }

    fn put_records(&self) {
        for (name, contents) in self.0 {
            if let Some(name) = name.strip_prefix("undo/") {
                let path = Path::new(RECORDS).join(name);
                file(&path);
                fs::write(path, contents).unwrap();
            }
        }
    }

    /// A host on which this release has run `install --try-skip`, but for the unit file.
    fn install(&self) {
        host::fresh();
        host::program(
            "crio",
            r#"case "$*" in
            --version) echo 'crio version 1.34.11' ;;
            *) echo '[crio.runtime.runtimes.crun]'; echo 'runtime_root = "/run/crun"' ;;
            esac"#,
        );
        host::put(IN_USR, self.text("relabel-helper.json"));
        host::put(DROP_IN, self.text("drop-in.conf"));
    }
}

/// Asserts that `status` has one check of this name, and that this has `part`.
#[track_caller]
fn status_has(name: &str, part: &Value) {
    assert_has(&host::checks(name).into(), &json!([part]));
}

fn the_first_hook_entry_runs_and_can_be_removed() {
    let pod = Pod::new("web", LEVEL);

    directory("/mnt/data", "mnt_t:s0");
    let bundle = pod.run(&[("/mnt/data".as_ref(), "/data")]);
    let entry: Value = serde_json::from_str(ENTRY).unwrap();
    let words = entry["hook"]["args"].as_array().unwrap()[1..].iter().map(|w| w.as_str().unwrap());
    let command = words.collect::<Vec<_>>().join(" ");
    without_writing(&["/mnt/data"], || with_input(&command, state(&bundle)))
        .exits(0)
        .logs("--whole-pod");
    with_input(&command.replace(" --whole-pod", ""), state(&bundle)).exits(0);
    assert_all("/mnt/data", A);

    host::fresh();
    host::put(IN_USR, ENTRY);
    host::assert_hook("broken", "does not accept --whole-pod");
    host::run("install --try-skip").exits(2).logs("flags cannot be kept");
    let step = host::checks("hook")[0]["next_step"].take();
    let mend = step.as_str().unwrap().split('`').nth(1).unwrap();
    host::run(mend.strip_prefix("relabel-helper ").unwrap()).exits(0);
    host::assert_hook("installed", "--allow-host-path");
    host::run("uninstall").exits(0);
    assert!(!fs::exists(IN_USR).unwrap());
}

fn the_first_record_of_the_last_run_is_shown() {
    host::put("/run/selinux-relabel/last-hook.json", LAST_RUN);
    let check = host::checks("last_run").remove(0);
    let detail = "2026-12-26T10:30:35Z for shop/web, exit 0; total: 1 changed in 1.7 ms";
    assert_eq!([&check["state"], &check["detail"]], ["ok", detail]);
}

fn a_hook_entry_runs_and_keeps_its_flags() {
    let pod = Pod::new("web", LEVEL);
    for release in [V0_2_0, V0_3_0] {
        release.install();
        directory("/mnt/data", "mnt_t:s0");
        let bundle = pod.run(&[("/mnt/data".as_ref(), "/data")]);
        let old = release.json("relabel-helper.json")["hook"].take();
        status_has("hook", &json!({ "state": "installed", "ok": true }));
        host::as_a_runtime(&old, &state(&bundle)).exits(0);
        assert_all("/mnt/data", A);

        host::run("install --no-try-skip").exits(0);
        let new = host::read_json(IN_USR)["hook"].take();
        assert_eq!(host::command_of(&new)[1..], old["args"].as_array().unwrap()[1..]);

        host::put(IN_USR, release.text("relabel-helper.json"));
        host::run(&format!("uninstall --json --binary {LASTING_BINARY}"))
            .exits(0)
            .has(&json!({ "removed": [IN_USR] }));
    }
}

fn the_drop_in_of_0_2_0_gets_a_unit_file() {
    V0_2_0.install();
    status_has("try_skip", &json!({ "state": "not_renewed" }));
    without_writing(&[DROP_IN], || host::run("renew-drop-in")).exits(0);
    status_has("try_skip", &json!({ "state": "on" }));
}

fn the_drop_in_and_unit_file_of_0_3_0_stay_as_they_are() {
    V0_3_0.install();
    host::put(UNIT, V0_3_0.text("unit.conf"));
    status_has("try_skip", &json!({ "state": "on" }));
    without_writing(&["/etc"], || host::run("renew-drop-in")).exits(0);

    // The unit file tells whose the two files are.
    host::run(&format!("uninstall --binary {LASTING_BINARY}")).exits(0);
    assert!(!fs::exists(DROP_IN).unwrap() && !fs::exists(UNIT).unwrap());
}

fn a_problem_is_shown_until_it_is_solved() {
    let pod = Pod::new("web", LEVEL);
    for release in [V0_2_0, V0_3_0] {
        let cache = pod.volume("empty-dir/cache", "var_lib_t:s0");
        mounts::bind(&cache, &cache);
        mounts::make_read_only(&cache);
        let bundle = pod.run(&[(&cache, "/cache")]);
        release.put_in_run_directory("last-hook.json");
        release.put_in_run_directory(PROBLEM);

        let time = release.json("last-hook.json")["time"].as_str().unwrap().to_owned();
        let detail = format!("{time} for shop/web, exit 4; cache: read-only mount");
        status_has("last_run", &json!({ "state": "problem", "detail": detail }));
        let shown = json!({ "problem": {
            "pod": { "uid": "uid-web", "name": "shop/web" }, "container": "app", "volume": "cache",
            "reason": "cannot_be_labelled", "since": release.json(PROBLEM)["since"],
        } });
        status_has("pod", &shown);
        // A run that meets it again takes it for the same problem.
        hook(&bundle, "--strict").exits(4);
        status_has("pod", &shown);

        release.put_in_run_directory("last-hook.json");
        release.put_in_run_directory(PROBLEM);
        mounts::unmount(&cache);
        set_labels(&cache, A);
        assert!(host::checks("pod").is_empty());
        status_has("last_run", &json!({ "state": "ok" }));
    }
}

fn the_hooks_runs_are_counted_on() {
    let bundle = Pod::new("web", LEVEL).run(&[]);
    for release in [V0_2_0, V0_3_0] {
        release.put_in_run_directory("hook-runs.json");
        let watcher = Watcher::start("");
        let runs = |outcome| watcher.series(&format!("hook_runs_total{{outcome=\"{outcome}\"}} "));
        let counts = || ["ok", "problem", "failed_container"].map(runs).concat();
        assert_eq!(counts(), ["3", "2", "1"]);

        let stored = release.json("hook-runs.json");
        let seconds = stored["microseconds"].as_f64().unwrap() / 1e6;
        assert_eq!(watcher.series("hook_duration_seconds_sum "), [seconds.to_string()]);
        let shortest = watcher.series("hook_duration_seconds_bucket{le=\"0.01\"} ");
        assert_eq!(shortest, [stored["within"][0].to_string()]);

        hook(&bundle, "--strict").exits(0);
        assert_eq!(counts(), ["4", "2", "1"]);
    }
}

fn a_recorded_run_is_listed() {
    V0_2_0.put_records();
    V0_3_0.put_records();
    let listed = |run: &str, time: &str| {
        json!({
            "run": run, "state": "finished", "time": time, "error": null,
            "command": format!("relabel-helper apply --level {LEVEL} {RECORDED_TOP}"),
            "trees": [{ "path": RECORDED_TOP, "label": A, "old_label": WRONG, "entries": 8 }],
        })
    };
    let runs = [
        listed(RUN_OF_0_3_0, "2026-12-31T12:13:04Z"),
        listed(RUN_OF_0_2_0, "2026-12-31T12:12:57Z"),
    ];
    helper("undo --list --json").exits(0).has(&json!({ "runs": runs }));
}

fn an_unrecorded_run_is_still_the_latest() {
    V0_3_0.put_records();
    helper("undo").exits(2).logs("was not recorded");
}

/// The tree as both recorded runs left it.
///
/// A record knows an entry by its inode number and its time of birth. These inodes are too small
/// to hold that time, and a new filesystem without a journal numbers them in order from 12.
fn rebuild_the_recorded_tree() {
    sh(r#"truncate -s 4M /srv/image; mkfs.ext4 -q -I 128 -O ^has_journal /srv/image
        mkdir /mnt/disk; mount -n -o loop /srv/image /mnt/disk; cd /mnt/disk
        mkdir v v/d0 v/d1; touch v/d0/f0 v/d0/f1 v/d1/f0 "v/d1/$(printf 'odd\377')"
        ln -s d0 v/link; ln v/d0/f0 outside"#)
    .exits(0);
    let inode = |path: &str| fs::symlink_metadata(path).unwrap().ino();
    assert_eq!([RECORDED_TOP, "/mnt/disk/v/link"].map(inode), [12, 19], "it is numbered otherwise");
    set_labels(RECORDED_TOP, A);
}

fn a_run_of_0_2_0_is_undone() {
    rebuild_the_recorded_tree();
    V0_2_0.put_records();
    helper("undo --json")
        .exits(0)
        .counts(&[("restored", 8)])
        .has(&json!({ "run": RUN_OF_0_2_0, "state": "undone" }));
    assert_eq!((&*label("/mnt/disk/v/d0/f1"), count_with(RECORDED_TOP, WRONG)), (B, 7));
}

fn a_run_of_0_3_0_is_undone_with_its_late_entries() {
    rebuild_the_recorded_tree();
    // One file was made after the old labels had been read, and another was relabelled then.
    let late = ["/mnt/disk/v/d1/late", "/mnt/disk/v/d1/f0"];
    file(late[0]);
    set_label(late[0], A);
    V0_3_0.put_records();
    helper(&format!("undo --json {RUN_OF_0_3_0}"))
        .exits(0)
        .counts(&[("restored", 9)])
        .has(&json!({ "state": "undone" }));
    assert_eq!(late.map(label), [HOSTS; 2]);
    assert_eq!((&*label("/mnt/disk/v/d0/f1"), count_with(RECORDED_TOP, WRONG)), (B, 6));
}
