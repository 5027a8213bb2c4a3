//! `explain` on the node: which mount it blames, and that what it offers works.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use serde_json::json;

use crate::support::command::with_input;
use crate::support::node::{CRIO_BUNDLES, Node};
use crate::support::scene::*;
use crate::support::server::{Latency, Server};
use crate::support::*;

tests! {
    Mounts: [
        a_host_path_is_named_and_its_command_works,
        a_provisioners_directory_is_found_after_its_pod_has_gone,
        a_protected_path_is_said_to_be_and_only_etcds_is_forced,
        a_provisioner_gets_its_directory_and_no_volume,
        a_stray_tree_is_mended_and_nothing_beside_it,
        a_stray_link_is_labelled_with_its_directory,
        a_tree_too_large_to_search_is_not_opened_whole,
        a_stray_tree_with_a_key_of_the_hosts_is_not_offered,
        a_swapped_directory_leads_no_search_out_of_its_volume,
        one_entry_that_the_host_needs_withdraws_the_command,
        a_bind_mount_gets_the_containers_level_unless_it_is_shared,
        a_path_leads_to_the_innermost_mount,
        only_the_entry_itself_is_already_fixed,
        a_file_in_no_mount_is_the_images,
        a_conflict_or_a_read_only_mount_gets_no_command,
        an_unfinished_volume_is_finished_unless_a_neighbour_needs_it,
        a_share_gets_its_option_and_its_boolean,
        a_tmpfs_with_an_odd_label_needs_a_new_pod,
        hidden_mounts_are_not_taken_for_empty_ones,
        another_kubelet_root_is_found_in_the_bundles,
        a_volume_that_is_too_large_to_search_is_not_cleared,
        a_pod_is_judged_by_its_labels_alone,
        a_pod_narrows_the_log,
        every_command_works_on_random_nodes,
        every_command_for_the_captured_node_works,
    ],
    Root: [a_dead_mount_holds_up_nothing],
    Storage: [only_a_few_dead_servers_are_waited_for],
}

const DATA: &str = "name=\"data\" dev=\"sda3\"";

fn a_host_path_is_named_and_its_command_works() {
    let pod = Pod::new("web", LEVEL);
    let odd = "/srv/it's $(odd)\n\x1b[2J";
    for (path, access, subject, found) in [
        ("/var/lib/rancher/k3s/storage", "create dir", "name=\"new\"", "container_var_lib_t:s0"),
        ("/srv/store", "write dir", "name=\"store\" dev=\"sda3\"", "usr_t:s0"),
        ("/srv/by-path", "open file", "path=\"/in/data\"", "var_t:s0"),
        ("/srv/deleted", "unlink file", "name=\"gone.tmp\"", "mnt_t:s0"),
        (odd, "read file", DATA, "default_t:s0"),
    ] {
        directory(path, found);
        pod.run(&[(path.as_ref(), "/in")]);
        let denial = denied(access, subject, found);
        let finding = finds(&denial, "host_path");
        assert_eq!(
            (&finding["host_paths"][0]["path"], &finding["volumes"]),
            (&json!(path), &json!([]))
        );
        assert_eq!(finding["doubt"].is_null(), !subject.contains("gone"), "{subject}");
        with_input("explain", &denial).says("every container that mounts").never_says("\x1b");
        assert!(is_cured(&denial, "host_path").starts_with("relabel-helper apply --shared "));
        assert_all(path, SHARED);
    }

    // One stray file is no reason to open a private tree to every container.
    directory("/srv/private", "var_t:s0");
    set_label("/srv/private", A);
    pod.run(&[("/srv/private".as_ref(), "/in")]);
    is_cured(&denied("read file", DATA, "var_t:s0"), "host_path");
    assert_all("/srv/private", A);

    directory("/srv/whole/part", "var_t:s0");
    let part = pod.directory.join("volume-subpaths/host/app/0");
    mounts::bind("/srv/whole/part", &part);
    pod.run(&[(&part, "/in")]);
    let command = is_cured(&denied("read file", DATA, "var_t:s0"), "host_path");
    assert_eq!(command, "relabel-helper apply --shared /srv/whole/part --no-follow");
}

fn a_provisioners_directory_is_found_after_its_pod_has_gone() {
    let denial = denied("create dir", "name=\"pvc-1\"", "container_var_lib_t:s0");
    assert_eq!(finds_no_command(&denial, "host_path")["doubt"], "no_container");
    directory("/var/lib/rancher/k3s/storage", "container_var_lib_t:s0");
    let finding = finds(&denial, "host_path");
    assert_eq!(finding["doubt"], "circumstantial");
    run_commands(&finding);
    assert_all("/var/lib/rancher/k3s/storage", SHARED);
    finds_no_command(&denial, "host_path");
}

fn a_provisioner_gets_its_directory_and_no_volume() {
    const STORAGE: &str = "/opt/local-path-provisioner";
    mounts::tmpfs("/opt");
    Pod::new("helper", LEVEL).run(&[(STORAGE.as_ref(), STORAGE)]);
    let tenant = Pod::new("db", OTHER_LEVEL);
    for (name, found) in
        [("pvc-idle", "usr_t:s0"), ("private", "container_file_t:s0:c7,c8"), ("db", "usr_t:s0")]
    {
        let volume = format!("{STORAGE}/{name}");
        directory(&volume, found);
        set_label(STORAGE, "system_u:object_r:usr_t:s0");
        if name == "db" {
            tenant.run(&[(&tenant.claim(&volume), "/db")]);
        }
        let denial = denied("write dir", "name=\"local-path-provisioner\"", "usr_t:s0");
        let command = without_writing(&[&volume], || is_cured(&denial, "host_path"));
        assert!(command.ends_with("--exclude '*'") && label(STORAGE) == SHARED, "{command}");

        set_labels(&volume, B);
        let denial = denied("read dir", &format!("name=\"{name}\""), "container_file_t:s0:c30,c40");
        assert_eq!(finds_no_command(&denial, "other_categories")["obstacle"], "another_volume");
        fs::rename(&volume, format!("/opt/{name}")).unwrap();
    }
}

fn a_stray_tree_is_mended_and_nothing_beside_it() {
    directory("/srv/shared", "container_file_t:s0");
    directory("/srv/shared/theirs", "container_file_t:s0:c7,c8");
    tree("/srv/shared/moved", 2, 2, WRONG);
    Pod::new("web", LEVEL).run(&[("/srv/shared".as_ref(), "/in")]);
    let denial = denied("open file", "path=\"/in/moved/d1/f0\"", "var_lib_t:s0");
    let command = without_writing(&["/srv/shared/theirs"], || is_cured(&denial, "host_path"));
    assert_eq!(command, "relabel-helper apply --shared /srv/shared/moved --no-follow");
}

fn a_stray_link_is_labelled_with_its_directory() {
    tree("/srv/shared", 1, 1, SHARED);
    std::os::unix::fs::symlink("f0", "/srv/shared/d0/link").unwrap();
    set_label("/srv/shared/d0/link", WRONG);
    Pod::new("web", LEVEL).run(&[("/srv/shared".as_ref(), "/in")]);
    let command = is_cured(&denied("read lnk_file", "name=\"link\"", "var_lib_t:s0"), "host_path");
    assert_eq!(command, "relabel-helper apply --shared /srv/shared/d0 --no-follow");
}

fn a_tree_too_large_to_search_is_not_opened_whole() {
    tree("/srv/large", 201, 100, WRONG);
    directory("/srv/large/d0/deep", "var_lib_t:s0");
    directory("/srv/large/d0/deep/private", "container_file_t:s0:c7,c8");
    Pod::new("web", LEVEL).run(&[("/srv/large".as_ref(), "/in")]);
    let denial = denied("read dir", "path=\"/in\"", "var_lib_t:s0");
    without_writing(&["/srv/large/d0"], || is_cured(&denial, "host_path"));
}

fn a_stray_tree_with_a_key_of_the_hosts_is_not_offered() {
    directory("/srv/shared", "container_file_t:s0");
    tree("/srv/shared/moved", 1, 2, WRONG);
    set_label("/srv/shared/moved/d0/f1", "system_u:object_r:ssh_home_t:s0");
    Pod::new("web", LEVEL).run(&[("/srv/shared".as_ref(), "/in")]);
    let data = denied("open file", "path=\"/in/moved/d0/f0\"", "var_lib_t:s0");
    let key = denied("open file", "path=\"/in/moved/d0/f1\"", "ssh_home_t:s0");
    let explained = with_input("explain --json", format!("{data}\n{key}")).exits(0).json();
    let findings = explained["findings"].as_array().unwrap();
    assert!(findings.len() > 1 && findings.iter().all(|it| it["obstacle"] == "used_by_the_host"));
}

fn a_swapped_directory_leads_no_search_out_of_its_volume() {
    let pod = Pod::new("web", LEVEL);
    tree("/mnt/v", 20, 50, A);
    tree("/srv/outside", 1, 1, B);
    std::os::unix::fs::symlink("/srv/outside", "/mnt/v/link").unwrap();
    pod.run(&[(&pod.claim("/mnt/v"), "/in")]);
    let outside = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap();
    outside.add_watch("/srv/outside", AddWatchFlags::IN_OPEN).unwrap();

    let denial = denied("read file", "name=\"wanted\"", "container_file_t:s0:c30,c40");
    let searches = std::thread::spawn(move || {
        for _ in 0..30 {
            with_input("explain --all", &denial).exits(0);
        }
    });
    while !searches.is_finished() {
        renameat2(AT_FDCWD, "/mnt/v/d9", AT_FDCWD, "/mnt/v/link", RenameFlags::RENAME_EXCHANGE)
            .unwrap();
    }
    searches.join().unwrap();
    assert_eq!(outside.read_events().map(|events| events.len()), Err(nix::Error::EAGAIN));
}

fn one_entry_that_the_host_needs_withdraws_the_command() {
    directory("/srv/home", "user_home_t:s0");
    file("/srv/home/id_rsa");
    set_label("/srv/home/id_rsa", "system_u:object_r:ssh_home_t:s0");
    Pod::new("web", LEVEL).run(&[("/srv/home".as_ref(), "/in")]);
    let of_data = denied("read file", DATA, "user_home_t:s0");
    let command = "relabel-helper apply --shared /srv/home --no-follow";
    assert_eq!(finds(&of_data, "host_path")["commands"], json!([command]));
    let both = of_data + &denied("read file", "name=\"id_rsa\"", "ssh_home_t:s0");
    let withdrawn = json!({ "host_paths": [{ "path": "/srv/home" }], "commands": [] });
    with_input("explain --json", both).has(&json!({ "findings": [withdrawn, withdrawn] }));
}

fn a_protected_path_is_said_to_be_and_only_etcds_is_forced() {
    let pod = Pod::new("etcd", LEVEL);
    let neighbour = Pod::new("other", OTHER_LEVEL).volume("configmap/cfg", "var_lib_t:s0");
    for (path, found, obstacle, advice) in [
        (Path::new("/var/lib/rpm"), "var_lib_t:s0", "protected", "spc_t"),
        (&neighbour, "var_lib_t:s0", "protected", "spc_t"),
        (Path::new("/srv/logs"), "container_log_t:s0", "used_by_the_host", "container_logreader_t"),
    ] {
        directory(path, found);
        pod.run(&[(path, "/in")]);
        let denial = denied("read file", DATA, found);
        let finding = finds_no_command(&denial, "host_file");
        assert_has(&finding, &json!({ "obstacle": obstacle, "host_paths": [{ "path": path }] }));
        with_input("explain", denial).says(advice);
    }
    let _socket = UnixListener::bind("/srv/engine.sock").unwrap();
    set_label("/srv/engine.sock", "system_u:object_r:var_run_t:s0");
    pod.run(&[("/srv/engine.sock".as_ref(), "/engine.sock")]);
    finds_no_command(
        &denied("write sock_file", "name=\"engine.sock\"", "var_run_t:s0"),
        "host_file",
    );

    directory("/var/lib/etcd", "var_lib_t:s0");
    pod.run(&[("/var/lib/etcd".as_ref(), "/var/lib/etcd")]);
    let denial = denied("write dir", "name=\"etcd\" dev=\"dm-0\"", "var_lib_t:s0");
    with_input("explain", &denial).says("the path is protected").says("spc_t");
    assert!(is_cured(&denial, "host_path").ends_with("/var/lib/etcd --no-follow --force"));
}

fn a_bind_mount_gets_the_containers_level_unless_it_is_shared() {
    directory("/srv/proj", "user_home_t:s0");
    podman("c1", LEVEL, "/srv/proj", false);
    let denial = denied("open file", "path=\"/proj/data\"", "user_home_t:s0");
    let whose = json!({ "containers": ["c1"], "host_paths": [{ "path": "/srv/proj" }] });
    assert_has(&finds(&denial, "host_path"), &whose);
    with_input("explain", &denial).says(":Z");
    assert!(is_cured(&denial, "host_path").contains("--level s0:c10,c20 /srv/proj"));

    set_labels("/srv/proj", B);
    podman("c2", OTHER_LEVEL, "/srv/proj", true);
    let denial = denied("read file", DATA, "container_file_t:s0:c30,c40");
    with_input("explain", &denial).says("the level of container c2").says(":z and not :Z");
    assert!(is_cured(&denial, "other_categories").contains("--shared /srv/proj"));
}

fn a_path_leads_to_the_innermost_mount() {
    let pod = Pod::new("web", LEVEL);
    let cache = pod.volume("empty-dir/cache", "var_t:s0");
    mounts::tmpfs("/srv/disks/ssd");
    directory("/srv/disks/cache", "var_t:s0");
    directory("/srv/disks/ssd", "var_t:s0");
    pod.run(&[("/srv/disks".as_ref(), "/in"), (&cache, "/in/cache")]);
    let at = |path| denied("open file", &format!("path=\"{path}\""), "var_t:s0");
    assert!(is_cured(&at("/in/cache/data"), "wrong_type").ends_with("--pod shop/web"));
    assert!(is_cured(&at("/in/ssd/data"), "host_path").contains("/srv/disks/ssd "));
    // Neither `..` nor a link that the pod has made leads out of the volume.
    std::os::unix::fs::symlink("/srv/disks/cache", cache.join("link")).unwrap();
    set_label(cache.join("link"), A);
    for path in ["/in/cache/link/data", "/in/cache/../../../../../../../../srv/disks/cache/data"] {
        finds_no_command(&at(path), "unknown");
    }
}

fn only_the_entry_itself_is_already_fixed() {
    let pod = Pod::new("web", LEVEL);
    let cache = pod.volume("empty-dir/cache", "container_file_t:s0:c10,c20");
    pod.run(&[(&cache, "/cache")]);
    let inode = cache.join("data").metadata().unwrap().ino();
    let with_inode = format!("{DATA} ino={inode}");
    for (access, subject, verdict, doubt) in [
        ("open file", "path=\"/cache/data\"", "already_fixed", None),
        ("read file", &with_inode, "already_fixed", None),
        ("open file", "path=\"/cache/data\" ino=0", "already_fixed", Some("circumstantial")),
        ("read file", "name=\"token\" dev=\"tmpfs\"", "already_fixed", Some("circumstantial")),
        ("read file", DATA, "already_fixed", Some("circumstantial")),
        ("read file", "name=\"token\" dev=\"sda3\"", "unknown", Some("not_found")),
        ("read dir", DATA, "unknown", Some("not_found")),
        ("open file", &format!("path=\"{TOKEN}/token\" dev=\"overlay\""), "image_store", None),
        ("create file", "name=\"new\"", "unknown", Some("not_found")),
        ("open file", "path=\"/cache/gone\"", "unknown", Some("not_found")),
        ("read file", "name=\"#12\" dev=\"tmpfs\"", "unknown", Some("not_found")),
        ("read file", "name=\"data\" dev=\"overlay\"", "image_store", None),
    ] {
        let finding = finds_no_command(&denied(access, subject, "var_lib_t:s0"), verdict);
        assert_eq!(finding["doubt"].as_str(), doubt, "{subject}");
    }
    let denial = denied("open file", "path=\"/cache/data\"", "var_lib_t:s0");
    let folded = with_input("explain", &denial).stdout;
    assert_eq!(folded, "1 denial already fixed (shop/web); --all shows the details.\n");
    with_input("explain --all", &denial).says("cache (emptyDir)");
    directory("/srv/host", "var_lib_t:s0");
    pod.run(&[(&cache, "/cache"), ("/srv/host".as_ref(), "/host")]);
    let namesake = finds(&denied("read file", DATA, "var_lib_t:s0"), "host_path");
    assert_eq!(namesake["doubt"], "circumstantial");
    // The entry is right, but the way to it is not.
    set_label(&cache, B);
    is_cured(&denial, "other_categories");
    directory(&cache.join("inner"), "container_file_t:s0:c10,c20");
    set_label(cache.join("inner"), B);
    is_cured(&denial.replace("/cache/", "/cache/inner/"), "other_categories");
}

fn a_file_in_no_mount_is_the_images() {
    Pod::new("web", LEVEL).run(&[]);
    let libc = denied("read file", "path=\"/usr/lib64/libc.so.6\" dev=\"sda3\"", "var_t:s0");
    let finding = finds_no_command(&libc, "image_store");
    assert_has(&finding, &json!({ "doubt": null, "pods": [{ "name": "shop/web" }] }));
    with_input("explain", libc).says("semanage fcontext").says("restorecon -R");
    let both =
        ["/bin/sh", "/app"].map(|p| denied("execute file", &format!("path=\"{p}\""), "var_t:s0"));
    with_input("explain", both.concat()).says("2 denials");
    finds_no_command(&denied("read file", "path=\"/etc/shadow\"", "shadow_t:s0"), "host_file");

    // Without its container's bundle, the pod may have a hostPath that cannot be seen.
    fs::remove_dir_all(format!("{CRIO_BUNDLES}/app-web")).unwrap();
    let finding = finds_no_command(&denied("open file", "path=\"/in/x\"", "var_t:s0"), "host_path");
    assert_eq!(finding["doubt"], "no_bundle");
}

fn a_conflict_or_a_read_only_mount_gets_no_command() {
    let (web, other) = (Pod::new("web", LEVEL), Pod::new("other", OTHER_LEVEL));
    directory("/mnt/pv", "container_file_t:s0:c30,c40");
    let (volume, config) = (web.claim("/mnt/pv"), web.volume("configmap/cfg", "var_lib_t:s0"));
    web.run(&[(&volume, "/pv"), (&config, "/cfg")]);
    other.run(&[(&other.claim("/mnt/pv"), "/pv")]);
    let denial = denied("open file", "path=\"/pv/data\"", "container_file_t:s0:c30,c40");
    assert_eq!(finds_no_command(&denial, "other_categories")["obstacle"], "conflict");
    with_input("explain", &denial).says("would lock out shop/other").says("seLinuxOptions.level");
    // `apply --pod` would end in that conflict, so the pod's other volume is named by its path.
    let command =
        is_cured(&denied("open file", "path=\"/cfg/data\"", "var_lib_t:s0"), "wrong_type");
    assert!(command.ends_with("configmap/cfg"), "{command}");
    helper("apply --pod shop/web").exits(3);

    fs::remove_dir_all(format!("{CRIO_BUNDLES}/app-other")).unwrap();
    mounts::make_read_only(&volume);
    assert_eq!(finds_no_command(&denial, "other_categories")["obstacle"], "read_only");
    with_input("explain", &denial).says("read-only").says("context=");
    helper("apply --pod shop/web").exits(4);
}

fn an_unfinished_volume_is_finished_unless_a_neighbour_needs_it() {
    let pod = Pod::new("web", LEVEL);
    directory("/mnt/pv", "mnt_t:s0");
    pod.run(&[(&pod.claim("/mnt/pv"), "/pv")]);
    set_label("/mnt/pv", PARKED);
    let denial = denied("search dir", "name=\"pv\"", "container_file_t:s0:c0.c1023");
    with_input("explain", &denial).says("has not finished").never_says("another pod's");
    is_cured(&denial, "other_categories");
    // The pod can use a marked top, but that does not make its denial a thing of the past.
    set_label("/mnt/pv", MARKED);
    is_cured(&denial, "other_categories");

    set_label("/mnt/pv", PARKED);
    directory("/mnt/pv/part", "container_file_t:s0:c30,c40");
    podman("c2", OTHER_LEVEL, "/mnt/pv/part", true);
    assert_eq!(finds_no_command(&denial, "other_categories")["obstacle"], "conflict");
    helper("apply --pod shop/web").exits(3);
}

fn a_share_gets_its_option_and_its_boolean() {
    let pod = Pod::new("web", LEVEL);
    directory("/mnt/pv", "var_t:s0");
    let volume = pod.claim("/mnt/pv");
    pod.run(&[(&volume, "/pv")]);
    let pretence = mounts::Pretence::start();
    for (mount, found, advice) in [
        ("cifs //files/share rw".into(), "cifs_t:s0", "setsebool -P virt_use_samba on"),
        ("nfs4 files:/share rw".into(), "nfs_t:s0", "setsebool -P virt_use_nfs on"),
        ("ceph mon:/share rw".into(), "cephfs_t:s0", "setsebool -P container_use_cephfs on"),
        (
            format!("ext4 /dev/sdb rw,context=\"{B}\""),
            "container_file_t:s0:c30,c40",
            "change the option",
        ),
    ] {
        pretence.show(&volume, &mount);
        let denial = denied("read dir", "name=\"/\"", found);
        assert_eq!(finds_no_command(&denial, "needs_context_mount")["volumes"][0]["volume"], "pv");
        with_input("explain", denial).says(advice).says(&format!("context=\"{SHARED}\""));
    }
    helper("explain --pod shop/web").says("pv (csi)").says("change the option");
    pretence.show(&volume, &format!("cifs //files/share rw,context={SHARED}"));
    finds(&denied("open file", "path=\"/pv/a\" dev=\"cifs\"", "cifs_t:s0"), "already_fixed");
}

fn a_tmpfs_with_an_odd_label_needs_a_new_pod() {
    let pod = Pod::new("web", LEVEL);
    set_labels(&pod.token, "system_u:object_r:lib_t:s0");
    let file = format!("object_r:container_file_t:{LEVEL}");
    let denial = denied_to(&file, "associate filesystem", "name=\"/\" dev=\"tmpfs\"", "lib_t:s0");
    assert_eq!(finds_no_command(&denial, "mount_label")["pods"][0]["name"], "shop/web");
    let error = format!("error setting label on mount source {:?}: permission denied", pod.token);
    with_input("explain", format!("{denial}\n{error}"))
        .says("token (projected)")
        .says("recreated")
        .never_says("context=");
}

fn hidden_mounts_are_not_taken_for_empty_ones() {
    let pod = Pod::new("web", LEVEL);
    pod.run(&[]);
    mounts::unmount(&pod.token);
    for subject in ["name=\"token\" dev=\"tmpfs\"".into(), format!("path=\"{TOKEN}/token\"")] {
        let denial = denied("read file", &subject, "tmpfs_t:s0");
        let hidden = json!({ "doubt": "hidden_mounts", "volumes": [{ "volume": "token", "kind": "projected" }] });
        assert_has(&finds_no_command(&denial, "unknown"), &hidden);
        with_input("explain", denial).says("nsenter");
    }
    helper("explain --pod shop/web").exits(0).says("nsenter").never_says("No volume");
}

fn another_kubelet_root_is_found_in_the_bundles() {
    let pod = Pod::under("/var/lib/k0s/kubelet", "web", LEVEL);
    pod.run(&[]);
    let denial = denied("read file", "name=\"token\" dev=\"tmpfs\"", "tmpfs_t:s0");
    set_labels(&pod.token, "system_u:object_r:tmpfs_t:s0");
    helper("explain --pod shop/web").exits(0).says("Kubelet's root on this node is /var/lib/k0s");
    assert!(is_cured(&denial, "wrong_type").ends_with("--kubelet-root /var/lib/k0s/kubelet"));

    // One pod cannot lead the whole node elsewhere.
    Pod::new("other", OTHER_LEVEL).run(&[]);
    assert_eq!(finds_no_command(&denial, "unknown")["doubt"], "not_examined");
    with_input("explain", denial).says("give --kubelet-root");
}

fn a_volume_that_is_too_large_to_search_is_not_cleared() {
    let pod = Pod::new("web", LEVEL);
    tree("/mnt/pv", 21, 1000, A);
    directory("/mnt/pv/far/far/away", "var_t:s0");
    pod.run(&[(&pod.claim("/mnt/pv"), "/pv")]);
    assert_eq!(
        finds_no_command(&denied("read file", DATA, "var_t:s0"), "unknown")["doubt"],
        "too_large"
    );
    is_cured(&denied("open file", "path=\"/pv/far/far/away/data\"", "var_t:s0"), "wrong_type");
}

fn a_pod_is_judged_by_its_labels_alone() {
    mounts::tmpfs("/var/log");
    let pod = Pod::new("web", LEVEL);
    let (cache, config) = (
        pod.volume("empty-dir/cache", "container_file_t:s0"),
        pod.volume("configmap/cfg", "var_lib_t:s0"),
    );
    directory(&cache.join("moved"), "nfs_t:s0");
    directory("/srv/host", "var_t:s0");
    pod.run(&[(&cache, "/cache"), (&config, "/cfg"), ("/srv/host".as_ref(), "/host")]);
    let explain = |flags| sh(&format!("$HELPER explain --pod shop/web {flags} < /dev/null"));
    let answer = without_writing(&["/var/lib", "/srv"], || explain(""));
    answer.exits(0).says("cache (emptyDir), cfg (configMap)").says("moved").says("no categories");
    assert_eq!(answer.stdout.matches("shop/web (s0:c10,c20):").count(), 2, "{}", answer.stdout);
    for finding in explain("--json").json()["findings"].as_array().unwrap() {
        assert_eq!(finding["basis"], "labels");
        run_commands(finding);
    }
    explain("").exits(0).says("No volume of shop/web").never_says("No SELinux denial");
    helper("check --pod shop/web").exits(0);
    helper("explain --pod shop/wbe").exits(2).logs("near matches are shop/web");
}

fn a_pod_narrows_the_log() {
    for pod in [Pod::new("web", LEVEL), Pod::new("twin", LEVEL)] {
        set_labels(&pod.token, "system_u:object_r:tmpfs_t:s0");
        pod.run(&[]);
    }
    let of_both = denied("read file", "name=\"token\" dev=\"tmpfs\"", "tmpfs_t:s0");
    let log = format!(
        "{of_both}{}\nshop 9m Warning Failed pod/twin Error: context deadline exceeded",
        of_both.replace(LEVEL, OTHER_LEVEL)
    );
    let answer = with_input("explain --pod shop/web", log);
    answer.says("shop/web (s0:c10,c20): 1 denial").says("Left out: 2 records").never_says("twin");
    assert_eq!(answer.stdout.matches("  fix ").count(), 1);
}

/// Whatever the mount, its label and its neighbours: a command works, and where there is none for
/// a volume, `apply` would not have.
fn every_command_works_on_random_nodes() {
    let mut random = fastrand::Rng::with_seed(12);
    let (mut cured, mut obstructed) = (0, 0);
    for _ in 0..60 {
        ["/var/lib", "/mnt", "/run/containers"].into_iter().for_each(mounts::tmpfs);
        let (web, other) = (Pod::new("web", LEVEL), Pod::new("other", OTHER_LEVEL));
        let labels = [
            "var_lib_t:s0",
            "mnt_t:s0",
            "container_file_t:s0:c30,c40",
            "container_file_t:s0:c0.c1023",
        ];
        let found = random.choice(labels).unwrap();
        directory("/mnt/pv", found);
        let is_host_path = random.u8(..3) == 0;
        let source = match random.bool() {
            _ if is_host_path => "/mnt/pv".into(),
            true => web.claim("/mnt/pv"),
            false => web.volume("empty-dir/cache", found),
        };
        if random.u8(..4) == 0 {
            mounts::bind(&source, &source);
            mounts::make_read_only(&source);
        }
        web.run(&[(&source, "/in")]);
        match random.u8(..3) {
            0 => other.run(&[(&other.claim("/mnt/pv"), "/pv")]),
            1 => other.run(&[("/mnt/pv".as_ref(), "/pv")]),
            _ => other.run(&[]),
        };
        let ways = [
            ("read file", DATA),
            ("open file", "path=\"/in/data\""),
            ("add_name dir", "name=\"new\""),
        ];
        let (access, subject) = random.choice(ways).unwrap();
        let denial = denied(access, subject, found);
        let finding = with_input("explain --json", &denial).exits(0).json()["findings"][0].take();
        if finding["obstacle"].is_null() {
            is_cured(&denial, finding["verdict"].as_str().unwrap());
            cured += 1;
        } else if finding["obstacle"] == "another_volume" {
            assert!(is_host_path && finding["commands"] == json!([]), "{finding:#}");
        } else {
            assert_eq!(finding["commands"], json!([]));
            let target = if is_host_path { "--shared /mnt/pv" } else { "--pod shop/web" };
            assert_ne!(helper(&format!("apply {target}")).code, Some(0), "{finding:#}");
            obstructed += 1;
        }
    }
    assert!(cured >= 20 && obstructed >= 10, "{cured} and {obstructed}");
}

fn every_command_for_the_captured_node_works() {
    let node = Node::replay();
    for pod in ["coredns", "every-volume", "shares-pv", "two-levels", "names-other-pod"] {
        let findings = || {
            let answer = helper(&format!("explain --json --pod {}", node.uid(pod)));
            answer.exits(0).json()["findings"].as_array().unwrap().clone()
        };
        let has_a_command = |finding: &serde_json::Value| finding["commands"] != json!([]);
        let before = findings();
        assert!(!before.is_empty(), "{pod}");
        before.iter().filter(|f| has_a_command(f)).for_each(|finding| _ = run_commands(finding));
        let after = findings();
        assert!(!after.iter().any(has_a_command), "{pod}: {after:#?}");
        let has_conflict = after.iter().any(|finding| finding["obstacle"] == "conflict");
        let code = helper(&format!("check --pod {}", node.uid(pod))).code;
        assert_eq!(
            code,
            Some(if has_conflict { 3 } else { i32::from(!after.is_empty()) }),
            "{pod}"
        );
    }
}

fn a_dead_mount_holds_up_nothing() {
    let pod = Pod::new("web", LEVEL);
    let dead = pod.directory.join("volumes/kubernetes.io~csi/dead/mount");
    let _servers = [mounts::dead_server(&dead), mounts::dead_server("/srv/host/nested")];
    let config = pod.volume("configmap/cfg", "var_lib_t:s0");
    pod.run(&[(&dead, "/dead"), (&config, "/cfg"), ("/srv/host".as_ref(), "/host")]);
    let pretence = mounts::Pretence::start();
    pretence.show(&dead, "nfs4 files:/share rw,seclabel");
    let log = [("path=\"/dead/a\"", "var_t:s0"), (DATA, "var_lib_t:s0")];
    let log = log.map(|(subject, found)| denied("read file", subject, found)).concat();
    let silent =
        json!({ "doubt": "not_answering", "volumes": [{ "volume": "dead", "kind": "csi" }] });
    let command = format!("relabel-helper apply --no-follow --context {A} {}", config.display());
    with_input("explain --json", log)
        .exits(0)
        .has_finding(&silent)
        .has_finding(&json!({ "commands": [command] }))
        .never_says("--pod shop/web");
    helper("explain --pod shop/web").exits(0).says("does not answer").says("cfg (configMap)");
}

fn only_a_few_dead_servers_are_waited_for() {
    tree("/srv/stored", 1, 1, WRONG);
    let (mut servers, mut log) = (Vec::new(), String::new());
    for number in 1..=8 {
        let level = &*format!("s0:c0,c{number}").leak();
        let pod = Pod::new(format!("web-{number}").leak(), level);
        let config = pod.volume("configmap/config", "var_lib_t:s0");
        let dead = pod.directory.join("volumes/kubernetes.io~csi/dead/mount");
        let server = Server::mount("/srv/stored", &dead, Latency::default());
        pod.run(&[(&config, "/config"), (&dead, "/dead")]);
        server.state.is_hung.store(true, Relaxed);
        server.state.label_calls.store(0, Relaxed);
        servers.push(server);
        let process = format!("system_r:container_t:{level}");
        log += &denied_to(&process, "open file", "path=\"/config/data\"", "var_lib_t:s0");
    }
    let answer = with_input("explain --json", log.into_bytes()).json();
    let findings = answer["findings"].as_array().unwrap();
    assert_eq!(findings.iter().filter(|it| it["commands"][0].is_string()).count(), 8, "{answer}");
    let asked = servers.iter().filter(|server| server.state.label_calls.load(Relaxed) > 0);
    assert_eq!(asked.count(), 3);
}
