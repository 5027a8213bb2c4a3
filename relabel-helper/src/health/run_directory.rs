//! Checks that the hook can write to its directory in `/run`. The hook records its problems in that
//! directory, so it cannot record this one.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access, geteuid};
use selinux_relabel::Label;
use walkdir::WalkDir;

use crate::model::RUN_DIRECTORY;

/// The only type that the policy module lets the hook write to.
const RUNTIME_TYPE: &str = "relabel_helper_runtime_t";

pub enum RunDirectory {
    Writable,
    /// The check was not made, because it needs root.
    Unknown,
    Unwritable(io::Error),
    /// This entry, or the directory itself, was made before the policy module was loaded.
    WrongType(PathBuf, Label),
}

impl RunDirectory {
    pub(super) fn check(hook_is_confined: bool) -> Self {
        if !geteuid().is_root() {
            return Self::Unknown;
        }
        if let Err(error) = try_to_write(RUN_DIRECTORY.as_ref()) {
            return Self::Unwritable(error);
        }
        let wrong = |entry: walkdir::DirEntry| {
            let label = Label::of_path(entry.path()).ok()??;
            (label.type_name() != RUNTIME_TYPE).then(|| Self::WrongType(entry.into_path(), label))
        };
        let mut entries = WalkDir::new(RUN_DIRECTORY).into_iter().flatten();
        hook_is_confined.then(|| entries.find_map(wrong)).flatten().unwrap_or(Self::Writable)
    }

    pub(super) fn is_problem(&self) -> bool {
        matches!(self, Self::Unwritable(_) | Self::WrongType(..))
    }
}

/// Tests whether `directory` can be written to, without creating it or leaving a file behind.
fn try_to_write(directory: &Path) -> io::Result<()> {
    match directory.parent().filter(|_| directory.symlink_metadata().is_err()) {
        Some(parent) => Ok(access(parent, AccessFlags::W_OK)?),
        None => tempfile::tempfile_in(directory)?.write_all(b"\n"),
    }
}
