//! A CSI driver that is given `context=` in place of a relabel, and drops it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::command::with_input;
use crate::support::mounts::Pretence;
use crate::support::node::hook;
use crate::support::scene::*;
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [
        check_and_explain_name_the_driver, it_is_named_after_containerd_has_deleted_the_bundle,
        watch_repairs_it_on_crio, watch_repairs_it_on_containerd, the_hook_labels_it,
        a_mount_that_holds_no_labels_is_not_offered_a_relabel, a_driver_is_not_blamed_without_cause,
        a_drivers_name_is_escaped, a_volume_that_works_at_s0_needs_no_cure,
    ],
}

const DISK: &str = "/mnt/v";
const DRIVER: &str = "hostpath.csi.k8s.io";
const CAUSE: &str = "the CSI driver hostpath.csi.k8s.io dropped the context= option";

/// A pod whose volume nobody has labelled. Also returns that volume and the container's bundle.
fn crashing() -> (Pod, PathBuf, PathBuf) {
    directory(DISK, "var_lib_t:s0");
    let pod = Pod::new("web", LEVEL);
    let volume = pod.claim(DISK);
    record(&volume, DRIVER, A);
    let bundle = pod.run(&[(&volume, "/v")]);
    let asked = json!([
        { "host_path": volume, "container_path": "/v", "selinux_relabel": false },
        { "host_path": pod.token, "container_path": TOKEN, "selinux_relabel": true },
    ]);
    pod.edit(|spec| spec["annotations"]["io.kubernetes.cri-o.Volumes"] = asked.to_string().into());
    (pod, volume, bundle)
}

fn record(volume: &Path, driver: &str, context: &str) {
    let data = json!({
        "driverName": driver, "seLinuxMountContext": context, "volumeLifecycleMode": "Persistent",
    });
    fs::write(volume.with_file_name("vol_data.json"), data.to_string()).unwrap();
}

fn denial() -> String {
    denied("read file", "path=\"/v/data\"", "var_lib_t:s0")
}

fn row() -> Value {
    let rows = helper("check --pod shop/web --json").json()["volumes"].take();
    rows.as_array().unwrap().iter().find(|row| row["volume"] == "pv").unwrap().clone()
}

#[track_caller]
fn is_named_with_the_cure(ran: &Ran) {
    assert_eq!(ran.stdout.lines().filter(|line| line.contains(CAUSE)).count(), 1, "{ran:#?}");
    ran.says("relabel-helper watch --hook").says("seLinuxMount: false");
}

fn check_and_explain_name_the_driver() {
    crashing();
    let option = json!({ "driver": DRIVER, "context": A });
    for found in [WRONG, B] {
        set_labels(DISK, found);
        for flags in ["--pod shop/web", "--all-pods", "--quick --all-pods"] {
            is_named_with_the_cure(helper(&format!("check {flags}")).exits(1));
        }
        is_named_with_the_cure(helper("explain --pod shop/web").exits(0));
        assert_eq!(row()["dropped_context"], option);
    }
    set_labels(DISK, WRONG);
    is_named_with_the_cure(&with_input("explain", denial()));
    is_named_with_the_cure(&with_input("explain --pod shop/web", denial()));
    assert_eq!(finds(&denial(), "wrong_type")["dropped_context"], option);

    assert_eq!(is_cured(&denial(), "wrong_type"), "relabel-helper apply --pod shop/web");
    helper("check --pod shop/web").exits(0).never_says(DRIVER);
    with_input("explain --all", denial()).says("already fixed").never_says(DRIVER);
    assert_eq!(row()["dropped_context"], option);
}

fn it_is_named_after_containerd_has_deleted_the_bundle() {
    let (pod, ..) = crashing();
    pod.stop();
    pod.move_to_containerd();
    is_named_with_the_cure(helper("check --pod shop/web").exits(1));
    is_named_with_the_cure(&helper("explain --pod shop/web"));
    is_named_with_the_cure(&with_input("explain", denial()));
}

fn is_repaired() {
    // An earlier pod's level, or none at all.
    for found in [B, WRONG] {
        set_labels(DISK, found);
        let watcher = Watcher::start("--repair");
        watcher.wait_for_log(CAUSE);
        watcher.wait_for_log("repair: shop/web pv: 2 changed");
        watcher.wait_for(&[]);
        assert_all(DISK, A);
        assert_eq!(watcher.stop(), Some(0));
    }
}

fn watch_repairs_it_on_crio() {
    crashing();
    is_repaired();
}

fn watch_repairs_it_on_containerd() {
    crashing().0.move_to_containerd();
    is_repaired();
}

fn the_hook_labels_it() {
    let (.., bundle) = crashing();
    hook(bundle, "--strict").exits(0);
    assert_all(DISK, A);
}

fn a_volume_that_works_at_s0_needs_no_cure() {
    crashing();
    helper("apply --no-undo --force --shared /mnt/v").exits(0);
    helper("check --pod shop/web").exits(0).says("usable as it is").never_says("watch --hook");
}

fn a_mount_that_holds_no_labels_is_not_offered_a_relabel() {
    let (_, volume, _) = crashing();
    Pretence::start().show(&volume, &format!("ext4 /dev/sdb rw,context={WRONG}"));
    helper("check --pod shop/web").exits(1).says(CAUSE).never_says("watch --hook");
    helper("explain --pod shop/web").says(CAUSE).says("mountOptions").never_says("watch --hook");
}

fn a_driver_is_not_blamed_without_cause() {
    let (_, volume, _) = crashing();
    for context in ["", "not a label"] {
        record(&volume, DRIVER, context);
        helper("check --pod shop/web").exits(1).never_says(DRIVER);
        assert_eq!(finds(&denial(), "wrong_type")["dropped_context"], Value::Null);
    }
    // The kernel respells the option that a driver passes on.
    record(&volume, DRIVER, &at("s0:c20,c10"));
    Pretence::start().show(&volume, &format!("ext4 /dev/sdb rw,context=\"{A}\""));
    assert_eq!(row().get("dropped_context"), None);
}

fn a_drivers_name_is_escaped() {
    let (_, volume, _) = crashing();
    record(&volume, "odd\n\x1b[2J", A);
    for command in ["check", "explain"] {
        helper(&format!("{command} --pod shop/web")).says("driver odd\\n").never_says("\x1b");
    }
    let watcher = Watcher::start("");
    watcher.wait_for_log("driver odd\\n");
    assert!(!watcher.log().contains('\x1b'));
}
