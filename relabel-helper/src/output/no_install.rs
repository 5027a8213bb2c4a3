//! Why `install` wrote nothing, and the way out.

use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use super::escape::text;
use crate::model::{Destination, Engine, NoInstall, Search};
use crate::store::hooks_dir::{self, USUAL};
use crate::store::{crio_config, podman_config};

/// This directory survives a reboot, and is writable where `/usr` is not.
const IN_ETC: &str = USUAL[1];
const COPY_IT: &str = "give --copy-to a lasting place that only root can change, such as \
                       /usr/local/bin/relabel-helper, along with any flags that the hook is to have";

pub(super) fn engine(engine: Option<Engine>) -> &'static str {
    match engine {
        Some(Engine::CriO) => "CRI-O",
        Some(Engine::Podman) => "Podman",
        Some(Engine::Containerd) => "containerd",
        Some(Engine::Other) | None => "the engine",
    }
}

pub(super) fn list(paths: &[PathBuf]) -> String {
    paths.iter().map(text).collect::<Vec<_>>().join(", ")
}

/// How to have an engine read one more directory.
pub(super) fn how_to_add(search: &Search, directory: &Path) -> String {
    let all = search.directories.iter().map(PathBuf::as_path).chain([directory]);
    let all: Vec<_> = all.map(|directory| format!("{directory:?}")).collect();
    let put = |table, drop_ins| {
        let all = all.join(", ");
        format!(
            "put `hooks_dir = [{all}]` under `[{table}]` in a .conf file that sorts last in {drop_ins}"
        )
    };
    let crio = put("crio.runtime", crio_config::DROP_INS) + ", and restart CRI-O";
    match search.engine {
        Some(Engine::CriO) => crio,
        Some(_) => put("engine", podman_config::DROP_INS),
        None => format!("{crio} (for Podman: under `[engine]` in {})", podman_config::DROP_INS),
    }
}

/// The way out for an engine none of whose hooks directories is writable and survives a reboot.
pub(super) fn way_to_a_directory(search: &Search) -> String {
    if hooks_dir::reads(search, IN_ETC.as_ref()) {
        return "add a writable directory to its hooks_dir, or have the node's image or \
                configuration carry what `relabel-helper install --print --hooks-dir DIR` shows"
            .into();
    }
    let setting = how_to_add(search, IN_ETC.as_ref());
    format!("{setting}; then run `relabel-helper install --hooks-dir {IN_ETC}`")
}

impl Display for NoInstall {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoDirectory { search, unwritable } => {
                let causes = unwritable.iter().map(|(one, cause)| format!("{}: {cause}", text(one)));
                let causes = match causes.collect::<Vec<_>>() {
                    none if none.is_empty() => "its hooks_dir names no absolute path".into(),
                    causes => causes.join("; "),
                };
                let (engine, way) = (engine(search.engine), way_to_a_directory(search));
                write!(f, "{engine} reads no hooks directory that is writable and survives a reboot ({causes}); {way}")
            }
            Self::Unwritable { destination, directory, cause } => {
                write!(f, "cannot write in {}: {cause}; ", text(directory))?;
                match destination {
                    _ if cause.raw_os_error() == Some(libc::EACCES) => f.write_str("run as root"),
                    Destination::Binary => f.write_str(
                        "give --copy-to a writable place that survives a reboot, as under /usr/local or /opt",
                    ),
                    Destination::Entry => write!(
                        f,
                        "leave out --hooks-dir, or give it a writable directory that the engine's \
                         hooks_dir names, such as {IN_ETC}"
                    ),
                    Destination::DropIn => f.write_str(
                        "change CRI-O's drop-in in the node's image or configuration; --print shows it",
                    ),
                }
            }
            Self::Hidden { directory, by } => write!(
                f,
                "{} would hide an entry in {}, and cannot be removed; take it out of the node's \
                 image, or move its directory to the front of hooks_dir",
                text(by),
                text(directory)
            ),
            Self::BinaryIsInContainer => f.write_str(
                "the engine cannot run this binary where it is, in a container; give --copy-to \
                 PATH, or --binary PATH for one that is on the node",
            ),
            Self::RelativeBinary(path) => {
                write!(f, "--binary needs an absolute path, and {} is not one", text(path))
            }
            Self::MissingBinary(path) => write!(
                f,
                "{} does not exist, so the engine would skip the entry; put the binary there \
                 first, as --copy-to does, or use --print for another machine",
                text(path)
            ),
            Self::NotExecutable(path) => write!(
                f,
                "{} is not an executable file, so no container would start; name the binary, \
                 with mode 755",
                text(path)
            ),
            Self::NoExec(path) => write!(
                f,
                "{} is on a noexec mount, so no container would start; choose another place",
                text(path)
            ),
            Self::NotAFile(path) => write!(
                f,
                "a file is to be written as {}, but that names a directory or a special file",
                text(path)
            ),
            Self::Fleeting(place) => write!(
                f,
                "the hook's binary depends on {}, which is temporary, so it may be gone after a \
                 reboot; {COPY_IT}",
                text(place)
            ),
            Self::Replaceable(place) => write!(
                f,
                "another user owns or can write to {}, and so could replace the hook's binary, \
                 which the engine runs as root; {COPY_IT}",
                text(place)
            ),
            Self::UnknownFlags(entry) => write!(
                f,
                "cannot read the hook from {}, so its flags cannot be kept; first run \
                 `relabel-helper install` with the flags that it is to have",
                text(entry)
            ),
            Self::NothingToCopy => f.write_str(
                "the drop-in of --try-skip copies a node's runtime handlers, and there is no crio on \
                 PATH here; print it on a node, and use it on all that have the same CRI-O and \
                 configuration",
            ),
        }
    }
}
