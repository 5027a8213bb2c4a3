//! The containers that mount a tree, and what access they have to it now.

use std::fs;
use std::path::{Path, PathBuf};

use selinux_relabel::{Host, Label, Location};

use super::conflict::Party;
use super::{Survey, pods};
use crate::node::{Container, Engine, NodePod, PodId};

/// A walk labels some of the top's first entries before anything else.
const FIRST_ENTRIES: usize = 600;

/// A container, and one of its mounts.
pub struct Holder<'a> {
    pub pod: &'a PodId,
    pub container: &'a Container,
    pub source: PathBuf,
    pub location: Location,
    /// False for a hostPath, for which nobody is owed a label.
    pub is_owed_a_label: bool,
}

/// The users of `pod`'s volumes that overlap `tree`.
pub fn of_volumes<'a>(pod: &'a NodePod, tree: &Location, survey: &Survey) -> Vec<Holder<'a>> {
    let volumes = survey.volumes(&pod.id).unwrap_or_default();
    let mut holders = Vec::new();
    for volume in &volumes {
        let Some(location) = volume.location().filter(|location| location.overlaps(tree)) else {
            continue;
        };
        holders.extend(pods::users(pod, volume, &volumes).into_iter().map(|container| Holder {
            pod: &pod.id,
            container,
            source: volume.path().into(),
            location: location.clone(),
            is_owed_a_label: volume.kind().is_managed(),
        }));
    }
    holders
}

/// The users of `pod`'s hostPaths that overlap `tree`.
pub fn of_host_paths<'a>(pod: &'a NodePod, tree: &Location, survey: &Survey) -> Vec<Holder<'a>> {
    let mut holders = Vec::new();
    for container in &pod.containers {
        let sources = container.binds.iter().map(|bind| &bind.source);
        for source in sources.filter(|source| survey.pods_dir.uid_of(source) != Some(&pod.id.uid)) {
            let location = survey.mounts.locate(source).filter(|location| location.overlaps(tree));
            holders.extend(location.map(|location| Holder {
                pod: &pod.id,
                container,
                source: source.clone(),
                location,
                is_owed_a_label: false,
            }));
        }
    }
    if holders.is_empty() || has_ended(pod, survey) { Vec::new() } else { holders }
}

/// CRI-O keeps the bundles of a pod that has run to its end. Its volumes and `/dev/shm` are gone.
fn has_ended(pod: &NodePod, survey: &Survey) -> bool {
    let is_stopped = |sandbox: &Container| {
        sandbox.engine == Engine::CriO && !survey.mounts.is_mount_point(sandbox.bundle.join("shm"))
    };
    pod.sandbox.as_ref().is_some_and(is_stopped)
        && survey
            .volumes(&pod.id)
            .is_ok_and(|volumes| volumes.iter().all(|v| v.kind().is_pod_file()))
}

impl Holder<'_> {
    pub fn party(&self) -> Party {
        let Self { pod, container, .. } = *self;
        Party {
            pod: Some(pod.clone()),
            container: (!container.is_sandbox).then(|| container.name.clone()),
            level: container.confinement().map(|process| process.level().clone()),
        }
    }

    /// Whether its hook has begun on the tree and run out of time. Two hooks that kept undoing each
    /// other's work would both count that as progress, and neither pod would ever start.
    pub fn is_midway(&self) -> bool {
        let Some(own) = file_label(self.container).filter(|_| self.is_owed_a_label) else {
            return false;
        };
        let entries =
            fs::read_dir(&self.source).into_iter().flatten().flatten().take(FIRST_ENTRIES);
        entries.filter_map(|entry| label_of(&entry.path())).any(|found| found.is_equivalent(&own))
    }
}

pub fn label_of(path: &Path) -> Option<Label> {
    Label::of_path(path).ok().flatten()
}

pub fn can_use(container: &Container, file: Option<&Label>) -> bool {
    file_label(container).zip(file).is_some_and(|(own, file)| {
        let level = container.confinement().unwrap_or(&own).level();
        own.type_name() == file.type_name() && level.dominates(file.level())
    })
}

/// As the policy spells it, since the bundle may give the type by an alias.
fn file_label(container: &Container) -> Option<Label> {
    let label: Label = container.mount_label.as_ref()?.parse().ok()?;
    Some(Host::canonicalize(&label).ok().flatten().unwrap_or(label))
}
