//! Which runs are recorded, and what `undo` puts back.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use selinux_relabel::{ErrorKind, FirstChange, Record};
use serde_json::{Value, json};

use crate::support::command::start;
use crate::support::kernel::Kernel;
use crate::support::node::*;
use crate::support::scene::{LEVEL, OTHER_LEVEL, Pod};
use crate::support::server::{Latency, Server};
use crate::support::*;

tests! {
    Mounts: [
        the_latest_run_is_undone_after_the_clock_went_back,
        a_damaged_late_file_is_told_from_a_torn_one,
        only_a_pod_that_loses_its_files_is_named,
        random_trees_are_restored_exactly, forced_runs_and_paths_are_recorded,
        what_has_changed_since_is_left, it_is_contained, it_works_after_a_kill_and_a_reboot,
        it_can_be_interrupted, one_undo_covers_all_attempts, without_a_record_nothing_is_changed,
        a_damaged_record_is_refused,
        the_library_refuses_a_dry_undo, a_forced_volume_goes_back_to_its_pod,
        hard_links_outside_are_reported, old_records_are_pruned, a_deep_tree_is_restored,
        the_first_format_still_opens, an_undo_starts_over_if_the_tree_was_labelled_meanwhile,
        runs_can_be_undone_in_any_order_and_again,
                only_the_latest_change_is_undone_unnamed,
        a_change_is_announced_before_it_is_made,
        a_run_whose_writes_all_fail_is_not_the_latest,
    ],
    Root: [an_entry_that_fails_is_restored_by_the_next_undo],
    Storage: [an_interrupted_recording_is_continued],
}

const RECORDS: &str = "/var/lib/selinux-relabel";
const OTHER: &str = "unconfined_u:object_r:usr_t:s0";

/// Each entry's label byte for byte.
fn stored(top: impl AsRef<Path>) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let value = |path: PathBuf| (path.clone(), xattr::get(&path, ATTRIBUTE).unwrap());
    entries(top).into_iter().map(value).collect()
}

fn apply(flags: &str) -> Ran {
    helper(&format!("apply --context {A} {flags}"))
}

/// Repeats a command in pieces of at most twenty entries, until it has got far enough. The pieces
/// get longer and slower, since an emulated machine uses up a short one in starting.
#[track_caller]
fn in_pieces_until(is_far_enough: impl Fn() -> bool, attempt: impl Fn(&str) -> Ran) {
    let mut slowdowns = (4..=400).map(|attempts| attempts / 4);
    wait_until("it has got far enough", || {
        let slowdown: u32 = slowdowns.next().unwrap();
        let (rate, timeout) = (100 / slowdown, f64::from(slowdown) / 5.0);
        attempt(&format!("--max-rate {rate} --timeout {timeout:.1}")).exits(5);
        is_far_enough()
    });
}

/// Repeats a command for as long as it is stopped. Each attempt is offered a longer `--timeout`,
/// since an emulated machine uses up the first ones in starting.
#[track_caller]
fn until_done(attempt: impl Fn(&str) -> Ran) -> Ran {
    let mut attempts = (2..100).map(|n| attempt(&format!("--timeout {:.2}", f64::from(n) / 20.0)));
    let last = attempts.find(|ran| ran.code != Some(5)).expect("it never ends");
    last.exits(0);
    last
}

fn runs() -> Vec<Value> {
    helper("undo --list --json").exits(0).json()["runs"].as_array().unwrap().clone()
}

/// Undoes the run at this position in the list, by its id.
fn undo_listed(position: usize) -> Ran {
    helper(&format!("undo --json {}", runs()[position]["run"].as_str().unwrap()))
}

/// Asserts that an `apply --json` names no run to undo.
#[track_caller]
fn is_not_recorded(applied: &Ran) {
    applied.has(&json!({ "command": "apply", "undo": null }));
}

/// Undoes the latest run, and asserts that this takes its files from `pod` and from no other.
#[track_caller]
fn undo_locks_out(pod: &str) {
    let trees = helper("undo --json").exits(0).json()["trees"].take();
    let parties =
        trees.as_array().unwrap().iter().flat_map(|it| it["locked_out"].as_array().unwrap());
    let names: BTreeSet<_> = parties.map(|party| party["pod"]["name"].as_str()).collect();
    assert_eq!(names, [Some(pod)].into());
}

fn record_files() -> Vec<PathBuf> {
    entries(RECORDS).into_iter().filter(|p| p.extension().is_some_and(|e| e == "labels")).collect()
}

fn random_tree(top: &Path, random: &mut fastrand::Rng) {
    let of_another_user = A.replace("system_u", "unconfined_u");
    let labels = [A, B, SHARED, MARKED, WRONG, OTHER, &of_another_user];
    let (mut directories, mut files) = (vec![top.to_owned()], Vec::new());
    fs::create_dir(top).unwrap();
    for number in 0..random.usize(..900) {
        let odd = (0..random.usize(..40)).map(|_| random.u8(1..)).filter(|byte| *byte != b'/');
        let name = OsString::from_vec(odd.chain(format!("-{number}").bytes()).collect());
        let path = directories[random.usize(..directories.len())].join(name);
        match random.u8(..10) {
            0 | 1 => directories.extend(fs::create_dir(&path).map(|()| path)),
            2 => symlink("/srv", path).unwrap(),
            3 if !files.is_empty() => {
                fs::hard_link(&files[random.usize(..files.len())], path).unwrap();
            }
            _ => files.extend(File::create(&path).map(|_| path)),
        }
    }
    // Some trees are nearly uniform, so that the run writes without reading.
    let (usual, rarity) = (labels[random.usize(..labels.len())], [1, 3, 300][random.usize(..3)]);
    for path in entries(top) {
        match random.usize(..10 * rarity) {
            0 => {}
            1 => xattr::set(path, ATTRIBUTE, WRONG.as_bytes()).unwrap(),
            at @ 2..9 => set_label(path, labels[at - 2]),
            _ => set_label(path, usual),
        }
    }
}

fn random_trees_are_restored_exactly() {
    let mut random = fastrand::Rng::with_seed(12);
    for (round, kernel) in Kernel::ALL.into_iter().cycle().take(16).enumerate() {
        let top = format!("/mnt/{round}");
        random_tree(top.as_ref(), &mut random);
        let is_forced = random.bool();
        file(format!("{top}/last"));
        set_label(format!("{top}/last"), if is_forced { B } else { OTHER });
        let flags = format!("--json {} {top}", if is_forced { "--force" } else { "" });
        let in_pieces = |timeout: &str| {
            if round % 3 == 0 { format!("--max-rate 2000 {timeout}") } else { String::new() }
        };
        if random.bool() {
            mounts::tmpfs(format!("{top}/mount"));
        }
        let before = stored(&top);
        without_writing(&["/srv"], || {
            kernel.run(|| {
                let applied = until_done(|limit| apply(&format!("{} {flags}", in_pieces(limit))));
                applied.has(&json!({ "undo": { "run": runs()[0]["run"] } }));
                assert_eq!(label(format!("{top}/last")), A);
                let undone =
                    until_done(|limit| helper(&format!("undo --json {}", in_pieces(limit))));
                for tree in undone.json()["trees"].as_array().unwrap() {
                    assert_eq!(tree["counts"]["gone"], 0);
                }
            });
        });
        assert!(stored(&top) == before, "round {round}");
    }
}

fn forced_runs_and_paths_are_recorded() {
    let node = Node::replay();
    node.hook("every-volume.app", "--strict").exits(0);
    helper("apply --pod kube-system/coredns").exits(0).never_says("undo");
    is_not_recorded(&apply(&format!("--json {}", node.directory("shares-pv").display())));
    tree("/srv/v", 3, 200, B);
    file("/srv/v/last");
    is_not_recorded(apply("--json --no-undo /srv/v").exits(0));
    is_not_recorded(apply("--json --force /srv/v").exits(0));
    set_label("/srv/v/d2/f7", WRONG);
    is_not_recorded(apply("--json --no-undo /srv/v").exits(0));
    assert!(!fs::exists(RECORDS).unwrap());
    helper("undo").exits(2).logs("no run is recorded");

    set_labels("/srv/v", B);
    let first = apply("--json /srv/v").exits(0).json()["undo"].take();
    let last_line =
        helper("apply --force --shared /srv/v").stdout.lines().last().unwrap().to_owned();
    let runs = runs();
    assert_eq!((runs.len(), &runs[1]["run"]), (2, &first["run"]));
    assert!(
        last_line.ends_with(&format!("relabel-helper undo {}", runs[0]["run"].as_str().unwrap()))
    );
    assert_eq!(
        runs[1]["trees"],
        json!([{ "path": "/srv/v", "label": A, "old_label": B, "entries": 605 }])
    );
    helper("undo --list").says("finished  relabel-helper apply --force --shared /srv/v");
    for path in entries(RECORDS).into_iter().chain(record_files()) {
        let is_private = path.metadata().unwrap().mode().trailing_zeros() >= 6;
        assert!(is_private, "{path:?}");
    }
    assert!(record_files().iter().all(|path| path.metadata().unwrap().len() < 605 * 16));

    helper("undo --json").exits(0).counts(&[("restored", 605)]);
    without_writing(&["/srv"], || helper("undo")).exits(0).says("undone already");
    helper("undo no-such-run").exits(2).logs("undo --list");
    sh(&first["command"].as_str().unwrap().replace("relabel-helper", "$HELPER")).exits(0);
    assert_all("/srv/v", B);
}

fn only_the_latest_change_is_undone_unnamed() {
    Node::replay();
    let is_refused = || {
        without_writing(&EVERYTHING[1..], || helper("undo")).exits(2).logs("was not recorded");
    };
    let with_a_good_run = |then: &dyn Fn()| {
        tree("/srv/good", 1, 1, WRONG);
        tree("/srv/other", 1, 200, B);
        apply("/srv/good").exits(0);
        then();
    };
    with_a_good_run(&|| _ = apply("--no-undo /srv/other").exits(0));
    is_refused();
    with_a_good_run(&|| _ = helper("apply --pod kube-system/coredns").exits(0));
    is_refused();
    with_a_good_run(&|| {
        let mut child = start(&format!("apply --context {A} --no-undo --max-rate 20 /srv/other"));
        wait_until("it has begun", || count_with("/srv/other", A) > 0);
        child.kill().unwrap();
        child.wait().unwrap();
    });
    is_refused();
    undo_listed(0).exits(0).has(&json!({ "state": "undone" }));
    assert_all("/srv/good", WRONG);

    // Runs that change nothing do not count.
    with_a_good_run(&|| {
        helper("apply --pod kube-system/coredns").exits(0);
        apply("--no-undo /srv/good").exits(0);
        apply("--dry-run /srv/other").exits(0);
        apply("--max-rate 1 --timeout 0.3 /srv/other").exits(5);
    });
    helper("undo").exits(0);
    assert_all("/srv/good", WRONG);

    with_a_good_run(&|| {
        mounts::bind(RECORDS, RECORDS);
        mounts::make_read_only(RECORDS);
        apply("--no-undo /srv/other").exits(0);
    });
    is_refused();
}

fn what_has_changed_since_is_left() {
    tree("/mnt/v", 2, 5, WRONG);
    set_label("/mnt/v/d0/f4", OTHER);
    apply("/mnt/v").exits(0);
    set_label("/mnt/v/d0/f0", B);
    sh("cd /mnt/v/d0; rm f1; touch new other; mv other f2; mv f3 swap; mv f4 f3; mv swap f4")
        .exits(0);
    let made_since = ["new", "f2"].map(|name| format!("/mnt/v/d0/{name}"));
    for path in &made_since {
        set_label(path, A);
    }
    let counts = json!({ "restored": 8, "already_restored": 0, "relabelled_since": 1, "gone": 4, "failed": 0, "still_labelled": 4 });
    let undone = helper("undo --json");
    undone.exits(0).logs("4 files still with the run's label");
    assert_eq!(undone.json()["trees"][0]["counts"], counts);
    assert_eq!((&*label("/mnt/v/d0/f0"), count_with("/mnt/v", A)), (B, 4));
    assert_all("/mnt/v/d1", WRONG);

    tree("/mnt/w", 1, 5, WRONG);
    apply("/mnt/w").exits(0);
    set_labels("/mnt/w", B);
    without_writing(&["/mnt/w"], || helper("undo --json"))
        .exits(0)
        .counts(&[("relabelled_since", 7)])
        .has(&json!({ "state": "partly_undone" }));

    tree("/mnt/x", 2, 500, WRONG);
    apply("/mnt/x").exits(0);
    fs::remove_dir_all("/mnt/x/d1").unwrap();
    helper("undo --json").exits(0).counts(&[("restored", 502), ("gone", 501)]);
}

fn runs_can_be_undone_in_any_order_and_again() {
    tree("/mnt/v", 2, 100, WRONG);
    let interrupt = || {
        in_pieces_until(
            || count_with("/mnt/v", A) > 0,
            |limits| apply(&format!("{limits} /mnt/v")),
        );
    };
    interrupt();
    helper(&format!("apply --force --context {B} /mnt/v")).exits(0);
    apply("--force /mnt/v").exits(0);
    assert_eq!(runs().len(), 3);
    without_writing(&["/mnt/v"], || undo_listed(1)).exits(0);
    (0..3).for_each(|position| _ = undo_listed(position).exits(0));
    assert_all("/mnt/v", WRONG);

    // A run that is continued is the latest again, even if it is then killed.
    interrupt();
    tree("/mnt/other", 1, 1, WRONG);
    apply("/mnt/other").exits(0);
    let (done, mut child) =
        (count_with("/mnt/v", A), start(&format!("apply --context {A} --max-rate 20 /mnt/v")));
    wait_until("it goes on", || count_with("/mnt/v", A) > done);
    child.kill().unwrap();
    child.wait().unwrap();
    helper("undo").exits(0);
    assert_all("/mnt/v", WRONG);
    assert_all("/mnt/other", A);
}

fn a_change_is_announced_before_it_is_made() {
    tree("/mnt/v", 1, 2, WRONG);
    let (tell, told) = std::sync::mpsc::channel();
    let look = move |change| tell.send((change, count_with("/mnt/v", WRONG))).unwrap();
    assert!(relabel(A).on_first_change(look).apply("/mnt/v").unwrap().outcome().is_success());
    assert_eq!(
        told.try_iter().collect::<Vec<_>>(),
        [(FirstChange::Imminent, 4), (FirstChange::Made, 3)]
    );
}

fn a_run_whose_writes_all_fail_is_not_the_latest() {
    tree("/mnt/v", 1, 1, WRONG);
    tree("/mnt/frozen", 1, 1, WRONG);
    sh("chattr +i /mnt/frozen").exits(0);
    for flag in ["", "--no-undo"] {
        apply("/mnt/v").exits(0);
        apply(&format!("{flag} /mnt/frozen")).exits(4);
        helper("undo").exits(0);
        assert_all("/mnt/v", WRONG);
    }
    apply("--no-undo /mnt/v").exits(0);
    apply("/mnt/frozen").exits(4);
    helper("undo").exits(2).logs("was not recorded");
}

fn an_undo_starts_over_if_the_tree_was_labelled_meanwhile() {
    tree("/mnt/v", 4, 50, B);
    apply("--force /mnt/v").exits(0);
    for relabel in [|| _ = relabel(A).apply("/mnt/v").unwrap(), || set_labels("/mnt/v", A)] {
        in_pieces_until(|| count_with("/mnt/v", B) > 0, |limits| helper(&format!("undo {limits}")));
        relabel();
        helper("undo").exits(0);
        assert_all("/mnt/v", B);
        apply("--force /mnt/v").exits(0);
    }
}

fn it_is_contained() {
    for kernel in Kernel::ALL {
        let top = format!("/mnt/{kernel:?}");
        tree(&top, 3, 3, WRONG);
        apply(&top).exits(0);
        // The very inodes that were recorded, which only a link or a mount leads to now.
        sh(&format!(
            "cd {top}; mkdir ../out-{kernel:?}; mv d0 d1 d2/f0 ../out-{kernel:?}; ln -s ../out-{kernel:?}/d0 d0
             ln -s ../../out-{kernel:?}/f0 d2/f0"
        ))
        .exits(0);
        let outside = format!("/mnt/out-{kernel:?}");
        mounts::bind(format!("{outside}/d1"), format!("{top}/d1"));
        without_writing(&[&outside], || kernel.run(|| helper("undo")))
            .exits(4)
            .logs(&format!("a mount now covers {top}/d1"));
        assert_eq!([label(&top), label(format!("{top}/d2/f1"))], [WRONG; 2]);
    }

    tree("/srv/v", 1, 1, WRONG);
    apply("/srv/v").exits(0);
    fs::rename("/srv/v", "/srv/moved").unwrap();
    symlink("moved", "/srv/v").unwrap();
    without_writing(&["/srv"], || helper("undo")).exits(4).logs("is not what was labelled");
    fs::remove_file("/srv/v").unwrap();
    tree("/srv/v", 1, 1, A);
    without_writing(&["/srv"], || helper("undo")).exits(4).logs("is not what was labelled");
}

fn it_works_after_a_kill_and_a_reboot() {
    tree("/mnt/v", 5, 200, B);
    set_label("/mnt/v/d3/f3", WRONG);
    let before = stored("/mnt/v");
    let mut child = start(&format!("apply --context {A} --max-rate 50 /mnt/v"));
    wait_until("it has begun", || count_with("/mnt/v", A) > 3);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(label("/mnt/v"), MARKED);

    fs::remove_dir_all("/run/selinux-relabel").unwrap();
    assert_eq!(runs()[0]["state"], "unfinished");
    helper("undo").exits(0);
    assert!(stored("/mnt/v") == before);
}

fn it_can_be_interrupted() {
    let tops = ["/mnt/a", "/mnt/b", "/mnt/c", "/mnt/d"];
    for top in tops {
        tree(top, 2, 50, WRONG);
    }
    apply(&tops.join(" ")).exits(0);
    let restored = Cell::new(0);
    until_done(|limit| {
        let ran = helper(&format!("undo --max-rate 300 {limit} --json"));
        for tree in ran.json()["trees"].as_array().unwrap() {
            let top = tree["path"].as_str().unwrap();
            if tree["outcome"] == "restored" {
                restored.set(restored.get() + 1);
            } else {
                ran.logs("again and it continues");
                assert_eq!(label(top), if count_with(top, WRONG) > 0 { MARKED } else { A });
            }
        }
        ran
    });
    assert_eq!(restored.get(), tops.len(), "a finished tree was walked again");
    for top in tops {
        assert_all(top, WRONG);
    }
}

fn one_undo_covers_all_attempts() {
    tree("/mnt/v", 4, 50, WRONG);
    set_labels("/mnt/v/d1", OTHER);
    let before = stored("/mnt/v");
    for is_rebooted in [false, true, false] {
        let done = count_with("/mnt/v", A);
        in_pieces_until(
            || count_with("/mnt/v", A) > done,
            |limits| apply(&format!("{limits} /mnt/v")),
        );
        if is_rebooted {
            fs::remove_dir_all("/run/selinux-relabel").unwrap();
        }
    }
    apply("--json /mnt/v").exits(0).has(&json!({ "undo": { "run": runs()[0]["run"] } }));
    assert_eq!(runs().len(), 1);
    helper("undo").exits(0);
    assert!(stored("/mnt/v") == before);

    // The checkpoint of a run that was undone must not pass for a record of the next.
    in_pieces_until(|| count_with("/mnt/v", A) > 0, |limits| apply(&format!("{limits} /mnt/v")));
    helper("undo").exits(0);
    apply("/mnt/v").exits(0);
    helper("undo").exits(0);
    assert!(stored("/mnt/v") == before);
}

fn an_interrupted_recording_is_continued() {
    tree("/srv/stored", 6, 50, WRONG);
    let server = Server::mount("/srv/stored", "/mnt/v", Latency::default());
    let mut was_interrupted = false;
    wait_until("it has begun to label", || {
        let ran = apply("--max-rate 300 --timeout 0.3 /mnt/v");
        was_interrupted |= ran.exits(5).stdout.contains("while reading the old labels");
        count_with("/srv/stored", A) > 0
    });
    let calls = server.state.label_calls.load(Relaxed);
    assert!(was_interrupted && calls < 2 * 307, "{calls} calls");
    apply("/mnt/v").exits(0);
    helper("undo --json").exits(0).counts(&[("restored", 307)]);
    assert_all("/srv/stored", WRONG);
}

fn without_a_record_nothing_is_changed() {
    tree("/mnt/v", 4, 1000, B);
    mounts::filesystem("tmpfs", RECORDS, "size=16k");
    let is_refused = |cause| {
        for flags in ["/mnt/v", "--force /mnt/v", "--dry-run /mnt/v"] {
            without_writing(&["/mnt"], || apply(flags)).exits(4).logs(cause).logs("--no-undo");
        }
        assert_eq!(runs().len(), 0);
    };
    is_refused("No space left");
    mounts::make_read_only(RECORDS);
    is_refused("Read-only");

    apply("--no-undo /mnt/v").exits(0);
    assert_all("/mnt/v", A);
}

fn the_library_refuses_a_dry_undo() {
    tree("/mnt/v", 1, 2, WRONG);
    let recording = relabel(A).record_in("/srv/run");
    assert!(recording.apply("/mnt/v").unwrap().is_recorded());
    let record = Record::all_in("/srv/run").unwrap().remove(0).unwrap();
    let result = without_writing(&["/mnt"], || relabel(A).dry_run().undo(&record));
    assert_eq!(result.unwrap_err().kind(), ErrorKind::InvalidInput);
}

fn a_damaged_record_is_refused() {
    tree("/mnt/v", 2, 100, WRONG);
    apply("/mnt/v").exits(0);
    let path = record_files().remove(0);
    let sound = fs::read(&path).unwrap();
    let flipped = |at: usize| [&sound[..at], &[!sound[at]], &sound[at + 1..]].concat();
    let cuts = [0, 30, sound.len() - 1].map(|length| sound[..length].to_vec());
    let flips = [3, 26, 100, sound.len() / 2, sound.len() - 20, sound.len() - 1].map(flipped);
    for damaged in cuts.into_iter().chain(flips) {
        fs::write(&path, damaged).unwrap();
        without_writing(&["/mnt"], || helper("undo")).exits(4).logs("cannot read");
    }
    fs::write(&path, sound).unwrap();
    fs::write(path.with_file_name("other.labels"), "").unwrap();
    helper("undo").exits(4).says("203 restored").logs("other.labels");
    assert_all("/mnt/v", WRONG);
}

fn an_entry_that_fails_is_restored_by_the_next_undo() {
    tree("/mnt/v", 1, 3, B);
    apply("--force /mnt/v").exits(0);
    sh("chattr +i /mnt/v/d0/f1").exits(0);
    helper("undo").exits(4).logs("immutable").says("not wholly undone");
    assert_eq!((label("/mnt/v"), count_with("/mnt/v", B)), (marked("s0:c30,c40"), 3));
    sh("chattr -i /mnt/v/d0/f1").exits(0);
    helper("undo --json").exits(0).counts(&[("restored", 2), ("already_restored", 3)]);
    assert_all("/mnt/v", B);
}

fn a_forced_volume_goes_back_to_its_pod() {
    let node = Node::replay();
    node.hook("every-volume.app", "--strict").exits(0);
    let before = stored(PV);
    let force = "apply --force --pod default/shares-pv";
    helper(force).exits(0);
    undo_locks_out("default/shares-pv");
    assert!(stored(PV) == before);
    helper(force).exits(0);
    helper("undo --quiet").exits(0).logs("this locks out default/shares-pv");

    // With the pod, its own path to the volume has gone.
    helper(force).exits(0);
    mounts::unmount(node.volume("shares-pv", "local-volume/pv-data"));
    helper("undo").exits(0);
    assert!(stored(PV) == before);
}

fn hard_links_outside_are_reported() {
    sh("cd /srv; mkdir -p v/d host; touch v/a host/b; ln v/a v/d/a; ln host/b v/b; ln host/b v/d/b")
        .exits(0);
    set_labels("/srv/v", WRONG);
    apply("--dry-run /srv/v").says("1 file with a hard link outside the tree, whose label would");
    let links = apply("--json /srv/v").exits(0).json()["volumes"][0]["outside_hard_links"].take();
    assert_eq!((&links["count"], &links["incomplete"]), (&json!(1), &json!(false)));
    assert!(links["examples"][0].as_str().unwrap().ends_with("/b"), "{links}");
    helper("undo").exits(0);
    assert_eq!(label("/srv/host/b"), WRONG);
    apply("--json /srv/v/a").exits(0).has_volume(&json!({ "outside_hard_links": { "count": 1 } }));
}

fn old_records_are_pruned() {
    tree("/mnt/v", 1, 1, WRONG);
    apply("/mnt/v").exits(0);
    let record = record_files().remove(0);
    let copy = |name: String, days: u64| {
        let directory = Path::new(RECORDS).join("undo").join(name);
        fs::create_dir(&directory).unwrap();
        fs::copy(&record, directory.join("0-0.labels")).unwrap();
        let time = SystemTime::now() - Duration::from_secs(days * 24 * 60 * 60);
        File::open(directory).unwrap().set_modified(time).unwrap();
    };
    let has = |id: &str| runs().iter().any(|run| run["run"] == id);
    copy("kept".into(), 29);
    copy("old".into(), 31);
    helper("apply --force --shared /mnt/v").exits(0);
    assert!(has("kept") && !has("old"));
    (0..100).for_each(|number| copy(format!("newer-{number}"), 1));
    apply("--force /mnt/v").exits(0);
    assert!(runs().len() == 100 && !has("kept"));

    // The latest is kept whatever its size.
    let latest = runs()[0]["run"].as_str().unwrap().to_owned();
    let grow = |id: &str| {
        let file = File::create(Path::new(RECORDS).join("undo").join(id).join("padding"));
        file.unwrap().set_len(2 << 30).unwrap();
    };
    grow(&latest);
    helper("apply --shared --max-rate 1 --timeout 0.3 /mnt/v").exits(5);
    assert!(runs().len() == 1 && has(&latest));
    helper("apply --shared /mnt/v").exits(0);
    assert!(runs().len() == 1 && !has(&latest));
}

fn a_deep_tree_is_restored() {
    // Built from the bottom up, since no path could name its deepest entries.
    tree("/mnt/v/d", 1, 1, WRONG);
    for _ in 0..3000 {
        tree("/mnt/v/next", 1, 1, WRONG);
        fs::rename("/mnt/v/d", "/mnt/v/next/d").unwrap();
        fs::rename("/mnt/v/next", "/mnt/v/d").unwrap();
    }
    sh(&format!("ulimit -n 64; $HELPER apply --context {A} /mnt/v/d >&2; $HELPER undo --json"))
        .exits(0)
        .counts(&[("restored", 9003)]);
    helper(&format!("check --context {WRONG} /mnt/v/d")).exits(0);
}

/// Its tree is long gone, but the whole file is read before that is noticed.
fn the_first_format_still_opens() {
    let directory = Path::new(RECORDS).join("undo/20260102-030405-6f2a1c");
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("0-0.labels"), include_bytes!("../fixtures/undo/v1.labels")).unwrap();
    fs::write(directory.join("run.json"), include_bytes!("../fixtures/undo/run.json")).unwrap();
    let run = runs().remove(0);
    assert_eq!(run["state"], "finished");
    assert_eq!(
        run["trees"],
        json!([{ "path": "/mnt/v", "label": A, "old_label": WRONG, "entries": 3 }])
    );
    helper("undo").exits(4).logs("\"/mnt/v\" is gone");
}

fn the_latest_run_is_undone_after_the_clock_went_back() {
    for top in ["/mnt/first", "/mnt/second"] {
        tree(top, 1, 1, WRONG);
    }
    apply("/mnt/first").exits(0);
    let run = entries(RECORDS).into_iter().find(|path| path.ends_with("run.json")).unwrap();
    let mut saved: Value = serde_json::from_slice(&fs::read(&run).unwrap()).unwrap();
    let seconds = &mut saved["time"]["secs_since_epoch"];
    *seconds = (seconds.as_u64().unwrap() + 600).into();
    fs::write(run, saved.to_string()).unwrap();

    apply("/mnt/second").exits(0);
    helper("undo").exits(0);
    assert_all("/mnt/first", A);
    assert_all("/mnt/second", WRONG);
}

fn a_damaged_late_file_is_told_from_a_torn_one() {
    tree("/mnt/v", 1, 1, WRONG);
    let add_late_files = |change| {
        for name in (0..3).filter(|_| change == FirstChange::Imminent) {
            file(format!("/mnt/v/d0/late{name}"));
            set_label(format!("/mnt/v/d0/late{name}"), WRONG);
        }
    };
    let recorded = relabel(A).record_in("/srv/run");
    assert!(recorded.on_first_change(add_late_files).apply("/mnt/v").unwrap().is_recorded());
    let is_late = |path: &PathBuf| path.extension().is_some_and(|it| it == "late");
    let path = entries("/srv/run").into_iter().find(is_late).unwrap();
    let whole = fs::read(&path).unwrap();
    let undo = || relabel(A).undo(Record::all_in("/srv/run").unwrap()[0].as_ref().unwrap());

    let header = whole.iter().position(|&byte| byte == b'\n').unwrap() + 1;
    // The last segment's length may just as well have been torn, so only its contents count.
    for at in (header..header + 40).chain(whole.len() - 40..whole.len()) {
        let mut flipped = whole.clone();
        flipped[at] ^= 1;
        fs::write(&path, flipped).unwrap();
        assert!(undo().unwrap_err().to_string().contains(".late file is damaged"), "byte {at}");
    }
    assert_all("/mnt/v", A);

    let torn = [&whole[..], &whole[header..header + 20]].concat();
    for crashed in [[&torn[..], &[0; 512]].concat(), torn] {
        fs::write(&path, crashed).unwrap();
        assert!(undo().unwrap().outcome().is_success());
        assert_all("/mnt/v", WRONG);
    }
}

fn only_a_pod_that_loses_its_files_is_named() {
    tree("/srv/storage", 2, 1, OTHER);
    set_labels("/srv/storage/d0", A);
    for (name, level, source) in [("db", LEVEL, "d0"), ("web", OTHER_LEVEL, "d1")] {
        let pod = Pod::new(name, level);
        pod.run(&[(&pod.claim(&format!("/srv/storage/{source}")), "/v")]);
    }
    for top in [OTHER, SHARED] {
        set_label("/srv/storage", top);
        helper("apply --shared /srv/storage").exits(0);
        undo_locks_out("shop/web");
    }
}
