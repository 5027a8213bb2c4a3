//! What the neighbour rule reads from the volumes themselves.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::path::Path;
use std::time::SystemTime;

use walkdir::os::unix::{DirEntryExt, MetadataExt};
use walkdir::{DirEntry, WalkDir};

use super::Container;
use crate::{Label, Location, MountTable, OutsideLinks};

/// A walk starts by labelling some of the top's first entries, so an interrupted walk has left its
/// label among this many.
const FIRST_ENTRIES: usize = 600;

/// Reads labels as they are now. Labels are no part of a snapshot, for two reasons: reading every
/// mount's label would hang on a dead server, and another run may change a label at any time before
/// this run holds the volume's lock.
pub trait Disk {
    /// `None` if `path` has no label.
    fn examine(&self, path: &Path) -> Result<Option<Label>, Unknown>;

    /// `None` also if the label cannot be read.
    fn label(&self, path: &Path) -> Option<Label> {
        self.examine(path).ok().flatten()
    }

    /// Whether `path` has nothing in it but a few directories, such as kubelet makes for subPaths.
    fn holds_no_file(&self, path: &Path) -> bool;

    /// Whether the directory that was at `path` at that time may be elsewhere now.
    fn has_moved(&self, path: &Path, since: SystemTime) -> bool;

    /// Where the files that a running container has mounted from `source` are now, if its own mount
    /// table can be read.
    fn mounted_from(&self, container: &Container, source: &Path) -> Option<Location>;

    /// Whether one of the first entries of `directory` has this label, as after an interrupted
    /// walk.
    fn begins_with(&self, directory: &Path, label: &Label, mounts: &MountTable) -> bool;
}

/// The file is missing, or cannot be asked.
pub struct Unknown;

pub struct RealDisk;

impl Disk for RealDisk {
    fn examine(&self, path: &Path) -> Result<Option<Label>, Unknown> {
        Label::of_path(path).or(Err(Unknown))
    }

    fn holds_no_file(&self, path: &Path) -> bool {
        let entries = WalkDir::new(path).follow_root_links(false).same_file_system(true);
        let is_a_directory = |entry: DirEntry| entry.file_type().is_dir();
        (entries.into_iter().zip(0..))
            .all(|(entry, number)| number < FIRST_ENTRIES && entry.is_ok_and(is_a_directory))
    }

    fn has_moved(&self, path: &Path, since: SystemTime) -> bool {
        let is_new = |found: Metadata| found.is_dir() && found.created().is_ok_and(|at| at > since);
        path.symlink_metadata().map_or(true, is_new)
    }

    fn begins_with(&self, directory: &Path, label: &Label, mounts: &MountTable) -> bool {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten().take(FIRST_ENTRIES);
        // A mount point's server may be dead.
        (entries.map(|entry| entry.path()).filter(|path| !mounts.is_mount_point(path)))
            .any(|path| self.label(&path).is_some_and(|found| found.is_equivalent(label)))
    }

    #[cfg(not(feature = "bundles"))]
    fn mounted_from(&self, _: &Container, _: &Path) -> Option<Location> {
        None
    }

    #[cfg(feature = "bundles")]
    fn mounted_from(&self, container: &Container, source: &Path) -> Option<Location> {
        let process = super::bundles::process_of(container)?;
        let table =
            MountTable::from_mountinfo(fs::read(format!("/proc/{process}/mountinfo")).ok()?)
                .ok()?;
        let binds = container.binds.iter().filter(|bind| bind.source == source);
        let mut points = binds.map(|bind| &bind.destination);
        table.locate(points.find(|point| table.is_mount_point(point))?)
    }
}

/// Whether the mount of `source` has one of the `links`, with a label that `is_meant` accepts. What
/// cannot be searched may have one, and so may what is left when `must_stop` says so.
pub fn has_link(
    source: &Path,
    links: &OutsideLinks,
    is_meant: &dyn Fn(&Label) -> bool,
    must_stop: impl Fn() -> bool,
) -> bool {
    let is_one = |entry: DirEntry| {
        !entry.file_type().is_dir()
            && links.may_include(entry.ino())
            && entry.metadata().is_ok_and(|found| found.nlink() > 1)
            && RealDisk.label(entry.path()).is_some_and(|label| is_meant(&label))
    };
    let has_vanished = |error: &walkdir::Error| {
        error.depth() > 0 && error.io_error().is_some_and(|it| it.kind() == ErrorKind::NotFound)
    };
    let mut entries = WalkDir::new(source).same_file_system(true).into_iter();
    entries.any(|entry| must_stop() || entry.map_or_else(|error| !has_vanished(&error), is_one))
}
