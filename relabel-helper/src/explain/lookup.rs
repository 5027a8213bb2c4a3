//! Finds the entries in a container's mounts that a denial may be about.
//!
//! A denial has no path on the host. If it has a `path=`, that is usually a path in the container,
//! and leads through the container's mounts to one place. If it has only a `name=`, the entry may
//! be anywhere, so every [`Source`] (mounted tree) that `dev=` does not rule out is searched.
//!
//! Each match is a [`Candidate`], and its [`Tie`] says how firmly it is linked to the denial.
//! This module only collects candidates. [`weighing`](super::weighing) decides what they prove.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use selinux_relabel::internal::Entry;
use selinux_relabel::{Label, Level};

use super::diagnosis::Inquiry;
use super::facts::Doubt;
use super::input::Denial;
use super::probe::{Trail, key};
use super::signs::Device;
use super::types;
use super::users::{Source, User};

/// Symlinks that most images have. The kernel logs a path with its links resolved, so a volume
/// mounted at `/var/run/x` appears in a denial as `/run/x`.
const USUAL_LINKS: [(&str, &str); 5] = [
    ("/var/run", "/run"),
    ("/bin", "/usr/bin"),
    ("/sbin", "/usr/sbin"),
    ("/lib", "/usr/lib"),
    ("/lib64", "/usr/lib64"),
];

/// Something in a source that the denial may be about.
pub struct Candidate<'a> {
    pub source: &'a Source<'a>,
    /// The entry's current label.
    pub label: Label,
    /// The path and the label of what decides whether the container can use the entry. That is the
    /// entry itself, unless a directory on the way has another pod's categories: containers may
    /// search most directories, but not those.
    pub barrier: (PathBuf, Label),
    pub tie: Tie,
    /// Whether the entry is on a different device from the one that the denial names.
    pub is_elsewhere: bool,
}

/// What connects a candidate with the denial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tie {
    /// The denial's path leads to this entry, or the entry has the denial's name and inode.
    Identity,
    /// The denial's path leads into this source, but the entry is gone. The candidate is the last
    /// entry on that path that still exists.
    Place,
    /// The entry has the denial's name, and its class or its label.
    Name,
    /// The candidate is a directory or a mount that stands in for an entry which cannot be found:
    /// the entry was never made, has no name, was replaced by kubelet, or is on a mount that has
    /// one label for all files.
    StandIn,
    /// The candidate is the source's top directory. It stands in for an entry that may have been
    /// deleted, or that the search did not reach.
    LastResort,
}

/// The search for one denial, in the mounts of all that run at its process's level.
pub struct Lookup<'a, 'd> {
    pub inquiry: &'d Inquiry<'a>,
    pub denial: &'d Denial,
    /// Why the containers' mounts are not all known, if they are not.
    pub unknown_mounts: Option<Doubt>,
    pub candidates: Vec<Candidate<'a>>,
    /// The sources that may hold the entry, but could not be searched to the end.
    pub unseen: Vec<(&'a Source<'a>, Doubt)>,
    /// Whether the entry may have been in one of the sources, and have disappeared since.
    pub may_have_passed: bool,
    /// Whether the denials may go on even if an entry that was found is usable: it may be a
    /// different file, or a directory in its source may still shut the process out.
    pub is_inconclusive: bool,
}

impl<'a, 'd> Lookup<'a, 'd> {
    pub fn of(denial: &'d Denial, inquiry: &'d Inquiry<'a>) -> Self {
        let users = || inquiry.users.at(denial.source.level());
        let mut lookup = Self {
            inquiry,
            denial,
            unknown_mounts: users().filter_map(|it| it.unknown_mounts(denial.source.level())).max(),
            candidates: Vec::new(),
            unseen: Vec::new(),
            may_have_passed: false,
            is_inconclusive: false,
        };
        users().for_each(|user| lookup.search(user));
        lookup
    }

    fn search(&mut self, user: &'a User<'a>) {
        let (level, path) = (self.denial.source.level(), self.denial.absolute_path());
        let routes = path.map(|path| routes(user, level, path)).unwrap_or_default();
        for (source, inside) in &routes {
            self.follow(source, inside);
        }
        if !routes.is_empty() {
            return;
        }
        for source in user.sources() {
            // A path that leads into no known mount may still be in a volume known only through the
            // pod's sandbox, whose bundle does not say where the containers mount it.
            let may_hold_it =
                source.uses_at(level).any(|u| path.is_none() || u.container.is_sandbox());
            if may_hold_it && Device::of(self.denial).may_hold(source) {
                self.look_through(source);
            }
        }
    }

    fn follow(&mut self, source: &'a Source<'a>, inside: &Path) {
        if self.is_settled_untouched(source, Tie::Identity) {
            return;
        }
        let (inside, level) = (inside.to_owned(), self.denial.source.level().clone());
        let probe = &self.inquiry.probe;
        match probe.ask(&source.path, move |top, node| Trail::of(top, &inside, &level, node)) {
            None => self.unseen.push((source, Doubt::NotAnswering)),
            Some(None) => self.may_have_passed = true,
            Some(Some(Trail { gate, last, has_arrived: true })) => {
                // With another inode this may be another file: a second container at the same
                // level, such as a sidecar, may have that path in its image.
                self.is_inconclusive |= source.has_passing_entries()
                    && self.denial.inode.is_some_and(|inode| inode != last.inode);
                self.add(source, &last, &gate, Tie::Identity);
            }
            // Kubelet replaces the whole directory when it updates such a volume. The old path is
            // gone, but the new entry has the same name.
            Some(Some(_)) if source.is_written_by_kubelet() => self.look_through(source),
            Some(Some(Trail { gate, last, .. })) => {
                self.may_have_passed = true;
                self.add(source, &last, &gate, Tie::Place);
            }
        }
    }

    fn look_through(&mut self, source: &'a Source<'a>) {
        if self.is_settled_untouched(source, Tie::StandIn) {
            return;
        }
        let Self { denial, inquiry, .. } = *self;
        let listing = match inquiry.probe.listing(&source.path) {
            Ok(listing) => listing,
            Err(doubt) => return self.unseen.push((source, doubt)),
        };
        let (name, top) = (denial.entry_name(), &listing.top);
        // The kernel logs the top of a mount under the name that it has in its own filesystem: `/`,
        // or the name of what was bind-mounted.
        let location = inquiry.snapshot.mounts.locate(&source.path);
        let own_name = location.as_ref().map(|l| l.path().file_name().unwrap_or("/".as_ref()));
        let namesakes = name.and_then(|name| listing.by_name.get(&key(name))).into_iter().flatten();
        let is_of_a_directory = denial.is_about_its_directory();
        let mut is_found = false;
        for entry in namesakes.chain((name.is_some() && name == own_name).then_some(top)) {
            // Every tmpfs counts its inodes from one, so a matching inode there proves nothing.
            let has_the_inode = denial.inode == Some(entry.inode) && !denial.is_on("tmpfs");
            let has_the_label = entry.label.is_equivalent(&denial.target);
            if is_of_a_directory || has_the_label || has_class(entry, &denial.class) {
                let tie = if has_the_inode { Tie::Identity } else { Tie::Name };
                self.add(source, entry, top, tie);
                is_found = true;
            }
        }

        let is_shut = |directory: &Entry| !denial.source.level().dominates(directory.label.level());
        self.is_inconclusive |= is_found && listing.directories.iter().any(is_shut);

        if is_of_a_directory {
            if source.is_writable_at(denial.source.level()) {
                for directory in &listing.directories {
                    self.add(source, directory, top, Tie::StandIn);
                }
            }
        } else if !is_found && top.file_type.is_dir() {
            let was_rotated = source.is_written_by_kubelet()
                && (denial.absolute_path().is_some()
                    || name.is_some_and(|name| name.as_bytes().starts_with(b"..")));
            if name.is_none() || was_rotated {
                self.may_have_passed = true;
                self.add(source, top, top, Tie::StandIn);
            } else if source.has_passing_entries() && name != Some("/".as_ref()) {
                self.add(source, top, top, Tie::LastResort);
            }
        }
        self.may_have_passed |= source.has_passing_entries();
        if listing.is_cut_short {
            self.unseen.push((source, Doubt::TooLarge));
        }
    }

    /// Handles a source that need not be read: its mount is not visible here, or gives all its
    /// files one label. Returns whether the source was of that kind.
    fn is_settled_untouched(&mut self, source: &'a Source<'a>, tie: Tie) -> bool {
        let (denial, mounts) = (self.denial, &self.inquiry.snapshot.mounts);
        if source.is_hidden() {
            self.unseen.push((source, Doubt::HiddenMounts));
            return true;
        }
        if mounts.can_hold_labels(&source.path) {
            return false;
        }
        // Policies differ in the type that they give a filesystem, as with Talos's `network_fs_t`,
        // so the denial's label can be more accurate than the one derived from the mount table.
        let as_denied = Some(denial.target.clone())
            .filter(|label| types::is_filesystem_type(label) || *label == types::unlabelled());
        let label = match mounts.fixed_label(&source.path) {
            Some(_) if denial.target.type_name() == "network_fs_t" => as_denied,
            fixed => fixed.or(as_denied),
        };
        if let Some(label) = label {
            let barrier = (source.path.clone(), label.clone());
            self.candidates.push(Candidate { source, label, barrier, tie, is_elsewhere: false });
        }
        self.may_have_passed = true;
        true
    }

    fn add(&mut self, source: &'a Source<'a>, entry: &Entry, gate: &Entry, tie: Tie) {
        let device = Device::of(self.denial);
        let is_elsewhere = !device.may_hold(source) || device.is_not(entry.device);
        // The same inode number occurs on many disks, so on another device only the name matches. A
        // match by path needs no such care, since a path leads to one place.
        let is_by_inode = tie == Tie::Identity && self.denial.absolute_path().is_none();
        let is_open = self.denial.source.level().dominates(gate.label.level());
        let barrier = if is_open { entry } else { gate };
        self.candidates.push(Candidate {
            source,
            label: entry.label.clone(),
            barrier: (barrier.path.clone(), barrier.label.clone()),
            tie: if is_by_inode && is_elsewhere { Tie::Name } else { tie },
            is_elsewhere,
        });
    }
}

fn has_class(entry: &Entry, class: &str) -> bool {
    let kind = entry.file_type;
    match class {
        "" => true,
        "dir" => kind.is_dir(),
        "file" => kind.is_file(),
        "lnk_file" => kind.is_symlink(),
        _ => !(kind.is_dir() || kind.is_file() || kind.is_symlink()),
    }
}

/// The sources that the container path `path` leads into, each with the rest of the path. Where a
/// container has nested mounts, only the innermost that holds the path counts.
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
