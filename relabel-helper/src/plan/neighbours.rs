//! Who else uses a tree, and whether a new label would lock them out.
//!
//! Only this node's pods can be seen. A volume that kubelet made for one pod has no neighbours but
//! that pod's other containers: a hostPath into it must not let a stranger veto its label.

use std::collections::BTreeSet;
use std::path::Path;

use selinux_relabel::kubelet::Pod;
use selinux_relabel::{Label, Location};

use super::conflict::{Conflict, Party};
use super::holders::{self, Holder, can_use, label_of};
use super::{Item, Survey};
use crate::node::{Container, PodId};

/// Who gets a tree that nobody can use yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TieWinner {
    /// The container that is starting, or the label that the operator gave.
    Us,
    /// The pod that the operator named, but neither of its containers.
    OurPod,
    Nobody,
}

/// One item's wish for a label.
pub struct Claim<'a> {
    pub item: &'a Item,
    pub label: &'a Label,
    pub by: Option<&'a Container>,
    pub tie: TieWinner,
    pub survey: &'a Survey,
}

impl Claim<'_> {
    pub fn conflict(&self) -> Option<Conflict> {
        let (path, location) = (self.item.subject.path()?, self.location()?);
        let sharers = self.sharers(&location);
        if self.tie == TieWinner::Us && !self.is_shared() && !self.carries_another_level(&sharers) {
            return None;
        }
        let current = label_of(path);
        let we_have_access = self.by.is_some_and(|us| can_use(us, current.as_ref()));
        let conflicts = self.rivals(&location, &sharers).into_iter().filter_map(|holder| {
            // It must get through its own mount's top, and at the files that both mounts show.
            let has_access = can_use(holder.container, label_of(&holder.source).as_ref())
                && (location.contains(&holder.location)
                    || can_use(holder.container, current.as_ref()));
            let is_hook = self.tie == TieWinner::Us && self.by.is_some();
            let is_tied = !we_have_access
                && (self.competes_with(&holder) || (is_hook && !has_access && holder.is_midway()));
            (has_access || is_tied).then(|| self.against(holder.party(), has_access))
        });
        let known = conflicts.max_by_key(|conflict| conflict.rival_has_access);
        known.or_else(|| self.unknown_holder(&sharers))
    }

    /// Under `--force`: the newer container that this same run gives the tree to.
    pub fn newer_rival(&self) -> Option<Party> {
        let (us, location) = (self.by?, self.location()?);
        let rivals = self.rivals(&location, &self.sharers(&location));
        let is_newer = |holder: &&Holder<'_>| holder.container.created > us.created;
        rivals.iter().filter(is_newer).find(|holder| self.competes_with(holder)).map(Holder::party)
    }

    fn location(&self) -> Option<Location> {
        self.item.subject.location(&self.survey.mounts)
    }

    fn is_shared(&self) -> bool {
        self.item.subject.can_be_shared()
    }

    fn is_our_pod(&self, uid: &str) -> bool {
        self.item.pod.as_ref().is_some_and(|pod| pod.uid == uid)
    }

    fn competes_with(&self, holder: &Holder<'_>) -> bool {
        holder.is_owed_a_label
            && match self.tie {
                TieWinner::Us => false,
                TieWinner::OurPod => self.is_our_pod(&holder.pod.uid),
                TieWinner::Nobody => true,
            }
    }

    /// Pods' mounts that overlap the tree, with the pod's uid.
    fn sharers(&self, location: &Location) -> Vec<(String, &Path)> {
        let Survey { mounts, pods_dir, .. } = self.survey;
        // A path may be under a kubelet root that nobody named.
        let elsewhere = |point: &Path| {
            let pod = point
                .iter()
                .any(|name| name == "pods")
                .then(|| Pod::containing(point, mounts))??;
            pod.uid().to_str().map(String::from)
        };
        let uid = |point| pods_dir.uid_of(point).map(String::from).or_else(|| elsewhere(point));
        (mounts.overlapping(location).filter_map(|point| Some((uid(point)?, point))))
            .filter(|(uid, _)| self.is_shared() || self.is_our_pod(uid))
            .collect()
    }

    /// The cheap question that spares the hook reading every bundle on a healthy node.
    fn carries_another_level(&self, sharers: &[(String, &Path)]) -> bool {
        let parts = sharers.iter().map(|(_, point)| *point).chain(self.item.subject.path());
        parts.filter_map(label_of).any(|found| {
            found.type_name() == self.label.type_name() && found.level() != self.label.level()
        })
    }

    /// The confined holders that could not use the new label.
    fn rivals(&self, location: &Location, sharers: &[(String, &Path)]) -> Vec<Holder<'_>> {
        let sharing: BTreeSet<_> = sharers.iter().map(|(uid, _)| uid.as_str()).collect();
        let mut holders = Vec::new();
        for pod in &self.survey.node().pods {
            if sharing.contains(pod.id.uid.as_str()) || self.is_our_pod(&pod.id.uid) {
                holders.extend(holders::of_volumes(pod, location, self.survey));
            }
            if self.is_shared() {
                holders.extend(holders::of_host_paths(pod, location, self.survey));
            }
        }
        holders.retain(|holder| {
            // A label that the operator gives for a pod's path is meant for all its containers.
            let is_us = self.is_our_pod(&holder.pod.uid)
                && self.by.is_none_or(|us| {
                    us.sandbox_id == holder.container.sandbox_id
                        && (us.name == holder.container.name || holder.container.is_sandbox)
                });
            !is_us
                && holder.container.confinement().is_some()
                && !can_use(holder.container, Some(self.label))
        });
        holders
    }

    /// A pod without bundles runs nothing, unless it is we who cannot see them.
    fn unknown_holder(&self, sharers: &[(String, &Path)]) -> Option<Conflict> {
        let node = self.survey.node();
        if node.unreadable.is_empty() && node.pods.iter().any(|pod| pod.sandbox.is_some()) {
            return None;
        }
        let is_known =
            |uid: &str| self.is_our_pod(uid) || node.pods.iter().any(|pod| pod.id.uid == uid);
        let may_lose_access = |found: Label| {
            found.type_name() == self.label.type_name()
                && !found.level().dominates(self.label.level())
        };
        let (uid, _) = (sharers.iter())
            .find(|(uid, point)| !is_known(uid) && label_of(point).is_some_and(may_lose_access))?;
        let pod = Some(PodId { name: None, uid: uid.clone() });
        Some(self.against(Party { pod, container: None, level: None }, true))
    }

    fn against(&self, rival: Party, rival_has_access: bool) -> Conflict {
        let us = Party {
            pod: self.item.pod.clone(),
            container: self.by.filter(|us| !us.is_sandbox).map(|us| us.name.clone()),
            level: Some(self.label.level().clone()),
        };
        Conflict { us, rival, rival_has_access }
    }
}
