//! The plan for paths that the operator gave, with one label.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use selinux_relabel::Label;
use selinux_relabel::kubelet::{Pod, Volume};

use super::{Item, Step, Subject, Survey};
use crate::escape;
use crate::exit::{Exit, Fatal};
use crate::node::PodId;

/// Fails, so that nothing is written, if any path is missing or the paths span several pods.
pub fn plan(
    paths: &[PathBuf],
    label: &Label,
    force: bool,
    survey: &Survey,
) -> Result<Vec<Item>, Fatal> {
    let step = Step::Label { label: label.clone(), by: None };
    let mut items = Vec::new();
    for given in paths {
        let resolved =
            given.canonicalize().map_err(|e| Fatal::io(Exit::BadInput, "open", given, &e))?;
        let subject = Subject::Path { given: given.clone(), resolved: resolved.clone() };
        match Pod::containing(&resolved, &survey.mounts) {
            None => items.push(Item::new(None, subject, step.clone())),
            Some(pod) => items.extend(in_pod(&pod, &resolved, subject, &step, force, survey)?),
        }
    }
    let pods: BTreeSet<_> = items.iter().filter_map(|item| item.pod.as_ref()).collect();
    if pods.len() > 1 && !force {
        let message = format!(
            "the paths belong to {} pods, and one label must not cover several; \
             --all-pods gives each its own",
            pods.len()
        );
        return Err(Fatal::new(Exit::Refused, message));
    }
    Ok(items)
}

fn in_pod(
    pod: &Pod,
    path: &Path,
    subject: Subject,
    step: &Step,
    force: bool,
    survey: &Survey,
) -> Result<Vec<Item>, Fatal> {
    let id = PodId { name: None, uid: pod.uid().to_string_lossy().into() };
    let volumes = pod.volumes(&survey.mounts)?;
    let means_all = path == pod.directory() || path == pod.directory().join("volumes");
    let is_meant = |volume: &&Volume| {
        if means_all { !volume.kind().is_pod_file() } else { volume.path().starts_with(path) }
    };
    let meant: Vec<_> = volumes.iter().filter(is_meant).collect();
    // Among a pod's volumes an unmanaged one is passed over. Asked for alone, it is refused.
    let is_allowed = |volume: &&Volume| volume.kind().is_managed() || !volume.is_visible();
    if meant.iter().any(is_allowed) || (means_all && !meant.is_empty()) {
        return Ok(meant
            .into_iter()
            .map(|volume| Item::for_volume(&id, volume, step.clone()))
            .collect());
    }

    let holder = volumes.iter().find(|volume| path.starts_with(volume.path()));
    let step = if means_all {
        Step::Skip("the pod has no volumes".into())
    } else if force || holder.is_some_and(|volume| volume.kind().is_managed()) {
        step.clone()
    } else {
        let path = escape::text(path);
        Step::Fail(Fatal::new(Exit::Refused, format!("kubelet never has {path} relabelled")))
    };
    Ok(vec![Item::new(Some(&id), subject, step)])
}
