//! `install --copy-to`, and the `uninstall --binary` that undoes it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::thread;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use serde_json::json;

use crate::support::command::BINARY;
use crate::support::host::*;
use crate::support::*;

tests! {
    Mounts: [
        the_binary_is_whole_before_the_entry_names_it,
        the_same_content_is_not_written_again,
        the_copy_can_be_run_throughout_an_upgrade,
        a_refusal_comes_before_the_first_write,
        no_second_entry_is_left,
        uninstall_finds_the_entry_wherever_it_went,
    ],
}

const COPY: &str = "/srv/libexec/relabel-helper";
const INSTALL: &str = "install --copy-to /srv/libexec/relabel-helper";
const UNINSTALL: &str = "uninstall --json --binary /srv/libexec/relabel-helper";
const TOUCHED: [&str; 3] = ["/etc", "/usr/share", "/srv"];

#[track_caller]
fn assert_is_copy() {
    assert!(fs::read(COPY).unwrap() == fs::read(BINARY).unwrap());
    assert_eq!(fs::symlink_metadata(COPY).unwrap().mode(), 0o100_755);
}

fn the_binary_is_whole_before_the_entry_names_it() {
    fresh();
    let watcher = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap();
    for directory in [COPY, IN_USR].map(|path| Path::new(path).parent().unwrap()) {
        fs::create_dir_all(directory).unwrap();
        let events = AddWatchFlags::IN_CLOSE_WRITE | AddWatchFlags::IN_MOVED_TO;
        watcher.add_watch(directory, events).unwrap();
    }
    sh(&format!("umask 077; $HELPER {INSTALL}")).exits(0).says("copied this binary");
    let seen = watcher.read_events().unwrap().into_iter().map(|event| event.name.unwrap());
    let seen: Vec<_> = seen.map(|name| name.into_string().unwrap()).collect();
    let names: Vec<_> = seen.iter().map(|n| if n.starts_with('.') { "draft" } else { n }).collect();
    assert_eq!(names, ["draft", "relabel-helper", "draft", "relabel-helper.json"]);
    assert_is_copy();
    assert_eq!(host::command_of(&read_json(IN_USR)["hook"])[0], COPY);
    assert_hook("installed", IN_USR);
}

fn the_same_content_is_not_written_again() {
    fresh();
    file("/srv/target");
    fs::create_dir("/srv/libexec").unwrap();
    symlink("/srv/target", COPY).unwrap();
    let copy = || run(&format!("{INSTALL} --json")).exits(0).json()["copy"].take();
    assert_eq!(without_writing(&["/srv/target"], copy), json!({ "path": COPY, "changed": true }));
    assert_eq!(without_writing(&["/srv"], copy)["changed"], false);

    fs::set_permissions(COPY, Permissions::from_mode(0o666)).unwrap();
    assert_eq!(copy()["changed"], false);
    assert_is_copy();
}

fn the_copy_can_be_run_throughout_an_upgrade() {
    fresh();
    // Another release, as far as its bytes tell.
    sh("cp $HELPER /mnt/other; echo >> /mnt/other").exits(0);
    run(INSTALL).exits(0);
    let upgrades = format!("for each in /mnt/other $HELPER; do $each {INSTALL}; done");
    let upgrades = thread::spawn(move || sh(&upgrades));
    while !upgrades.is_finished() {
        let hook = read_json(IN_USR)["hook"].take();
        Ran::from(Command::new(host::command_of(&hook)[0]).arg("-V").output().unwrap()).exits(0);
    }
    assert_eq!(upgrades.join().unwrap().exits(0).stdout.matches("copied").count(), 2);
    assert_is_copy();
    assert_eq!(entries("/srv/libexec").len(), 2);
}

fn a_refusal_comes_before_the_first_write() {
    fresh();
    mounts::without_exec("/srv/noexec");
    mounts::filesystem("tmpfs", "/srv/read-only", "ro");
    file("/srv/plain");
    program("crio", "echo 'crio version 1.34.11'; echo '[crio.runtime.runtimes.crun]'");
    mounts::filesystem("tmpfs", "/etc/crio/crio.conf.d", "ro");
    for (flags, code, cause) in [
        ("/srv/noexec/new/helper", 2, "noexec"),
        ("/srv/read-only/new/helper", 4, "Read-only"),
        ("/srv/plain/helper", 4, "not a directory"),
        ("/srv", 2, "names a directory"),
        ("/srv/new/", 2, "names a directory"),
        ("/srv/helper --hooks-dir /srv/read-only", 4, "Read-only"),
        ("/srv/helper --try-skip", 4, "crio.conf.d"),
        ("/srv/helper --binary /bin/true", 2, "cannot be used with"),
    ] {
        let install = || run(&format!("install --copy-to {flags}"));
        without_writing(&TOUCHED, install).exits(code).logs(cause);
    }

    mounts::filesystem("tmpfs", "/srv/libexec", "size=8k");
    file(COPY);
    without_writing(&["/usr/share", COPY], || run(INSTALL)).exits(4).logs("No space left");
    assert_eq!(entries("/srv/libexec").len(), 2);
}

fn no_second_entry_is_left() {
    fresh();
    run(INSTALL).exits(0).says(IN_USR);
    run("install --hooks-dir /srv/podman").exits(0);
    put("/etc/containers/containers.conf", "engine.hooks_dir = ['/srv/podman']");
    run("install --hooks-dir /srv/early").exits(0);
    crio_reads(&["/srv/early/x", IN_ETC]);
    let removed = run(&format!("{INSTALL} --json")).exits(0).json()["removed"].take();
    assert_eq!(removed, json!(["/srv/early/relabel-helper.json", IN_USR]));
    assert!(Path::new("/srv/podman/relabel-helper.json").exists());
}

fn uninstall_finds_the_entry_wherever_it_went() {
    fresh();
    let removed = || run(UNINSTALL).exits(0).json()["removed"].take();
    assert_eq!(without_writing(&TOUCHED, removed), json!([]));
    run("install").exits(0);
    put("/etc/containers/containers.conf", "engine.hooks_dir = ['/srv/podman']");
    run(INSTALL).exits(0);
    crio_reads(&["/srv/crio/x"]);
    fs::create_dir("/srv/crio").unwrap();
    let entries = ["/srv/crio/relabel-helper.json", "/srv/podman/relabel-helper.json"];
    fs::copy(entries[1], entries[0]).unwrap();
    put("/etc/crio/crio.conf.d/10-moved", "crio.runtime.hooks_dir = ['/srv/moved']");
    put("/etc/crio/crio.conf", "[");
    assert_eq!(removed(), json!(entries));
    assert_is_copy();

    file("/etc/crio/crio.conf.d/zz-relabel-helper.conf");
    assert_eq!(without_writing(&TOUCHED, removed), json!([]));
}
