//! The trees that an interrupted command had finished, so that its retry starts with the others.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::run_file::RunFile;

const DIRECTORY: &str = "finished";
const VERSION: u32 = 2;
/// After this long, the same command counts as a new one and not as a retry.
const LIFETIME: Duration = Duration::from_secs(60 * 60);

/// How each tree ended, by a hash of the tree and its label.
pub type Trees = BTreeMap<u64, Finished>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finished {
    /// The tree has the right labels. Holds the inode number of its top.
    Right(u64),
    /// Like `Right`, and a later attempt has read them all again.
    Rechecked(u64),
    /// This many of the tree's entries could not be labelled.
    Failed(u64),
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    trees: Trees,
}

/// `command` is a hash of what was asked for. Without a sound record, nothing counts as finished.
pub fn load(command: u64) -> Trees {
    let file = file(command);
    let record = file.was_saved_within(LIFETIME).then(|| file.load::<Record>().ok()).flatten();
    record.flatten().filter(|r| r.version == VERSION).map(|r| r.trees).unwrap_or_default()
}

/// Returns whether it worked.
pub fn save(command: u64, trees: Trees) -> bool {
    RunFile::prune(DIRECTORY, LIFETIME);
    file(command).save(&Record { version: VERSION, trees }).is_ok()
}

pub fn remove(command: u64) {
    file(command).remove();
}

fn file(command: u64) -> RunFile {
    RunFile::named(format!("{DIRECTORY}/{command:016x}.json"))
}
