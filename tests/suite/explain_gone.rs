//! `explain` with what is left: after the container has gone, and of a record that was trimmed.

use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use serde_json::json;

use crate::support::command::with_input;
use crate::support::scene::*;
use crate::support::*;

tests! {
    Mounts: [
        the_inode_leads_to_a_usual_mount, the_inode_leads_to_another_containers_mount,
        the_inode_leads_to_the_volume_of_a_recreated_pod, a_namesake_is_not_taken_for_the_file,
        no_command_opens_the_volumes_of_a_provisioner,
        a_persons_file_is_in_a_bind_mount, a_stray_entry_gets_the_label_of_its_top,
        no_label_is_offered_for_a_socket, podmans_failures_get_podmans_remedies,
        a_trimmed_record_is_explained_as_far_as_it_goes, every_denial_ends_with_a_next_step,
    ],
}

const KUBERNETES: [&str; 5] = ["hostPath", "kubelet", "seLinuxOptions", "--pod", " pod"];

/// The denial of a write to `path`, with its real inode.
fn write_to(path: &str, found: &str) -> String {
    let (path, name) = (Path::new(path), path.rsplit('/').next().unwrap());
    let subject = format!("name=\"{name}\" dev=\"sda3\" ino={}", path.metadata().unwrap().ino());
    denied(if path.is_dir() { "write dir" } else { "write file" }, &subject, found)
}

#[track_caller]
fn speaks_only_of_podman(text: &str) -> Ran {
    let answer = with_input("explain", text);
    for word in KUBERNETES {
        answer.never_says(word);
    }
    answer
}

fn the_inode_leads_to_a_usual_mount() {
    mounts::tmpfs("/opt");
    directory("/opt/cni/bin", "usr_t:s0");
    // The init container has exited, and only the sandbox is left.
    Pod::new("network", LEVEL).move_to_containerd();
    let denial = write_to("/opt/cni/bin", "usr_t:s0");
    let finding = finds(&denial, "host_path");
    assert_eq!(
        (&finding["host_paths"][0]["path"], &finding["certainty"]),
        (&json!("/opt/cni/bin"), &json!("certain"))
    );
    is_cured(&denial, "host_path");
    assert_all("/opt/cni/bin", SHARED);
    finds(&denial, "already_fixed");
}

fn the_inode_leads_to_another_containers_mount() {
    directory("/var/lib/site/pages", "var_lib_t:s0");
    set_labels("/var/lib/site", WRONG);
    podman("c2", OTHER_LEVEL, "/var/lib/site", true);
    let denial = write_to("/var/lib/site/pages/data", "var_lib_t:s0");
    assert_eq!(finds(&denial, "host_path")["host_paths"][0]["path"], "/var/lib/site");
    speaks_only_of_podman(&denial).says(":z and not :Z");
    assert!(is_cured(&denial, "host_path").contains("--shared /var/lib/site "));

    // An unconfined container's mount says nothing of what another one had mounted.
    directory("/var/lib/all/part", "var_lib_t:s0");
    set_labels("/var/lib/all", WRONG);
    let backup = Pod::new("backup", "s0:c50,c60");
    backup.run(&[("/var/lib/all".as_ref(), "/host")]);
    backup.edit(|spec| _ = spec["process"].take());
    let finding =
        finds_no_command(&write_to("/var/lib/all/part/data", "var_lib_t:s0"), "host_path");
    assert_eq!(finding["host_paths"][0]["path"], "/var/lib/all/part");
}

fn the_inode_leads_to_the_volume_of_a_recreated_pod() {
    directory("/var/lib/disk", "default_t:s0");
    let successor = Pod::new("web", OTHER_LEVEL);
    successor.run(&[(&successor.claim("/var/lib/disk"), "/pv")]);
    let command =
        run_commands(&finds(&write_to("/var/lib/disk/data", "default_t:s0"), "wrong_type"));
    assert_all("/var/lib/disk", B);
    assert_eq!(command, "relabel-helper apply --pod shop/web");

    let denial = write_to("/var/lib/disk/data", "container_file_t:s0:c30,c40");
    let whose = json!({ "volumes": [{ "volume": "pv" }], "owners": [{ "name": "shop/web" }] });
    assert_has(&finds_no_command(&denial, "other_categories"), &whose);
    with_input("explain", denial).never_says(":z");
}

fn a_namesake_is_not_taken_for_the_file() {
    directory("/srv/one", "var_t:s0");
    directory("/var/lib/two", "var_t:s0");
    podman("c2", OTHER_LEVEL, "/var/lib/two", true);
    let denial = denied("write file", "name=\"data\" dev=\"sda3\" ino=999999", "var_t:s0");
    let finding = finds_no_command(&denial, "host_path");
    assert_eq!((&finding["host_paths"], &finding["certainty"]), (&json!([]), &json!("probable")));
    with_input("explain", denial).says("/dev/sda3)\" -xdev -inum 999999");
}

fn no_command_opens_the_volumes_of_a_provisioner() {
    let claim = "/var/lib/rancher/k3s/storage/pvc-1";
    for (found, verdict) in
        [("container_file_t:s0:c7,c8", "other_categories"), ("var_lib_t:s0", "host_path")]
    {
        directory(claim, found);
        let finding = finds_no_command(&write_to(&format!("{claim}/data"), found), verdict);
        assert_eq!(finding["host_paths"][0]["path"], claim);
    }
}

fn a_persons_file_is_in_a_bind_mount() {
    directory("/srv/ada/project", "user_home_t:s0");
    let denial = write_to("/srv/ada/project/data", "user_home_t:s0");
    finds_no_command(&denial, "host_path");
    speaks_only_of_podman(&denial)
        .says("probably a bind mount")
        .says("/srv/ada/project (bind mount)")
        .says("Add :Z");
    for (label, certainty) in [(A, "certain"), (B, "probable")] {
        set_labels("/srv/ada/project", label);
        assert_eq!(finds(&denial, "already_fixed")["certainty"], certainty);
    }
    finds(&denied("read file", "path=\"/usr/local/bin/run\"", "user_home_t:s0"), "host_path");
    finds("avc: denied { write } for scontext=container_t tcontext=user_home_t", "host_path");
    speaks_only_of_podman(&denied("entrypoint file", "path=\"/work/run\"", "user_home_t:s0"))
        .says("Add :Z");
    speaks_only_of_podman(&denied("read dir", "name=\"ada\"", "user_home_dir_t:s0"))
        .never_says(":Z");
}

fn a_stray_entry_gets_the_label_of_its_top() {
    directory("/srv/books", "container_file_t:s0");
    podman("reader", LEVEL, "/srv/books", true);
    podman("writer", OTHER_LEVEL, "/srv/books", true);
    for (found, verdict) in
        [("container_file_t:s0:c30,c40", "other_categories"), ("user_home_t:s0", "host_path")]
    {
        set_label("/srv/books/data", &format!("system_u:object_r:{found}"));
        let denial = write_to("/srv/books/data", found);
        speaks_only_of_podman(&denial).says("it was moved there").never_says(":Z");
        is_cured(&denial, verdict);
        assert_all("/srv/books", SHARED);
    }
}

fn no_label_is_offered_for_a_socket() {
    let of_the_host = denied("write sock_file", "name=\"db.sock\"", "var_lib_t:s0");
    let of_another = denied("write sock_file", "name=\"db.sock\"", "container_file_t:s0:c30,c40");
    let check = || {
        finds_no_command(&of_the_host, "host_file");
        with_input("explain", &of_the_host).says("connectto").never_says("apply");
    };
    check();
    directory("/srv/sockets", "var_lib_t:s0");
    let _socket = UnixListener::bind("/srv/sockets/db.sock").unwrap();
    set_labels("/srv/sockets", WRONG);
    podman("c1", LEVEL, "/srv/sockets", true);
    check();
    finds(&of_the_host.replace("write", "getattr"), "host_path");
    set_labels("/srv/sockets", B);
    finds_no_command(&of_another, "other_categories");
    speaks_only_of_podman(&of_another).says("label=level:").never_says(":z");

    let connection = |server: &str| {
        denied("connectto unix_stream_socket", "path=\"/run/db.sock\"", server)
            .replace("object_r", "system_r")
    };
    finds_no_command(&connection("container_t:s0:c30,c40"), "other_categories");
    speaks_only_of_podman(&connection("container_runtime_t:s0")).says("label=disable");
}

fn podmans_failures_get_podmans_remedies() {
    for (error, remedies) in [
        ("operation not permitted", &["chown", "leave out :Z and :z", "named volume"][..]),
        ("operation not supported", &["Leave out :Z and :z", "mount it on the host"]),
        ("read-only file system", &["Leave out :Z and :z"]),
        ("invalid argument", &["--security-opt"]),
    ] {
        let answer = speaks_only_of_podman(&format!("Error: lsetxattr /srv/app/data: {error}"));
        for remedy in remedies {
            answer.says("/srv/app/data (bind mount)").says(remedy);
        }
    }
    speaks_only_of_podman(
        "Error: relabel failed \"/dev\": SELinux relabeling of /dev is not allowed",
    )
    .says("Leave out :Z");
}

fn a_trimmed_record_is_explained_as_far_as_it_goes() {
    for (fields, verdict, certainty) in [
        (
            "scontext=system_u:system_r:container_t:s0:c1,c2 tcontext=system_u:object_r:nfs_t:s0",
            "needs_context_mount",
            "probable",
        ),
        ("... tcontext=unconfined_u:object_r:user_home_t:s0 tclass=file", "host_path", "probable"),
        ("scontext=...:container_t tcontext=...:user_home_t ...", "host_path", "probable"),
        (
            "scontext=container_t tcontext=container_file_t tclass=file",
            "other_categories",
            "possible",
        ),
        (
            "scontext=u:r:container_t:s0:c1,c2 tcontext=u:object_r:container_file_t:s0:c",
            "other_categories",
            "possible",
        ),
        (
            "scontext=u:r:container_t:s0:c1,c2 tcontext=u:object_r:var_lib_t:s0\nAny ideas?",
            "wrong_type",
            "probable",
        ),
        (
            "scontext=system_u:system_r:container_t:s0:c1,c2 tcontext=system_u:obj",
            "wrong_type",
            "possible",
        ),
    ] {
        let finding =
            finds_no_command(&format!("avc: denied {{ read }} for name=\"a\" {fields}"), verdict);
        assert_eq!(
            (&finding["doubt"], &finding["certainty"]),
            (&json!("trimmed"), &json!(certainty)),
            "{fields}"
        );
    }

    let pod = Pod::new("web", LEVEL);
    pod.run(&[(&pod.volume("configmap/cfg", "var_lib_t:s0"), "/cfg")]);
    let whole = denied("read file", "name=\"data\"", "var_lib_t:s0");
    is_cured(whole.split(" tclass").next().unwrap(), "wrong_type");
}

fn every_denial_ends_with_a_next_step() {
    let mut log = String::new();
    for source in
        [&format!("system_r:container_t:{LEVEL}"), "system_r:iscsid_t:s0", "system_r:pod_t:s0"]
    {
        for access in [
            "read file",
            "write dir",
            "write sock_file",
            "open chr_file",
            "dac_override capability",
        ] {
            for subject in [
                "",
                "name=\"a\" dev=\"sdb\" ino=7",
                "path=\"/lib/libc.so.6\"",
                "name=\"a\" dev=\"tmpfs\"",
            ] {
                for target in
                    "var_lib_t usr_t user_home_t nfs_t etc_t sysfs_t odd_t container_file_t"
                        .split(' ')
                {
                    log += &denied_to(source, access, subject, &format!("{target}:s0:c7"));
                }
            }
        }
    }
    for _ in ["off the node", "on it"] {
        let answer = with_input("explain --json", &log).json();
        assert_eq!(answer["denials"], 480);
        for finding in answer["findings"].as_array().unwrap() {
            assert!(
                finding["advice"].is_string() || finding["commands"] != json!([]),
                "{finding:#}"
            );
            assert!(!finding["cause"].as_str().unwrap().starts_with("cannot tell"), "{finding:#}");
        }
        Pod::new("web", LEVEL).run(&[]);
    }
}
