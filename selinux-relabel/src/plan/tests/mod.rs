//! The planner on made-up nodes: no bundle, mount or label here is real.
//!
//! Every pod has the configMap `config` and the CSI volume `pv`, which all pods share. The pod `a`
//! is at `s0:c1`, `b` at `s0:c2`, and `twin` at `a`'s level.

mod neighbours;
mod steps;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::kubelet::{self, Root};
use crate::{Label, Location, MountTable, Policy, Relabelling};

use self::Decision::{Clashes, Labels, Leaves};
use super::*;
use crate::node::{
    Bind, Container, Disk, Engine, Labels as Given, Life, Lifecycle, NoPod, PodId, PodInfo, Role,
    Unknown, Volumes,
};

const PODS: [(&str, &str); 3] = [("a", "s0:c1"), ("b", "s0:c2"), ("twin", "s0:c1")];
const CONFIG: &str = "volumes/kubernetes.io~configmap/config";
const PV: &str = "volumes/kubernetes.io~csi/pv/mount";
/// Where the shared volume is on the host.
const DISK: &str = "/disks/pv";

const BROKEN: &str = "var_lib_t:s0";
const SHARED: &str = "container_file_t:s0";
const OF_A: &str = "container_file_t:s0:c1";
const OF_B: &str = "container_file_t:s0:c2";
const PARKED: &str = "container_file_t:s0:c0.c1023";
const READABLE: &str = "container_ro_file_t:s0";

#[derive(Debug, PartialEq)]
enum Decision {
    Labels,
    Leaves,
    Clashes(ConflictKind),
}

/// One container, by its pod and how it differs from an ordinary one that mounts both volumes.
#[derive(Clone, Copy)]
struct Made(&'static str, &'static [Trait]);

#[derive(Clone, Copy, PartialEq)]
enum Trait {
    ReadOnly,
    /// Kubelet asked CRI-O to relabel its other mounts, but not `pv` or a hostPath.
    Declined,
    /// Kubelet asked CRI-O to relabel nothing.
    BrokenKubelet,
    /// Kubelet asked CRI-O to relabel everything.
    Asked,
    Privileged,
    /// It runs as `spc_t`.
    SuperPrivileged,
    Sandbox,
    Is(Life),
    /// It mounts this and nothing else, and its pod does not have `pv`.
    HostPath(&'static str),
    /// It is Podman's, and mounts the volumes of `a`.
    Standalone,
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
    fn new(specs: &[Made], found: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = Root::new(scratch.path());
        let has_pv = |Made(_, traits): &&Made| {
            !traits
                .iter()
                .any(|t| matches!(t, Trait::HostPath(_) | Trait::Standalone | Trait::Second))
        };
        let mut mountinfo = vec!["1 0 8:0 / / rw - xfs x rw\n".to_owned()];
        for (id, Made(uid, _)) in (2..).zip(specs.iter().filter(has_pv)) {
            let point = root.pod_directory(uid).join(PV);
            fs::create_dir_all(&point).unwrap();
            mountinfo.push(format!("{id} 1 8:0 {DISK} {} rw - xfs x rw\n", point.display()));
        }
        let mounts = MountTable::from_mountinfo(mountinfo.concat()).unwrap();
        let mut snapshot = Snapshot::new(mounts.into(), root, Policy::assumed());
        snapshot.sees_sandboxes = true;

        let containers: Vec<_> =
            (0..).zip(specs).map(|(age, spec)| container(*spec, age, &snapshot.kubelet)).collect();
        let (standalones, members): (Vec<_>, Vec<_>) =
            containers.iter().cloned().partition(|c| c.role == Role::Standalone);
        snapshot.put_standalones(standalones);
        let mut tops = vec![PathBuf::from(DISK)];
        for (uid, _) in PODS {
            let directory = snapshot.kubelet.pod_directory(uid);
            fs::create_dir_all(directory.join(CONFIG)).unwrap();
            tops.push(directory.join(CONFIG));
            let own = members.iter().filter(|c| c.pod.as_ref().is_ok_and(|pod| pod.uid == uid));
            let (mut sandboxes, own): (Vec<_>, Vec<_>) = own.cloned().partition(|c| c.is_sandbox());
            if !(own.is_empty() && sandboxes.is_empty()) {
                let volumes = kubelet::Pod::open(directory).unwrap().volumes(&snapshot.mounts);
                snapshot.put_pod(PodInfo::new(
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

    /// Lets `change` alter the directory of `a`, and lists its volumes again.
    fn after(mut self, change: impl FnOnce(&Path)) -> Self {
        let directory = self.snapshot.kubelet.pod_directory("a");
        change(&directory);
        let volumes =
            kubelet::Pod::open(directory).unwrap().volumes(&self.snapshot.mounts).unwrap();
        let PodInfo { id, sandbox, containers, .. } = self.snapshot.pod("a").unwrap().clone();
        self.snapshot.put_pod(PodInfo::new(id, sandbox, containers, Volumes::Listed(volumes)));
        self
    }

    /// The hook of the first container.
    fn hook(&self) -> Target {
        let container = Arc::clone(&self.containers[0]);
        Target::Container(Starting {
            labels_ahead: container.asks_to_label_ahead(),
            container,

            verify: false,
            allowed_host_paths: Vec::new(),
            is_in_scope: true,
            is_run_by_the_engine: false,
        })
    }

    /// `path` is absolute, or in the directory of `a`.
    fn path(&self, path: &str, label: &str) -> Target {
        let directory = self.snapshot.kubelet.pod_directory("a");
        let resolved: PathBuf = directory.join(path).components().collect();
        let volumes = || self.snapshot.pod("a").unwrap().volumes().to_vec();
        let pod = resolved.starts_with(&directory).then(|| (directory, volumes()));
        Target::Paths(vec![NamedPath { given: path.into(), resolved, pod }], file(label))
    }

    /// The first item for this volume of `a`, or for this absolute path.
    fn item(&self, request: &Request, volume: &str) -> Item {
        let path = self.snapshot.kubelet.pod_directory("a").join(volume);
        let mut items = plan(&self.snapshot, request).unwrap().into_iter();
        items.find(|item| item.subject.path() == Some(&path)).unwrap()
    }

    fn decide(&self, target: Target, action: Action, volume: &str) -> Decision {
        let request = Request::new(target, action);
        let item = self.item(&request, volume);
        match objection(&item, &request, &self.snapshot, self).unwrap_or(item.step) {
            Step::Label(_) => Labels,
            Step::Leave(_) | Step::ReadTop(..) => Leaves,
            Step::Fail(Problem::Conflict(conflict)) => Clashes(conflict.kind),
            Step::Fail(problem) => panic!("{problem:?}"),
        }
    }
}

impl Disk for World {
    fn examine(&self, path: &Path) -> Result<Option<Label>, Unknown> {
        Ok(self.labels.get(&self.snapshot.mounts.locate(path).ok_or(Unknown)?).cloned())
    }

    fn mounted_from(&self, _: &Container, _: &Path) -> Option<Location> {
        None
    }

    fn holds_no_file(&self, _: &Path) -> bool {
        false
    }

    fn has_moved(&self, _: &Path, _: SystemTime) -> bool {
        false
    }

    fn begins_with(&self, _: &Path, label: &Label, _: &MountTable) -> bool {
        self.begun.as_ref() == Some(label)
    }
}

fn id(uid: &str) -> PodId {
    PodId { name: Some(format!("ns/{uid}")), uid: uid.into() }
}

fn container(Made(uid, traits): Made, age: u64, root: &Root) -> Arc<Container> {
    let has = |wanted| traits.contains(&wanted);
    let (role, owner) = match () {
        () if has(Trait::Standalone) => (Role::Standalone, "a"),
        () if has(Trait::Sandbox) => (Role::Sandbox, uid),
        () => (Role::Member, uid),
    };
    let level =
        if has(Trait::Second) { "s0:c9" } else { PODS.iter().find(|p| p.0 == uid).unwrap().1 };
    let domain = if has(Trait::SuperPrivileged) { "spc_t" } else { "container_t" };
    let process = format!("u:system_r:{domain}:{level}").parse().ok();
    let mount = file(&format!("container_file_t:{level}"));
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
                relabelling: was_asked_to_relabel.map(|asked| {
                    let is_declined = source != CONFIG && has(Trait::Declined);
                    if asked && !is_declined { Relabelling::Wanted } else { Relabelling::NotWanted }
                }),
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
        labels: Given::new(
            role,
            process.filter(|_| !has(Trait::Privileged)),
            Some(&mount.to_string()),
        ),
        binds: binds.collect(),
        was_asked_to_relabel,
        life: life.unwrap_or(Life::Running),
    })
}

const A: Made = Made("a", &[]);
const B: Made = Made("b", &[]);
