//! `apply --all-pods` while mounts come and go: it must neither read them all for each volume, nor
//! miss a neighbour.

use std::fs;
use std::path::Path;
use std::thread;

use crate::support::command::{finish, start};
use crate::support::node::CRIO_BUNDLES;
use crate::support::scene::{LEVEL, OTHER_LEVEL, Pod, directory, podman};
use crate::support::*;

tests! {
    Mounts: [
        the_mount_table_is_not_read_for_each_volume, a_pod_that_comes_just_before_the_turn_is_seen,
        so_is_a_container_that_podman_starts_again, so_is_a_mount_if_a_bundle_is_unreadable,
    ],
}

const PV: &str = "/srv/pv";

fn the_mount_table_is_not_read_for_each_volume() {
    const PODS: usize = 200;
    for number in 0..PODS {
        let (pod, source) = (Pod::new(number.to_string().leak(), LEVEL), format!("/srv/{number}"));
        directory(&source, "var_lib_t:s0");
        pod.run(&[(&pod.claim(&source), "/data")]);
    }
    // Neither a stopped container nor one that runs above the volumes is a reason to read it.
    podman("stopped", LEVEL, "/mnt/other", false);
    podman("running", LEVEL, "/srv", true);
    let apply = thread::spawn(|| helper("apply -v --all-pods"));
    while !apply.is_finished() {
        mounts::tmpfs("/mnt/unrelated");
        mounts::unmount("/mnt/unrelated");
    }
    let reads = apply.join().unwrap().exits(0).stderr.matches("read the mount table").count();
    // A table that changes while it is read is read three times, and that again each second.
    assert!(reads < PODS / 2, "{reads} times");
}

/// Has `arrive` give [`PV`] a neighbour while the run waits for its turn on that volume.
fn is_spared_after(arrive: impl Fn()) {
    let pod = Pod::new("first", LEVEL);
    directory(PV, "var_lib_t:s0");
    pod.run(&[(&pod.claim(PV), "/data")]);
    // A store that has only just changed is listed again at each look.
    thread::sleep(std::time::Duration::from_millis(50));
    let mut apply = None;
    let theirs = relabel(&at(OTHER_LEVEL)).apply_if(PV, || {
        apply = Some(start("apply --all-pods"));
        wait_until("it waits for its turn", is_anyone_waiting);
        arrive();
        true
    });
    assert!(theirs.unwrap().outcome().is_success());
    finish(apply.unwrap()).logs("would lock out");
    assert_all(PV, &at(OTHER_LEVEL));
}

fn is_anyone_waiting() -> bool {
    use nix::fcntl::{FcntlArg, fcntl};
    let queue = fs::File::open("/run/selinux-relabel/line-v1").unwrap();
    let [unlocked, written] = [libc::F_UNLCK, libc::F_WRLCK].map(|kind| kind.try_into().unwrap());
    let mut whole = libc::flock { l_type: written, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    fcntl(&queue, FcntlArg::F_OFD_GETLK(&mut whole)).unwrap();
    whole.l_type != unlocked
}

fn a_pod_that_comes_just_before_the_turn_is_seen() {
    is_spared_after(|| {
        let late = Pod::new("late", OTHER_LEVEL);
        late.run(&[(&late.claim(PV), "/data")]);
    });
}

fn so_is_a_container_that_podman_starts_again() {
    podman("again", OTHER_LEVEL, PV, false);
    is_spared_after(|| {
        mounts::tmpfs("/var/lib/containers/storage/overlay-containers/again/userdata/shm");
    });
}

fn so_is_a_mount_if_a_bundle_is_unreadable() {
    file(Path::new(CRIO_BUNDLES).join("damaged/userdata/config.json"));
    is_spared_after(|| {
        mounts::bind(PV, "/var/lib/kubelet/pods/uid-late/volumes/kubernetes.io~csi/pv/mount");
    });
}
