//! What to offer for a volume or a path of the host's that a container cannot use.

use std::path::Path;

use selinux_relabel::internal::{Action, Engine};
use selinux_relabel::{Label, Level};

use super::diagnosis::Inquiry;
use super::dry_run::NoFix;
use super::facts::{Facts, Fix, Obstacle, Place, State};
use super::finding::Finding;
use super::users::{Kind, Source, User};
use super::{traces, types};

/// Log collectors mount these, but kubelet writes to them, so they must keep their labels.
const PODS_LOGS: [&str; 2] = ["/var/log/pods", "/var/log/containers"];
/// Protected directories that only etcd's pod uses, and nothing on the host. These are the only
/// paths for which `--force` is offered.
const ETCDS_DATA: [&str; 3] =
    ["/var/lib/etcd", "/var/lib/minikube/etcd", "/var/lib/rancher/rke2/server/db/etcd"];

impl Inquiry<'_> {
    /// Whether this label on a top is a mark, and not the very label of some container.
    pub fn is_a_mark(&self, top: &Label) -> bool {
        let mut uses = self.users.at(top.level()).flat_map(User::sources).flat_map(|it| &it.uses);
        top.is_unfinished() && !uses.any(|user| user.container.mount_label() == Some(top))
    }

    /// Completes `facts` for an `entry` of `source` whose label, `found`, the container cannot use.
    pub fn for_source(
        &self,
        user: &User<'_>,
        source: &Source<'_>,
        (entry, found): (&Path, &Label),
        facts: Facts,
    ) -> Finding {
        let snapshot = self.snapshot;
        let level = facts.level.clone().unwrap_or_else(Level::shared);
        let own = source.uses_at(&level).find_map(|user| user.container.mount_label()).cloned();
        let is_anothers = found.is_container_file() && !level.dominates(found.level());
        let dropped = match (user.kind, source.volume) {
            (Kind::Pod(pod), Some(volume)) => snapshot.dropped_context(pod, volume),
            _ => None,
        };
        let mut facts = Facts {
            place: Place::Volume,
            dropped_context: dropped.cloned(),
            holders: if is_anothers { self.users.owners_at(found.level()) } else { Vec::new() },
            suspects: [user.suspect(source)].into(),
            wanted: own.or(facts.wanted),
            target: Some(found.clone()),
            ..facts
        };
        if facts.state == State::Unusable && entry == source.path && self.is_a_mark(found) {
            facts.state = State::Unfinished;
        }
        let outcome = match (user.kind, source.host_path(snapshot)) {
            _ if !snapshot.mounts.can_hold_labels(&source.path) => {
                Err(Obstacle::HoldsNoLabels.into())
            }
            (Kind::Pod(pod), None) => {
                // A socket in a pod's own volume has that pod as its server, unless its label says
                // not.
                if facts.state == State::Socket && !is_anothers {
                    facts.state = State::Unusable;
                }
                if source.has_passing_entries() {
                    self.note_a_stray(&source.path, &mut facts);
                }
                // CRI-O records whether kubelet asks for a relabel, and containerd does not.
                facts.may_recur = facts.state == State::Unusable
                    && facts.dropped_context.is_none()
                    && pod.bundles().any(|container| container.engine == Engine::Containerd);
                self.for_volume(pod, &source.path, &level, found)
            }
            (kind, path) => {
                let inside = entry.strip_prefix(&source.path).unwrap_or(Path::new(""));
                let path = path.as_ref().unwrap_or(&source.path);
                return self.for_host_path(Some(kind), path, inside, facts);
            }
        };
        if facts.state != State::Socket {
            facts.fixes.extend(outcome.clone());
        }
        conclude(facts, outcome.err())
    }

    /// Completes `facts` for an entry `inside` a path of the host's, which the container cannot
    /// use. `user` is whoever is known to mount the path.
    pub fn for_host_path(
        &self,
        user: Option<Kind<'_>>,
        path: &Path,
        inside: &Path,
        mut facts: Facts,
    ) -> Finding {
        facts.place = Place::HostPath;
        let own = facts.wanted.clone().unwrap_or_else(|| self.host.file_label(&Level::shared()));
        // Somebody has chosen how widely a path with a usable top is shared, so it keeps that
        // level.
        let label = match self.note_a_stray(path, &mut facts) {
            Some(top) => own.with_level(top.level().high()),
            None => self.label_for(path, user, own),
        };
        let is_used_by_the_host = facts.state == State::Socket
            || facts.target.as_ref().is_some_and(types::must_stay_the_hosts)
            || PODS_LOGS.iter().any(|logs| path.starts_with(logs));
        let mut no_fix = match user {
            _ if is_used_by_the_host => Some(Obstacle::UsedByTheHost.into()),
            // This path is under kubelet's root but is none of the pod's volumes, so it belongs to
            // kubelet or to another pod.
            Some(Kind::Pod(_)) if self.snapshot.kubelet.contains(path) => {
                Some(Obstacle::Protected.into())
            }
            _ => self.on_path(path, &label, Action::Apply),
        };
        let is_rootless = matches!(user, Some(Kind::Standalone { is_rootless: true, .. }));
        let is_forced = matches!(no_fix, Some(NoFix::Obstacle(Obstacle::Protected, _)))
            && !is_rootless
            && ETCDS_DATA.iter().any(|data| path == self.snapshot.mounts.resolve(data))
            && self.on_path(path, &label, Action::Force).is_none();
        if no_fix.is_none() || is_forced {
            let labels = [facts.target.as_ref().unwrap_or(&label), &label];
            let extent = self.extent((path, inside), facts.state == State::Stray, labels);
            match extent.and_then(|extent| self.vetted(Fix::HostPath { extent, label, is_forced }))
            {
                Ok(fix) => _ = facts.fixes.insert(fix),
                Err(why) => no_fix = Some(why),
            }
        }
        conclude(facts, no_fix.or(is_rootless.then(|| Obstacle::Rootless.into())))
    }

    /// Returns the label of `top` if the container can use that. The denied entry is then a stray.
    fn note_a_stray(&self, top: &Path, facts: &mut Facts) -> Option<Label> {
        let level = facts.wanted.as_ref()?.level();
        let label = self
            .probe
            .label(top)
            .filter(|it| it.is_container_file() && level.dominates(it.level()))?;
        if facts.state == State::Unusable && !self.is_a_mark(&label) {
            facts.state = State::Stray;
        }
        Some(label)
    }

    fn label_for(&self, path: &Path, user: Option<Kind<'_>>, own: Label) -> Label {
        // A pod's level lasts only as long as the pod, so its hostPath gets the shared level, unless
        // that is a provisioner's volume. A container outside a pod can have a path to itself.
        let place = self.snapshot.mounts.locate(path);
        let is_anothers = |source: &Source<'_>| {
            let both = place.as_ref().zip(self.snapshot.mounts.locate(&source.path));
            both.is_some_and(|(place, theirs)| place.contains(&theirs))
                && source.uses_at(own.level()).next().is_none()
        };
        let can_be_private = (matches!(user, Some(Kind::Standalone { .. }))
            || traces::PROVISIONERS.iter().any(|it| path.parent() == Some(it.as_ref())))
            && !self.users.all().flat_map(User::sources).any(is_anothers)
            && self.on_path(path, &own, Action::Apply).is_none();
        if can_be_private { own } else { own.with_level(Level::shared()) }
    }
}

fn conclude(mut facts: Facts, no_fix: Option<NoFix>) -> Finding {
    let mut problem = None;
    match no_fix {
        None | Some(NoFix::WorksAsItIs) => {}
        Some(NoFix::Doubt(doubt)) => facts.doubt = Some(doubt),
        Some(NoFix::Obstacle(obstacle, why)) => (facts.obstacle, problem) = (Some(obstacle), why),
    }
    Finding { problem, ..Finding::of_a_search(facts) }
}
