//! Who has which files mounted, found by where the files are.

use std::collections::BTreeMap;
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use selinux_relabel::{Access, Location, MountTable};

use crate::model::{Container, Life, Pod, Use};

/// A container that is running or will run again, and one of its mounts.
#[derive(Debug)]
pub struct Holder {
    pub container: Arc<Container>,
    pub source: PathBuf,
    pub needs: Access,
    /// Whether it is a volume of the container's pod. Nobody is owed a label for a hostPath.
    pub is_owed_a_label: bool,
}

#[derive(Debug)]
pub struct Holdings(BTreeMap<Location, Vec<Holder>>);

impl Holdings {
    pub fn new<'a>(
        pods: impl Iterator<Item = &'a Pod>,
        outsiders: &[Arc<Container>],
        mounts: &MountTable,
    ) -> Self {
        let mut holdings = Self(BTreeMap::new());
        for pod in pods {
            for volume in pod.volumes() {
                let is_owed_a_label = volume.kind().is_managed();
                holdings.add(volume.path(), &pod.holders(volume), is_owed_a_label, mounts);
            }
            for (source, uses) in pod.other_sources() {
                holdings.add(source, uses, false, mounts);
            }
        }
        for (source, uses) in Use::by_source(outsiders, &[]) {
            holdings.add(&source, &uses, false, mounts);
        }
        holdings
    }

    fn add(&mut self, source: &Path, uses: &[Use], is_owed_a_label: bool, mounts: &MountTable) {
        let Some(location) = mounts.locate(source).filter(|_| !uses.is_empty()) else { return };
        let living = uses.iter().filter(|user| user.container.life != Life::Finished);
        self.0.entry(location).or_default().extend(living.map(|user| Holder {
            container: Arc::clone(&user.container),
            source: source.into(),
            needs: user.needs,
            is_owed_a_label,
        }));
    }

    /// The holders of `tree`, of a part of it, or of a directory above it, by what they hold.
    pub fn overlapping<'a>(
        &'a self,
        tree: &'a Location,
    ) -> impl Iterator<Item = (&'a Location, &'a [Holder])> {
        let within = self.0.range(tree..).take_while(|(location, _)| tree.contains(location));
        let above = iter::successors(tree.parent(), Location::parent)
            .filter_map(|location| self.0.get_key_value(&location));
        within.chain(above).map(|(location, holders)| (location, &**holders))
    }
}
