//! A pod whose level covers that of another namespace's pod.

use serde_json::{Value, json};

use crate::support::scene::{LEVEL, OTHER_LEVEL, Pod};
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [
        check_reports_it_for_either_pod, only_confined_pods_of_two_namespaces_count,
        watch_reports_it_while_it_lasts, watch_reports_only_the_pods_that_it_watches,
        names_are_escaped,
    ],
}

const WIDE: &str = "s0:c10,c20,c600,c900";
const REPORT: &str =
    "the level of bank/db (app, s0:c10,c20,c600,c900) covers that of shop/web (app, s0:c10,c20)";
const SERIES: &str = "pod_level_covered{";

fn running(namespace: &str, name: &'static str, level: &'static str) -> Pod {
    let pod = Pod::new(name, level);
    pod.run(&[]);
    pod.edit(|spec| spec["annotations"]["io.kubernetes.pod.namespace"] = namespace.into());
    pod
}

/// The names of each covered pod and of the pod that covers it.
fn covered() -> Value {
    let all = helper("check --all-pods --json").json()["covered"].take();
    let names = |it: &Value| json!([it["pod"]["name"], it["by"]["pod"]["name"]]);
    all.as_array().unwrap().iter().map(names).collect()
}

fn check_reports_it_for_either_pod() {
    running("shop", "web", LEVEL);
    running("bank", "db", WIDE);
    running("shop", "other", OTHER_LEVEL);
    for flags in ["--all-pods", "--quick --all-pods", "--pod shop/web", "--pod bank/db"] {
        helper(&format!("check {flags}")).exits(0).logs(REPORT);
    }
    helper("check --json --pod shop/other").exits(0).has(&json!({ "covered": [] }));
    helper("apply --json --all-pods").exits(0).has(&json!({ "covered": null }));
    let by =
        json!({ "pod": { "uid": "uid-db", "name": "bank/db" }, "container": "app", "level": WIDE });
    let pod = json!({ "uid": "uid-web", "name": "shop/web" });
    assert_eq!(
        helper("check --pod shop/web --json").json()["covered"],
        json!([{ "pod": pod, "container": "app", "level": LEVEL, "by": by }])
    );
    running("bank", "db-2", WIDE);
    helper("check --pod bank/db-2").exits(0).logs("the level of bank/db-2 (");
}

fn only_confined_pods_of_two_namespaces_count() {
    running("shop", "web", LEVEL);
    running("shop", "twin", LEVEL);
    running("shop", "wide", WIDE);
    running("bank", "half", "s0:c10,c30");
    running("bank", "open", "s0");
    let privileged = running("bank", "agent", "s0:c10,c20,c30");
    privileged.edit(|spec| spec["process"]["selinuxLabel"] = "".into());
    assert_eq!(covered(), json!([]));

    // Equal levels cover each other.
    running("bank", "db", "s0:c20,c10");
    let all = covered();
    assert_eq!(all[0][0], "bank/db");
    assert_eq!(all[1], json!(["shop/twin", "bank/db"]));
    assert_eq!(all[2], json!(["shop/web", "bank/db"]));
    assert_eq!(all[3], Value::Null);
}

fn watch_reports_it_while_it_lasts() {
    running("shop", "web", LEVEL);
    let db = running("bank", "db", WIDE);
    let watcher = Watcher::start("--interval 0.1");
    watcher.wait_for_log(REPORT);
    watcher.wait_for_rounds(2);
    assert_eq!(watcher.log().matches("covers").count(), 1);
    let series = r#"namespace="shop",pod="web",by_namespace="bank",by_pod="db"} 1"#;
    assert_eq!(watcher.series(SERIES), [series]);

    db.delete();
    wait_until("the series has gone", || watcher.series(SERIES).is_empty());
    running("bank", "next", WIDE);
    wait_until("it is back", || watcher.series(SERIES) == [series.replace("db", "next")]);
}

fn watch_reports_only_the_pods_that_it_watches() {
    running("shop", "web", LEVEL);
    running("bank", "db", WIDE);
    for (namespace, count) in [("shop", 1), ("bank", 0)] {
        let watcher = Watcher::start(&format!("--namespace {namespace}"));
        assert_eq!(watcher.series(SERIES).len(), count);
    }
}

fn names_are_escaped() {
    running("shop", "web", LEVEL);
    running("odd\"\n\x1b[2J", "db", WIDE);
    helper("check --pod shop/web").logs("covers that of shop/web").never_says("\x1b");
    let watcher = Watcher::start("");
    watcher.wait_for_log("covers that of shop/web");
    assert!(watcher.series(SERIES)[0].ends_with("by_pod=\"db\"} 1"));
    assert!(!(watcher.get("/metrics") + &watcher.log()).contains('\x1b'));
}
