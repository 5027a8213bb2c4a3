//! Persistent volumes that are the children of a directory of the host, as local-path-provisioner
//! makes them. Kubelet keeps no directory for such a volume, so only a pod's mounts reveal it.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::{Volume, VolumeKind};
use crate::MountTable;

/// Adds to a pod's `volumes` the children of `directories` that are among its mounts' `sources`,
/// and makes its subPaths of a child parts of that volume. No file is touched.
pub(crate) fn add_host_volumes<'a>(
    volumes: &mut Vec<Volume>,
    sources: impl Iterator<Item = &'a Path>,
    directories: &[PathBuf],
    mounts: &MountTable,
) {
    let is_a_child = |path: &Path| {
        matches!(path.components().next_back(), Some(Component::Normal(_)))
            && directories.iter().any(|directory| path.parent() == Some(directory))
            && !directories.iter().any(|directory| directory.starts_with(path))
    };
    let child_above = |path: PathBuf| path.ancestors().find(|it| is_a_child(it)).map(PathBuf::from);
    for part in volumes.iter_mut().filter(|it| it.kind == VolumeKind::HostPath && !it.is_hidden) {
        let Some(location) = &part.location else { continue };
        let child = mounts.aliases(location, None).find_map(child_above);
        if let Some(child) = child {
            part.name = child.file_name().unwrap_or_default().into();
            (part.kind, part.part_of) = (VolumeKind::HostVolume, Some(child));
        }
    }
    // A driver may have published the same directory as a link.
    let mut children: BTreeSet<_> = sources.filter(|source| is_a_child(source)).collect();
    children.retain(|child| volumes.iter().all(|volume| volume.path != *child));
    for child in children {
        let name = child.file_name().unwrap_or_default();
        volumes.push(Volume::new(name, VolumeKind::HostVolume, child.into(), mounts));
    }
}
