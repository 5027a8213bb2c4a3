//! hooks.d: where CRI-O looks, and the files that it reads there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::escape;
use crate::exit::{Exit, Fatal};

pub const FILE_NAME: &str = "relabel-helper.json";
/// CRI-O's only default comes first. The others are where people expect it to look.
pub const USUAL: [&str; 3] = [
    "/usr/share/containers/oci/hooks.d",
    "/etc/containers/oci/hooks.d",
    "/run/containers/oci/hooks.d",
];
const CRIO_CONFIG: &str = "/etc/crio/crio.conf";
const CRIO_DROP_INS: &str = "/etc/crio/crio.conf.d";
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

impl HookFile {
    /// `prestart` is the one stage that every CRI-O since 1.16 runs. Two would run the hook twice.
    pub fn new(hook: Hook) -> Self {
        let when = When { always: Some(true), others: BTreeMap::new() };
        Self { version: SCHEMA.into(), hook, when, stages: vec![STAGES[0].into()] }
    }

    /// The error says why CRI-O would refuse the file. `None` for the 0.1.0 schema.
    pub fn read(path: &Path) -> Result<Option<Self>, String> {
        let text = fs::read(path).map_err(|error| error.to_string())?;
        let malformed = |error: serde_json::Error| escape::text(error.to_string());
        let value: serde_json::Value = serde_json::from_slice(&text).map_err(malformed)?;
        if value["hook"].is_string() && value["version"] != SCHEMA {
            return Ok(None);
        }
        let file: Self = serde_json::from_value(value).map_err(malformed)?;
        if file.version != SCHEMA {
            return Err(format!("unknown version {:?}", file.version));
        }
        match file.stages.iter().find(|stage| !STAGES.contains(&stage.as_str())) {
            Some(stage) => Err(format!("unknown stage {stage:?}")),
            None => Ok(Some(file)),
        }
    }

    /// Why this entry would not label anything.
    pub fn fault(&self) -> Option<String> {
        let Hook { path, args, .. } = &self.hook;
        if !path.is_absolute() || !path.is_file() {
            Some(format!("its binary {} is missing", escape::text(path)))
        } else if !args.iter().skip(1).any(|arg| arg == "hook") {
            Some("its args must be the program's name and then \"hook\"".into())
        } else if !matches!(&self.stages[..], [stage] if STAGES[..2].contains(&stage.as_str())) {
            Some("it needs exactly one stage, prestart or createRuntime".into())
        } else if !self.when.always.unwrap_or(!self.when.others.is_empty()) {
            Some("its condition matches no container".into())
        } else {
            None
        }
    }
}

/// The directories that CRI-O reads. A file in a later one hides its namesake in an earlier one.
pub fn read_by_crio() -> Result<Vec<PathBuf>, Fatal> {
    let drop_ins = walkdir::WalkDir::new(CRIO_DROP_INS).into_iter().filter_map(Result::ok);
    let mut files: Vec<_> =
        drop_ins.map(walkdir::DirEntry::into_path).filter(|p| p.is_file()).collect();
    files.sort();
    files.insert(0, CRIO_CONFIG.into());

    let mut directories = vec![USUAL[0].into()];
    for file in files {
        let text = match fs::read_to_string(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            text => text.map_err(|error| Fatal::io(Exit::BadInput, "read", &file, &error))?,
        };
        let setting = configured(&text).map_err(|error| {
            let (file, reason) = (escape::text(&file), escape::text(error.message()));
            Fatal::bad_input(format!("cannot tell where CRI-O looks for hooks: {file}: {reason}"))
        })?;
        directories = setting.unwrap_or(directories);
    }
    Ok(directories)
}

fn configured(text: &str) -> Result<Option<Vec<PathBuf>>, toml::de::Error> {
    #[derive(Deserialize)]
    struct Config {
        crio: Option<Crio>,
    }
    #[derive(Deserialize)]
    struct Crio {
        runtime: Option<Runtime>,
    }
    #[derive(Deserialize)]
    struct Runtime {
        hooks_dir: Option<Vec<PathBuf>>,
    }
    let config: Config = toml::from_str(text)?;
    Ok(config.crio.and_then(|crio| crio.runtime?.hooks_dir))
}
