//! The hook's record of its latest run, which `status` shows. It lasts until the next boot.

use std::io;

use serde::{Deserialize, Serialize};

use super::run_file::RunFile;

const FILE: &str = "last-hook.json";
/// Later versions may add fields, but must keep these.
const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct LastRun {
    version: u32,
    /// RFC 3339, in UTC.
    pub time: String,
    pub pod: Option<String>,
    pub summary: String,
    /// Whether anything was left undone, which the exit code does not tell.
    pub had_problem: bool,
    pub exit_code: u8,
    /// The uid of the run's pod, if the run's problems were [recorded](super::problems).
    #[serde(default)]
    pub remembered_for: Option<String>,
}

impl LastRun {
    pub fn now(pod: Option<String>, summary: String, had_problem: bool, exit_code: u8) -> Self {
        let time = format!("{:.0}", jiff::Timestamp::now());
        Self { version: VERSION, time, pod, summary, had_problem, exit_code, remembered_for: None }
    }

    pub fn save(&self) -> io::Result<()> {
        RunFile::named(FILE).save(self)
    }

    pub fn load() -> io::Result<Option<Self>> {
        RunFile::named(FILE).load()
    }
}
