//! The `hooks_dir` of Podman's `containers.conf`, merged as Podman merges it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::Deserialize;

use super::config_file::ConfigFile;
use crate::model::{Engine, Problem};

const VENDORS_FILE: &str = "/usr/share/containers/containers.conf";
const MAIN_FILE: &str = "/etc/containers/containers.conf";
pub const DROP_INS: &str = "/etc/containers/containers.conf.d";

#[derive(Deserialize)]
#[serde(untagged, expecting = "hooks_dir may hold only paths and {append = true}")]
enum Item {
    Directory(PathBuf),
    Attributes { append: Option<bool> },
}

/// The list as it is once every file is read. `None` if no file sets it.
pub fn hooks_dir(default: &str) -> Result<Option<Vec<PathBuf>>, Problem> {
    let (mut merged, mut appends) = (None, false);
    for path in paths() {
        let Some(items) = items_in(path)? else { continue };
        // Once a file has set the attribute, it holds for later files too.
        appends = items.iter().rev().find_map(Item::append).unwrap_or(appends);
        let directories = merged.get_or_insert_with(|| vec![default.into()]);
        if !appends {
            directories.clear();
        }
        directories.extend(items.into_iter().filter_map(Item::directory));
    }
    Ok(merged)
}

/// What each file says, so that a broken one does not hide the others.
pub fn each_hooks_dir() -> impl Iterator<Item = Result<Vec<PathBuf>, Problem>> {
    paths()
        .map(|path| Ok(items_in(path)?.into_iter().flatten().filter_map(Item::directory).collect()))
}

fn items_in(path: PathBuf) -> Result<Option<Vec<Item>>, Problem> {
    let file = ConfigFile::read(Engine::Podman, path)?;
    file.map_or(Ok(None), |file| file.setting(&["engine", "hooks_dir"]))
}

fn paths() -> impl Iterator<Item = PathBuf> {
    let home = env::var_os("XDG_CONFIG_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".config")));
    let users_file = home.map(|home| home.join("containers/containers.conf"));
    let with_drop_ins =
        [MAIN_FILE.into()].into_iter().chain(users_file).flat_map(|file: PathBuf| {
            let drop_ins = drop_ins(&file.with_extension("conf.d"));
            [file].into_iter().chain(drop_ins)
        });
    [VENDORS_FILE.into()].into_iter().chain(with_drop_ins)
}

fn drop_ins(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = paths
        .filter(|path| path.as_os_str().as_encoded_bytes().ends_with(b".conf") && path.is_file())
        .collect();
    paths.sort();
    paths
}

impl Item {
    fn append(&self) -> Option<bool> {
        if let Self::Attributes { append } = self { *append } else { None }
    }

    fn directory(self) -> Option<PathBuf> {
        if let Self::Directory(directory) = self { Some(directory) } else { None }
    }
}
