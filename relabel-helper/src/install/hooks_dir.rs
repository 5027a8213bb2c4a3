//! The hooks.d directories: which of them the engines read, which one our *entry* (the JSON file
//! that makes an engine run the hook) belongs in, and where entries of ours already are.
//!
//! An engine reads a list of directories, and a file in a later directory *hides* one of the same
//! name in an earlier directory.

use std::fs;
use std::io::ErrorKind::PermissionDenied;
use std::path::{Path, PathBuf};

use selinux_relabel::internal::Engine;

use super::engines::crio_config::{self, CrioConfig};
use super::engines::{self, podman_config};
use super::hook_file::{Hook, read_as_go_does};
use crate::format::{Fatal, escape};
use crate::state::whole_file::check_writable;

pub const FILE_NAME: &str = "relabel-helper.json";
/// The usual hooks directories. Only the first is the engines' default, but people expect the
/// engines to read the others too.
const USUAL: [&str; 3] = [
    "/usr/share/containers/oci/hooks.d",
    "/etc/containers/oci/hooks.d",
    "/run/containers/oci/hooks.d",
];
/// This directory survives a reboot, and is writable where `/usr` is not.
pub const IN_ETC: &str = USUAL[1];
/// The directories that a reboot empties, or that the system cleans out.
const FLEETING: [&str; 5] = ["/run", "/var/run", "/tmp", "/var/tmp", "/dev/shm"];

/// Where one engine looks for hooks.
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
        match self.engine {
            Some(Engine::CriO) => "CRI-O",
            Some(_) => "Podman",
            None => "the engine",
        }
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

/// Where this node's engines look.
pub struct Readers {
    /// CRI-O's directories if the node has CRI-O, and otherwise Podman's.
    pub main: Search,
    /// Podman's directories, if the node has both engines.
    pub podman: Option<Search>,
}

impl Readers {
    pub fn find() -> Result<Self, Fatal> {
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

    pub fn all(&self) -> impl Iterator<Item = &Search> {
        [&self.main].into_iter().chain(&self.podman)
    }

    /// The directory to install in: the last of the main engine's that is writable and survives a
    /// reboot, and if possible one that Podman reads too.
    ///
    /// "Permission denied" does not rule a directory out. It means that we are not root, so the
    /// next directory would be no better, and `--print` needs no permission.
    pub fn best(&self) -> Result<&Path, Fatal> {
        // A relative directory depends on where the engine was started, which we do not know.
        let mut candidates: Vec<_> =
            self.main.directories.iter().filter(|directory| directory.is_absolute()).collect();
        if candidates.iter().any(|directory| is_lasting(directory)) {
            candidates.retain(|directory| is_lasting(directory));
        }
        candidates.sort_by_key(|one| self.podman.as_ref().is_some_and(|it| it.reads(one)));
        let mut unwritable = Vec::new();
        for directory in candidates.into_iter().rev() {
            match check_writable(directory) {
                Err(cause) if cause.raw_os_error() != Some(libc::EACCES) => {
                    unwritable.push(format!("{}: {cause}", escape::text(directory)));
                }
                _ => return Ok(directory),
            }
        }
        let (engine, way) = (self.main.engine_name(), self.main.way_to_a_directory());
        let message = |causes: &str| {
            format!(
                "{engine} reads no hooks directory that is writable and survives a reboot ({causes}); {way}"
            )
        };
        Err(if unwritable.is_empty() {
            Fatal::bad_input(message("its hooks_dir names no absolute path"))
        } else {
            Fatal::failed(message(&unwritable.join("; ")))
        })
    }

    /// The entries to remove when a new one is written to `directory`: those that would hide it.
    ///
    /// `copy` is the path that this binary is copied to, if any. With it, the list also has the
    /// entries that the new one hides, and any other entry that runs that copy.
    pub fn superseded(&self, directory: &Path, copy: Option<&Path>) -> Result<Vec<PathBuf>, Fatal> {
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
            return Err(Fatal::bad_input(format!(
                "{} would hide an entry in {}, and cannot be removed; take it out of the node's \
                 image, or move its directory to the front of hooks_dir",
                escape::text(stuck),
                escape::text(directory)
            )));
        }
        if copy.is_some() {
            let others = [entries_in(earlier, None), entries_in(&ever_named(|_| ()), copy)];
            entries.extend(others.concat().into_iter().filter(is_another).filter(is_removable));
        }
        Ok(without_aliases(entries))
    }
}

/// Refuses a directory that cannot be written to. `remedy` is the way out, other than being root.
pub fn require_writable(directory: &Path, remedy: &str) -> Result<(), Fatal> {
    check_writable(directory).map_err(|cause| {
        let remedy =
            if cause.raw_os_error() == Some(libc::EACCES) { "run as root" } else { remedy };
        Fatal::io("write in", directory, format_args!("{cause}; {remedy}"))
    })
}

pub fn is_lasting(directory: &Path) -> bool {
    !is_fleeting(&resolved(directory))
}

/// Goes by the name alone, and follows no symlink.
pub fn is_fleeting(path: &Path) -> bool {
    FLEETING.iter().any(|top| path.starts_with(top))
}

/// The entry of ours that the engine runs. If the engine is not known to read the directory
/// `named`, it is the entry in that directory.
pub fn entry_in_force(named: Option<&Path>) -> Option<PathBuf> {
    let main = Readers::find().ok().map(|readers| readers.main);
    let directories = match main.filter(|main| named.is_none_or(|named| main.reads(named))) {
        Some(main) => main.directories,
        None => vec![named?.into()],
    };
    let mut entries = directories.iter().map(|directory| directory.join(FILE_NAME));
    entries.rfind(|entry| entry.is_file()).filter(|entry| !is_abandoned(entry))
}

/// Whether the entry does nothing any more, since the pod that wrote it has gone.
pub fn is_abandoned(entry: &Path) -> bool {
    Hook::read(entry).is_some_and(|hook| {
        hook.owner().is_some_and(|owner| matches!(owner.try_exists(), Ok(false)))
    })
}

/// Every hooks directory that any configuration file of CRI-O or Podman names, even one that is
/// overridden, followed by the usual ones.
pub fn ever_named(mut on_broken_file: impl FnMut(&Fatal)) -> Vec<PathBuf> {
    let by_file = crio_config::each_hooks_dir().into_iter().chain(podman_config::each_hooks_dir());
    let named = by_file.flat_map(|named| named.inspect_err(&mut on_broken_file)).flatten();
    named.filter(|directory| directory.is_absolute()).chain(USUAL.map(PathBuf::from)).collect()
}

/// Our entries in these directories, or only those that run `binary`.
pub fn entries_in(directories: &[PathBuf], binary: Option<&Path>) -> Vec<PathBuf> {
    let is_meant = |entry: &PathBuf| {
        let runs = |binary| {
            let file = read_as_go_does(entry).unwrap_or_default();
            let hook = <Hook as serde::Deserialize>::deserialize(&file["hook"]);
            hook.is_ok_and(|hook| is_same(&hook.path, binary))
        };
        entry.symlink_metadata().is_ok() && binary.is_none_or(runs)
    };
    without_aliases(directories.iter().map(|one| one.join(FILE_NAME)).filter(is_meant).collect())
}

pub fn remove(entries: &[PathBuf]) -> Result<(), Fatal> {
    (entries.iter())
        .try_for_each(|path| fs::remove_file(path).map_err(|e| Fatal::io("remove", path, e)))
}

/// The directories that Podman reads, or `None` if there is no sign of Podman.
fn podmans() -> Result<Option<Search>, Fatal> {
    let directories = match podman_config::hooks_dir(USUAL[0])? {
        None if !engines::has_podman() => return Ok(None),
        None => vec![USUAL[0].into()],
        // Given an empty list, Podman falls back to these two, although that is deprecated.
        Some(none) if none.is_empty() => vec![USUAL[0].into(), USUAL[1].into()],
        Some(directories) => directories,
    };
    Ok(Some(Search { engine: Some(Engine::Podman), directories }))
}

fn without_aliases(paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut seen = std::collections::BTreeSet::new();
    paths.into_iter().filter(|path| seen.insert(resolved(path))).collect()
}

/// Compares with symlinks resolved: `/var/run` is `/run`, and on CoreOS `/usr/local` is
/// `/var/usrlocal`.
pub fn is_same(one: &Path, other: &Path) -> bool {
    resolved(one) == resolved(other)
}

/// Resolves the symlinks in the directories of `path` that exist. A link to a file is left as it
/// is, since removing such an entry removes the link and not its target.
fn resolved(path: &Path) -> PathBuf {
    let directory = path.ancestors().find(|part| part.is_dir());
    let real =
        directory.and_then(|d| Some(d.canonicalize().ok()?.join(path.strip_prefix(d).ok()?)));
    real.unwrap_or_else(|| path.into())
}
