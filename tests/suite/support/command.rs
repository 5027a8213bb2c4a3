//! Running the binary.

use std::ffi::OsString;
use std::io::Write;
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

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
}
