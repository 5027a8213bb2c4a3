//! A file in the lock directory that only saves work. It is ignored if it is old, damaged or of
//! another version.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};

use super::encoding::{seal, unseal};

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
        unseal(header, &fs::read(&self.path).ok().filter(|_| !self.has_expired(&self.path))?)
    }

    pub fn put(&self, header: &[u8], value: &impl BorshSerialize) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.directory())?;
        let draft = self.path.with_extension("new");
        fs::write(&draft, seal(header, value))
            .and_then(|()| fs::rename(&draft, &self.path))
            .inspect_err(|_| _ = fs::remove_file(&draft))
    }

    pub fn clear(&self) {
        _ = fs::remove_file(&self.path);
    }

    /// Removes the old files beside this one, since nobody may come back for them.
    pub fn prune_others(&self) {
        let paths =
            fs::read_dir(self.directory()).into_iter().flatten().flatten().map(|e| e.path());
        paths.filter(|path| self.has_expired(path)).for_each(|path| _ = fs::remove_file(path));
    }

    fn directory(&self) -> &Path {
        self.path.parent().expect("it was joined to one")
    }

    /// Whether a file is too old to use, or dated in the future.
    fn has_expired(&self, path: &Path) -> bool {
        let saved_at = fs::metadata(path).and_then(|metadata| metadata.modified());
        saved_at.is_ok_and(|saved_at| !saved_at.elapsed().is_ok_and(|age| age < self.lifetime))
    }
}
