//! Reads a volume's entries and their labels, without following links or entering other mounts.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use selinux_relabel::internal::{Entry, Search};
use selinux_relabel::{Level, MountTable};

/// `explain` should answer in moments, so a volume with more entries than this is searched only in
/// part, from the top down.
const MOST_ENTRIES: usize = 20_000;
/// For the same reason, the search of a volume on a file server stops after this long.
const LONGEST_ON_A_SERVER: Duration = Duration::from_secs(1);
/// The most entries with the same name that are kept from one volume.
const MOST_NAMESAKES: usize = 32;

pub struct Listing {
    pub top: Entry,
    /// The entries that have a sought name, by its [`key`].
    pub by_name: HashMap<Vec<u8>, Vec<Entry>>,
    /// For each label that the volume's directories have, the outermost with it.
    pub directories: Vec<Entry>,
    pub is_cut_short: bool,
}

/// The result of following a path down from the top of a mounted tree, as far as it exists.
pub struct Trail {
    /// The first directory on the way that shuts the process out, or else the last.
    pub gate: Entry,
    pub last: Entry,
    pub has_arrived: bool,
}

pub fn has_class(entry: &Entry, class: &str) -> bool {
    let kind = entry.file_type;
    match class {
        "" => true,
        "dir" => kind.is_dir(),
        "file" => kind.is_file(),
        "lnk_file" => kind.is_symlink(),
        _ => !(kind.is_dir() || kind.is_file() || kind.is_symlink()),
    }
}

/// A [`Search`] within the limits of `explain`.
///
/// Kubelet's root is skipped if a hostPath contains it, since the volumes of all the other pods
/// would match by name too.
pub fn search(
    top: &Path,
    wants: impl Fn(&OsStr) -> bool + Send + Sync + 'static,
    mounts: &Arc<MountTable>,
    kubelet_root: PathBuf,
) -> Option<(Vec<Entry>, bool)> {
    let deadline = (!mounts.is_local(top)).then(|| Instant::now() + LONGEST_ON_A_SERVER);
    Search { left_out: kubelet_root, most_entries: MOST_ENTRIES, deadline }
        .beneath(top, mounts, wants)
}

impl Listing {
    /// Searches the tree at `path` for the `sought` names. `None` if not even the top can be read.
    pub fn of(
        path: &Path,
        sought: &Arc<HashSet<Vec<u8>>>,
        mounts: &Arc<MountTable>,
        kubelet_root: PathBuf,
    ) -> Option<Self> {
        let (top, names) = (Entry::read(path)?, Arc::clone(sought));
        let wants = move |name: &OsStr| names.contains(&key(name));
        let (entries, is_whole) = search(path, wants, mounts, kubelet_root).unwrap_or_default();
        let (mut by_name, mut labels) = (HashMap::<_, Vec<_>>::new(), HashSet::new());
        for entry in &entries {
            let name = key(entry.path.file_name().unwrap_or_default());
            if sought.contains(&name)
                && by_name.get(&name).is_none_or(|it| it.len() < MOST_NAMESAKES)
            {
                by_name.entry(name).or_default().push(entry.clone());
            }
        }
        let mut directories: Vec<_> = [top.clone()].into_iter().chain(entries).collect();
        directories.retain(|entry| entry.file_type.is_dir() && labels.insert(entry.label.clone()));
        Some(Self { top, by_name, directories, is_cut_short: !is_whole })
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

/// The form in which names are compared: without spaces, since a wrapped log line may have lost
/// one.
pub fn key(name: &OsStr) -> Vec<u8> {
    name.as_bytes().iter().copied().filter(|&byte| byte != b' ').collect()
}
