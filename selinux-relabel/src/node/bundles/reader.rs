//! Makes a snapshot of the node, and brings it up to date by reading only what has changed.
//!
//! A pod is built anew when it has gained or lost a bundle or its mounts have
//! changed. Most commands read every pod. A hook holds up a container, so it starts with that
//! container's bundle alone, and reads other pods only if they may mount a tree that it examines.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::bundle::Bundle;
use super::catalogue::{BundleOwner, Catalogue, Changes, Keep};
use super::engine::{self, unreadable};
use super::{csi, index, life};
use crate::kubelet::{self, Root};
use crate::node::{
    Container, Disk, Engine, Freshness, Holders, Life, PodId, PodInfo, RealDisk, Role, Snapshot,
    Volumes,
};
use crate::{Location, MountTable, Policy, Result};

const SNAPSHOT_LASTS: Duration = Duration::from_secs(1);
/// Podman can start a container without changing its store's directory or our mount table. So even
/// on a quiet node, whether each standalone container is running is checked again after this long.
const STANDALONES_LAST: Duration = Duration::from_secs(1);

/// Where to look, beyond the engines' usual places.
#[derive(Clone, Debug, Default)]
pub struct Places {
    /// Kubelet's `--root-dir`.
    pub kubelet_root: PathBuf,
    /// The state directories of engines that are not in their usual place.
    pub engine_roots: Vec<PathBuf>,
    /// The directories whose children are persistent volumes.
    pub host_volumes: Vec<PathBuf>,
}

impl Places {
    /// These places, plus the engine root that `container`'s bundle is in.
    #[must_use]
    pub fn with_root_of(&self, container: &Container) -> Self {
        let own = engine::unusual_root(container.engine, &container.bundle).map(PathBuf::from);
        let mut places = self.clone();
        places.engine_roots.extend(own.filter(|own| !self.engine_roots.contains(own)));
        places
    }
}

/// Reads a [`Snapshot`] from the engines' bundles, and keeps it up to date.
#[derive(Clone, Debug)]
pub struct Reader {
    snapshot: Arc<Snapshot>,
    engine_roots: Vec<PathBuf>,
    /// The container that a hook runs for. A hook reads only the pods that matter to it.
    starting: Option<Arc<Container>>,
    /// `None` until someone asks for the bundles.
    catalogue: Option<Catalogue>,
    /// Finding them starts a process for each account, so it waits until the bundles are read.
    wants_rootless_stores: bool,
    /// The pods whose bundles a hook has looked for, whether or not it found any.
    sought: BTreeSet<Box<str>>,
    /// The pods whose mounts have changed since their volumes were listed.
    remounted: BTreeSet<Box<str>>,
    standalones: Vec<Arc<Bundle>>,
    standalones_seen_at: Option<Instant>,
    remembers: bool,
    /// Taken at the end of a refresh, since a slow one would otherwise be out of date at once.
    refreshed_at: Option<Instant>,
}

impl Reader {
    /// Reads the mount table, and no bundle yet.
    pub fn new(places: &Places) -> Result<Self> {
        Self::with_root(Root::new(&places.kubelet_root), places.clone())
    }

    /// Like [`new`](Self::new), for a long-lived reader. Its pods remember exited containers even
    /// after containerd has deleted their bundles.
    pub fn for_watch(places: &Places) -> Result<Self> {
        Ok(Self { remembers: true, ..Self::new(places)? })
    }

    /// Reads one bundle and its pod's directory, which is all that most hooks need.
    pub fn for_hook(places: &Places, bundle: &Path) -> Result<(Self, Arc<Container>)> {
        let kubelet = Root::new(&places.kubelet_root);
        let read = Bundle::read(bundle, &kubelet).map_err(|e| unreadable(bundle, e))?;
        let container = read.container_with(Life::Running);
        let mut reader = Self::with_root(kubelet, places.with_root_of(&container))?;
        reader.starting = Some(Arc::clone(&container));
        if let Ok(id) = &container.pod {
            reader.put_pod(&id.uid, Vec::new());
            if container.asks_to_label_ahead() {
                reader.read_lifecycles(&id.uid);
            }
        }
        Ok((reader, container))
    }

    fn read_lifecycles(&mut self, uid: &str) {
        let Snapshot { mounts, kubelet, .. } = &*self.snapshot;
        let volumes = self.snapshot.pod(uid).map_or(&[][..], PodInfo::volumes);
        self.snapshot_mut().lifecycles = csi::among(volumes)
            .filter_map(|v| Some((v.path().into(), csi::lifecycle(v, kubelet, mounts)?)))
            .collect();
    }

    fn with_root(kubelet: Root, places: Places) -> Result<Self> {
        let Places { engine_roots, host_volumes, .. } = places;
        let mut snapshot = Snapshot::new(MountTable::read()?.into(), kubelet, Policy::loaded());
        snapshot.engine_state = engine::state_in(&engine_roots);
        snapshot.host_volumes = host_volumes.iter().map(|it| snapshot.mounts.resolve(it)).collect();
        Ok(Self {
            snapshot: snapshot.into(),
            engine_roots,
            starting: None,
            catalogue: None,
            wants_rootless_stores: false,
            sought: BTreeSet::new(),
            remounted: BTreeSet::new(),
            standalones: Vec::new(),
            standalones_seen_at: None,
            remembers: false,
            refreshed_at: None,
        })
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    fn snapshot_mut(&mut self) -> &mut Snapshot {
        Arc::make_mut(&mut self.snapshot)
    }

    /// Also looks for rootless Podman's containers, from the next read on.
    ///
    /// Any account can fake such a container, so they may count as neighbours only of a path that
    /// an operator names.
    pub fn include_rootless_containers(&mut self) {
        self.wants_rootless_stores = true;
    }

    /// The containers that belong to no pod, including those that have stopped.
    pub fn standalones(&self) -> impl Iterator<Item = &Container> {
        self.standalones.iter().map(|bundle| &bundle.container)
    }

    /// Brings everything up to date, and returns the uids of the pods whose bundles or mounts have
    /// changed.
    pub fn read_everything(&mut self) -> Result<BTreeSet<Box<str>>> {
        self.read(None, None)
    }

    /// Rereads what can change without a change to any bundle or mount: whether these pods'
    /// containers run, what is in the pods' directories, and the policy's booleans.
    pub fn read_again(&mut self, uids: &BTreeSet<Box<str>>) {
        let mut catalogue = self.catalogue.take().unwrap_or_default();
        self.read_pods(uids, &mut catalogue);
        self.catalogue = Some(catalogue);
        self.snapshot_mut().policy = Policy::loaded();
    }

    /// Whether a container may have started on `path` without a new bundle, as when Podman restarts
    /// one, or when we cannot see all bundles.
    fn may_miss_a_container(&self, path: &Path, catalogue: &Catalogue) -> bool {
        let mounts = &self.snapshot.mounts;
        let Some(tree) = mounts.locate(path) else { return true };
        let reaches_the_tree = self.reaches(&tree);
        let running = &self.snapshot.standalones;
        let stopped =
            self.standalones().filter(|it| running.iter().all(|other| other.bundle != it.bundle));
        let mut binds = stopped.flat_map(|container| &container.binds);
        !self.snapshot.sees_sandboxes
            || catalogue.unreadable().next().is_some()
            || binds.any(|bind| reaches_the_tree(&mounts.resolve(&bind.source)))
    }

    /// Tells for a source whether a container that mounts it has any of `tree`: directly, or
    /// through a mount point beneath the source that is not kubelet's.
    fn reaches(&self, tree: &Location) -> impl Fn(&Path) -> bool {
        let Snapshot { mounts, kubelet, .. } = &*self.snapshot;
        let points = LazyCell::new(|| -> Vec<_> {
            mounts.overlapping(tree).filter(|point| !kubelet.contains(point)).collect()
        });
        move |source| {
            points.iter().any(|point| point.starts_with(source))
                || mounts.locate(source).is_some_and(|location| location.overlaps(tree))
        }
    }

    /// With `only_around`, only the pods that may mount that tree are read. With
    /// `only_containers_of`, the mounts are read again only if a container may have started on that
    /// tree.
    fn read(
        &mut self,
        only_around: Option<&Path>,
        only_containers_of: Option<&Path>,
    ) -> Result<BTreeSet<Box<str>>> {
        let kubelet = self.snapshot.kubelet.clone();
        let keep = if only_around.is_some() { Keep::OnlyOwners } else { Keep::Everything };
        let (mut catalogue, changes) = match self.catalogue.take() {
            None if keep == Keep::OnlyOwners => {
                let catalogue = index::catalogue(&self.engine_roots, &kubelet);
                (catalogue, Changes { has_any: true, ..Changes::default() })
            }
            catalogue => {
                let mut catalogue = catalogue.unwrap_or_default();
                if mem::take(&mut self.wants_rootless_stores) {
                    catalogue.more_stores = engine::rootless_stores(&self.snapshot.mounts);
                }
                let changes = catalogue.refresh(&self.engine_roots, &kubelet, keep);
                (catalogue, changes)
            }
        };
        // The mounts are read after the bundles, so that they include those of every new container.
        let keeps_mounts = only_containers_of.is_some_and(|path| {
            !changes.has_any
                && self.snapshot.mounts.is_fresh()
                && (self.snapshot.mounts.is_current()
                    || !self.may_miss_a_container(path, &catalogue))
        });
        // The catalogue reports a change only once, so it is used even if reading the mounts fails.
        let mounts_read = if keeps_mounts { Ok(()) } else { self.refresh_mounts() };
        let mut to_read = mem::take(&mut self.remounted);
        to_read.extend(changes.pods);

        if let Some(path) = only_around {
            to_read.retain(|uid| self.sought.contains(uid));
            let unread = self.pods_around(path, &catalogue).into_iter();
            to_read.extend(unread.filter(|uid| !self.sought.contains(uid)));
            self.sought.extend(to_read.iter().cloned());
        }
        self.read_pods(&to_read, &mut catalogue);
        if changes.has_any {
            self.snapshot_mut().engine_state = engine::state_in(&self.engine_roots);
            self.standalones =
                catalogue.bundles(&kubelet, |owner| matches!(owner, BundleOwner::Standalone));
            self.snapshot_mut().sees_sandboxes = catalogue
                .owners()
                .any(|owner| matches!(owner, BundleOwner::Pod { is_sandbox: true, .. }));
        }
        if changes.has_any
            || self.standalones_seen_at.is_none_or(|at| at.elapsed() > STANDALONES_LAST)
        {
            self.read_standalones();
        }
        // It is written only if need be, since a write copies a snapshot that others hold.
        if catalogue.unreadable().next().is_some() || !self.snapshot.unreadable.is_empty() {
            self.snapshot_mut().unreadable = catalogue.unreadable().cloned().collect();
        }
        self.catalogue = Some(catalogue);
        mounts_read.map(|()| to_read)
    }

    fn read_standalones(&mut self) {
        let mounts = &self.snapshot.mounts;
        let running =
            self.standalones.iter().filter(|bundle| life::of(bundle, mounts) != Life::Finished);
        let running = running.map(|bundle| {
            let mut container = Container { life: Life::Running, ..bundle.container.clone() };
            // Kubelet's engines resolve a mount's source, but Podman leaves it as it was typed.
            for bind in &mut container.binds {
                bind.source = mounts.resolve(&bind.source);
            }
            Arc::new(container)
        });
        let running = running.collect();
        self.snapshot_mut().put_standalones(running);
        self.standalones_seen_at = Some(Instant::now());
    }

    /// The uids of the pods that matter to the tree at `path`: the starting container's own pod,
    /// the pods that have a mount of the tree, and those with a hostPath that overlaps it.
    fn pods_around(&self, path: &Path, catalogue: &Catalogue) -> BTreeSet<Box<str>> {
        let Snapshot { mounts, kubelet, .. } = &*self.snapshot;
        let own = self.starting.iter().flat_map(|container| &container.pod).map(|pod| &*pod.uid);
        let Some(tree) = &mounts.locate(path) else { return own.map(Box::from).collect() };
        let by_mount = (mounts.overlapping(tree))
            .filter_map(|point| kubelet.any_pod_path(point))
            .filter_map(|found| found.uid().to_str());
        let reaches_the_tree = self.reaches(tree);
        // The owner of a host's volume may be between two containers, and known only by its label.
        let label = self.starting.as_ref().and_then(|container| container.mount_label());
        let is_anothers = path.parent().is_some_and(|it| self.snapshot.holds_volumes(it))
            && RealDisk.label(path).zip(label).is_some_and(|(top, own)| top.level() != own.level());
        let by_source = catalogue.owners().filter_map(|owner| match owner {
            BundleOwner::Pod { uid, other_sources, .. }
                if is_anothers || other_sources.iter().any(|it| reaches_the_tree(it)) =>
            {
                Some(&**uid)
            }
            _ => None,
        });
        own.chain(by_mount).chain(by_source).map(Box::from).collect()
    }

    fn read_pods(&mut self, uids: &BTreeSet<Box<str>>, catalogue: &mut Catalogue) {
        if uids.is_empty() {
            return;
        }
        let is_wanted = |owner: &BundleOwner| matches!(owner, BundleOwner::Pod { uid, .. } if uids.contains(uid));
        let mut by_uid: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for bundle in catalogue.bundles(&self.snapshot.kubelet, is_wanted) {
            if let Ok(pod) = &bundle.container.pod {
                by_uid.entry(pod.uid.clone()).or_default().push(Arc::clone(&bundle));
            }
        }
        for uid in uids {
            self.put_pod(uid, by_uid.remove(&**uid).unwrap_or_default());
        }
    }

    /// Builds the pod from the bundles of its current sandbox only, since every new sandbox gets
    /// new categories.
    fn put_pod(&mut self, uid: &str, mut bundles: Vec<Arc<Bundle>>) {
        let starting =
            self.starting.as_ref().filter(|c| c.pod.as_ref().is_ok_and(|pod| pod.uid == uid));
        let member = starting.filter(|container| container.role != Role::Standalone);
        bundles.sort_by_key(|bundle| bundle.container.created);
        let newest = member.map(|c| &**c).or(bundles.last().map(|bundle| &bundle.container));
        // If a standalone container mounts a pod's volumes, that pod's directory is listed even if
        // the pod has no bundle.
        let Some(newest) = newest.or(starting.map(|container| &**container)) else {
            return self.snapshot_mut().remove_pod(uid);
        };
        let id = newest.pod.clone().unwrap_or(PodId::unnamed(uid));

        let mut names = BTreeSet::from_iter(member.map(|c| (c.is_sandbox(), &c.name)));
        let current =
            bundles.iter().rev().filter(|bundle| bundle.container.sandbox_id == newest.sandbox_id);
        let newest_attempts = current
            .filter(|bundle| names.insert((bundle.container.is_sandbox(), &bundle.container.name)))
            .map(|bundle| bundle.container_with(life::of(bundle, &self.snapshot.mounts)));
        let (mut sandboxes, mut containers): (Vec<_>, Vec<_>) =
            member.cloned().into_iter().chain(newest_attempts).partition(|c| c.is_sandbox());
        containers.reverse();
        let sandbox = sandboxes.pop();
        containers.splice(..0, self.departed(uid, &newest.sandbox_id, &containers));
        // A container that succeeded and has a successor is taken for an init container. If the
        // newest one has succeeded, the running pod may still restart it.
        if sandbox.as_ref().is_some_and(|sandbox| sandbox.life == Life::Running)
            && let Some(last) = containers.last_mut().filter(|last| last.life == Life::Finished)
        {
            Arc::make_mut(last).life = Life::MayRestart;
        }
        let mut pod = PodInfo::new(id, sandbox, containers, self.volumes(uid));
        let Snapshot { host_volumes, mounts, .. } = &*self.snapshot;
        // A pod that has ended has no volumes, although its bundles still name them.
        if !host_volumes.is_empty() && !self.snapshot.has_ended(&pod) {
            let PodInfo { id, sandbox, containers, mut directory, .. } = pod;
            if let Volumes::Listed(volumes) = &mut directory {
                let sources = containers.iter().flat_map(|it| &it.binds).map(|it| &*it.source);
                kubelet::add_host_volumes(volumes, sources, host_volumes, mounts);
            }
            pod = PodInfo::new(id, sandbox, containers, directory);
        }
        // The hook skips the `context=` options, which only serve to explain a wrong label.
        if self.starting.is_none() {
            pod.context_options = csi::among(pod.volumes())
                .filter_map(|volume| Some((volume.path().into(), csi::context_option(volume)?)))
                .collect();
        }
        self.snapshot_mut().put_pod(pod);
    }

    /// The containers that were seen earlier, and whose bundles containerd has deleted since.
    ///
    /// A container that crashes at once has a bundle only for a moment, and nothing else shows its
    /// mounts.
    fn departed(
        &self,
        uid: &str,
        sandbox: &str,
        present: &[Arc<Container>],
    ) -> Vec<Arc<Container>> {
        let earlier = self.snapshot.pod(uid).into_iter().flat_map(|pod| &pod.containers);
        earlier
            .filter(|c| self.remembers && c.engine == Engine::Containerd && c.sandbox_id == sandbox)
            .filter(|c| present.iter().all(|other| other.name != c.name))
            .map(|c| Arc::new(Container { life: Life::Vanished, ..Container::clone(c) }))
            .collect()
    }

    fn volumes(&self, uid: &str) -> Volumes {
        let directory = self.snapshot.kubelet.pod_directory(uid);
        match kubelet::Pod::open(directory).map(|pod| pod.volumes(&self.snapshot.mounts)) {
            Ok(Ok(volumes)) => Volumes::Listed(volumes),
            Err(error) if matches!(error.errno(), None | Some(libc::ENOENT | libc::ENOTDIR)) => {
                Volumes::NoDirectory(error)
            }
            Ok(Err(error)) | Err(error) => Volumes::Unreadable(error),
        }
    }
}

impl Holders for Reader {
    fn current(&self) -> Arc<Snapshot> {
        Arc::clone(&self.snapshot)
    }

    fn refresh(&mut self, tree: &Path, freshness: Freshness) -> Result<Arc<Snapshot>> {
        let is_recent = self.refreshed_at.is_some_and(|at| at.elapsed() <= SNAPSHOT_LASTS);
        if freshness.needs_latest_containers || !is_recent {
            let only_around = self.starting.as_ref().map(|_| tree);
            self.read(only_around, (!freshness.needs_latest_mounts).then_some(tree))?;
            self.refreshed_at = Some(Instant::now());
        }
        Ok(self.current())
    }

    /// The pods that this affects are only noted, and are read at the next refresh.
    fn refresh_mounts(&mut self) -> Result<()> {
        if self.snapshot.mounts.is_current() {
            return Ok(());
        }
        self.standalones_seen_at = None;
        let before = self.snapshot_mut().put_mounts(MountTable::read()?);
        let Snapshot { mounts, kubelet, .. } = &*self.snapshot;
        let has_changed = |pod: &&PodInfo| {
            let directory = kubelet.pod_directory(&pod.id.uid);
            !before.mount_points_beneath(&directory).eq(mounts.mount_points_beneath(&directory))
                || pod.volumes().iter().any(|v| v.location() != mounts.locate(v.path()).as_ref())
        };
        let changed = self.snapshot.pods().filter(has_changed);
        self.remounted.extend(changed.map(|pod| pod.id.uid.as_str().into()));
        Ok(())
    }
}
