//! Advice about a level that pods are to share, which kubelet compares as a string.

use crate::support::command::with_input;
use crate::support::scene::*;
use crate::support::*;

tests! {
    Mounts: [
        a_neighbours_level_is_spelled_as_in_its_bundle, a_bad_spelling_is_never_repeated,
        only_two_spellings_of_one_level_are_named_as_the_cause,
    ],
}

const DISK: &str = "/mnt/v";
const POLICY: &str =
    "`kubectl apply -k deploy/levels`, and the namespace label selinux-relabel/levels=enabled";

/// Returns the neighbour, which has the volume that `shop/web` wants.
fn neighbours() -> Pod {
    directory(DISK, "container_file_t:s0:c5,c26");
    let [neighbour, _] = [("batch", "s0:c26,c5"), ("web", LEVEL)].map(|(name, level)| {
        let pod = Pod::new(name, level);
        pod.run(&[(&pod.claim(DISK), "/v")]);
        pod
    });
    neighbour
}

fn a_neighbours_level_is_spelled_as_in_its_bundle() {
    let neighbour = neighbours();
    let advice = format!("{POLICY}) or with seLinuxOptions.level: \"s0:c26,c5\"");
    helper("apply --pod shop/web").exits(3).logs("shop/batch (app, s0:c26,c5)").logs(&advice);
    helper("explain --pod shop/web").says(&advice);
    let rows = helper("apply --pod shop/web --json").json()["volumes"].take();
    let row = rows.as_array().unwrap().iter().find(|row| row["volume"] == "pv").unwrap();
    assert_eq!(row["conflict"]["level"], "s0:c5,c26");

    // The policy would give the pods of two namespaces two levels.
    neighbour.edit(|spec| spec["annotations"]["io.kubernetes.pod.namespace"] = "bank".into());
    neighbour.move_to_containerd();
    helper("apply --pod shop/web").logs("level: \"s0:c26,c5\"").never_says("deploy/levels");
}

fn a_bad_spelling_is_never_repeated() {
    neighbours().edit(|spec| spec["linux"]["mountLabel"] = at("s0:c26,c5\x1b[2J").into());
    helper("apply --pod shop/web").exits(3).logs("level: \"s0:c5,c26\"").never_says("\x1b");
}

fn only_two_spellings_of_one_level_are_named_as_the_cause() {
    let kubelets =
        |a: &str, b: &str| format!("conflicting SELinux labels of volume pv: \"{a}\" and \"{b}\"");
    let (descending, ascending) = (at("s0:c26,c5"), at("s0:c5,c26"));
    let controllers = "SELinuxLabel \":::s0:c26,c5\" conflicts with pod b that uses the same volume \
        as this pod with SELinuxLabel \":::s0:c5,c26\"";
    for text in [&kubelets(&descending, &ascending), controllers] {
        finds_no_command(text, "label_conflict");
        let ran = with_input("explain", text);
        ran.says("spell one level in two ways").says("s0:c26,c5").says("s0:c5,c26");
        ran.never_says("deploy/levels");
    }
    for other in [A, &descending.replace("container_file_t", "data_t")] {
        let ran = with_input("explain", kubelets(&descending, other));
        ran.says(&descending).says(POLICY).never_says("two ways").never_says("s0:c5,c26");
    }
}
