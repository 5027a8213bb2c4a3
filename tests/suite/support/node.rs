//! The captured CRI-O node, rebuilt with its mounts, wrong labels and bundles.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::command::with_input;
use super::{Ran, Snapshot, assert_all, at, entries, file, mounts, set_label, snapshot, written};

pub const PODS: &str = "/var/lib/kubelet/pods";
pub const PV: &str = "/mnt/pv-data";
/// Everything that a run on the node could wrongly write to.
pub const EVERYTHING: [&str; 3] = ["/var/lib", "/mnt", "/srv"];
pub const CRIO_BUNDLES: &str = "/run/containers/storage/overlay-containers";
pub const CONTAINERD_BUNDLES: &str = "/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io";

pub struct Node {
    specs: BTreeMap<String, Value>,
}

fn rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    table.lines().map(|line| line.split('\t').collect())
}

fn is_of(bundle: &str, pod: &str) -> bool {
    bundle.split('.').next() == Some(pod)
}

impl Node {
    pub fn replay() -> Self {
        let mounts: Vec<_> = rows(include_str!("../../fixtures/mounts.tsv")).collect();
        let (own, bound): (Vec<_>, Vec<_>) = mounts.iter().partition(|mount| mount[0] == "tmpfs");
        for mount in own {
            mounts::tmpfs(mount[1]);
        }
        for row in rows(include_str!("../../fixtures/tree.tsv")) {
            match row[0] {
                "d" => fs::create_dir_all(row[2]).unwrap(),
                "l" => symlink(row[3], row[2]).unwrap(),
                _ => file(row[2]),
            }
            set_label(row[2], row[1]);
        }
        for mount in bound {
            mounts::bind(mount[0], mount[1]);
        }

        let node = Self {
            specs: serde_json::from_str(include_str!("../../fixtures/bundles.json")).unwrap(),
        };
        for (name, spec) in &node.specs {
            write_bundle(node.bundle(name), spec);
        }
        node
    }

    /// `name` is `POD.CONTAINER`.
    pub fn spec(&self, name: &str) -> Value {
        self.specs[name].clone()
    }

    pub fn bundle(&self, name: &str) -> PathBuf {
        let id =
            self.specs[name]["annotations"]["io.kubernetes.cri-o.ContainerID"].as_str().unwrap();
        Path::new(CRIO_BUNDLES).join(id).join("userdata")
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut spec = self.spec(name);
        change(&mut spec);
        write_bundle(self.bundle(name), &spec);
    }

    pub fn uid(&self, pod: &str) -> &str {
        self.specs[&format!("{pod}.sandbox")]["annotations"]["io.kubernetes.pod.uid"]
            .as_str()
            .unwrap()
    }

    pub fn directory(&self, pod: &str) -> PathBuf {
        Path::new(PODS).join(self.uid(pod))
    }

    /// `volume` is `PLUGIN/NAME`, such as `configmap/cfg`.
    pub fn volume(&self, pod: &str, volume: &str) -> PathBuf {
        self.directory(pod).join(format!("volumes/kubernetes.io~{volume}"))
    }

    /// The sources of the container's mounts at these destinations.
    pub fn sources(&self, name: &str, destinations: &str) -> Vec<PathBuf> {
        let mounts = self.specs[name]["mounts"].as_array().unwrap();
        let source = |destination: &str| {
            let mount =
                mounts.iter().find(|m| m["destination"].as_str().unwrap().ends_with(destination));
            mount.unwrap()["source"].as_str().unwrap().into()
        };
        destinations.split_whitespace().map(source).collect()
    }

    /// Leaves only the bundles of these pods.
    pub fn keep_only(&self, pods: &[&str]) {
        let others = self.specs.keys().filter(|name| !pods.iter().any(|pod| is_of(name, pod)));
        others.for_each(|name| self.remove_bundle(name));
    }

    pub fn remove_bundle(&self, name: &str) {
        fs::remove_dir_all(self.bundle(name).parent().unwrap()).unwrap();
    }

    /// Puts back the bundles of a pod.
    pub fn bring_back(&self, pod: &str) {
        for (name, spec) in self.specs.iter().filter(|(name, _)| is_of(name, pod)) {
            write_bundle(self.bundle(name), spec);
        }
    }

    pub fn hook(&self, name: &str, flags: &str) -> Ran {
        hook(self.bundle(name), flags)
    }
}

pub fn state(bundle: impl AsRef<Path>) -> String {
    json!({ "ociVersion": "1.0", "id": "1", "status": "created", "bundle": bundle.as_ref() })
        .to_string()
}

pub fn hook(bundle: impl AsRef<Path>, flags: &str) -> Ran {
    with_input(&format!("hook {flags}"), state(bundle))
}

pub fn write_bundle(bundle: impl AsRef<Path>, spec: &Value) {
    fs::create_dir_all(&bundle).unwrap();
    fs::write(bundle.as_ref().join("config.json"), spec.to_string()).unwrap();
}

pub fn add_mount(spec: &mut Value, source: impl AsRef<Path>) {
    let mount = json!({ "destination": "/added", "source": source.as_ref() });
    spec["mounts"].as_array_mut().unwrap().push(mount);
}

pub fn set_level(spec: &mut Value, level: &str) {
    spec["linux"]["mountLabel"] = at(level).into();
    spec["process"]["selinuxLabel"] = format!("system_u:system_r:container_t:{level}").into();
}

/// Runs `action`, and asserts that it gave `tops` this level and wrote to nothing else on the node.
#[track_caller]
pub fn labels_only<T>(tops: &[PathBuf], level: &str, action: impl FnOnce() -> T) -> T {
    let before: Snapshot = snapshot(&EVERYTHING);
    let result = action();
    for top in tops {
        assert_all(top, &at(level));
    }
    let inode = |path: &PathBuf| path.symlink_metadata().map(|m| (m.dev(), m.ino())).unwrap();
    let meant: BTreeSet<_> = tops.iter().flat_map(entries).map(|path| inode(&path)).collect();
    let mut strays = written(&before, &snapshot(&EVERYTHING));
    // A recorded run makes its directory there.
    strays.retain(|path| {
        path != Path::new("/var/lib") && !path.starts_with("/var/lib/selinux-relabel")
    });
    strays.retain(|path| !meant.contains(&inode(path)));
    assert_eq!(strays, BTreeSet::new());
    result
}
