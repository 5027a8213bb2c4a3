//! What to offer for a volume or a path of the host's that a container cannot use.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use selinux_relabel::internal::{Action, Engine};
use selinux_relabel::{Label, Level};

use super::diagnosis::Inquiry;
use super::dry_run::NoFix;
use super::facts::{Doubt, Facts, Fix, Obstacle, Place, State};
use super::finding::Finding;
use super::users::{Kind, Source, User};
use super::{probe, signs, traces, types};

/// Log collectors mount these, but kubelet writes to them, so they must keep their labels.
const PODS_LOGS: [&str; 2] = ["/var/log/pods", "/var/log/containers"];
/// Protected directories that only etcd's pod uses, and nothing on the host. These are the only
/// paths for which `--force` is offered.
const ETCDS_DATA: [&str; 3] =
    ["/var/lib/etcd", "/var/lib/minikube/etcd", "/var/lib/rancher/rke2/server/db/etcd"];

/// How much of a host's path a fix labels.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Extent {
    pub path: PathBuf,
    pub has_contents: bool,
}

/// The containers' labels beneath each directory that has been searched. `None` if it may hold a
/// claim.
pub type Contents = RefCell<HashMap<PathBuf, Option<HashSet<Label>>>>;

impl Inquiry<'_> {
    /// Whether this label on a top is a mark, and not the very label of some container.
    pub fn is_a_mark(&self, top: &Label) -> bool {
        let mut uses = self.users.at(top.level()).flat_map(User::sources).flat_map(|it| &it.uses);
        top.is_unfinished() && !uses.any(|user| user.container.mount_label() == Some(top))
    }

    /// Completes `facts` for an `entry` of `source` whose label, `found`, the container cannot use.
    pub fn for_source(
        &self,
        source: &Source<'_>,
        (entry, found): (&Path, &Label),
        facts: Facts,
    ) -> Finding {
        let snapshot = self.snapshot;
        let level = facts.level.clone().unwrap_or_else(Level::shared);
        let own = source.uses_at(&level).find_map(|user| user.container.mount_label()).cloned();
        let is_anothers = found.is_container_file() && !level.dominates(found.level());
        let dropped = match (source.user, source.volume) {
            (Kind::Pod(pod), Some(volume)) => snapshot.dropped_context(pod, volume),
            _ => None,
        };
        let mut facts = Facts {
            place: Place::Volume,
            dropped_context: dropped.cloned(),
            holders: if is_anothers { self.users.owners_at(found.level()) } else { Vec::new() },
            suspects: [source.suspect()].into(),
            wanted: own.or(facts.wanted),
            target: Some(found.clone()),
            ..facts
        };
        if facts.state == State::Unusable && entry == source.path && self.is_a_mark(found) {
            facts.state = State::Unfinished;
        }
        let outcome = match (source.user, source.host_path()) {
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
            let fix = extent.map(|extent| Fix::HostPath { extent, label, is_forced });
            match fix.and_then(|fix| self.vetted(&fix)) {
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
        // A pod's level lasts only as long as the pod, so its hostPath gets the shared level,
        // unless that is a provisioner's volume. A container outside a pod can have a path to
        // itself.
        let place = self.snapshot.mounts.locate(path);
        let is_anothers = |source: &Source<'_>| {
            let both = place.as_ref().zip(self.snapshot.mounts.locate(&source.path));
            both.is_some_and(|(place, theirs)| place.contains(&theirs))
                && source.uses_at(own.level()).next().is_none()
        };
        let can_be_private = (matches!(user, Some(Kind::Standalone { .. }))
            || traces::PROVISIONERS.iter().any(|it| path.parent() == Some(it.as_ref())))
            && !self.users.all.iter().flat_map(User::sources).any(is_anothers)
            && self.on_path(path, &own, Action::Apply).is_none();
        if can_be_private { own } else { own.with_level(Level::shared()) }
    }

    /// For the entry `inside` the mount at `top`, which is `denied` and is to get `wanted`.
    ///
    /// A hostPath can hold the volumes of many pods, as a provisioner's directory does. So a fix
    /// takes the first of these that holds nobody else's files:
    ///
    /// 1. All that is wrong in the same way: the whole mount, or under a usable top the stray tree.
    /// 2. The denied entry with its contents.
    /// 3. The denied directory alone.
    ///
    /// A tree that is too large to search may hold anyone's files. There is no fix if the entry is
    /// itself in another volume: a pod's, a provisioner's, or a directory with other categories.
    fn extent(
        &self,
        (top, inside): (&Path, &Path),
        is_stray: bool,
        [denied, wanted]: [&Label; 2],
    ) -> Result<Extent, NoFix> {
        let mut entry: PathBuf = top.iter().chain(inside).collect();
        let is_alike =
            |path: &&Path| self.probe.label(path).is_some_and(|it| it.is_equivalent(denied));
        let strays = entry.ancestors().take(inside.iter().count()).take_while(is_alike);
        let stray = strays.last().unwrap_or(&entry).to_owned();
        let is_set_apart = stray != top
            && denied.level().has_categories()
            && self.probe.entry(&stray).is_some_and(|it| it.file_type.is_dir());
        let place = self.snapshot.mounts.locate(&entry);
        if is_set_apart
            || inside.iter().any(signs::is_a_claim)
            || place.is_some_and(|place| self.users.volumes().any(|it| it.contains(&place)))
        {
            return Err(Obstacle::AnotherVolume.into());
        }
        // `apply` takes no link as its top, so a link is labelled with its directory.
        let is_link = self.probe.entry(&entry).is_some_and(|it| it.file_type.is_symlink());
        let is_alone = stray == entry;
        if is_link {
            entry.pop();
        }
        let widest = match (is_stray, is_alone) {
            (false, _) => top,
            (true, true) => &entry,
            (true, false) => &stray,
        };
        for path in [widest, &entry] {
            if !self.holds_others_files(path, [denied, wanted])? {
                return Ok(Extent { path: path.into(), has_contents: true });
            }
        }
        if is_link {
            return Err(Obstacle::AnotherVolume.into());
        }
        Ok(Extent { path: entry, has_contents: false })
    }

    fn holds_others_files(&self, path: &Path, own: [&Label; 2]) -> Result<bool, NoFix> {
        let place = self.snapshot.mounts.locate(path);
        if place.is_some_and(|place| self.users.volumes().any(|it| place.contains(it))) {
            return Ok(true);
        }
        let mut known = self.contents.borrow_mut();
        if !known.contains_key(path) {
            let found = self.probe.ask(path, |top, node| probe::search(top, |_| true, node));
            let (entries, is_whole) = found.ok_or(NoFix::Doubt(Doubt::NotAnswering))?;
            let has_a_claim = entries.iter().any(|entry| {
                entry.file_type.is_dir() && entry.path.file_name().is_some_and(signs::is_a_claim)
            });
            let labels = entries.into_iter().map(|it| it.label).filter(Label::is_container_file);
            known.insert(path.into(), (is_whole && !has_a_claim).then(|| labels.collect()));
        }
        let is_anothers = |label: &Label| !own.iter().any(|own| own.is_equivalent(label));
        Ok(known[path].as_ref().is_none_or(|labels| labels.iter().any(is_anothers)))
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
