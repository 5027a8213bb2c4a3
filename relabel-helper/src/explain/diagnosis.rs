//! Makes a finding for each denial, message and wrong label, and merges those with the same cause.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use selinux_relabel::Location;
use selinux_relabel::node::{PodId, PodInfo, Snapshot};
use selinux_relabel::plan::Problem;

use super::finding::{Diagnosis, Doubt, Evidence, Finding, Suspect, Verdict};
use super::input::{Denial, Tally};
use super::labels::LabelCheck;
use super::lookup::{Lookup, Matches};
use super::merging::{merge, narrow};
use super::node::Node;
use super::probe::Probe;
use super::remedy::Remedies;
use super::types::System;
use super::users::{Kind, Users};
use super::weighing::Weighing;
use super::{events, record};

/// The directories in which the storage provisioners of k3s, RKE2, MicroK8s and OpenEBS make their
/// volumes. Each provisioner works in a pod that lasts for seconds, so its mounts are usually no
/// longer known when its denial is explained.
const PROVISIONERS: [&str; 4] = [
    "/var/lib/rancher/k3s/storage",
    "/opt/local-path-provisioner",
    "/var/snap/microk8s/common/default-storage",
    "/var/openebs/local",
];

pub struct Explanation<'a> {
    pub findings: Vec<Finding>,
    pub kubelet_asks_for_no_relabel: bool,
    /// The pod that was asked about, if any.
    pub pod: Option<PodId>,
    /// How many denials and messages were left out because they are not about `pod`.
    pub of_other_pods: u64,
    pub tally: &'a Tally,
}

struct Diagnoser<'a> {
    snapshot: &'a Snapshot,
    users: &'a Users<'a>,
    probe: &'a Probe<'a>,
    remedies: &'a Remedies<'a>,
    lookup: Lookup<'a>,
}

/// Explains everything in `tally`. If `only` names a pod, that pod's labels are checked too, and
/// findings about other pods are left out.
pub fn diagnose<'a>(
    tally: &'a Tally,
    node: &Node,
    only: Option<&PodInfo>,
) -> Result<Explanation<'a>, Problem> {
    let snapshot = node.snapshot();
    let (users, probe) = (&Users::of(node), &Probe::new(&snapshot.mounts));
    let remedies = &Remedies::new(node, users, probe);
    let lookup = Lookup::new(snapshot, probe, tally.denials().map(|(denial, _)| denial));
    let mut diagnosis = Diagnoser { snapshot, users, probe, remedies, lookup };
    let of_denials = tally.denials().map(|(denial, seen)| Finding {
        evidence: Evidence::of(denial, seen),
        ..diagnosis.finding(denial)
    });
    let mut all: Vec<_> = of_denials.collect();
    all.extend(events::findings(tally, snapshot, users));

    let mut of_other_pods = tally.of_other_pods;
    if let Some((pod, user)) = only.and_then(|pod| Some((pod, users.of_pod(pod)?))) {
        all.retain_mut(|finding| {
            let is_ours = narrow(&mut finding.cause, pod);
            of_other_pods += if is_ours { 0 } else { finding.evidence.seen.count };
            is_ours
        });
        all.extend(LabelCheck { node, user, remedies, probe }.findings(pod)?);
    }
    let findings = merge(all);
    let is_of_a_volume = |Finding { cause, .. }: &Finding| {
        cause.verdict <= Verdict::NeedsContextMount || cause.verdict == Verdict::AlreadyFixed
    };
    let kubelet_asks_for_no_relabel =
        findings.iter().any(is_of_a_volume) && snapshot.kubelet_asks_for_no_relabel();
    let pod = only.map(|pod| pod.id.clone());
    Ok(Explanation { findings, kubelet_asks_for_no_relabel, pod, of_other_pods, tally })
}

impl Diagnoser<'_> {
    fn finding(&mut self, denial: &Denial) -> Finding {
        let Denial { source, target, .. } = denial;
        let settled = record::settled(denial);
        let cause = Diagnosis {
            source: Some(source.clone()),
            is_permissive: denial.is_permissive,
            ..Diagnosis::default()
        };
        if let Some(verdict) = settled
            && let of_the_host @ Some(_) = record::of_the_host(denial, verdict)
        {
            return Diagnosis { verdict, of_the_host, ..cause }.into();
        }
        // When an engine is denied while it acts for a pod, the process has no categories. The
        // pod's level then appears only in the denial's target.
        let is_for_another = !source.level().low().has_categories()
            && settled.is_some_and(Verdict::is_met_on_a_pods_behalf);
        let level = if is_for_another { target.level() } else { source.level() };
        let system = System::of(source, target);
        let is_anyones = is_for_another && !level.has_categories();
        let cause = Diagnosis {
            system,
            level: Some(level.clone()),
            target: Some(target.clone()),
            wanted: system.file_label(&self.remedies.host, &level.low()),
            parties: if is_anyones { Vec::new() } else { self.users.owners_at(level) },
            ..cause
        };
        match settled {
            Some(Verdict::MountLabel) => {
                let suspects = self.tmpfs_volumes(denial).collect();
                Diagnosis { suspects, ..cause.with(Verdict::MountLabel, None) }.into()
            }
            Some(verdict) => cause.with(verdict, None).into(),
            None if cause.parties.is_empty() => self.without_the_container(denial, cause),
            None => self.in_the_mounts(denial, cause),
        }
    }

    fn in_the_mounts(&mut self, denial: &Denial, cause: Diagnosis) -> Finding {
        let (level, mut search) = (denial.source.level(), Matches::default());
        let users: Vec<_> = self.users.at(level).collect();
        for user in &users {
            self.lookup.search(user, denial, &mut search);
        }
        let unknown_mounts = users.iter().filter_map(|user| user.unknown_mounts(level)).max();
        let weighing =
            Weighing { denial, snapshot: self.snapshot, remedies: self.remedies, unknown_mounts };
        let finding = weighing.conclude(&search, cause);
        match finding.cause.doubt {
            Some(Doubt::NotExamined) => {
                Finding { problem: users.iter().find_map(|user| user.problem()), ..finding }
            }
            Some(Doubt::NoBundle) => {
                self.of_a_provisioner(denial, &finding.cause).unwrap_or(finding)
            }
            Some(Doubt::NoContainer) => self.without_the_container(denial, finding.cause),
            _ => finding,
        }
    }

    fn without_the_container(&self, denial: &Denial, mut cause: Diagnosis) -> Finding {
        if denial.target.is_container_file() {
            cause.holders = self.users.owners_at(denial.target.level());
        }
        if let Some(finding) = self.of_a_provisioner(denial, &cause) {
            return finding;
        }
        let cause = record::without_the_container(denial, cause);
        let unreadable = self.snapshot.unreadable.first().cloned().map(Problem::from);
        Finding {
            problem: unreadable.filter(|_| cause.doubt == Some(Doubt::NoContainer)),
            ..cause.into()
        }
    }

    /// A finding for a denial that looks like one in a directory of [`PROVISIONERS`], if this node
    /// has such a directory with the denied type.
    fn of_a_provisioner(&self, denial: &Denial, cause: &Diagnosis) -> Option<Finding> {
        let name = denial.entry_name().filter(|_| !denial.target.is_container_file())?;
        let is_a_new_volume =
            denial.is_about_its_directory() && name.as_bytes().starts_with(b"pvc-");
        let has_the_type = |path: &Path| {
            self.probe.label(path).is_some_and(|own| own.type_name() == denial.target.type_name())
        };
        let paths = PROVISIONERS.iter().map(Path::new);
        let paths = paths.filter(|path| is_a_new_volume || path.file_name() == Some(name));
        let path =
            paths.map(|path| self.snapshot.mounts.resolve(path)).find(|p| has_the_type(p))?;
        let suspects = [Suspect::host_path(None, &path)].into();
        let cause = cause.clone().with(Verdict::HostPath, Some(Doubt::Circumstantial));
        Some(self.remedies.for_host_path(None, path, false, Diagnosis { suspects, ..cause }))
    }

    /// The tmpfs volumes, of the pods at the denial's level, whose top directory has the label that
    /// the denial gives for the filesystem.
    fn tmpfs_volumes(&self, denial: &Denial) -> impl Iterator<Item = Suspect> {
        let pods = self.users.at(denial.source.level()).filter_map(|user| match user.kind {
            Kind::Pod(pod) => Some(pod),
            Kind::Outsider { .. } => None,
        });
        // The container was never created, so no bundle says what it was to mount.
        let volumes = pods.flat_map(|pod| pod.volumes().iter().map(move |volume| (pod, volume)));
        volumes
            .filter(|(_, volume)| volume.location().is_some_and(Location::is_on_tmpfs))
            .filter(|(_, v)| {
                self.probe.label(v.path()).is_some_and(|l| l.is_equivalent(&denial.target))
            })
            .map(|(pod, volume)| Suspect::volume(&pod.id, volume))
    }
}
