//! Commands for an operator to paste. Each looks where the run that suggests it looked.

use std::ffi::OsStr;
use std::path::Path;

use selinux_relabel::internal::{Item, Places, PodId, Role};
use selinux_relabel::kubelet::DEFAULT_ROOT;
use selinux_relabel::{Label, Relabelling};

use super::escape;

pub fn apply_to_pod(pod: &PodId, places: &Places) -> String {
    apply(&["--pod".as_ref(), pod.name.as_ref().unwrap_or(&pod.uid).as_ref()], places)
}

/// For a path that a pod may control, so that it cannot put a link there before the command runs.
pub fn apply_to_path(path: &Path, label: &Label, places: &Places) -> String {
    let label = label.to_string();
    apply(&["--no-follow".as_ref(), "--context".as_ref(), label.as_ref(), path.as_ref()], places)
}

/// The command that finishes what the hook or `watch` was to do for one item.
pub fn apply_to_item(item: &Item, places: &Places) -> Option<String> {
    let (claim, path) = item.claim().zip(item.subject.path())?;
    let container = claim.by.as_ref()?;
    let places = places.with_root_of(container);
    // `--pod` leaves out hostPaths, and volumes that none of the pod's containers mounts yet.
    let is_covered = container.is_sandbox()
        || (container.role == Role::Member
            && item.subject.volume().is_some()
            && container.binds.iter().any(|bind| bind.source == path));
    match &item.pod {
        Some(pod) if is_covered => Some(apply_to_pod(pod, &places)),
        // A path gets its label even where the hook would have left it as it is.
        _ if claim.relabelling != Relabelling::Wanted => None,
        _ => Some(apply_to_path(path, &claim.label, &places)),
    }
}

/// What to append to a command, each flag with a space before it.
pub fn flags_for(places: &Places) -> String {
    let kubelet = Some(&places.kubelet_root).filter(|root| *root != Path::new(DEFAULT_ROOT));
    (kubelet.map(|root| ("--kubelet-root", root)).into_iter())
        .chain(places.engine_roots.iter().map(|root| ("--engine-root", root)))
        .chain(places.host_volumes.iter().map(|directory| ("--host-volumes", directory)))
        .fold(String::new(), |flags, (flag, root)| {
            format!("{flags} {flag} {}", escape::shell(root))
        })
}

pub fn apply(arguments: &[&OsStr], places: &Places) -> String {
    format!("relabel-helper apply {}{}", escape::words(arguments), flags_for(places))
}
