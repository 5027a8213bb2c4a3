//! Two users of one tree who cannot both have it.

use crate::node::Party;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The side that the tree was to be labelled for.
    pub us: Party,
    /// The side that keeps it.
    pub rival: Party,
    pub kind: ConflictKind,
}

/// The kinds of conflict, from the least serious to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ConflictKind {
    /// Neither side can use the tree yet, and neither comes first.
    BothNeedIt,
    /// We cannot use the tree, but kubelet wants no relabel of it, and the rival mounts it too.
    SharedAsItIs,
    /// The tree is the rival's own volume, and the requested level is not the rival's.
    NotItsLevel,
    /// The rival would lose a file of the tree that it has under another name.
    HardLink,
    /// The rival can use the tree now, and could not after the relabel.
    LocksOut,
}

impl Conflict {
    /// The two sides in sorted order. The pair is the same from either side and for every volume
    /// that they share, so that their conflict can be reported once.
    pub fn parties(&self) -> [&Party; 2] {
        let mut parties = [&self.us, &self.rival];
        parties.sort();
        parties
    }
}
