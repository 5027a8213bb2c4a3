//! An index of which containers mount which files.
//!
//! Its key is a [`Location`], the place of the files on their filesystem, so two bind mounts of one
//! directory are found together whatever their paths.

use std::collections::BTreeMap;
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Container, Life, Snapshot, Use};
use crate::kubelet::Root;
use crate::{Access, Location, MountTable};

/// A container that is running or will run again, and one of its mounts.
#[derive(Clone, Debug)]
pub struct Holding {
    pub container: Arc<Container>,
    pub source: PathBuf,
    pub needs: Access,
    pub held_as: HeldAs,
}

/// In what way a holder mounts its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeldAs {
    /// The files are a volume of the holder's pod, so they ought to have the holder's label.
    Volume,
    /// The holder mounts the files, but kubelet would not have them labelled for it.
    HostPath,
    /// The files are on a mount beneath a `HostPath` source.
    BeneathHostPath,
}

#[derive(Debug, Default)]
pub struct Holdings {
    by_location: BTreeMap<Location, Vec<Holding>>,
    /// Whether a container mounts a source whose mount the table lacks, and so may hold any tree.
    pub has_unlocated: bool,
}

impl Holdings {
    pub fn of(snapshot: &Snapshot) -> Self {
        let Snapshot { mounts, kubelet, standalones, .. } = snapshot;
        let mut holdings = Self::default();
        for pod in snapshot.pods().filter(|pod| !snapshot.has_ended(pod)) {
            for volume in pod.volumes() {
                let held_as =
                    if volume.kind().is_managed() { HeldAs::Volume } else { HeldAs::HostPath };
                holdings.add(volume.path(), &pod.holders(volume), held_as, mounts);
            }
            for (source, uses) in pod.other_sources() {
                holdings.add_host_path(source, uses, mounts, kubelet);
            }
        }
        for (source, uses) in Use::by_source(standalones, &[]) {
            holdings.add_host_path(&source, &uses, mounts, kubelet);
        }
        holdings
    }

    /// Engines bind recursively, so a container also has the disks that are mounted beneath.
    fn add_host_path(&mut self, source: &Path, uses: &[Use], mounts: &MountTable, kubelet: &Root) {
        self.add(source, uses, HeldAs::HostPath, mounts);
        if uses.iter().any(|user| user.container.confinement().is_some()) {
            for point in
                mounts.mount_points_beneath(source).filter(|point| !kubelet.contains(point))
            {
                self.add(point, uses, HeldAs::BeneathHostPath, mounts);
            }
        }
    }

    fn add(&mut self, source: &Path, uses: &[Use], held_as: HeldAs, mounts: &MountTable) {
        let mut living = uses.iter().filter(|it| it.container.life != Life::Finished).peekable();
        if living.peek().is_none() {
            return;
        }
        let Some(location) = mounts.locate(source) else { return self.has_unlocated = true };
        self.by_location.entry(location).or_default().extend(living.map(|user| Holding {
            container: Arc::clone(&user.container),
            source: source.into(),
            needs: user.needs,
            held_as,
        }));
    }

    /// The holders of `tree` or of a part of it, grouped by what they mount.
    pub fn within(&self, tree: &Location) -> impl Iterator<Item = (&Location, &Vec<Holding>)> {
        self.by_location.range(tree..).take_while(|(location, _)| tree.contains(location))
    }

    /// The same, and then the holders of each directory above `tree`.
    pub fn overlapping(&self, tree: &Location) -> impl Iterator<Item = (&Location, &Vec<Holding>)> {
        let above = iter::successors(tree.parent(), Location::parent);
        self.within(tree).chain(above.filter_map(|above| self.by_location.get_key_value(&above)))
    }

    /// The holders of anything in the filesystem that `tree` is in.
    pub fn in_the_filesystem_of(&self, tree: &Location) -> Vec<&Holding> {
        let root = iter::successors(Some(tree.clone()), Location::parent).last();
        root.iter().flat_map(|root| self.within(root)).flat_map(|(_, holders)| holders).collect()
    }
}
