//! What a run is asked to do.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Problem;
use crate::kubelet::{Pod, Volume};
use crate::node::Container;
use crate::{Label, MountTable};

#[derive(Clone, Debug)]
pub struct Request {
    pub target: Target,
    pub action: Action,
    /// If given, the paths of the only trees to take of those in `target`.
    pub only: Option<Vec<PathBuf>>,
}

#[derive(Clone, Debug)]
pub enum Target {
    /// The volumes of one container that is being created.
    Container(Starting),
    /// Some pods, each named by its uid or `namespace/name`.
    Pods(Vec<String>),
    AllPods,
    /// These pods, by uid, for a run that nobody attends. It is no error if one has gone.
    Watched(Vec<String>),
    /// The operator's paths, with the operator's label.
    Paths(Vec<NamedPath>, Label),
}

/// A container that is being created, and how far the run may go for it.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Starting {
    pub container: Arc<Container>,
    /// False if the operator has limited the hook to other namespaces.
    pub is_in_scope: bool,
    /// Whether to walk a volume even if its top has the right label.
    pub verify: bool,
    /// The directories in which hostPaths may be labelled, with symlinks resolved.
    pub allowed_host_paths: Vec<PathBuf>,
    /// Whether to label the persistent volumes that only later containers of its pod mount.
    pub labels_ahead: bool,
    /// Whether the run is the engine's own relabel, and not a hook's that follows it.
    pub is_run_by_the_engine: bool,
}

#[derive(Clone, Debug)]
pub struct NamedPath {
    pub(crate) given: PathBuf,
    pub(crate) resolved: PathBuf,
    /// If the path is in a pod's directory, under any kubelet root: that directory and its volumes.
    pub(crate) pod: Option<(PathBuf, Vec<Volume>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Compares their labels, and changes nothing.
    Check,
    Apply,
    /// Labels them, even on a protected path or at a neighbour's cost.
    Force,
}

impl Request {
    pub fn new(target: Target, action: Action) -> Self {
        Self { target, action, only: None }
    }

    pub(crate) fn starting(&self) -> Option<&Starting> {
        if let Target::Container(starting) = &self.target { Some(starting) } else { None }
    }

    /// Whether the right label on a volume's top is taken to mean that the whole tree is right,
    /// where the volume allows that.
    pub(crate) fn trusts_tops(&self) -> bool {
        self.starting().is_some_and(|starting| !starting.verify)
    }
}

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

    /// Whether the path is in a pod's directory, so that its plan depends on that pod's containers.
    pub fn is_in_a_pod(&self) -> bool {
        self.pod.is_some()
    }
}
