//! From a denial, which has no host path, to the entries of a container's mounts that it may mean.
//!
//! A `path=` leads through the container's mounts to one place. A `name=` may be anywhere in them.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use selinux_relabel::{Label, Level};

use super::device::{Device, Fit};
use super::input::Denial;
use super::listing::{Entry, Listing, Trail, key};
use super::probe::Probe;
use super::users::{Source, User};
use super::{Doubt, types};
use crate::node::Snapshot;

/// Links that most images have. The kernel logs a path with its links resolved.
const USUAL_LINKS: [(&str, &str); 5] = [
    ("/var/run", "/run"),
    ("/bin", "/usr/bin"),
    ("/sbin", "/usr/sbin"),
    ("/lib", "/usr/lib"),
    ("/lib64", "/usr/lib64"),
];

/// Something in a source that the denial may be about.
pub struct Candidate<'a> {
    pub user: &'a User<'a>,
    pub source: &'a Source<'a>,
    /// What it carries now.
    pub label: Label,
    /// What a directory on the way to it carries, which must let the container through.
    pub gate: Label,
    pub tie: Tie,
    /// Whether the denial names another device than the one that it is on.
    pub is_elsewhere: bool,
}

/// What connects a candidate with the denial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tie {
    /// The path leads to this entry, or it has the name and the inode.
    Identity,
    /// The path leads here, but the entry is gone.
    Place,
    /// It has the name, and the class or the label.
    Name,
    /// It stands in for an entry that cannot be found: one that was never made, has no name, was
    /// rotated, or is on a mount with one label for all.
    StandIn,
    /// It stands in for an entry that may have been deleted, or that the search did not reach.
    LastResort,
}

#[derive(Default)]
pub struct Search<'a> {
    pub candidates: Vec<Candidate<'a>>,
    /// The sources that may hold the entry, but could not be searched to the end.
    pub unseen: Vec<(&'a User<'a>, &'a Source<'a>, Doubt)>,
    /// Whether the entry may have been in a source, and be gone.
    pub may_have_passed: bool,
    /// Whether an entry that was found may be usable without the denial being over.
    pub is_inconclusive: bool,
}

pub struct Lookup<'a> {
    snapshot: &'a Snapshot,
    probe: &'a Probe<'a>,
    sought: Arc<HashSet<Vec<u8>>>,
    listings: HashMap<&'a Path, Result<Rc<Listing>, Doubt>>,
}

/// One source of one user, while a denial is looked for in it.
struct Visit<'a, 's> {
    user: &'a User<'a>,
    source: &'a Source<'a>,
    denial: &'s Denial,
    /// With the denial's device.
    fit: Fit,
    search: &'s mut Search<'a>,
}

impl<'a> Lookup<'a> {
    pub fn new<'d>(
        snapshot: &'a Snapshot,
        probe: &'a Probe<'a>,
        denials: impl Iterator<Item = &'d Denial>,
    ) -> Self {
        let sought = Arc::new(denials.filter_map(Denial::entry_name).map(key).collect());
        Self { snapshot, probe, sought, listings: HashMap::new() }
    }

    pub fn search(&mut self, user: &'a User<'a>, denial: &Denial, search: &mut Search<'a>) {
        let level = denial.source.level();
        let path = denial.absolute_path();
        let routes = path.map(|path| routes(user, level, path)).unwrap_or_default();
        let mounts = &self.snapshot.mounts;
        let fit = |source| Device::of(denial).fit(source, mounts);
        for (source, inside) in &routes {
            self.follow(Visit { user, source, denial, fit: fit(source), search }, inside);
        }
        for source in user.sources().iter().filter(|_| routes.is_empty()) {
            // A sandbox does not say where its containers have their volumes.
            let may_hold_it =
                source.uses_at(level).any(|u| path.is_none() || u.container.is_sandbox());
            let fit = fit(source);
            if may_hold_it && fit != Fit::RuledOut {
                self.look_through(Visit { user, source, denial, fit, search });
            }
        }
    }

    fn follow(&mut self, mut visit: Visit<'a, '_>, inside: &Path) {
        if self.is_settled_untouched(&mut visit, Tie::Identity) {
            return;
        }
        let (top, mounts) = (&visit.source.path, Arc::clone(&self.snapshot.mounts));
        let (path, inside) = (top.clone(), inside.to_owned());
        let level = visit.denial.source.level().clone();
        match self.probe.ask(top, move || Trail::of(path, &inside, &level, &mounts)) {
            None => visit.cannot_see(Doubt::NotAnswering),
            Some(None) => visit.search.may_have_passed = true,
            Some(Some(Trail { gate, last, has_arrived: true })) => {
                // Another container at the level may have that path too, as a sidecar's image may.
                visit.search.is_inconclusive |= visit.source.has_passing_entries()
                    && visit.denial.inode.is_some_and(|inode| inode != last.inode);
                visit.add(&last, &gate, Tie::Identity);
            }
            // Kubelet has replaced the directory, so the entry's successor has its name.
            Some(Some(_)) if visit.source.is_written_by_kubelet() => self.look_through(visit),
            Some(Some(Trail { gate, last, .. })) => {
                visit.search.may_have_passed = true;
                visit.add(&last, &gate, Tie::Place);
            }
        }
    }

    fn look_through(&mut self, mut visit: Visit<'a, '_>) {
        if self.is_settled_untouched(&mut visit, Tie::StandIn) {
            return;
        }
        let Visit { source, denial, .. } = visit;
        let listing = match self.listing(&source.path) {
            Ok(listing) => listing,
            Err(doubt) => return visit.cannot_see(doubt),
        };
        let (name, top) = (denial.entry_name(), &listing.top);
        // The kernel names a mount's top as its filesystem does: `/`, or what it was bound from.
        let location = self.snapshot.mounts.locate(&source.path);
        let own_name = location.as_ref().map(|l| l.path().file_name().unwrap_or("/".as_ref()));
        let namesakes = name.and_then(|name| listing.by_name.get(&key(name))).into_iter().flatten();
        let is_of_a_directory = denial.is_about_its_directory();
        let mut is_found = false;
        for entry in namesakes.chain(Some(top).filter(|_| name.is_some() && name == own_name)) {
            // Every tmpfs counts its inodes from one, so there a number proves nothing.
            let has_the_inode = denial.inode == Some(entry.inode) && !denial.is_on("tmpfs");
            let has_the_label = entry.label.is_equivalent(&denial.target);
            if is_of_a_directory || has_the_label || entry.has_class(&denial.class) {
                visit.add(entry, top, if has_the_inode { Tie::Identity } else { Tie::Name });
                is_found = true;
            }
        }

        let is_shut = |directory: &Label| !denial.source.level().dominates(directory.level());
        visit.search.is_inconclusive |= is_found && listing.directories.iter().any(is_shut);

        if is_of_a_directory {
            if source.is_writable_at(denial.source.level()) {
                for label in &listing.directories {
                    visit.add(&Entry { label: label.clone(), ..top.clone() }, top, Tie::StandIn);
                }
            }
        } else if !is_found && top.file_type.is_dir() {
            let was_rotated = source.is_written_by_kubelet()
                && (denial.absolute_path().is_some()
                    || name.is_some_and(|name| name.as_bytes().starts_with(b"..")));
            if name.is_none() || was_rotated {
                visit.search.may_have_passed = true;
                visit.add(top, top, Tie::StandIn);
            } else if source.has_passing_entries() && name != Some("/".as_ref()) {
                visit.add(top, top, Tie::LastResort);
            }
        }
        visit.search.may_have_passed |= source.has_passing_entries();
        if listing.is_cut_short {
            visit.cannot_see(Doubt::TooLarge);
        }
    }

    /// Deals with a source that is out of sight, or has one label for all its files.
    fn is_settled_untouched(&self, visit: &mut Visit<'a, '_>, tie: Tie) -> bool {
        let (Visit { user, source, denial, .. }, mounts) = (&*visit, &self.snapshot.mounts);
        if source.is_hidden() {
            visit.cannot_see(Doubt::HiddenMounts);
            return true;
        }
        if mounts.can_hold_labels(&source.path) {
            return false;
        }
        // Each policy has its own name for a filesystem's type, so the denial's is the better one.
        let as_denied = Some(denial.target.clone())
            .filter(|label| types::is_filesystem_type(label) || *label == types::unlabelled());
        let label = match mounts.fixed_label(&source.path) {
            Some(_) if denial.target.type_name() == "network_fs_t" => as_denied,
            fixed => fixed.or(as_denied),
        };
        let candidate = label.map(|label| Candidate {
            user,
            source,
            gate: label.clone(),
            label,
            tie,
            is_elsewhere: false,
        });
        visit.search.candidates.extend(candidate);
        visit.search.may_have_passed = true;
        true
    }

    fn listing(&mut self, top: &'a Path) -> Result<Rc<Listing>, Doubt> {
        let read = || {
            let (sought, mounts) = (Arc::clone(&self.sought), Arc::clone(&self.snapshot.mounts));
            let (path, kubelet_root) = (top.to_owned(), self.snapshot.kubelet.path().to_owned());
            let answer =
                self.probe.ask(top, move || Listing::of(&path, &sought, &mounts, &kubelet_root));
            answer.ok_or(Doubt::NotAnswering)?.map(Rc::new).ok_or(Doubt::NotFound)
        };
        self.listings.entry(top).or_insert_with(read).clone()
    }
}

impl Visit<'_, '_> {
    fn add(&mut self, entry: &Entry, gate: &Entry, tie: Tie) {
        let is_elsewhere =
            self.fit != Fit::Possible || Device::of(self.denial).is_not(entry.device);
        // Disks number their inodes alike, but a path leads to one place.
        let is_by_inode = tie == Tie::Identity && self.denial.absolute_path().is_none();
        self.search.candidates.push(Candidate {
            user: self.user,
            source: self.source,
            label: entry.label.clone(),
            gate: gate.label.clone(),
            tie: if is_by_inode && is_elsewhere { Tie::Name } else { tie },
            is_elsewhere,
        });
    }

    fn cannot_see(&mut self, doubt: Doubt) {
        self.search.unseen.push((self.user, self.source, doubt));
    }
}

/// The sources that `path` leads into, with the rest of the path. In each container the innermost
/// mount counts.
fn routes<'a>(user: &'a User<'a>, level: &Level, path: &Path) -> Vec<(&'a Source<'a>, PathBuf)> {
    let inside = |destination: &Path| {
        let through = |(link, target): &(&str, &str)| {
            path.strip_prefix(target).ok()?.strip_prefix(destination.strip_prefix(link).ok()?).ok()
        };
        path.strip_prefix(destination).ok().or_else(|| USUAL_LINKS.iter().find_map(through))
    };
    let mut routes: Vec<(&Path, &Source<'_>, &Path)> = Vec::new();
    for source in user.sources() {
        for user in source.uses_at(level) {
            // A descriptor that was opened outside the container shows the host's path.
            let on_the_host = source.volume.and(Some(&source.path));
            let tops = user.destinations.iter().filter(|top| top.is_absolute()).chain(on_the_host);
            let rests = tops.filter_map(|top| inside(top));
            routes.extend(rests.map(|rest| (&*user.container.bundle, source, rest)));
        }
    }
    routes.sort_by_key(|(bundle, _, rest)| (*bundle, rest.iter().count()));
    routes.dedup_by_key(|(bundle, ..)| *bundle);
    routes.into_iter().map(|(_, source, rest)| (source, rest.into())).collect()
}
