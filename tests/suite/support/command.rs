//! Running the binary.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::process::{Child, Command, Output, Stdio};
use std::slice;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

/// Where the harness puts the binary, in each test's namespace.
pub const BINARY: &str = "/run/relabel-helper";

pub fn built_binary() -> OsString {
    std::env::var_os("RELABEL_HELPER")
        .unwrap_or_else(|| env!("CARGO_BIN_EXE_relabel-helper").into())
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs the binary with the words of `line`.
pub fn helper(line: &str) -> Ran {
    with_input(line, "")
}

pub fn with_input(line: &str, input: impl AsRef<[u8]>) -> Ran {
    let mut child = start(line);
    // A command that refuses its input may not read all of it.
    _ = child.stdin.take().unwrap().write_all(input.as_ref());
    finish(child)
}

pub fn start(line: &str) -> Child {
    let mut command = Command::new(BINARY);
    command.args(line.split_whitespace());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The id of the process that does the work for a command that has begun it.
pub fn worker_of(command: &Child) -> u32 {
    super::process::child_of(command.id()).unwrap_or(command.id())
}

/// Under emulation a shell's `kill` may come a second later, when a short walk is over.
pub fn send(process: u32, signal: Signal) {
    kill(Pid::from_raw(process.cast_signed()), signal).unwrap();
}

pub fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

/// Runs a script, in which `$HELPER` is the binary.
pub fn sh(script: &str) -> Ran {
    Command::new("sh").args(["-ec", script]).env("HELPER", BINARY).output().unwrap().into()
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        Self { code: status.code(), stdout: text(stdout), stderr: text(stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that `text` is on stdout, where results go.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "{text:?} is not on stdout: {self:#?}");
        self
    }

    /// Asserts that `text` is on stderr, where errors, notes and the log go.
    #[track_caller]
    pub fn logs(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "{text:?} is not on stderr: {self:#?}");
        self
    }

    /// Asserts that `text` is on neither.
    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        let is_said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(!is_said, "{text:?} is in: {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Asserts that the JSON document has `part`, as [`assert_has`] means it.
    #[track_caller]
    pub fn has(&self, part: &Value) -> &Self {
        assert_has(&self.json(), part);
        self
    }

    /// Asserts that one of the volumes of `apply` or `check` has `part`.
    #[track_caller]
    pub fn has_volume(&self, part: &Value) -> &Self {
        self.has_among("volumes", part)
    }

    /// Asserts that one of the findings of `explain` has `part`.
    #[track_caller]
    pub fn has_finding(&self, part: &Value) -> &Self {
        self.has_among("findings", part)
    }

    #[track_caller]
    fn has_among(&self, list: &str, part: &Value) -> &Self {
        let document = self.json();
        let is_there = document[list].as_array().unwrap().iter().any(|item| has(item, part));
        assert!(is_there, "none of the {list} has {part}: {document:#}");
        self
    }

    /// Asserts that there are volumes, and that all of them have `part`.
    #[track_caller]
    pub fn each_volume_has(&self, part: &Value) -> &Self {
        let volumes = self.json()["volumes"].as_array().unwrap().len();
        self.has(&json!({ "volumes": vec![part; volumes.max(1)] }))
    }

    /// Asserts that a volume was left to `rival`: a pod's `NAMESPACE/NAME`, or a container's id.
    #[track_caller]
    pub fn conflicts_with(&self, rival: &str, kind: &str) -> &Self {
        let conflict = if rival.contains('/') {
            json!({ "kind": kind, "pod": { "name": rival } })
        } else {
            json!({ "kind": kind, "pod": null, "container": rival })
        };
        self.has_volume(&json!({ "outcome": "conflict", "conflict": conflict }))
    }

    /// Asserts the counts of `apply` or `check`, or those of all the trees of `undo` together.
    /// A count that is not named must be zero.
    #[track_caller]
    pub fn counts(&self, wanted: &[(&str, u64)]) -> &Self {
        let document = self.json();
        let parts = document["trees"].as_array().map_or(slice::from_ref(&document), Vec::as_slice);
        let mut found = BTreeMap::new();
        for (name, count) in parts.iter().flat_map(|part| part["counts"].as_object().unwrap()) {
            *found.entry(name.as_str()).or_insert(0) += count.as_u64().unwrap();
        }
        found.retain(|_, count| *count > 0);
        assert_eq!(found, wanted.iter().copied().collect(), "{document:#}");
        self
    }
}

/// Asserts that `whole` is like `part`, but for the fields that `part` does not name, at any depth.
/// A list must have just as many items, and `null` also stands for a field that is left out.
#[track_caller]
pub fn assert_has(whole: &Value, part: &Value) {
    assert!(has(whole, part), "{part} is not in {whole:#}");
}

fn has(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, field)| has(&whole[name], field))
        }
        (Value::Array(items), Value::Array(parts)) => {
            items.len() == parts.len() && items.iter().zip(parts).all(|(item, it)| has(item, it))
        }
        _ => whole == part,
    }
}
