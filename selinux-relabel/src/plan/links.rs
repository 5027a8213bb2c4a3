//! Whom a label would lock out of files that they reach by a hard link outside the tree.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Conflict, ConflictKind, Item, Problem, Step};
use crate::node::{Holding, Party, Snapshot};
use crate::{Label, OutsideLinks};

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
    let losers = snapshot.holders_in_the_filesystem_of(&tree).into_iter().filter(loses_one);
    losers.map(|holder| holder.container.party()).collect()
}

/// The conflict with the first of those containers.
pub fn link_objection(item: &Item, victims: &BTreeSet<Party>) -> Option<Step> {
    let (us, rival) = (item.party(item.claim()?), victims.first()?.clone());
    Some(Step::Fail(Problem::Conflict(Box::new(Conflict {
        us,
        rival,
        kind: ConflictKind::HardLink,
    }))))
}
