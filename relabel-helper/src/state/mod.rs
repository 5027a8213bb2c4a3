//! What outlasts a command: problems, counts, the hook's last run, and the walks that are going on.
//! Each is a JSON file in the run directory, and lasts until the next boot.

pub mod hook_runs;
pub mod problems;
pub mod walks;
pub mod watchers;
pub mod whole_file;

use std::fs::{self, DirBuilder, DirEntry, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The library's lock is here too.
pub const RUN_DIRECTORY: &str = "/run/selinux-relabel";

struct RunFile {
    path: PathBuf,
}

impl RunFile {
    fn named(name: impl AsRef<Path>) -> Self {
        Self { path: Path::new(RUN_DIRECTORY).join(name) }
    }

    /// The files in one subdirectory, without the drafts of those that are being saved.
    fn all_in(directory: &str) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(Self::named(directory).path).into_iter().flatten().flatten();
        let is_saved = |entry: &DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
        entries.filter(is_saved).map(|entry| Self { path: entry.path() })
    }

    /// Opens the file to read and write, and creates it if need be.
    fn open_to_edit(&self) -> io::Result<File> {
        self.create_directory()?;
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false).mode(0o600).open(&self.path)
    }

    fn create_directory(&self) -> io::Result<()> {
        let directory = self.path.parent().expect("it is in the run directory");
        DirBuilder::new().recursive(true).mode(0o700).create(directory)
    }

    /// Replaces the file atomically, since other runs may be reading or writing it.
    fn save(&self, value: &impl Serialize) -> io::Result<()> {
        self.create_directory()?;
        let text = serde_json::to_vec(value)?;
        whole_file::replace(&self.path, |mut file| file.write_all(&text))
    }

    fn load<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => Ok(Some(serde_json::from_slice(&text?)?)),
        }
    }

    fn remove(&self) {
        _ = fs::remove_file(&self.path);
    }
}
