//! Holders from a runtime's memory.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::kubelet::{Pod, Volume};
use crate::node::{Bind, Container, Freshness, Holders, Labels, PodId, PodInfo, Snapshot, Volumes};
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

    /// The holder as a container of the pod whose directory it mounts from, or else of a pod of its
    /// own. `file_label` has the type of a container's files.
    fn to_container(&self, file_label: &Label, snapshot: &Snapshot) -> Container {
        let source = snapshot.mounts.resolve(&self.source);
        let uid = snapshot.kubelet.any_pod_path(&source).map(|found| found.uid().to_string_lossy());
        // No directory has a slash in its name, so the made-up uid is no real pod's.
        let pod = PodId::unnamed(uid.map_or_else(|| format!("/{}", self.name), Into::into));
        let at_its_level = || file_label.with_level(self.accessor.level().clone());
        let own = self.accessor.mount_label().cloned().unwrap_or_else(at_its_level);
        let is_read_only = self.needs == Access::Read;
        let bind = Bind { source, destination: PathBuf::new(), is_read_only, relabelling: None };
        Container::running(
            pod,
            self.name.clone(),
            Labels::of(self.accessor.clone(), own),
            vec![bind],
        )
    }
}

/// The node as a runtime describes it: the starting container, and the holders that `ask` gives.
pub(super) struct InMemory<F> {
    /// The node with the starting container alone.
    bare: Snapshot,
    own: PodInfo,
    file_label: Label,
    current: Arc<Snapshot>,
    ask: F,
}

impl<F> InMemory<F> {
    pub fn new(mut bare: Snapshot, own: PodInfo, file_label: Label, ask: F) -> Self {
        bare.put_pod(own.clone());
        Self { current: Arc::new(bare.clone()), bare, own, file_label, ask }
    }

    /// A pod's volumes, which tell its holders from those of a mere hostPath.
    fn volumes_of(&self, container: &Container) -> Vec<Volume> {
        let Snapshot { mounts, kubelet, .. } = &self.bare;
        let place = container.binds.first().and_then(|bind| kubelet.any_pod_path(&bind.source));
        let volumes =
            place.and_then(|place| Pod::open(place.directory()).ok()?.volumes(mounts).ok());
        volumes.unwrap_or_default()
    }
}

impl<F: FnMut(&Volume) -> Option<Vec<Holder>>> Holders for InMemory<F> {
    fn current(&self) -> Arc<Snapshot> {
        Arc::clone(&self.current)
    }

    fn refresh(&mut self, tree: &Path, freshness: Freshness) -> Result<()> {
        if freshness.needs_latest_containers {
            self.refresh_mounts()?;
        }
        let volume = self.own.volumes().iter().find(|volume| volume.path() == tree);
        let holders = volume
            .and_then(&mut self.ask)
            .ok_or_else(|| Error::io("learn who holds", tree, io::ErrorKind::Interrupted.into()))?;
        let mut by_uid: BTreeMap<_, Vec<_>> = BTreeMap::new();
        by_uid.insert(self.own.id.clone(), self.own.containers.clone());
        for container in holders.iter().map(|it| it.to_container(&self.file_label, &self.bare)) {
            if let Ok(pod) = container.pod.clone() {
                by_uid.entry(pod).or_default().push(Arc::new(container));
            }
        }
        let (mut snapshot, mounts) = (self.bare.clone(), &self.bare.mounts);
        let location = mounts.locate(tree);
        let overlaps = |container: &&Arc<Container>| {
            let held = container.binds.iter().filter_map(|bind| mounts.locate(&bind.source));
            held.into_iter().any(|held| location.as_ref().is_some_and(|tree| tree.overlaps(&held)))
        };
        for (id, containers) in by_uid {
            let volumes = if id == self.own.id {
                self.own.volumes().to_vec()
            } else {
                containers.iter().find(overlaps).map(|it| self.volumes_of(it)).unwrap_or_default()
            };
            snapshot.put_pod(PodInfo::new(id, None, containers, Volumes::Listed(volumes)));
        }
        self.current = Arc::new(snapshot);
        Ok(())
    }

    fn refresh_mounts(&mut self) -> Result<()> {
        if self.bare.mounts.is_outdated() {
            self.bare.put_mounts(MountTable::read()?);
            self.current = Arc::new(self.bare.clone());
        }
        Ok(())
    }
}
