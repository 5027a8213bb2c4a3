//! Where an engine looks for hooks, and how to have it look elsewhere.

use std::path::{Path, PathBuf};

use selinux_relabel::internal::Engine;

use super::engines::{config_file, crio_config, podman_config};

/// The usual hooks directories. Only the first is the engines' default, but people expect the
/// engines to read the others too.
pub const USUAL: [&str; 3] = [
    "/usr/share/containers/oci/hooks.d",
    "/etc/containers/oci/hooks.d",
    "/run/containers/oci/hooks.d",
];
/// This directory survives a reboot, and is writable where `/usr` is not.
pub const IN_ETC: &str = USUAL[1];

/// Where an engine looks for hooks. A file hides those of the same name in earlier directories.
#[derive(Clone, Debug)]
pub struct Search {
    /// `None` if there is no sign of CRI-O or Podman. `directories` then has their usual default.
    pub engine: Option<Engine>,
    pub directories: Vec<PathBuf>,
}

impl Search {
    pub fn reads(&self, directory: &Path) -> bool {
        self.directories.iter().any(|one| is_same(one, directory))
    }

    pub fn engine_name(&self) -> &'static str {
        config_file::engine_name(self.engine)
    }

    /// How to have the engine read one more directory.
    pub fn how_to_add(&self, directory: &Path) -> String {
        let all = self.directories.iter().map(PathBuf::as_path).chain([directory]);
        let all = all.map(|directory| format!("{directory:?}")).collect::<Vec<_>>().join(", ");
        let put = |table, drop_ins| {
            format!(
                "put `hooks_dir = [{all}]` under `[{table}]` in a .conf file that sorts last in {drop_ins}"
            )
        };
        let crio = put("crio.runtime", crio_config::DROP_INS) + ", and restart CRI-O";
        match self.engine {
            Some(Engine::CriO) => crio,
            Some(_) => put("engine", podman_config::DROP_INS),
            None => format!("{crio} (for Podman: under `[engine]` in {})", podman_config::DROP_INS),
        }
    }

    /// The way out if none of the directories is writable and survives a reboot.
    pub fn way_to_a_directory(&self) -> String {
        if self.reads(IN_ETC.as_ref()) {
            return "add a writable directory to its hooks_dir, or have the node's image or \
                    configuration carry what `relabel-helper install --print --hooks-dir DIR` shows"
                .into();
        }
        let setting = self.how_to_add(IN_ETC.as_ref());
        format!("{setting}; then run `relabel-helper install --hooks-dir {IN_ETC}`")
    }
}

/// Compares with symlinks resolved: `/var/run` is `/run`, and on CoreOS `/usr/local` is
/// `/var/usrlocal`.
pub fn is_same(one: &Path, other: &Path) -> bool {
    resolved(one) == resolved(other)
}

/// Resolves the symlinks in the directories of `path` that exist. A link to a file is left as it
/// is, since removing such an entry removes the link and not its target.
pub fn resolved(path: &Path) -> PathBuf {
    let directory = path.ancestors().find(|part| part.is_dir());
    let real =
        directory.and_then(|d| Some(d.canonicalize().ok()?.join(path.strip_prefix(d).ok()?)));
    real.unwrap_or_else(|| path.into())
}
