//! The pods on this node, as the engines' bundles describe them. No API server is asked.

mod bundle;
mod engine;
mod pods_dir;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fmt, io};

use selinux_relabel::MountTable;

pub use self::bundle::{Container, NoPod, read_limited, unreadable};
pub use self::engine::Engine;
pub use self::pods_dir::PodsDir;
use crate::escape;
use crate::exit::Fatal;

/// Names this similar are offered for a pod that was not found.
const NEAR: f64 = 0.6;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodId {
    /// `namespace/name`, where an engine vouches for it.
    pub name: Option<String>,
    pub uid: String,
}

impl fmt::Display for PodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&escape::text(self.name.as_ref().unwrap_or(&self.uid)))
    }
}

/// A pod in its current sandbox. Every new sandbox gets new categories.
#[derive(Debug)]
pub struct NodePod {
    pub id: PodId,
    pub sandbox: Option<Container>,
    /// The newest attempt of each container, oldest container first.
    pub containers: Vec<Container>,
}

#[derive(Debug, Default)]
pub struct Node {
    /// Sorted by name. Kubelet has a directory for each.
    pub pods: Vec<NodePod>,
    /// Why bundles were passed over.
    pub unreadable: Vec<String>,
    /// Pods that have bundles but no directory: deleted ones, or all under a wrong kubelet root.
    pub without_directory: Vec<PodId>,
}

impl Node {
    /// Reads every bundle. `starting` is the container that a hook runs for.
    pub fn scan(
        pods_dir: &PodsDir,
        engine_roots: &[PathBuf],
        starting: Option<&Container>,
        mounts: &MountTable,
    ) -> Self {
        let mut node = Self::default();
        let mut by_uid: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let bundles = engine::bundles(engine_roots, starting, mounts, &mut node.unreadable);
        let read = bundles.iter().filter_map(|bundle| match Container::read(bundle, pods_dir) {
            Ok(container) => Some(container),
            // A bundle is a directory before it has its file, and for a moment after.
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => {
                node.unreadable.push(unreadable(bundle, &error));
                None
            }
        });
        for container in read.chain(starting.cloned()) {
            if let Ok(pod) = &container.pod {
                by_uid.entry(pod.uid.clone()).or_default().push(container);
            }
        }
        for pod in by_uid.into_values().filter_map(|bundles| NodePod::current(bundles, starting)) {
            if pods_dir.directory(&pod.id.uid).is_dir() {
                node.pods.push(pod);
            } else {
                node.without_directory.push(pod.id);
            }
        }
        node.pods.sort_by(|a, b| a.id.cmp(&b.id));
        node
    }

    /// The pod with this uid or `namespace/name`. Of namesakes, the newest.
    pub fn find(&self, wanted: &str) -> Result<&NodePod, Fatal> {
        let wanted = wanted.trim();
        let is_it = |id: &PodId| id.uid == wanted || id.name.as_deref() == Some(wanted);
        let found = self.pods.iter().filter(|pod| is_it(&pod.id));
        found.max_by_key(|pod| pod.bundles().map(|bundle| bundle.created).max()).ok_or_else(|| {
            let hint = if self.without_directory.iter().any(is_it) {
                "it has bundles but no directory; if it still exists, pass --kubelet-root".into()
            } else {
                self.why_empty().unwrap_or_else(|| self.near_matches(wanted))
            };
            Fatal::bad_input(format!("no pod {wanted:?} on this node: {hint}"))
        })
    }

    /// What to try if no pod was found at all.
    pub fn why_empty(&self) -> Option<String> {
        self.pods.is_empty().then(|| {
            match (self.unreadable.first(), self.without_directory.len()) {
                (Some(reason), _) => format!("{reason}; run as root"),
                (None, 0) => "there are no bundles of CRI-O or containerd; run on the pod's node, \
                          or pass --engine-root"
                    .into(),
                (None, _) => {
                    "no pod has a directory in the kubelet root; pass --kubelet-root".into()
                }
            }
        })
    }

    /// Whether the engine recorded what kubelet asked for, and it never was a relabel.
    pub fn kubelet_asks_for_no_relabel(&self) -> bool {
        let containers = || self.pods.iter().flat_map(|pod| &pod.containers);
        let mut answers = containers().filter_map(Container::was_asked_to_relabel).peekable();
        answers.peek().is_some() && answers.all(|was_asked| !was_asked)
    }

    fn near_matches(&self, wanted: &str) -> String {
        let bare = |name: &str| name.rsplit('/').next().unwrap_or_default().to_lowercase();
        let closeness = |id: &PodId| {
            let (name, sought) = (bare(id.name.as_deref().unwrap_or_default()), bare(wanted));
            let is_part =
                name.contains(&sought) || sought.starts_with(&name) || id.uid.starts_with(wanted);
            strsim::normalized_damerau_levenshtein(&name, &sought) + f64::from(u8::from(is_part))
        };
        let mut near: Vec<_> = self.pods.iter().map(|pod| (closeness(&pod.id), &pod.id)).collect();
        near.retain(|(closeness, _)| *closeness >= NEAR);
        near.sort_by(|a, b| b.0.total_cmp(&a.0));
        let names: Vec<_> = near.iter().take(5).map(|(_, id)| id.to_string()).collect();
        if names.is_empty() {
            return "give NAMESPACE/NAME or a uid; `relabel-helper check --all-pods` lists them"
                .into();
        }
        format!("near matches are {}", names.join(", "))
    }
}

impl NodePod {
    fn current(mut bundles: Vec<Container>, starting: Option<&Container>) -> Option<Self> {
        bundles.sort_by_key(|bundle| {
            (Some(&bundle.bundle) == starting.map(|s| &s.bundle), bundle.created)
        });
        let newest = bundles.last()?;
        let (id, sandbox_id) = (newest.pod.clone().ok()?, newest.sandbox_id.clone());
        let mut pod = Self { id, sandbox: None, containers: Vec::new() };
        for bundle in bundles.into_iter().filter(|bundle| bundle.sandbox_id == sandbox_id) {
            if bundle.is_sandbox {
                pod.sandbox = Some(bundle);
            } else {
                pod.containers.retain(|older| older.name != bundle.name);
                pod.containers.push(bundle);
            }
        }
        Some(pod)
    }

    pub fn bundles(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(&self.sandbox)
    }
}
