//! `check --quick`.

use std::sync::atomic::Ordering::Relaxed;

use selinux_relabel::Outcome;
use serde_json::{Value, json};

use crate::support::node::*;
use crate::support::server::{Latency, Server};
use crate::support::*;

tests! {
    Mounts: [
        only_what_kubelet_writes_is_walked, a_path_is_judged_by_its_top,
        the_largest_volumes_come_first, two_levels_on_one_volume_are_marked,
    ],
    Storage: [a_large_volume_costs_a_few_calls],
}

fn row<'a>(document: &'a Value, pod: &str, volume: &str) -> &'a Value {
    let is_it = |row: &&Value| {
        row["pod"]["name"] == format!("default/{pod}")
            && row["volume"] == volume
            && row["sub_path"] == false
    };
    document["volumes"].as_array().unwrap().iter().find(is_it).unwrap()
}

fn only_what_kubelet_writes_is_walked() {
    let node = Node::replay();
    let check = |code| {
        let ran =
            without_writing(&EVERYTHING, || helper("check --quick --json --pod default/shares-pv"));
        ran.exits(code).json()
    };
    let found = check(1);
    let volume = row(&found, "shares-pv", "pv-data");
    assert_eq!([&volume["outcome"], &volume["top_only"]], [&json!("wrong"), &json!(true)]);
    assert_eq!(volume["counts"]["wrong"], 1);

    node.hook("shares-pv.app", "--strict").exits(0);
    set_label(&entries(PV)[1], WRONG);
    assert_eq!(row(&check(0), "shares-pv", "pv-data")["outcome"], "top_right");
    set_label(&entries(node.volume("shares-pv", "configmap/cfg"))[1], WRONG);
    assert_eq!(row(&check(1), "shares-pv", "cfg")["counts"]["wrong"], 1);
}

fn a_path_is_judged_by_its_top() {
    tree("/mnt/v", 2, 10, B);
    file("/mnt/f");
    set_label("/mnt/f", A);
    helper(&format!("check --quick --context {A} /mnt/v")).exits(1).says("top wrong");
    set_label("/mnt/v", A);
    helper(&format!("check --quick --context {A} /mnt/v")).exits(0).says("top right, not checked");
    let outcomes = ["/mnt/v", "/mnt/f"].map(|top| relabel(A).check_top(top).unwrap().outcome());
    assert_eq!(outcomes, [Outcome::NotChecked, Outcome::AlreadyRight]);
}

fn the_largest_volumes_come_first() {
    for (name, files) in [("small", 9), ("large", 999), ("disk", 99)] {
        mounts::filesystem("tmpfs", format!("/mnt/{name}"), "nr_inodes=5000");
        tree(format!("/mnt/{name}"), 1, files, A);
    }
    let command = format!("check --quick --context {A} /mnt/small /mnt/disk/d0 /mnt/large");
    let found = helper(&format!("{command} --json")).exits(0).json();
    let rows = found["volumes"].as_array().unwrap().iter();
    let sizes: Vec<_> = rows.map(|row| (row["path"].as_str().unwrap(), &row["size"])).collect();
    assert_eq!(
        sizes.iter().map(|row| row.0).collect::<Vec<_>>(),
        ["/mnt/large", "/mnt/disk/d0", "/mnt/small"]
    );
    // A tmpfs counts the room that labels take among its inodes.
    assert!((1001..2000).contains(&sizes[0].1["entries"].as_u64().unwrap()), "{sizes:?}");
    assert_eq!(
        sizes.iter().map(|row| &row.1["of_whole_filesystem"]).collect::<Vec<_>>(),
        [false, true, false]
    );
    helper(&command).says("/mnt/disk/d0 (at most ").logs("the count of the whole filesystem");
}

fn two_levels_on_one_volume_are_marked() {
    tree("/srv/shared", 1, 1, SHARED);
    let pods = [scene::Pod::new("web", "s0:c1,c2"), scene::Pod::new("batch", "s0:c3,c4")];
    for pod in &pods {
        let local = pod.directory.join("volumes/kubernetes.io~local-volume/local");
        tree("/srv/local", 1, 1, SHARED);
        mounts::bind("/srv/local", &local);
        pod.run(&[(&pod.claim("/srv/shared"), "/data"), (&local, "/local")]);
    }
    for flags in ["", "--quick"] {
        let found = helper(&format!("check --json --all-pods {flags}")).exits(0).json();
        let volumes = found["volumes"].as_array().unwrap().iter();
        let marked = volumes.filter(|volume| volume["shared_at_levels"][1].is_object());
        // Kubelet never mounts a local volume with `context=`.
        assert_eq!(marked.map(|volume| &volume["volume"]).collect::<Vec<_>>(), ["pv", "pv"]);
        helper(&format!("check --pod shop/web {flags}")).says("SELinuxMount");
    }
    assert_eq!(watcher::Watcher::start("").series("volume_shared_at_two_levels{").len(), 2);
    pods[1].edit(|spec| set_level(spec, "s0:c2,c1"));
    helper("check --all-pods").never_says("SELinuxMount");
}

fn a_large_volume_costs_a_few_calls() {
    let node = Node::replay();
    tree("/srv/stored", 10, 100, B);
    let volume = node.volume("shares-pv", "local-volume/pv-data");
    let server = Server::mount("/srv/stored", volume, Latency::default());
    helper("check --json --quick --pod default/shares-pv")
        .exits(1)
        .has_volume(&json!({ "volume": "pv-data", "outcome": "wrong", "top_only": true }));
    node.hook("shares-pv.app", "--audit").logs("top wrong");
    let calls = server.state.label_calls.load(Relaxed);
    assert!((2..20).contains(&calls), "{calls}");
}
