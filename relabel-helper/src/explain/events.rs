//! Makes findings from the messages of kubelet, the engines and SELinux's tools.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::Path;

use selinux_relabel::kubelet::{Area, Volume, VolumeKind};
use selinux_relabel::node::{Engine, PodId, PodInfo, Snapshot};

use super::finding::{Basis, Diagnosis, Doubt, Evidence, Finding, Owner, Suspect, Verdict};
use super::input::{Denial, Digest, Message, RelabelFailure, Said, Tally, level_of};
use super::node::Node;
use super::users::Users;

struct Events<'a> {
    snapshot: &'a Snapshot,
    users: &'a Users<'a>,
    /// Pods by `NAMESPACE/NAME`, and by the name alone. `None` for a name that several pods have.
    by_name: HashMap<&'a str, Option<&'a PodInfo>>,
    /// Whether any attempt to create a container has run out of time.
    has_deadline: bool,
}

pub fn findings<'a>(tally: &Tally, snapshot: &'a Snapshot, users: &'a Users<'a>) -> Vec<Finding> {
    let is_deadline = |m: &Message| matches!(m.said, Said::Deadline | Said::StillRelabelling);
    let has_deadline = tally.messages.keys().any(is_deadline);
    let mut by_name = HashMap::new();
    for pod in snapshot.kubelets_pods() {
        let Some((whole, (_, name))) = pod.id.name.as_deref().zip(pod.id.namespace_and_name())
        else {
            continue;
        };
        by_name.insert(whole, Some(pod));
        by_name.entry(name).and_modify(|only| *only = None).or_insert(Some(pod));
    }
    let events = Events { snapshot, users, by_name, has_deadline };
    let messages = tally.messages.iter().filter(|(message, _)| !is_said_better(message, tally));
    let finding = |(message, seen): (&Message, &_)| {
        let evidence = Evidence { seen: *seen, ..Evidence::default() };
        Finding { evidence, ..events.cause(message).into() }
    };
    messages.map(finding).collect()
}

/// Whether the input also has a denial or a message that says more about the same event.
fn is_said_better(message: &Message, tally: &Tally) -> bool {
    let mut others = tally.messages.keys();
    match &message.said {
        Said::Deadline => others.any(|other| {
            matches!(
                other.said,
                Said::NameReserved { .. } | Said::StillRelabelling | Said::SlowElsewhere
            ) && (message.pod_name.is_none() || message.pod_name == other.pod_name)
        }),
        Said::Digest(Digest::Other) => tally.denials().next().is_some(),
        Said::Digest(Digest::Alert { id, names }) => {
            let is_named =
                |name: Option<&OsStr>| names.iter().any(|own| name == Some(own.as_ref()));
            let is_its_record = |denial: &Denial| {
                let is_about_a_file = denial.is_about_a_file();
                is_named(if is_about_a_file {
                    denial.entry_name()
                } else {
                    denial.program.as_deref()
                })
            };
            let has_an_id = |other: &Message| match &other.said {
                Said::Digest(Digest::Alert { id: Some(_), names: own }) => own == names,
                _ => false,
            };
            tally.denials().any(|(denial, _)| is_its_record(denial))
                || (id.is_none() && others.any(has_an_id))
        }
        _ => false,
    }
}

impl Events<'_> {
    fn cause(&self, message: &Message) -> Diagnosis {
        let (id, pod) = self.pod(message);
        let cause = Diagnosis {
            basis: Basis::Messages,
            level: pod.and_then(|pod| Node::levels_of(pod).pop()),
            wanted: pod.and_then(|pod| pod.bundles().find_map(|c| c.mount_label()).cloned()),
            parties: id.into_iter().map(Owner::Pod).collect(),
            ..Diagnosis::default()
        };
        let probably = Some(Doubt::Circumstantial);
        match &message.said {
            Said::RelabelFailed(path, failure) => self.relabel_failed(path, *failure, pod, cause),
            // CRI-O itself said that it was relabelling, so the verdict stands even if no volume
            // that could be large is found here.
            Said::StillRelabelling => slow(pod, true, cause).with(Verdict::SlowRelabel, probably),
            Said::NameReserved { is_crio } => {
                let doubt = if self.has_deadline { probably } else { Some(Doubt::OnlyATimeout) };
                slow(pod, *is_crio, cause.with(Verdict::SlowRelabel, doubt))
            }
            Said::Deadline => {
                let is_containerds =
                    |pod: &PodInfo| pod.bundles().any(|c| c.engine == Engine::Containerd);
                let cause = cause.with(Verdict::SlowRelabel, Some(Doubt::OnlyATimeout));
                slow(pod, !pod.is_some_and(is_containerds), cause)
            }
            Said::SlowElsewhere => cause.unknown(Doubt::SlowElsewhere),
            Said::LabelConflict { volume, labels } => {
                let levels: BTreeSet<_> = labels.iter().filter_map(|it| level_of(it)).collect();
                let holders = levels.iter().flat_map(|level| self.users.owners_at(level));
                let holders = holders.filter(|holder| !cause.parties.contains(holder)).collect();
                let suspects = volume.iter().map(|name| named(&cause, name.as_ref())).collect();
                let target = labels.first().and_then(|label| label.parse().ok());
                let cause = cause.with(Verdict::LabelConflict, None);
                Diagnosis { target, conflicting: labels.clone(), holders, suspects, ..cause }
            }
            Said::ContextMountFailed => cause.with(Verdict::ContextMountDenied, probably),
            Said::ProcessLabelRefused => cause.with(Verdict::ProcessLabel, probably),
            Said::LinkerDenied => cause.with(Verdict::ImageStore, probably),
            Said::Digest(digest) => cause.unknown(Doubt::Digest(digest.clone())),
            Said::AppArmor => cause.unknown(Doubt::AppArmor),
        }
    }

    /// The id of the message's pod, and the pod itself if it is on this node. The id is the node's
    /// in that case, and otherwise as much of it as the message gives.
    fn pod(&self, message: &Message) -> (Option<PodId>, Option<&PodInfo>) {
        let in_path = match &message.said {
            Said::RelabelFailed(path, _) => self.snapshot.kubelet.any_pod_path(path),
            _ => None,
        };
        let in_path = in_path.map(|found| found.uid().to_string_lossy().into_owned());
        let (uid, name) = (in_path.or(message.pod_uid.clone()), message.pod_name.clone());
        // A pod that was recreated since has another uid, but the same volumes.
        let pod = (uid.as_ref().and_then(|uid| self.snapshot.pod(uid)))
            .or_else(|| *self.by_name.get(name.as_deref()?)?);
        let told =
            (uid.is_some() || name.is_some()).then(|| PodId { name, uid: uid.unwrap_or_default() });
        (pod.map(|pod| pod.id.clone()).or(told), pod)
    }

    fn relabel_failed(
        &self,
        path: &Path,
        failure: RelabelFailure,
        pod: Option<&PodInfo>,
        cause: Diagnosis,
    ) -> Diagnosis {
        let Snapshot { mounts, kubelet, .. } = self.snapshot;
        let path = &kubelet.respell(path);
        let holds_it = |volume: &&Volume| path.starts_with(volume.path());
        let found = pod.and_then(|pod| Some((pod, pod.volumes().iter().find(holds_it)?)));
        let suspect = match (found, kubelet.any_pod_path(path)) {
            (Some((pod, volume)), _) => Suspect::volume(&pod.id, volume),
            (None, Some(place)) => {
                // In the pod's directory, the name is at volumes/PLUGIN/NAME or
                // volume-subpaths/NAME. Any other file goes by its first component there.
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
        let has_changed = failure == RelabelFailure::ReadOnly
            && found.is_some_and(|(_, volume)| volume.is_visible())
            && !mounts.is_read_only(path);
        let doubt = has_changed.then_some(Doubt::WritableNow);
        Diagnosis {
            suspects: [suspect].into(),
            ..cause.with(Verdict::RelabelFailed(failure), doubt)
        }
    }
}

/// Completes the cause of a slow start with its suspects: the pod's volumes that can be large, and
/// that the engine would walk. If the pod has none, the delay was not a relabel.
fn slow(pod: Option<&PodInfo>, is_crio: bool, cause: Diagnosis) -> Diagnosis {
    let cause = Diagnosis { can_skip: is_crio, ..cause };
    let Some(pod) = pod.filter(|pod| pod.has_directory()) else { return cause };
    let of_kind = |test: fn(VolumeKind) -> bool| {
        let volumes = pod.volumes().iter().filter(|volume| test(volume.kind()));
        Some(volumes.map(|volume| Suspect::volume(&pod.id, volume)).collect())
            .filter(|found: &BTreeSet<_>| !found.is_empty())
    };
    let suspects = of_kind(|kind| kind.is_persistent() && kind.is_managed())
        .or_else(|| of_kind(|kind| kind == VolumeKind::EmptyDir));
    match suspects {
        Some(suspects) => Diagnosis { suspects, ..cause },
        None => cause.unknown(Doubt::SlowElsewhere),
    }
}

/// The suspect for a volume that is known only from a message.
fn named(cause: &Diagnosis, name: &OsStr) -> Suspect {
    let owner = cause.parties.first().cloned();
    Suspect { owner, name: name.into(), kind: None, is_host_path: false }
}
