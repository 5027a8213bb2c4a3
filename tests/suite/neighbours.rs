//! Two users of one tree. On the node, `every-volume` and `shares-pv` mount the same PV.

use std::fs;
use std::io::Write;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::node::*;
use crate::support::scene::{LEVEL, OTHER_LEVEL, Pod, podman};
use crate::support::*;

tests! {
    Mounts: [
        a_volume_in_use_is_taken_only_by_force,
        a_part_in_use_protects_the_whole,
        a_shared_level_is_access_too,
        equal_levels_are_no_conflict,
        a_neighbour_that_is_gone_or_unconfined_holds_nothing,
        a_neighbour_that_cannot_be_read_may_have_access,
        a_host_path_holds_a_pv_but_not_another_pods_own_volume,
        force_gives_a_pods_volume_to_its_newest_container,
        of_two_hooks_at_once_one_gets_the_whole_volume,
        a_pod_that_starts_during_the_run_is_a_neighbour_too,
        two_hooks_that_time_out_do_not_undo_each_other,
        a_finished_init_container_or_pod_holds_nothing,
        the_pods_directory_may_be_a_symlink,
        a_podman_container_holds_its_volumes_while_it_runs,
        a_renamed_host_path_is_still_held,
        a_containers_own_mounts_tell_where_its_host_path_is,
        a_file_is_not_taken_through_a_hard_link,
    ],
    Root: [a_dead_mount_in_a_neighbours_host_path_is_not_asked],
}

const FIRST: &str = "s0:c398,c705";
const SECOND: &str = "s0:c153,c955";

fn second_pod_is_refused() -> Ran {
    let ran = without_writing(&[PV], || helper("apply --json --pod default/shares-pv"));
    ran.exits(3);
    ran
}

fn second_pod_gets_it() {
    helper("apply --pod default/shares-pv").exits(0);
    assert_all(PV, &at(SECOND));
}

fn a_volume_in_use_is_taken_only_by_force() {
    let node = Node::replay();
    helper("apply --pod default/every-volume").exits(0);
    without_writing(&[PV], || helper("apply --pod default/shares-pv"))
        .exits(3)
        .says(FIRST)
        .says(SECOND)
        .logs(&format!("seLinuxOptions.level: \"{FIRST}\""));
    without_writing(&[PV], || {
        for path in [PV.into(), node.directory("shares-pv")] {
            helper(&format!("apply --json --level {SECOND} {}", path.display()))
                .exits(3)
                .conflicts_with("default/every-volume", "locks_out");
        }
        let volumes = helper("apply --all-pods --json").exits(3).json()["volumes"].take();
        let on_pv = volumes
            .as_array()
            .unwrap()
            .iter()
            .filter(|v| v["volume"] == "pv-data" && v["sub_path"] == false);
        let outcomes: Vec<_> =
            on_pv.map(|v| json!([v["outcome"], v["conflict"]["has_access"]])).collect();
        assert_eq!(outcomes, [json!(["already_right", null]), json!(["conflict", true])]);
    });
    helper("apply --pod default/shares-pv --force").exits(0);
    assert_all(PV, &at(SECOND));
}

fn a_part_in_use_protects_the_whole() {
    let node = Node::replay();
    node.edit("every-volume.app", |spec| {
        spec["mounts"].as_array_mut().unwrap().retain(|m| m["destination"] != "/data");
    });
    node.hook("every-volume.app", "").exits(0);
    assert_eq!(count_with(PV, &at(FIRST)), 1);
    second_pod_is_refused().conflicts_with("default/every-volume", "locks_out");
    without_writing(&[PV], || node.hook("shares-pv.app", "")).exits(0);
}

fn a_shared_level_is_access_too() {
    Node::replay();
    helper("apply --pod default/every-volume").exits(0);
    helper(&format!("apply --shared {PV}")).exits(0);
    without_writing(&[PV], || helper(&format!("apply --json --level {SECOND} {PV}")))
        .exits(3)
        .conflicts_with("default/every-volume", "locks_out");
}

fn equal_levels_are_no_conflict() {
    let node = Node::replay();
    node.edit("every-volume.app", |spec| set_level(spec, "s0:c955,c153"));
    set_labels(PV, SHARED);
    second_pod_gets_it();
    // One of the node's other pods has a conflict of its own.
    node.keep_only(&["every-volume", "shares-pv"]);
    set_labels(PV, WRONG);
    helper("apply --all-pods").exits(0);
    assert_all(PV, &at(SECOND));
}

fn a_neighbour_that_is_gone_or_unconfined_holds_nothing() {
    let node = Node::replay();
    set_labels(PV, &at(FIRST));
    node.edit("every-volume.app", |spec| spec["process"] = json!({}));
    second_pod_gets_it();
    without_writing(&[PV], || helper("apply --pod default/every-volume"))
        .exits(0)
        .says("not confined");

    set_labels(PV, &at(FIRST));
    node.edit("every-volume.app", |_| {});
    node.sources("every-volume.app", "/data /data-sub").iter().for_each(mounts::unmount);
    second_pod_gets_it();
}

fn a_neighbour_that_cannot_be_read_may_have_access() {
    let node = Node::replay();
    set_labels(PV, &at(FIRST));
    fs::remove_dir_all(node.bundle("every-volume.app")).unwrap();
    let sandbox =
        json!({ "pod": { "name": "default/every-volume" }, "container": null, "level": FIRST });
    second_pod_is_refused().has_volume(&json!({ "conflict": sandbox }));
    fs::write(node.bundle("every-volume.sandbox").join("config.json"), "{").unwrap();
    second_pod_is_refused().has_volume(&json!({ "conflict": { "level": null } }));
    fs::remove_dir_all(node.bundle("every-volume.sandbox")).unwrap();
    second_pod_gets_it();
}

fn a_host_path_holds_a_pv_but_not_another_pods_own_volume() {
    let node = Node::replay();
    node.edit("descending-level.app", |spec| add_mount(spec, format!("{PV}/tenant-a")));
    set_labels(format!("{PV}/tenant-a"), &at("s0:c5,c26"));
    second_pod_is_refused().conflicts_with("default/descending-level", "locks_out");

    // `names-other-pod` has a hostPath on this volume.
    let config = node.volume("coredns", "configmap/config-volume");
    set_labels(&config, SHARED);
    node.hook("coredns.coredns", "--strict").exits(0);
    assert_all(config, &at("s0:c200,c549"));
}

fn force_gives_a_pods_volume_to_its_newest_container() {
    let node = Node::replay();
    let config = node.volume("two-levels", "configmap/cfg");
    without_writing(&[&config], || helper("apply --pod default/two-levels")).exits(3);
    helper("apply --pod default/two-levels --force")
        .exits(0)
        .says("given to default/two-levels (b");
    assert_all(config, &at("s0:c3,c4"));
    without_writing(&EVERYTHING, || helper("apply --pod default/two-levels --force")).exits(0);
}

fn of_two_hooks_at_once_one_gets_the_whole_volume() {
    let node = Node::replay();
    node.edit("every-volume.app", |spec| {
        spec["mounts"].as_array_mut().unwrap().retain(|m| m["destination"] == "/data");
    });
    tree(PV, 2, 200, WRONG);
    let node = &node;
    let mut codes = std::thread::scope(|scope| {
        let hooks = ["every-volume.app", "shares-pv.app"]
            .map(|name| scope.spawn(move || node.hook(name, "--strict --max-rate 1000")));
        hooks.map(|hook| hook.join().unwrap().code)
    });
    assert_all(PV, &at(if codes[0] == Some(0) { FIRST } else { SECOND }));
    codes.sort_unstable();
    assert_eq!(codes, [Some(0), Some(3)]);
}

fn a_podman_container_holds_its_volumes_while_it_runs() {
    let volume = "/var/lib/kubelet/pods/1/volumes/kubernetes.io~configmap/c";
    write_atomically(volume, 1);
    let start = |id: &str, level: &str| {
        let bundle = format!("/var/lib/containers/storage/overlay-containers/{id}/userdata");
        let mut spec = json!({ "mounts": [{ "source": volume }] });
        set_level(&mut spec, level);
        write_bundle(&bundle, &spec);
        mounts::tmpfs(format!("{bundle}/shm"));
        (hook(&bundle, "--strict"), bundle)
    };
    let (_, first) = start("first", FIRST);
    start("second", SECOND).0.exits(3);
    mounts::unmount(format!("{first}/shm"));
    start("second", SECOND).0.exits(0);
    assert_all(volume, &at(SECOND));
}

fn a_pod_that_starts_during_the_run_is_a_neighbour_too() {
    let node = Node::replay();
    let (late, scratch) = (
        node.volume("shares-pv", "local-volume/pv-data"),
        node.volume("every-volume", "empty-dir/scratch"),
    );
    mounts::unmount(&late);
    tree(&scratch, 1, 200, WRONG);
    let mut first = command::start("hook --max-rate 40");
    first
        .stdin
        .take()
        .unwrap()
        .write_all(state(node.bundle("every-volume.app")).as_bytes())
        .unwrap();
    wait_until("the first hook is busy", || label(scratch.join("d0")) != WRONG);
    command::send(command::worker_of(&first), Signal::SIGSTOP);
    assert_ne!(label(PV), at(FIRST), "the first hook was stopped too late");

    mounts::bind(PV, late);
    node.hook("shares-pv.app", "--strict").exits(0);
    command::send(command::worker_of(&first), Signal::SIGCONT);
    command::finish(first).exits(0).logs("would lock out default/shares-pv");
    assert_all(PV, &at(SECOND));
}

fn two_hooks_that_time_out_do_not_undo_each_other() {
    let node = Node::replay();
    tree(PV, 1, 2000, WRONG);
    node.hook("shares-pv.app", "--timeout 5 --max-rate 100").exits(5);
    without_writing(&[format!("{PV}/d0")], || node.hook("every-volume.app", ""))
        .exits(0)
        .logs("would lock out default/shares-pv");
}

fn a_finished_init_container_or_pod_holds_nothing() {
    let node = Node::replay();
    node.hook("two-levels.a", "").exits(0);
    let ended = sh("echo $$").stdout;
    fs::write(node.bundle("two-levels.a").join("pidfile"), ended).unwrap();
    for (restarts, code) in [("3", 3), ("0", 0)] {
        node.edit("two-levels.a", |spec| {
            spec["annotations"]["io.kubernetes.container.restartCount"] = restarts.into();
        });
        node.hook("two-levels.b", "--strict").exits(code);
    }

    node.edit("static-node1.app", |spec| add_mount(spec, PV));
    set_labels(PV, &at("s0:c410,c450"));
    second_pod_is_refused().conflicts_with("default/static-node1", "locks_out");
    fs::remove_dir(node.volume("static-node1", "empty-dir/scratch")).unwrap();
    second_pod_gets_it();
}

fn the_pods_directory_may_be_a_symlink() {
    Node::replay();
    sh(&format!("mv {PODS} /var/lib/moved; ln -s /var/lib/moved {PODS}")).exits(0);
    helper("apply --pod default/every-volume").exits(0);
    second_pod_is_refused().conflicts_with("default/every-volume", "locks_out");
}

fn a_dead_mount_in_a_neighbours_host_path_is_not_asked() {
    let node = Node::replay();
    tree("/srv/data", 1, 1, WRONG);
    let _server = mounts::dead_server("/srv/data/share");
    node.edit("coredns.coredns", |spec| add_mount(spec, "/srv/data"));
    helper(&format!("apply --context {A} --timeout 60 /srv/data")).exits(0);
}

fn a_renamed_host_path_is_still_held() {
    tree("/srv/data/app", 1, 3, B);
    set_label("/srv/data", WRONG);
    Pod::new("old", OTHER_LEVEL).run(&[("/srv/data/app".as_ref(), "/data")]);
    let new = Pod::new("new", LEVEL);
    let bundle = new.run(&[(&new.claim("/srv/data"), "/data")]);
    let is_refused = |path: &str| {
        let command = format!("apply --json --level {LEVEL} {path}");
        without_writing(&["/srv"], || helper(&command))
            .exits(3)
            .conflicts_with("shop/old", "locks_out");
    };

    fs::rename("/srv/data/app", "/srv/data/app.old").unwrap();
    without_writing(&["/srv"], || hook(&bundle, "--strict")).exits(3);
    is_refused("/srv/data");
    is_refused("/srv/data/app.old");
    // Its name may go to a new directory, and it may leave its parent.
    tree("/srv/data/app", 1, 1, WRONG);
    is_refused("/srv/data");
    fs::rename("/srv/data/app.old", "/srv/elsewhere").unwrap();
    is_refused("/srv/elsewhere");

    tree("/srv/unrelated", 1, 1, WRONG);
    helper(&format!("apply --level {LEVEL} /srv/unrelated")).exits(0);
}

fn a_containers_own_mounts_tell_where_its_host_path_is() {
    for (top, label) in [("/srv/data", B), ("/srv/next", WRONG), ("/srv/archive", WRONG)] {
        tree(top, 1, 1, label);
    }
    tree("/srv/unrelated", 1, 1, B);
    // This thread stands for the container's process.
    mounts::bind("/srv/data", "/mnt/inside");
    let bundle = Pod::new("old", OTHER_LEVEL).run(&[("/srv/data".as_ref(), "/mnt/inside")]);
    fs::write(bundle.join("pidfile"), nix::unistd::gettid().to_string()).unwrap();

    sh("cd /srv; mv data archive/d0/old; mv next data").exits(0);
    let apply = |path| helper(&format!("apply --json --level {LEVEL} {path}"));
    for path in ["/srv/archive", "/srv/archive/d0/old", "/srv/archive/d0/old/d0"] {
        without_writing(&["/srv"], || apply(path)).exits(3).conflicts_with("shop/old", "locks_out");
    }
    fs::remove_dir_all("/srv/data").unwrap();
    apply("/srv/unrelated").exits(0);
}

fn a_file_is_not_taken_through_a_hard_link() {
    sh("cd /srv; mkdir -p downloads/d media backups; touch downloads/d/film media/own
        ln downloads/d/film media/film; ln media/own backups/own")
    .exits(0);
    podman("loader", OTHER_LEVEL, "/srv/downloads", true);
    let apply = |flags| helper(&format!("apply --level {LEVEL} {flags} /srv/media"));
    for label in [B, SHARED] {
        set_labels("/srv", label);
        for flags in ["--json", "--json --dry-run"] {
            without_writing(&["/srv"], || apply(flags))
                .exits(3)
                .conflicts_with("loader", "hard_link");
        }
    }
    apply("").exits(3).logs("hard link to a file that container loader");
    helper("undo").exits(2);
    apply("--json --force")
        .exits(0)
        .has_volume(&json!({ "locked_out": [{ "container": "loader" }] }));
    helper("undo").exits(0);

    // A link that leads to no container's mount is only reported.
    fs::remove_file("/srv/media/film").unwrap();
    apply("--json").exits(0).has_volume(&json!({ "outside_hard_links": { "count": 1 } }));
    assert_all("/srv/downloads", SHARED);
}
