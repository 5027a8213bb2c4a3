//! Who loses a tree, or a hard link into it, if it is labelled, so that the result can name them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Item;
use crate::node::{Disk, Holding, Party, Snapshot};
use crate::{Label, Level, OutsideLinks};

/// The level of a shared volume's top, if it will lose that level and none of its holders has it.
pub fn strangers_level(item: &Item, snapshot: &Snapshot, disk: &impl Disk) -> Option<Level> {
    let (claim, volume) = item.claim().zip(item.subject.volume())?;
    let (tree, top) = (volume.location()?, disk.label(volume.path())?);
    let level = top.level().high();
    let mut holders = snapshot.holdings().overlapping(tree).flat_map(|(_, holders)| holders);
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
    for holder in snapshot.holdings().within(&tree).flat_map(|(_, holders)| holders) {
        let Some(accessor) = holder.container.confinement() else { continue };
        let access = |top| snapshot.policy.permission(accessor, &top).access;
        let can_use = disk.label(&holder.source).is_some_and(|top| access(top) >= holder.needs);
        *found.entry(holder.container.party()).or_insert(true) &= can_use;
    }
    found
}

/// The containers that mount another name of one of the `links`, and would lose that file.
///
/// `has_link` searches a mount for such a name, whose label the second argument accepts. That can
/// take long, so it is asked only for a container that one of the links' labels matters to.
pub fn link_victims(
    item: &Item,
    links: &OutsideLinks,
    snapshot: &Snapshot,
    has_link: impl Fn(&Path, &dyn Fn(&Label) -> bool) -> bool,
) -> BTreeSet<Party> {
    let tree = item.subject.path().and_then(|path| snapshot.mounts.locate(path));
    let Some((claim, tree)) = item.claim().zip(tree) else { return BTreeSet::new() };
    let loses_one = |holder: &&Holding| {
        holder.container.confinement().is_some_and(|accessor| {
            let loses =
                |old: &Label| snapshot.policy.would_lose(accessor, holder.needs, old, &claim.label);
            links.may_have(loses) && has_link(&holder.source, &loses)
        })
    };
    let losers = snapshot.holdings().in_the_filesystem_of(&tree).into_iter().filter(loses_one);
    losers.map(|holder| holder.container.party()).collect()
}
