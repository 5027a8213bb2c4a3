//! Replaces files so that no reader sees half of one, even after a power cut.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::ErrorKind::{CrossesDevices, NotADirectory, ReadOnlyFilesystem};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, access, linkat};

/// Whatever happens, `path` is the old file or the one that `fill` made.
pub fn replace(path: &Path, fill: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
    in_directory_of(path, |directory| renamed_from(directory, path, fill))
}

/// For a directory whose reader takes every file, so that no draft may ever show there.
///
/// Whatever happens, `path` is the old file, the new one, or missing.
pub fn replace_unseen(path: &Path, fill: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
    in_directory_of(path, |directory| {
        match renamed_from(directory.parent().unwrap_or(directory), path, &fill) {
            Err(error) if matches!(error.kind(), CrossesDevices | ReadOnlyFilesystem) => {
                linked_into(directory, path, &fill)
            }
            result => result,
        }
    })
}

/// Fills a file that everyone may read.
pub fn with_text(text: &str) -> impl Fn(&File) -> io::Result<()> {
    |mut file| {
        file.write_all(text.as_bytes())?;
        file.set_permissions(Permissions::from_mode(0o644))
    }
}

/// Tells without a write whether files could be made in `directory`, which need not exist yet.
pub fn check_writable(directory: &Path) -> io::Result<()> {
    let existing = existing_part(directory);
    if !fs::metadata(existing)?.is_dir() {
        return Err(NotADirectory.into());
    }
    Ok(access(existing, AccessFlags::W_OK)?)
}

/// An absolute path itself, or else the nearest one above it that exists.
pub fn existing_part(path: &Path) -> &Path {
    path.ancestors().find(|part| part.symlink_metadata().is_ok()).unwrap_or(path)
}

fn in_directory_of(path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    let existing = existing_part(directory);
    fs::create_dir_all(directory)?;
    write(directory)?;
    let mut changed = directory.ancestors().take_while(|part| part.starts_with(existing));
    changed.try_for_each(|directory| File::open(directory)?.sync_all())
}

fn renamed_from(
    directory: &Path,
    path: &Path,
    fill: impl Fn(&File) -> io::Result<()>,
) -> io::Result<()> {
    let draft = tempfile::NamedTempFile::with_prefix_in(".relabel-helper-draft", directory)?;
    fill(draft.as_file())?;
    draft.as_file().sync_all()?;
    // Closed first: a program that is open for writing cannot be run.
    Ok(draft.into_temp_path().persist(path)?)
}

/// For a directory that is a mount of its own. A link cannot replace a file, so there is a gap.
fn linked_into(
    directory: &Path,
    path: &Path,
    fill: impl Fn(&File) -> io::Result<()>,
) -> io::Result<()> {
    let draft = OpenOptions::new().write(true).custom_flags(libc::O_TMPFILE).open(directory)?;
    fill(&draft)?;
    draft.sync_all()?;
    if path.symlink_metadata().is_ok() {
        fs::remove_file(path)?;
    }
    let name = format!("/proc/self/fd/{}", draft.as_raw_fd());
    Ok(linkat(AT_FDCWD, &*name, AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW)?)
}
