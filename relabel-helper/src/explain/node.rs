//! Reads the node for `explain`, in the same ways as the `apply` commands that it may suggest.
//!
//! Unlike `apply`, it switches to another kubelet root if all pods mount their volumes from there.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use selinux_relabel::internal::{Places, Problem, Reader, Snapshot, other_root};

use crate::format::Fatal;

pub struct Node {
    /// The directories that the node was read from. The suggested commands must use the same ones.
    pub places: Places,
    /// Whether kubelet's root turned out to differ from the one that was given.
    pub has_other_root: bool,
    /// The node as `apply --pod` reads it.
    pub reader: Reader,
    /// The node as `apply PATH` reads it, which includes rootless containers.
    pub reader_for_paths: Reader,
}

impl Node {
    pub fn read(given: Places) -> Result<Self, Fatal> {
        let read = |places: &Places| {
            let mut reader = Reader::new(places)?;
            reader.read_everything().map(|_| reader)
        };
        let (mut reader, mut places, mut has_other_root) = (read(&given)?, given, false);
        crate::flags::check_host_volumes(&reader)?;
        if let Some(kubelet_root) = root_in_the_bundles(reader.snapshot()) {
            let other = Places { kubelet_root, ..places.clone() };
            let there = read(&other)?;
            // The bundles' root has no pods in our view if the host's directories are mounted under
            // a prefix, such as /host. The given root is then kept.
            if !there.snapshot().kubelets_pods().is_empty() {
                (reader, places, has_other_root) = (there, other, true);
            }
        }
        let mut reader_for_paths = reader.clone();
        reader_for_paths.include_rootless_containers();
        reader_for_paths.read_everything()?;
        Ok(Self { places, has_other_root, reader, reader_for_paths })
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        self.reader.snapshot()
    }
}

/// The kubelet root that the containers mount their volumes from, if it is not the one in use.
///
/// A single pod can imitate any root with a hostPath, so all pods must agree.
fn root_in_the_bundles(snapshot: &Snapshot) -> Option<PathBuf> {
    let mut roots = BTreeSet::new();
    for pod in snapshot.pods().filter(|pod| !pod.containers.is_empty()) {
        let Problem::OtherKubeletRoot { in_bundles, .. } = other_root(pod, snapshot)? else {
            return None;
        };
        roots.insert(in_bundles.ancestors().nth(2)?.to_owned());
    }
    if roots.len() == 1 { roots.pop_first() } else { None }
}
