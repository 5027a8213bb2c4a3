//! What `watch` costs on a full node: to repair all of it, when idle, over many changes of pods, and
//! with a dead mount.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::node::{self, Node};
use crate::server::{Latency, Server};
use crate::tools::Programs;
use crate::{shapes, storage};

const PODS: usize = 250;
const ROUNDS: usize = 5;
const CHANGES: usize = 10_000;
/// So many pods are replaced at a time. Each counts as two changes.
const BATCH: usize = 50;
const ADDRESS: &str = "127.0.0.1:19784";
const IDLE_FOR: Duration = Duration::from_secs(120);
const SCRAPE_EVERY: Duration = Duration::from_secs(15);
/// The unit of `/proc/PID/stat`, on every architecture.
const TICKS_A_SECOND: f64 = 100.0;

struct Watch(Child);

/// Starts `watch` on nodes of several sizes, where every pod has one small volume with the wrong label.
pub fn measure_repairs(programs: &Programs) {
    println!("\nwatch --repair on a node of small pods that are all wrong, median of {ROUNDS}");
    for pods in [100, PODS, 2500] {
        let mut node = Node::empty();
        for pod in 0..pods {
            let volume = node::publish(&node::staged(pod), pod);
            shapes::flat(&volume, 3);
            node.add_pod(pod, &node::level(pod), &[volume], 1);
        }
        let (mut times, mut costs) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            node.spoil_labels();
            let (started, watch) = (Instant::now(), Watch::start(programs, &[]));
            wait_until(|| node.has_labelled_tops());
            times.push(started.elapsed());
            costs.push(Duration::from_secs_f64(watch.cpu_seconds() / pods as f64));
            node.verify(usize::MAX);
        }
        println!(
            "  {pods:5} pods {:6.2} s, {:5.2} ms of CPU for each pod",
            crate::median(&mut times).as_secs_f64(),
            crate::median(&mut costs).as_secs_f64() * 1e3
        );
    }
}

pub fn measure(programs: &Programs) {
    let mut node = Node::empty();
    for pod in 0..PODS {
        node.add_full_pod(pod);
    }
    storage::sh(&format!("{} apply --all-pods >/dev/null 2>&1", programs.helper));
    println!("\nwatch --repair on {PODS} full pods");
    idle(&Watch::start(programs, &[]));
    changing(&Watch::start(programs, &[]), &mut node);
    with_a_dead_mount(&Watch::start(programs, &["--interval", "1"]));
}

fn idle(watch: &Watch) {
    let (started, before) = (Instant::now(), watch.cpu_seconds());
    while started.elapsed() < IDLE_FOR {
        sleep(SCRAPE_EVERY);
        assert_eq!(problems(), 0);
    }
    let share = (watch.cpu_seconds() - before) / started.elapsed().as_secs_f64();
    watch.report(&format!("idle, {:.2}% of a core", 100.0 * share));
}

/// Every new pod has the wrong labels, and is repaired.
fn changing(watch: &Watch, node: &mut Node) {
    for oldest in (0..CHANGES / 2).step_by(BATCH) {
        for pod in oldest..oldest + BATCH {
            node.remove_pod(pod);
            node.add_full_pod(pod + PODS);
        }
        wait_until(|| node.has_labelled_tops() && problems() == 0);
        let changes = 2 * (oldest + BATCH);
        if changes.is_multiple_of(CHANGES / 5) || oldest == 0 {
            sleep(Duration::from_secs(2));
            watch.report(&format!("after {changes} changes"));
        }
    }
    node.verify(usize::MAX);
}

fn with_a_dead_mount(watch: &Watch) {
    let stored = node::tmpfs("/run/stored");
    shapes::flat(&stored, 10);
    let volume = node::directory(CHANGES / 2).join("volumes/kubernetes.io~csi/pv/mount");
    let server = Server::mount(stored, volume, Latency::default());
    server.state.is_hung.store(true, Relaxed);
    wait_until(|| get("/metrics").contains("reason=\"not_answering\""));
    for looks in 1..=100 {
        let before = last_look();
        wait_until(|| last_look() != before);
        if [1, 50, 100].contains(&looks) {
            watch.report(&format!("a dead mount, after {looks} looks"));
        }
    }
}

impl Watch {
    fn start(programs: &Programs, flags: &[&str]) -> Self {
        let mut command = Command::new(programs.helper);
        command.args(["watch", "--repair", "--listen", ADDRESS]).args(flags).stderr(Stdio::null());
        let watch = Self(command.spawn().unwrap());
        wait_until(|| TcpStream::connect(ADDRESS).is_ok() && get("/healthz").ends_with("ok\n"));
        watch
    }

    /// The process that does the work. Its parent only sleeps.
    fn worker(&self) -> u32 {
        crate::process::child_of(self.0.id()).unwrap()
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.worker())).unwrap()
    }

    fn cpu_seconds(&self) -> f64 {
        let stat = self.read("stat");
        let user_and_system = stat.split(' ').skip(13).take(2);
        user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND
    }

    fn report(&self, when: &str) {
        let status = self.read("status");
        let value = |name| -> f64 {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            line.split_whitespace().next().unwrap().parse().unwrap()
        };
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.worker())).unwrap().count();
        println!(
            "  {when:32} {:5.1} MiB, at most {:5.1}; {} threads, {descriptors} descriptors",
            value("VmRSS:") / 1024.0,
            value("VmHWM:") / 1024.0,
            value("Threads:")
        );
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // Unlike a kill, this frees the address before the command ends.
        storage::sh(&format!("kill {}", self.0.id()));
        _ = self.0.wait();
    }
}

fn get(path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(ADDRESS).unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn problems() -> usize {
    get("/metrics").matches("\nselinux_relabel_volume_problem{").count()
}

fn last_look() -> Option<String> {
    let is_it = |line: &&str| line.starts_with("selinux_relabel_last_complete_look");
    get("/metrics").lines().find(is_it).map(String::from)
}

fn wait_until(mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(120), "watch does not get there");
        sleep(Duration::from_millis(100));
    }
}
