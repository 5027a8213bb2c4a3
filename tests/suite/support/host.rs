//! The engines' configuration, on this test's own tmpfs.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::command::BINARY;
use super::scene::Pod;
use super::{Ran, mounts, sh};

pub const IN_USR: &str = "/usr/share/containers/oci/hooks.d/relabel-helper.json";
pub const IN_ETC: &str = "/etc/containers/oci/hooks.d/relabel-helper.json";
pub const IN_RUN: &str = "/run/containers/oci/hooks.d/relabel-helper.json";
pub const DROP_IN: &str = "/etc/crio/crio.conf.d/zz-relabel-helper.conf";
pub const UNIT: &str = "/etc/systemd/system/crio.service.d/zz-relabel-helper.conf";
pub const COPY: &str = "/usr/local/libexec/selinux-relabel/relabel-helper";

/// Where [`fresh`] puts a copy of the binary, since `install` refuses one in `/run`.
pub const LASTING_BINARY: &str = "/usr/share/relabel-helper";

/// A host with no engine.
pub fn fresh() {
    mounts::tmpfs("/etc");
    mounts::tmpfs("/usr/share");
    mounts::tmpfs("/usr/local");
    sh(&format!("install $HELPER {LASTING_BINARY}")).exits(0);
}

/// Runs the binary so that it finds only the programs of [`program`].
pub fn run(line: &str) -> Ran {
    let is_fresh = Path::new(LASTING_BINARY).exists();
    let mut command = Command::new(if is_fresh { LASTING_BINARY } else { BINARY });
    command.args(line.split_whitespace()).env("PATH", "/mnt/bin").output().unwrap().into()
}

/// Another process writes it: a descriptor of ours could leak into a fork, and keep it busy.
pub fn program(name: &str, script: &str) {
    put("/mnt/bin/draft", &format!("#!/bin/sh\n{script}\n"));
    sh(&format!("install /mnt/bin/draft /mnt/bin/{name}")).exits(0);
}

/// Writes a file, with the directories above it.
pub fn put(path: impl AsRef<Path>, text: &str) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

pub fn read_json(path: &str) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The binary that a hook's shell runs, with its arguments.
pub fn command_of(hook: &Value) -> Vec<&str> {
    assert_eq!(hook["path"], "/bin/sh");
    hook["args"].as_array().unwrap()[3..].iter().map(|word| word.as_str().unwrap()).collect()
}

/// Runs a hook as a runtime does, which also fails the container if it cannot write the state.
pub fn as_a_runtime(hook: &Value, state: &str) -> Ran {
    let mut words = hook["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let mut command = Command::new(hook["path"].as_str().unwrap());
    command.arg0(words.next().unwrap()).args(words).env_clear();
    let variables = hook["env"].as_array().into_iter().flatten();
    command.envs(variables.map(|variable| variable.as_str().unwrap().split_once('=').unwrap()));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(state.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

/// Gives the node a newest pod, on containerd, and changes its bundles.
pub fn start_on_containerd(name: &'static str, change: impl Fn(&mut Value)) {
    // Files that are written within one tick of the kernel's clock have the same time.
    std::thread::sleep(std::time::Duration::from_millis(20));
    let pod = Pod::new(name, "s0:c1,c2");
    pod.run(&[]);
    pod.edit(change);
    pod.move_to_containerd();
}

/// Has CRI-O read the directories of these entries.
pub fn crio_reads(entries: &[&str]) {
    let directories: Vec<_> = entries.iter().map(|e| Path::new(e).parent().unwrap()).collect();
    put("/etc/crio/crio.conf.d/00-default", &format!("crio.runtime.hooks_dir = {directories:?}"));
}

/// The checks of `status` that have this name.
pub fn checks(name: &str) -> Vec<Value> {
    let all = run("status --json").json()["checks"].take();
    all.as_array().unwrap().iter().filter(|check| check["name"] == name).cloned().collect()
}

/// `text` is in its detail or its next step.
#[track_caller]
pub fn assert_hook(state: &str, text: &str) {
    let check = checks("hook").remove(0);
    assert!(check["state"] == state && check["ok"] == (state == "installed"), "{check}");
    assert!(check.to_string().contains(text), "{check}");
}
