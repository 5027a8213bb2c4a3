//! What planning needs to know of this node.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use selinux_relabel::MountTable;
use selinux_relabel::kubelet::{Pod, Volume};

use crate::cli::NodeArgs;
use crate::exit::Fatal;
use crate::node::{Container, Node, PodId, PodsDir};

/// The mounts and pods at one moment. The bundles are read only if they are asked for.
pub struct Survey {
    pub mounts: Arc<MountTable>,
    pub pods_dir: PodsDir,
    engine_roots: Vec<PathBuf>,
    starting: Option<Container>,
    node: OnceLock<Node>,
    taken_at: Instant,
}

impl Survey {
    pub fn new(args: &NodeArgs, starting: Option<&Container>) -> Result<Self, Fatal> {
        Ok(Self {
            mounts: Arc::new(MountTable::read()?),
            pods_dir: PodsDir::in_root(&args.kubelet_root),
            engine_roots: args.engine_root.clone(),
            starting: starting.cloned(),
            node: OnceLock::new(),
            taken_at: Instant::now(),
        })
    }

    pub fn age(&self) -> Duration {
        self.taken_at.elapsed()
    }

    /// Looks again, since pods start while a run goes on.
    pub fn refresh(&mut self) -> Result<(), Fatal> {
        (self.node, self.taken_at) = (OnceLock::new(), Instant::now());
        self.mounts = Arc::new(MountTable::read()?);
        Ok(())
    }

    pub fn node(&self) -> &Node {
        self.node.get_or_init(|| {
            Node::scan(&self.pods_dir, &self.engine_roots, self.starting.as_ref(), &self.mounts)
        })
    }

    pub fn volumes(&self, pod: &PodId) -> Result<Vec<Volume>, Fatal> {
        Ok(Pod::open(self.pods_dir.directory(&pod.uid))?.volumes(&self.mounts)?)
    }
}
