//! What is read from the volumes themselves: the paths that an operator names, and labels.

use std::fs;
use std::path::{Path, PathBuf};

use selinux_relabel::kubelet::{Pod, Volume};
use selinux_relabel::{Label, MountTable};

use crate::model::Problem;

/// A walk labels some of the top's first entries before anything else.
const FIRST_ENTRIES: usize = 600;

/// Labels as they are now. They are no part of a snapshot: reading every mount's would hang on
/// a dead server, and another run may change them at any time before a volume's turn.
pub trait Disk {
    /// `None` if there is none, or it cannot be read.
    fn label(&self, path: &Path) -> Option<Label>;

    /// Whether one of the first entries of `directory` has this label. A mount point among them is
    /// not asked, since its server may be dead.
    fn begins_with(&self, directory: &Path, label: &Label, mounts: &MountTable) -> bool;
}

pub struct RealDisk;

impl Disk for RealDisk {
    fn label(&self, path: &Path) -> Option<Label> {
        Label::of_path(path).ok().flatten()
    }

    fn begins_with(&self, directory: &Path, label: &Label, mounts: &MountTable) -> bool {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten().take(FIRST_ENTRIES);
        (entries.map(|entry| entry.path()).filter(|path| !mounts.is_mount_point(path)))
            .filter_map(|path| self.label(&path))
            .any(|found| found.is_equivalent(label))
    }
}

/// A path that the operator gave.
#[derive(Clone, Debug)]
pub struct NamedPath {
    pub given: PathBuf,
    pub resolved: PathBuf,
    /// The directory of the pod that it is in, under any kubelet root, and that pod's volumes.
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
