//! The JSON files in hooks.d: writes ours, and validates any of them as CRI-O and Podman would.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use super::binary;
use crate::format::escape;
use crate::hook::accepts;

const SCHEMA: &str = "1.0.0";
const OLD_SCHEMA: &str = "0.1.0";
const STAGES: [&str; 6] =
    ["prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop"];

/// A runtime fails every container whose hook it cannot run, so a shell runs ours only if the
/// binary is still there, and its [owner](super::watch_hook) if it has one. Otherwise the shell
/// drains stdin, or the runtime's write to that would fail.
const IF_IT_EXISTS: [&str; 3] = [
    "sh",
    "-c",
    r#"[ -x "$0" ] && [ -e "${RELABEL_HELPER_OWNER-/}" ] && exec "$0" "$@"; while read -r _; do :; done"#,
];
const OWNER: &str = "RELABEL_HELPER_OWNER=";
pub const SHELL: &str = "/bin/sh";

/// A file in hooks.d. The engines' Go decoder lets any field be missing, so this type does too.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HookFile {
    version: String,
    pub hook: Hook,
    when: When,
    stages: Option<Vec<String>>,
}

/// A hook as the OCI spec has it, but without the shell that runs ours.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
pub struct Hook {
    pub path: PathBuf,
    /// The arguments, starting with the program's name.
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<i64>,
}

impl Serialize for Hook {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(&self.in_a_shell(), serializer)
    }
}

impl<'de> Deserialize<'de> for Hook {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Self { path, args, env, timeout } = Self::deserialize(deserializer)?;
        Ok(Self { env, timeout, ..Self::run_as(path, args) })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct When {
    always: Option<bool>,
    #[serde(skip_serializing, rename = "hasbindmounts")]
    has_bind_mounts: Option<bool>,
    #[serde(skip_serializing)]
    annotations: BTreeMap<String, String>,
    #[serde(skip_serializing)]
    commands: Vec<String>,
}

/// What decides whether a file of the 0.1.0 schema is accepted.
#[derive(Deserialize)]
struct OldFile {
    hook: PathBuf,
    #[serde(alias = "stage")]
    stages: Vec<String>,
}

/// Why an engine would refuse or skip a file, or our entry would label nothing.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{}", escape::text(.0.to_string()))]
    Unreadable(#[from] io::Error),
    #[error("unknown version {0:?}")]
    UnknownVersion(String),
    #[error("it has no {0}")]
    Lacks(&'static str),
    #[error("unknown stage {0:?}")]
    UnknownStage(String),
    #[error("it has the schema 0.1.0, and the hook's entry needs 1.0.0")]
    OldSchema,
    #[error("its binary {} is missing or cannot be run", escape::text(.0))]
    MissingBinary(PathBuf),
    #[error("its args must be the program's name and then \"hook\"")]
    NotTheHook,
    #[error("this release does not accept {}", escape::words(.0))]
    BadFlags(Vec<String>),
    #[error("it needs exactly one stage, prestart or createRuntime")]
    WrongStages,
    #[error("its condition matches no container")]
    MatchesNothing,
}

impl HookFile {
    /// An entry for the stage `prestart`, the only one that every CRI-O since 1.16 runs. Naming a
    /// second stage would run the hook twice.
    pub fn new(hook: Hook) -> Self {
        let when = When { always: Some(true), ..When::default() };
        Self { version: SCHEMA.into(), hook, when, stages: Some(vec![STAGES[0].into()]) }
    }

    pub fn text(&self) -> String {
        format!("{:#}\n", json!(self))
    }

    pub fn read(path: &Path) -> Result<Self, Fault> {
        let value = read_as_go_does(path)?;
        let malformed = |error: serde_json::Error| Fault::Unreadable(error.into());
        let version = Option::<String>::deserialize(&value["version"]).map_err(malformed)?;
        match version.as_deref().unwrap_or_default() {
            SCHEMA => Self::deserialize(value).map_err(malformed),
            "" if value["hook"].is_object() => Err(Fault::Lacks("version")),
            "" | OLD_SCHEMA => {
                let OldFile { hook: path, stages } =
                    OldFile::deserialize(value).map_err(malformed)?;
                let hook = Hook { path, ..Hook::default() };
                Ok(Self { hook, stages: Some(stages), ..Self::default() })
            }
            other => Err(Fault::UnknownVersion(other.into())),
        }
    }

    /// Makes the engines' checks, in their order. A missing binary only makes them skip the file.
    /// `own_stages` are stages that this engine accepts besides the standard ones.
    pub fn validate(&self, own_stages: &[&str]) -> Result<(), Fault> {
        if self.hook.path.as_os_str().is_empty() {
            return Err(Fault::Lacks("hook.path"));
        }
        if !self.hook.path.exists() {
            return Err(Fault::MissingBinary(self.hook.path.clone()));
        }
        let is_known = |stage: &str| STAGES.contains(&stage) || own_stages.contains(&stage);
        let stages = self.stages.as_ref().ok_or(Fault::Lacks("stages"))?;
        let unknown = stages.iter().find(|stage| !is_known(stage));
        unknown.map_or(Ok(()), |stage| Err(Fault::UnknownStage(stage.clone())))
    }

    /// Why our entry would not label anything.
    pub fn check(&self) -> Result<(), Fault> {
        self.validate(&[])?;
        let When { always, has_bind_mounts, annotations, commands } = &self.when;
        let flags = [*always, *has_bind_mounts];
        let has_condition = flags != [None; 2] || !annotations.is_empty() || !commands.is_empty();
        if self.version != SCHEMA {
            Err(Fault::OldSchema)
        } else if !matches!(self.stages.as_deref(), Some([one]) if STAGES[..2].contains(&&**one)) {
            Err(Fault::WrongStages)
        } else if !has_condition || flags.contains(&Some(false)) {
            Err(Fault::MatchesNothing)
        } else {
            self.hook.check()
        }
    }
}

impl Hook {
    /// The hook as the runtime is to get it.
    pub fn in_a_shell(&self) -> Self {
        let words = IF_IT_EXISTS.map(String::from).into_iter();
        let words = words.chain([self.path.to_string_lossy().into()]);
        let args = words.chain(self.args.iter().skip(1).cloned()).collect();
        Self { path: SHELL.into(), args, ..self.clone() }
    }

    /// The hook that a runtime runs with this path and these arguments, through our shell or not.
    pub fn run_as(mut path: PathBuf, mut args: Vec<String>) -> Self {
        let in_the_shell = args.strip_prefix(&IF_IT_EXISTS.map(String::from));
        if let (Some([binary, rest @ ..]), Some(SHELL)) = (in_the_shell, path.to_str()) {
            (path, args) = (binary.into(), [&["relabel-helper".into()], rest].concat());
        }
        Self { path, args, ..Self::default() }
    }

    pub fn is_ours(&self) -> bool {
        self.path.ends_with("relabel-helper")
            || self.args.first().is_some_and(|name| name == "relabel-helper")
    }

    pub fn owned_by(self, owner: &str) -> Self {
        Self { env: vec![format!("{OWNER}{owner}")], ..self }
    }

    pub fn owner(&self) -> Option<&Path> {
        self.env.iter().find_map(|variable| variable.strip_prefix(OWNER)).map(Path::new)
    }

    /// The hook in our entry at `path`, or `None` if the file is too damaged to tell.
    pub fn read(path: &Path) -> Option<Self> {
        let hook = HookFile::read(path).ok()?.hook;
        (hook.path.is_absolute() && hook.command_position().is_some()).then_some(hook)
    }

    /// The arguments other than the program's name and the command.
    pub fn flags(&self) -> Vec<String> {
        let Some(command) = self.command_position() else { return Vec::new() };
        [&self.args[1..command], &self.args[command + 1..]].concat()
    }

    /// The flags that this release accepts, and those that it does not, each with its values.
    pub fn split_flags(&self) -> (Vec<String>, Vec<String>) {
        let (mut accepted, mut refused) = (Vec::new(), Vec::new());
        for flag in self.flags().chunk_by(|_, next| !next.starts_with('-')) {
            let is_accepted = accepts(&[&accepted, flag].concat());
            if is_accepted { &mut accepted } else { &mut refused }.extend_from_slice(flag);
        }
        (accepted, refused)
    }

    fn command_position(&self) -> Option<usize> {
        (1..self.args.len()).find(|&index| self.args[index] == "hook")
    }

    /// Why it would not label anything.
    pub fn check(&self) -> Result<(), Fault> {
        let (_, refused) = self.split_flags();
        if !self.path.is_absolute() || binary::check_runnable(&self.path).is_err() {
            Err(Fault::MissingBinary(self.path.clone()))
        } else if self.command_position().is_none() {
            Err(Fault::NotTheHook)
        } else if !refused.is_empty() {
            Err(Fault::BadFlags(refused))
        } else {
            Ok(())
        }
    }
}

/// Reads a JSON object, with its keys in lower case and without nulls. Go's decoder ignores case,
/// and takes null for an empty value.
pub fn read_as_go_does(path: &Path) -> io::Result<Value> {
    fn tidy(value: Value) -> Value {
        match value {
            Value::Object(fields) => (fields.into_iter().filter(|(_, value)| !value.is_null()))
                .map(|(key, value)| (key.to_ascii_lowercase(), tidy(value)))
                .collect(),
            Value::Array(items) => items.into_iter().map(tidy).collect(),
            Value::Null => "".into(),
            other => other,
        }
    }
    // Reading a FIFO could block for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    match serde_json::from_str(&String::from_utf8_lossy(&fs::read(path)?))? {
        object @ Value::Object(_) => Ok(tidy(object)),
        _ => Err(io::Error::other("it is not a JSON object")),
    }
}
