//! A pod's directory, and how to recognise one.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::layout::{VOLUMES, has_plugin_directories, has_pod_entries, is_named_as_a_pod};
use super::root::is_volume_of_a_pod;
use super::{PodPath, Volume, listing};
use crate::error::Context;
use crate::{Error, ErrorKind, MountTable, Result};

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
    /// Volumes that kubelet never relabels are listed too; see
    /// [`VolumeKind::is_managed`](super::VolumeKind::is_managed). Kubelet's own records, such as
    /// `plugins` and `vol_data.json`, and block devices are not.
    ///
    /// # Errors
    /// [`Io`](ErrorKind::Io) if one of kubelet's directories cannot be listed.
    pub fn volumes(&self, mounts: &MountTable) -> Result<Vec<Volume>> {
        listing::volumes(&self.directory, mounts)
    }
}
