//! What tells of a node without entering it: the checks of `status` as metrics, and unconfined pods.

use serde_json::json;

use crate::support::node::*;
use crate::support::scene::{self, LEVEL, Pod};
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [
        unconfined_pods_are_listed_with_their_reason, a_pod_at_s0_is_listed_and_can_still_be_denied,
        a_host_path_that_its_pod_cannot_use_has_a_series, a_volume_says_whether_the_engine_walks_it,
    ],
}

const UNCONFINED: [(&str, &str); 4] = [
    ("host-network", "host_namespace"),
    ("host-pid", "host_namespace"),
    ("privileged", "privileged"),
    ("spc", "spc_t"),
];

fn unconfined_pods_are_listed_with_their_reason() {
    let node = Node::replay();
    let listed = UNCONFINED.map(|(name, reason)| {
        json!({ "pod": { "name": format!("default/{name}"), "uid": node.uid(name) }, "reason": reason })
    });
    assert_eq!(helper("check --all-pods --json").json()["unconfined"], json!(listed));
    helper("check --pod default/privileged")
        .exits(0)
        .says("usable as it is")
        .says("unconfined: default/privileged: a container is privileged")
        .never_says("default/spc");
    helper("explain --pod default/privileged")
        .says("a container is privileged")
        .never_says("wrong type");

    node.keep_only(&UNCONFINED.map(|(name, _)| name));
    let watcher = without_writing(&EVERYTHING, || {
        let watcher = Watcher::start("--repair --interval 0.1");
        watcher.wait_for_rounds(2);
        watcher
    });
    let series = UNCONFINED
        .map(|(pod, reason)| format!(r#"namespace="default",pod="{pod}",reason="{reason}"}} 1"#));
    assert_eq!(watcher.series("pod_unconfined{"), series);
    assert_eq!(watcher.problems(), [""; 0]);
    node.remove_bundle("spc.app");
    wait_until("its series is gone", || watcher.series("pod_unconfined{") == series[..3]);
}

fn a_pod_at_s0_is_listed_and_can_still_be_denied() {
    let (open, all, unlabelled) =
        (Pod::new("open", "s0"), Pod::new("all", "s0:c0.c1023"), Pod::new("none", LEVEL));
    for pod in [&open, &all, &unlabelled] {
        pod.run(&[]);
    }
    unlabelled.edit(|spec| {
        spec["process"].take();
        spec["linux"] = json!({ "maskedPaths": ["/proc/kcore"] });
    });
    unlabelled.move_to_containerd();
    let listed = helper("check --all-pods --json").json()["unconfined"].take();
    let reasons: Vec<_> = listed.as_array().unwrap().iter().map(|it| &it["reason"]).collect();
    assert_eq!(reasons, ["all_categories", "no_label", "no_categories"]);

    let watcher = Watcher::start("--interval 0.1 --namespace shop");
    assert_eq!(watcher.problems(), [""; 0]);
    set_labels(&open.token, WRONG);
    watcher.wait_for(&["open token wrong_label"]);
}

fn a_host_path_that_its_pod_cannot_use_has_a_series() {
    scene::directory("/srv/denied", "var_t:s0");
    scene::directory("/srv/shared", "container_file_t:s0");
    Pod::new("web", LEVEL).run(&[("/srv/denied".as_ref(), "/a"), ("/srv/shared".as_ref(), "/b")]);
    let watcher = without_writing(&["/srv"], || {
        let watcher = Watcher::start("--repair --interval 0.1");
        watcher.wait_for_rounds(2);
        watcher
    });
    let series = r#"namespace="shop",pod="web",volume="/srv/denied",reason="host_path"} 1"#;
    assert_eq!(watcher.series("volume_problem{"), [series]);
    assert_eq!(watcher.log().matches("the pod cannot use it").count(), 1);
    helper("apply --shared /srv/denied").exits(0);
    wait_until("it is gone", || watcher.series("volume_problem{").is_empty());
}

fn a_volume_says_whether_the_engine_walks_it() {
    scene::directory("/mnt/pv", "container_file_t:s0:c10,c20");
    let pod = Pod::new("web", LEVEL);
    pod.run(&[(&pod.claim("/mnt/pv"), "/pv")]);
    // No engine rewrites a bundle, so a running `watch` would not read one again.
    let walked = || Watcher::start("").series("volume_walked{");
    let series =
        |value| [format!(r#"namespace="shop",pod="web",volume="pv",level="{LEVEL}"}} {value}"#)];
    assert_eq!(walked(), series(1));
    pod.edit(|spec| {
        let asked = json!([{ "container_path": "/pv", "selinux_relabel": false }, { "selinux_relabel": true }]);
        spec["annotations"]["io.kubernetes.cri-o.Volumes"] = asked.to_string().into();
    });
    assert_eq!(walked(), series(0));
}
