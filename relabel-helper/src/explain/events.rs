//! Makes findings from the messages of kubelet, the engines and SELinux's tools.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::Path;

use selinux_relabel::internal::{Engine, PodId, PodInfo, Snapshot};
use selinux_relabel::kubelet::{Area, Volume, VolumeKind};

use super::diagnosis::Inquiry;
use super::facts::{Basis, Doubt, Facts, Owner, Suspect};
use super::finding::{Evidence, Finding};
use super::input::{Denial, Message, Said, Tally, level_of};
use super::{rules, types, users};

/// Pods by `NAMESPACE/NAME`, and by the name alone. `None` for a name that several pods have.
type ByName<'a> = HashMap<&'a str, Option<&'a PodInfo>>;

impl<'a> Inquiry<'a> {
    pub fn findings_by_messages(&self, tally: &Tally) -> Vec<Finding> {
        let is_deadline = |m: &Message| matches!(m.said, Said::Deadline | Said::StillRelabelling);
        let has_deadline = tally.messages.keys().any(is_deadline);
        let mut by_name = ByName::new();
        for pod in self.snapshot.kubelets_pods() {
            if let (Some(whole), Some((_, name))) = (&pod.id.name, pod.id.namespace_and_name()) {
                by_name.insert(whole, Some(pod));
                by_name.entry(name).and_modify(|only| *only = None).or_insert(Some(pod));
            }
        }
        let finding = |(message, &seen): (&Message, _)| {
            let evidence = Evidence { seen, ..Evidence::default() };
            let facts = self.facts(message, &by_name, has_deadline);
            Finding { evidence, ..Finding::new(rules::for_a_message(&message.said, &facts), facts) }
        };
        tally.messages.iter().filter(|(it, _)| !is_said_better(it, tally)).map(finding).collect()
    }

    /// `has_deadline` says whether any attempt to create a container has run out of time.
    fn facts(&self, message: &Message, by_name: &ByName<'a>, has_deadline: bool) -> Facts {
        let (id, pod) = self.pod(message, by_name);
        let facts = Facts {
            basis: Basis::Messages,
            hint: message.platform,
            level: pod.and_then(|pod| users::levels_of(pod).into_iter().next()),
            wanted: pod.and_then(|pod| pod.bundles().find_map(|c| c.mount_label()).cloned()),
            parties: id.into_iter().map(Owner::Pod).collect(),
            ..Facts::default()
        };
        let (said, with) = (&message.said, |doubt, facts| Facts { doubt: Some(doubt), ..facts });
        match said {
            Said::RelabelFailed(path, error) => self.relabel_failed(path, error, pod, facts),
            // CRI-O itself said that it was relabelling, even if no volume that could be large is
            // found here.
            Said::StillRelabelling => Facts { doubt: None, ..self.slow(pod, said, facts) },
            Said::NameReserved { .. } if has_deadline => self.slow(pod, said, facts),
            Said::NameReserved { .. } | Said::Deadline => {
                self.slow(pod, said, with(Doubt::OnlyATimeout, facts))
            }
            Said::SlowElsewhere => with(Doubt::SlowElsewhere, facts),
            Said::LabelConflict { volume, labels } => {
                let mut levels: Vec<_> = labels.iter().filter_map(|it| level_of(it)).collect();
                levels.dedup();
                let holders = levels.iter().flat_map(|level| self.users.owners_at(level));
                let holders = holders.filter(|holder| !facts.parties.contains(holder)).collect();
                let suspects = volume.iter().map(|name| named(&facts, name.as_ref())).collect();
                let target = labels.first().and_then(|label| label.parse().ok());
                Facts { target, quoted: labels.clone(), holders, suspects, ..facts }
            }
            Said::Alert { id, .. } => {
                with(Doubt::Summary, Facts { quoted: id.iter().cloned().collect(), ..facts })
            }
            Said::Digest => with(Doubt::Summary, facts),
            Said::AppArmor => with(Doubt::Apparmor, facts),
            Said::ContextMountFailed | Said::ProcessLabelRefused | Said::LinkerDenied => facts,
        }
    }

    /// The id of the message's pod, and the pod itself if it is on this node. The id is the node's
    /// in that case, and otherwise as much of it as the message gives.
    fn pod(&self, message: &Message, by_name: &ByName<'a>) -> (Option<PodId>, Option<&PodInfo>) {
        let in_path = match &message.said {
            Said::RelabelFailed(path, _) => self.snapshot.kubelet.any_pod_path(path),
            _ => None,
        };
        let in_path = in_path.map(|found| found.uid().to_string_lossy().into_owned());
        let (uid, name) = (in_path.or(message.pod_uid.clone()), message.pod_name.clone());
        // A pod that was recreated since has another uid, but the same volumes.
        let pod = (uid.as_ref().and_then(|uid| self.snapshot.pod(uid)))
            .or_else(|| *by_name.get(name.as_deref()?)?);
        let told =
            (uid.is_some() || name.is_some()).then(|| PodId { name, uid: uid.unwrap_or_default() });
        (pod.map(|pod| pod.id.clone()).or(told), pod)
    }

    /// Completes the facts of a slow start with the pod's volumes that can be large, and that the
    /// engine would walk. If the pod has none, the delay was not a relabel.
    fn slow(&self, pod: Option<&PodInfo>, said: &Said, facts: Facts) -> Facts {
        let is_containerds =
            pod.is_some_and(|pod| pod.bundles().any(|c| c.engine == Engine::Containerd));
        let can_skip = !is_containerds && *said != Said::NameReserved { is_crio: false };
        let mut facts = Facts { can_skip, ..facts };
        let Some(pod) = pod.filter(|pod| pod.has_directory()) else { return facts };
        let of_kind = |kinds: &[VolumeKind]| -> Vec<_> {
            pod.volumes().iter().filter(|volume| kinds.contains(&volume.kind())).collect()
        };
        let large = of_kind(&[VolumeKind::Csi, VolumeKind::Local, VolumeKind::Block]);
        let walked = if large.is_empty() { of_kind(&[VolumeKind::EmptyDir]) } else { large };
        if walked.is_empty() {
            facts.doubt = Some(Doubt::SlowElsewhere);
        }
        for volume in walked {
            facts.suspects.insert(Suspect::volume(&pod.id, volume));
            // Only a walk that CRI-O has begun would take the volume from other nodes' pods anyway.
            if *said == Said::StillRelabelling
                && let Some(level) = &facts.level
            {
                let fix = self.for_volume(pod, volume.path(), level, &types::unlabelled());
                facts.fixes.extend(fix);
            }
        }
        facts
    }

    fn relabel_failed(
        &self,
        path: &Path,
        error: &str,
        pod: Option<&PodInfo>,
        facts: Facts,
    ) -> Facts {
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
                named(&facts, name.unwrap_or_default())
            }
            (None, None) => Suspect::host_path(facts.parties.first().cloned(), path),
        };
        let has_changed = error == "read-only file system"
            && found.is_some_and(|(_, volume)| volume.is_visible())
            && !mounts.is_read_only(path);
        let doubt = has_changed.then_some(Doubt::WritableNow);
        Facts { suspects: [suspect].into(), doubt, ..facts }
    }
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
        Said::Digest => tally.denials().next().is_some(),
        Said::Alert { id, names } => {
            let is_its_record = |it: &Denial| {
                let name =
                    if it.is_about_a_file() { it.entry_name() } else { it.program.as_deref() };
                names.iter().any(|own| name == Some(own.as_ref()))
            };
            let has_an_id = |other: &Message| match &other.said {
                Said::Alert { id: Some(_), names: own } => own == names,
                _ => false,
            };
            tally.denials().any(|(denial, _)| is_its_record(denial))
                || (id.is_none() && others.any(has_an_id))
        }
        _ => false,
    }
}

/// The suspect for a volume that is known only from a message.
fn named(facts: &Facts, name: &OsStr) -> Suspect {
    let owner = facts.parties.first().cloned();
    Suspect { owner, name: name.into(), ..Suspect::default() }
}
