//! Which pods a request means, and what to suggest if none is found.

use super::{Hint, Problem};
use crate::kubelet::{Area, PodPath};
use crate::node::{PodInfo, Snapshot, Volumes};

pub fn all(snapshot: &Snapshot) -> Result<Vec<&PodInfo>, Problem> {
    let pods = snapshot.kubelets_pods();
    match why_none(&pods, snapshot) {
        Some(hint) => Err(Problem::NoPods(hint)),
        None => require_the_bundles_root(&pods, snapshot).map(|()| pods),
    }
}

/// Finds each pod by its uid or `namespace/name`. Of pods with the same name, the newest is taken.
/// It fails if one is not found, or the snapshot has another kubelet root than the containers.
pub fn named<'a>(names: &[String], snapshot: &'a Snapshot) -> Result<Vec<&'a PodInfo>, Problem> {
    // Finding a pod by its uid takes no search.
    if let [uid] = names
        && let Some(pod) = snapshot.pod(uid).filter(|pod| mounts_a_listed_volume(pod))
    {
        return Ok(vec![pod]);
    }
    let pods = snapshot.kubelets_pods();
    require_the_bundles_root(&pods, snapshot)?;
    let find = |wanted: &String| {
        let wanted = wanted.trim();
        let is_it = |pod: &&PodInfo| pod.id.uid == wanted || pod.id.name.as_deref() == Some(wanted);
        let found = pods.iter().copied().filter(is_it);
        found.max_by_key(|pod| pod.bundles().map(|bundle| bundle.created).max()).ok_or_else(|| {
            let hint = if snapshot.pods().any(|pod| is_it(&pod)) {
                Hint::ItHasNoDirectory
            } else {
                why_none(&pods, snapshot).unwrap_or_else(|| {
                    Hint::OtherPods(pods.iter().map(|pod| pod.id.clone()).collect())
                })
            };
            Problem::NoSuchPod(wanted.into(), hint)
        })
    };
    names.iter().map(find).collect()
}

/// Why the pod's volumes cannot be planned: its directory was not listed, or is the wrong one.
pub fn directory_problem(pod: &PodInfo, snapshot: &Snapshot) -> Option<Problem> {
    match &pod.directory {
        Volumes::NoDirectory(error) => Some(Problem::NoPodDirectory(error.clone())),
        Volumes::Unreadable(error) => Some(error.clone().into()),
        Volumes::Listed(_) => other_root(pod, snapshot),
    }
}

/// A problem if the pod's containers mount its files from another directory than the one that was
/// listed. That happens when the node's directories are mounted under a prefix like `/host`.
pub fn other_root(pod: &PodInfo, snapshot: &Snapshot) -> Option<Problem> {
    let in_use = snapshot.kubelet.pod_directory(&pod.id.uid);
    let sources = || pod.containers.iter().flat_map(|c| &c.binds).map(|bind| &bind.source);
    if sources().any(|source| source.starts_with(&in_use)) {
        return None;
    }
    let found = sources().find_map(|source| {
        let directory = source.ancestors().filter(|above| above.ends_with(&pod.id.uid)).last()?;
        PodPath::within(directory, source)
            .filter(|f| !matches!(f.area(), Area::Whole | Area::Other))
    })?;
    Some(Problem::OtherKubeletRoot { in_bundles: found.directory().into(), in_use })
}

/// Fails if the kubelet root is not the one in the bundles. A single pod can feign another root
/// with a hostPath, so the root is taken to be wrong only if no pod mounts a volume from it.
fn require_the_bundles_root(pods: &[&PodInfo], snapshot: &Snapshot) -> Result<(), Problem> {
    if pods.iter().any(|pod| mounts_a_listed_volume(pod)) {
        return Ok(());
    }
    pods.iter().find_map(|pod| other_root(pod, snapshot)).map_or(Ok(()), Err)
}

fn mounts_a_listed_volume(pod: &PodInfo) -> bool {
    pod.volumes().iter().any(|v| v.link().is_none() && !pod.mounting(v.path()).is_empty())
}

fn why_none(pods: &[&PodInfo], snapshot: &Snapshot) -> Option<Hint> {
    pods.is_empty().then(|| match (snapshot.unreadable.first(), snapshot.pods().next()) {
        (Some(error), _) => Hint::Unreadable(error.clone()),
        (None, None) => Hint::NoBundles,
        (None, Some(_)) => Hint::NoDirectories,
    })
}
