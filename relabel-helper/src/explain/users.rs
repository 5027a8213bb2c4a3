//! The pods and containers that run at each level, and what they mount.
//!
//! A denial identifies its container only by the process's level. Here a [`User`] is a pod or a
//! container that runs at some level, and not an account or an SELinux user. A [`Source`] is a tree
//! that it mounts: a volume, or a path of the host's.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use selinux_relabel::internal::{Container, PodInfo, Problem, Snapshot, Use, Volumes, other_root};
use selinux_relabel::kubelet::{Volume, VolumeKind};
use selinux_relabel::{Access, Level, Location};

use super::facts::{Doubt, Owner, Suspect};
use super::node::Node;

/// The most mounts beneath one hostPath that are searched.
const MOST_NESTED: usize = 32;

pub struct Users<'a> {
    pub all: Vec<User<'a>>,
    by_level: HashMap<Level, Vec<usize>>,
}

/// A pod, or a container that belongs to no pod.
pub struct User<'a> {
    pub kind: Kind<'a>,
    snapshot: &'a Snapshot,
    sources: OnceCell<Vec<Source<'a>>>,
}

#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Pod(&'a PodInfo),
    Standalone { container: &'a Container, is_rootless: bool },
}

/// A tree on the host, within a single mount, that some of a user's containers have mounted.
pub struct Source<'a> {
    pub path: PathBuf,
    /// `None` for a path of the host's.
    pub volume: Option<&'a Volume>,
    pub uses: Vec<Use>,
    pub user: Kind<'a>,
    pub snapshot: &'a Snapshot,
}

impl<'a> Users<'a> {
    pub fn of(node: &'a Node) -> Self {
        let snapshot = node.snapshot();
        let mut pods: Vec<_> = snapshot.pods().collect();
        pods.sort_by_key(|pod| &pod.id);
        let pods = pods.into_iter().map(|pod| (Kind::Pod(pod), levels_of(pod)));
        let roots: HashSet<_> =
            node.reader.standalones().map(|standalone| &standalone.bundle).collect();
        let standalones = node.reader_for_paths.standalones().filter_map(|container| {
            let is_rootless = !roots.contains(&container.bundle);
            let level = container.accessor()?.level().clone();
            Some((Kind::Standalone { container, is_rootless }, vec![level]))
        });
        let (mut all, mut by_level) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for (kind, levels) in pods.chain(standalones) {
            for level in levels {
                by_level.entry(level).or_default().push(all.len());
            }
            all.push(User { kind, snapshot, sources: OnceCell::new() });
        }
        Self { all, by_level }
    }

    /// The pods and containers that have a process at this level.
    pub fn at(&self, level: &Level) -> impl Iterator<Item = &User<'a>> + use<'_, 'a> {
        self.by_level.get(level).into_iter().flatten().map(|&index| &self.all[index])
    }

    pub fn owners_at(&self, level: &Level) -> Vec<Owner> {
        self.at(level).map(|user| user.kind.owner()).collect()
    }

    /// Where the pods' volumes lie.
    pub fn volumes(&self) -> impl Iterator<Item = &Location> {
        let volumes = self.all.iter().flat_map(|user| match user.kind {
            Kind::Pod(pod) => pod.volumes(),
            Kind::Standalone { .. } => &[],
        });
        volumes.filter(|volume| volume.kind() != VolumeKind::HostPath).filter_map(Volume::location)
    }

    pub fn of_pod(&self, pod: &PodInfo) -> Option<&User<'a>> {
        self.all.iter().find(|user| matches!(user.kind, Kind::Pod(own) if own.id == pod.id))
    }
}

impl Kind<'_> {
    pub fn owner(self) -> Owner {
        match self {
            Self::Pod(pod) => Owner::Pod(pod.id.clone()),
            Self::Standalone { container, .. } => Owner::Container(container.name.clone()),
        }
    }
}

impl<'a> User<'a> {
    pub fn sources(&self) -> &[Source<'a>] {
        self.sources.get_or_init(|| match self.kind {
            Kind::Pod(pod) => {
                let volumes = pod.volumes().iter();
                let volumes = volumes.map(|it| self.source(it.path(), Some(it), pod.users(it)));
                // Kubelet has removed the volumes of a pod that has ended.
                let is_gone = |path: &Path| path.iter().any(|name| *name == *pod.id.uid);
                let others = pod.other_sources().filter(|(path, _)| !is_gone(path));
                let others = others.flat_map(|(path, uses)| self.host_paths(path, uses));
                volumes.filter(|source| !source.uses.is_empty()).chain(others).collect()
            }
            Kind::Standalone { container, .. } => {
                let by_source = Use::by_source(&[Arc::new(container.clone())], &[]);
                // Podman records a mount's source as it was typed, so the path needs resolving.
                let resolved = |path| self.snapshot.mounts.resolve(path);
                let sources = by_source.iter().map(|(path, uses)| (resolved(path), uses));
                sources.flat_map(|(path, uses)| self.host_paths(&path, uses)).collect()
            }
        })
    }

    fn source(&self, path: &Path, volume: Option<&'a Volume>, uses: Vec<Use>) -> Source<'a> {
        Source { path: path.into(), volume, uses, user: self.kind, snapshot: self.snapshot }
    }

    /// One source for `top`, and one for each mount beneath it. Engines bind recursively, so the
    /// container sees those mounts too, but a relabel stays on one mount.
    fn host_paths(&self, top: &Path, uses: &[Use]) -> Vec<Source<'a>> {
        let Snapshot { mounts, kubelet, .. } = self.snapshot;
        let nested = mounts.mount_points_beneath(top).filter(|point| !kubelet.contains(point));
        let source = |path: &Path| {
            let inside = path.strip_prefix(top).unwrap_or(path);
            let mut uses = uses.to_vec();
            for destination in uses.iter_mut().flat_map(|user| &mut user.destinations) {
                destination.extend(inside);
            }
            self.source(path, None, uses)
        };
        [top].into_iter().chain(nested.take(MOST_NESTED)).map(source).collect()
    }

    /// Why the mounts of its containers at `level` are not all known, if they are not.
    pub fn unknown_mounts(&self, level: &Level) -> Option<Doubt> {
        let Kind::Pod(pod) = self.kind else { return None };
        let mut uses = self.sources().iter().flat_map(|source| source.uses_at(level));
        let has_bundles = pod.containers.iter().any(|container| has_level(container, level))
            && uses.all(|user| !user.container.is_sandbox());
        if self.problem().is_some() {
            Some(Doubt::NotExamined)
        } else if !pod.has_directory() || self.snapshot.has_ended(pod) {
            Some(Doubt::NoContainer)
        } else {
            (!has_bundles).then_some(Doubt::NoBundle)
        }
    }

    /// Why a pod's volumes cannot be listed, other than that it is gone.
    pub fn problem(&self) -> Option<Problem> {
        let Kind::Pod(pod) = self.kind else { return None };
        match &pod.directory {
            Volumes::Unreadable(error) => Some(error.clone().into()),
            _ => other_root(pod, self.snapshot),
        }
    }
}

impl Source<'_> {
    pub fn suspect(&self) -> Suspect {
        match (self.user, self.volume, self.host_path()) {
            (Kind::Pod(pod), Some(volume), None) => {
                Suspect { origin: self.origin(), ..Suspect::volume(&pod.id, volume) }
            }
            (user, _, path) => {
                Suspect::host_path(Some(user.owner()), path.unwrap_or(self.path.clone()))
            }
        }
    }

    pub fn uses_at(&self, level: &Level) -> impl Iterator<Item = &Use> {
        self.uses.iter().filter(move |user| has_level(&user.container, level))
    }

    pub fn is_hidden(&self) -> bool {
        self.volume.is_some_and(|volume| !volume.is_visible())
    }

    pub fn is_written_by_kubelet(&self) -> bool {
        self.volume.is_some_and(|volume| volume.kind().is_written_by_kubelet())
    }

    /// Whether entries may come and go under any name, unlike in what kubelet writes itself.
    pub fn has_passing_entries(&self) -> bool {
        !self.is_written_by_kubelet() && !self.volume.is_some_and(|v| v.kind().is_pod_file())
    }

    pub fn is_writable_at(&self, level: &Level) -> bool {
        self.has_passing_entries() && self.uses_at(level).any(|user| user.needs == Access::Write)
    }

    /// The source's path on the host, or `None` if it is one of the pod's volumes.
    pub fn host_path(&self) -> Option<PathBuf> {
        match self.volume {
            None => Some(self.origin().unwrap_or_else(|| self.path.clone())),
            Some(volume) if volume.kind() == VolumeKind::HostPath => self.origin(),
            Some(_) => None,
        }
    }

    /// The path outside kubelet's directory that has the same files. If the source is a bind mount,
    /// which may not outlast the container, this is the directory that it is bound from.
    fn origin(&self) -> Option<PathBuf> {
        let Snapshot { mounts, kubelet, .. } = self.snapshot;
        let mut paths = vec![self.path.clone()];
        if mounts.is_mount_point(&self.path) {
            paths.extend(mounts.aliases(&mounts.locate(&self.path)?, None));
        }
        paths.retain(|path| !kubelet.contains(path));
        paths.into_iter().min_by_key(|path| (mounts.is_mount_point(path), path.iter().count()))
    }
}

pub fn levels_of(pod: &PodInfo) -> Vec<Level> {
    let mut seen = HashSet::new();
    let levels = pod.bundles().filter_map(|bundle| Some(bundle.accessor()?.level()));
    levels.filter(|level| seen.insert(*level)).cloned().collect()
}

fn has_level(container: &Container, level: &Level) -> bool {
    container.accessor().is_some_and(|process| process.level() == level)
}
