//! Reads volumes for `explain`. What goes through [`Probe::ask`] has a timeout, so dead storage
//! cannot hang it. Listings and trails follow no link and enter no other mount.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::iter;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use selinux_relabel::internal::{Entry, Search, Snapshot, StuckCalls};
use selinux_relabel::{Label, Level, Location};

use super::facts::Doubt;
use super::input::Tally;

const PATIENCE_WITH_A_SERVER: Duration = Duration::from_secs(3);
/// Longer than for a server, so that a busy node is not taken for a dead disk.
const PATIENCE_WITH_A_DISK: Duration = Duration::from_secs(15);
/// Once this many filesystems have timed out, no new remote one is tried. A single dead server may
/// be behind the volumes of every pod.
const MOST_WAITS: usize = 3;
/// `explain` should answer in moments, so a volume with more entries than this is searched only in
/// part, from the top down.
const MOST_ENTRIES: usize = 20_000;
/// For the same reason, the search of a volume on a file server stops after this long.
const LONGEST_ON_A_SERVER: Duration = Duration::from_secs(1);
/// The most entries with the same name that are kept from one volume.
const MOST_NAMESAKES: usize = 32;

pub struct Probe<'a> {
    snapshot: &'a Arc<Snapshot>,
    /// Whether each filesystem has answered, by its root.
    answers: RefCell<HashMap<Location, bool>>,
    /// Shared with the dry runs, so that nobody waits twice for one filesystem.
    pub stuck_calls: Arc<StuckCalls>,
    /// The [`key`] of every name that a denial has.
    sought: Arc<HashSet<Vec<u8>>>,
    listings: RefCell<HashMap<PathBuf, Result<Rc<Listing>, Doubt>>>,
}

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

impl<'a> Probe<'a> {
    pub fn new(snapshot: &'a Arc<Snapshot>, tally: &Tally) -> Self {
        let names = tally.denials().filter_map(|(denial, _)| denial.entry_name());
        let (answers, stuck_calls, listings) = Default::default();
        Self {
            snapshot,
            answers,
            stuck_calls,
            sought: Arc::new(names.map(key).collect()),
            listings,
        }
    }

    /// Does `work` on `path`. `None` if its filesystem does not answer.
    pub fn ask<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce(&Path, &Snapshot) -> T + Send + 'static,
    ) -> Option<T> {
        let (owned, snapshot) = (path.to_owned(), Arc::clone(self.snapshot));
        let work = move || work(&owned, &snapshot);
        let root = iter::successors(self.snapshot.mounts.locate(path), Location::parent).last();
        let Some(filesystem) = root else { return Some(work()) };
        let is_local = self.snapshot.mounts.is_local(path);
        let mut answers = self.answers.borrow_mut();
        match answers.get(&filesystem) {
            Some(false) => return None,
            Some(true) if is_local => return Some(work()),
            None if filesystem.is_on_tmpfs() => return Some(work()),
            None if !is_local && answers.values().filter(|is| !**is).count() >= MOST_WAITS => {
                return None;
            }
            _ => {}
        }
        let answer = self.stuck_calls.within(&filesystem, self.patience(path), work);
        answers.insert(filesystem, answer.is_some());
        answer
    }

    pub fn patience(&self, path: &Path) -> Duration {
        let is_local = self.snapshot.mounts.is_local(path);
        if is_local { PATIENCE_WITH_A_DISK } else { PATIENCE_WITH_A_SERVER }
    }

    /// `None` also if the label cannot be read.
    pub fn label(&self, path: &Path) -> Option<Label> {
        self.ask(path, |path, _| Label::of_path(path).ok()?)?
    }

    pub fn entry(&self, path: &Path) -> Option<Entry> {
        self.ask(path, |path, _| Entry::read(path))?
    }

    pub fn listing(&self, top: &Path) -> Result<Rc<Listing>, Doubt> {
        let read = || {
            let sought = Arc::clone(&self.sought);
            let answer = self.ask(top, move |top, node| Listing::of(top, &sought, node));
            answer.ok_or(Doubt::NotAnswering)?.map(Rc::new).ok_or(Doubt::NotFound)
        };
        self.listings.borrow_mut().entry(top.into()).or_insert_with(read).clone()
    }
}

/// A [`Search`] within the limits of `explain`: the entries, and whether they are all.
///
/// Kubelet's root is skipped if a hostPath contains it, since the volumes of all the other pods
/// would match by name too.
pub fn search(
    top: &Path,
    wants: impl Fn(&OsStr) -> bool + Send + Sync + 'static,
    Snapshot { mounts, kubelet, .. }: &Snapshot,
) -> (Vec<Entry>, bool) {
    let deadline = (!mounts.is_local(top)).then(|| Instant::now() + LONGEST_ON_A_SERVER);
    let search = Search { left_out: kubelet.path().into(), most_entries: MOST_ENTRIES, deadline };
    search.beneath(top, mounts, wants).unwrap_or_default()
}

impl Listing {
    /// Searches the tree at `path` for the `sought` names. `None` if not even the top can be read.
    fn of(path: &Path, sought: &Arc<HashSet<Vec<u8>>>, node: &Snapshot) -> Option<Self> {
        let (top, names) = (Entry::read(path)?, Arc::clone(sought));
        let wants = move |name: &OsStr| names.contains(&key(name));
        let (entries, is_whole) = search(path, wants, node);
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
    pub fn of(top: &Path, inside: &Path, level: &Level, node: &Snapshot) -> Option<Self> {
        let (mut path, top) = (top.to_owned(), Entry::read(top)?);
        let mut trail = Self { last: top.clone(), gate: top, has_arrived: false };
        for component in inside.components() {
            if level.dominates(trail.gate.label.level()) {
                trail.gate = trail.last.clone();
            }
            path.push(component);
            let may_go_on = matches!(component, Component::Normal(_))
                && trail.last.file_type.is_dir()
                && !node.mounts.is_mount_point(&path);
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
