//! A file in the lock directory that only saves work. It is ignored if it is old, damaged or of
//! another version.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};

use super::sealed::{seal, unseal};

#[derive(Clone)]
pub(crate) struct CacheFile {
    path: PathBuf,
    lifetime: Duration,
}

impl CacheFile {
    pub fn new(directory: &Path, hash: u64, lifetime: Duration) -> Self {
        Self { path: directory.join(format!("{hash:016x}")), lifetime }
    }

    /// Reads the value that was stored under `header`, which names its format and version.
    pub fn get<T: BorshDeserialize>(&self, header: &[u8]) -> Option<T> {
        if self.has_expired(&self.path) {
            return None;
        }
        unseal(header, &fs::read(&self.path).ok()?)
    }

    pub fn put(&self, header: &[u8], value: &impl BorshSerialize) -> io::Result<()> {
        replace(&self.path, &seal(header, value))
    }

    pub fn clear(&self) {
        _ = fs::remove_file(&self.path);
    }

    /// Removes the old files beside this one, since nobody may come back for them.
    pub fn prune_others(&self) {
        let entries = fs::read_dir(self.path.with_file_name("")).into_iter().flatten().flatten();
        for path in entries.map(|entry| entry.path()).filter(|path| self.has_expired(path)) {
            _ = fs::remove_file(path);
        }
    }

    /// Whether a file is too old to use, or dated in the future.
    fn has_expired(&self, path: &Path) -> bool {
        let saved_at = fs::metadata(path).and_then(|metadata| metadata.modified());
        saved_at.is_ok_and(|saved_at| !saved_at.elapsed().is_ok_and(|age| age < self.lifetime))
    }
}

/// Replaces a file so that no reader sees half of it. A power cut may lose it.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let directory = path.with_file_name("");
    super::lock::create(&directory)?;
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    draft.write_all(bytes)?;
    Ok(draft.into_temp_path().persist(path)?)
}
