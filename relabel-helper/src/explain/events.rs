//! The findings from what kubelet, the engines and SELinux's tools have said.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::Path;

use selinux_relabel::kubelet::{Area, Volume, VolumeKind};

use super::input::{Message, Said, Tally};
use super::users::Users;
use super::{
    Basis, Cause, Digest, Doubt, Evidence, Failure, Finding, Node, Owner, Suspect, Verdict,
};
use crate::model::{Engine, Pod, PodId};
use crate::node::Snapshot;

/// Which of the messages about a slow start a log has.
struct Slowness {
    has_deadline: bool,
    /// Whether one of them says more than that a deadline has passed.
    has_details: bool,
}

struct Events<'a> {
    snapshot: &'a Snapshot,
    users: &'a Users<'a>,
    /// By `NAMESPACE/NAME`, and by the name alone where only one pod has it.
    by_name: HashMap<&'a str, Option<&'a Pod>>,
    slowness: Slowness,
}

pub fn findings<'a>(tally: &Tally, snapshot: &'a Snapshot, users: &'a Users<'a>) -> Vec<Finding> {
    let has = |test: fn(&Said) -> bool| tally.messages.keys().any(|message| test(&message.said));
    let slowness = Slowness {
        has_deadline: has(|said| matches!(said, Said::Deadline | Said::StillRelabelling)),
        has_details: has(|said| {
            matches!(said, Said::NameReserved { .. } | Said::StillRelabelling | Said::SlowElsewhere)
        }),
    };
    let mut by_name = HashMap::new();
    for pod in snapshot.kubelets_pods() {
        let Some((whole, (_, name))) = pod.id.name.as_deref().zip(pod.id.namespace_and_name())
        else {
            continue;
        };
        by_name.insert(whole, Some(pod));
        by_name.entry(name).and_modify(|only| *only = None).or_insert(Some(pod));
    }
    let events = Events { snapshot, users, by_name, slowness };
    // A digest adds nothing to the records that it was made from.
    let has_records = tally.denials().next().is_some();
    let adds_something = |message: &Message| match &message.said {
        Said::Digest(Digest::Alert(None) | Digest::Other) => !has_records,
        _ => true,
    };
    let messages = tally.messages.iter().filter(|(message, _)| adds_something(message));
    let finding = |(message, seen): (&Message, &_)| {
        let evidence = Evidence { seen: *seen, ..Evidence::default() };
        Some(Finding { evidence, ..events.cause(message)?.into() })
    };
    messages.filter_map(finding).collect()
}

impl Events<'_> {
    /// `None` for a message that another one says better.
    fn cause(&self, message: &Message) -> Option<Cause> {
        let (id, pod) = self.pod(message);
        let cause = Cause {
            basis: Basis::Messages,
            level: pod.and_then(|pod| Node::levels_of(pod).pop()),
            wanted: pod.and_then(|pod| pod.bundles().find_map(|c| c.mount_label()).cloned()),
            parties: id.into_iter().map(Owner::Pod).collect(),
            ..Cause::default()
        };
        let probably = Some(Doubt::Circumstantial);
        Some(match &message.said {
            Said::RelabelFailed(path, failure) => self.relabel_failed(path, *failure, pod, cause),
            Said::StillRelabelling => slow(pod, true, cause.with(Verdict::SlowRelabel, probably)),
            Said::NameReserved { is_crio } => {
                let doubt =
                    if self.slowness.has_deadline { probably } else { Some(Doubt::OnlyATimeout) };
                slow(pod, *is_crio, cause.with(Verdict::SlowRelabel, doubt))
            }
            Said::Deadline if self.slowness.has_details => return None,
            Said::Deadline => {
                let is_containerds =
                    |pod: &Pod| pod.bundles().any(|c| c.engine == Engine::Containerd);
                let cause = cause.with(Verdict::SlowRelabel, Some(Doubt::OnlyATimeout));
                slow(pod, !pod.is_some_and(is_containerds), cause)
            }
            Said::SlowElsewhere => cause.unknown(Doubt::SlowElsewhere),
            Said::LabelConflict { volume, labels } => {
                let holders = labels.iter().flat_map(|label| self.users.owners_at(label.level()));
                let holders = holders.filter(|holder| !cause.parties.contains(holder)).collect();
                let suspects = volume.iter().map(|name| named(&cause, name.as_ref())).collect();
                let (target, wanted) = (labels.first().cloned(), labels.get(1).cloned());
                let cause = cause.with(Verdict::LabelConflict, None);
                Cause { target, wanted, holders, suspects, ..cause }
            }
            Said::ContextMountFailed => cause.with(Verdict::ContextMountDenied, probably),
            Said::ProcessLabelRefused => cause.with(Verdict::ProcessLabel, probably),
            Said::LinkerDenied => cause.with(Verdict::ImageStore, probably),
            Said::Digest(digest) => cause.unknown(Doubt::Digest(digest.clone())),
            Said::AppArmor => cause.unknown(Doubt::AppArmor),
        })
    }

    /// The pod as the message names it, or as the node does if it is here.
    fn pod(&self, message: &Message) -> (Option<PodId>, Option<&Pod>) {
        let in_path = match &message.said {
            Said::RelabelFailed(path, _) => self.snapshot.kubelet.any_pod_path(path),
            _ => None,
        };
        let in_path = in_path.map(|found| found.uid().to_string_lossy().into_owned());
        let (uid, name) = (in_path.or(message.pod_uid.clone()), message.pod_name.clone());
        let pod = match &uid {
            Some(uid) => self.snapshot.pod(uid),
            None => name.as_deref().and_then(|name| *self.by_name.get(name)?),
        };
        let told =
            (uid.is_some() || name.is_some()).then(|| PodId { name, uid: uid.unwrap_or_default() });
        (pod.map(|pod| pod.id.clone()).or(told), pod)
    }

    fn relabel_failed(
        &self,
        path: &Path,
        failure: Failure,
        pod: Option<&Pod>,
        cause: Cause,
    ) -> Cause {
        let Snapshot { mounts, kubelet, .. } = self.snapshot;
        let path = &kubelet.respell(path);
        let holds_it = |volume: &&Volume| path.starts_with(volume.path());
        let found = pod.and_then(|pod| Some((pod, pod.volumes().iter().find(holds_it)?)));
        let suspect = match (found, kubelet.any_pod_path(path)) {
            (Some((pod, volume)), _) => Suspect::volume(&pod.id, volume),
            (None, Some(place)) => {
                // volumes/PLUGIN/NAME, volume-subpaths/NAME, or a file of the pod's.
                let depth = match place.area() {
                    Area::Volume => 2,
                    Area::SubPath => 1,
                    _ => 0,
                };
                let name = path.iter().nth(place.directory().iter().count() + depth);
                named(&cause, name.unwrap_or_default())
            }
            (None, None) => Suspect::host_path(cause.parties.first().cloned(), path),
        };
        let has_changed = failure == Failure::ReadOnly
            && found.is_some_and(|(_, volume)| volume.is_visible())
            && !mounts.is_read_only(path);
        let doubt = has_changed.then_some(Doubt::WritableNow);
        Cause { suspects: [suspect].into(), ..cause.with(Verdict::RelabelFailed(failure), doubt) }
    }
}

/// Names the volumes that can be large, and that the engine would walk.
fn slow(pod: Option<&Pod>, is_crio: bool, cause: Cause) -> Cause {
    let cause = Cause { can_skip: is_crio, ..cause };
    let Some(pod) = pod.filter(|pod| pod.has_directory()) else { return cause };
    let of_kind = |test: fn(VolumeKind) -> bool| {
        let volumes = pod.volumes().iter().filter(|volume| test(volume.kind()));
        Some(volumes.map(|volume| Suspect::volume(&pod.id, volume)).collect())
            .filter(|found: &BTreeSet<_>| !found.is_empty())
    };
    let suspects = of_kind(|kind| kind.is_persistent() && kind.is_managed())
        .or_else(|| of_kind(|kind| kind == VolumeKind::EmptyDir));
    match suspects {
        Some(suspects) => Cause { suspects, ..cause },
        None => cause.unknown(Doubt::SlowElsewhere),
    }
}

/// A volume that only a message tells of.
fn named(cause: &Cause, name: &OsStr) -> Suspect {
    let owner = cause.parties.first().cloned();
    Suspect { owner, name: name.into(), kind: None, is_host_path: false }
}
