//! What an interrupted run leaves for the next, in a file for each tree.
//!
//! A checkpoint only saves work. It is ignored if it is damaged, old, of another version, or made
//! for another label or tree. The work that it claims is done gets [rechecked](Scope::Recheck).

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};

use super::losses::Losses;
use super::phases::{Phases, Scope};
use super::subject::Subject;
use crate::fs::encoding::{seal, unseal};
use crate::fs::lock::LockKey;
use crate::fs::walk::Frontier;

const DIRECTORY: &str = "checkpoints";
const HEADER: &[u8] = b"selinux-relabel checkpoint 3\n";
const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) struct Checkpoint {
    pub subject: Subject,
    /// A hash of the path by which the run reached the tree. Each pod has its own path to a volume.
    pub reached_by: u64,
    /// See [`Interruption::false_starts`](crate::Interruption::false_starts).
    pub false_starts: u32,
    pub phases: Phases,
    /// How many entries the attempts so far have labelled, and how many they have found right.
    pub changed: u64,
    pub found_right: u64,
    pub walk: Unfinished,
    pub losses: Losses,
    pub may_write_unread: bool,
}

/// A walk, and what is left of it.
#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) struct Unfinished {
    pub scope: Scope,
    pub sought: Losses,
    pub left: Frontier,
}

/// Where one tree's checkpoint is kept. Only the run whose turn it is may write there.
#[derive(Clone)]
pub(crate) struct CheckpointFile(PathBuf);

impl CheckpointFile {
    pub fn new(lock_directory: &Path, tree: &LockKey) -> Self {
        Self(lock_directory.join(DIRECTORY).join(format!("{:016x}", tree.hash())))
    }

    pub fn load(&self) -> Option<Checkpoint> {
        self.get(HEADER).filter(|found: &Checkpoint| found.walk.left.is_well_formed())
    }

    pub fn save(&self, checkpoint: &Checkpoint) -> io::Result<()> {
        self.put(HEADER, checkpoint)
    }

    /// Reads the value that was stored under `header`. An undo stores its progress in the same file
    /// under another header, so a run and an undo each replace what the other has left.
    pub fn get<T: BorshDeserialize>(&self, header: &[u8]) -> Option<T> {
        unseal(header, &fs::read(&self.0).ok().filter(|_| !has_expired(&self.0))?)
    }

    pub fn put(&self, header: &[u8], value: &impl BorshSerialize) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.directory())?;
        let draft = self.0.with_extension("new");
        fs::write(&draft, seal(header, value))
            .and_then(|()| fs::rename(&draft, &self.0))
            .inspect_err(|_| _ = fs::remove_file(&draft))
    }

    pub fn clear(&self) {
        _ = fs::remove_file(&self.0);
    }

    /// Removes the old checkpoints of all trees, since nobody may come back for them.
    pub fn prune_others(&self) {
        let paths =
            fs::read_dir(self.directory()).into_iter().flatten().flatten().map(|e| e.path());
        paths.filter(|path| has_expired(path)).for_each(|path| _ = fs::remove_file(path));
    }

    fn directory(&self) -> &Path {
        self.0.parent().expect("it was joined to one")
    }
}

/// Whether a checkpoint is too old to use, or dated in the future.
fn has_expired(path: &Path) -> bool {
    let saved_at = fs::metadata(path).and_then(|metadata| metadata.modified());
    saved_at.is_ok_and(|saved_at| !saved_at.elapsed().is_ok_and(|age| age < LIFETIME))
}
