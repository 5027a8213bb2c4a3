//! One of an engine's TOML files. Keys match in any case, as they do in the engines' Go decoder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::format::{Fatal, escape};

/// Tables by their name, such as the handlers `crun` and `runc`.
pub type Tables = BTreeMap<String, Table>;

pub struct ConfigFile {
    pub path: PathBuf,
    /// The engine's name.
    engine: &'static str,
    settings: Value,
}

impl ConfigFile {
    /// `None` if there is no such file.
    pub fn read(engine: &'static str, path: PathBuf) -> Result<Option<Self>, Fatal> {
        match fs::read_to_string(&path) {
            Ok(text) => Self::parse(engine, path, &text).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Fatal::input("read", &path, error)),
        }
    }

    pub fn parse(engine: &'static str, path: PathBuf, text: &str) -> Result<Self, Fatal> {
        let settings = toml::from_str(text).map_err(|cause| malformed(engine, &path, &cause))?;
        Ok(Self { path, engine, settings })
    }

    pub fn setting<T: DeserializeOwned>(&self, keys: &[&str]) -> Result<Option<T>, Fatal> {
        Ok(self.values(keys)?.pop())
    }

    pub fn tables(&self, keys: &[&str]) -> Result<Tables, Fatal> {
        Ok(self.values::<Tables>(keys)?.into_iter().flatten().collect())
    }

    /// Every value at the path `keys`. There can be several, since Go takes `[crio.runtime]` and
    /// `[CRIO.runtime]` for the same table.
    fn values<T: DeserializeOwned>(&self, keys: &[&str]) -> Result<Vec<T>, Fatal> {
        let mut values = vec![&self.settings];
        for key in keys {
            let entries = values.into_iter().filter_map(Value::as_table).flatten();
            values =
                entries.filter(|(name, _)| name.eq_ignore_ascii_case(key)).map(|e| e.1).collect();
        }
        let typed = values.into_iter().map(|value| value.clone().try_into());
        typed.collect::<Result<_, _>>().map_err(|cause| malformed(self.engine, &self.path, &cause))
    }
}

/// How `table` spells the name of a setting. Go's decoder ignores case there.
pub fn spelling<'a>(table: &'a Table, name: &'a str) -> &'a str {
    table.keys().find(|key| key.eq_ignore_ascii_case(name)).map_or(name, String::as_str)
}

pub fn field<'a>(table: &'a Table, name: &str) -> Option<&'a Value> {
    table.get(spelling(table, name))
}

fn malformed(engine: &str, file: &Path, cause: &toml::de::Error) -> Fatal {
    let (file, cause) = (escape::text(file), escape::text(cause.message()));
    Fatal::bad_input(format!("cannot read {engine}'s configuration: {file}: {cause}"))
}
