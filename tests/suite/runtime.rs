//! The library as a runtime uses it: one call for a pod, and the two examples.

use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use selinux_relabel::kubelet::{self, VolumeKind};
use selinux_relabel::{
    Access, Accessor, ErrorKind, Holder, MountTable, Need, Outcome, PodRelabel, PodReport, Policy,
    Relabelling, VolumeReport,
};

use crate::support::node::*;
use crate::support::scene::{LEVEL, OTHER_LEVEL, Pod, directory};
use crate::support::server::{Latency, Server};
use crate::support::*;

#[path = "../../selinux-relabel/examples/async_runtime.rs"]
#[expect(dead_code, reason = "its `main` is not called")]
mod async_example;
#[path = "../../selinux-relabel/examples/runtime.rs"]
#[expect(dead_code, reason = "its `main` is not called")]
mod example;

tests! {
    Mounts: [
        a_pods_volumes_are_labelled_in_order_and_named_in_progress,
        only_safe_tops_are_trusted,
        a_holder_keeps_what_it_can_use,
        a_pod_that_nobody_names_is_presumed_to_hold_its_volume,
        a_volume_that_was_mounted_after_the_table_was_read_has_its_holders,
        a_holder_whose_relabel_was_cut_short_keeps_its_work,
        a_volume_that_works_as_it_is_stays_unless_kubelet_asks,
        an_unconfined_pod_needs_no_label,
        only_the_sub_paths_of_a_persistent_volume_are_taken,
        a_source_that_is_no_volume_is_refused_before_any_write,
        a_hidden_mount_is_no_success,
        a_timeout_starts_anew_with_each_call,
        an_error_has_its_path_and_source,
        the_example_takes_no_volume_from_another_pod,
        the_async_example_stops_when_its_future_is_dropped,
        callbacks_come_on_the_calling_thread,
        a_volumes_path_keeps_its_guards,
        a_slow_answer_is_not_taken_for_another_volumes,
        a_holder_of_an_empty_dir_counts_under_any_name,
        a_directory_beside_a_lone_pod_is_no_pod,
        a_tree_that_a_container_can_use_is_left,
    ],
    Storage: [
        a_dead_volume_holds_up_no_other,
        a_dead_mount_is_asked_once_however_many_calls_there_are,
    ],
}

const CLAIM: &str = "/mnt/disk/pv";

fn open(directory: &Path) -> kubelet::Pod {
    kubelet::Pod::open(directory).unwrap()
}

fn for_a() -> PodRelabel {
    PodRelabel::new(relabel(A))
}

fn apply(relabel: &PodRelabel, pod: &Pod, holders: &[Holder]) -> PodReport {
    relabel.apply(&open(&pod.directory), |_| holders.to_vec()).unwrap()
}

fn claim(report: &PodReport) -> &VolumeReport {
    report.volumes().iter().find(|done| done.volume().kind() == VolumeKind::Csi).unwrap()
}

fn outcome(done: &VolumeReport) -> Result<Outcome, ErrorKind> {
    done.result().map(selinux_relabel::Report::outcome).map_err(selinux_relabel::Error::kind)
}

fn holder(label: &str, source: &str) -> Holder {
    Holder::new("shop/other", Accessor::with_mount_label(label.parse().unwrap()), source)
}

fn pod_with_a_claim(found: &str) -> (Pod, PathBuf) {
    tree(CLAIM, 2, 2, found);
    let pod = Pod::new("web", LEVEL);
    let source = pod.claim(CLAIM);
    (pod, source)
}

fn a_pods_volumes_are_labelled_in_order_and_named_in_progress() {
    let (pod, source) = pod_with_a_claim(WRONG);
    let scratch = pod.volume("empty-dir/scratch", "var_lib_t:s0");
    let part = pod.directory.join("volume-subpaths/scratch/app/0");
    directory(&scratch.join("part"), "var_lib_t:s0");
    mounts::bind(scratch.join("part"), &part);
    let config = pod.volume("configmap/config", "var_lib_t:s0");
    pod.volume("nfs/share", "var_lib_t:s0");

    let named = Arc::new(Mutex::new(Vec::new()));
    let told = Arc::clone(&named);
    let relabel = for_a().on_progress(move |volume, _| {
        told.lock().unwrap().push(volume.path().to_owned());
    });
    let order = [config, pod.token.clone(), part, scratch, source];
    let report = labels_only(&order, LEVEL, || apply(&relabel, &pod, &[]));
    assert!(report.is_success(), "{report:?}");
    assert!(report.volumes().iter().map(|done| done.volume().path()).eq(&order));
    named.lock().unwrap().dedup();
    assert_eq!(*named.lock().unwrap(), order);
}

fn only_safe_tops_are_trusted() {
    let (pod, _) = pod_with_a_claim(A);
    let (moved_in, rotated) = (format!("{CLAIM}/d0/f0"), pod.token.join("token"));
    set_label(&moved_in, WRONG);
    set_label(&rotated, WRONG);
    assert_eq!(outcome(claim(&apply(&for_a(), &pod, &[]))), Ok(Outcome::NotChecked));
    assert_eq!([label(&moved_in), label(&rotated)], [WRONG, A]);
    let verifying = PodRelabel::new(relabel(A).trust_top()).verify();
    assert_eq!(outcome(claim(&apply(&verifying, &pod, &[]))), Ok(Outcome::Labelled));
    assert_all(CLAIM, A);
}

fn a_holder_keeps_what_it_can_use() {
    let (pod, source) = pod_with_a_claim(WRONG);
    std::os::unix::fs::symlink(CLAIM, "/srv/link").unwrap();
    directory("/mnt/elsewhere", "container_file_t:s0");
    let usr = "system_u:object_r:usr_t:s0";
    let unconfined = Accessor::new("system_u:system_r:spc_t:s0".parse().unwrap(), None);
    let cases = [
        (holder(B, CLAIM), B, true),
        (holder(B, CLAIM), SHARED, true),
        (holder(B, "/srv/link"), B, true),
        (holder(B, "/mnt/disk/pv/d1").read_only(), B, true),
        (holder(B, "/mnt/disk"), SHARED, true),
        (holder(B, CLAIM).read_only(), usr, true),
        (holder(B, "/mnt/disk").read_only(), usr, false),
        (holder(B, CLAIM), WRONG, false),
        (holder(A, CLAIM), SHARED, false),
        (holder(B, "/mnt/elsewhere"), SHARED, false),
        (Holder::new("privileged", unconfined, CLAIM), B, false),
        // A monitor of the whole node does not hold what kubelet made for one pod.
        (holder(B, "/var/lib"), WRONG, false),
    ];
    let config = pod.volume("configmap/config", "container_file_t:s0");
    let relabel = for_a().only([&source, &config]);
    for (row, (holder, found, holds_it)) in cases.into_iter().enumerate() {
        set_labels(CLAIM, found);
        set_labels(&config, SHARED);
        let report = apply(&relabel, &pod, &[holder]);
        let expected = match (holds_it, found) {
            (false, _) => Ok(Outcome::Labelled),
            (true, SHARED) => Ok(Outcome::Usable),
            (true, _) => Err(ErrorKind::InUse),
        };
        assert_eq!(
            (outcome(claim(&report)), report.is_success()),
            (expected, expected.is_ok()),
            "{row}"
        );
        assert_eq!(
            claim(&report).to_string().contains("lock out \"shop/other\""),
            expected.is_err()
        );
        assert_all(CLAIM, if holds_it { found } else { A });
        assert_all(&config, A);
    }

    set_labels(CLAIM, WRONG);
    let report = apply(&relabel, &pod, &[holder(B, "/mnt/disk/pv/renamed")]);
    assert_eq!(outcome(claim(&report)), Err(ErrorKind::InUse));
}

fn a_pod_that_nobody_names_is_presumed_to_hold_its_volume() {
    let (pod, _) = pod_with_a_claim(B);
    // The pod's own earlier level holds nothing.
    assert!(apply(&for_a(), &pod, &[]).is_success());

    set_labels(CLAIM, B);
    let others = Pod::new("other", OTHER_LEVEL).claim(CLAIM);
    let report = without_writing(&[CLAIM], || apply(&for_a(), &pod, &[]));
    assert!(claim(&report).holders().iter().map(Holder::name).eq(["uid-other"]));
    assert!(apply(&for_a().only_named_holders(), &pod, &[]).is_success());
    assert_all(CLAIM, A);

    // What the caller says of a pod replaces the presumption.
    set_labels(CLAIM, B);
    assert!(apply(&for_a(), &pod, &[holder(A, others.to_str().unwrap())]).is_success());
}

fn a_volume_that_was_mounted_after_the_table_was_read_has_its_holders() {
    let stale = Arc::new(MountTable::read().unwrap());
    let (pod, _) = pod_with_a_claim(B);
    let relabel = PodRelabel::new(relabel(A).mount_table(stale));
    let report = without_writing(&[CLAIM], || apply(&relabel, &pod, &[holder(B, CLAIM)]));
    assert_eq!(outcome(claim(&report)), Err(ErrorKind::InUse));
}

fn a_holder_whose_relabel_was_cut_short_keeps_its_work() {
    let (pod, _) = pod_with_a_claim(WRONG);
    set_label(CLAIM, PARKED);
    set_labels(format!("{CLAIM}/d0"), B);
    let report = without_writing(&[CLAIM], || apply(&for_a(), &pod, &[holder(B, CLAIM)]));
    assert_eq!(outcome(claim(&report)), Err(ErrorKind::InUse));
    assert!(apply(&for_a(), &pod, &[holder(&at("s0:c7,c8"), CLAIM)]).is_success());
}

fn a_volume_that_works_as_it_is_stays_unless_kubelet_asks() {
    let (pod, source) = pod_with_a_claim(SHARED);
    let report = without_writing(&[CLAIM], || apply(&for_a(), &pod, &[]));
    let found = claim(&report).result().unwrap().found().unwrap();
    assert_eq!(found.label.as_ref().unwrap().to_string(), SHARED);
    assert_eq!((outcome(claim(&report)), report.is_success()), (Ok(Outcome::Usable), true));

    let asked = for_a().only([&source]);
    assert_eq!(outcome(claim(&apply(&asked, &pod, &[]))), Ok(Outcome::Labelled));

    mounts::make_read_only(&source);
    set_labels(CLAIM, SHARED);
    assert_eq!(outcome(claim(&apply(&asked, &pod, &[]))), Ok(Outcome::Usable));
    set_labels(CLAIM, WRONG);
    let report = apply(&asked, &pod, &[]);
    assert!(!report.is_success() && claim(&report).to_string().contains("context="));
}

fn an_unconfined_pod_needs_no_label() {
    let (pod, source) = pod_with_a_claim(B);
    let unconfined =
        for_a().only([source]).process_label("system_u:system_r:spc_t:s0".parse().unwrap());
    let report = without_writing(&[CLAIM], || apply(&unconfined, &pod, &[holder(B, CLAIM)]));
    assert_eq!(outcome(claim(&report)), Ok(Outcome::Usable));
}

fn only_the_sub_paths_of_a_persistent_volume_are_taken() {
    let (pod, source) = pod_with_a_claim(WRONG);
    let part = pod.directory.join("volume-subpaths/pv/app/0");
    mounts::bind(source.join("d0"), &part);
    assert!(labels_only(&[part], LEVEL, || apply(&for_a(), &pod, &[])).is_success());
}

fn a_source_that_is_no_volume_is_refused_before_any_write() {
    let (pod, source) = pod_with_a_claim(WRONG);
    let relabel = for_a().only([&*source, Path::new("/srv")]);
    let error = without_writing(&EVERYTHING, || relabel.apply(&open(&pod.directory), |_| []));
    let error = error.unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::InvalidInput, Some("/srv".as_ref())));

    std::os::unix::fs::symlink("/var/lib/kubelet", "/srv/root").unwrap();
    let respelled = Path::new("/srv/root").join(source.strip_prefix("/var/lib/kubelet").unwrap());
    labels_only(&[source], LEVEL, || apply(&for_a().only([respelled]), &pod, &[]).is_success());
}

fn a_hidden_mount_is_no_success() {
    let (pod, source) = pod_with_a_claim(WRONG);
    // This is what a reboot leaves of a subPath.
    fs::create_dir_all(pod.directory.join("volume-subpaths/pv/app/0")).unwrap();
    assert!(apply(&for_a(), &pod, &[]).is_success());
    mounts::unmount(source);
    let report = apply(&for_a(), &pod, &[]);
    assert_eq!(report.problems().map(outcome).collect::<Vec<_>>(), [Err(ErrorKind::NotMounted); 2]);
}

fn a_timeout_starts_anew_with_each_call() {
    tree("/mnt/large", 1, 2000, WRONG);
    let slow = relabel(A).timeout(Duration::from_millis(500)).max_rate(100.try_into().unwrap());
    wait_until("a later call gets further", || {
        let (first, second) =
            (slow.apply("/mnt/large").unwrap(), slow.apply("/mnt/large").unwrap());
        assert_eq!([first.outcome(), second.outcome()], [Outcome::TimedOut; 2]);
        second.counts().changed > 0
    });

    let (pod, _) = pod_with_a_claim(WRONG);
    let expired = relabel(A).timeout(Duration::ZERO);
    let report = without_writing(&[CLAIM], || apply(&PodRelabel::new(expired), &pod, &[]));
    assert_eq!(outcome(claim(&report)), Ok(Outcome::TimedOut));
}

fn callbacks_come_on_the_calling_thread() {
    let (pod, _) = pod_with_a_claim(WRONG);
    let caller = std::thread::current().id();
    let calls = Arc::new(Mutex::new(Vec::new()));
    let (told, asked) = (Arc::clone(&calls), Arc::clone(&calls));
    let relabel =
        for_a().on_progress(move |_, _| told.lock().unwrap().push(std::thread::current().id()));
    let holders = |_: &_| {
        asked.lock().unwrap().push(std::thread::current().id());
        []
    };
    assert!(relabel.apply(&open(&pod.directory), holders).unwrap().is_success());
    let calls = calls.lock().unwrap();
    assert!(calls.len() >= 3 && calls.iter().all(|thread| *thread == caller), "{calls:?}");
}

fn a_volumes_path_keeps_its_guards() {
    let (pod, source) = pod_with_a_claim(WRONG);
    let share = pod.volume("nfs/share", "var_lib_t:s0");
    let refusal =
        |path: &Path| without_writing(&[path], || relabel(A).apply(path)).unwrap_err().kind();
    assert_eq!(refusal(&share), ErrorKind::Protected);
    assert_eq!(relabel(A).apply(&source).unwrap().outcome(), Outcome::Labelled);
    mounts::unmount(&source);
    assert_eq!(refusal(&source), ErrorKind::NotMounted);
}

fn a_slow_answer_is_not_taken_for_another_volumes() {
    let pod = Pod::new("web", LEVEL);
    let disks = ["/mnt/a", "/mnt/b"];
    for (disk, name) in disks.into_iter().zip(["a", "b"]) {
        tree(disk, 1, 1, B);
        mounts::bind(disk, pod.directory.join(format!("volumes/kubernetes.io~csi/{name}/mount")));
    }
    // With so little time, the second volume is begun while the first waits for its answer.
    let relabel = PodRelabel::new(relabel(A).timeout(Duration::from_secs(2)));
    let holders = |volume: &kubelet::Volume| {
        std::thread::sleep(Duration::from_millis(if volume.name() == "a" { 400 } else { 0 }));
        [holder(B, &format!("/mnt/{}", volume.name().display()))]
    };
    for _ in 0..5 {
        let report = without_writing(&disks, || relabel.apply(&open(&pod.directory), holders));
        assert_eq!(report.unwrap().problems().count(), 2);
    }
}

fn a_holder_of_an_empty_dir_counts_under_any_name() {
    let pod = Pod::new("web", LEVEL);
    let scratch = pod.volume("empty-dir/scratch", &format!("container_file_t:{OTHER_LEVEL}"));
    mounts::bind(&scratch, "/mnt/alias");
    let report = without_writing(&[&scratch], || apply(&for_a(), &pod, &[holder(B, "/mnt/alias")]));
    let refused = report.problems().next().unwrap();
    assert_eq!(
        (outcome(refused), refused.holders()[0].source()),
        (Err(ErrorKind::InUse), "/mnt/alias".as_ref())
    );
}

fn a_directory_beside_a_lone_pod_is_no_pod() {
    mounts::tmpfs("/mnt/disk");
    tree(CLAIM, 1, 1, WRONG);
    set_label("/mnt/disk", SHARED);
    mounts::bind(CLAIM, "/mnt/lone/volumes/kubernetes.io~csi/pv/mount");
    assert!(for_a().apply(&open("/mnt/lone".as_ref()), |_| []).unwrap().is_success());
    assert_all(CLAIM, A);
}

fn a_tree_that_a_container_can_use_is_left() {
    let accessor = Accessor::with_mount_label(A.parse().unwrap());
    let need = Need::new(Some(accessor), Access::Write, Relabelling::NotWanted, Policy::assumed());
    for (found, expected) in [(SHARED, Outcome::Usable), (B, Outcome::Labelled)] {
        tree(CLAIM, 1, 1, found);
        assert_eq!(relabel(A).usable_by(need.clone()).apply(CLAIM).unwrap().outcome(), expected);
    }
}

fn a_dead_volume_holds_up_no_other() {
    let (pod, _) = pod_with_a_claim(WRONG);
    tree("/srv/stored", 1, 1, WRONG);
    let dead = pod.directory.join("volumes/kubernetes.io~csi/dead/mount");
    let server = Server::mount("/srv/stored", &dead, Latency::default());
    server.state.is_hung.store(true, Relaxed);
    let report = apply(&PodRelabel::new(relabel(A).timeout(Duration::from_secs(3))), &pod, &[]);
    server.state.is_hung.store(false, Relaxed);
    let problems: Vec<_> = report.problems().map(|it| (it.volume().path(), outcome(it))).collect();
    assert_eq!(problems, [(&*dead, Ok(Outcome::TimedOut))]);
    assert_all(CLAIM, A);
}

fn an_error_has_its_path_and_source() {
    let missing = relabel(A).apply("/mnt/missing").unwrap_err();
    let source = missing.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(source.raw_os_error(), Some(libc::ENOENT));
    assert_eq!(missing.path(), Some("/mnt/missing".as_ref()));

    let refused = relabel(A).apply("/mnt").unwrap_err();
    assert!(refused.source().is_none() && refused.path() == Some("/mnt".as_ref()));
    let (message, converted) = (refused.to_string(), io::Error::from(refused));
    assert_eq!(
        (converted.kind(), converted.to_string()),
        (io::ErrorKind::PermissionDenied, message)
    );
    assert_eq!(
        converted.downcast::<selinux_relabel::Error>().unwrap().kind(),
        ErrorKind::Protected
    );
}

fn the_example_takes_no_volume_from_another_pod() {
    let node = Node::replay();
    let (first, second) = (node.directory("every-volume"), node.directory("shares-pv"));
    let start = |runtime: &mut example::Runtime, pod: &Path| {
        let label = runtime.create_pod(pod).unwrap();
        runtime.create_container(pod, None).map(|()| label.to_string()).map_err(|e| e.to_string())
    };
    let mut knowing = example::Runtime::default();
    knowing.knows_every_pod = true;
    assert_all(PV, &start(&mut knowing, &second).unwrap());
    for runtime in [&mut knowing, &mut example::Runtime::default()] {
        let error = without_writing(&[PV], || start(runtime, &first)).unwrap_err();
        assert!(error.contains(&format!("would lock out {:?}", node.uid("shares-pv"))), "{error}");
    }
    knowing.remove_pod(&second);
    knowing.create_container(&first, None).unwrap();
}

fn the_async_example_stops_when_its_future_is_dropped() {
    let (pod, source) = pod_with_a_claim(WRONG);
    let runtime = || tokio::runtime::Builder::new_current_thread().build().unwrap();
    let (progress, _latest) = tokio::sync::watch::channel(String::new());

    // Another run has the volume, so that the example waits until it is stopped.
    let other = relabel(B).apply_if(&source, || {
        let (mut latest, level) = (progress.subscribe(), LEVEL.parse().unwrap());
        let label = async_example::label(pod.directory.clone(), level, Vec::new, progress.clone());
        // Dropping a runtime waits for its blocking threads.
        let thread = std::thread::spawn(move || {
            runtime().block_on(async {
                tokio::select! {
                    report = label => panic!("{report:?}"),
                    _ = latest.wait_for(|line| line.starts_with("\"pv\"")) => {}
                }
            });
        });
        wait_until("the run is cancelled", || thread.is_finished());
        thread.join().unwrap();
        false
    });
    assert_eq!(other.unwrap().outcome(), Outcome::Declined);
    assert_all(CLAIM, WRONG);

    let label = async_example::label(pod.directory, LEVEL.parse().unwrap(), Vec::new, progress);
    assert!(runtime().block_on(label).unwrap().is_success());
    assert_all(CLAIM, A);
}

fn a_dead_mount_is_asked_once_however_many_calls_there_are() {
    let (pod, _) = pod_with_a_claim(WRONG);
    tree("/srv/stored", 2, 1, WRONG);
    let server = Server::mount("/srv/stored", "/srv/share", Latency::default());
    for name in ["d0", "d1"] {
        let volume = pod.directory.join(format!("volumes/kubernetes.io~csi/{name}/mount"));
        mounts::bind(format!("/srv/share/{name}"), volume);
    }
    let call = || apply(&PodRelabel::new(relabel(A).timeout(Duration::from_secs(2))), &pod, &[]);
    server.state.is_hung.store(true, Relaxed);
    let timed_out: Vec<_> = (0..4).map(|_| call().problems().count()).collect();
    let stranded = server.state.label_calls.load(Relaxed);
    server.state.is_hung.store(false, Relaxed);
    assert_eq!((timed_out, stranded), (vec![2; 4], 1));
    wait_until("it is asked again", || call().is_success());
    assert_all("/srv/stored/d1", A);
}
