//! A node on which random things happen, with the seven promises checked after every step.
//!
//! Pods come and go, share two persistent volumes whole or by subPath, and are labelled by the hook,
//! `apply`, `watch --repair` and the library. An operator labels paths and undoes that. Some runs are
//! stopped, killed or meet an immutable file, and the node reboots now and then. A new file gets the
//! low level of its directory, as on Fedora's policy. The checks read
//! labels by path, and know nothing of the product's planner.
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
use nix::sys::signal::Signal;
use selinux_relabel::{Accessor, Holder, PodRelabel, kubelet};

use crate::support::command::{BINARY, finish, send};
use crate::support::node::state;
use crate::support::scene::Pod;
use crate::support::watcher::Watcher;
use crate::support::*;

tests! {
    Root: [the_promises_hold_whatever_happens_on_a_node],
}

const SEEDS: u64 = 3;
const STEPS: u64 = 60;
const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const LEVELS: [&str; 3] = ["s0:c1,c2", "s0:c3,c4", "s0:c5,c6"];
const DISKS: [&str; 2] = ["/mnt/disks/one", "/mnt/disks/two"];
/// The directories of a disk that pods mount by subPath.
const PARTS: [&str; 2] = ["d0", "d1"];
/// The file that pods make in the top of a disk.
const NEW: &str = "new";
/// Pods link to it, mount it as a hostPath, and have it mounted beneath a volume.
const HOST: &str = "/srv/host";
/// Each pod's container has a hostPath of its own in here, which may be renamed.
const OWN: &str = "/mnt/disks/own";
/// Has a hard link to a file in each of those.
const LIBRARY: &str = "/mnt/disks/library";

/// Promise 6: every command has fewer descriptors than its volumes have levels.
const DESCRIPTORS: usize = 48;
const DEPTH: usize = 50;
/// Everything but the records of `undo`.
const LABELLED: [&str; 3] = ["/var/lib/kubelet", "/mnt", "/srv"];

struct Tenant {
    pod: Pod,
    level: &'static str,
    scratch: PathBuf,
    /// The source of its persistent volume or of a part of it, and where those files are.
    claim: Option<(PathBuf, PathBuf)>,
    host_path: Option<PathBuf>,
    /// Where its own hostPath is now.
    own: PathBuf,
    is_running: bool,
}

struct World {
    random: Rng,
    pods: BTreeMap<&'static str, Tenant>,
    immutable: Option<PathBuf>,
    /// The latest `apply` that changed a label.
    latest: Option<Applied>,
}

enum Applied {
    Unrecorded,
    Recorded { top: PathBuf, before: Snapshot, after: Snapshot },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Run {
    Hook,
    Apply,
    Force,
    ApplyAll,
    Watch,
    Library,
    /// `apply` on a path of the host's, with the pod's level or `s0`.
    Path(&'static str, bool),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Success,
    Refusal,
    Failure,
    Interruption,
}

fn the_promises_hold_whatever_happens_on_a_node() {
    let seeds = env::var("MODEL_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    let mut tally = BTreeMap::new();
    let wanted = [
        "labelled",
        "refused",
        "stopped",
        "killed",
        "repaired",
        "deleted",
        "failed",
        "undone",
        "nothing to undo",
        "made beneath a mark",
    ];
    // Whether a signal comes in time is up to the machine, so a few more seeds may be needed.
    for seed in 0..seeds + 20 {
        let mut world = World::new();
        for step in 0..STEPS {
            world.random = Rng::with_seed(seed * STEPS + step);
            *tally.entry(world.step(&format!("seed {seed}, step {step}"))).or_insert(0) += 1;
        }
        world.end();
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
        tree(OWN, 1, 1, WRONG);
        tree(LIBRARY, 1, 1, WRONG);
        Self { random: Rng::with_seed(0), pods: BTreeMap::new(), immutable: None, latest: None }
    }

    fn end(mut self) {
        self.thaw();
        _ = fs::remove_dir_all("/var/lib/selinux-relabel");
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
        let path = self.random.choice([DISKS[0], DISKS[1], OWN, LIBRARY]).unwrap();
        let by_path = Run::Path(path, self.random.bool());
        match (tenant.is_running, self.random.u8(..28)) {
            (_, 24..) => Self::make_files(when),
            (_, 14..18) => self.run(when, name, by_path, signal),
            (_, 18..21) => self.undo(when),
            (_, 21) => self.freeze(),
            (_, 22) => Self::reboot(),
            (true, 23) => self.rename(name),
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
        let own = Path::new(OWN).join(name);
        tree(&own, 1, 1, &at(level));
        fs::hard_link(own.join("d0/f0"), Path::new(LIBRARY).join(name)).unwrap();
        self.pods
            .insert(name, Tenant { pod, level, scratch, claim, host_path, own, is_running: false });
        "created"
    }

    fn delete(&mut self, name: &str) -> &'static str {
        let gone = self.pods.remove(name).unwrap();
        for other in self.pods.values_mut() {
            other.host_path.take_if(|path| *path == gone.pod.token);
        }
        gone.remove_own();
        gone.pod.delete();
        "deleted"
    }

    fn freeze(&mut self) -> &'static str {
        self.thaw();
        let path = Path::new(self.random.choice(DISKS).unwrap()).join("d0/f7");
        sh(&format!("chattr +i {}", path.display())).exits(0);
        self.immutable = Some(path);
        "frozen"
    }

    fn thaw(&mut self) {
        if let Some(path) = self.immutable.take() {
            sh(&format!("chattr -i {}", path.display())).exits(0);
        }
    }

    /// Whoever can use a disk saves a file in its top, which must then be no more open than that.
    fn make_files(when: &str) -> &'static str {
        let mut what = "made";
        for disk in DISKS.map(Path::new).into_iter().filter(|disk| label(disk) != WRONG) {
            let new = disk.join(NEW);
            file(&new);
            set_label(&new, &at(ends(&label(disk)).0));
            let stranger = LEVELS.into_iter().find(|it| can_use(it, &new) && !can_use(it, disk));
            assert_eq!(stranger, None, "{when}: a file beneath {} is open", label(disk));
            if is_marked(&label(disk)) {
                what = "made beneath a mark";
            }
        }
        what
    }

    fn reboot() -> &'static str {
        _ = fs::remove_dir_all("/run/selinux-relabel");
        "rebooted"
    }

    fn rename(&mut self, name: &str) -> &'static str {
        let own = &mut self.pods.get_mut(name).unwrap().own;
        let renamed = own.with_extension("old");
        fs::rename(&own, &renamed).unwrap();
        *own = renamed;
        "renamed"
    }

    /// Without an id, `undo` takes back the latest `apply` that changed a label, or nothing.
    fn undo(&mut self, when: &str) -> &'static str {
        self.thaw();
        // `undo` only counts the files that were made after the run.
        _ = DISKS.map(|disk| fs::remove_file(Path::new(disk).join(NEW)));
        let now = snapshot(&LABELLED);
        let Some(Applied::Recorded { top, before, after }) = &self.latest else {
            without_writing(&LABELLED, || helper("undo")).exits(2).never_says("is undone");
            return "nothing to undo";
        };
        helper("undo").exits(0);
        let undone = snapshot(&LABELLED);
        let inside: BTreeSet<_> = within(top).iter().map(inode).collect();
        let stray = written(&now, &undone).into_iter().find(|path| !inside.contains(&inode(path)));
        assert_eq!(stray, None, "{when}: undo went outside {top:?}");
        // A mark belongs to an earlier attempt of the same run, which is undone too.
        let is_as_it_left_it = |path: &PathBuf| {
            path.starts_with(top)
                && now.contains_key(path)
                && now.get(path) == after.get(path)
                && !is_marked(&before[path].0)
        };
        for path in written(before, after).into_iter().filter(is_as_it_left_it) {
            assert_eq!(undone[&path].0, before[&path].0, "{when}: undo of {path:?}");
        }
        "undone"
    }

    /// What others do: kubelet rotates a token, an operator resets or shares a volume.
    fn spoil(&mut self, name: &str) -> &'static str {
        self.thaw();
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
        let in_use: Vec<_> = (self.pods.values().filter(|t| t.is_running && run != Run::Force))
            .flat_map(Tenant::in_use)
            .collect();
        let open_disks: Vec<_> = DISKS.into_iter().filter(|disk| label(disk) == SHARED).collect();
        let assert_no_harm = || {
            let lost = in_use.iter().find(|(level, path)| !can_use(level, path));
            assert_eq!(lost, None, "promise 7, {context}");
        };

        let (before, checkpoints_before) = (snapshot(&LABELLED), checkpoints());
        let ending = self.carry_out(name, run, signal, &assert_no_harm);
        let after = snapshot(&LABELLED);
        let changed = written(&before, &after);

        assert_no_harm();
        self.assert_contained(&meant, run, &changed, &context);
        self.assert_tops_tell_the_truth(&context);
        self.note(run, before, &after);
        if matches!(run, Run::Hook | Run::ApplyAll | Run::Watch) {
            let taken = open_disks.iter().find(|disk| label(disk) != SHARED);
            assert_eq!(taken, None, "{context}: it worked at s0, perhaps for other nodes");
        }
        let may_fail = self.immutable.is_some()
            || DISKS.iter().any(|disk| {
                // What the pod cannot use beneath a top at `s0` is left too, and reported.
                let tops = PARTS.map(|part| Path::new(disk).join(part));
                tops.into_iter().chain([disk.into()]).any(|top| can_use("s0", &top))
            });
        assert!(ending != Ending::Failure || may_fail, "{context}: failed for no reason");
        if ending == Ending::Success && !matches!(run, Run::Watch | Run::Path(..)) {
            self.assert_usable(&meant, run, &context);
        }
        if ending != Ending::Interruption && run != Run::Watch {
            let again = self.carry_out(name, run, None, &assert_no_harm);
            let rewritten = written(&after, &snapshot(&LABELLED));
            assert!(rewritten.is_empty() && again == ending, "promise 3, {context}: {rewritten:?}");
        } else if signal == Some(Signal::SIGTERM) && self.random.bool() {
            self.assert_continued(name, run, &changed, after, &context);
            assert_no_harm();
        }
        let is_tidy = ending == Ending::Interruption || checkpoints() <= checkpoints_before;
        assert!(is_tidy, "promise 6, {context}: a run that ended has left a checkpoint");
        let has_a_reason = ending != Ending::Refusal
            || matches!(run, Run::Path(..))
            || meant.iter().any(|name| self.has_a_rival(name));
        assert!(has_a_reason, "{context}: refused, but no pod is in the way");

        match (ending, signal) {
            _ if changed.is_empty() && ending != Ending::Refusal => "unchanged",
            _ if run == Run::Watch => "repaired",
            (Ending::Success, _) => "labelled",
            (Ending::Refusal, _) => "refused",
            (Ending::Failure, _) => "failed",
            (Ending::Interruption, Some(Signal::SIGKILL)) => "killed",
            (Ending::Interruption, _) => "stopped",
        }
    }

    /// Keeps track of what `undo` should take back.
    fn note(&mut self, run: Run, before: Snapshot, after: &Snapshot) {
        match run {
            _ if written(&before, after).is_empty() => {}
            Run::Path(top, _) => {
                self.latest =
                    Some(Applied::Recorded { top: top.into(), before, after: after.clone() });
            }
            Run::Apply | Run::Force | Run::ApplyAll => self.latest = Some(Applied::Unrecorded),
            Run::Hook | Run::Watch | Run::Library => {}
        }
    }

    /// `meanwhile` is called over and over while a run that is to be stopped goes on.
    fn carry_out(
        &mut self,
        name: &str,
        run: Run,
        signal: Option<Signal>,
        meanwhile: &dyn Fn(),
    ) -> Ending {
        let tenant = &self.pods[name];
        let (line, input) = match run {
            Run::Hook => ("hook --strict".into(), state(tenant.start())),
            Run::Apply => (format!("apply --pod shop/{name}"), String::new()),
            Run::Force => (format!("apply --pod shop/{name} --force --no-undo"), String::new()),
            Run::ApplyAll => ("apply --all-pods".into(), String::new()),
            Run::Path(path, is_shared) => {
                let level = if is_shared { "s0" } else { tenant.level };
                (format!("apply --level {level} {path}"), String::new())
            }
            Run::Watch => {
                let watcher = Watcher::start("--repair --interval 0.1");
                watcher.wait_for_rounds(2);
                assert_eq!(watcher.stop(), Some(0));
                return Ending::Interruption;
            }
            Run::Library => return self.as_a_runtime(name),
        };
        let tops: Vec<_> =
            self.pods.values().flat_map(Tenant::tops).chain(DISKS.map(PathBuf::from)).collect();
        let patience = self.random.usize(1..60);
        let ending =
            command(&line, &input, signal.map(|signal| (signal, patience)), &tops, meanwhile);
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
        let has_failed = report.problems().any(|problem| problem.holders().is_empty());
        tenant.start();
        self.set_running(name, true);
        match (report.is_success(), has_failed) {
            (true, _) => Ending::Success,
            (false, false) => Ending::Refusal,
            (false, true) => Ending::Failure,
        }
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
    fn assert_contained(
        &self,
        meant: &[&str],
        run: Run,
        changed: &BTreeSet<PathBuf>,
        context: &str,
    ) {
        let tops: Vec<_> = match run {
            Run::Path(top, _) => vec![top.into()],
            _ => meant.iter().flat_map(|name| self.pods[name].tops()).collect(),
        };
        let allowed: BTreeSet<_> = tops.iter().flat_map(|top| within(top)).map(inode).collect();
        let stray = changed.iter().find(|path| !allowed.contains(&inode(path)));
        assert_eq!(stray, None, "promises 1 and 5, {context}");
    }

    /// Promise 2, for every top that a pod has or could have.
    fn assert_tops_tell_the_truth(&self, context: &str) {
        let mut tops: Vec<_> = self.pods.values().map(|tenant| tenant.scratch.clone()).collect();
        for disk in DISKS.map(PathBuf::from).into_iter().filter(|disk| !is_marked(&label(disk))) {
            tops.extend(PARTS.map(|part| disk.join(part)));
            tops.push(disk);
        }
        let is_finished =
            |top: &&PathBuf| LEVELS.into_iter().chain(["s0"]).any(|it| label(top) == at(it));
        for top in tops.iter().filter(is_finished) {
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

    /// Promise 3, after an interruption. Only a top is written twice, since it has been marked.
    fn assert_continued(
        &mut self,
        name: &str,
        run: Run,
        done: &BTreeSet<PathBuf>,
        before: Snapshot,
        context: &str,
    ) {
        self.carry_out(name, run, None, &|| ());
        let after = snapshot(&LABELLED);
        let changed = written(&before, &after);
        let twice = changed.intersection(done).find(|path| before[*path].0 == after[*path].0);
        assert_eq!(twice, None, "promise 3, {context}");
        self.assert_tops_tell_the_truth(context);
        self.note(run, before, &after);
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

    /// What its container can use now, as its level and each entry. A mount counts if it can use all
    /// of that.
    fn in_use(&self) -> Vec<(&'static str, PathBuf)> {
        let mounts = self.tops().into_iter().chain([self.own.clone()]).map(|top| within(&top));
        let usable = mounts.filter(|entries| entries.iter().all(|path| can_use(self.level, path)));
        usable.flatten().map(|path| (self.level, path)).collect()
    }

    fn remove_own(&self) {
        _ = fs::remove_dir_all(&self.own);
        _ = fs::remove_file(Path::new(LIBRARY).join(self.own.file_stem().unwrap()));
    }

    /// Writes its container's bundle, and returns that.
    fn start(&self) -> PathBuf {
        let sources = self.sources();
        let mounts = sources[1..]
            .iter()
            .chain([&self.own])
            .chain(&self.host_path)
            .map(|source| (&**source, "/v"));
        self.pod.run(&mounts.collect::<Vec<_>>())
    }
}

/// Runs the binary. `stop` is a signal, and how many labels in `tops` change before it is sent.
fn command(
    line: &str,
    input: &str,
    stop: Option<(Signal, usize)>,
    tops: &[PathBuf],
    meanwhile: &dyn Fn(),
) -> Ending {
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
            meanwhile();
            let has_ended = child.try_wait().unwrap().is_some();
            let changed = labels().iter().zip(&before).filter(|(now, then)| now != then).count();
            if !has_ended && changed >= changes {
                send(child.id(), signal);
            }
            has_ended || changed >= changes
        });
    }
    let ran = finish(child);
    match (ran.code, stop) {
        (Some(0), _) => Ending::Success,
        (Some(3), _) => Ending::Refusal,
        (Some(4), _) => Ending::Failure,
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

fn inode(path: impl AsRef<Path>) -> (u64, u64) {
    path.as_ref().symlink_metadata().map(|found| (found.dev(), found.ino())).unwrap()
}

/// The low and the high end of a label's level.
fn ends(label: &str) -> (&str, &str) {
    let level = label.splitn(4, ':').nth(3).unwrap_or_default();
    level.split_once('-').unwrap_or((level, level))
}

fn is_marked(label: &str) -> bool {
    label.contains(":container_file_t:") && label != at(ends(label).1)
}

fn can_use(level: &str, path: &Path) -> bool {
    let label = label(path);
    label.contains(":container_file_t:") && [level, "s0"].contains(&ends(&label).1)
}
