//! JSON files in the run directory, which last until the next boot.

use std::fs::{self, DirBuilder, DirEntry, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{RUN_DIRECTORY, whole_file};

#[derive(Debug)]
pub struct RunFile(PathBuf);

impl RunFile {
    pub fn named(name: impl AsRef<Path>) -> Self {
        Self(Path::new(RUN_DIRECTORY).join(name))
    }

    /// The files in one subdirectory, without the drafts of those that are being saved.
    pub fn all_in(directory: &str) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(Self::named(directory).0).into_iter().flatten().flatten();
        let is_saved = |entry: &DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
        entries.filter(is_saved).map(|entry| Self(entry.path()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Opens the file to read and write, and creates it if need be.
    pub fn open_to_edit(&self) -> io::Result<File> {
        self.create_directory()?;
        File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&self.0)
    }

    fn create_directory(&self) -> io::Result<()> {
        let directory = self.0.parent().expect("it is in the run directory");
        DirBuilder::new().recursive(true).mode(0o700).create(directory)
    }

    /// Replaces the file atomically, since other runs may be reading or writing it.
    pub fn save(&self, value: &impl Serialize) -> io::Result<()> {
        self.create_directory()?;
        let text = serde_json::to_vec(value)?;
        whole_file::replace(&self.0, |mut file| file.write_all(&text))
    }

    pub fn load<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        match fs::read(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => Ok(Some(serde_json::from_slice(&text?)?)),
        }
    }

    pub fn was_saved_within(&self, time: Duration) -> bool {
        let saved_at = fs::metadata(&self.0).and_then(|metadata| metadata.modified());
        saved_at.is_ok_and(|saved_at| saved_at.elapsed().is_ok_and(|age| age < time))
    }

    pub fn remove(&self) {
        _ = fs::remove_file(&self.0);
    }

    /// Removes the files in a subdirectory that are older than `lifetime`, which runs have
    /// abandoned.
    pub fn prune(directory: &str, lifetime: Duration) {
        Self::all_in(directory).filter(|f| !f.was_saved_within(lifetime)).for_each(|f| f.remove());
    }
}
