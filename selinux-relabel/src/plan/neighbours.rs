//! Whether a neighbour stands in the way of a label.
//!
//! A file has one label, so labelling a tree for one container can take it from another. A *holder*
//! of a tree is a container on this node that mounts the tree, a part of it, or a directory above
//! it, and that is running or will run again. A *rival* is a confined holder that could not use the
//! new label. The tree is left alone if:
//!
//! 1. a rival can use it now, and would lose that access ([`ConflictKind::LocksOut`]);
//! 2. nobody can use it yet, and it is a rival's volume as much as ours ([`ConflictKind::BothNeedIt`]);
//! 3. kubelet wants no relabel of it, and a container at another level mounts it too
//!    ([`ConflictKind::SharedAsItIs`]).
//!
//! "We" are the container that the new label is for, or the operator who gave the label.
//!
//! If we can use a volume with the label that it has, as at `s0`, it keeps that label and there is
//! no conflict. Pods on other nodes may be using a volume at `s0`, so even without a rival it is
//! relabelled only if the operator names it or the engine would relabel it anyway.
//!
//! Take a volume that the pods A and B mount, at different levels, and that has no container label
//! yet. `--all-pods` has no reason to prefer either pod, so by rule 2 neither gets the volume. A's
//! hook does have a reason: A is starting. Once A has the volume, B's hook is stopped by rule 1.
//! Had A's hook run out of time halfway, the top would have a mark that A can use, so B's hook
//! yields then too. Otherwise each retry would undo the other's work, and neither pod would start.
//!
//! Two exceptions keep a hostPath from vetoing the labels of a whole node. First, a volume that
//! kubelet made for one pod, such as its token, is not held through another pod's hostPath. Second,
//! a container that mounts a directory above a pod's volume, as a monitor mounts `/`, holds that
//! volume only if the volume has a label for containers. Being able to read it under a host's
//! label, as with files in `/opt`, is not enough.

use std::collections::BTreeSet;
use std::iter;
use std::path::Path;
use std::sync::Arc;

use super::{Action, Claim, ConflictKind, Item, Problem, Reason, Request, Step, Subject, Target};
use crate::kubelet::{Volume, VolumeKind};
use crate::node::{Container, Disk, Freshness, HeldAs, Holding, Life, Party, Role, Snapshot};
use crate::{Access, Accessor, Label, Location, Relabelling};

/// Whether the neighbours must be read. False if no neighbour can object.
///
/// None can if a hook is labelling a volume that no other pod can share, and the tops of the volume
/// and its subPaths have the label already. That is the usual case on a healthy node.
pub fn needs_the_neighbours(
    item: &Item,
    request: &Request,
    snapshot: &Snapshot,
    disk: &impl Disk,
) -> bool {
    let (Target::Container(_), Some(claim), Some(volume)) =
        (&request.target, item.claim(), item.subject.volume())
    else {
        return true;
    };
    let pod = item.pod.as_ref().and_then(|id| snapshot.pod(&id.uid));
    let tops = iter::once(volume).chain(pod.into_iter().flat_map(|pod| pod.sub_paths(volume)));
    let is_right = |path| disk.label(path).is_some_and(|found| found.is_finished_for(&claim.label));
    volume.can_be_shared() || !tops.map(Volume::path).all(is_right)
}

/// How up to date the holders must be.
pub fn freshness(item: &Item, request: &Request) -> Freshness {
    // Another pod may have got a shared volume while we waited for its lock, and a hook may not
    // have read its neighbours yet.
    let is_hook = request.starting().is_some();
    let needs_latest_containers =
        item.subject.can_be_shared() && (is_hook || request.action != Action::Check);
    // Rule 3 and `watch` need the mounts that no container uses yet. A hook or a path has few
    // trees, so they always read the mounts again.
    let needs_latest_mounts = !matches!(request.target, Target::AllPods | Target::Pods(_))
        || item.claim().is_some_and(|claim| claim.relabelling == Relabelling::NotWanted);
    Freshness { needs_latest_containers, needs_latest_mounts }
}

/// What to do instead of labelling `item`, if anything stands in the way.
pub fn objection(
    item: &Item,
    request: &Request,
    snapshot: &Snapshot,
    disk: &impl Disk,
) -> Option<Step> {
    let (claim, path) = item.claim().zip(item.subject.path())?;
    let are_holders_known = !item.subject.can_be_shared() || !snapshot.holdings().has_unlocated;
    let (Some(tree), true) = (snapshot.mounts.locate(path), are_holders_known) else {
        let problem = Problem::Unlocated(path.into());
        return (request.action != Action::Force).then_some(Step::Fail(problem));
    };
    let target = &request.target;
    let mut neighbours = Neighbours { item, claim, target, tree, snapshot, is_new: false };
    let whole = item.subject.volume().and_then(Volume::part_of).unwrap_or(path);
    let current = disk.label(path);
    let usable = current.as_ref().filter(|top| neighbours.works_with(top));
    let is_open = usable.is_some_and(|top| !top.level().has_categories());
    // An unconfined container needs no label, and no engine would have given a host's volume its
    // own.
    let works = is_open || (neighbours.is_a_hosts() && claim.accessor().is_none());
    neighbours.is_new = works && neighbours.is_a_hosts() && disk.holds_no_file(whole);
    if works && item.subject.can_be_shared() && !neighbours.is_named() && !neighbours.is_new {
        return Some(Step::Leave(Reason::WorksAsItIs));
    }
    if request.action == Action::Force {
        return Some(Step::Leave(Reason::GivenTo(Box::new(neighbours.newer_rival()?))));
    }
    let (kind, rival) = neighbours.conflict(current.clone(), disk)?;
    if usable.is_some() {
        return Some(Step::Leave(Reason::WorksAsItIs));
    }
    let has_finished = claim.by.as_ref().is_some_and(|us| us.life == Life::Finished);
    if claim.accessor().is_none() || has_finished {
        return Some(Step::Leave(Reason::LeftTo(Box::new(rival))));
    }
    Some(Step::conflict(item.party(claim), rival, kind))
}

/// The parties that lose access to the item's tree if it gets its label despite any objection.
///
/// If an unfinished relabel has taken the tree already, these are the rivals whose volume it is.
pub fn victims(item: &Item, snapshot: &Snapshot, disk: &impl Disk) -> BTreeSet<Party> {
    let Some((claim, path)) = item.claim().zip(item.subject.path()) else { return BTreeSet::new() };
    let Some(tree) = snapshot.mounts.locate(path) else { return BTreeSet::new() };
    let neighbours =
        Neighbours { item, claim, target: &Target::AllPods, tree, snapshot, is_new: false };
    let current = disk.label(path);
    let mut holders = neighbours.moved_here(current.as_ref(), disk);
    holders.extend(neighbours.locked_out(current.as_ref(), disk));
    if current.as_ref().is_some_and(Label::is_unfinished) {
        holders.extend(neighbours.rivals_with_the_volume());
    }
    let parties = holders.into_iter().map(|holder| holder.container.party());
    parties.chain(neighbours.unseen_holder(disk)).collect()
}

struct Neighbours<'a> {
    item: &'a Item,
    claim: &'a Claim,
    target: &'a Target,
    tree: Location,
    snapshot: &'a Snapshot,
    /// Whether it is a host's volume in which nothing is stored yet. No other node can have that,
    /// and whoever mounts a directory above, as the provisioner does, loses nothing by its label.
    is_new: bool,
}

impl Neighbours<'_> {
    fn is_a_hosts(&self) -> bool {
        self.item.subject.kind() == Some(VolumeKind::HostVolume)
    }

    /// Whether `top` is at another level than the container's own, and the container can use it.
    fn works_with(&self, top: &Label) -> bool {
        let us = self.claim.by.as_ref().and_then(|us| us.confinement());
        top.level().high() != self.claim.label.level().high()
            && top.is_for_containers()
            && us.is_some_and(|us| self.access(us, Some(top)) >= self.claim.needs)
    }

    /// Whether the operator has asked for this very tree, or the engine is about to label it
    /// anyway.
    fn is_named(&self) -> bool {
        match self.target {
            Target::Pods(_) | Target::Paths(..) => true,
            Target::AllPods | Target::Watched(_) => false,
            Target::Container(us) => {
                let engine_labels_it = (us.is_run_by_the_engine || us.labels_ahead)
                    && us.container.was_asked_to_relabel == Some(true)
                    && !self.is_a_hosts()
                    && self.claim.relabelling == Relabelling::Wanted;
                engine_labels_it || matches!(self.item.subject, Subject::HostPath(_))
            }
        }
    }

    fn conflict(&self, current: Option<Label>, disk: &impl Disk) -> Option<(ConflictKind, Party)> {
        let of = |kind, holder: &Holding| (kind, holder.container.party());
        let moved = || self.moved_here(current.as_ref(), disk).into_iter().next();
        if let Some(holder) = self.locked_out(current.as_ref(), disk).next().or_else(moved) {
            return Some(of(ConflictKind::LocksOut, holder));
        }
        if let Some(party) =
            self.unseen_holder(disk).or_else(|| self.pod_with_the_label(current.as_ref()?))
        {
            return Some((ConflictKind::LocksOut, party));
        }
        // A tree whose top is already ours, at our level, stays ours, and may be repaired.
        let us = Accessor::with_mount_label(self.claim.label.clone());
        let at_our_level = current.filter(|current| current.level().high() == us.level().high());
        if self.access(&us, at_our_level.as_ref()) == Access::Write {
            return None;
        }
        let is_declined = self.claim.relabelling == Relabelling::NotWanted;
        let sharer = is_declined.then(|| self.sharer()).flatten();
        (sharer.map(|party| (ConflictKind::SharedAsItIs, party)))
            .or_else(|| Some(of(ConflictKind::BothNeedIt, self.equal_rival(disk)?)))
            .or_else(|| Some((ConflictKind::BothNeedIt, self.owning_pod()?)))
    }

    /// Rule 1: the rivals that would have less access afterwards.
    fn locked_out<'s>(
        &'s self,
        current: Option<&'s Label>,
        disk: &'s impl Disk,
    ) -> impl Iterator<Item = &'s Holding> {
        self.snapshot.holdings().overlapping(&self.tree).flat_map(move |(location, holders)| {
            let mut others = self.confined_others(holders).peekable();
            let read = others.peek().map(|(first, _)| disk.examine(&first.source));
            let is_unknown = read.as_ref().is_some_and(Result::is_err);
            let top = read.and_then(Result::ok).flatten();
            let losers = others.filter(move |(holder, accessor)| {
                let (top, new) = (top.as_ref(), &self.claim.label);
                let in_use = if !self.tree.contains(location) {
                    let can_pass = top.is_none_or(|top| accessor.can_pass(top));
                    current.filter(|current| can_pass && self.counts_from_above(current))
                } else if is_unknown {
                    // A mount that cannot be examined may give access.
                    holder.container.mount_label()
                } else if holder.held_as == HeldAs::BeneathHostPath {
                    top.filter(|top| self.counts_from_above(top))
                } else if holder.held_as == HeldAs::HostPath
                    && self.access(accessor, top) == Access::None
                    && self.has_files_in(holder, disk)
                {
                    // The holder cannot use the top, but some entries have its label: an operator
                    // may have labelled only the parts of a hostPath that the holder uses.
                    holder.container.mount_label()
                } else {
                    top
                };
                let policy = &self.snapshot.policy;
                in_use.is_some_and(|old| policy.would_lose(accessor, holder.needs, old, new))
            });
            losers.map(|(holder, _)| holder)
        })
    }

    /// Rule 1 for an operator's path, which a rival's hostPath may have been moved to.
    ///
    /// The container's own mount table tells where that is now. Without it, a source that is gone
    /// or has been made anew may be here if the rival's label is on the top or one of the first
    /// entries.
    fn moved_here(&self, current: Option<&Label>, disk: &impl Disk) -> Vec<&Holding> {
        let Snapshot { mounts, policy, kubelet, .. } = self.snapshot;
        let Subject::Path { resolved: path, .. } = &self.item.subject else { return Vec::new() };
        let would_lose = |holder: &&Holding| {
            let Holding { container, source, needs, held_as } = holder;
            let Some((accessor, own)) = container.confinement().zip(container.mount_label()) else {
                return false;
            };
            let loses = |old| policy.would_lose(accessor, *needs, old, &self.claim.label);
            if *held_as != HeldAs::HostPath || kubelet.contains(source) || !loses(own) {
                return false;
            }
            match disk.mounted_from(container, source) {
                Some(now) if mounts.locate(source).as_ref() == Some(&now) => false,
                Some(now) => {
                    self.tree.contains(&now)
                        || (now.contains(&self.tree) && current.is_some_and(loses))
                }
                None => {
                    disk.has_moved(source, container.created.1)
                        && (current.is_some_and(|top| top.is_equivalent(own))
                            || disk.begins_with(path, own, mounts))
                }
            }
        };
        let nearby = self.snapshot.holdings().in_the_filesystem_of(&self.tree);
        nearby.into_iter().filter(would_lose).collect()
    }

    /// Whether mounting a directory above a file counts as holding that file. Against an operator
    /// it always does, and against a container only if the file has a type for containers.
    fn counts_from_above(&self, file: &Label) -> bool {
        self.claim.by.is_none() || (file.is_for_containers() && !self.is_new)
    }

    /// Rule 1 for a pod that has mounts but no bundles. Such a pod normally runs nothing, so it
    /// counts only if there may be bundles that we cannot see.
    fn unseen_holder(&self, disk: &impl Disk) -> Option<Party> {
        if self.snapshot.unreadable.is_empty() && self.snapshot.sees_sandboxes {
            return None;
        }
        let would_lose = |found: Label| {
            let (policy, new) = (&self.snapshot.policy, &self.claim.label);
            let stranger = Accessor::with_mount_label(new.with_level(found.level().high()));
            policy.would_lose(&stranger, Access::Write, &found, new)
        };
        let is_unseen =
            |uid| self.snapshot.pod(uid).is_none_or(|pod| pod.bundles().next().is_none());
        let (uid, _) = (self.other_pods_mounts())
            .find(|(uid, point)| is_unseen(uid) && disk.label(point).is_some_and(would_lose))?;
        Some(Party::unseen(uid))
    }

    /// Rule 1 for another pod whose label the tree has, although none of its containers is seen to
    /// mount the tree. `watch` may be early, since the engine labels a volume before it writes the
    /// container's bundle. And only a bundle shows who has a host's volume, while containerd keeps
    /// none for a container that waits for its restart.
    fn pod_with_the_label(&self, current: &Label) -> Option<Party> {
        if current.level() == self.claim.label.level() {
            return None;
        }
        let is_watched = matches!(self.target, Target::Watched(_));
        let mounting = is_watched.then(|| self.other_pods_mounts()).into_iter().flatten();
        let unseen = self.is_a_hosts().then(|| self.snapshot.pods()).into_iter().flatten();
        let pods = (mounting.filter_map(|(uid, _)| self.snapshot.pod(uid)))
            .chain(unseen.filter(|pod| pod.lacks_a_bundle && !self.is_our_pod(&pod.id.uid)));
        let mut sandboxes = pods.filter_map(|pod| pod.sandbox.as_deref());
        let has_it = |sandbox: &&Container| {
            sandbox.life == Life::Running
                && sandbox.mount_label().is_some_and(|own| own.is_equivalent(current))
        };
        sandboxes.find(has_it).map(Container::party)
    }

    /// Rule 2: another pod has the tree as a volume too, and neither pod can use it yet. In a hook
    /// the starting pod gets it, unless the other pod's walk has begun. If one command is for both
    /// pods, neither gets it. Returns the other pod's container if the tree is not to be ours.
    fn equal_rival(&self, disk: &impl Disk) -> Option<&Holding> {
        self.rivals_with_the_volume().find(|holder| match self.target {
            Target::Container(us) => {
                us.container.role == Role::Standalone || self.has_files_in(holder, disk)
            }
            _ => self.is_in_the_same_run(holder),
        })
    }

    /// Rule 2 for a standalone container: it may not take a pod's volume, even one that the pod has
    /// not mounted yet. Returns that pod.
    fn owning_pod(&self) -> Option<Party> {
        if self.claim.by.as_ref()?.role != Role::Standalone || self.item.subject.volume().is_none()
        {
            return None;
        }
        let pod = self.snapshot.pod(&self.item.pod.as_ref()?.uid)?;
        let would_lose = |container: &&Arc<Container>| {
            container
                .confinement()
                .is_some_and(|a| self.access(a, Some(&self.claim.label)) < Access::Write)
        };
        let loser = pod.bundles().find(would_lose)?;
        (!self.snapshot.has_ended(pod)).then(|| loser.party())
    }

    /// Rule 3: someone else who mounts the tree, even if it is unconfined or has not started yet.
    fn sharer(&self) -> Option<Party> {
        let is_at_another_level = |container: &Container| {
            container.mount_label().map(Label::level) != Some(self.claim.label.level())
        };
        let holders = self.snapshot.holdings().within(&self.tree).flat_map(|(_, holders)| holders);
        let mut containers =
            holders.filter(|h| h.held_as != HeldAs::BeneathHostPath).map(|h| &h.container);
        if self.item.subject.can_be_shared()
            && let Some(container) =
                containers.find(|c| !self.is_of_our_pod(c) && is_at_another_level(c))
        {
            return Some(container.party());
        }
        self.other_pods_mounts().find_map(|(uid, _)| {
            match self.snapshot.pod(uid).and_then(|pod| pod.bundles().next()) {
                Some(container) => is_at_another_level(container).then(|| container.party()),
                None => Some(Party::unseen(uid)),
            }
        })
    }

    /// Under `--force`: the newer container that this same run gives the tree to.
    fn newer_rival(&self) -> Option<Party> {
        let us = self.claim.by.as_ref()?;
        let mut newer =
            self.rivals_with_the_volume().filter(|holder| holder.container.created > us.created);
        Some(newer.find(|holder| self.is_in_the_same_run(holder))?.container.party())
    }

    /// Whether the request asks for the holder's label just as it asks for ours.
    fn is_in_the_same_run(&self, holder: &Holding) -> bool {
        match self.target {
            Target::Container(_) | Target::Paths(..) => false,
            Target::Pods(_) => self.is_of_our_pod(&holder.container),
            Target::AllPods | Target::Watched(_) => true,
        }
    }

    /// The rivals whose pod has the tree as a volume.
    fn rivals_with_the_volume(&self) -> impl Iterator<Item = &Holding> {
        let all = self.snapshot.holdings().overlapping(&self.tree);
        all.flat_map(|(_, holders)| self.confined_others(holders))
            .filter(|(holder, accessor)| {
                holder.held_as == HeldAs::Volume
                    && self.access(accessor, Some(&self.claim.label)) < holder.needs
            })
            .map(|(holder, _)| holder)
    }

    /// Those of `holders` that are confined, count for this tree, and do not have our very label.
    fn confined_others<'h>(
        &self,
        holders: &'h [Holding],
    ) -> impl Iterator<Item = (&'h Holding, &'h Accessor)> {
        let counts = |container: &Container| {
            container.mount_label() != Some(&self.claim.label)
                && !self.is_us(container)
                && (self.item.subject.can_be_shared()
                    || container.role == Role::Standalone
                    || self.is_of_our_pod(container))
        };
        let counted = holders.iter().filter(move |holder| counts(&holder.container));
        counted.filter_map(|holder| Some((holder, holder.container.confinement()?)))
    }

    /// The mount points of other pods that overlap the tree, with the pod's uid.
    fn other_pods_mounts(&self) -> impl Iterator<Item = (&str, &Path)> {
        let Snapshot { mounts, kubelet, .. } = self.snapshot;
        let points = self.item.subject.can_be_shared().then(|| mounts.overlapping(&self.tree));
        points.into_iter().flatten().filter_map(|point| {
            let found = kubelet.volume_path(point)?;
            Some((found.uid().to_str().filter(|uid| !self.is_our_pod(uid))?, point))
        })
    }

    /// Whether `other` is the container that the label is for. That container's sandbox and its
    /// earlier attempts count as the same.
    fn is_us(&self, other: &Container) -> bool {
        self.claim.by.as_ref().is_some_and(|us| match us.role {
            Role::Standalone => us.bundle == other.bundle,
            _ => self.is_of_our_pod(other) && (us.name == other.name || other.is_sandbox()),
        })
    }

    fn is_of_our_pod(&self, container: &Container) -> bool {
        container.role != Role::Standalone
            && container.pod.as_ref().is_ok_and(|pod| self.is_our_pod(&pod.uid))
    }

    fn is_our_pod(&self, uid: &str) -> bool {
        self.item.pod.as_ref().is_some_and(|pod| pod.uid == uid)
    }

    /// Whether one of the first entries in the holder's source has the holder's label, as after a
    /// walk that was cut short.
    fn has_files_in(&self, holder: &Holding, disk: &impl Disk) -> bool {
        let own = holder.container.mount_label();
        own.is_some_and(|own| disk.begins_with(&holder.source, own, &self.snapshot.mounts))
    }

    fn access(&self, accessor: &Accessor, file: Option<&Label>) -> Access {
        file.map_or(Access::None, |file| self.snapshot.policy.permission(accessor, file).access)
    }
}
