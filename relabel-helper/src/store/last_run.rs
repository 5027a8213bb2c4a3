//! The hook's record of its latest run, which `status` shows. It lasts until the next boot.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::model::RUN_DIRECTORY;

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
}

impl LastRun {
    pub fn now(pod: Option<String>, summary: String, had_problem: bool, exit_code: u8) -> Self {
        let time = format!("{:.0}", jiff::Timestamp::now());
        Self { version: VERSION, time, pod, summary, had_problem, exit_code }
    }

    /// Hooks run side by side, so the record is replaced whole.
    pub fn save(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(RUN_DIRECTORY)?;
        let mut file = tempfile::NamedTempFile::new_in(RUN_DIRECTORY)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.persist(Path::new(RUN_DIRECTORY).join(FILE))?;
        Ok(())
    }

    pub fn load() -> io::Result<Option<Self>> {
        match fs::read(Path::new(RUN_DIRECTORY).join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => Ok(Some(serde_json::from_slice(&text?)?)),
        }
    }
}
