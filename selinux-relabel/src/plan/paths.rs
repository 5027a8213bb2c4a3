//! The plan for paths that the operator gave, with one label.
//!
//! A path outside any pod's directory is simply labelled. A path in a pod's directory stands for
//! the volumes at or beneath it, and is checked against the level of that pod.

use std::collections::BTreeSet;

use super::item::{exemption, never_labelled};
use super::{Action, Claim, ConflictKind, Item, NamedPath, Problem, Reason, Step, Subject};
use crate::kubelet::{Area, PodPath, Volume};
use crate::node::{Container, Party, PodId, PodInfo, Snapshot};
use crate::{Access, Label};

/// Fails, so that nothing is written, if the paths span several pods.
pub fn plan(
    paths: &[NamedPath],
    label: &Label,
    action: Action,
    snapshot: &Snapshot,
) -> Result<Vec<Item>, Problem> {
    let claim = Claim::of_the_operator(label.clone());
    let mut items = Vec::new();
    for path in paths {
        let found = path.pod.as_ref().and_then(|(directory, volumes)| {
            Some((PodPath::within(directory, &path.resolved)?, volumes))
        });
        match found {
            None => items.push(Item::new(None, subject(path), Step::Label(claim.clone()))),
            Some((place, volumes)) => {
                let uid = place.uid().to_string_lossy();
                let pod = snapshot.pod(&uid).filter(|pod| !snapshot.has_ended(pod));
                let id = PodId::unnamed(uid);
                let in_pod = InPod { id, pod, place, claim: &claim, action, snapshot };
                items.extend(in_pod.plan(path, volumes));
            }
        }
    }
    let pods: BTreeSet<_> = items.iter().filter_map(|item| item.pod.as_ref()).collect();
    if pods.len() > 1 && action != Action::Force {
        return Err(Problem::SeveralPods(pods.len()));
    }
    Ok(items)
}

fn subject(path: &NamedPath) -> Subject {
    Subject::Path { given: path.given.clone(), resolved: path.resolved.clone() }
}

/// A path that is, or is in, a pod's directory.
struct InPod<'a> {
    id: PodId,
    /// `None` unless the pod is running, as far as the bundles tell.
    pod: Option<&'a PodInfo>,
    place: PodPath<'a>,
    claim: &'a Claim,
    action: Action,
    snapshot: &'a Snapshot,
}

impl InPod<'_> {
    fn plan(&self, path: &NamedPath, volumes: &[Volume]) -> Vec<Item> {
        let is_meant = |volume: &&Volume| match self.place.area() {
            Area::Whole => !volume.kind().is_pod_file(),
            _ => volume.link().unwrap_or(volume.path()).starts_with(&path.resolved),
        };
        let meant: Vec<_> = volumes.iter().filter(is_meant).collect();
        // A path singles a volume out only if it lies deeper than a plugin's directory. The pod's
        // directory does not, nor do the plugins' directories that the glob `volumes/*` gives.
        let above =
            path.resolved.parent().and_then(|above| PodPath::within(self.place.directory(), above));
        let singles_one_out =
            meant.len() <= 1 && above.is_some_and(|above| above.area() != Area::Whole);
        // A volume that kubelet never has relabelled is passed over if it comes with the pod's
        // other volumes. If it is asked for alone, it is refused.
        if meant.iter().any(|volume| self.means_all() || never_labelled(volume).is_none()) {
            return meant.iter().map(|volume| self.for_volume(volume, singles_one_out)).collect();
        }

        let whole = volumes.iter().find(|volume| path.resolved.starts_with(volume.path()));
        let step = match whole.filter(|whole| whole.kind().is_managed()) {
            _ if self.means_all() => Step::Leave(Reason::HasNoVolumes),
            None if self.action != Action::Force => {
                Step::Fail(Problem::NeverRelabelled(path.resolved.clone()))
            }
            _ => Step::Label(self.claim.clone()),
        };
        let item = Item::new(Some(&self.id), subject(path), step);
        vec![self.unless_against_the_pod(item, whole, singles_one_out)]
    }

    fn means_all(&self) -> bool {
        self.place.area() == Area::Whole
    }

    fn for_volume(&self, volume: &Volume, is_singled_out: bool) -> Item {
        let uses = self.pod.map(|pod| pod.mounting(volume.path())).unwrap_or_default();
        // Anyone can lay out a directory like a pod's, but only the engine says what a pod mounts.
        let is_unproven_link = volume.link().is_some()
            && (uses.is_empty()
                || self.snapshot.kubelet.pod_path(self.place.directory()).is_none());
        let reason = never_labelled(volume).or(is_unproven_link.then_some(Reason::PublishedAsLink));
        let mut claim = self.claim.clone();
        // A volume that the operator singles out is labelled whatever kubelet wants. For any other,
        // the pod's own uses decide what is needed.
        if !is_singled_out && self.action != Action::Force {
            claim.needs = uses.iter().map(|user| user.needs).max().unwrap_or(claim.needs);
            claim.relabelling =
                uses.iter().map(|u| u.relabelling).min().unwrap_or(claim.relabelling);
        }
        let step = reason.map_or(Step::Label(claim), Step::Leave);
        let item = Item::of_volume(&self.id, volume, step);
        if volume.is_visible() {
            self.unless_against_the_pod(item, Some(volume), is_singled_out)
        } else {
            item
        }
    }

    /// Turns the item into a conflict if its label does not suit the running pod.
    ///
    /// What is in a pod's directory may get only the pod's own level. A volume that is singled out
    /// may also get another level that the pod can use, so that `--shared` can open it to other
    /// pods. That does not go for a volume that kubelet writes, such as a token.
    fn unless_against_the_pod(
        &self,
        item: Item,
        volume: Option<&Volume>,
        is_singled_out: bool,
    ) -> Item {
        let (Some(pod), Some(claim), Action::Apply) = (self.pod, item.claim(), self.action) else {
            return item;
        };
        let may_be_opened =
            is_singled_out && volume.is_some_and(|v| !v.kind().is_written_by_kubelet());
        let mounting =
            volume.iter().flat_map(|v| pod.mounting(v.path())).map(|user| &user.container);
        let others =
            if pod.containers.is_empty() { pod.sandbox.as_slice() } else { &pod.containers };
        let containers: Vec<_> =
            mounting.chain(others).filter(|c| exemption(c).is_none()).collect();
        let suits = |container: &Container| {
            let can_use = |accessor| {
                self.snapshot.policy.permission(accessor, &claim.label).access > Access::None
            };
            container.mount_label().is_some_and(|own| own.level() == claim.label.level())
                || (may_be_opened && container.confinement().is_none_or(can_use))
        };
        if containers.is_empty() || containers.iter().any(|c| suits(c)) {
            return item;
        }
        let first = containers[0];
        let level = first.mount_label().map(|own| own.level().clone());
        let rival = Party { level, container: None, ..first.party() };
        let us = Party { pod: None, ..item.party(claim) };
        Item { step: Step::conflict(us, rival, ConflictKind::NotItsLevel), ..item }
    }
}
