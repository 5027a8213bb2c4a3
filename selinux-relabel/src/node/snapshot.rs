//! What is known of the node at one moment. No method here reads a file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::holdings::Holdings;
use super::{Container, ContextOption, Life, PodInfo};
use crate::kubelet::{Root, Volume};
use crate::tree::protected::ProtectedPaths;
use crate::{Error, ErrorKind, MountTable, Policy};

/// Whether a CSI volume outlives its pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    Persistent,
    Inline,
}

/// The node at one moment.
///
/// A clone shares its pods with the original.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub mounts: Arc<MountTable>,
    pub kubelet: Root,
    pub policy: Policy,
    /// The directories whose children are persistent volumes, with symlinks resolved.
    pub host_volumes: Vec<PathBuf>,
    /// Why bundles were passed over.
    pub unreadable: Vec<Error>,
    /// Whether any bundle is a sandbox's. If none is, we are probably looking in the wrong place.
    pub(crate) sees_sandboxes: bool,
    /// The image and container directories of engines in unusual roots, which must not be labelled.
    pub(crate) engine_state: Vec<PathBuf>,
    /// The lifecycle of each CSI volume, by its path, where known. It is read only if the starting
    /// container [asks to label ahead](Container::asks_to_label_ahead).
    pub(crate) lifecycles: BTreeMap<PathBuf, Lifecycle>,
    /// The pods by uid. A hook's snapshot has only the pods that may matter to its volumes.
    pods: BTreeMap<String, Arc<PodInfo>>,
    /// The standalone containers that run.
    pub(super) standalones: Vec<Arc<Container>>,
    /// Made when it is first needed after a change.
    holdings: OnceLock<Arc<Holdings>>,
}

impl Snapshot {
    /// A node without containers.
    pub(crate) fn new(mounts: Arc<MountTable>, kubelet: Root, policy: Policy) -> Self {
        Self {
            mounts,
            engine_state: Vec::new(),
            kubelet,
            policy,
            host_volumes: Vec::new(),
            unreadable: Vec::new(),
            sees_sandboxes: false,
            lifecycles: BTreeMap::new(),
            pods: BTreeMap::new(),
            standalones: Vec::new(),
            holdings: OnceLock::new(),
        }
    }

    pub(crate) fn put_pod(&mut self, pod: PodInfo) {
        self.holdings.take();
        self.pods.insert(pod.id.uid.clone(), Arc::new(pod));
    }

    pub fn put_standalones(&mut self, standalones: Vec<Arc<Container>>) {
        let key = |container: &Arc<Container>| (container.bundle.clone(), container.created);
        if !standalones.iter().map(key).eq(self.standalones.iter().map(key)) {
            self.holdings.take();
            self.standalones = standalones;
        }
    }

    pub fn remove_pod(&mut self, uid: &str) {
        self.holdings.take();
        self.pods.remove(uid);
    }

    /// Returns the table that is replaced.
    pub(crate) fn put_mounts(&mut self, mounts: MountTable) -> Arc<MountTable> {
        self.holdings.take();
        std::mem::replace(&mut self.mounts, Arc::new(mounts))
    }

    pub fn pod(&self, uid: &str) -> Option<&PodInfo> {
        self.pods.get(uid).map(Arc::as_ref)
    }

    /// Every pod that has a bundle, by uid.
    pub fn pods(&self) -> impl Iterator<Item = &PodInfo> {
        self.pods.values().map(Arc::as_ref)
    }

    /// The pods that kubelet has a directory for, by name.
    pub fn kubelets_pods(&self) -> Vec<&PodInfo> {
        let mut pods: Vec<_> = self.pods().filter(|pod| pod.has_directory()).collect();
        pods.sort_by_key(|pod| &pod.id);
        pods
    }

    pub(crate) fn holdings(&self) -> &Holdings {
        self.holdings.get_or_init(|| Arc::new(Holdings::of(self)))
    }

    /// Whether the pod has run to its end. CRI-O keeps the bundles of such a pod, so the sign is
    /// that nothing in it runs and kubelet has removed its volumes.
    pub fn has_ended(&self, pod: &PodInfo) -> bool {
        let has_volumes = if pod.has_directory() {
            pod.volumes().iter().any(|volume| !volume.kind().is_pod_file())
        } else {
            let in_its_directory = |source: &Path| source.iter().any(|n| *n == *pod.id.uid);
            (pod.other_sources())
                .any(|(source, _)| in_its_directory(source) && self.mounts.is_mount_point(source))
        };
        let may_run = |sandbox: &Arc<Container>| sandbox.life != Life::Vanished;
        !has_volumes
            && !pod.sandbox.as_ref().map_or(pod.has_directory(), may_run)
            && pod.containers.iter().all(|container| container.life != Life::Running)
    }

    /// The option that the mount of `volume` should have, and lacks. A hook's snapshot knows of
    /// none.
    pub fn dropped_context<'a>(
        &self,
        pod: &'a PodInfo,
        volume: &Volume,
    ) -> Option<&'a ContextOption> {
        let option = pod.context_options.get(volume.part_of().unwrap_or(volume.path()))?;
        let found = self.mounts.fixed_label(volume.path());
        let is_kept = found.is_some_and(|found| found.is_equivalent(&option.label));
        (volume.is_visible() && !is_kept).then_some(option)
    }

    /// Whether the children of `path` are persistent volumes. It is no volume itself.
    pub fn holds_volumes(&self, path: &Path) -> bool {
        self.host_volumes.iter().any(|directory| directory == path)
    }

    /// Fails if one of the directories of volumes is no place for a container's label.
    pub fn refuse_protected_host_volumes(&self) -> Result<(), Error> {
        self.host_volumes.iter().try_for_each(|directory| {
            if self.kubelet.contains(directory) {
                let message = format!("{directory:?} is kubelet's own");
                return Err(Error::about(directory, ErrorKind::Protected, message));
            }
            ProtectedPaths::of_host(self.kubelet.path(), &self.engine_state, &self.mounts)
                .refuse(directory, self.mounts.locate(directory).as_ref())
        })
    }

    /// Whether the engine has recorded kubelet's requests, and none of them asks for a relabel.
    pub fn kubelet_asks_for_no_relabel(&self) -> bool {
        let pods = self.pods().filter(|pod| pod.has_directory());
        let answers = pods.flat_map(|pod| &pod.containers).filter_map(|c| c.was_asked_to_relabel);
        answers.max() == Some(false)
    }
}
