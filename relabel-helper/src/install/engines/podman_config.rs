//! The `hooks_dir` of Podman's `containers.conf`, merged as Podman merges it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde::Deserialize;

use super::config_file::ConfigFile;
use crate::format::Fatal;

const VENDORS_FILE: &str = "/usr/share/containers/containers.conf";
const MAIN_FILE: &str = "/etc/containers/containers.conf";
pub const DROP_INS: &str = "/etc/containers/containers.conf.d";

#[derive(Deserialize)]
#[serde(untagged, expecting = "hooks_dir may hold only paths and {append = true}")]
enum ListItem {
    Directory(PathBuf),
    Attributes { append: Option<bool> },
}

/// The list as it is once every file is read. `None` if no file sets it.
pub fn hooks_dir(default: &str) -> Result<Option<Vec<PathBuf>>, Fatal> {
    let (old, new) = (merge(paths_before_6(), default), merge(paths_since_6(), default));
    let agree = matches!((&old, &new), (Ok(old), Ok(new)) if old == new);
    if agree || major_version().is_none_or(|major| major < 6) { old } else { new }
}

/// The `hooks_dir` of each file separately, so that a broken file does not hide the others'
/// settings.
pub fn each_hooks_dir() -> impl Iterator<Item = Result<Vec<PathBuf>, Fatal>> {
    let paths: BTreeSet<_> = paths_before_6().into_iter().chain(paths_since_6()).collect();
    let directories =
        |items: Vec<ListItem>| items.into_iter().filter_map(ListItem::directory).collect();
    paths.into_iter().map(move |path| Ok(directories(items_in(path)?.unwrap_or_default())))
}

fn merge(paths: Vec<PathBuf>, default: &str) -> Result<Option<Vec<PathBuf>>, Fatal> {
    let (mut merged, mut appends) = (None, false);
    for path in paths {
        let Some(items) = items_in(path)? else { continue };
        // Once a file has set `append`, that holds for later files too.
        appends = items.iter().rev().find_map(ListItem::append).unwrap_or(appends);
        let directories = merged.get_or_insert_with(|| vec![default.into()]);
        if !appends {
            directories.clear();
        }
        directories.extend(items.into_iter().filter_map(ListItem::directory));
    }
    Ok(merged)
}

fn items_in(path: PathBuf) -> Result<Option<Vec<ListItem>>, Fatal> {
    let file = ConfigFile::read("Podman", path)?;
    file.map_or(Ok(None), |file| file.setting(&["engine", "hooks_dir"]))
}

/// The files that Podman reads before version 6: each main file, followed by its drop-ins. The
/// vendor's file has no drop-ins.
fn paths_before_6() -> Vec<PathBuf> {
    let mut paths = vec![VENDORS_FILE.into()];
    for file in [MAIN_FILE.into()].into_iter().chain(users_file()) {
        let drop_ins = drop_ins(&file.with_extension("conf.d"));
        paths.extend([file].into_iter().chain(drop_ins));
    }
    paths
}

/// The files that Podman reads since version 6: one main file, and then all drop-ins in the order
/// of their names. Of drop-ins with the same name, only the one in the last directory is read.
fn paths_since_6() -> Vec<PathBuf> {
    let system = [VENDORS_FILE, MAIN_FILE].map(PathBuf::from);
    let directories = (system.iter())
        .flat_map(|file| ["conf.d", "rootful.conf.d"].map(|end| file.with_extension(end)))
        .chain(users_file().map(|file| file.with_extension("conf.d")));
    let by_name: BTreeMap<_, _> = (directories.flat_map(|directory| drop_ins(&directory)))
        .map(|path| (path.file_name().map(ToOwned::to_owned), path))
        .collect();
    let main = system.into_iter().chain(users_file()).rfind(|file| file.exists());
    main.into_iter().chain(by_name.into_values()).collect()
}

fn users_file() -> Option<PathBuf> {
    let home = env::var_os("XDG_CONFIG_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".config")))?;
    Some(home.join("containers/containers.conf"))
}

fn major_version() -> Option<u32> {
    let answer = Command::new("podman").arg("--version").output().ok()?.stdout;
    str::from_utf8(&answer).ok()?.strip_prefix("podman version ")?.split('.').next()?.parse().ok()
}

fn drop_ins(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = paths
        .filter(|path| path.as_os_str().as_encoded_bytes().ends_with(b".conf") && path.is_file())
        .collect();
    paths.sort();
    paths
}

impl ListItem {
    fn append(&self) -> Option<bool> {
        if let Self::Attributes { append } = self { *append } else { None }
    }

    fn directory(self) -> Option<PathBuf> {
        if let Self::Directory(directory) = self { Some(directory) } else { None }
    }
}
