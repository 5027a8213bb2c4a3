//! How much of a host's path a fix may label.
//!
//! A hostPath can hold the volumes of many pods, as a provisioner's directory does. So a fix takes
//! the first of these that holds nobody else's files:
//!
//! 1. All that is wrong in the same way: the whole mount, or beneath a usable top the stray tree.
//! 2. The denied entry with its contents.
//! 3. The denied directory alone.
//!
//! A tree that is too large to search may hold anyone's files. There is no fix if the entry itself
//! belongs to another volume: a pod's, a provisioner's, or a directory with other categories.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use selinux_relabel::Label;
use selinux_relabel::internal::Entry;

use super::diagnosis::Inquiry;
use super::dry_run::NoFix;
use super::facts::{Doubt, Obstacle};
use super::{listing, signs};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Extent {
    pub path: PathBuf,
    pub has_contents: bool,
}

/// The containers' labels beneath each directory that has been searched. `None` if it may hold a
/// claim.
pub type Contents = RefCell<HashMap<PathBuf, Option<HashSet<Label>>>>;

impl Inquiry<'_> {
    /// For the entry `inside` the mount at `top`, which is `denied` and is to get `wanted`.
    pub fn extent(
        &self,
        (top, inside): (&Path, &Path),
        is_stray: bool,
        [denied, wanted]: [&Label; 2],
    ) -> Result<Extent, NoFix> {
        let mut entry: PathBuf = top.iter().chain(inside).collect();
        let is_alike =
            |path: &&Path| self.probe.label(path).is_some_and(|it| it.is_equivalent(denied));
        let strays = entry.ancestors().take(inside.iter().count()).take_while(is_alike);
        let stray = strays.last().unwrap_or(&entry).to_owned();
        let kind = |path: &Path| {
            let owned = path.to_owned();
            Some(self.probe.ask(path, move || Entry::read(&owned))??.file_type)
        };
        let is_set_apart = stray != top
            && denied.level().has_categories()
            && kind(&stray).is_some_and(|it| it.is_dir());
        let place = self.snapshot.mounts.locate(&entry);
        if is_set_apart
            || inside.iter().any(signs::is_a_claim)
            || place.is_some_and(|place| self.users.volumes().any(|it| it.contains(&place)))
        {
            return Err(Obstacle::AnotherVolume.into());
        }
        // `apply` takes no link as its top, so a link is labelled with its directory.
        let is_link = kind(&entry).is_some_and(|it| it.is_symlink());
        let is_alone = stray == entry;
        if is_link {
            entry.pop();
        }
        let widest = match (is_stray, is_alone) {
            (false, _) => top,
            (true, true) => &entry,
            (true, false) => &stray,
        };
        for path in [widest, &entry] {
            if !self.holds_others_files(path, [denied, wanted])? {
                return Ok(Extent { path: path.into(), has_contents: true });
            }
        }
        if is_link {
            return Err(Obstacle::AnotherVolume.into());
        }
        Ok(Extent { path: entry, has_contents: false })
    }

    fn holds_others_files(&self, path: &Path, own: [&Label; 2]) -> Result<bool, NoFix> {
        let place = self.snapshot.mounts.locate(path);
        if place.is_some_and(|place| self.users.volumes().any(|it| place.contains(it))) {
            return Ok(true);
        }
        let mut known = self.contents.borrow_mut();
        if !known.contains_key(path) {
            let (top, mounts) = (path.to_owned(), Arc::clone(&self.snapshot.mounts));
            let kubelet = self.snapshot.kubelet.path().to_owned();
            let found =
                self.probe.ask(path, move || listing::search(&top, |_| true, &mounts, kubelet));
            let (entries, is_whole) =
                found.ok_or(NoFix::Doubt(Doubt::NotAnswering))?.unwrap_or_default();
            let has_a_claim = entries.iter().any(|entry| {
                entry.file_type.is_dir() && entry.path.file_name().is_some_and(signs::is_a_claim)
            });
            let labels = entries.into_iter().map(|it| it.label).filter(Label::is_container_file);
            known.insert(path.into(), (is_whole && !has_a_claim).then(|| labels.collect()));
        }
        let is_anothers = |label: &Label| !own.iter().any(|own| own.is_equivalent(label));
        Ok(known[path].as_ref().is_none_or(|labels| labels.iter().any(is_anothers)))
    }
}
