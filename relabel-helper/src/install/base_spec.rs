//! Reads containerd's OCI specs: a *base spec*, which every container's configuration starts from,
//! or the `config.json` of a container.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use serde_json::Value;

use super::engines;
use super::hook_file::{Fault, Hook, read_as_go_does};

/// The limit on open files that `ctr oci spec` prints. containerd normally drops this limit, but
/// keeps it if it comes from a base spec.
const DEFAULT_OPEN_FILES: u64 = 1024;

pub struct Spec(Value);

impl Spec {
    pub fn read(path: &Path) -> io::Result<Self> {
        read_as_go_does(path).map(Self)
    }

    /// The spec of the most recently created container of any pod. Sandboxes do not count, since
    /// they are not made from the base spec.
    pub fn of_newest_container() -> Option<Self> {
        let bundles = engines::containerd_stores().flat_map(fs::read_dir).flatten().flatten();
        let dated = |path: PathBuf| Some((path.metadata().ok()?.modified().ok()?, path));
        let mut files: Vec<_> =
            bundles.filter_map(|bundle| dated(bundle.path().join("config.json"))).collect();
        files.sort();
        let mut specs = files.iter().rev().flat_map(|(_, path)| Self::read(path));
        specs.find(|spec| spec.0["annotations"]["io.kubernetes.cri.container-type"] == "container")
    }

    /// The binary that our hook runs, or why it would label nothing. `None` if the spec lacks our
    /// hook.
    pub fn our_hook(&self) -> Option<Result<PathBuf, Fault>> {
        let mut ours = self.our_hooks();
        let (stage, hook) = ours.next()?;
        let is_in_place = ["prestart", "createruntime"].contains(&stage) && ours.next().is_none();
        Some(if is_in_place { hook.into_binary() } else { Err(Fault::WrongStages) })
    }

    /// Every hook in the spec that runs relabel-helper, with its stage in lower case.
    pub fn our_hooks(&self) -> impl Iterator<Item = (&str, Hook)> {
        let stages = self.0["hooks"].as_object().into_iter().flatten();
        let hooks = stages.flat_map(|(stage, hooks)| {
            let hooks =
                hooks.as_array().into_iter().flatten().flat_map(<Hook as Deserialize>::deserialize);
            hooks.map(move |hook| (stage.as_str(), hook))
        });
        hooks.filter(|(_, Hook { path, args, .. })| {
            path.ends_with("relabel-helper") || args.first().is_some_and(|a| a == "relabel-helper")
        })
    }

    /// Whether the limit on open files is the one from `ctr oci spec`. Any other limit is taken to
    /// be the operator's choice.
    pub fn has_default_file_limit(&self) -> bool {
        let mut limits = self.0["process"]["rlimits"].as_array().into_iter().flatten();
        limits.any(|limit| limit["type"] == "RLIMIT_NOFILE" && limit["hard"] == DEFAULT_OPEN_FILES)
    }
}
