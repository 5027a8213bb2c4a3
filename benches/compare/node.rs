//! A made-up CRI-O node with real mounts, and bundles as large as real ones.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use rustix::fs::{XattrFlags, lsetxattr};
use serde_json::{Map, Value, json};
use walkdir::WalkDir;

use crate::shapes;
use crate::storage::ATTRIBUTE;

const KUBELET: &str = "/var/lib/kubelet";
const ENGINE: &str = "/run/containers";
/// Beside its sandbox's.
const FULL_PODS_BUNDLES: usize = 9;
const NONE: Option<&str> = None;
pub const WRONG: &str = "system_u:object_r:var_lib_t:s0";

/// Everything that is mounted or made through it is gone when it is dropped.
pub struct Node {
    /// The sources that the pods mount, each with the label that it should get.
    volumes: Vec<(PathBuf, String)>,
}

pub fn tmpfs(point: impl AsRef<Path>) -> PathBuf {
    fs::create_dir_all(&point).unwrap();
    mount(Some("tmpfs"), point.as_ref(), Some("tmpfs"), MsFlags::empty(), Some("nr_inodes=0"))
        .unwrap();
    point.as_ref().into()
}

pub fn bind(source: &Path, point: PathBuf) -> PathBuf {
    fs::create_dir_all(&point).unwrap();
    mount(Some(source), &point, NONE, MsFlags::MS_BIND, NONE).unwrap();
    point
}

pub fn level(pod: usize) -> String {
    format!("s0:c{},c{}", pod % 500, 500 + pod / 500)
}

pub fn directory(pod: usize) -> PathBuf {
    format!("{KUBELET}/pods/{pod:08x}-0000-4000-8000-000000000000").into()
}

/// A CSI driver's staged filesystem.
pub fn staged(name: usize) -> PathBuf {
    tmpfs(staging_point(name))
}

fn staging_point(name: usize) -> PathBuf {
    format!("{KUBELET}/plugins/kubernetes.io/csi/driver/{name}/globalmount").into()
}

/// Binds `staged` into the pod as its CSI volume.
pub fn publish(staged: &Path, pod: usize) -> PathBuf {
    bind(staged, directory(pod).join("volumes/kubernetes.io~csi/pv/mount"))
}

impl Node {
    pub fn empty() -> Self {
        for directory in [KUBELET, ENGINE] {
            tmpfs(directory);
        }
        Self { volumes: Vec::new() }
    }

    /// Ten bundles: a sandbox, and three attempts of three containers. Six mounts: a token, two
    /// secrets, a subPath of a configMap, and a CSI volume, which is staged and bound.
    ///
    /// Returns the file with the hook's input for its last container.
    pub fn add_full_pod(&mut self, pod: usize) -> PathBuf {
        let volume = |name| directory(pod).join(format!("volumes/kubernetes.io~{name}"));
        let mut sources =
            Vec::from(["projected/token", "secret/a", "secret/b"].map(volume).map(tmpfs));
        sources.extend([volume("configmap/config"), volume("empty-dir/scratch")]);
        for source in &sources {
            shapes::flat(&source.join("data"), 3);
        }
        let sub_path = directory(pod).join("volume-subpaths/config/c0/0");
        sources.extend([bind(&sources[3].join("data"), sub_path), publish(&staged(pod), pod)]);
        shapes::flat(&sources[6], 12);
        self.add_pod(pod, &level(pod), &sources, FULL_PODS_BUNDLES)
    }

    /// A sandbox, and so many bundles that mount `sources`, three for each container.
    pub fn add_pod(
        &mut self,
        pod: usize,
        level: &str,
        sources: &[PathBuf],
        bundles: usize,
    ) -> PathBuf {
        let label = format!("system_u:object_r:container_file_t:{level}");
        let mut state = write_bundle(pod, 0, "POD", level, &[]);
        for number in 0..bundles {
            let name = format!("c{}", number / 3);
            let log = directory(pod).join(format!("containers/{name}/{number:08x}"));
            fs::create_dir_all(log.parent().unwrap()).unwrap();
            File::create(&log).unwrap();
            state = write_bundle(pod, number + 1, &name, level, &[sources, &[log]].concat());
        }
        self.volumes.extend(sources.iter().map(|source| (source.clone(), label.clone())));
        state
    }

    /// Takes away all that [`add_full_pod`](Self::add_full_pod) made.
    pub fn remove_pod(&mut self, pod: usize) {
        for number in 0..=FULL_PODS_BUNDLES {
            fs::remove_dir_all(bundle(pod, number).parent().unwrap()).unwrap();
        }
        let own = self.volumes.extract_if(.., |(path, _)| path.starts_with(directory(pod)));
        for point in own.map(|(path, _)| path).chain([staging_point(pod)]) {
            // Two of its volumes are no mounts.
            _ = umount2(&point, MntFlags::MNT_DETACH);
        }
        fs::remove_dir_all(directory(pod)).unwrap();
    }

    pub fn has_labelled_tops(&self) -> bool {
        let has = |top, label: &String| {
            xattr::get(top, ATTRIBUTE.to_str().unwrap())
                .is_ok_and(|found| found.is_some_and(|found| found.starts_with(label.as_bytes())))
        };
        self.volumes.iter().all(|(top, label)| has(top, label))
    }

    pub fn spoil_labels(&self) {
        for (path, _) in self.entries(usize::MAX) {
            lsetxattr(&path, ATTRIBUTE, WRONG.as_bytes(), XattrFlags::empty()).unwrap();
        }
    }

    /// Asserts that the first so many volumes have their pod's label throughout.
    pub fn verify(&self, volumes: usize) {
        for (path, label) in self.entries(volumes) {
            assert_eq!(crate::storage::label_of(&path), label, "{path:?}");
        }
    }

    fn entries(&self, volumes: usize) -> impl Iterator<Item = (PathBuf, &str)> {
        self.volumes.iter().take(volumes).flat_map(|(top, label)| {
            WalkDir::new(top).into_iter().map(move |entry| (entry.unwrap().into_path(), &**label))
        })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        for directory in [KUBELET, ENGINE] {
            umount2(directory, MntFlags::MNT_DETACH).unwrap();
        }
    }
}

fn id(pod: usize, number: usize) -> String {
    format!("{pod:032x}{number:032x}")
}

fn bundle(pod: usize, number: usize) -> PathBuf {
    format!("{ENGINE}/storage/overlay-containers/{}/userdata", id(pod, number)).into()
}

fn write_bundle(
    pod: usize,
    number: usize,
    name: &str,
    level: &str,
    sources: &[PathBuf],
) -> PathBuf {
    let bundle = bundle(pod, number);
    let mut notes: Map<_, _> =
        (0..35).map(|n| (format!("padding/{n}"), "x".repeat(400).into())).collect();
    for (key, value) in [
        ("pod.uid", directory(pod).file_name().unwrap().to_str().unwrap().to_owned()),
        ("pod.namespace", "bench".into()),
        ("pod.name", format!("pod-{pod}")),
        ("container.name", name.into()),
        ("cri-o.SandboxID", id(pod, 0)),
        ("cri-o.Created", format!("2026-01-02T03:04:{number:02}Z")),
    ] {
        notes.insert(format!("io.kubernetes.{key}"), value.into());
    }
    let spec = json!({
        "annotations": notes,
        "mounts": sources.iter().map(|source| json!({ "source": source })).collect::<Value>(),
        "process": { "selinuxLabel": format!("system_u:system_r:container_t:{level}") },
        "linux": { "mountLabel": format!("system_u:object_r:container_file_t:{level}") },
    });
    fs::create_dir_all(&bundle).unwrap();
    fs::write(bundle.join("config.json"), spec.to_string()).unwrap();
    fs::write(bundle.join("pidfile"), std::process::id().to_string()).unwrap();
    fs::write(bundle.join("state"), json!({ "bundle": bundle }).to_string()).unwrap();
    bundle.join("state")
}
