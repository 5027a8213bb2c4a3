//! `explain` on the captured node and its logs.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::support::command::with_input;
use crate::support::node::*;
use crate::support::scene::{LEVEL, OTHER_LEVEL, Pod, TOKEN, denied, denied_to, directory, finds};
use crate::support::*;

tests! {
    Mounts: [
        each_log_of_the_node_leads_to_coredns,
        input_is_the_file_or_a_pipe_or_the_audit_log,
        off_the_node_the_command_has_the_level,
        a_denial_leads_to_its_volume_or_to_none,
        each_verdict_is_reached,
        advice_lasts_and_commands_look_where_explain_did,
        a_level_that_fits_several_pods_lists_them,
        the_journals_two_copies_count_once,
        endless_variety_is_counted_in_bounded_memory,
    ],
}

const LOGS: [&str; 3] = [
    include_str!("../fixtures/audit/audit.log"),
    include_str!("../fixtures/audit/ausearch.txt"),
    include_str!("../fixtures/audit/ausearch-i.txt"),
];
const COREDNS: &str = "s0:c200,c549";

fn denial(level: &str, subject: &str, target: &str, class: &str) -> String {
    format!(
        "avc:  denied  {{ read }} for  pid=1 comm=\"app\" {subject} \
         scontext=system_u:system_r:container_t:{level} tcontext=system_u:object_r:{target} tclass={class} permissive=0\n"
    )
}

fn finding(text: &str) -> Value {
    with_input("explain --json", text).exits(0).json()["findings"][0].take()
}

fn each_log_of_the_node_leads_to_coredns() {
    Node::replay();
    let answer = without_writing(&EVERYTHING, || with_input("explain", LOGS[0]));
    let expected = "\
kube-system/coredns (s0:c200,c549): 6 denials
  volume  config-volume (configMap)
  denied  read lnk_file on Corefile by coredns
  cause   wrong type: it is var_lib_t:s0, and the pod needs container_file_t:s0:c200,c549
  fix     relabel-helper apply --pod kube-system/coredns
";
    assert!(answer.stdout.starts_with(expected), "{}", answer.stdout);
    answer.says("kubelet asked for no relabel").says("permissive: nothing was blocked");
    let quoted = LOGS[2].replace(' ', "\r\n> ");
    // The captured node's zone was UTC, and `ausearch -i` writes local times.
    let in_utc = |log| {
        fs::write("/mnt/log", log).unwrap();
        sh("TZ=UTC $HELPER explain /mnt/log").exits(0).stdout.clone()
    };
    assert_eq!(in_utc(LOGS[1]), in_utc(LOGS[0]));
    assert_eq!(in_utc(LOGS[2]), in_utc(LOGS[0]));
    assert_eq!(in_utc(&quoted), in_utc(LOGS[0]));
    helper("apply --pod kube-system/coredns").exits(0);
    let coredns = json!([{ "name": "kube-system/coredns" }]);
    with_input("explain --json", LOGS[0])
        .has_finding(&json!({ "verdict": "already_fixed", "pods": coredns }))
        .never_says("--pod kube-system/coredns");
}

fn input_is_the_file_or_a_pipe_or_the_audit_log() {
    mounts::tmpfs("/var/log");
    sh("$HELPER explain < /dev/null").exits(2).logs("/var/log/audit/audit.log").logs("journalctl");
    fs::create_dir("/var/log/audit").unwrap();
    fs::write("/var/log/audit/audit.log", LOGS[0]).unwrap();
    let of_the_log = json!({ "names": ["Corefile"] });
    sh("$HELPER explain --json < /dev/null").exits(0).has_finding(&of_the_log);
    helper("explain --json /var/log/audit/audit.log").exits(0).has_finding(&of_the_log);
    with_input("explain", "<no matches>\n").exits(0).says("No SELinux denial in stdin");
    with_input("explain", "avc: denied { read } for ...")
        .exits(0)
        .says("cut short")
        .never_says("No SELinux");
    sh("gzip < /var/log/audit/audit.log | $HELPER explain").exits(2).logs("zcat");
    helper("explain /mnt/missing").exits(2);
}

fn off_the_node_the_command_has_the_level() {
    let found = finding(&denial("s0:c26,c5", "name=1B5B324A", "tmpfs_t:s0", "file"));
    assert_eq!((&found["verdict"], &found["names"]), (&json!("wrong_type"), &json!(["\x1b[2J"])));
    assert_eq!(
        found["commands"],
        json!(["relabel-helper apply --level s0:c5,c26 /var/lib/kubelet/pods/POD_UID"])
    );
    with_input("explain", denial("s0:c1,c2", "name=1B5B324A", "tmpfs_t:s0", "file"))
        .never_says("\x1b");
    let pipe = denial("s0:c1,c2", "path=\"pipe:[1]\"", "init_t:s0", "fifo_file")
        .replace("object_r", "system_r");
    assert_eq!(finding(&pipe)["verdict"], "not_a_file_label");
    for (target, class, verdict) in [
        ("container_file_t:s0:c3,c4", "file", "other_categories"),
        ("container_file_t:s0", "file", "not_a_file_label"),
        ("cifs_t:s0", "dir", "needs_context_mount"),
        ("shadow_t:s0", "file", "host_file"),
        ("http_port_t:s0", "tcp_socket", "not_a_file_label"),
    ] {
        assert_eq!(
            finding(&denial("s0:c1,c2", "name=\"x\"", target, class))["verdict"],
            verdict,
            "{target}"
        );
    }
}

/// The verdicts are those that the manual lists, so a new one needs a row here.
fn each_verdict_is_reached() {
    let pod = Pod::new("web", LEVEL);
    let config = pod.volume("configmap/config", "var_lib_t:s0");
    let stolen = pod.volume("empty-dir/stolen", &format!("container_file_t:{OTHER_LEVEL}"));
    let open = pod.volume("empty-dir/open", "container_file_t:s0");
    directory("/srv/host", "var_t:s0");
    pod.run(&[(&config, "/c"), (&stolen, "/s"), (&open, "/o"), ("/srv/host".as_ref(), "/h")]);
    let open = |path: &str, target: &str| denied("open file", &format!("path=\"{path}\""), target);
    let (engine, file) = ("system_r:container_runtime_t:s0", "object_r:container_file_t:s0:c1,c2");
    let reserved =
        "Error: error reserving ctr name k8s_app_db_shop_uid-db_0 for id 01: name is reserved";
    let cases = [
        ("wrong_type", open("/c/data", "var_lib_t:s0")),
        ("other_categories", open("/s/data", &format!("container_file_t:{OTHER_LEVEL}"))),
        ("already_fixed", open(&format!("{TOKEN}/token"), "tmpfs_t:s0")),
        ("host_path", open("/h/data", "var_t:s0")),
        ("image_store", denied("open file", "path=\"/bin/sh\" dev=\"overlay\"", "var_lib_t:s0")),
        ("host_file", denied("read file", "name=\"shadow\"", "shadow_t:s0")),
        ("needs_context_mount", denied("read dir", "name=\"/\" dev=\"0:52\"", "nfs_t:s0")),
        ("device", denied("open chr_file", "name=\"kvm\"", "kvm_device_t:s0")),
        ("not_a_file_label", denied("name_bind tcp_socket", "src=80", "http_port_t:s0")),
        ("unknown", denial("s0:c1,c2", "name=\"a\" dev=\"sdb\"", "nfs_t:s0", "dir")),
        ("mount_label", denied_to(file, "associate filesystem", "dev=\"tmpfs\"", "lib_t:s0")),
        (
            "context_mount_denied",
            denied_to(engine, "relabelto filesystem", "", "container_file_t:s0"),
        ),
        ("relabel_denied", denied_to(engine, "relabelfrom dir", "name=\"a\"", "var_t:s0")),
        ("process_label", denied_to(engine, "transition process", "", "container_file_t:s0:c1,c2")),
        (
            "kubelet_blind",
            denied_to("system_r:kubelet_t:s0", "getattr filesystem", "", "security_t:s0"),
        ),
        ("relabel_failed", "relabel failed /srv/a: no space left on device".into()),
        ("slow_relabel", reserved.into()),
        ("label_conflict", format!("conflicting SELinux labels of volume pv: \"{B}\" and \"{A}\"")),
    ];
    for (verdict, text) in &cases {
        finds(text, verdict);
    }
    helper("explain --json --pod shop/web")
        .exits(0)
        .has_finding(&json!({ "verdict": "not_isolated" }));

    let manual = include_str!("../../docs/reference.md");
    let table = manual.lines().skip_while(|line| !line.starts_with("| Verdict |"));
    let listed: String = table.map_while(|line| line.split('|').nth(1)).collect();
    let reached = cases.iter().map(|(verdict, _)| *verdict).chain(["not_isolated"]);
    assert_eq!(listed.split('`').skip(1).step_by(2).collect::<BTreeSet<_>>(), reached.collect());
}

fn a_denial_leads_to_its_volume_or_to_none() {
    let node = Node::replay();
    let token = node.volume("coredns", "projected/kube-api-access-sdrbc");
    set_labels(&token, &at("s0:c5,c26"));
    let in_token = "path=\"/run/secrets/kubernetes.io/serviceaccount/..2026/token\" dev=\"tmpfs\"";
    for (subject, target, verdict, volume) in [
        (
            "name=\"/\" dev=\"tmpfs\"",
            "container_file_t:s0:c5,c26",
            "other_categories",
            Some("kube-api-access-sdrbc"),
        ),
        (in_token, "tmpfs_t:s0", "other_categories", Some("kube-api-access-sdrbc")),
        (
            "name=\"..2020_rotated\" dev=\"vda\"",
            "var_lib_t:s0",
            "wrong_type",
            Some("config-volume"),
        ),
        ("path=\"/etc/hosts\" dev=\"vda\"", "var_lib_t:s0", "wrong_type", Some("etc-hosts")),
        ("path=\"/bin/Corefile\" dev=\"vda\"", "var_lib_t:s0", "image_store", None),
        ("name=\"elsewhere\" dev=\"vda\"", "var_lib_t:s0", "host_file", None),
        ("name=\"Corefile\" dev=\"overlay\"", "etc_t:s0", "host_file", None),
        ("name=\"share\" dev=\"0:50\"", "nfs_t:s0", "needs_context_mount", None),
    ] {
        let found = finding(&denial(COREDNS, subject, target, "file"));
        assert_eq!(
            (&found["verdict"], found["volumes"][0]["volume"].as_str()),
            (&json!(verdict), volume),
            "{subject}"
        );
        assert_eq!(found["commands"].as_array().unwrap().len(), usize::from(volume.is_some()));
    }
    let found = finding(&denial(COREDNS, in_token, "tmpfs_t:s0", "file"));
    assert_has(&found, &json!({ "owners": [{ "name": "default/descending-level" }] }));
}

fn a_level_that_fits_several_pods_lists_them() {
    let node = Node::replay();
    node.edit("shares-pv.app", |spec| {
        set_level(spec, "s0:c5,c26");
        spec["annotations"]["io.kubernetes.cri-o.Volumes"] = r#"[{"selinux_relabel":true}]"#.into();
    });
    let log = denial("s0:c5,c26", "name=\"app.conf\"", "var_lib_t:s0", "lnk_file");
    let pods = ["default/descending-level", "default/shares-pv"];
    with_input("explain --json", &log)
        .has(&json!({ "kubelet_asks_for_no_relabel": false }))
        .has_finding(
            &json!({ "commands": pods.map(|pod| format!("relabel-helper apply --pod {pod}")) }),
        );
    with_input("explain", log).says(&format!("one of {}", pods.join(", ")));
}

fn the_journals_two_copies_count_once() {
    let avc = denial(COREDNS, "name=\"x\"", "tmpfs_t:s0", "file");
    let event = format!(
        "Jan 02 n1 audit[1]: AVC {avc}Jan 02 n1 kernel: audit: type=1400 audit(1.2:3): {avc}"
    );
    assert_eq!(finding(&event.repeat(3))["count"], 3);
}

fn endless_variety_is_counted_in_bounded_memory() {
    let log: String = (0..5000)
        .map(|n| denial(COREDNS, &format!("name=\"f{n}\""), "tmpfs_t:s0", "file"))
        .collect();
    let found = finding(&log);
    assert_eq!((&found["count"], found["names"].as_array().unwrap().len()), (&json!(5000), 5));

    // Denials that differ in more than a name cannot be merged, so all but 2,000 must be dropped.
    let log = (0..5000).map(|n| denial(COREDNS, "name=\"f\"", &format!("t{n}_t:s0"), "file"));
    let answer = with_input("explain --json", log.collect::<String>()).exits(0).json();
    assert_eq!([&answer["denials"], &answer["dropped"]], [2000, 3000]);
    let log = (0..1500).map(|n| format!("relabel failed /srv/{n}: permission denied\n\n"));
    let answer = with_input("explain --json", log.collect::<Vec<_>>().concat()).exits(0).json();
    assert_eq!([&answer["messages"], &answer["dropped"]], [1000, 500]);
}

fn advice_lasts_and_commands_look_where_explain_did() {
    Node::replay();
    let command = "relabel-helper apply --pod kube-system/coredns --engine-root /run/more";
    with_input("explain --json --engine-root /run/more", LOGS[0])
        .has_finding(&json!({ "commands": [command] }));
    with_input("explain", denial(COREDNS, "name=\"x\"", "cifs_t:s0", "dir"))
        .says(&format!("context=\"{SHARED}\""))
        .never_says(&format!("{COREDNS}\""));
}
