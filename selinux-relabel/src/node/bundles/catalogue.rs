//! Every bundle on the node, and whose it is.
//!
//! An engine writes a container's `config.json` once, so each is read once. A refresh lists a store
//! only if its inode or change time differs, and otherwise looks just at the unread bundles. On a
//! quiet node a refresh thus costs the same however many pods there are.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{io, mem};

use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;
use serde::{Deserialize, Serialize};

use super::bundle::{Bundle, SPEC_FILE};
use super::engine::{self, unreadable};
use crate::Error;
use crate::kubelet::Root;
use crate::node::Role;

/// Timestamps advance only with the kernel's tick, so a second change within this time may leave
/// the timestamp as it is.
const CLOCK_TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalogue {
    stores: BTreeMap<PathBuf, Store>,
    #[serde(skip)]
    unlisted: Vec<Error>,
    /// Stores to read beside those in the engines' roots.
    #[serde(skip)]
    pub more_stores: Vec<PathBuf>,
}

/// What a refresh found.
#[derive(Debug, Default)]
pub struct Changes {
    /// The uids of the pods that gained or lost a bundle.
    pub pods: BTreeSet<Box<str>>,
    pub has_any: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Store {
    /// By the container's id.
    entries: BTreeMap<Box<str>, Known>,
    /// The bundles that have no `config.json` yet (`None`), or whose file cannot be read.
    #[serde(skip)]
    unread: BTreeMap<Box<str>, Option<Error>>,
    #[serde(skip)]
    listed_at: Option<Stamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Known {
    /// The inode and change time of the `config.json` that `owner` was read from.
    stamp: Option<Stamp>,
    owner: BundleOwner,
    #[serde(skip)]
    bundle: Option<Arc<Bundle>>,
}

/// Enough of a bundle to tell whether it matters to a given tree.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BundleOwner {
    Pod {
        uid: Box<str>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_sandbox: bool,
        /// What it mounts from outside its pod's directory.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        other_sources: Vec<PathBuf>,
    },
    #[serde(rename = "outsider")]
    Standalone,
    /// CRI-O's second copy of a bundle, or a sandbox whose pod cannot be named.
    Nobody,
}

/// An inode, and when it last changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stamp(libc::ino_t, Duration);

/// Whether bundles stay in memory once they are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Everything,
    OnlyOwners,
}

impl Catalogue {
    pub fn refresh(&mut self, more_roots: &[PathBuf], kubelet: &Root, keep: Keep) -> Changes {
        let mut changes = Changes::default();
        self.unlisted.clear();
        let mut before = mem::take(&mut self.stores);
        let mut directories = engine::stores(more_roots, &mut self.unlisted);
        directories.extend(self.more_stores.iter().cloned());
        let mut directories = Vec::from_iter(directories);
        // Graph roots go last, so that CRI-O's copies there are recognised by their id, unread.
        directories.sort_by_key(|directory| engine::is_in_graph_root(directory));
        for directory in directories {
            let mut store = before.remove(&directory).unwrap_or_default();
            let is_copy =
                |id: &str| self.stores.values().any(|store| store.entries.contains_key(id));
            match store.ids_to_read(&directory, is_copy, &mut changes) {
                Ok((open, ids)) => {
                    for id in ids {
                        store.read_bundle((&directory, &open), id, kubelet, keep, &mut changes);
                    }
                }
                Err(error) => self.unlisted.extend(problem(&directory, error)),
            }
            self.stores.insert(directory, store);
        }
        for entry in before.values().flat_map(|store| store.entries.values()) {
            changes.note(&entry.owner);
        }
        changes
    }

    pub fn owners(&self) -> impl Iterator<Item = &BundleOwner> {
        self.stores.values().flat_map(|store| store.entries.values()).map(|entry| &entry.owner)
    }

    /// The bundles whose owner is wanted. Those that are not in memory are read now, and kept.
    pub fn bundles(
        &mut self,
        kubelet: &Root,
        is_wanted: impl Fn(&BundleOwner) -> bool,
    ) -> Vec<Arc<Bundle>> {
        let mut bundles = Vec::new();
        for (directory, Store { entries, unread, .. }) in &mut self.stores {
            for (id, entry) in entries.iter_mut().filter(|(_, entry)| is_wanted(&entry.owner)) {
                if entry.bundle.is_none() {
                    let path = directory.join(engine::bundle_in(directory, id));
                    match Bundle::read(&path, kubelet) {
                        Ok(bundle) => entry.bundle = Some(Arc::new(bundle)),
                        Err(error) => _ = unread.insert(id.clone(), problem(&path, error)),
                    }
                }
                bundles.extend(entry.bundle.clone());
            }
        }
        bundles
    }

    pub fn unreadable(&self) -> impl Iterator<Item = &Error> {
        let bundles = self.stores.values().flat_map(|store| store.unread.values().flatten());
        self.unlisted.iter().chain(bundles)
    }
}

impl Store {
    /// Opens the store. Returns it with every id in it if it has changed, and otherwise with only
    /// the unread ids.
    fn ids_to_read(
        &mut self,
        directory: &Path,
        is_copy: impl Fn(&str) -> bool,
        changes: &mut Changes,
    ) -> io::Result<(File, BTreeSet<Box<str>>)> {
        let open = File::open(directory)?;
        let stamp = Stamp::of(&open, ".".as_ref())?;
        let unread = mem::take(&mut self.unread);
        if stamp.is_some() && stamp == self.listed_at {
            return Ok((open, unread.into_keys().collect()));
        }
        let ids = engine::subdirectories(directory)?.filter(|id| !is_copy(id));
        let ids: BTreeSet<_> = ids.map(String::into_boxed_str).collect();
        self.entries.retain(|id, entry| {
            let is_there = ids.contains(id);
            if !is_there {
                changes.note(&entry.owner);
            }
            is_there
        });
        self.listed_at = stamp;
        Ok((open, ids))
    }

    fn read_bundle(
        &mut self,
        (store, open): (&Path, &File),
        id: Box<str>,
        kubelet: &Root,
        keep: Keep,
        changes: &mut Changes,
    ) {
        let inside = engine::bundle_in(store, &id);
        let read = || Bundle::read(&store.join(&inside), kubelet);
        // The stamp is taken first, so that a change during the read shows the next time.
        let read = match Stamp::of(open, &inside.join(SPEC_FILE)) {
            Ok(Some(stamp)) if self.entries.get(&id).is_some_and(|e| e.stamp == Some(stamp)) => {
                return;
            }
            stamp => stamp.and_then(|stamp| Ok((stamp, read()?))),
        };
        if let Some(old) = self.entries.remove(&id) {
            changes.note(&old.owner);
        }
        match read {
            Ok((stamp, bundle)) => {
                let owner = BundleOwner::of(&bundle, kubelet);
                changes.note(&owner);
                let bundle = (keep == Keep::Everything).then(|| Arc::new(bundle));
                self.entries.insert(id, Known { stamp, owner, bundle });
            }
            Err(error) => _ = self.unread.insert(id, problem(&store.join(inside), error)),
        }
    }
}

/// A missing file is no problem: a bundle's directory exists before its `config.json` is written,
/// and for a moment after that is removed.
fn problem(bundle: &Path, error: io::Error) -> Option<Error> {
    (error.kind() != io::ErrorKind::NotFound).then(|| unreadable(bundle, error))
}

impl BundleOwner {
    fn of(bundle: &Bundle, kubelet: &Root) -> Self {
        let container = &bundle.container;
        match (container.role, &container.pod) {
            _ if bundle.is_copy => Self::Nobody,
            (Role::Sandbox, Err(_)) => Self::Nobody,
            (Role::Standalone, _) | (Role::Member, Err(_)) => Self::Standalone,
            (role, Ok(pod)) => {
                let own = kubelet.pod_directory(&pod.uid);
                let sources = container.binds.iter().map(|bind| &bind.source);
                Self::Pod {
                    uid: pod.uid.as_str().into(),
                    is_sandbox: role == Role::Sandbox,
                    other_sources: sources.filter(|s| !s.starts_with(&own)).cloned().collect(),
                }
            }
        }
    }
}

impl Changes {
    fn note(&mut self, owner: &BundleOwner) {
        self.has_any = true;
        if let BundleOwner::Pod { uid, .. } = owner {
            self.pods.insert(uid.clone());
        }
    }
}

impl Stamp {
    /// `None` if the last change is so recent that a further change could leave the same stamp.
    fn of(store: &File, inside: &Path) -> io::Result<Option<Self>> {
        let stat = fstatat(store, inside, AtFlags::empty())?;
        let changed = Duration::new(
            stat.st_ctime.try_into().unwrap_or_default(),
            stat.st_ctime_nsec.try_into().unwrap_or_default(),
        );
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok((now.abs_diff(changed) > CLOCK_TICK).then_some(Self(stat.st_ino, changed)))
    }
}
