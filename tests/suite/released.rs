//! The files that release 0.1.0 wrote, which every later release must still open.

use std::fs;

use serde_json::Value;

use crate::support::command::with_input;
use crate::support::host::{self, IN_USR};
use crate::support::node::state;
use crate::support::scene::{LEVEL, Pod, directory};
use crate::support::*;

tests! {
    Mounts: [its_hook_entry_runs_and_can_be_removed, its_record_of_the_last_run_is_shown],
}

/// It has every flag of that release but `--kubelet-root`.
const ENTRY: &str = include_str!("../fixtures/0.1.0/relabel-helper.json");
const LAST_RUN: &str = include_str!("../fixtures/0.1.0/last-hook.json");

fn its_hook_entry_runs_and_can_be_removed() {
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

fn its_record_of_the_last_run_is_shown() {
    host::put("/run/selinux-relabel/last-hook.json", LAST_RUN);
    let check = host::checks("last_run").remove(0);
    let detail = "2026-12-26T10:30:35Z for shop/web, exit 0; total: 1 changed in 1.7 ms";
    assert_eq!([&check["state"], &check["detail"]], ["ok", detail]);
}
