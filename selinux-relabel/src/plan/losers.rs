//! Who loses a tree that is labelled all the same, so that the result can name them.

use std::collections::BTreeMap;

use super::Item;
use crate::Level;
use crate::node::{Disk, Party, Snapshot};

/// The level of a shared volume's top, if it will lose that level and none of its holders has it.
pub fn strangers_level(item: &Item, snapshot: &Snapshot, disk: &impl Disk) -> Option<Level> {
    let (claim, volume) = item.claim().zip(item.subject.volume())?;
    let (tree, top) = (volume.location()?, disk.label(volume.path())?);
    let level = top.level().high();
    let mut holders = snapshot.holders(tree).flat_map(|(_, holders)| holders);
    let is_a_strangers = volume.can_be_shared()
        && top.is_container_file()
        && !top.is_parked()
        && !claim.label.level().dominates(&level)
        && !holders
            .any(|it| it.container.accessor().is_some_and(|own| own.level().high() == level));
    is_a_strangers.then_some(level)
}

/// For each confined container that mounts the item's tree or a part of it, whether it can use the
/// tops of all those mounts now.
pub fn access_within(item: &Item, snapshot: &Snapshot, disk: &impl Disk) -> BTreeMap<Party, bool> {
    let mut found = BTreeMap::new();
    let Some(tree) = item.subject.path().and_then(|path| snapshot.mounts.locate(path)) else {
        return found;
    };
    let within = snapshot.holders(&tree).filter(|(held, _)| tree.contains(held));
    for holder in within.flat_map(|(_, holders)| holders) {
        let Some(accessor) = holder.container.confinement() else { continue };
        let access = |top| snapshot.policy.permission(accessor, &top).access;
        let can_use = disk.label(&holder.source).is_some_and(|top| access(top) >= holder.needs);
        *found.entry(holder.container.party()).or_insert(true) &= can_use;
    }
    found
}
