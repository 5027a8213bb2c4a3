//! Recognising a pod's directory, and finding the volumes in it.
//!
//! A volume is *hidden* if kubelet has mounted it in a mount namespace other than ours. All that
//! can be seen of it here is an empty directory.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::path::{Component, Path, PathBuf};
use std::{io, iter};

use super::layout::{
    CSI_MOUNT, HOSTS_FILE, IN_TREE, PODS, SUB_PATHS, TERMINATION_LOGS, VOLUMES,
    has_plugin_directories, has_pod_entries, is_named_as_a_pod, names_its_vendor,
};
use super::root::is_volume_of_a_pod;
use super::{PodPath, Volume, VolumeKind};
use crate::error::Context;
use crate::{Error, ErrorKind, Location, MountTable, Result};

/// How many pods are looked at for a sign that mounts are hidden. Nearly every pod has a service
/// account token, which is always a mount.
const NEIGHBOURS_SAMPLED: usize = 32;

/// A pod's directory: `<kubelet root>/pods/<uid>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    directory: PathBuf,
}

impl Pod {
    /// The pod with this directory. Symlinks in the path are resolved.
    ///
    /// # Errors
    /// [`Io`](ErrorKind::Io) if it is missing or no directory, and
    /// [`InvalidInput`](ErrorKind::InvalidInput) if it is not laid out as a pod's.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        let given = directory.as_ref();
        let directory = given.canonicalize().context("open", given)?;
        let is_named = is_named_as_a_pod(&directory) || is_named_as_a_pod(given);
        let is_pod = has_pod_entries(&directory, if is_named { 1 } else { 2 })
            || has_plugin_directories(&directory)
            // Kubelet makes the directory a moment before anything in it.
            || (fs::read_dir(&directory).context("list", given)?.next().is_none() && is_named);
        if !is_pod {
            let message = format!(
                "{given:?} is not a pod's directory; expected one like /var/lib/kubelet/pods/UID"
            );
            return Err(Error::about(given, ErrorKind::InvalidInput, message));
        }
        Ok(Self { directory })
    }

    /// The pod whose directory holds the resolved `path`, wherever the kubelet root is.
    pub(crate) fn containing(path: &Path, mounts: &MountTable) -> Option<Self> {
        let is_pod = |directory: &&Path| {
            let is_named = is_named_as_a_pod(directory);
            // Under another name than `pods/UID`, a pod's directory must show kubelet's layout.
            let may_be =
                is_named || *directory == path || path.starts_with(directory.join(VOLUMES));
            let has_pod_files =
                || directory.join(VOLUMES).is_dir() && has_pod_entries(directory, 2);
            may_be
                && (has_plugin_directories(directory) || (is_named && has_pod_files()))
                && !is_volume_of_a_pod(directory, mounts)
        };
        let by_spelling = PodPath::anywhere(path).map(|found| found.directory());
        let directory = by_spelling.or_else(|| path.ancestors().filter(is_pod).last())?;
        Some(Self { directory: directory.into() })
    }

    /// The name of the directory.
    pub fn uid(&self) -> &OsStr {
        self.directory.file_name().unwrap_or_default()
    }

    /// The directory, with symlinks resolved.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The pod's volumes, then their subPaths, then its `etc-hosts` and termination logs.
    ///
    /// Volumes that kubelet never relabels are listed too; see [`VolumeKind::is_managed`].
    /// Kubelet's own records, such as `plugins` and `vol_data.json`, and block devices are not.
    ///
    /// # Errors
    /// [`Io`](ErrorKind::Io) if one of kubelet's directories cannot be listed.
    pub fn volumes(&self, mounts: &MountTable) -> Result<Vec<Volume>> {
        let pod = &self.directory;
        let mut volumes = Vec::new();
        for (plugin, directory) in list(&pod.join(VOLUMES), FileType::is_dir)? {
            for (name, path) in list(&directory, |kind| kind.is_dir() || kind.is_symlink())? {
                volumes.extend(volume(&plugin, &name, path, mounts));
            }
        }
        mark_hidden_empty_dirs(pod, &mut volumes, mounts);
        volumes.extend(sub_paths(pod, &volumes, mounts)?);

        let hosts = pod.join(HOSTS_FILE);
        if hosts.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
            volumes.push(Volume::new(HOSTS_FILE.as_ref(), VolumeKind::HostsFile, hosts, mounts));
        }
        for (container, directory) in list(&pod.join(TERMINATION_LOGS), FileType::is_dir)? {
            for (_, path) in list(&directory, FileType::is_file)? {
                volumes.push(Volume::new(&container, VolumeKind::TerminationLog, path, mounts));
            }
        }
        Ok(volumes)
    }
}

fn volume(plugin: &OsStr, name: &OsStr, mut path: PathBuf, mounts: &MountTable) -> Option<Volume> {
    let mut kind = VolumeKind::of_plugin(plugin);
    if kind == VolumeKind::Csi {
        path.push(CSI_MOUNT);
    }
    if mounts.is_mount_point(&path) {
        return Some(Volume::new(name, kind, path, mounts));
    }
    let found = path.symlink_metadata().ok()?;
    if found.is_symlink() && kind.is_persistent() {
        let target = link_target(&path)?;
        // No driver has a reason to publish what kubelet made for another pod.
        let kind = if PodPath::anywhere(&target).is_some() { VolumeKind::Unmanaged } else { kind };
        return Some(Volume { link: Some(path), ..Volume::new(name, kind, target, mounts) });
    }
    // Nothing is mounted here. Without a vendor in the plugin's name, only a mount would show that
    // this is a FlexVolume driver's volume and not some other directory.
    if !names_its_vendor(plugin) {
        kind = VolumeKind::Unmanaged;
    }
    let is_hidden = kind.is_always_a_mount() && is_bare_mount_point(&path, mounts);
    found.is_dir().then(|| Volume { is_hidden, ..Volume::new(name, kind, path, mounts) })
}

/// Where one link leads. The target is not touched, so any further link in it stays unresolved.
fn link_target(link: &Path) -> Option<PathBuf> {
    let mut target = link.parent()?.to_owned();
    for component in fs::read_link(link).ok()?.components() {
        match component {
            Component::ParentDir => _ = target.pop(),
            Component::CurDir => {}
            _ => target.push(component),
        }
    }
    Some(target)
}

/// Marks the emptyDirs that may be hidden. An emptyDir can be a plain directory or a tmpfs, so
/// being empty proves nothing. It counts as hidden only if other volumes, of this pod or another,
/// are.
fn mark_hidden_empty_dirs(pod: &Path, volumes: &mut [Volume], mounts: &MountTable) {
    if volumes.iter().any(|volume| mounts.is_mount_point(&volume.path)) {
        return;
    }
    let has_hidden_volume = volumes.iter().any(|volume| volume.is_hidden);
    for volume in volumes.iter_mut().filter(|volume| volume.kind == VolumeKind::EmptyDir) {
        volume.is_hidden = is_bare_mount_point(&volume.path, mounts)
            && (has_hidden_volume || has_hidden_neighbour(pod, mounts));
    }
}

/// Whether the mount table has no mount of any pod, though some pod has the empty directory on
/// which its token should be mounted.
fn has_hidden_neighbour(pod: &Path, mounts: &MountTable) -> bool {
    let Some(pods) = pod.parent().filter(|pods| pods.ends_with(PODS)) else { return false };
    let entries = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
    mounts.beneath(pods).next().is_none()
        && (entries(pods).take(NEIGHBOURS_SAMPLED))
            .flat_map(|pod| entries(&pod.path().join(VOLUMES).join(format!("{IN_TREE}projected"))))
            .any(|token| is_bare_mount_point(&token.path(), mounts))
}

/// Lists the pod's subPaths. A pod's author chooses the names of their directories, so only the
/// mount table is trusted to say which volume each belongs to.
fn sub_paths(pod: &Path, volumes: &[Volume], mounts: &MountTable) -> Result<Vec<Volume>> {
    let mut by_location: HashMap<&Location, Vec<&Volume>> = HashMap::new();
    for (location, volume) in volumes.iter().filter_map(|v| Some((v.location.as_ref()?, v))) {
        by_location.entry(location).or_default().push(volume);
    }
    let mut sub_paths = Vec::new();
    for (name, by_container) in list(&pod.join(SUB_PATHS), FileType::is_dir)? {
        for (_, by_index) in list(&by_container, FileType::is_dir)? {
            for (_, path) in list(&by_index, |kind| !kind.is_symlink())? {
                let is_hidden = !mounts.is_mount_point(&path);
                let mut sub_path = Volume::new(&name, VolumeKind::HostPath, path, mounts);
                let upwards = iter::successors(sub_path.location.clone(), Location::parent);
                let holders = upwards.filter_map(|location| by_location.get(&location)).flatten();
                // If the subPath lies in both a managed and an unmanaged volume, the unmanaged one
                // decides.
                if let Some(origin) = holders.min_by_key(|volume| volume.kind.is_managed()) {
                    sub_path.name.clone_from(&origin.name);
                    sub_path.part_of = Some(origin.path.clone());
                    (sub_path.kind, sub_path.can_be_shared) = (origin.kind, origin.can_be_shared);
                }
                sub_paths.push(Volume { is_sub_path: true, is_hidden, ..sub_path });
            }
        }
    }
    Ok(sub_paths)
}

/// An empty directory with nothing mounted on it: what a mount of another namespace looks like.
fn is_bare_mount_point(path: &Path, mounts: &MountTable) -> bool {
    !mounts.is_mount_point(path) && fs::read_dir(path).is_ok_and(|mut list| list.next().is_none())
}

/// The entries of the wanted file types, sorted by name. The type comes from the listing, so no
/// mount is touched.
fn list(directory: &Path, wanted: fn(&FileType) -> bool) -> Result<Vec<(OsString, PathBuf)>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.context("list", directory)?,
    };
    let mut found = Vec::new();
    for entry in entries {
        let entry = entry.context("list", directory)?;
        if wanted(&entry.file_type().context("examine", entry.path())?) {
            found.push((entry.file_name(), entry.path()));
        }
    }
    found.sort();
    Ok(found)
}
