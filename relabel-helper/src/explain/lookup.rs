//! From a denial, which has no host path, to the volumes that hold such an entry.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use selinux_relabel::kubelet::Volume;
use selinux_relabel::{Label, Level};
use walkdir::WalkDir;

use super::denial::Denial;
use crate::model::{Pod, PodId};
use crate::node::Snapshot;

/// An answer should take moments. Of a larger volume only the top is compared.
const MOST_ENTRIES: usize = 20_000;
/// Entries with one name that are compared, in one volume.
const MOST_NAMESAKES: usize = 32;

/// A volume that may be the one in a denial.
#[derive(Clone)]
pub struct Candidate<'a> {
    pub pod: &'a PodId,
    pub volume: &'a Volume,
    /// What the entry carries now. `None` on a mount that holds no labels, which is not touched.
    pub label: Option<Label>,
    pub inode: Option<u64>,
}

pub struct Lookup<'a> {
    snapshot: &'a Snapshot,
    sought: HashSet<Vec<u8>>,
    pods: HashMap<&'a Level, Vec<&'a Pod>>,
    listings: HashMap<PathBuf, Listing>,
}

/// The entries of one volume that have a sought name.
#[derive(Default)]
struct Listing {
    by_name: HashMap<Vec<u8>, Vec<PathBuf>>,
    is_cut_short: bool,
}

impl<'a> Lookup<'a> {
    pub fn new<'d>(snapshot: &'a Snapshot, denials: impl Iterator<Item = &'d Denial>) -> Self {
        let sought = denials.filter_map(entry_name).map(key).collect();
        let mut pods: HashMap<_, Vec<_>> = HashMap::new();
        for pod in snapshot.kubelets_pods() {
            let levels = pod.bundles().filter_map(|bundle| Some(bundle.accessor()?.level()));
            for level in levels.collect::<HashSet<_>>() {
                pods.entry(level).or_default().push(pod);
            }
        }
        Self { snapshot, sought, pods, listings: HashMap::new() }
    }

    /// The pods that have a process with this label's level.
    pub fn pods_at(&self, label: &Label) -> Vec<&'a Pod> {
        self.pods.get(label.level()).cloned().unwrap_or_default()
    }

    /// The entries of `pod`'s volumes that the denial may be about.
    pub fn candidates(&mut self, pod: &'a Pod, denial: &Denial) -> Vec<Candidate<'a>> {
        let mut candidates = Vec::new();
        for volume in pod.volumes().iter().filter(|volume| is_reachable(pod, volume, denial)) {
            let candidate = |label, inode| Candidate { pod: &pod.id, volume, label, inode };
            if !self.snapshot.mounts.can_hold_labels(volume.path()) {
                candidates.push(candidate(None, None));
            } else if volume.kind().is_managed() {
                let listing = self.listings.entry(volume.path().into());
                let listing = listing.or_insert_with(|| Listing::of(volume.path(), &self.sought));
                candidates.extend(listing.entries(volume, pod, denial).into_iter().filter_map(
                    |path| {
                        let inode = path.symlink_metadata().ok()?.ino();
                        Some(candidate(Some(Label::of_path(path).ok()??), Some(inode)))
                    },
                ));
            }
        }
        candidates
    }
}

impl Listing {
    fn of(top: &Path, sought: &HashSet<Vec<u8>>) -> Self {
        let mut listing = Self::default();
        let mut entries = WalkDir::new(top).min_depth(1).same_file_system(true).into_iter();
        for entry in entries.by_ref().take(MOST_ENTRIES).filter_map(Result::ok) {
            let name = key(entry.file_name());
            if sought.contains(&name) {
                let namesakes = listing.by_name.entry(name).or_default();
                namesakes.extend((namesakes.len() < MOST_NAMESAKES).then(|| entry.into_path()));
            }
        }
        listing.is_cut_short = entries.next().is_some();
        listing
    }

    fn entries<'a>(&'a self, volume: &'a Volume, pod: &Pod, denial: &Denial) -> Vec<&'a Path> {
        let name = entry_name(denial);
        let named = name.and_then(|name| self.by_name.get(&key(name)));
        let mut entries: Vec<_> = named.into_iter().flatten().map(PathBuf::as_path).collect();

        // The kernel names a mount's top as its filesystem does: `/`, or what it was bound from.
        let own_name = volume.location().map(|l| l.path().file_name().unwrap_or("/".as_ref()));
        let is_the_top = name == own_name
            || destinations(pod, volume).any(|d| Some(d.as_os_str()) == denial.path.as_deref());
        // The top stands in for an entry that was never made, is gone, or was not reached.
        let is_new = ["add_name", "create"].iter().any(|p| denial.permissions.contains(p));
        let was_rotated = volume.kind().is_written_by_kubelet()
            && name.is_some_and(|name| name.as_bytes().starts_with(b".."));
        let stands_in =
            name.is_none() || denial.path.is_some() || is_new || was_rotated || self.is_cut_short;
        if is_the_top || (entries.is_empty() && stands_in && !volume.kind().is_pod_file()) {
            entries.push(volume.path());
        }
        entries
    }
}

/// Whether the denied process has the volume, at the denial's path if it gives one.
fn is_reachable(pod: &Pod, volume: &Volume, denial: &Denial) -> bool {
    let users = pod.users(volume);
    let mut processes = users.iter().filter_map(|user| user.container.accessor());
    let is_its_user = processes.any(|process| process.level() == denial.source.level());
    let is_on_the_path = denial.path.as_deref().map(Path::new).is_none_or(|path| {
        // `/var/run` is a link to `/run` in most images, and the kernel logs the resolved path.
        let is_under = |top: &Path| {
            path.starts_with(top)
                || Path::new("/var").join(path.strip_prefix("/").unwrap_or(path)).starts_with(top)
        };
        users.iter().all(|user| user.container.is_sandbox())
            || path.starts_with(volume.path())
            || destinations(pod, volume).any(is_under)
    });
    is_its_user && is_on_the_path
}

fn destinations<'a>(pod: &'a Pod, volume: &'a Volume) -> impl Iterator<Item = &'a Path> {
    pod.mounting(volume.path()).iter().flat_map(|user| &user.destinations).map(PathBuf::as_path)
}

/// `None` for `#123`, which is how the kernel shows an inode that has no name.
pub fn entry_name(denial: &Denial) -> Option<&OsStr> {
    let name = denial.name.as_deref().or_else(|| Path::new(denial.path.as_ref()?).file_name());
    name.filter(|name| {
        !name.as_bytes().strip_prefix(b"#").is_some_and(|n| n.iter().all(u8::is_ascii_digit))
    })
}

/// Without spaces, since a wrapped line may have lost one.
fn key(name: &OsStr) -> Vec<u8> {
    name.as_bytes().iter().copied().filter(|&byte| byte != b' ').collect()
}
