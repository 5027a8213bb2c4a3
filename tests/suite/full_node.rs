//! How often a run reads the node, and what it does when that is mounted elsewhere or changes.

use std::fs;
use std::path::Path;
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use crate::support::node::*;
use crate::support::*;

tests! {
    Mounts: [
        all_pods_reads_each_bundle_and_the_mount_table_once,
        a_hook_reads_only_the_bundles_that_matter,
        the_index_of_bundles_never_decides,
        a_node_under_a_prefix_is_refused,
    ],
}

const INDEX: &str = "/run/selinux-relabel/bundles.json";

/// Runs `action`, and returns how often any bundle's `config.json` was opened meanwhile.
fn bundles_opened(action: impl FnOnce()) -> usize {
    // A file that has only just been written is not trusted to stay as it is.
    std::thread::sleep(Duration::from_millis(50));
    let watch = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap();
    for path in entries(CRIO_BUNDLES).iter().filter(|path| path.ends_with("config.json")) {
        // With the closes between them, two opens of one file are not merged into one event.
        watch.add_watch(path, AddWatchFlags::IN_OPEN | AddWatchFlags::IN_CLOSE).unwrap();
    }
    action();
    let events = std::iter::from_fn(|| watch.read_events().ok()).flatten();
    events.filter(|event| event.mask.contains(AddWatchFlags::IN_OPEN)).count()
}

fn bundle_count() -> usize {
    fs::read_dir(CRIO_BUNDLES).unwrap().count()
}

fn all_pods_reads_each_bundle_and_the_mount_table_once() {
    let node = Node::replay();
    for number in 0..10 {
        let volume = node.volume("coredns", &format!("csi/pv{number}/mount"));
        mounts::tmpfs(&volume);
    }
    node.edit("coredns.coredns", |spec| {
        (0..10).for_each(|n| add_mount(spec, node.volume("coredns", &format!("csi/pv{n}/mount"))));
    });
    // The rate makes each run last longer than any look at the node does.
    for command in ["check", "apply"] {
        let opened = bundles_opened(|| {
            let ran = helper(&format!("{command} -v --all-pods --max-rate 100"));
            assert_eq!(ran.exits(3).stderr.matches("read the mount table").count(), 1);
        });
        assert_eq!(opened, bundle_count(), "{command}");
    }
}

fn a_hook_reads_only_the_bundles_that_matter() {
    let node = Node::replay();
    let opened = |container| bundles_opened(|| _ = node.hook(container, "").exits(0));
    assert!(opened("coredns.coredns") > bundle_count());
    assert_eq!(opened("coredns.coredns"), 1);
    // Its own, and then the sandbox and the container of both pods that have the volume.
    assert_eq!(opened("shares-pv.app"), 5);
}

fn the_index_of_bundles_never_decides() {
    let node = Node::replay();
    let (part, level) = (format!("{PV}/tenant-a"), at("s0:c5,c26"));
    bundles_opened(|| _ = node.hook("coredns.coredns", "").exits(0));
    let stale = fs::read_to_string(INDEX).unwrap();
    assert!(stale.starts_with(r#"{"version":1,"#));

    node.edit("descending-level.app", |spec| add_mount(spec, &part));
    set_labels(&part, &level);
    let is_held = || {
        without_writing(&[PV], || node.hook("shares-pv.app", "--strict"))
            .exits(3)
            .logs("default/descending-level");
    };
    for index in
        [&*stale, &stale[..stale.len() / 2], &stale.replace(r#""version":1"#, r#""version":2"#), ""]
    {
        fs::write(INDEX, index).unwrap();
        is_held();
    }
    fs::remove_file(INDEX).unwrap();
    mounts::bind("/run/selinux-relabel", "/run/selinux-relabel");
    mounts::make_read_only("/run/selinux-relabel");
    is_held();
}

fn a_node_under_a_prefix_is_refused() {
    let node = Node::replay();
    sh("mkdir -p /run/host/kubelet; mount -n --rbind /var/lib/kubelet /run/host/kubelet").exits(0);
    without_writing(&EVERYTHING, || {
        for command in ["check --all-pods", "apply --all-pods", "apply --pod kube-system/coredns"] {
            helper(&format!("{command} --kubelet-root /run/host/kubelet"))
                .exits(2)
                .logs("mount their volumes from /var/lib/kubelet/pods/")
                .logs("nsenter");
        }
        node.hook("coredns.coredns", "--strict --kubelet-root /run/host/kubelet").exits(3);
    });

    // One pod's hostPath must not have the whole node refused.
    let imitation = Path::new("/srv/pods").join(node.uid("coredns")).join("etc-hosts");
    node.edit("coredns.coredns", |spec| {
        spec["mounts"] = serde_json::json!([{ "source": imitation }]);
    });
    helper("apply --pod default/descending-level").exits(0);
}
