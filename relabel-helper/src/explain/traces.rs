//! Looks for a denied file whose container has gone, and with it the list of its mounts.
//!
//! The denial still has the file's name, disk and inode. An entry that has all three is that file,
//! and is sought in what other containers mount and in the places where people keep such files.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use selinux_relabel::Label;
use selinux_relabel::internal::Entry;
use selinux_relabel::kubelet::Volume;

use super::diagnosis::Inquiry;
use super::input::Denial;
use super::probe::key;
use super::signs::{self, Device};
use super::users::{Source, User};

/// Where storage provisioners make volumes, each with a pod that lasts for seconds.
pub const PROVISIONERS: [&str; 4] = [
    "/var/lib/rancher/k3s/storage",
    "/opt/local-path-provisioner",
    "/var/snap/microk8s/common/default-storage",
    "/var/openebs/local",
];
/// The hostPaths of network plugins' init containers, and of etcd, whose pod crashes at once.
const OTHER_SHORT_LIVED: [&str; 3] = ["/opt/cni/bin", "/etc/cni/net.d", "/var/lib/etcd"];
/// These are seldom mounted whole, so a file in one does not tell which directory was.
const USUAL_PLACES: [&str; 7] = ["/srv", "/mnt", "/opt", "/data", "/var/data", "/home", "/root"];
/// The most trees that are searched for one denial.
const MOST_SEARCHED: usize = 32;

/// A local tree that may hold the file.
pub struct Tree<'a> {
    pub top: Entry,
    /// How it is mounted now.
    pub mounted: Option<&'a Source<'a>>,
    /// Whether a container that uses a file in it has most likely mounted all of it.
    is_mounted_whole: bool,
}

pub enum Trace<'t, 'a> {
    /// The file has this container's label now.
    Relabelled(Label),
    /// It has this path, in a tree that the container most likely mounted.
    InAMount(&'t Tree<'a>, PathBuf),
    /// Only the name and the type suggest this usual mount.
    Likely(&'t Tree<'a>),
    /// The file is in this directory, or is this directory.
    Somewhere(PathBuf),
}

fn usual_mounts() -> impl Iterator<Item = &'static str> {
    PROVISIONERS.into_iter().chain(OTHER_SHORT_LIVED)
}

pub fn is_in_a_usual_mount(denial: &Denial) -> bool {
    usual_mounts().any(|path| is_named(denial, path.as_ref()))
}

fn is_named(denial: &Denial, mount: &Path) -> bool {
    let is_a_provisioners =
        PROVISIONERS.iter().any(|it| Path::new(it).file_name() == mount.file_name());
    let name = denial.entry_name();
    name == mount.file_name() || (is_a_provisioners && name.is_some_and(signs::is_a_claim))
}

impl<'a> Inquiry<'a> {
    pub fn trace(&self, denial: &Denial) -> Option<Trace<'_, 'a>> {
        let (name, device) = (denial.entry_name()?, Device::of(denial));
        if !matches!(device, Device::Disk(_) | Device::NotGiven) {
            return None;
        }
        let trees = self.trees.get_or_init(|| self.trees()).iter();
        let mut trees = trees.filter(|tree| !device.is_not(tree.top.device));
        let has_the_type = |entry: &Entry| entry.label.type_name() == denial.target.type_name();
        let may_be_it = |entry: &Entry| has_the_type(entry) || entry.label.is_container_file();
        // What is mounted has one type throughout, as a rule, and a volume has one label.
        let may_hold_it = |tree: &&Tree<'_>| match tree.mounted {
            _ if denial.inode.is_none() => false,
            Some(Source { volume: Some(_), .. }) => tree.top.label.is_equivalent(&denial.target),
            mounted => mounted.is_none() || may_be_it(&tree.top),
        };
        for tree in trees.clone().filter(may_hold_it).take(MOST_SEARCHED) {
            let Ok(listing) = self.probe.listing(&tree.top.path) else { continue };
            let top = Some(&tree.top).filter(|top| name == "/" || top.path.ends_with(name));
            let mut named = listing.by_name.get(&key(name)).into_iter().flatten().chain(top);
            let found = named.find(|entry| denial.inode == Some(entry.inode) && may_be_it(entry));
            let Some(entry) = found else { continue };
            if entry.label.is_container_file() && !entry.label.is_equivalent(&denial.target) {
                return Some(Trace::Relabelled(entry.label.clone()));
            }
            // A provisioner's directory holds the volumes of many pods, and each mounts only its
            // own.
            let is_in_a_claim =
                entry.path.iter().skip(tree.top.path.iter().count()).any(signs::is_a_claim);
            let is_a_volume = tree.mounted.is_some_and(|source| source.volume.is_some());
            if is_a_volume
                || (tree.is_mounted_whole && !is_in_a_claim && !entry.label.is_container_file())
            {
                return Some(Trace::InAMount(tree, entry.path.clone()));
            }
            let above = if entry.file_type.is_dir() { None } else { entry.path.parent() };
            return Some(Trace::Somewhere(above.unwrap_or(&entry.path).into()));
        }
        let would_have_matched = denial.inode.is_some() && device.is_here();
        if denial.target.is_container_file() || would_have_matched {
            return None;
        }
        let is_usual = |tree: &&Tree<'_>| tree.mounted.is_none() && tree.is_mounted_whole;
        trees
            .find(|it| is_usual(it) && has_the_type(&it.top) && is_named(denial, &it.top.path))
            .map(Trace::Likely)
    }

    /// In the order in which to search them: the innermost mounts first, and the usual places last.
    fn trees(&self) -> Vec<Tree<'a>> {
        let mounts = &self.snapshot.mounts;
        let mut all: Vec<_> =
            usual_mounts().map(|path| (mounts.resolve(path), None, true)).collect();
        let lasts = |source: &&Source<'_>| source.volume.is_none_or(Volume::can_be_shared);
        for source in self.users.all.iter().flat_map(User::sources).filter(lasts) {
            // An unconfined container may mount far more than it needs, such as all of /var.
            let is_confined = source.uses.iter().any(|it| it.container.unconfined().is_none());
            all.push((source.path.clone(), Some(source), is_confined));
        }
        all.sort_by_key(|(path, _, is_whole)| (!is_whole, Reverse(path.clone())));
        all.dedup_by(|later, first| later.0 == first.0);
        all.extend(USUAL_PLACES.map(|path| (mounts.resolve(path), None, false)));
        all.retain(|(path, ..)| mounts.is_local(path));
        let tree = |(path, mounted, is_mounted_whole): (PathBuf, _, _)| {
            Some(Tree { top: self.probe.entry(&path)?, mounted, is_mounted_whole })
        };
        all.into_iter().filter_map(tree).collect()
    }
}
