//! Commands for an operator to paste. Each looks where the run that suggests it looked.

use std::ffi::OsStr;
use std::path::Path;

use selinux_relabel::kubelet::{DEFAULT_ROOT, Root};
use selinux_relabel::{Label, Level};

use super::escape;
use crate::model::PodId;
use crate::node::Places;

pub fn apply_to_pod(pod: &PodId, places: &Places) -> String {
    apply(&["--pod".as_ref(), pod.name.as_ref().unwrap_or(&pod.uid).as_ref()], places)
}

/// For a path that a pod may control, so that it cannot put a link there before the command runs.
pub fn apply_to_path(path: &Path, label: &Label, places: &Places) -> String {
    let label = label.to_string();
    apply(&["--no-follow".as_ref(), "--context".as_ref(), label.as_ref(), path.as_ref()], places)
}

/// With a place for the operator to fill in the pod's uid.
pub fn apply_to_some_pod(level: &Level, places: &Places) -> String {
    let (level, directory) =
        (level.to_string(), Root::new(&places.kubelet_root).pod_directory("POD_UID"));
    apply(&["--level".as_ref(), level.as_ref(), directory.as_ref()], places)
}

fn apply(arguments: &[&OsStr], places: &Places) -> String {
    let kubelet = Some(&places.kubelet_root).filter(|root| *root != Path::new(DEFAULT_ROOT));
    let roots = (kubelet.map(|root| ("--kubelet-root", root)).into_iter())
        .chain(places.engine_roots.iter().map(|root| ("--engine-root", root)))
        .flat_map(|(flag, root)| [flag.as_ref(), root.as_os_str()]);
    let words: Vec<_> = arguments.iter().copied().chain(roots).map(escape::shell).collect();
    format!("relabel-helper apply {}", words.join(" "))
}
