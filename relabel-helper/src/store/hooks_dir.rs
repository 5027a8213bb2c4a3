//! hooks.d: where CRI-O looks, and the files that it reads there.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::crio_config::CrioConfig;
use crate::model::Problem;

pub const FILE_NAME: &str = "relabel-helper.json";
/// CRI-O's only default comes first. The others are where people expect it to look.
pub const USUAL: [&str; 3] = [
    "/usr/share/containers/oci/hooks.d",
    "/etc/containers/oci/hooks.d",
    "/run/containers/oci/hooks.d",
];
const SCHEMA: &str = "1.0.0";
const STAGES: [&str; 6] =
    ["prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop"];

/// A hooks.d file.
#[derive(Debug, Serialize, Deserialize)]
pub struct HookFile {
    version: String,
    pub hook: Hook,
    when: When,
    stages: Vec<String>,
}

/// A hook as the OCI spec has it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hook {
    pub path: PathBuf,
    /// With the program's name first.
    #[serde(default)]
    pub args: Vec<String>,
    pub timeout: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
struct When {
    always: Option<bool>,
    #[serde(flatten)]
    others: BTreeMap<String, serde_json::Value>,
}

/// Why CRI-O would refuse a file, or our entry would label nothing.
#[derive(Debug)]
pub enum Fault {
    Unreadable(io::Error),
    UnknownVersion(String),
    UnknownStage(String),
    OldSchema,
    MissingBinary(PathBuf),
    NotTheHook,
    WrongStages,
    MatchesNothing,
}

impl HookFile {
    /// `prestart` is the one stage that every CRI-O since 1.16 runs. Two would run the hook twice.
    pub fn new(hook: Hook) -> Self {
        let when = When { always: Some(true), others: BTreeMap::new() };
        Self { version: SCHEMA.into(), hook, when, stages: vec![STAGES[0].into()] }
    }

    /// The error says why CRI-O would refuse the file. `None` for the 0.1.0 schema.
    pub fn read(path: &Path) -> Result<Option<Self>, Fault> {
        let text = fs::read(path).map_err(Fault::Unreadable)?;
        let malformed = |error: serde_json::Error| Fault::Unreadable(error.into());
        let value: serde_json::Value = serde_json::from_slice(&text).map_err(malformed)?;
        if value["hook"].is_string() && value["version"] != SCHEMA {
            return Ok(None);
        }
        let file: Self = serde_json::from_value(value).map_err(malformed)?;
        if file.version != SCHEMA {
            return Err(Fault::UnknownVersion(file.version));
        }
        match file.stages.iter().find(|stage| !STAGES.contains(&stage.as_str())) {
            Some(stage) => Err(Fault::UnknownStage(stage.clone())),
            None => Ok(Some(file)),
        }
    }

    /// Why this entry would not label anything.
    pub fn fault(&self) -> Option<Fault> {
        let Hook { path, args, .. } = &self.hook;
        if !path.is_absolute() || !path.is_file() {
            Some(Fault::MissingBinary(path.clone()))
        } else if !args.iter().skip(1).any(|arg| arg == "hook") {
            Some(Fault::NotTheHook)
        } else if !matches!(&self.stages[..], [stage] if STAGES[..2].contains(&stage.as_str())) {
            Some(Fault::WrongStages)
        } else if !self.when.always.unwrap_or(!self.when.others.is_empty()) {
            Some(Fault::MatchesNothing)
        } else {
            None
        }
    }

    /// Returns the file's path.
    pub fn write_to(&self, directory: &Path) -> Result<PathBuf, Problem> {
        let path = directory.join(FILE_NAME);
        // Half a file would stop CRI-O from starting. It reads only `*.json`, so never this one.
        let write = || {
            fs::create_dir_all(directory)?;
            let mut file = tempfile::NamedTempFile::new_in(directory)?;
            file.write_all(format!("{:#}\n", serde_json::json!(self)).as_bytes())?;
            file.as_file().set_permissions(Permissions::from_mode(0o644))?;
            file.as_file().sync_all()?;
            io::Result::Ok(file.persist(&path)?)
        };
        write().map_err(|error| Problem::io("write", &path, error))?;
        Ok(path)
    }
}

/// Removes our entry from each directory, or only if it runs `binary`. Returns those that it did.
pub fn remove_from(
    directories: &[PathBuf],
    binary: Option<&Path>,
) -> Result<Vec<PathBuf>, Problem> {
    let is_meant = |path: &PathBuf| {
        let runs =
            |binary| matches!(HookFile::read(path), Ok(Some(file)) if file.hook.path == binary);
        // On a read-only /usr even a missing file cannot be removed.
        path.symlink_metadata().is_ok() && binary.is_none_or(runs)
    };
    let mut removed = Vec::new();
    for path in directories.iter().map(|directory| directory.join(FILE_NAME)).filter(is_meant) {
        fs::remove_file(&path).map_err(|error| Problem::io("remove", &path, error))?;
        removed.push(path);
    }
    Ok(removed)
}

/// The last one, so that no other hides the entry; but not one that is gone after a reboot.
pub fn best_of(mut directories: Vec<PathBuf>) -> Result<PathBuf, Problem> {
    directories.sort_by_key(|directory| {
        !directory.starts_with("/run") && !directory.starts_with("/var/run")
    });
    directories.pop().ok_or(Problem::NoHooksDirectory)
}

/// The directories that CRI-O reads. A file in a later one hides its namesake in an earlier one.
pub fn read_by_crio() -> Result<Vec<PathBuf>, Problem> {
    let configured = CrioConfig::read()?.setting(&["crio", "runtime", "hooks_dir"])?;
    Ok(configured.unwrap_or_else(|| vec![USUAL[0].into()]))
}
