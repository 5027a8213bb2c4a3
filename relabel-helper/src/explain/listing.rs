//! Reads entries of a volume and their labels. It follows no link, and enters no other mount.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use selinux_relabel::{Label, Level, MountTable};

use super::types;

/// An answer should take moments, so a larger volume is searched only in part, from the top down.
const MOST_ENTRIES: usize = 20_000;
/// The same for one that is slow, since it is on a server.
const LONGEST_ON_A_SERVER: Duration = Duration::from_secs(1);
/// Entries with one name that are compared, in one volume.
const MOST_NAMESAKES: usize = 32;

#[derive(Clone, Debug)]
pub struct Entry {
    pub label: Label,
    pub inode: u64,
    pub device: u64,
    pub file_type: fs::FileType,
}

pub struct Listing {
    pub top: Entry,
    /// The entries that have a sought name, by its [`key`].
    pub by_name: HashMap<Vec<u8>, Vec<Entry>>,
    /// The labels that its directories have.
    pub directories: HashSet<Label>,
    pub is_cut_short: bool,
}

/// How far a path leads from the top of a source.
pub struct Trail {
    /// The first directory on the way that shuts the process out, or else the last.
    pub gate: Entry,
    pub last: Entry,
    pub has_arrived: bool,
}

impl Entry {
    fn read(path: &Path) -> Option<Self> {
        let found = path.symlink_metadata().ok()?;
        let label = Label::of_path(path).ok()?.unwrap_or_else(types::unlabelled);
        Some(Self { label, inode: found.ino(), device: found.dev(), file_type: found.file_type() })
    }

    pub fn has_class(&self, class: &str) -> bool {
        let kind = self.file_type;
        match class {
            "dir" => kind.is_dir(),
            "file" => kind.is_file(),
            "lnk_file" => kind.is_symlink(),
            _ => !(kind.is_dir() || kind.is_file() || kind.is_symlink()),
        }
    }
}

impl Listing {
    /// `None` if not even the top can be read. A hostPath may hold kubelet's root, which is left
    /// out, since every pod's volumes are full of namesakes.
    pub fn of(
        path: &Path,
        sought: &HashSet<Vec<u8>>,
        mounts: &MountTable,
        kubelet_root: &Path,
    ) -> Option<Self> {
        let top = Entry::read(path)?;
        let mut queue = VecDeque::from_iter(top.file_type.is_dir().then(|| path.to_owned()));
        let mut listing =
            Self { top, by_name: HashMap::new(), directories: HashSet::new(), is_cut_short: false };
        let left_out: HashSet<_> =
            mounts.mount_points_beneath(path).chain([kubelet_root]).collect();
        let end = (!mounts.is_local(path)).then(|| Instant::now() + LONGEST_ON_A_SERVER);
        let mut seen = 0;
        while let Some(directory) = queue.pop_front() {
            listing.directories.extend(Entry::read(&directory).map(|entry| entry.label));
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                seen += 1;
                if seen > MOST_ENTRIES || end.is_some_and(|end| Instant::now() > end) {
                    return Some(Self { is_cut_short: true, ..listing });
                }
                let (path, name) = (entry.path(), key(&entry.file_name()));
                if left_out.contains(&*path) {
                    continue;
                }
                if sought.contains(&name) {
                    listing.add_namesake(name, &path);
                }
                queue.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then_some(path));
            }
        }
        Some(listing)
    }

    fn add_namesake(&mut self, name: Vec<u8>, path: &Path) {
        let namesakes = self.by_name.entry(name).or_default();
        if namesakes.len() < MOST_NAMESAKES {
            namesakes.extend(Entry::read(path));
        }
    }
}

impl Trail {
    /// `None` if not even the top can be read.
    pub fn of(
        mut path: PathBuf,
        inside: &Path,
        level: &Level,
        mounts: &MountTable,
    ) -> Option<Self> {
        let top = Entry::read(&path)?;
        let mut trail = Self { last: top.clone(), gate: top, has_arrived: false };
        for component in inside.components() {
            if level.dominates(trail.gate.label.level()) {
                trail.gate = trail.last.clone();
            }
            path.push(component);
            let may_go_on = matches!(component, Component::Normal(_))
                && trail.last.file_type.is_dir()
                && !mounts.is_mount_point(&path);
            let Some(next) = may_go_on.then(|| Entry::read(&path)).flatten() else {
                return Some(trail);
            };
            trail.last = next;
        }
        Some(Self { has_arrived: true, ..trail })
    }
}

/// Without spaces, since a wrapped line may have lost one.
pub fn key(name: &OsStr) -> Vec<u8> {
    name.as_bytes().iter().copied().filter(|&byte| byte != b' ').collect()
}
