//! hooks.d: where the engines look, which directory our entry belongs in, and where it is.

use std::fs;
use std::io::ErrorKind::PermissionDenied;
use std::path::{Path, PathBuf};

use super::crio_config::{self, CrioConfig};
use super::hook_file::{HookFile, read_as_go_does};
use super::whole_file::{self, check_writable};
use super::{engines, podman_config};
use crate::model::{Engine, NoInstall, Problem, Search};

pub const FILE_NAME: &str = "relabel-helper.json";
/// The engines' only default comes first. The others are where people expect them to look.
pub const USUAL: [&str; 3] = [
    "/usr/share/containers/oci/hooks.d",
    "/etc/containers/oci/hooks.d",
    "/run/containers/oci/hooks.d",
];
/// What a reboot empties.
const FLEETING: [&str; 4] = ["/run", "/var/run", "/tmp", "/dev/shm"];

/// Where this node's engines look.
pub struct Readers {
    /// CRI-O's if the node has it, and otherwise Podman's.
    pub main: Search,
    /// Podman's, if it is there beside CRI-O.
    pub podman: Option<Search>,
}

impl Readers {
    pub fn find() -> Result<Self, Problem> {
        if !engines::has_crio() {
            let unknown = || Search { engine: None, directories: vec![USUAL[0].into()] };
            return Ok(Self { main: podmans()?.unwrap_or_else(unknown), podman: None });
        }
        let configured = CrioConfig::read()?.setting(&crio_config::HOOKS_DIR)?;
        let directories = configured.unwrap_or_else(|| vec![USUAL[0].into()]);
        // A mistake in Podman's files is no reason to leave the pods without the hook.
        let podman = podmans().ok().flatten();
        Ok(Self { main: Search { engine: Some(Engine::CriO), directories }, podman })
    }

    /// The last that is writable and lasts, and if possible one that Podman reads too.
    ///
    /// Not being root rules none out: the next would be no better, and `--print` needs no right.
    pub fn best(&self) -> Result<&Path, NoInstall> {
        // A relative one is relative to wherever the engine was started.
        let mut candidates: Vec<_> =
            self.main.directories.iter().filter(|directory| directory.is_absolute()).collect();
        if candidates.iter().any(|directory| is_lasting(directory)) {
            candidates.retain(|directory| is_lasting(directory));
        }
        candidates.sort_by_key(|one| self.podman.as_ref().is_some_and(|it| reads(it, one)));
        let mut unwritable = Vec::new();
        for directory in candidates.into_iter().rev() {
            match check_writable(directory) {
                Err(cause) if cause.raw_os_error() != Some(libc::EACCES) => {
                    unwritable.push((directory.clone(), cause.into()));
                }
                _ => return Ok(directory),
            }
        }
        Err(NoInstall::NoDirectory { search: self.main.clone(), unwritable })
    }

    /// The entries that must go once there is one in `directory`: those that would hide it.
    ///
    /// With `copy`, also those that it hides, and any other that runs that binary.
    pub fn superseded(
        &self,
        directory: &Path,
        copy: Option<&Path>,
    ) -> Result<Vec<PathBuf>, NoInstall> {
        let all = &self.main.directories[..];
        let (earlier, later) = match all.iter().rposition(|one| is_same(one, directory)) {
            Some(position) => all.split_at(position),
            None => Default::default(),
        };
        let is_another = |entry: &PathBuf| !is_same(entry, &directory.join(FILE_NAME));
        let is_removable = |entry: &PathBuf| {
            let answer = check_writable(entry.parent().unwrap_or(entry));
            answer.err().is_none_or(|cause| cause.kind() == PermissionDenied)
        };
        let mut entries = entries_in(later, None);
        entries.retain(is_another);
        if let Some(stuck) = entries.iter().find(|entry| !is_removable(entry)) {
            return Err(NoInstall::Hidden { directory: directory.into(), by: stuck.clone() });
        }
        if copy.is_some() {
            let others = [entries_in(earlier, None), entries_in(&ever_named(|_| ()), copy)];
            entries.extend(others.concat().into_iter().filter(is_another).filter(is_removable));
        }
        Ok(without_aliases(entries))
    }
}

pub fn reads(search: &Search, directory: &Path) -> bool {
    search.directories.iter().any(|one| is_same(one, directory))
}

pub fn is_lasting(directory: &Path) -> bool {
    let real = resolved(directory);
    !FLEETING.iter().any(|top| real.starts_with(top))
}

/// Every directory that any file of either engine's names, and the usual ones.
pub fn ever_named(mut on_broken_file: impl FnMut(&Problem)) -> Vec<PathBuf> {
    let by_file = crio_config::each_hooks_dir().into_iter().chain(podman_config::each_hooks_dir());
    let named = by_file.flat_map(|named| named.inspect_err(&mut on_broken_file)).flatten();
    named.filter(|directory| directory.is_absolute()).chain(USUAL.map(PathBuf::from)).collect()
}

/// Our entries in these directories, or only those that run `binary`.
pub fn entries_in(directories: &[PathBuf], binary: Option<&Path>) -> Vec<PathBuf> {
    let is_meant = |entry: &PathBuf| {
        let runs = |binary| {
            let file = read_as_go_does(entry).unwrap_or_default();
            file["hook"]["path"].as_str().is_some_and(|path| is_same(path.as_ref(), binary))
        };
        entry.symlink_metadata().is_ok() && binary.is_none_or(runs)
    };
    without_aliases(directories.iter().map(|one| one.join(FILE_NAME)).filter(is_meant).collect())
}

/// Even if it is there already: CRI-O drops an entry whose binary is missing, until the next event.
pub fn write(entry: &HookFile, path: &Path) -> Result<(), Problem> {
    // Half a file would stop CRI-O from starting. It reads only `*.json`, so never the draft.
    whole_file::replace(path, whole_file::with_text(&entry.text()))
        .map_err(|error| Problem::io("write", path, error))
}

pub fn remove(entries: &[PathBuf]) -> Result<(), Problem> {
    (entries.iter())
        .try_for_each(|path| fs::remove_file(path).map_err(|e| Problem::io("remove", path, e)))
}

/// `None` if there is no sign of Podman.
fn podmans() -> Result<Option<Search>, Problem> {
    let directories = match podman_config::hooks_dir(USUAL[0])? {
        None if !engines::has_podman() => return Ok(None),
        None => vec![USUAL[0].into()],
        // Podman's deprecated fallback.
        Some(none) if none.is_empty() => vec![USUAL[0].into(), USUAL[1].into()],
        Some(directories) => directories,
    };
    Ok(Some(Search { engine: Some(Engine::Podman), directories }))
}

fn without_aliases(paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut seen = std::collections::BTreeSet::new();
    paths.into_iter().filter(|path| seen.insert(resolved(path))).collect()
}

/// `/var/run` is `/run`, and on CoreOS `/usr/local` is `/var/usrlocal`.
fn is_same(one: &Path, other: &Path) -> bool {
    resolved(one) == resolved(other)
}

/// Without symlinks, as far as it exists. A link to a file stays, since it is removed as itself.
fn resolved(path: &Path) -> PathBuf {
    let directory = path.ancestors().find(|part| part.is_dir());
    let real =
        directory.and_then(|d| Some(d.canonicalize().ok()?.join(path.strip_prefix(d).ok()?)));
    real.unwrap_or_else(|| path.into())
}
