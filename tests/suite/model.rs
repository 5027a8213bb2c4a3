//! A node on which random things happen, with the seven promises checked after every step.
//!
//! Pods come and go, share two persistent volumes whole or by subPath, and are labelled by the hook,
//! `apply`, `watch --repair` and the library. Some runs are stopped or killed halfway. The checks
//! read labels by path, and know nothing of the product's planner.
//!
//! Each step has a seed of its own, but where a signal catches a run depends on the machine.
//! `MODEL_SEEDS=200` tries more seeds than the usual few.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use selinux_relabel::{Accessor, Holder, PodRelabel, kubelet};

use crate::support::command::{BINARY, finish};
use crate::support::node::{EVERYTHING, state};
use crate::support::scene::Pod;
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Mounts: [the_promises_hold_whatever_happens_on_a_node],
}

const SEEDS: u64 = 3;
const STEPS: u64 = 40;
const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const LEVELS: [&str; 3] = ["s0:c1,c2", "s0:c3,c4", "s0:c5,c6"];
const DISKS: [&str; 2] = ["/mnt/disks/one", "/mnt/disks/two"];
/// The directories of a disk that pods mount by subPath.
const PARTS: [&str; 2] = ["d0", "d1"];
/// Pods link to it, mount it as a hostPath, and have it mounted beneath a volume.
const HOST: &str = "/srv/host";
/// Promise 6: every command has fewer descriptors than its volumes have levels.
const DESCRIPTORS: usize = 48;
const DEPTH: usize = 50;

struct Tenant {
    pod: Pod,
    level: &'static str,
    scratch: PathBuf,
    /// The source of its persistent volume or of a part of it, and where those files are.
    claim: Option<(PathBuf, PathBuf)>,
    host_path: Option<PathBuf>,
    is_running: bool,
}

struct World {
    random: Rng,
    pods: BTreeMap<&'static str, Tenant>,
    /// The disks whose last walk was interrupted. The top of a subPath then proves nothing.
    half_walked: BTreeSet<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Run {
    Hook,
    Apply,
    Force,
    ApplyAll,
    Watch,
    Library,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Success,
    Refusal,
    Interruption,
}

fn the_promises_hold_whatever_happens_on_a_node() {
    let seeds = env::var("MODEL_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    let mut tally = BTreeMap::new();
    let wanted = ["labelled", "refused", "stopped", "killed", "repaired", "deleted"];
    // Whether a signal comes in time is up to the machine, so a few more seeds may be needed.
    for seed in 0..seeds + 20 {
        let mut world = World::new();
        for step in 0..STEPS {
            world.random = Rng::with_seed(seed * STEPS + step);
            *tally.entry(world.step(&format!("seed {seed}, step {step}"))).or_insert(0) += 1;
        }
        World::end();
        if seed + 1 >= seeds && wanted.iter().all(|what| tally.contains_key(what)) {
            return;
        }
    }
    panic!("not all of {wanted:?} have happened: {tally:?}");
}

impl World {
    fn new() -> Self {
        ["/mnt/disks", "/var/lib/kubelet", "/run/containers"].iter().for_each(mounts::tmpfs);
        tree(HOST, 1, 2, WRONG);
        for disk in DISKS {
            file(Path::new(disk).join(["deep"; DEPTH].join("/")));
            symlink(HOST, Path::new(disk).join("link")).unwrap();
            tree(disk, 3, 20, WRONG);
        }
        Self { random: Rng::with_seed(0), pods: BTreeMap::new(), half_walked: BTreeSet::new() }
    }

    fn end() {
        ["/mnt/disks", "/var/lib/kubelet", "/run/containers"].iter().for_each(mounts::unmount);
        // The next seed's tmpfs may get the same device number, and so the same checkpoints.
        _ = fs::remove_dir_all("/run/selinux-relabel");
    }

    /// Returns what has happened.
    fn step(&mut self, when: &str) -> &'static str {
        let name = self.random.choice(NAMES).unwrap();
        let Some(tenant) = self.pods.get(name) else { return self.create(name) };
        let signal = self.random.choice([None, None, Some(Signal::SIGTERM), Some(Signal::SIGKILL)]);
        let signal = signal.unwrap();
        match (tenant.is_running, self.random.u8(..14)) {
            (_, 0 | 1) => self.delete(name),
            (false, 2..11) | (true, 3) => self.run(when, name, Run::Hook, signal),
            (false, _) | (true, 2) => self.run(when, name, Run::Library, None),
            (true, 4 | 5) => self.run(when, name, Run::Apply, signal),
            (true, 6) => self.run(when, name, Run::Force, signal),
            (true, 7 | 8) => self.run(when, name, Run::ApplyAll, signal),
            (true, 9 | 10) => self.run(when, name, Run::Watch, None),
            (true, _) => self.spoil(name),
        }
    }

    fn create(&mut self, name: &'static str) -> &'static str {
        let level = self.random.choice(LEVELS).unwrap();
        let pod = Pod::new(name, level);
        set_labels(&pod.token, WRONG);
        let scratch = pod.volume("empty-dir/scratch", "var_lib_t:s0");
        symlink(HOST, scratch.join("link")).unwrap();
        tree(&scratch, 2, 10, WRONG);
        mounts::bind(HOST, scratch.join("nested"));

        let disk = self.random.choice(DISKS).unwrap();
        let claim = match self.random.u8(..6) {
            0 => None,
            1..4 => Some((pod.claim(disk), disk.into())),
            _ => {
                let part = self.random.choice(PARTS).unwrap();
                let source = pod.directory.join("volume-subpaths/pv/app/0");
                mounts::bind(pod.claim(disk).join(part), &source);
                Some((source, Path::new(disk).join(part)))
            }
        };
        // Promise 5: its author also asks for the host's files, or for another pod's.
        let others = self.pods.values().map(|other| Some(other.pod.token.clone()));
        let host_paths: Vec<_> = [None, Some(HOST.into())].into_iter().chain(others).collect();
        let host_path = self.random.choice(host_paths).unwrap();
        self.pods.insert(name, Tenant { pod, level, scratch, claim, host_path, is_running: false });
        "created"
    }

    fn delete(&mut self, name: &str) -> &'static str {
        let gone = self.pods.remove(name).unwrap();
        for other in self.pods.values_mut() {
            other.host_path.take_if(|path| *path == gone.pod.token);
        }
        gone.pod.delete();
        "deleted"
    }

    /// What others do: kubelet rotates a token, an operator resets or shares a volume.
    fn spoil(&mut self, name: &str) -> &'static str {
        let disk = self.random.choice(DISKS).unwrap();
        let (top, label) = match self.random.u8(..4) {
            0 => (self.pods[name].pod.token.join("token"), WRONG),
            1 => (self.pods[name].scratch.clone(), WRONG),
            2 => (disk.into(), WRONG),
            _ => (disk.into(), SHARED),
        };
        for path in within(&top) {
            set_label(path, label);
        }
        "spoilt"
    }

    fn run(&mut self, when: &str, name: &str, run: Run, signal: Option<Signal>) -> &'static str {
        let context = format!("{when}: {run:?} for {name}, {signal:?}");
        let is_for_all = matches!(run, Run::ApplyAll | Run::Watch);
        let meant: Vec<_> =
            self.pods.iter().filter(|(own, _)| is_for_all || **own == name).map(|p| *p.0).collect();
        let had_access: Vec<_> = (self.pods.values().filter(|tenant| tenant.is_running))
            .flat_map(|tenant| tenant.tops().into_iter().map(|top| (tenant.level, top)))
            .filter(|(level, top)| within(top).iter().all(|path| can_use(level, path)))
            .collect();

        let (before, checkpoints_before) = (snapshot(&EVERYTHING), checkpoints());
        let ending = self.carry_out(name, run, signal);
        let after = snapshot(&EVERYTHING);
        let changed = written(&before, &after);

        self.assert_contained(&meant, &changed, &context);
        self.assert_tops_tell_the_truth(ending, &changed, &context);
        for (level, top) in had_access.iter().filter(|_| run != Run::Force) {
            // A volume that goes from `s0` to its own user's level is parked on the way.
            let is_on_its_way =
                matches!((ending, run), (Ending::Interruption, _) | (_, Run::Watch))
                    && meant.iter().any(|name| self.pods[name].level == *level);
            let lost = within(top).into_iter().find(|path| !can_use(level, path));
            assert!(is_on_its_way || lost.is_none(), "promise 7, {context}: {level} lost {lost:?}");
        }
        if ending == Ending::Success && run != Run::Watch {
            self.assert_usable(&meant, run, &context);
        }
        if ending != Ending::Interruption && run != Run::Watch {
            let again = self.carry_out(name, run, None);
            let rewritten = written(&after, &snapshot(&EVERYTHING));
            assert!(rewritten.is_empty() && again == ending, "promise 3, {context}: {rewritten:?}");
        } else if signal == Some(Signal::SIGTERM) && self.random.bool() {
            self.assert_continued(name, run, &changed, &after, &context);
        }
        let is_tidy = ending == Ending::Interruption || checkpoints() <= checkpoints_before;
        assert!(is_tidy, "promise 6, {context}: a run that ended has left a checkpoint");
        let has_a_reason =
            ending != Ending::Refusal || meant.iter().any(|name| self.has_a_rival(name));
        assert!(has_a_reason, "{context}: refused, but no pod is in the way");

        match (ending, signal) {
            _ if changed.is_empty() && ending != Ending::Refusal => "unchanged",
            _ if run == Run::Watch => "repaired",
            (Ending::Success, _) => "labelled",
            (Ending::Refusal, _) => "refused",
            (Ending::Interruption, Some(Signal::SIGKILL)) => "killed",
            (Ending::Interruption, _) => "stopped",
        }
    }

    fn carry_out(&mut self, name: &str, run: Run, signal: Option<Signal>) -> Ending {
        let tenant = &self.pods[name];
        let (line, input) = match run {
            Run::Hook => ("hook --strict".into(), state(tenant.start())),
            Run::Apply => (format!("apply --pod shop/{name}"), String::new()),
            Run::Force => (format!("apply --pod shop/{name} --force --no-undo"), String::new()),
            Run::ApplyAll => ("apply --all-pods".into(), String::new()),
            Run::Watch => {
                let watcher = Watcher::start("--repair --interval 0.1");
                watcher.wait_for_rounds(2);
                assert_eq!(watcher.stop(), Some(0));
                return Ending::Interruption;
            }
            Run::Library => return self.as_a_runtime(name),
        };
        let tops: Vec<_> = self.pods.values().flat_map(Tenant::tops).collect();
        let patience = self.random.usize(1..60);
        let ending = command(&line, &input, signal.map(|signal| (signal, patience)), &tops);
        if run == Run::Hook {
            // Without --strict, a container starts in spite of a conflict.
            self.set_running(name, ending != Ending::Interruption);
        }
        ending
    }

    fn as_a_runtime(&mut self, name: &str) -> Ending {
        let holders = self.pods.values().filter(|other| other.is_running).flat_map(|other| {
            let accessor = Accessor::with_mount_label(at(other.level).parse().unwrap());
            other.sources().into_iter().map(move |source| Holder::new("", accessor.clone(), source))
        });
        let (holders, tenant): (Vec<_>, _) = (holders.collect(), &self.pods[name]);
        let relabel = PodRelabel::new(relabel(&at(tenant.level))).only(tenant.sources());
        let pod = kubelet::Pod::open(&tenant.pod.directory).unwrap();
        let report = relabel.only_named_holders().apply(&pod, |_| holders.clone()).unwrap();
        assert!(report.problems().all(|problem| !problem.holders().is_empty()), "{report:?}");
        tenant.start();
        self.set_running(name, true);
        if report.is_success() { Ending::Success } else { Ending::Refusal }
    }

    fn set_running(&mut self, name: &str, is_running: bool) {
        let tenant = self.pods.get_mut(name).unwrap();
        tenant.is_running = is_running;
        if !is_running {
            tenant.pod.stop();
        }
    }

    /// Whether a pod at another level has any of this pod's persistent files.
    fn has_a_rival(&self, name: &str) -> bool {
        let us = &self.pods[name];
        let overlaps = |((_, ours), (_, its)): (&(_, PathBuf), &(_, PathBuf))| {
            ours.starts_with(its) || its.starts_with(ours)
        };
        let mut others = self.pods.values().filter(|other| other.level != us.level);
        others.any(|other| us.claim.as_ref().zip(other.claim.as_ref()).is_some_and(overlaps))
    }

    /// Promises 1 and 5.
    fn assert_contained(&self, meant: &[&str], changed: &BTreeSet<PathBuf>, context: &str) {
        let inode = |path: &PathBuf| path.symlink_metadata().map(|m| (m.dev(), m.ino())).unwrap();
        let tops = meant.iter().flat_map(|name| self.pods[name].tops());
        let allowed: BTreeSet<_> = tops.flat_map(|top| within(&top)).map(|p| inode(&p)).collect();
        let stray = changed.iter().find(|path| !allowed.contains(&inode(path)));
        assert_eq!(stray, None, "promises 1 and 5, {context}");
    }

    /// Promise 2, for every top that a pod has or could have.
    fn assert_tops_tell_the_truth(
        &mut self,
        ending: Ending,
        changed: &BTreeSet<PathBuf>,
        context: &str,
    ) {
        let mut tops: Vec<_> = self.pods.values().map(|tenant| tenant.scratch.clone()).collect();
        for disk in DISKS.map(PathBuf::from) {
            let is_walked = changed.iter().any(|path| path.starts_with(&disk));
            if LEVELS.iter().any(|level| label(&disk) == at(level)) && changed.contains(&disk) {
                self.half_walked.remove(&disk);
            } else if is_walked && ending == Ending::Interruption {
                self.half_walked.insert(disk.clone());
            }
            if !self.half_walked.contains(&disk) {
                tops.extend(PARTS.map(|part| disk.join(part)));
            }
            tops.push(disk);
        }
        for top in tops.iter().filter(|top| LEVELS.iter().any(|level| can_use(level, top))) {
            let other = own_entries(top).into_iter().find(|path| label(path) != label(top));
            assert_eq!(other, None, "promise 2, {context}: {top:?} is {}", label(top));
        }
    }

    /// Promise 4.
    fn assert_usable(&self, meant: &[&str], run: Run, context: &str) {
        for tenant in meant.iter().map(|name| &self.pods[name]).filter(|t| t.is_running) {
            for top in tenant.tops() {
                // These two trust a right top, though a subPath in it may have had another tenant.
                let trusts = matches!(run, Run::Hook | Run::Library);
                let entries = if trusts { own_entries(&top) } else { within(&top) };
                let denied = entries.into_iter().find(|path| !can_use(tenant.level, path));
                assert_eq!(denied, None, "promise 4, {context}");
            }
        }
    }

    /// Promise 3, after an interruption. Only a top is written twice, since it may have been parked.
    fn assert_continued(
        &mut self,
        name: &str,
        run: Run,
        done: &BTreeSet<PathBuf>,
        before: &Snapshot,
        context: &str,
    ) {
        let ending = self.carry_out(name, run, None);
        let after = snapshot(&EVERYTHING);
        let changed = written(before, &after);
        let twice = changed.intersection(done).find(|path| before[*path].0 == after[*path].0);
        assert_eq!(twice, None, "promise 3, {context}");
        self.assert_tops_tell_the_truth(ending, &changed, context);
    }
}

impl Tenant {
    /// What kubelet has relabelled for it.
    fn sources(&self) -> Vec<PathBuf> {
        let claim = self.claim.iter().map(|(source, _)| source);
        [&self.pod.token, &self.scratch].into_iter().chain(claim).cloned().collect()
    }

    /// The same files, but with the persistent ones under their path on the host.
    fn tops(&self) -> Vec<PathBuf> {
        let claim = self.claim.iter().map(|(_, top)| top);
        [&self.pod.token, &self.scratch].into_iter().chain(claim).cloned().collect()
    }

    /// Writes its container's bundle, and returns that.
    fn start(&self) -> PathBuf {
        let sources = self.sources();
        let mounts = sources[1..].iter().chain(&self.host_path).map(|source| (&**source, "/v"));
        self.pod.run(&mounts.collect::<Vec<_>>())
    }
}

/// Runs the binary. `stop` is a signal, and how many labels in `tops` change before it is sent.
fn command(line: &str, input: &str, stop: Option<(Signal, usize)>, tops: &[PathBuf]) -> Ending {
    let labels = || tops.iter().flat_map(|top| within(top)).map(label).collect::<Vec<_>>();
    let before = stop.map(|_| labels()).unwrap_or_default();
    let rate = if stop.is_some() { "--max-rate 300" } else { "" };
    let script = format!("ulimit -n {DESCRIPTORS}; exec {BINARY} {line} {rate}");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = shell.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    if let Some((signal, changes)) = stop {
        wait_until("it has got on or ended", || {
            let has_ended = child.try_wait().unwrap().is_some();
            let changed = labels().iter().zip(&before).filter(|(now, then)| now != then).count();
            if !has_ended && changed >= changes {
                kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
            }
            has_ended || changed >= changes
        });
    }
    let ran = finish(child);
    match (ran.code, stop) {
        (Some(0), _) => Ending::Success,
        (Some(3), _) => Ending::Refusal,
        (Some(5) | None, Some(_)) => Ending::Interruption,
        _ => panic!("{line}: {ran:?}"),
    }
}

fn checkpoints() -> usize {
    fs::read_dir("/run/selinux-relabel/checkpoints").map_or(0, Iterator::count)
}

/// `top` and all beneath it, but for the mount of the host's files.
fn within(top: &Path) -> Vec<PathBuf> {
    let mut found = entries(top);
    found.retain(|path| !path.iter().any(|name| name == "nested"));
    found
}

/// The same without the subPaths of a disk, each of which has a top of its own.
fn own_entries(top: &Path) -> Vec<PathBuf> {
    let mut found = within(top);
    if DISKS.iter().any(|disk| top == Path::new(disk)) {
        found.retain(|path| !PARTS.iter().any(|part| path.starts_with(top.join(part))));
    }
    found
}

fn can_use(level: &str, path: &Path) -> bool {
    [at(level), SHARED.into()].contains(&label(path))
}
