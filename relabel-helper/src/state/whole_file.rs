//! Replaces files so that no reader sees half of one, even after a power cut.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::ErrorKind::{CrossesDevices, NotADirectory, ReadOnlyFilesystem};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, access, linkat};

use crate::format::Fatal;

/// Replaces `path` atomically: whatever happens, it is the old file or the one that `fill` made.
pub fn replace(path: &Path, fill: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
    in_directory_of(path, |directory| renamed_from(directory, path, fill))
}

/// Like [`replace`], for a `text` that everyone may read.
pub fn replace_text(path: &Path, text: &str) -> Result<(), Fatal> {
    replace(path, |file| write_text(file, text)).map_err(|error| Fatal::io("write", path, error))
}

/// Like [`replace_text`], but the temporary file never appears in the directory of `path`. This is
/// for directories such as `crio.conf.d`, whose reader takes every file.
///
/// Whatever happens, `path` is the old file, the new one, or missing.
pub fn replace_text_unseen(path: &Path, text: &str) -> Result<(), Fatal> {
    let fill = |file: &File| write_text(file, text);
    let result = in_directory_of(path, |directory| {
        match renamed_from(directory.parent().unwrap_or(directory), path, fill) {
            Err(error) if matches!(error.kind(), CrossesDevices | ReadOnlyFilesystem) => {
                linked_into(directory, path, text)
            }
            result => result,
        }
    });
    result.map_err(|error| Fatal::io("write", path, error))
}

fn write_text(mut file: &File, text: &str) -> io::Result<()> {
    file.write_all(text.as_bytes())?;
    file.set_permissions(Permissions::from_mode(0o644))
}

/// Tells without a write whether files could be made in `directory`, which need not exist yet.
pub fn check_writable(directory: &Path) -> io::Result<()> {
    let existing = existing_part(directory);
    if !fs::metadata(existing)?.is_dir() {
        return Err(NotADirectory.into());
    }
    Ok(access(existing, AccessFlags::W_OK)?)
}

/// The absolute `path` itself if it exists, and otherwise its nearest ancestor that does.
pub fn existing_part(path: &Path) -> &Path {
    path.ancestors().find(|part| part.symlink_metadata().is_ok()).unwrap_or(path)
}

fn in_directory_of(path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    let existing = existing_part(directory);
    // Whatever the umask, nobody else may replace the file.
    DirBuilder::new().recursive(true).mode(0o755).create(directory)?;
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
    // Close the file before the rename, since a program that is open for writing cannot be run.
    Ok(draft.into_temp_path().persist(path)?)
}

/// Writes an unnamed file and links it in, for a directory that is a mount of its own, into which
/// nothing can be renamed. A link cannot replace a file, so `path` is missing for a moment.
fn linked_into(directory: &Path, path: &Path, text: &str) -> io::Result<()> {
    let draft = OpenOptions::new().write(true).custom_flags(libc::O_TMPFILE).open(directory)?;
    write_text(&draft, text)?;
    draft.sync_all()?;
    if path.symlink_metadata().is_ok() {
        fs::remove_file(path)?;
    }
    let name = format!("/proc/self/fd/{}", draft.as_raw_fd());
    Ok(linkat(AT_FDCWD, &*name, AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW)?)
}
