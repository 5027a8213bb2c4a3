//! Reads what a plan must know of a path that the operator gave.

use std::io;
use std::path::Path;

use crate::MountTable;
use crate::kubelet::Pod;
use crate::plan::{NamedPath, Problem};

impl NamedPath {
    /// Resolves the path, and lists the pod that it is in, if any.
    /// It fails if it does not exist, or has a symlink although `may_have_links` is false.
    pub fn resolve(
        given: &Path,
        may_have_links: bool,
        mounts: &MountTable,
    ) -> Result<Self, Problem> {
        let unfit = |cause: io::Error| Problem::BadPath(given.into(), cause.into());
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
