//! Whether the engine would run the hook, and whether another file in hooks.d stands in its way.

use std::fs;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::path::{Path, PathBuf};

use super::{BaseSpec, Check, containerd};
use crate::model::{Engine, NoInstall, Problem, Search};
use crate::store::containerd_config::MainFile;
use crate::store::engines;
use crate::store::hook_file::{Fault, HookFile};
use crate::store::hooks_dir::{self, FILE_NAME, Readers};

/// The state of the hook's *entry*: the configuration that makes the engine run the hook.
pub enum Entry {
    /// Our file is in hooks.d. `binary` is what it runs, or why it would label nothing. `hides` is
    /// another file of ours that it overrides, in an earlier directory.
    Found {
        path: PathBuf,
        hides: Option<PathBuf>,
        binary: Result<PathBuf, Fault>,
        flags: Vec<String>,
    },
    /// Our file is in none of the engine's directories. `stray` is a file of ours where the engine
    /// does not look, and `obstacle` is why `install` would fail.
    Missing {
        search: Search,
        stray: Option<PathBuf>,
        obstacle: Option<NoInstall>,
    },
    /// The engine is containerd. `stray` is a file of ours in hooks.d, which containerd does not
    /// read.
    Containerd {
        file: MainFile,
        spec: BaseSpec,
        stray: Option<PathBuf>,
    },
    Unknown(Problem),
}

impl Entry {
    /// The binary that the engine runs, if all is well.
    pub fn binary(&self) -> Option<&Path> {
        match self {
            Self::Found { binary: Ok(binary), .. }
            | Self::Containerd { spec: BaseSpec::WithHook { binary, .. }, .. } => Some(binary),
            _ => None,
        }
    }
}

/// Checks our entry, and returns further checks for other files that are at fault. `named` is a
/// hooks directory to use instead of those in the engine's configuration.
pub fn check(named: Option<&Path>) -> (Entry, Vec<Check>) {
    if named.is_none()
        && let Some(file) = engines::containerd()
    {
        return match containerd::check(&file) {
            Ok((spec, others)) => (under_containerd(file, spec), others),
            Err(problem) => (Entry::Unknown(problem), Vec::new()),
        };
    }
    let (search, obstacle) = match (named, Readers::find()) {
        (Some(one), readers) => {
            let engine = readers.ok().and_then(|readers| readers.main.engine);
            (Search { engine, directories: vec![one.into()] }, None)
        }
        (None, Ok(readers)) => (readers.main.clone(), readers.best().err()),
        (None, Err(problem)) => return (Entry::Unknown(problem), Vec::new()),
    };
    let others = search.directories.iter().flat_map(|one| refused_files(one, search.engine));
    let others = others.collect();
    (entry(search, obstacle), others)
}

fn entry(search: Search, obstacle: Option<NoInstall>) -> Entry {
    let mut entries = hooks_dir::entries_in(&search.directories, None);
    entries.retain(|path| path.exists());
    match entries.pop() {
        Some(path) => found(path, entries.pop()),
        None => Entry::Missing { search, stray: stray(), obstacle },
    }
}

fn under_containerd(file: MainFile, spec: BaseSpec) -> Entry {
    match (&spec, stray()) {
        // The newest container has the hook although the base spec does not. So a plugin reads
        // hooks.d for containerd, as NRI's hook-injector does.
        (BaseSpec::WithoutHook { .. }, Some(path))
            if containerd::newest_container_has_hook() == Some(true) =>
        {
            found(path, None)
        }
        (_, stray) => Entry::Containerd { file, spec, stray },
    }
}

fn found(path: PathBuf, hides: Option<PathBuf>) -> Entry {
    let file = HookFile::read(&path);
    let flags = file.iter().flat_map(|file| file.hook.flags()).collect();
    Entry::Found { path, hides, binary: file.and_then(HookFile::into_binary), flags }
}

fn stray() -> Option<PathBuf> {
    let entries = hooks_dir::entries_in(&hooks_dir::ever_named(|_| ()), None);
    entries.into_iter().find(|path| path.exists())
}

fn refused_files(directory: &Path, engine: Option<Engine>) -> impl Iterator<Item = Check> {
    let own_stages: &[_] = if engine == Some(Engine::Podman) { &["precreate"] } else { &[] };
    let is_read = |path: &PathBuf| path.as_os_str().as_encoded_bytes().ends_with(b".json");
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(move |path| is_read(path) && !path.ends_with(FILE_NAME)).filter_map(|path| {
        match HookFile::read(&path).and_then(|file| file.validate(own_stages)).err()? {
            // The engine skips a dangling link, and may read what this user may not.
            Fault::Unreadable(e) if matches!(e.kind(), NotFound | PermissionDenied) => None,
            Fault::MissingBinary(_) => None,
            fault => Some(Check::OtherHook(path, fault)),
        }
    })
}
