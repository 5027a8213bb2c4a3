//! CPU time on a full node, and how it grows when the node, or one thing on it, is ten times as large.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use nix::mount::{MntFlags, umount2};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::node::{self, Node, WRONG};
use crate::tools::Programs;
use crate::{median, process, shapes};

const PODS: usize = 250;
const HOOKS: usize = 100;
const ROUNDS: usize = 5;
const CHANGES_A_SECOND: u32 = 30;
const PLAIN_TOP: &str = "/var/lib/kubelet/plugins/kubernetes.io/csi/driver/0/globalmount";
const LOG: &str = "/run/containers/audit.log";

/// Builds a node of the given size.
type Shape = fn(&mut Node, usize);

/// A command, its exit code, and whether it labels the pods' volumes.
type Run = (&'static str, i32, bool);
const APPLY: Run = ("apply --all-pods", 0, true);

pub fn measure(programs: &Programs) {
    let by_path = format!("apply --shared {PLAIN_TOP}").leak();
    let excluding = format!("{by_path} --exclude d/**/x --exclude d/f").leak();
    let explain = format!("explain {LOG}").leak();
    let cases: [(&str, Shape, &[Run]); 6] = [
        ("full pods", full_pods, &[("check --all-pods", 1, false), APPLY, (explain, 0, false)]),
        ("pods with a subPath of one volume", pods_with_sub_paths, &[APPLY]),
        ("pods that share one volume", pods_on_one_volume, &[APPLY]),
        ("subPaths of one pod", sub_paths_of_one_pod, &[APPLY]),
        ("mounts beneath a top, beside 100 files each", nested_mounts, &[(by_path, 0, false)]),
        ("levels of 20 files, with path excludes", deep_tree, &[(excluding, 0, false)]),
    ];
    for (title, build, runs) in cases {
        let [small, large] = [PODS, 10 * PODS].map(|size| {
            let mut node = Node::empty();
            build(&mut node, size);
            runs.iter().map(|run| cpu_time(programs, &node, *run)).collect::<Vec<_>>()
        });
        println!("\nCPU seconds for {PODS} and {} {title}, median of {ROUNDS}", 10 * PODS);
        for (((command, ..), small), large) in runs.iter().zip(small).zip(large) {
            let (small, large) = (small.as_secs_f64(), large.as_secs_f64());
            let name = command.split(' ').next().unwrap();
            println!("  {name:8} {small:8.3} {large:8.3} {:6.1}x", large / small);
        }
    }
    hooks_at_once(programs);
}

/// `apply --all-pods` while an unrelated mount comes and goes.
pub fn while_mounts_change(programs: &Programs) {
    println!("\nCPU seconds for apply --all-pods, median of {ROUNDS}");
    println!("  full pods    quiet   with {CHANGES_A_SECOND} mount changes a second");
    for pods in [2 * PODS, 10 * PODS] {
        let mut node = Node::empty();
        full_pods(&mut node, pods);
        let quiet = cpu_time(programs, &node, APPLY).as_secs_f64();
        let busy = thread::scope(|scope| {
            let (_running, stop) = mpsc::channel::<()>();
            scope.spawn(move || {
                let pause = || stop.recv_timeout(Duration::from_secs(1) / CHANGES_A_SECOND);
                while pause() == Err(RecvTimeoutError::Timeout) {
                    let point = node::tmpfs("/run/containers/unrelated");
                    _ = pause();
                    umount2(&point, MntFlags::MNT_DETACH).unwrap();
                }
            });
            cpu_time(programs, &node, APPLY).as_secs_f64()
        });
        println!("  {pods:9} {quiet:8.3} {busy:8.3} {:6.1}x", busy / quiet);
    }
}

/// Every label is wrong before each run.
fn cpu_time(programs: &Programs, node: &Node, (command, code, labels): Run) -> Duration {
    let mut times: Vec<_> = (0..ROUNDS)
        .map(|_| {
            node.spoil_labels();
            let before = children_cpu();
            let status = start(programs, command, Stdio::null()).wait().unwrap();
            assert_eq!(status.code(), Some(code), "{command}");
            node.verify(if labels { usize::MAX } else { 0 });
            children_cpu().saturating_sub(before)
        })
        .collect();
    median(&mut times)
}

fn hooks_at_once(programs: &Programs) {
    let mut node = Node::empty();
    let states: Vec<_> = (0..PODS).map(|pod| node.add_full_pod(pod)).collect();
    println!("\n{HOOKS} hooks at once on {PODS} full pods, median of {ROUNDS}");
    for has_index in [true, false] {
        let (mut times, mut most_memory) = (Vec::new(), 0);
        for _ in 0..ROUNDS {
            node.spoil_labels();
            // As after a boot, no hook has left anything behind.
            _ = fs::remove_dir_all("/run/selinux-relabel");
            if !has_index {
                // A directory in its place keeps each file from being written.
                for name in ["bundles.json", "bundles.lock"] {
                    fs::create_dir_all(Path::new("/run/selinux-relabel").join(name)).unwrap();
                }
            }
            let before = children_cpu();
            let hook = |state| start(programs, "hook --strict", File::open(state).unwrap());
            let mut hooks: Vec<_> = states[..HOOKS].iter().map(hook).collect();
            while !hooks.is_empty() {
                let parents = hooks.iter().map(Child::id);
                let processes = parents.clone().chain(parents.filter_map(process::child_of));
                most_memory = most_memory.max(processes.map(own_memory).sum());
                thread::sleep(Duration::from_millis(50));
                hooks.retain_mut(|hook| {
                    hook.try_wait().unwrap().inspect(|s| assert!(s.success())).is_none()
                });
            }
            times.push(children_cpu().saturating_sub(before));
            node.verify(HOOKS * 7);
        }
        println!(
            "  {} the index of bundles: {:.2} CPU seconds, at most {} MB together",
            if has_index { "with" } else { "without" },
            median(&mut times).as_secs_f64(),
            most_memory / 1000
        );
    }
    fs::remove_dir_all("/run/selinux-relabel").unwrap();
}

fn start(programs: &Programs, command: &str, input: impl Into<Stdio>) -> Child {
    let mut helper = Command::new(programs.helper);
    helper.args(command.split(' ')).stdin(input).stdout(Stdio::null()).stderr(Stdio::null());
    helper.spawn().unwrap()
}

fn children_cpu() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    Duration::from_micros(
        (usage.user_time() + usage.system_time()).num_microseconds().unsigned_abs(),
    )
}

/// In kB, without the pages that it shares with the other hooks. None once it has exited.
fn own_memory(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let size = |line: &str| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok();
    status.lines().find_map(size).unwrap_or(0)
}

/// With a log that has one denial for each.
fn full_pods(node: &mut Node, pods: usize) {
    let denials = (0..pods).map(|pod| {
        node.add_full_pod(pod);
        format!(
            "avc: denied {{ read }} for comm=\"app\" name=\"data\" dev=\"tmpfs\" \
             scontext=system_u:system_r:container_t:{} tcontext={WRONG} tclass=dir\n",
            node::level(pod)
        )
    });
    fs::write(LOG, denials.collect::<Vec<_>>().concat()).unwrap();
}

fn sub_path(staged: &Path, pod: usize, index: usize) -> PathBuf {
    let part = staged.join(format!("{pod}-{index}"));
    shapes::flat(&part, 3);
    node::bind(&part, node::directory(pod).join(format!("volume-subpaths/pv/c0/{index}")))
}

fn pods_with_sub_paths(node: &mut Node, pods: usize) {
    let staged = node::staged(0);
    for pod in 0..pods {
        node::publish(&staged, pod);
        node.add_pod(pod, &node::level(pod), &[sub_path(&staged, pod, 0)], 1);
    }
}

fn pods_on_one_volume(node: &mut Node, pods: usize) {
    let staged = node::staged(0);
    shapes::flat(&staged, 3);
    for pod in 0..pods {
        node.add_pod(pod, &node::level(0), &[node::publish(&staged, pod)], 1);
    }
}

fn sub_paths_of_one_pod(node: &mut Node, count: usize) {
    let staged = node::staged(0);
    node::publish(&staged, 0);
    let sources: Vec<_> = (0..count).map(|index| sub_path(&staged, 0, index)).collect();
    node.add_pod(0, &node::level(0), &sources, 1);
}

fn nested_mounts(_: &mut Node, count: usize) {
    let top = node::staged(0);
    for directory in (0..count).map(|number| top.join(number.to_string())) {
        shapes::flat(&directory, 100);
        node::tmpfs(directory.join("mount"));
    }
}

/// Built from the bottom up, since no path could name its deepest entries.
fn deep_tree(_: &mut Node, depth: usize) {
    let top = node::staged(0);
    shapes::flat(&top.join("d"), 20);
    for _ in 1..depth {
        shapes::flat(&top.join("next"), 20);
        fs::rename(top.join("d"), top.join("next/d")).unwrap();
        fs::rename(top.join("next"), top.join("d")).unwrap();
    }
}
