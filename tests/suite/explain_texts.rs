//! `explain` on what people paste: messages, summaries, and denials from other machines.

use serde_json::json;

use crate::support::command::with_input;
use crate::support::scene::*;
use crate::support::*;

tests! {
    Mounts: [
        a_failed_relabel_names_the_pod_the_volume_and_the_cause,
        a_slow_start_leads_to_the_set_up_for_large_volumes,
        conflicting_labels_lead_to_one_level,
        no_denial_is_never_said_of_a_text_that_reports_one,
        a_summary_is_dropped_beside_its_record,
        each_cause_off_the_node_has_its_own_remedy,
        talos_and_bottlerocket_get_their_own_types_and_no_command,
        a_compressed_log_is_named,
        a_silent_pipe_is_pointed_out,
        since_narrows_and_each_finding_has_its_times,
        the_hosts_denials_are_one_line,
    ],
}

const ALERT: &str = "Mar 04 09:00:01 n1 setroubleshoot[5]: SELinux is preventing /usr/bin/ship from \
    write access on the file offsets. For complete SELinux messages run: sealert -l \
    00000000-1111-4222-8333-444444444444\n";

fn a_failed_relabel_names_the_pod_the_volume_and_the_cause() {
    let path = "/var/lib/kubelet/pods/uid-web/volumes/kubernetes.io~csi/pv/mount";
    let event = |error| format!("Error: relabel failed {path}: lsetxattr {path}/a: {error}");
    let read_only = event("read-only file system");
    with_input("explain", &read_only).says("uid-web: 1 message").says("volume  pv\n");

    directory("/mnt/pv", "tmpfs_t:s0");
    let volume = Pod::new("web", LEVEL).claim("/mnt/pv");
    assert_eq!(finds(&read_only, "relabel_failed")["doubt"], "writable_now");
    mounts::make_read_only(volume);
    assert!(finds_no_command(&read_only, "relabel_failed")["doubt"].is_null());
    for (error, advice) in [
        ("read-only file system", "readOnly: true"),
        ("operation not supported", "context="),
        ("operation not permitted", "lsattr"),
        ("no space left on device", "expand the volume"),
        ("invalid argument", "seLinuxOptions"),
    ] {
        with_input("explain", event(error)).says("shop/web").says("pv (csi)").says(advice);
    }
    with_input("explain", "relabel failed /srv/a\x08b: permission denied")
        .says("/srv/a")
        .never_says("\x08");
}

fn a_slow_start_leads_to_the_set_up_for_large_volumes() {
    let deadline =
        "  Warning  Failed  9m (x4 over 15m)  kubelet  Error: context deadline exceeded\n";
    let reserved = "  Warning  Failed  1m (x9 over 13m)  kubelet  Error: error reserving ctr name \
        k8s_app_web_shop_uid-web_0 for id 0123: name is reserved\n";
    let both = format!("{deadline}{reserved}");
    for (text, doubt) in [
        (deadline, "only_a_timeout"),
        (reserved, "only_a_timeout"),
        (&both, "circumstantial"),
        (&both.replace("  ", " \u{a0}"), "circumstantial"),
    ] {
        assert_eq!(finds_no_command(text, "slow_relabel")["doubt"], doubt);
    }
    let containerds = "failed to reserve container name \"app_web_shop_uid-web_0\": name is taken";
    with_input("explain", containerds)
        .says("shop/web")
        .says("advice  containerd cannot skip its walk")
        .says("seLinuxMount: true")
        .says("deploy/levels")
        .never_says("--try-skip");

    let pod = Pod::new("web", LEVEL);
    assert_eq!(finds(&both, "unknown")["doubt"], "slow_elsewhere");
    directory("/mnt/pv", "mnt_t:s0");
    pod.claim("/mnt/pv");
    with_input("explain", &both)
        .says("shop/web (s0:c10,c20): 9 messages")
        .says("pv (csi)")
        .says("install --try-skip")
        .says("large-volumes.md");
    let elsewhere = reserved.replace("Error:", "Currently at stage container storage creation:");
    with_input("explain", elsewhere).says("nothing points to a relabel").never_says("--try-skip");
}

fn conflicting_labels_lead_to_one_level() {
    Pod::new("other", OTHER_LEVEL);
    let kubelets = format!(
        "Name: web\nNamespace: shop\n  Warning  FailedMount  5s  kubelet  Unable to attach or mount \
         volumes: conflicting SELinux labels of volume pv: \"{B}\" and \"{A}\""
    );
    let finding = finds_no_command(&kubelets, "label_conflict");
    let named = [
        &finding["pods"][0]["name"],
        &finding["owners"][0]["name"],
        &finding["volumes"][0]["volume"],
    ];
    assert_eq!(named, [&json!("shop/web"), &json!("shop/other"), &json!("pv")]);
    for text in [
        &kubelets,
        "SELinuxLabel \":::s0:c1,c2\" conflicts with pod b that uses the same volume as this pod",
        "it is already mounted to a different pod with a different SELinux label",
        "SELinux: mount invalid.  Same superblock, different security settings for (dev 0:52)",
    ] {
        with_input("explain", text)
            .says("seLinuxOptions.level")
            .says("seLinuxChangePolicy: Recursive");
    }
}

fn no_denial_is_never_said_of_a_text_that_reports_one() {
    let sealert = "sealert -l 00000000-1111-4222-8333-444444444444 | relabel-helper explain";
    for (text, next) in [
        (ALERT, sealert),
        (&ALERT.replace("SELinux is preventing", "SELinux hindert"), sealert),
        ("SELinux is preventing cat from read access on the file a.", "sealert -l '*' |"),
        ("#===== container_t =====\nallow container_t var_lib_t:file read;", "ausearch"),
        (
            "1. 03/04/26 09:00:01 cat u:r:container_t:s0 257 file read u:object_r:var_t:s0 denied 45",
            "ausearch",
        ),
        ("type=AVC avc: denied ... tclass=file", "ausearch"),
        ("type=SELINUX_ERR msg=audit(1.0:1): op=setxattr invalid_context=\"x\"", "refused a label"),
        ("audit: type=1400 audit(1.0:1): apparmor=\"DENIED\" operation=\"open\"", "AppArmor"),
        ("type=AVC msg=audit(1.0:1): avc:  denied", "paste whole records"),
        ("(allow container_t var_lib_t (file (read)))", "paste whole records"),
        ("Target Context     system_u:object_r:var_lib_t:s0", "paste whole records"),
        ("libc.so.6: cannot change memory protections", "image store"),
        ("write /proc/self/attr/keycreate: invalid argument", "seLinuxOptions"),
        (
            "mount failed\nMounting arguments: -t ext4 -o context=\"u:r:t:s0\",defaults /dev/a /b",
            "context= mount",
        ),
    ] {
        with_input("explain", text).exits(0).says(next).never_says("No SELinux denial");
    }
}

fn a_summary_is_dropped_beside_its_record() {
    let record = |name| denied("write file", &format!("name=\"{name}\""), "var_t:s0");
    finds(&format!("{ALERT}{}", record("offsets")), "host_path");
    with_input("explain", format!("{ALERT}{}", record("another"))).says("sealert").says("var_t:s0");
    let (without_id, _) = ALERT.split_once("For complete").unwrap();
    finds(&format!("{ALERT}{without_id}"), "unknown");
}

#[expect(clippy::too_many_lines, reason = "it is a table")]
fn each_cause_off_the_node_has_its_own_remedy() {
    let (pod, engine) =
        (&*format!("system_r:container_t:{LEVEL}"), "system_r:container_runtime_t:s0");
    let file = "object_r:container_file_t:s0:c1,c2";
    for (source, access, subject, target, verdict, advice) in [
        (
            pod,
            "read file",
            "path=\"/lib/libc.so.6\"",
            "var_t:s0",
            "image_store",
            "semanage fcontext -a -e",
        ),
        (
            pod,
            "read file",
            "path=\"/usr/lib64/libc.so.6\"",
            "data_home_t:s0",
            "image_store",
            ".local/share",
        ),
        (
            pod,
            "open chr_file",
            "name=\"kvm\"",
            "kvm_device_t:s0",
            "device",
            "container_use_devices",
        ),
        (
            pod,
            "open chr_file",
            "name=\"card0\"",
            "dri_device_t:s0",
            "device",
            "container_use_dri_devices",
        ),
        (
            pod,
            "write dir",
            "name=\"a\" dev=\"cgroup2\"",
            "cgroup_t:s0",
            "host_file",
            "container_manage_cgroup",
        ),
        (
            pod,
            "read dir",
            "name=\"/\" dev=\"0:52\"",
            "nfs_t:s0",
            "needs_context_mount",
            "virt_use_nfs",
        ),
        (pod, "read dir", "name=\"a\" dev=\"sdb\"", "nfs_t:s0", "unknown", "cannot tell"),
        (pod, "write dir", "name=\"store\"", "usr_t:s0", "host_path", "apply --shared"),
        (pod, "write dir", "name=\"etcd\"", "var_lib_t:s0", "host_path", "probably a hostPath"),
        (pod, "write dir", "name=\"db\"", "unlabeled_t:s0", "wrong_type", "probably wrong type"),
        (
            pod,
            "read file",
            "path=\"/lib/libc.so.6\"",
            "container_file_t:s0:c3,c4",
            "image_store",
            "restorecon -RF",
        ),
        (
            pod,
            "name_bind tcp_socket",
            "src=80",
            "http_port_t:s0",
            "not_a_file_label",
            "audit2allow",
        ),
        (
            pod,
            "read file",
            "name=\"a\"",
            "container_file_t:s0:c3,c4",
            "other_categories",
            "No allow rule",
        ),
        (pod, "relabelto file", "name=\"a\"", "nfs_t:s0", "not_a_file_label", "cp -a"),
        (
            engine,
            "relabelto filesystem",
            "",
            "container_file_t:s0",
            "context_mount_denied",
            "Recursive",
        ),
        (engine, "relabelfrom dir", "name=\"a\"", "var_t:s0", "relabel_denied", "context="),
        (
            engine,
            "transition process",
            "",
            "container_file_t:s0:c1,c2",
            "process_label",
            "seLinuxOptions",
        ),
        (file, "associate filesystem", "dev=\"sdb\"", "fs_t:s0", "needs_context_mount", "context="),
        (
            "system_r:kubelet_t:s0",
            "getattr filesystem",
            "",
            "security_t:s0",
            "kubelet_blind",
            "watch --hook",
        ),
    ] {
        let denial = denied_to(source, access, subject, target);
        finds_no_command(&denial, verdict);
        with_input("explain", denial).says(advice).never_says("must not be relabelled");
    }
    let start =
        denied_to("system_r:init_t:s0", "transition process", "", &format!("container_t:{LEVEL}"));
    with_input("explain", start.replace("object_r", "system_r")).says("outside its own domain");
}

fn talos_and_bottlerocket_get_their_own_types_and_no_command() {
    let (talos, privileged) = ("system_r:pod_t:s0", "system_r:control_t:s0-s0:c0.c1023");
    let pod = &*format!("system_r:container_t:{LEVEL}");
    for (source, access, subject, target, advice) in [
        (
            talos,
            "write dir",
            "name=\"a\" dev=\"sdb\"",
            "unlabeled_t:s0",
            "context=system_u:object_r:ephemeral_t:s0 ",
        ),
        (
            talos,
            "write dir",
            "name=\"a\" dev=\"tmpfs\"",
            "network_fs_t:s0",
            "cannot tell which file",
        ),
        ("system_r:pod_containerd_t:s0", "relabelfrom filesystem", "", "fs_t:s0", "a newer policy"),
        (privileged, "relabelto filesystem", "", "data_t:s0:c1,c2", "a newer policy"),
        (
            privileged,
            "relabelfrom dir",
            "comm=\"containerd\" name=\"a\"",
            "local_t:s0",
            "data_t:s0",
        ),
        (pod, "write file", "name=\"a\"", "data_t:s0:c3,c4", "another pod's categories"),
        (pod, "write sock_file", "name=\"api.sock\"", "api_socket_t:s0", "this system's manual"),
    ] {
        let wrapped = denied_to(source, access, subject, target).replace(" tc", " \\\n  tc");
        let answer = with_input("explain", wrapped);
        answer
            .says(advice)
            .never_says("container_file_t")
            .never_says("  fix ")
            .never_says("setsebool");
    }
}

fn a_silent_pipe_is_pointed_out() {
    // The pipe is held open until the note has been written.
    sh("until [ -s /run/said ]; do sleep 0.1; done | /run/relabel-helper explain 2>/run/said; cat /run/said")
        .says("Waiting for a log on stdin");
}

fn a_compressed_log_is_named() {
    sh("echo a | gzip | $HELPER explain").exits(2).logs("compressed gzip").logs("zcat");
    with_input("explain", b"\x28\xb5\x2f\xfd\x04").exits(2).logs("zstdcat");
    with_input("explain --json", "BZh91AY").exits(2).says("bzcat").has(&json!({ "exit_code": 2 }));
}

fn since_narrows_and_each_finding_has_its_times() {
    let denial = denied("read dir", "name=\"a\"", "cifs_t:s0");
    let at = |second: u64| format!("type=AVC msg=audit({second}.100:1): {denial}");
    let log = [at(1_700_003_600), at(1_700_000_000), at(1_700_007_200)].concat();
    let finding = finds(&log, "needs_context_mount");
    assert_eq!(
        [&finding["first"], &finding["last"]],
        ["2023-11-14T22:13:20Z", "2023-11-15T00:13:20Z"]
    );

    std::fs::write("/mnt/log", log.clone() + &denial).unwrap();
    sh("TZ=CET-1 $HELPER explain --since '2023-11-15 00:13:20' /mnt/log")
        .says("3 denials")
        .says("2023-11-15 00:13:20 to 2023-11-15 01:13:20 CET")
        .says("Left out: 1 record older than --since")
        .says("1 record without a time");
    with_input("explain --since 10m", log)
        .exits(0)
        .says("older than --since")
        .never_says("No SELinux");
    helper("explain --since lately").exits(2).logs("--since").logs("such as 10m");
}

fn the_hosts_denials_are_one_line() {
    let of = |source| denied_to(source, "read file", "name=\"a\"", "shadow_t:s0");
    let log = [of("system_r:httpd_t:s0"), of("system_r:sshd_t:s0")].concat();
    let answer = with_input("explain", &log);
    assert_eq!(answer.says("2 denials outside").says("httpd_t, sshd_t").stdout.lines().count(), 1);
    answer.says("a newer policy or a module");
    with_input("explain --all", &log)
        .says("read file on a by app")
        .says("audit2allow")
        .never_says("spc_t");
    assert_eq!(with_input("explain --json", &log).json()["findings"].as_array().unwrap().len(), 2);
    let hooks =
        denied_to("system_r:crio_t:s0", "relabelto file", "comm=\"relabel-helper\"", "var_t:s0");
    with_input("explain", hooks).says("the hook itself was denied");
    let login =
        denied_to("system_r:sshd_t:s0", "search dir", "name=\"me\"", "container_file_t:s0:c1,c2");
    with_input("explain", login)
        .says("labelled for containers")
        .says("restorecon -RF")
        .says("If both need");
}
