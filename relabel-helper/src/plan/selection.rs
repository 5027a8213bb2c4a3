//! Which pods a request means, and what to suggest if none is found.

use selinux_relabel::kubelet::{Area, PodPath};

use crate::model::{Hint, Pod, PodId, Problem, Volumes};
use crate::node::Snapshot;

/// Names this similar are offered for a pod that was not found.
const NEAR: f64 = 0.6;
const MOST_NEAR: usize = 5;

pub fn all(snapshot: &Snapshot) -> Result<Vec<&Pod>, Problem> {
    let pods = snapshot.kubelets_pods();
    match why_none(&pods, snapshot) {
        Some(hint) => Err(Problem::NoPods(hint)),
        None => require_the_bundles_root(&pods, snapshot).map(|()| pods),
    }
}

/// Finds each pod by its uid or `namespace/name`. Of pods with the same name, the newest is taken.
pub fn named<'a>(names: &[String], snapshot: &'a Snapshot) -> Result<Vec<&'a Pod>, Problem> {
    let pods = snapshot.kubelets_pods();
    require_the_bundles_root(&pods, snapshot)?;
    let find = |wanted: &String| {
        let wanted = wanted.trim();
        let is_it = |pod: &&Pod| pod.id.uid == wanted || pod.id.name.as_deref() == Some(wanted);
        let found = pods.iter().copied().filter(is_it);
        found.max_by_key(|pod| pod.bundles().map(|bundle| bundle.created).max()).ok_or_else(|| {
            let hint = if snapshot.pods().any(|pod| is_it(&pod)) {
                Hint::ItHasNoDirectory
            } else {
                why_none(&pods, snapshot).unwrap_or_else(|| Hint::NearMatches(near(wanted, &pods)))
            };
            Problem::NoSuchPod { wanted: wanted.into(), hint }
        })
    };
    names.iter().map(find).collect()
}

/// Why the pod's volumes cannot be planned: its directory was not listed, or is the wrong one.
pub fn directory_problem(pod: &Pod, snapshot: &Snapshot) -> Option<Problem> {
    match &pod.directory {
        Volumes::NoDirectory(problem) | Volumes::Unreadable(problem) => Some(problem.clone()),
        Volumes::Listed(_) => other_root(pod, snapshot),
    }
}

/// A problem if the pod's containers mount its files from another directory than the one that was
/// listed. That happens when the node's directories are mounted under a prefix like `/host`.
pub fn other_root(pod: &Pod, snapshot: &Snapshot) -> Option<Problem> {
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
fn require_the_bundles_root(pods: &[&Pod], snapshot: &Snapshot) -> Result<(), Problem> {
    let is_at_home = |pod: &&Pod| {
        pod.volumes().iter().any(|v| v.link().is_none() && !pod.mounting(v.path()).is_empty())
    };
    if pods.iter().any(is_at_home) {
        return Ok(());
    }
    pods.iter().find_map(|pod| other_root(pod, snapshot)).map_or(Ok(()), Err)
}

fn why_none(pods: &[&Pod], snapshot: &Snapshot) -> Option<Hint> {
    pods.is_empty().then(|| match (snapshot.unreadable.first(), snapshot.pods().next()) {
        (Some(problem), _) => Hint::Unreadable(Box::new(problem.clone())),
        (None, None) => Hint::NoBundles,
        (None, Some(_)) => Hint::NoDirectories,
    })
}

fn near(wanted: &str, pods: &[&Pod]) -> Vec<PodId> {
    let bare = |name: &str| name.rsplit('/').next().unwrap_or_default().to_lowercase();
    let closeness = |id: &PodId| {
        let (name, sought) = (bare(id.name.as_deref().unwrap_or_default()), bare(wanted));
        let is_part =
            name.contains(&sought) || sought.starts_with(&name) || id.uid.starts_with(wanted);
        strsim::normalized_damerau_levenshtein(&name, &sought) + f64::from(u8::from(is_part))
    };
    let mut near: Vec<_> = pods.iter().map(|pod| (closeness(&pod.id), &pod.id)).collect();
    near.retain(|(closeness, _)| *closeness >= NEAR);
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    near.into_iter().take(MOST_NEAR).map(|(_, id)| id.clone()).collect()
}
