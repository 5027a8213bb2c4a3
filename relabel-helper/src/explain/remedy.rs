//! What to offer for a volume or a path of the host's that a container cannot use.

use std::path::{Path, PathBuf};

use selinux_relabel::node::Snapshot;
use selinux_relabel::plan::Action;
use selinux_relabel::{Host, Label, Level};

use super::dry_run::{DryRuns, NoFix};
use super::finding::{Diagnosis, Finding, Fix, Obstacle, Verdict};
use super::node::Node;
use super::probe::Probe;
use super::users::{Kind, Source, User, Users};
use super::{record, types};

/// Log collectors mount these, but kubelet writes to them, so they must keep their labels.
const PODS_LOGS: [&str; 2] = ["/var/log/pods", "/var/log/containers"];
/// Protected directories that only etcd's pod uses, and nothing on the host. These are the only
/// paths for which `--force` is offered.
const ETCDS_DATA: [&str; 3] =
    ["/var/lib/etcd", "/var/lib/minikube/etcd", "/var/lib/rancher/rke2/server/db/etcd"];

pub struct Remedies<'a> {
    snapshot: &'a Snapshot,
    users: &'a Users<'a>,
    probe: &'a Probe<'a>,
    dry_runs: DryRuns<'a>,
    pub host: Host,
}

impl<'a> Remedies<'a> {
    pub fn new(node: &'a Node, users: &'a Users<'a>, probe: &'a Probe<'a>) -> Self {
        let (snapshot, dry_runs) = (node.snapshot(), DryRuns::new(node, probe));
        Self { snapshot, users, probe, dry_runs, host: Host::detect() }
    }

    /// Completes `cause` for an entry of `source` whose label, `found`, the container cannot use.
    pub fn for_source(
        &self,
        user: &User<'_>,
        source: &Source<'_>,
        found: &Label,
        is_socket: bool,
        cause: Diagnosis,
    ) -> Finding {
        let snapshot = self.snapshot;
        let level = cause.level.clone().unwrap_or_else(Level::shared);
        let own = source.uses_at(&level).find_map(|user| user.container.mount_label()).cloned();
        let is_anothers = found.is_container_file() && !level.dominates(found.level());
        let dropped = match (user.kind, source.volume) {
            (Kind::Pod(pod), Some(volume)) => snapshot.dropped_context(pod, volume),
            _ => None,
        };
        let mut cause = Diagnosis {
            verdict: record::in_a_volume(found),
            dropped_context: dropped.cloned(),
            holders: if is_anothers { self.users.owners_at(found.level()) } else { Vec::new() },
            suspects: [user.suspect(source)].into(),
            wanted: own.or(cause.wanted),
            target: Some(found.clone()),
            ..cause
        };
        let outcome = match (user.kind, source.host_path(snapshot)) {
            _ if !snapshot.mounts.can_hold_labels(&source.path) => {
                Err(Obstacle::HoldsNoLabels.into())
            }
            (Kind::Pod(pod), None) => self.dry_runs.for_volume(pod, &source.path, &level, found),
            (kind, path) => {
                let path = path.unwrap_or_else(|| source.path.clone());
                return self.for_host_path(Some(kind), path, is_socket, cause);
            }
        };
        cause.fixes.extend(outcome.clone());
        without_a_fix(cause, outcome.err())
    }

    /// Completes `cause` for a path of the host's that the container cannot use. `user` is `None`
    /// if the container is gone.
    pub fn for_host_path(
        &self,
        user: Option<Kind<'_>>,
        path: PathBuf,
        is_socket: bool,
        mut cause: Diagnosis,
    ) -> Finding {
        let own = cause.wanted.clone().unwrap_or_else(|| self.host.file_label(&Level::shared()));
        let label = self.label_for(&path, user, own);
        if cause.verdict == Verdict::WrongType {
            cause.verdict = Verdict::HostPath;
        }
        let is_used_by_the_host = is_socket
            || cause.target.as_ref().is_some_and(types::must_stay_the_hosts)
            || PODS_LOGS.iter().any(|logs| path.starts_with(logs));
        let no_fix = match user {
            _ if is_used_by_the_host => Some(Obstacle::UsedByTheHost.into()),
            // This path is under kubelet's root but is none of the pod's volumes, so it belongs to
            // kubelet or to another pod.
            Some(Kind::Pod(_)) if self.snapshot.kubelet.contains(&path) => {
                Some(Obstacle::Protected.into())
            }
            Some(Kind::Outsider { is_rootless: true, .. }) => self
                .dry_runs
                .on_path(&path, &label, Action::Apply)
                .or(Some(Obstacle::Rootless.into())),
            _ => self.dry_runs.on_path(&path, &label, Action::Apply),
        };
        let is_forced = matches!(no_fix, Some(NoFix::Obstacle(Obstacle::Protected, _)))
            && ETCDS_DATA.iter().any(|data| path == self.snapshot.mounts.resolve(data))
            && self.dry_runs.on_path(&path, &label, Action::Force).is_none();
        if no_fix.is_none() || is_forced {
            let place = self.snapshot.mounts.locate(&path);
            let opened = place.filter(|_| !label.level().has_categories());
            cause.tenants = opened.map(|p| self.users.with_a_volume_in(&p)).unwrap_or_default();
            cause.fixes.insert(Fix::HostPath { path, label, is_forced });
        }
        let Finding { mut cause, evidence, problem } = without_a_fix(cause, no_fix);
        if !is_forced
            && matches!(cause.obstacle, Some(Obstacle::Protected | Obstacle::UsedByTheHost))
        {
            cause.verdict = Verdict::HostFile;
        }
        Finding { cause, evidence, problem }
    }

    fn label_for(&self, path: &Path, user: Option<Kind<'_>>, own: Label) -> Label {
        let is_usable = |top: &Label| top.is_container_file() && own.level().dominates(top.level());
        // The top directory is usable, so somebody has chosen how widely the path is shared, and
        // only some entries are wrong. Keep that level.
        if let Some(top) = self.probe.label(path).filter(is_usable) {
            return own.with_level(top.level().high());
        }
        // A pod's level lasts only as long as the pod, so its hostPath gets the shared level. A
        // container outside a pod, such as Podman's, keeps its level and can have the path to
        // itself.
        let is_outsider = matches!(user, Some(Kind::Outsider { .. }));
        let can_be_private =
            is_outsider && self.dry_runs.on_path(path, &own, Action::Apply).is_none();
        if can_be_private { own } else { own.with_level(Level::shared()) }
    }
}

fn without_a_fix(cause: Diagnosis, no_fix: Option<NoFix>) -> Finding {
    match no_fix {
        None | Some(NoFix::WorksAsItIs) => cause.into(),
        Some(NoFix::Doubt(doubt)) => Diagnosis { doubt: Some(doubt), ..cause }.into(),
        Some(NoFix::Obstacle(obstacle, problem)) => {
            let is_fixed = obstacle == Obstacle::HoldsNoLabels;
            let verdict = if is_fixed { Verdict::NeedsContextMount } else { cause.verdict };
            Finding { problem, ..Diagnosis { verdict, obstacle: Some(obstacle), ..cause }.into() }
        }
    }
}
