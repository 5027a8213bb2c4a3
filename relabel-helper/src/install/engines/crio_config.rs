//! CRI-O's configuration files, merged as CRI-O merges them.
//!
//! CRI-O reads `crio.conf`, and then the *drop-ins*: every file under `crio.conf.d`, whatever its
//! name. A later file overrides single settings, but replaces the whole table of a runtime handler
//! (such as `crun`) or of a workload.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::config_file::{ConfigFile, Tables};
use crate::format::Fatal;

pub const MAIN_FILE: &str = "/etc/crio/crio.conf";
pub const DROP_INS: &str = "/etc/crio/crio.conf.d";
/// Our drop-in is named so that CRI-O reads it last. CRI-O sorts by bytes, so `zz` comes after the
/// digits that such names usually start with.
pub const OUR_DROP_IN: &str = "/etc/crio/crio.conf.d/zz-relabel-helper.conf";
pub const SOCKET: &str = "/var/run/crio/crio.sock";

pub const HANDLERS: [&str; 3] = ["crio", "runtime", "runtimes"];
pub const HOOKS_DIR: [&str; 3] = ["crio", "runtime", "hooks_dir"];

/// Every file but ours, in the order in which CRI-O reads them.
pub struct CrioConfig(Vec<ConfigFile>);

impl CrioConfig {
    pub fn read() -> Result<Self, Fatal> {
        files()?.collect::<Result<_, _>>().map(Self)
    }

    /// What the last file that has this setting says.
    pub fn setting<T: DeserializeOwned>(&self, keys: &[&str]) -> Result<Option<T>, Fatal> {
        self.0.iter().try_fold(None, |earlier, file| Ok(file.setting(keys)?.or(earlier)))
    }

    /// Each table at `keys`, from the last file that has one of that name.
    pub fn tables(&self, keys: &[&str]) -> Result<Tables, Fatal> {
        let by_file: Result<Vec<_>, _> = self.0.iter().map(|file| file.tables(keys)).collect();
        Ok(by_file?.into_iter().flatten().collect())
    }

    /// The drop-ins that CRI-O reads after ours.
    pub fn later_files(&self) -> impl Iterator<Item = &ConfigFile> {
        let ours = Path::new(OUR_DROP_IN);
        self.0.iter().filter(|file| file.path.starts_with(DROP_INS) && *file.path > *ours)
    }
}

/// The `hooks_dir` of each file separately, so that a broken file does not hide the others'
/// settings.
pub fn each_hooks_dir() -> Vec<Result<Vec<PathBuf>, Fatal>> {
    let named_in = |file: Result<ConfigFile, _>| Ok(file?.setting(&HOOKS_DIR)?.unwrap_or_default());
    files().map_or_else(|problem| vec![Err(problem)], |files| files.map(named_in).collect())
}

fn files() -> Result<impl Iterator<Item = Result<ConfigFile, Fatal>>, Fatal> {
    let paths = std::iter::once(MAIN_FILE.into()).chain(drop_ins()?);
    Ok(paths.filter_map(|path| ConfigFile::read("CRI-O", path).transpose()))
}

/// The drop-ins other than ours, in CRI-O's order. Rust sorts paths component by component, which
/// is also the order of Go's `filepath.Walk`.
fn drop_ins() -> Result<Vec<PathBuf>, Fatal> {
    let mut paths = Vec::new();
    for entry in walkdir::WalkDir::new(DROP_INS) {
        match entry.map_err(io::Error::from) {
            Ok(entry) => paths.push(entry.into_path()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(Fatal::input("list", DROP_INS.as_ref(), error)),
        }
    }
    paths.retain(|path| path.is_file() && path != Path::new(OUR_DROP_IN));
    paths.sort();
    Ok(paths)
}
