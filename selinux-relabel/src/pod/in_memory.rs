//! Holders from a runtime's memory, as the pods and containers that the neighbour rule knows.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::kubelet::{Pod, Volume};
use crate::node::{Bind, Container, Freshness, Holders, Labels, PodId, PodInfo, Snapshot, Volumes};
use crate::{Access, Error, Holder, Label, MountTable, Result};

/// The starting container, and the holders that `ask` gives for each volume.
pub(super) struct InMemory<F> {
    /// The node with the starting container alone.
    node: Arc<Snapshot>,
    own: PodInfo,
    /// It has the type of a container's files.
    file_label: Label,
    ask: F,
}

impl<F> InMemory<F> {
    pub fn new(mut node: Snapshot, own: PodInfo, file_label: Label, ask: F) -> Self {
        node.put_pod(own.clone());
        Self { node: Arc::new(node), own, file_label, ask }
    }

    /// The pod that a holder of `source` is taken to be in, and that pod's directory if it matters
    /// to `volume`. No directory has a slash in its name, so a made-up uid is no real pod's.
    fn pod_of<'a>(&self, source: &'a Path, volume: &Volume) -> (PodId, Option<&'a Path>) {
        let both = self.node.mounts.locate(source).zip(self.node.mounts.locate(volume.path()));
        // Only the pod's own containers can hold what kubelet made for it, unless the runtime says
        // so.
        if !volume.can_be_shared() && both.as_ref().is_some_and(|(held, tree)| tree.contains(held))
        {
            return (self.own.id.clone(), None);
        }
        let Some(place) = self.node.kubelet.volume_path(source) else {
            return (PodId::unnamed("/"), None);
        };
        let overlaps = both.is_some_and(|(held, tree)| held.overlaps(&tree));
        (PodId::unnamed(place.uid().to_string_lossy()), overlaps.then_some(place.directory()))
    }

    /// The container is named after the holder's position, by which a result finds the holder
    /// again.
    fn container(
        &self,
        position: usize,
        holder: &Holder,
        source: PathBuf,
        pod: PodId,
    ) -> Container {
        let at_its_level = || self.file_label.with_level(holder.accessor.level().clone());
        let own = holder.accessor.mount_label().cloned().unwrap_or_else(at_its_level);
        let is_read_only = holder.needs == Access::Read;
        let bind = Bind { source, destination: PathBuf::new(), is_read_only, relabelling: None };
        Container::running(
            pod,
            position.to_string(),
            Labels::of(holder.accessor.clone(), own),
            vec![bind],
        )
    }
}

impl<F: FnMut(&Volume) -> Option<Vec<Holder>>> Holders for InMemory<F> {
    fn current(&self) -> Arc<Snapshot> {
        Arc::clone(&self.node)
    }

    fn refresh(&mut self, tree: &Path, freshness: Freshness) -> Result<Arc<Snapshot>> {
        if freshness.needs_latest_containers {
            self.refresh_mounts()?;
        }
        let volume = self.own.volumes().iter().find(|volume| volume.path() == tree);
        let (volume, holders) = (volume.zip(volume.and_then(&mut self.ask)))
            .ok_or_else(|| Error::io("learn who holds", tree, io::ErrorKind::Interrupted.into()))?;
        let own = (self.own.containers.clone(), self.own.volumes().to_vec());
        let mut pods = BTreeMap::from([(self.own.id.clone(), own)]);
        for (position, holder) in holders.iter().enumerate() {
            let source = self.node.mounts.resolve(holder.source());
            let (id, directory) = self.pod_of(&source, volume);
            let (containers, volumes) = pods.entry(id.clone()).or_default();
            // A pod's list of volumes tells them from its hostPaths.
            if let (Some(directory), []) = (directory, &volumes[..]) {
                *volumes = Pod::open(directory)
                    .and_then(|pod| pod.volumes(&self.node.mounts))
                    .unwrap_or_default();
            }
            containers.push(Arc::new(self.container(position, holder, source, id)));
        }
        let mut node = Snapshot::clone(&self.node);
        for (id, (containers, volumes)) in pods {
            node.put_pod(PodInfo::new(id, None, containers, Volumes::Listed(volumes)));
        }
        Ok(Arc::new(node))
    }

    fn refresh_mounts(&mut self) -> Result<()> {
        if self.node.mounts.is_outdated() {
            Arc::make_mut(&mut self.node).put_mounts(MountTable::read()?);
        }
        Ok(())
    }
}
