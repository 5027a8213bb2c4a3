//! CRI-O's configuration files, merged as CRI-O merges them.
//!
//! It reads `crio.conf`, and then every file under `crio.conf.d`, whatever its name. A later file
//! replaces a setting, and the whole table of a runtime handler or a workload.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::model::Problem;

const MAIN_FILE: &str = "/etc/crio/crio.conf";
pub const DROP_INS: &str = "/etc/crio/crio.conf.d";
/// Named to come last. CRI-O sorts by bytes, so letters come after the usual digits.
pub const OUR_DROP_IN: &str = "/etc/crio/crio.conf.d/zz-relabel-helper.conf";

pub const HANDLERS: [&str; 3] = ["crio", "runtime", "runtimes"];

/// Tables by their name, such as the handlers `crun` and `runc`.
pub type Tables = BTreeMap<String, Table>;

/// Every file but ours, in the order in which CRI-O reads them.
pub struct CrioConfig(Vec<File>);

pub struct File {
    pub path: PathBuf,
    settings: Value,
}

impl CrioConfig {
    pub fn read() -> Result<Self, Problem> {
        let mut files = Vec::new();
        for path in std::iter::once(MAIN_FILE.into()).chain(drop_ins()?) {
            match fs::read_to_string(&path) {
                Ok(text) => files.push(File::parse(path, &text)?),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(Problem::input("read", &path, error)),
            }
        }
        Ok(Self(files))
    }

    /// What the last file that has this setting says.
    pub fn setting<T: DeserializeOwned>(&self, keys: &[&str]) -> Result<Option<T>, Problem> {
        self.0.iter().try_fold(None, |earlier, file| Ok(file.values(keys)?.pop().or(earlier)))
    }

    /// Each table at `keys`, from the last file that has one of that name.
    pub fn tables(&self, keys: &[&str]) -> Result<Tables, Problem> {
        let by_file: Result<Vec<_>, _> = self.0.iter().map(|file| file.tables(keys)).collect();
        Ok(by_file?.into_iter().flatten().collect())
    }

    /// Those that CRI-O reads after ours.
    pub fn later_files(&self) -> impl Iterator<Item = &File> {
        self.0.iter().filter(|file| file.path.starts_with(DROP_INS) && *file.path > *our_drop_in())
    }
}

impl File {
    pub fn parse(path: PathBuf, text: &str) -> Result<Self, Problem> {
        Ok(Self { settings: toml::from_str(text).map_err(|error| unfit(&path, error))?, path })
    }

    pub fn tables(&self, keys: &[&str]) -> Result<Tables, Problem> {
        Ok(self.values::<Tables>(keys)?.into_iter().flatten().collect())
    }

    /// There can be several, since `[crio.runtime]` and `[CRIO.runtime]` are one table to CRI-O.
    fn values<T: DeserializeOwned>(&self, keys: &[&str]) -> Result<Vec<T>, Problem> {
        let mut values = vec![&self.settings];
        for key in keys {
            let entries = values.into_iter().filter_map(Value::as_table).flatten();
            values =
                entries.filter(|(name, _)| name.eq_ignore_ascii_case(key)).map(|e| e.1).collect();
        }
        let typed = values.into_iter().map(|value| value.clone().try_into());
        typed.collect::<Result<_, _>>().map_err(|error| unfit(&self.path, error))
    }
}

pub fn our_drop_in() -> &'static Path {
    Path::new(OUR_DROP_IN)
}

/// How `table` spells the name of a setting. CRI-O's decoder ignores case there.
pub fn spelling<'a>(table: &'a Table, name: &'a str) -> &'a str {
    table.keys().find(|key| key.eq_ignore_ascii_case(name)).map_or(name, String::as_str)
}

pub fn field<'a>(table: &'a Table, name: &str) -> Option<&'a Value> {
    table.get(spelling(table, name))
}

/// Paths sort name by name, which is the order of Go's `filepath.Walk`.
fn drop_ins() -> Result<Vec<PathBuf>, Problem> {
    let mut paths = Vec::new();
    for entry in walkdir::WalkDir::new(DROP_INS) {
        match entry.map_err(io::Error::from) {
            Ok(entry) => paths.push(entry.into_path()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(Problem::input("list", DROP_INS.as_ref(), error)),
        }
    }
    paths.retain(|path| path.is_file() && path != our_drop_in());
    paths.sort();
    Ok(paths)
}

fn unfit(file: &Path, cause: toml::de::Error) -> Problem {
    Problem::CrioConfig { file: file.into(), cause: cause.into() }
}
