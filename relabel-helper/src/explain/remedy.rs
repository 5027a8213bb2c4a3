//! What to offer for a volume or a path of the host's that a container cannot use.

use std::path::{Path, PathBuf};

use selinux_relabel::{Host, Label, Level};

use super::forecast::{Forecasts, Hindrance};
use super::probe::Probe;
use super::users::{Kind, Source, User, Users};
use super::{Cause, Finding, Fix, Node, Obstacle, Verdict, record, types};
use crate::node::{Disk, Snapshot};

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
    forecasts: Forecasts<'a>,
    pub host: Host,
}

impl<'a> Remedies<'a> {
    pub fn new(node: &'a Node, users: &'a Users<'a>, probe: &'a Probe<'a>) -> Self {
        let (snapshot, forecasts) = (node.snapshot(), Forecasts::new(node, probe));
        Self { snapshot, users, probe, forecasts, host: Host::detect() }
    }

    /// Completes `cause` for an entry of `source` whose label, `found`, the container cannot use.
    pub fn for_source(
        &self,
        user: &User<'_>,
        source: &Source<'_>,
        found: Label,
        is_socket: bool,
        cause: Cause,
    ) -> Finding {
        let snapshot = self.snapshot;
        let level = cause.level.clone().unwrap_or_else(Level::shared);
        let own = source.uses_at(&level).find_map(|user| user.container.mount_label()).cloned();
        let is_anothers = found.is_container_file() && !level.dominates(found.level());
        let mut cause = Cause {
            verdict: record::in_a_volume(&found),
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
            (Kind::Pod(pod), None) => self.forecasts.for_volume(pod, &source.path, &level, found),
            (kind, path) => {
                let path = path.unwrap_or_else(|| source.path.clone());
                return self.for_host_path(Some(kind), path, is_socket, cause);
            }
        };
        cause.fixes.extend(outcome.clone());
        hindered(cause, outcome.err())
    }

    /// Completes `cause` for a path of the host's that the container cannot use. `user` is `None`
    /// if the container is gone.
    pub fn for_host_path(
        &self,
        user: Option<Kind<'_>>,
        path: PathBuf,
        is_socket: bool,
        mut cause: Cause,
    ) -> Finding {
        let own = cause.wanted.clone().unwrap_or_else(|| self.host.file_label(&Level::shared()));
        let label = self.label_for(&path, user, own);
        if cause.verdict == Verdict::WrongType {
            cause.verdict = Verdict::HostPath;
        }
        let is_used_by_the_host = is_socket
            || cause.target.as_ref().is_some_and(types::must_stay_the_hosts)
            || PODS_LOGS.iter().any(|logs| path.starts_with(logs));
        let hindrance = match user {
            _ if is_used_by_the_host => Some(Obstacle::UsedByTheHost.into()),
            // This path is under kubelet's root but is none of the pod's volumes, so it belongs to
            // kubelet or to another pod.
            Some(Kind::Pod(_)) if self.snapshot.kubelet.contains(&path) => {
                Some(Obstacle::Protected.into())
            }
            Some(Kind::Outsider { is_rootless: true, .. }) => {
                self.forecasts.on_path(&path, &label, false).or(Some(Obstacle::Rootless.into()))
            }
            _ => self.forecasts.on_path(&path, &label, false),
        };
        let is_forced = matches!(hindrance, Some(Hindrance::Obstacle(Obstacle::Protected, _)))
            && ETCDS_DATA.iter().any(|data| path == self.snapshot.mounts.resolve(data))
            && self.forecasts.on_path(&path, &label, true).is_none();
        if hindrance.is_none() || is_forced {
            let place = self.snapshot.mounts.locate(&path);
            let opened = place.filter(|_| !label.level().has_categories());
            cause.tenants = opened.map(|p| self.users.with_a_volume_in(&p)).unwrap_or_default();
            cause.fixes.insert(Fix::HostPath { path, label, is_forced });
        }
        let Finding { mut cause, evidence, problem } = hindered(cause, hindrance);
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
        let can_be_private = is_outsider && self.forecasts.on_path(path, &own, false).is_none();
        if can_be_private { own } else { own.with_level(Level::shared()) }
    }
}

fn hindered(cause: Cause, hindrance: Option<Hindrance>) -> Finding {
    match hindrance {
        None | Some(Hindrance::WorksAsItIs) => cause.into(),
        Some(Hindrance::Doubt(doubt)) => Cause { doubt: Some(doubt), ..cause }.into(),
        Some(Hindrance::Obstacle(obstacle, problem)) => {
            let is_fixed = obstacle == Obstacle::HoldsNoLabels;
            let verdict = if is_fixed { Verdict::NeedsContextMount } else { cause.verdict };
            Finding { problem, ..Cause { verdict, obstacle: Some(obstacle), ..cause }.into() }
        }
    }
}
