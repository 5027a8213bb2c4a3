//! Checks that containerd's base spec has the hook, and nothing that harms the containers.
//!
//! containerd has no hooks.d. It takes hooks from a *base spec*: a file that every container's
//! configuration starts from.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Check;
use crate::model::Problem;
use crate::store::base_spec::Spec;
use crate::store::containerd_config::{ContainerdConfig, MainFile};
use crate::store::hook_file::Fault;

/// What the base spec of containerd's default runtime has.
pub enum BaseSpec {
    /// The runtime has no base spec, or its base spec lacks the hook.
    WithoutHook {
        runtime: String,
    },
    Broken {
        path: PathBuf,
        fault: Fault,
    },
    /// The base spec has the hook, but `enable_selinux` is off, so no container has a label for the
    /// hook to apply.
    WithoutSelinux {
        path: PathBuf,
    },
    WithHook {
        path: PathBuf,
        binary: PathBuf,
        newest_container_lacks_it: bool,
    },
}

/// Checks the default runtime's base spec. Also returns a [`Check::FileLimit`] for the base spec of
/// any runtime that still has the default limit on open files.
pub fn check(file: &MainFile) -> Result<(BaseSpec, Vec<Check>), Problem> {
    let config = file.read()?;
    let paths: BTreeSet<_> = config.base_specs.values().cloned().collect();
    let limits = |path: &PathBuf| Spec::read(path).is_ok_and(|spec| spec.has_default_file_limit());
    Ok((base_spec(config), paths.into_iter().filter(limits).map(Check::FileLimit).collect()))
}

/// `None` if no pod has a container.
pub fn newest_container_has_hook() -> Option<bool> {
    Spec::of_newest_container().map(|spec| spec.our_hook().is_some())
}

fn base_spec(mut config: ContainerdConfig) -> BaseSpec {
    let path = config.base_specs.remove(&config.default_runtime);
    let without_hook = BaseSpec::WithoutHook { runtime: config.default_runtime };
    let Some(path) = path else { return without_hook };
    match Spec::read(&path).map_or_else(|e| Some(Err(Fault::Unreadable(e))), |s| s.our_hook()) {
        None => without_hook,
        Some(Err(fault)) => BaseSpec::Broken { path, fault },
        Some(Ok(_)) if !config.has_selinux => BaseSpec::WithoutSelinux { path },
        Some(Ok(binary)) => {
            let newest_container_lacks_it = newest_container_has_hook() == Some(false);
            BaseSpec::WithHook { path, binary, newest_container_lacks_it }
        }
    }
}
