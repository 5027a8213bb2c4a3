//! Writes into a directory whose reader takes every file, so that no draft may ever show there.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::ErrorKind::{CrossesDevices, ReadOnlyFilesystem};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;

/// Whatever happens, `path` has the old text, the new one, or is missing.
pub fn write(path: &Path, text: &str) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    match renamed_from(directory.parent().unwrap_or(directory), path, text) {
        Err(error) if matches!(error.kind(), CrossesDevices | ReadOnlyFilesystem) => {
            linked_into(directory, path, text)
        }
        result => result,
    }
}

fn renamed_from(outside: &Path, path: &Path, text: &str) -> io::Result<()> {
    let draft = tempfile::NamedTempFile::new_in(outside)?;
    fill(draft.as_file(), text)?;
    draft.persist(path)?;
    Ok(())
}

/// For a directory that is a mount of its own. A link cannot replace a file, so there is a gap.
fn linked_into(directory: &Path, path: &Path, text: &str) -> io::Result<()> {
    let draft = OpenOptions::new().write(true).custom_flags(libc::O_TMPFILE).open(directory)?;
    fill(&draft, text)?;
    if path.symlink_metadata().is_ok() {
        fs::remove_file(path)?;
    }
    let name = format!("/proc/self/fd/{}", draft.as_raw_fd());
    Ok(linkat(AT_FDCWD, &*name, AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW)?)
}

fn fill(mut file: &File, text: &str) -> io::Result<()> {
    file.write_all(text.as_bytes())?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.sync_all()
}
