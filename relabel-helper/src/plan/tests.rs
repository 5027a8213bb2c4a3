//! The planner on made-up nodes: no bundle, mount or label here is real.
//!
//! Every pod has the configMap `config` and the CSI volume `pv`, which all pods share. The pod `a`
//! is at `s0:c1`, `b` at `s0:c2`, and `twin` at `a`'s level.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use selinux_relabel::kubelet::{self, Root};
use selinux_relabel::{Label, Location, MountTable, Policy};

use self::Decision::{Clashes, Labels, Leaves};
use super::*;
use crate::model::{
    self, Bind, Clash, Container, Engine, Life, NoPod, Pod, PodId, Reason, Relabelling, Role,
    Volumes,
};
use crate::node::{Disk, Lifecycle, NamedPath};

const PODS: [(&str, &str); 3] = [("a", "s0:c1"), ("b", "s0:c2"), ("twin", "s0:c1")];
const CONFIG: &str = "volumes/kubernetes.io~configmap/config";
const PV: &str = "volumes/kubernetes.io~csi/pv/mount";
/// Where the shared volume is on the host.
const DISK: &str = "/disks/pv";

const BROKEN: &str = "var_lib_t:s0";
const SHARED: &str = "container_file_t:s0";
const OF_A: &str = "container_file_t:s0:c1";
const OF_B: &str = "container_file_t:s0:c2";
const READABLE: &str = "container_ro_file_t:s0";

#[derive(Debug, PartialEq)]
enum Decision {
    Labels,
    Leaves,
    Clashes(Clash),
}

/// One container, by its pod and how it differs from an ordinary one that mounts both volumes.
#[derive(Clone, Copy)]
struct Spec(&'static str, &'static [Trait]);

#[derive(Clone, Copy, PartialEq)]
enum Trait {
    ReadOnly,
    /// Kubelet asked CRI-O to relabel its other mounts, but not `pv`.
    Declined,
    /// Kubelet asked CRI-O to relabel nothing.
    BrokenKubelet,
    /// Kubelet asked CRI-O to relabel everything.
    Asked,
    Privileged,
    Sandbox,
    Is(Life),
    /// It mounts this and nothing else, and its pod does not have `pv`.
    HostPath(&'static str),
    /// It is Podman's, and mounts the volumes of `a`.
    Outsider,
    /// It is a second container of its pod, at `s0:c9`.
    Second,
    /// It is named `selinux-relabel`, and mounts nothing.
    Ahead,
}

struct World {
    _scratch: tempfile::TempDir,
    snapshot: Snapshot,
    containers: Vec<Arc<Container>>,
    labels: HashMap<Location, Label>,
    /// The label of the first entries of every directory.
    begun: Option<Label>,
}

fn file(label: &str) -> Label {
    format!("u:object_r:{label}").parse().unwrap()
}

impl World {
    /// Both volumes of every pod have the label `found`.
    fn new(specs: &[Spec], found: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = Root::new(scratch.path());
        let has_pv = |Spec(_, traits): &&Spec| {
            !traits
                .iter()
                .any(|t| matches!(t, Trait::HostPath(_) | Trait::Outsider | Trait::Second))
        };
        let mut mountinfo = vec!["1 0 8:0 / / rw - xfs x rw\n".to_owned()];
        for (id, Spec(uid, _)) in (2..).zip(specs.iter().filter(has_pv)) {
            let point = root.pod_directory(uid).join(PV);
            fs::create_dir_all(&point).unwrap();
            mountinfo.push(format!("{id} 1 8:0 {DISK} {} rw - xfs x rw\n", point.display()));
        }
        let mounts = MountTable::from_mountinfo(mountinfo.concat()).unwrap();
        let mut snapshot = Snapshot::new(mounts, root, Policy::assumed());
        snapshot.sees_sandboxes = true;

        let containers: Vec<_> =
            (0..).zip(specs).map(|(age, spec)| container(*spec, age, &snapshot.kubelet)).collect();
        let (outsiders, members): (Vec<_>, Vec<_>) =
            containers.iter().cloned().partition(|c| c.role == Role::Outsider);
        snapshot.put_outsiders(outsiders);
        let mut tops = vec![PathBuf::from(DISK)];
        for (uid, _) in PODS {
            let directory = snapshot.kubelet.pod_directory(uid);
            fs::create_dir_all(directory.join(CONFIG)).unwrap();
            tops.push(directory.join(CONFIG));
            let own = members.iter().filter(|c| c.pod.as_ref().is_ok_and(|pod| pod.uid == uid));
            let (mut sandboxes, own): (Vec<_>, Vec<_>) = own.cloned().partition(|c| c.is_sandbox());
            if !(own.is_empty() && sandboxes.is_empty()) {
                let volumes = kubelet::Pod::open(directory).unwrap().volumes(&snapshot.mounts);
                snapshot.put_pod(Pod::new(
                    id(uid),
                    sandboxes.pop(),
                    own,
                    Volumes::Listed(volumes.unwrap()),
                ));
            }
        }
        let labels =
            tops.iter().map(|top| (snapshot.mounts.locate(top).unwrap(), file(found))).collect();
        Self { _scratch: scratch, snapshot, containers, labels, begun: None }
    }

    /// What kubelet has recorded of `pv` in the directory of `a`.
    fn with_lifecycle(mut self, lifecycle: Option<Lifecycle>) -> Self {
        let path = self.snapshot.kubelet.pod_directory("a").join(PV);
        self.snapshot.lifecycles.extend(lifecycle.map(|lifecycle| (path, lifecycle)));
        self
    }

    /// The hook of the first container.
    fn hook(&self) -> Target {
        let container = Arc::clone(&self.containers[0]);
        Target::Container(Starting {
            container,
            whole_pod: false,
            verify: false,
            allowed_host_paths: Vec::new(),
            namespaces: crate::model::Namespaces::default(),
        })
    }

    /// `path` is absolute, or in the directory of `a`.
    fn path(&self, path: &str, label: &str) -> Target {
        let directory = self.snapshot.kubelet.pod_directory("a");
        let resolved: PathBuf = directory.join(path).components().collect();
        let volumes = || self.snapshot.pod("a").unwrap().volumes().to_vec();
        let pod = resolved.starts_with(&directory).then(|| (directory, volumes()));
        Target::Paths {
            paths: vec![NamedPath { given: path.into(), resolved, pod }],
            label: file(label),
        }
    }

    /// The first item for this volume of `a`, or for this absolute path.
    fn item(&self, request: &Request, volume: &str) -> Item {
        let path = self.snapshot.kubelet.pod_directory("a").join(volume);
        let mut items = plan(&self.snapshot, request).unwrap().into_iter();
        items.find(|item| item.subject.path() == Some(&path)).unwrap()
    }

    fn decide(&self, target: Target, action: Action, volume: &str) -> Decision {
        let request = Request { target, action };
        let item = self.item(&request, volume);
        match objection(&item, &request, &self.snapshot, self).unwrap_or(item.step) {
            Step::Label(_) => Labels,
            Step::Leave(_) | Step::Glance(..) => Leaves,
            Step::Fail(Problem::Conflict(conflict)) => Clashes(conflict.clash),
            Step::Fail(problem) => panic!("{problem:?}"),
        }
    }
}

impl Disk for World {
    fn label(&self, path: &Path) -> Option<Label> {
        self.labels.get(&self.snapshot.mounts.locate(path)?).cloned()
    }

    fn begins_with(&self, _: &Path, label: &Label, _: &MountTable) -> bool {
        self.begun.as_ref() == Some(label)
    }
}

fn id(uid: &str) -> PodId {
    PodId { name: Some(format!("ns/{uid}")), uid: uid.into() }
}

fn container(Spec(uid, traits): Spec, age: u64, root: &Root) -> Arc<Container> {
    let has = |wanted| traits.contains(&wanted);
    let (role, owner) = match () {
        () if has(Trait::Outsider) => (Role::Outsider, "a"),
        () if has(Trait::Sandbox) => (Role::Sandbox, uid),
        () => (Role::Member, uid),
    };
    let level =
        if has(Trait::Second) { "s0:c9" } else { PODS.iter().find(|p| p.0 == uid).unwrap().1 };
    let process = format!("u:system_r:container_t:{level}").parse().ok();
    let mount = file(&format!("container_file_t:{level}")).to_string();
    let is_healthy = has(Trait::Asked) || has(Trait::Declined);
    let was_asked_to_relabel = (is_healthy || has(Trait::BrokenKubelet)).then_some(is_healthy);

    let host_path =
        traits.iter().find_map(|t| if let Trait::HostPath(path) = t { Some(*path) } else { None });
    let sources = host_path.map_or(vec![CONFIG, PV], |path| vec![path]);
    let binds =
        sources.into_iter().filter(|_| role != Role::Sandbox && !has(Trait::Ahead)).map(|source| {
            Bind {
                source: root
                    .pod_directory(if host_path.is_some() { "a" } else { owner })
                    .join(source),
                destination: PathBuf::new(),
                is_read_only: has(Trait::ReadOnly),
                was_asked_for: was_asked_to_relabel
                    .map(|asked| asked && !(source == PV && has(Trait::Declined))),
            }
        });
    let life = traits.iter().find_map(|t| if let Trait::Is(life) = t { Some(*life) } else { None });
    Arc::new(Container {
        bundle: format!("/{age}").into(),
        engine: Engine::Other,
        role,
        pod: Ok(id(owner)),
        name: if has(Trait::Ahead) { "selinux-relabel".into() } else { format!("c{age}") },
        sandbox_id: uid.into(),
        created: (UNIX_EPOCH + Duration::from_secs(age), UNIX_EPOCH),
        labels: model::Labels::new(role, process.filter(|_| !has(Trait::Privileged)), Some(&mount)),
        binds: binds.collect(),
        was_asked_to_relabel,
        life: life.unwrap_or(Life::Running),
    })
}

const A: Spec = Spec("a", &[]);
const B: Spec = Spec("b", &[]);

#[test]
fn a_hook_yields_to_whoever_would_lose_access() {
    use Trait::{HostPath, Is, Outsider, Privileged, ReadOnly, Sandbox, Second};
    let locks_out = || Clashes(Clash::LocksOut);
    let cases = [
        (B, BROKEN, PV, Labels),
        (B, OF_B, PV, locks_out()),
        (B, SHARED, PV, locks_out()),
        (B, READABLE, PV, locks_out()),
        (B, "container_file_t:s0:c7", PV, Labels),
        (Spec("twin", &[]), SHARED, PV, Labels),
        (Spec("b", &[Privileged]), OF_B, PV, Labels),
        (Spec("b", &[Privileged, Sandbox]), OF_B, PV, locks_out()),
        (Spec("b", &[Is(Life::Finished)]), OF_B, PV, Labels),
        (Spec("b", &[Is(Life::Unknown)]), OF_B, PV, locks_out()),
        (Spec("b", &[HostPath(DISK), ReadOnly]), SHARED, PV, locks_out()),
        (Spec("b", &[HostPath("/disks")]), SHARED, PV, locks_out()),
        (Spec("b", &[HostPath("/disks"), ReadOnly]), "usr_t:s0", PV, Labels),
        (Spec("b", &[HostPath(DISK), ReadOnly]), "usr_t:s0", PV, locks_out()),
        (Spec("b", &[HostPath("/disks/other")]), SHARED, PV, Labels),
        (Spec("b", &[Outsider]), OF_B, PV, locks_out()),
        // A pod's own volume is held by its own containers and by outsiders, but by no other pod.
        (Spec("b", &[HostPath(CONFIG)]), SHARED, CONFIG, Labels),
        (Spec("b", &[Outsider]), OF_B, CONFIG, locks_out()),
        (Spec("a", &[Second]), "container_file_t:s0:c9", CONFIG, locks_out()),
        (Spec("a", &[Second, Is(Life::Finished)]), "container_file_t:s0:c9", CONFIG, Labels),
    ];
    for (row, (neighbour, found, volume, decision)) in cases.into_iter().enumerate() {
        let world = World::new(&[A, neighbour], found);
        assert_eq!(world.decide(world.hook(), Action::Apply, volume), decision, "row {row}");
    }
}

#[test]
fn the_request_decides_who_gets_what_nobody_can_use() {
    let tie = || Clashes(Clash::BothNeedIt);
    let pod: fn(&World) -> Target = |_| Target::Pods(vec!["ns/a".into()]);
    let all: fn(&World) -> Target = |_| Target::AllPods;
    let second = Spec("a", &[Trait::Second]);
    let cases = [
        (&[A, B][..], World::hook as fn(&World) -> Target, Action::Apply, Labels),
        (&[A, B], pod, Action::Apply, Labels),
        (&[A, B], all, Action::Apply, tie()),
        (&[A, B], |world| world.path(PV, OF_A), Action::Apply, Labels),
        (&[A, second], pod, Action::Apply, tie()),
        (&[A, Spec("b", &[Trait::HostPath(DISK)])], all, Action::Apply, Labels),
        (&[Spec("b", &[Trait::Outsider]), A], World::hook, Action::Apply, tie()),
        (&[Spec("a", &[Trait::Privileged]), B], all, Action::Apply, Leaves),
        (&[Spec("a", &[Trait::Is(Life::Finished)]), B], all, Action::Apply, Leaves),
        // The newest container wins.
        (&[A, B], all, Action::Force, Leaves),
        (&[B, A], all, Action::Force, Labels),
        (&[A, B], pod, Action::Force, Labels),
    ];
    for (row, (specs, target, action, decision)) in cases.into_iter().enumerate() {
        let world = World::new(specs, BROKEN);
        assert_eq!(world.decide(target(&world), action, PV), decision, "row {row}");
    }

    let world = World { begun: Some(file(OF_B)), ..World::new(&[A, B], BROKEN) };
    assert_eq!(world.decide(world.hook(), Action::Apply, PV), tie());
}

#[test]
fn kubelets_wish_is_believed_only_while_it_asks_for_anything() {
    use Relabelling::{NotWanted, Unknown, Wanted};
    use Trait::{Asked, BrokenKubelet, Declined, ReadOnly, Sandbox};
    let cases: [(&[_], _, _); 8] = [
        (&[], Wanted, Wanted),
        (&[ReadOnly], Wanted, NotWanted),
        (&[BrokenKubelet], Wanted, Wanted),
        (&[BrokenKubelet, ReadOnly], Wanted, NotWanted),
        (&[Asked, ReadOnly], Wanted, Wanted),
        (&[Declined], Wanted, NotWanted),
        (&[Declined, ReadOnly], Wanted, NotWanted),
        (&[Sandbox], Wanted, Unknown),
    ];
    for (row, (traits, config, pv)) in cases.into_iter().enumerate() {
        let world = World::new(&[Spec("a", traits)], BROKEN);
        let request = Request { target: Target::AllPods, action: Action::Apply };
        let wish = |volume| world.item(&request, volume).claim().unwrap().relabelling;
        assert_eq!((wish(CONFIG), wish(PV)), (config, pv), "row {row}");
    }
}

#[test]
fn a_volume_is_labelled_ahead_only_if_it_is_known_to_be_persistent() {
    use Lifecycle::{Inline, Persistent};
    use Relabelling::{Unknown, Wanted};
    use Trait::{Ahead, Asked, BrokenKubelet};
    let cases: [(&[_], _, _); 5] = [
        (&[Ahead, Asked], Some(Persistent), Ok(Wanted)),
        (&[Ahead, BrokenKubelet], Some(Persistent), Ok(Unknown)),
        (&[Ahead], Some(Persistent), Ok(Unknown)),
        (&[Ahead, Asked], Some(Inline), Err(Reason::InlineCsi)),
        (&[Ahead, Asked], None, Err(Reason::MayBeInlineCsi)),
    ];
    for (row, (traits, lifecycle, expected)) in cases.into_iter().enumerate() {
        let world = World::new(&[Spec("a", traits)], BROKEN).with_lifecycle(lifecycle);
        let request = Request { target: world.hook(), action: Action::Apply };
        assert_eq!(plan(&world.snapshot, &request).unwrap().len(), 1, "row {row}");
        let found = match world.item(&request, PV).step {
            Step::Label(claim) => Ok(claim.relabelling),
            Step::Leave(reason) => Err(reason),
            step => panic!("{step:?}"),
        };
        assert_eq!(found, expected, "row {row}");
    }
}

#[test]
fn neighbours_count_against_labelling_ahead() {
    let locks_out = || Clashes(Clash::LocksOut);
    let cases = [
        (B, OF_B, locks_out()),
        (B, SHARED, locks_out()),
        (B, BROKEN, Labels),
        (Spec("twin", &[]), SHARED, Labels),
        (Spec("b", &[Trait::Is(Life::Finished)]), OF_B, Labels),
        (Spec("a", &[Trait::Second]), "container_file_t:s0:c9", locks_out()),
    ];
    for (row, (neighbour, found, decision)) in cases.into_iter().enumerate() {
        let world = World::new(&[Spec("a", &[Trait::Ahead, Trait::Asked]), neighbour], found)
            .with_lifecycle(Some(Lifecycle::Persistent));
        assert_eq!(world.decide(world.hook(), Action::Apply, PV), decision, "row {row}");
    }
}

#[test]
fn a_read_only_volume_is_labelled_only_for_its_sole_user() {
    let shared = || Clashes(Clash::SharedAsItIs);
    let cases = [
        (None, Labels),
        (Some(Spec("twin", &[])), Labels),
        (Some(B), shared()),
        (Some(Spec("b", &[Trait::Privileged, Trait::HostPath(DISK)])), shared()),
        (Some(Spec("b", &[Trait::Privileged, Trait::HostPath("/")])), Labels),
    ];
    for (row, (other, decision)) in cases.into_iter().enumerate() {
        let specs: Vec<_> = [Spec("a", &[Trait::ReadOnly])].into_iter().chain(other).collect();
        let world = World::new(&specs, BROKEN);
        assert_eq!(world.decide(world.hook(), Action::Apply, PV), decision, "row {row}");
    }
}

#[test]
fn a_running_pods_directory_takes_only_its_own_level() {
    let foreign = || Clashes(Clash::NotItsLevel);
    let cases = [
        ("", OF_A, Action::Apply, BROKEN, Labels),
        ("", OF_B, Action::Apply, BROKEN, foreign()),
        ("volumes", SHARED, Action::Apply, OF_A, foreign()),
        ("", OF_B, Action::Force, OF_A, Labels),
        (CONFIG, OF_B, Action::Apply, BROKEN, foreign()),
        (CONFIG, SHARED, Action::Apply, OF_A, foreign()),
        ("", "var_lib_t:s0:c1", Action::Apply, OF_A, Clashes(Clash::LocksOut)),
    ];
    for (row, (path, label, action, found, decision)) in cases.into_iter().enumerate() {
        let world = World::new(&[A], found);
        assert_eq!(world.decide(world.path(path, label), action, CONFIG), decision, "row {row}");
    }
    let world = World::new(&[A], OF_A);
    for (path, decision) in [(PV, Labels), ("volumes/kubernetes.io~csi", foreign())] {
        assert_eq!(world.decide(world.path(path, SHARED), Action::Apply, PV), decision, "{path}");
    }
}

#[test]
fn a_label_is_enough_if_it_gives_what_the_mount_needs() {
    let cases: [(&[_], _, _); 7] = [
        (&[], SHARED, true),
        (&[], READABLE, false),
        (&[Trait::ReadOnly], "usr_t:s0", true),
        (&[Trait::ReadOnly], OF_B, false),
        (&[Trait::Sandbox], READABLE, true),
        (&[Trait::Sandbox], "usr_t:s0", false),
        (&[Trait::Privileged], BROKEN, true),
    ];
    for (row, (traits, found, is_enough)) in cases.into_iter().enumerate() {
        let world = World::new(&[Spec("a", traits)], found);
        let item = world.item(&Request { target: Target::AllPods, action: Action::Check }, PV);
        let need = Need::of_claim(item.claim().unwrap(), &item, &world.snapshot).unwrap();
        assert_eq!(need.judge(Some(file(found))).is_enough, is_enough, "row {row}");
    }
}

#[test]
fn a_holder_loses_nothing_that_it_does_not_need() {
    for (traits, decision) in [(&[Trait::ReadOnly][..], Labels), (&[], Clashes(Clash::LocksOut))] {
        let world = World::new(&[Spec("a", traits)], SHARED);
        assert_eq!(world.decide(world.path(DISK, READABLE), Action::Apply, DISK), decision);
    }
}

#[test]
fn a_host_path_is_listed_for_a_pod_and_labelled_only_where_the_hook_may() {
    let world = World::new(&[Spec("a", &[Trait::HostPath(DISK)])], BROKEN);
    let step = |target| world.item(&Request { target, action: Action::Apply }, DISK).step;
    let Target::Container(starting) = world.hook() else { unreachable!() };
    let allowing = |directory: &str| {
        Target::Container(Starting {
            allowed_host_paths: vec![directory.into()],
            ..starting.clone()
        })
    };
    assert!(
        matches!(step(Target::AllPods), Step::Glance(Reason::HostPath, uses) if uses.len() == 1)
    );
    assert!(matches!(step(allowing("/disks/p")), Step::Leave(Reason::HostPathNotAllowed)));
    assert!(matches!(step(allowing("/disks")), Step::Label(_)));
}

#[test]
fn a_container_of_no_one_pod_is_refused_whole() {
    let world = World::new(&[A], BROKEN);
    let Target::Container(mut starting) = world.hook() else { unreachable!() };
    Arc::make_mut(&mut starting.container).pod = Err(NoPod::SeveralSources);
    let request = Request { target: Target::Container(starting), action: Action::Apply };
    let items = plan(&world.snapshot, &request).unwrap();
    assert!(matches!(&items[..], [Item { step: Step::Fail(Problem::NoPod(_)), .. }]));
}
