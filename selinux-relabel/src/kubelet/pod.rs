//! Listing a pod's directory.

use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::io;
use std::path::{Path, PathBuf};

use super::{
    HOSTS_FILE, SUB_PATHS, TERMINATION_LOGS, VOLUMES, Volume, VolumeKind, enclosing_pod,
    has_plugin_directories, is_plugin, is_volume_of_a_pod,
};
use crate::error::Context;
use crate::{MountTable, Result};

/// A pod's directory: `<kubelet root>/pods/<uid>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    directory: PathBuf,
}

impl Pod {
    /// The pod with this directory. Symlinks in the path are resolved.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if it does not exist.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        let directory = directory.as_ref();
        Ok(Self { directory: directory.canonicalize().context("open", directory)? })
    }

    /// The pod whose directory holds the resolved `path`, wherever the kubelet root is.
    pub fn containing(path: &Path, mounts: &MountTable) -> Option<Self> {
        let is_pod = |directory: &&Path| {
            let is_named = directory.parent().is_some_and(|pods| pods.ends_with("pods"));
            // Under another name than `pods/UID`, a pod's directory must show kubelet's layout.
            let may_be =
                is_named || *directory == path || path.starts_with(directory.join(VOLUMES));
            may_be
                && (has_plugin_directories(directory) || (is_named && has_pod_files(directory)))
                && !is_volume_of_a_pod(directory, mounts)
        };
        let directory = enclosing_pod(path).or_else(|| path.ancestors().filter(is_pod).last())?;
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

    /// Its volumes, then their subPaths, then its `etc-hosts` and termination logs.
    ///
    /// Those that kubelet never relabels are listed too; see [`VolumeKind::is_managed`]. Kubelet's
    /// own records, such as `plugins` and `vol_data.json`, and block devices are not.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if one of kubelet's directories cannot be listed.
    pub fn volumes(&self, mounts: &MountTable) -> Result<Vec<Volume>> {
        let mut volumes = self.whole_volumes(mounts)?;
        let sub_paths = self.sub_paths(&volumes, mounts)?;
        volumes.extend(sub_paths);

        let file = |name: &OsStr, kind, path: PathBuf| volume(name, kind, path, mounts);
        let hosts = self.directory.join(HOSTS_FILE);
        if hosts.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
            volumes.push(file(HOSTS_FILE.as_ref(), VolumeKind::HostsFile, hosts));
        }
        for (container, directory) in
            list(&self.directory.join(TERMINATION_LOGS), FileType::is_dir)?
        {
            let logs = list(&directory, FileType::is_file)?.into_iter();
            volumes
                .extend(logs.map(|(_, path)| file(&container, VolumeKind::TerminationLog, path)));
        }
        Ok(volumes)
    }

    fn whole_volumes(&self, mounts: &MountTable) -> Result<Vec<Volume>> {
        let mut volumes = Vec::new();
        let plugins = list(&self.directory.join(VOLUMES), FileType::is_dir)?;
        for (plugin, directory) in plugins.into_iter().filter(|(name, _)| is_plugin(name)) {
            let kind = VolumeKind::of_plugin(&plugin);
            for (name, mut path) in list(&directory, FileType::is_dir)? {
                if kind == VolumeKind::Csi {
                    path.push("mount");
                    if !mounts.is_mount_point(&path) && !path.is_dir() {
                        continue;
                    }
                }
                let is_hidden = kind.is_always_a_mount() && is_bare_mount_point(&path, mounts);
                volumes.push(Volume { is_hidden, ..volume(&name, kind, path, mounts) });
            }
        }
        // An emptyDir may be a tmpfs too. Only its neighbours tell that mounts are out of sight.
        let sees_no_mount = !volumes.iter().any(|volume| mounts.is_mount_point(&volume.path));
        if sees_no_mount
            && (volumes.iter().any(|volume| volume.is_hidden) || self.has_hidden_neighbour(mounts))
        {
            for volume in volumes.iter_mut().filter(|volume| volume.kind == VolumeKind::EmptyDir) {
                volume.is_hidden = is_bare_mount_point(&volume.path, mounts);
            }
        }
        Ok(volumes)
    }

    /// Whether no pod has a mount here, though some pod has the mount point of a token.
    fn has_hidden_neighbour(&self, mounts: &MountTable) -> bool {
        let Some(pods) = self.directory.parent().filter(|pods| pods.ends_with("pods")) else {
            return false;
        };
        let directories = |parent: &Path| {
            list(parent, FileType::is_dir).into_iter().flatten().map(|(_, path)| path)
        };
        !mounts.mount_points().any(|point| point != pods && point.starts_with(pods))
            && directories(pods)
                .flat_map(|pod| directories(&pod.join(VOLUMES).join("kubernetes.io~projected")))
                .any(|token| is_bare_mount_point(&token, mounts))
    }

    /// A pod's author chooses the names here, so only the mount table says what is behind them.
    fn sub_paths(&self, volumes: &[Volume], mounts: &MountTable) -> Result<Vec<Volume>> {
        let mut sub_paths = Vec::new();
        for (name, by_container) in list(&self.directory.join(SUB_PATHS), FileType::is_dir)? {
            for (_, by_index) in list(&by_container, FileType::is_dir)? {
                for (_, path) in list(&by_index, |kind| !kind.is_symlink())? {
                    let is_hidden = !mounts.is_mount_point(&path);
                    let mut sub_path = volume(&name, VolumeKind::HostPath, path, mounts);
                    let holds_it = |volume: &&Volume| {
                        let locations = volume.location.as_ref().zip(sub_path.location.as_ref());
                        locations.is_some_and(|(whole, part)| whole.contains(part))
                    };
                    // If an unmanaged volume holds it as well, that one decides.
                    let origin =
                        volumes.iter().filter(holds_it).min_by_key(|v| v.kind.is_managed());
                    if let Some(origin) = origin {
                        sub_path.name.clone_from(&origin.name);
                        sub_path.part_of = Some(origin.path.clone());
                        (sub_path.kind, sub_path.can_be_shared) =
                            (origin.kind, origin.can_be_shared);
                    }
                    sub_paths.push(Volume { is_sub_path: true, is_hidden, ..sub_path });
                }
            }
        }
        Ok(sub_paths)
    }
}

fn volume(name: &OsStr, kind: VolumeKind, path: PathBuf, mounts: &MountTable) -> Volume {
    let location = mounts.locate(&path);
    let is_bound_from_elsewhere = mounts.is_mount_point(&path)
        && location.as_ref().is_none_or(|location| location.path != Path::new("/"));
    let can_be_shared = kind.is_persistent() || is_bound_from_elsewhere;
    Volume {
        name: name.into(),
        kind,
        path,
        location,
        is_sub_path: false,
        part_of: None,
        can_be_shared,
        is_hidden: false,
    }
}

fn has_pod_files(directory: &Path) -> bool {
    directory.join(VOLUMES).is_dir()
        && ["plugins", HOSTS_FILE, TERMINATION_LOGS]
            .iter()
            .any(|name| directory.join(name).exists())
}

/// An empty directory with nothing mounted on it: what a mount of another namespace looks like.
fn is_bare_mount_point(path: &Path, mounts: &MountTable) -> bool {
    !mounts.is_mount_point(path) && fs::read_dir(path).is_ok_and(|mut list| list.next().is_none())
}

/// The entries of one kind, by name. The kind comes from the listing, which touches no mount.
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
