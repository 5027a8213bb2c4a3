//! The holders that a runtime names, and how they become the pods and containers that the
//! neighbour rule knows.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::kubelet::{Pod, Volume};
use crate::node::{Bind, Container, Freshness, Holders, PodId, PodInfo, Snapshot, Volumes};
use crate::{Access, Accessor, Error, Label, MountTable, Result};

/// One mount of a container that runs or is being started, and must not lose its files.
///
/// It holds a volume if it mounts that volume or a part of it, under whichever name, and can use
/// that now. It also holds a persistent volume that lies beneath its source and has a container's
/// type. A container that is not confined holds nothing, since no label can lock it out.
///
/// Do not name a hostPath that leads into another pod's own volume, such as its token, unless that
/// hostPath should be able to keep the other pod from starting.
///
/// ```
/// use selinux_relabel::{Accessor, Holder};
///
/// let web = Accessor::with_mount_label("system_u:object_r:container_file_t:s0:c1,c2".parse()?);
/// let holder = Holder::new("shop/web", web, "/mnt/uploads").read_only();
/// assert_eq!(holder.name(), "shop/web");
/// # Ok::<(), selinux_relabel::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Holder {
    name: String,
    accessor: Accessor,
    source: PathBuf,
    needs: Access,
}

impl Holder {
    /// A container that reads and writes the absolute path `source`. `name` is for messages.
    pub fn new(name: impl Into<String>, accessor: Accessor, source: impl Into<PathBuf>) -> Self {
        Self { name: name.into(), accessor, source: source.into(), needs: Access::Write }
    }

    /// The same for a read-only mount.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { needs: Access::Read, ..self }
    }

    /// The name that it was given, or for a presumed holder the uid of its pod.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it mounts.
    pub fn source(&self) -> &Path {
        &self.source
    }
}

/// The starting container, and the holders that `ask` gives for each volume.
pub(super) struct InMemory<F> {
    /// The node with the starting container alone.
    pub node: Arc<Snapshot>,
    pub own: PodInfo,
    /// It has the type of a container's files.
    pub file_label: Label,
    pub ask: F,
}

impl<F> InMemory<F> {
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
        Container::running(pod, position.to_string(), holder.accessor.clone(), own, vec![bind])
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
