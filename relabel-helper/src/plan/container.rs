//! The hook's plan, for one container that is starting.
//!
//! A mount is chosen by its source alone, and only if that is, to the letter, a volume found in the
//! pod's own directory. Nothing else that the container mounts is even looked at.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use selinux_relabel::kubelet::{Volume, VolumeKind};

use super::{Item, Step, Subject, Survey};
use crate::cli::HookArgs;
use crate::escape;
use crate::exit::{Exit, Fatal};
use crate::node::{Container, NoPod};

pub fn plan(container: &Container, args: &HookArgs, survey: &Survey) -> Vec<Item> {
    let pod = container.pod.as_ref().ok();
    let step = Step::for_container(container);
    let everything = |step| vec![Item::new(pod, Subject::Everything, step)];
    let volumes = match (&step, &container.pod) {
        _ if container.is_sandbox => return everything(Step::Skip("it is a sandbox".into())),
        (Step::Skip(_) | Step::Fail(_), _) => return everything(step),
        (_, Err(NoPod::NoSource)) => Vec::new(),
        (_, Err(reason)) => return everything(Step::Fail(Fatal::new(Exit::Refused, reason))),
        (_, Ok(pod)) => match survey.volumes(pod) {
            Ok(volumes) => volumes,
            Err(error) => {
                let message = format!("{error}; is --kubelet-root right?");
                return everything(Step::Fail(Fatal::new(Exit::Failed, message)));
            }
        },
    };

    let allowed = Allowed::new(&args.allow_host_path, survey);
    let mut items = Vec::new();
    for (pod, volume) in pod.into_iter().flat_map(|pod| volumes.iter().map(move |v| (pod, v))) {
        if container.mounts(volume.path()) {
            items.push(if allowed.holds_sub_path(volume) {
                Item::new(Some(pod), Subject::HostPath(volume.path().into()), step.clone())
            } else {
                Item::for_volume(pod, volume, step.clone())
            });
        } else if args.whole_pod && !volume.is_sub_path() && !volume.kind().is_pod_file() {
            let step = if volume.can_be_shared() && has_sub_path_mounts(volume, survey) {
                Step::Skip("a pod mounts a subPath of it".into())
            } else {
                step.clone()
            };
            items.push(Item::for_volume(pod, volume, step));
        }
    }

    let sources: BTreeSet<_> = container.binds.iter().map(|bind| &bind.source).collect();
    for source in sources {
        let step = if volumes.iter().any(|volume| volume.path() == source) {
            continue;
        } else if is_kubelets(source, survey) {
            Step::Skip("not one of this pod's volumes".into())
        } else if allowed.contains(source) {
            step.clone()
        } else if is_the_engines(source) {
            continue;
        } else {
            Step::Skip("not under --allow-host-path".into())
        };
        items.push(Item::new(pod, Subject::HostPath(source.clone()), step));
    }
    if items.is_empty() {
        let root = escape::text(survey.pods_dir.root());
        return everything(Step::Skip(format!("it mounts no volume from {root}")));
    }
    items
}

/// The directories of `--allow-host-path`, with the operator's symlinks resolved.
struct Allowed<'a> {
    directories: Vec<PathBuf>,
    survey: &'a Survey,
}

impl<'a> Allowed<'a> {
    fn new(directories: &[PathBuf], survey: &'a Survey) -> Self {
        let resolve = |directory: &PathBuf| {
            let may_touch = survey.mounts.can_hold_labels(directory);
            let resolved = may_touch.then(|| directory.canonicalize().ok()).flatten();
            resolved.unwrap_or_else(|| directory.clone())
        };
        Self { directories: directories.iter().map(resolve).collect(), survey }
    }

    /// `..` and symlinks in the source are refused when it is opened.
    fn contains(&self, source: &Path) -> bool {
        self.directories.iter().any(|directory| source.starts_with(directory))
    }

    /// Whether this is a hostPath's subPath that is bound from an allowed directory.
    fn holds_sub_path(&self, volume: &Volume) -> bool {
        let holds_it = |directory: &PathBuf| {
            let locations = self.survey.mounts.locate(directory).zip(volume.location());
            locations.is_some_and(|(directory, part)| directory.contains(part))
        };
        volume.kind() == VolumeKind::HostPath
            && volume.is_visible()
            && self.directories.iter().any(holds_it)
            && !has_kubelets_files(volume.path(), self.survey)
    }
}

/// By its spelling, which covers pods' own mounts, or under any name that a bind mount gives it.
fn is_kubelets(source: &Path, survey: &Survey) -> bool {
    source.starts_with(survey.pods_dir.resolved_root())
        || source.starts_with(survey.pods_dir.resolved())
        || has_kubelets_files(source, survey)
}

fn has_kubelets_files(path: &Path, survey: &Survey) -> bool {
    let (mounts, pods_dir) = (&survey.mounts, &survey.pods_dir);
    let Some(location) = mounts.locate(path) else { return false };
    // A pod's volumes may be on another disk than the root, or on a tmpfs of their own.
    let is_in =
        |directory: &Path| mounts.locate(directory).is_some_and(|place| place.contains(&location));
    is_in(pods_dir.resolved_root())
        || is_in(pods_dir.resolved())
        || (location.is_on_tmpfs()
            && mounts.overlapping(&location).any(|point| {
                pods_dir.uid_of(point).is_some()
                    && !is_sub_path(point)
                    && is_in(point)
                    && mounts.locate(point).is_some_and(|top| top.path() == Path::new("/"))
            }))
}

fn is_sub_path(point: &Path) -> bool {
    point.ancestors().nth(3).is_some_and(|above| above.ends_with("volume-subpaths"))
}

fn has_sub_path_mounts(volume: &Volume, survey: &Survey) -> bool {
    volume.location().is_some_and(|location| survey.mounts.overlapping(location).any(is_sub_path))
}

/// `resolv.conf`, `/dev/shm` and the like, which the engine labels and which need no log line.
fn is_the_engines(source: &Path) -> bool {
    let mut above = source.ancestors().skip(1);
    above.next().is_some_and(|parent| parent.ends_with("userdata"))
        || above.next().is_some_and(|grandparent| grandparent.ends_with("sandboxes"))
}
