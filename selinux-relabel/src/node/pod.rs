//! A pod in its current sandbox, and which of its containers use each of its volumes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Container, Engine, Life, PodId, Unconfined};
use crate::kubelet::{Volume, VolumeKind};
use crate::{Access, Error, Label, Relabelling};

/// What is in a pod's directory.
#[derive(Clone, Debug)]
pub enum Volumes {
    Listed(Vec<Volume>),
    /// The pod was deleted, or belongs to another kubelet root.
    NoDirectory(Error),
    Unreadable(Error),
}

/// A pod in its current sandbox, with its containers and volumes.
#[derive(Clone, Debug)]
pub struct PodInfo {
    pub id: PodId,
    /// Its sandbox, if that has a bundle.
    pub sandbox: Option<Arc<Container>>,
    /// The newest attempt of each container, oldest container first.
    pub containers: Vec<Arc<Container>>,
    pub directory: Volumes,
    /// What kubelet gave the drivers of its CSI volumes, by the volume's path.
    pub(super) context_options: HashMap<PathBuf, ContextOption>,
    /// The containers' uses, by the host path that they mount.
    uses: BTreeMap<PathBuf, Vec<Use>>,
    /// For each volume's path, the positions of its subPaths in the list of volumes.
    parts: HashMap<PathBuf, Vec<usize>>,
    /// Whether the pod has a container whose bundle is missing, so that its mounts are unknown.
    pub(crate) lacks_a_bundle: bool,
}

/// A `context=` mount option that kubelet gave a CSI driver for one volume.
///
/// Kubelet never looks at the mount. It asks the engine for no relabel in any case, so if the
/// driver drops the option, nobody labels the volume.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ContextOption {
    /// The driver's name, not escaped.
    pub driver: String,
    /// The label that all files were to have.
    pub label: Label,
}

/// One container's use of one *source*, a path of the host that it mounts.
#[derive(Clone, Debug)]
pub struct Use {
    pub container: Arc<Container>,
    pub needs: Access,
    /// Whether kubelet wants the source relabelled for it.
    pub relabelling: Relabelling,
    /// The paths at which the source is mounted inside the container.
    pub destinations: Vec<PathBuf>,
}

impl PodInfo {
    pub(crate) fn new(
        id: PodId,
        sandbox: Option<Arc<Container>>,
        containers: Vec<Arc<Container>>,
        directory: Volumes,
    ) -> Self {
        let volumes = if let Volumes::Listed(volumes) = &directory { &volumes[..] } else { &[] };
        let mut parts: HashMap<_, Vec<_>> = HashMap::new();
        for (position, volume) in volumes.iter().enumerate() {
            if let Some(whole) = volume.part_of() {
                parts.entry(whole.to_owned()).or_default().push(position);
            }
        }
        // containerd deletes a bundle when its container exits, but the termination log stays.
        let names: HashSet<&OsStr> = containers.iter().map(|c| c.name.as_ref()).collect();
        let has_no_bundle =
            |log: &Volume| log.kind() == VolumeKind::TerminationLog && !names.contains(log.name());
        let lacks_a_bundle = containers.is_empty()
            || (sandbox.as_ref().is_some_and(|sandbox| sandbox.engine == Engine::Containerd)
                && volumes.iter().any(has_no_bundle));
        let uses = Use::by_source(&containers, volumes);
        let context_options = HashMap::new();
        Self { id, sandbox, containers, directory, context_options, uses, parts, lacks_a_bundle }
    }

    /// Empty if the directory could not be listed.
    pub fn volumes(&self) -> &[Volume] {
        if let Volumes::Listed(volumes) = &self.directory { volumes } else { &[] }
    }

    pub fn has_directory(&self) -> bool {
        !matches!(self.directory, Volumes::NoDirectory(_))
    }

    /// Its containers, and then its sandbox.
    pub fn bundles(&self) -> impl Iterator<Item = &Arc<Container>> {
        self.containers.iter().chain(&self.sandbox)
    }

    /// The gravest reason why one of its containers that have not finished is unconfined.
    pub fn unconfined(&self) -> Option<Unconfined> {
        let containers = self.containers.iter().filter(|it| it.life != Life::Finished);
        containers.filter_map(|container| container.unconfined()).min()
    }

    pub(crate) fn sub_paths(&self, volume: &Volume) -> impl Iterator<Item = &Volume> {
        self.parts.get(volume.path()).into_iter().flatten().map(|&at| &self.volumes()[at])
    }

    /// The containers that have `source` among their mounts.
    pub(crate) fn mounting(&self, source: &Path) -> &[Use] {
        self.uses.get(source).map_or(&[], Vec::as_slice)
    }

    /// The sources that the pod's containers mount and that are not its volumes: mostly hostPaths.
    pub fn other_sources(&self) -> impl Iterator<Item = (&Path, &[Use])> {
        let own: HashSet<_> = self.volumes().iter().map(Volume::path).collect();
        let sources = self.uses.iter().map(|(source, uses)| (&**source, &**uses));
        sources.filter(move |(source, _)| !own.contains(source))
    }

    /// The uses by the containers whose label `volume` should have. If their labels differ, the
    /// containers that have ended give way to those that have not.
    pub fn users(&self, volume: &Volume) -> Vec<Use> {
        let mut users = self.mounting(volume.path()).to_vec();
        let is_over = |user: &Use| matches!(user.container.life, Life::Finished | Life::Vanished);
        let has_one_label = (users.windows(2))
            .all(|pair| pair[0].container.mount_label() == pair[1].container.mount_label());
        if !has_one_label && !users.iter().all(is_over) {
            users.retain(|user| !is_over(user));
        }
        if users.is_empty() { self.sandbox_as_user(volume).into_iter().collect() } else { users }
    }

    /// The uses by the containers that would be harmed if they lost access to `volume`.
    pub(crate) fn holders(&self, volume: &Volume) -> Vec<Use> {
        let mut holders = self.users(volume);
        holders.retain(|holder| holder.container.life != Life::Finished);
        if holders.iter().all(|holder| holder.container.confinement().is_none()) {
            holders.extend(self.sandbox_as_user(volume));
        }
        holders
    }

    /// The sandbox, in place of a container that may mount `volume` but has no bundle.
    fn sandbox_as_user(&self, volume: &Volume) -> Option<Use> {
        // The pod may mount only subPaths, and the rest may belong to pods on other nodes.
        let may_use_only_parts = volume.can_be_shared() && self.parts.contains_key(volume.path());
        let is_for_one_attempt = volume.kind() == VolumeKind::TerminationLog;
        let is_assumed = self.lacks_a_bundle && !may_use_only_parts && !is_for_one_attempt;
        if is_assumed { Some(Use::unseen(self.sandbox.as_ref()?, volume)) } else { None }
    }
}

impl Use {
    /// An assumed use, in which `container` stands for others of its pod whose mounts are unknown.
    pub(crate) fn unseen(container: &Arc<Container>, volume: &Volume) -> Self {
        Self {
            container: Arc::clone(container),
            needs: Access::Write,
            relabelling: volume.usual_relabelling(),
            destinations: Vec::new(),
        }
    }

    /// One use for each source and container that mounts it, in the order of `containers`.
    pub fn by_source(
        containers: &[Arc<Container>],
        volumes: &[Volume],
    ) -> BTreeMap<PathBuf, Vec<Self>> {
        let persistent = volumes.iter().filter(|volume| volume.kind().is_persistent());
        let persistent: HashMap<_, _> = persistent.map(|it| (it.path(), it.kind())).collect();
        let mut by_source: BTreeMap<_, Vec<Self>> = BTreeMap::new();
        for container in containers {
            // A kubelet that asks for no relabel at all has failed to detect SELinux, so what it
            // asked for a single mount means nothing.
            let is_kubelet_healthy = container.was_asked_to_relabel == Some(true);
            for bind in &container.binds {
                // Without kubelet's answer we must guess. Kubelet asks for no relabel of a
                // persistent volume whose source is read-only, and in a bundle that looks the same
                // as a volume that this container merely mounts read-only.
                let kind = persistent.get(&*bind.source);
                let is_declined = bind.is_read_only && kind.is_some();
                let guess = if is_declined { Relabelling::NotWanted } else { Relabelling::Wanted };
                // Kubelet takes a host's volume for a hostPath, and so never asks.
                let has_answered = is_kubelet_healthy && kind != Some(&VolumeKind::HostVolume);
                let relabelling =
                    if has_answered { bind.relabelling.unwrap_or(guess) } else { guess };
                let needs = if bind.is_read_only { Access::Read } else { Access::Write };

                let destinations = vec![bind.destination.clone()];
                let this =
                    Self { container: Arc::clone(container), needs, relabelling, destinations };
                let uses = by_source.entry(bind.source.clone()).or_default();
                match uses.last_mut().filter(|last| Arc::ptr_eq(&last.container, container)) {
                    Some(last) => last.include(this),
                    None => uses.push(this),
                }
            }
        }
        by_source
    }

    /// Makes this use stand for another one as well.
    pub(crate) fn include(&mut self, other: Self) {
        self.needs = self.needs.max(other.needs);
        self.relabelling = self.relabelling.min(other.relabelling);
        self.destinations.extend(other.destinations);
    }
}
