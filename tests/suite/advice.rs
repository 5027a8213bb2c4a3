//! Whether what `explain` advises fits the node, and lasts.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::command::with_input;
use crate::support::scene::*;
use crate::support::*;

tests! {
    Mounts: [
        a_fix_for_one_pod_on_containerd_says_what_would_last,
        a_fix_for_podmans_level_says_how_to_keep_it,
        a_bind_mount_is_followed_to_its_directory_and_its_other_users,
        the_whole_record_decides,
        a_slow_start_gets_the_remedy_of_its_platform,
        the_rotated_audit_log_is_read_too,
        a_refusal_names_a_way_forward,
    ],
    Root: [no_command_is_offered_that_would_fail],
}

const LEVEL: &str = "s0:c10,c20";

fn denial(process: &str, fields: &str, permission: &str, target: &str) -> String {
    format!(
        "type=AVC msg=audit(1700000000.100:10): avc:  denied  {{ {permission} }} for  pid=9 {fields} \
         scontext=system_u:system_r:{process}:{LEVEL} tcontext=system_u:object_r:{target} tclass=file\n"
    )
}

fn denial_of_data(target: &str) -> String {
    denial("container_t", "comm=\"app\" name=\"data\"", "read", target)
}

fn first(text: &str) -> Value {
    with_input("explain --json", text).exits(0).json()["findings"][0].take()
}

fn advises(finding: &Value, words: &str) -> bool {
    finding["advice"].as_str().is_some_and(|advice| advice.contains(words))
}

fn a_fix_for_one_pod_on_containerd_says_what_would_last() {
    let pod = Pod::new("web", LEVEL);
    pod.run(&[(&pod.volume("empty-dir/cache", "var_lib_t:s0"), "/cache")]);
    assert!(!advises(&first(&denial_of_data("var_lib_t:s0")), "watch --hook"));
    pod.move_to_containerd();
    let finding = first(&denial_of_data("var_lib_t:s0"));
    assert_eq!(finding["commands"], json!(["relabel-helper apply --pod shop/web"]));
    assert!(advises(&finding, "watch --hook") && advises(&finding, "/sys/fs/selinux"));
}

fn a_fix_for_podmans_level_says_how_to_keep_it() {
    directory("/srv/photos", "var_t:s0");
    podman("one", LEVEL, "/srv/photos", true);
    assert!(advises(&first(&denial_of_data("var_t:s0")), "label=level:s0:c10,c20"));
}

fn a_bind_mount_is_followed_to_its_directory_and_its_other_users() {
    directory("/srv/photos", "var_t:s0");
    mounts::bind("/srv/photos", "/mnt/volumes/photos/_data");
    podman("one", LEVEL, "/mnt/volumes/photos/_data", true);
    podman("two", "s0:c30,c40", "/srv/photos", false);
    let finding = first(&denial_of_data("var_t:s0"));
    assert_eq!(finding["host_paths"][0]["path"], "/srv/photos");
    assert_eq!(
        finding["commands"],
        json!(["relabel-helper apply --shared /srv/photos --no-follow"])
    );

    directory("/srv/claim", "mnt_t:s0");
    let pod = Pod::new("web", LEVEL);
    pod.run(&[(&pod.claim("/srv/claim"), "/data")]);
    assert_eq!(first(&denial_of_data("mnt_t:s0"))["volumes"][0]["path"], "/srv/claim");
}

fn the_whole_record_decides() {
    for (process, fields, permission, target, verdict) in [
        (
            "rke2_service_t",
            "path=\"/tls/ca.crt\"",
            "watch",
            "container_var_lib_t:s0",
            "not_a_file_label",
        ),
        ("container_t", "path=\"/usr/bin/bash\"", "map", "fusefs_t:s0", "not_a_file_label"),
        ("container_t", "name=\"Corefile\"", "watch", "var_lib_t:s0", "wrong_type"),
        ("container_t", "path=\"/pause\"", "read execute", "mnt_t:s0", "image_store"),
        ("container_t", "name=\"rpmdb.sqlite\"", "read", "rpm_var_lib_t:s0", "host_file"),
        ("pod_t", "name=\"domain\" dev=\"tmpfs\"", "write", "run_t:s0", "host_file"),
    ] {
        let finding = first(&denial(process, fields, permission, target));
        assert_has(&finding, &json!({ "verdict": verdict, "commands": [] }));
    }
    let unchecked = denial("container_t", "name=\"data\"", "lock", "postgresql_db_t:s0");
    assert_ne!(first(&unchecked.replace('\n', " permissive=1\n"))["verdict"], "not_a_file_label");
    let of_a_claim = first(&denial("container_t", "name=\"pvc-1\"", "unlink", "var_lib_t:s0"));
    assert!(advises(&of_a_claim, "--host-volumes"));
}

fn a_slow_start_gets_the_remedy_of_its_platform() {
    let of_crio = "Error: Currently at stage container volume configuration: error reserving ctr name \
                   k8s_app_web_shop_uid-web_0 for id 1f: name is reserved";
    let of_containerd = "Error: failed to reserve container name \"app_web_shop_uid-web_0\"";
    let remedies = |text: &str| {
        ["--try-skip", "seLinuxMount", "deploy/levels"].map(|words| advises(&first(text), words))
    };
    assert_eq!(remedies(of_crio), [true, false, true]);
    assert_eq!(remedies(of_containerd), [false, true, true]);
    let image = "Image: quay.io/openshift/origin-cli\n\n";
    assert_eq!(remedies(&format!("{image}{of_containerd}")), [false, true, true]);
    assert_eq!(
        remedies(&format!("openshift.io/scc: restricted-v2\n\n{of_crio}")),
        [true, false, false]
    );
    host::fresh();
    fs::create_dir("/etc/machine-config-daemon").unwrap();
    assert_eq!(remedies(of_crio), [true, false, false]);

    directory("/srv/claim", "var_lib_t:s0");
    Pod::new("web", LEVEL).claim("/srv/claim");
    let unsure = first(&of_crio.replace("Currently at stage container volume configuration", ""));
    assert_has(&unsure, &json!({ "verdict": "slow_relabel", "commands": [] }));
    let finding = first(of_crio);
    assert_has(&finding, &json!({ "certainty": "certain", "doubt": null }));
    run_commands(&finding);
    assert_all("/srv/claim", A);
}

fn the_rotated_audit_log_is_read_too() {
    mounts::tmpfs("/var/log");
    for name in ["audit.log", "audit.log.1", "audit.log.2"] {
        host::put(Path::new("/var/log/audit").join(name), &denial_of_data("var_t:s0"));
    }
    sh("$HELPER explain --json </dev/null").exits(0).has(&json!({ "denials": 2 }));
}

fn a_refusal_names_a_way_forward() {
    helper("apply --shared /srv").exits(3).logs("--force");
    let share =
        "Error: preparing container 1 for attach: lsetxattr /Users/ada/src: permission denied";
    assert!(advises(&first(share), "leave out :Z and :z"));
}

fn no_command_is_offered_that_would_fail() {
    mounts::small_ext4("/srv/disk");
    directory("/srv/disk/claim", "var_t:s0");
    directory("/srv/disk/photos", "mnt_t:s0");
    let pod = Pod::new("web", LEVEL);
    pod.run(&[(&pod.claim("/srv/disk/claim"), "/data"), ("/srv/disk/photos".as_ref(), "/photos")]);
    for (top, target) in [("claim", "var_t:s0"), ("photos", "mnt_t:s0")] {
        assert_ne!(first(&denial_of_data(target))["commands"], json!([]));
        sh(&format!("cd /srv/disk/{top}; touch kept; chattr +i kept")).exits(0);
        let finding = first(&denial_of_data(target));
        assert!(finding["commands"] == json!([]) && advises(&finding, "chattr"), "{finding:#}");
    }
}
