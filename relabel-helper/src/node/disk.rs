//! What is read from the volumes themselves: the paths that an operator names, and labels.

use std::path::{Path, PathBuf};

use selinux_relabel::kubelet::{Pod, Volume};
use selinux_relabel::{Label, MountTable};

use crate::model::Problem;

/// Reads labels as they are now. Labels are no part of a snapshot, for two reasons: reading every
/// mount's label would hang on a dead server, and another run may change a label at any time before
/// this run holds the volume's lock.
pub trait Disk {
    /// `None` if `path` has no label, or the label cannot be read.
    fn label(&self, path: &Path) -> Option<Label>;

    /// Whether one of the first entries of `directory` has this label, as after an interrupted walk.
    fn begins_with(&self, directory: &Path, label: &Label, mounts: &MountTable) -> bool;
}

pub struct RealDisk;

impl Disk for RealDisk {
    fn label(&self, path: &Path) -> Option<Label> {
        Label::of_path(path).ok().flatten()
    }

    fn begins_with(&self, directory: &Path, label: &Label, mounts: &MountTable) -> bool {
        label.is_among_first_of(directory, mounts)
    }
}

/// A path that the operator gave.
#[derive(Clone, Debug)]
pub struct NamedPath {
    pub given: PathBuf,
    pub resolved: PathBuf,
    /// If the path is in a pod's directory, under any kubelet root: that directory and its volumes.
    pub pod: Option<(PathBuf, Vec<Volume>)>,
}

impl NamedPath {
    pub fn resolve(
        given: &Path,
        may_have_links: bool,
        mounts: &MountTable,
    ) -> Result<Self, Problem> {
        let unfit = |error| Problem::input("open", given, error);
        let resolved = given.canonicalize().map_err(unfit)?;
        if !may_have_links && resolved != std::path::absolute(given).map_err(unfit)? {
            return Err(Problem::HasSymlink(given.into()));
        }
        let pod = match Pod::containing(&resolved, mounts) {
            Some(pod) => Some((pod.directory().into(), pod.volumes(mounts)?)),
            None => None,
        };
        Ok(Self { given: given.into(), resolved, pod })
    }
}
