//! What a run is asked to do.

use std::path::PathBuf;
use std::sync::Arc;

use selinux_relabel::Label;

use crate::model::{Container, Namespaces};
use crate::node::NamedPath;

#[derive(Clone, Debug)]
pub struct Request {
    pub target: Target,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Target {
    /// The volumes of one container. This is the hook's target.
    Container(Starting),
    /// Some pods, each named by its uid or `namespace/name`.
    Pods(Vec<String>),
    AllPods,
    /// The pods that `watch` is looking at, by uid. It is no error if one has gone meanwhile.
    Watched {
        uids: Vec<String>,
        /// If given, the paths of the only volumes to take.
        only: Option<Vec<PathBuf>>,
    },
    /// The operator's paths, with the operator's label.
    Paths {
        paths: Vec<NamedPath>,
        label: Label,
    },
}

/// A container that is being created, and how far the hook may go for it.
#[derive(Clone, Debug)]
pub struct Starting {
    pub container: Arc<Container>,
    /// Walk a volume even if its top, the outermost directory, has the right label.
    pub verify: bool,
    /// The directories in which hostPaths may be labelled, with symlinks resolved.
    pub allowed_host_paths: Vec<PathBuf>,
    pub namespaces: Namespaces,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Check,
    Apply,
    /// Apply, even to a protected path or at a neighbour's cost.
    Force,
}

impl Request {
    /// Whether the right label on a volume's top is taken to mean that the whole tree is right,
    /// where the volume allows that.
    pub fn trusts_tops(&self) -> bool {
        matches!(&self.target, Target::Container(starting) if !starting.verify)
    }
}
