//! What `status` remembers of each pod, and whether the hook can leave it a record at all.

use std::fs;

use serde_json::Value;

use crate::support::node::*;
use crate::support::*;

tests! {
    Mounts: [
        a_problem_outlasts_other_containers_successes, a_problem_goes_with_its_pod_or_its_cause,
        one_beneath_a_right_top_needs_a_full_look, a_run_directory_that_takes_no_file_is_noticed,
    ],
}

const RUN: &str = "/run/selinux-relabel";

fn checks(name: &str) -> Vec<Value> {
    let checks = helper("status --json").json()["checks"].as_array().unwrap().clone();
    checks.into_iter().filter(|check| check["name"] == name).collect()
}

/// Each as `POD CONTAINER VOLUME REASON`.
fn problems() -> Vec<String> {
    let line = |check: Value| {
        let problem = &check["problem"];
        assert_eq!(check["ok"], false);
        [&problem["pod"]["name"], &problem["container"], &problem["volume"], &problem["reason"]]
            .map(|value| value.as_str().unwrap_or("-"))
            .join(" ")
    };
    checks("pod").into_iter().map(line).collect()
}

fn a_problem_outlasts_other_containers_successes() {
    let node = Node::replay();
    node.hook("two-levels.a", "--strict").exits(0);
    node.hook("two-levels.b", "").exits(0);
    let conflicts = problems();
    assert_eq!(conflicts.len(), 3);
    assert_eq!(conflicts[0], "default/two-levels b cfg conflict");

    for other in ["coredns.coredns", "two-levels.a"] {
        node.hook(other, "--strict").exits(0);
        assert_eq!(problems(), conflicts);
    }
    helper("status").exits(1).says("PROBLEM  pod          default/two-levels cfg, since 20");

    node.edit("two-levels.b", |spec| set_level(spec, "s0:c1,c2"));
    node.hook("two-levels.b", "--strict").exits(0);
    assert_eq!(problems(), [""; 0]);
}

fn a_problem_goes_with_its_pod_or_its_cause() {
    let node = Node::replay();
    node.hook("static-node1.app", "--audit").exits(0);
    assert_eq!(problems().len(), 3);
    fs::remove_dir_all(node.directory("static-node1")).unwrap();
    assert_eq!(problems(), [""; 0]);

    node.hook("coredns.coredns", "--audit").exits(0);
    assert_eq!((problems().len(), &checks("last_run")[0]["ok"]), (4, &false.into()));
    set_labels(node.volume("coredns", "configmap/config-volume"), &at("s0:c200,c549"));
    assert_eq!(problems().len(), 3);
    let step = checks("pod")[0]["next_step"].as_str().unwrap().replace("relabel-helper", "$HELPER");
    sh(step.split('`').nth(1).unwrap()).exits(0);
    assert_eq!((problems().len(), &checks("last_run")[0]["ok"]), (0, &true.into()));
    assert_eq!(fs::read_dir(format!("{RUN}/problems")).unwrap().count(), 0);
}

fn one_beneath_a_right_top_needs_a_full_look() {
    let node = Node::replay();
    node.hook("shares-pv.app", "--strict").exits(0);
    set_label(&entries(PV)[1], WRONG);
    node.hook("shares-pv.app", "--audit --verify").exits(0);
    node.hook("shares-pv.app", "--strict").exits(0);
    helper("check --quick --pod default/shares-pv").exits(0);
    assert_eq!(problems(), ["default/shares-pv app pv-data wrong_label"]);
    helper("apply --pod default/shares-pv").exits(0);
    assert_eq!(problems(), [""; 0]);
}

fn a_run_directory_that_takes_no_file_is_noticed() {
    let state = || checks("run_dir")[0]["state"].clone();
    assert_eq!(state(), "writable");
    assert!(!fs::exists(RUN).unwrap());

    file(RUN);
    assert_eq!(state(), "unwritable");
    fs::remove_file(RUN).unwrap();

    mounts::filesystem("tmpfs", RUN, "size=4k");
    assert_eq!(state(), "writable");
    file(format!("{RUN}/filler"));
    helper("status").exits(1).says("PROBLEM  run dir").says("No space left");
    fs::remove_file(format!("{RUN}/filler")).unwrap();
    mounts::make_read_only(RUN);
    assert_eq!(state(), "unwritable");
}
