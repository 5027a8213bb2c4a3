//! Asks the library what `apply` would do, so that only a command that works is offered.
//!
//! Each dry run reads no more than the tops of its trees, and supposes that they hold the label
//! that was denied.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use selinux_relabel::internal::{
    Action, NamedPath, Options, PodInfo, Problem, Request, Row, RowResult, Run, Severity, Snapshot,
    Target,
};
use selinux_relabel::kubelet::Volume;
use selinux_relabel::{ErrorKind, Label, Level, Outcome, Report};

use super::facts::{Doubt, Fix, Obstacle};
use super::node::Node;
use super::probe::Probe;
use super::types;

/// Why `apply` would not label a tree.
#[derive(Clone)]
pub enum NoFix {
    Obstacle(Obstacle, Option<Problem>),
    Doubt(Doubt),
    /// The pod can use the top as it is, and another container depends on that.
    WorksAsItIs,
}

type Cache<K, V> = RefCell<HashMap<K, V>>;

pub struct DryRuns<'a> {
    node: &'a Node,
    probe: &'a Probe<'a>,
    /// The rows of `apply --pod` as the tops are, by the pod's uid. `None` if a volume does not
    /// answer.
    pods: Cache<String, Option<Vec<Row>>>,
    /// The answers of [`on_path`](Self::on_path), by its arguments.
    paths: Cache<(PathBuf, Label, Action), Option<NoFix>>,
    /// The answers of [`for_volume`](Self::for_volume), by its arguments.
    volumes: Cache<(PathBuf, Level, Label), Result<Fix, NoFix>>,
}

impl<'a> DryRuns<'a> {
    pub fn new(node: &'a Node, probe: &'a Probe<'a>) -> Self {
        let (pods, paths, volumes) = Default::default();
        Self { node, probe, pods, paths, volumes }
    }

    /// The command that would replace `found` in a pod's volume with a label at `level`.
    pub fn for_volume(
        &self,
        pod: &PodInfo,
        path: &Path,
        level: &Level,
        found: &Label,
    ) -> Result<Fix, NoFix> {
        let key = (path.to_owned(), level.clone(), found.clone());
        self.volumes
            .borrow_mut()
            .entry(key)
            .or_insert_with(|| self.fix(pod, path, level, found))
            .clone()
    }

    fn fix(&self, pod: &PodInfo, path: &Path, level: &Level, found: &Label) -> Result<Fix, NoFix> {
        let (node, whole) = (
            self.node.snapshot(),
            Request::new(Target::Pods(vec![pod.id.uid.clone()]), Action::Apply),
        );
        // The probe limits how long all dead storage together is waited for.
        let answers = |path: &Path| {
            let owned = path.to_owned();
            !node.mounts.can_hold_labels(path)
                || self.probe.ask(path, move || _ = Label::of_path(owned)).is_some()
        };
        if !answers(path) {
            return Err(NoFix::Doubt(Doubt::NotAnswering));
        }
        let mut pods = self.pods.borrow_mut();
        if !pods.contains_key(&pod.id.uid) {
            let can_run = pod.volumes().iter().map(Volume::path).all(answers);
            pods.insert(
                pod.id.uid.clone(),
                can_run.then(|| self.run(node, whole.clone(), None, path)).transpose()?,
            );
        }
        let all = pods[&pod.id.uid].as_deref();
        // If the top itself has the denied label, there is nothing to suppose.
        let own = match all {
            Some(rows) if self.probe.label(path).as_ref() == Some(found) => Cow::Borrowed(rows),
            _ => {
                let alone = Request { only: Some(vec![path.into()]), ..whole };
                self.run(node, alone, Some(found), path)?.into()
            }
        };
        let is_ours = |row: &&Row| row.item.claim().is_some_and(|it| it.label.level() == level);
        let row = own
            .iter()
            .filter(|row| row.item.subject.path() == Some(path))
            .max_by_key(is_ours)
            .or(all.into_iter().flatten().find(|row| row.item.subject.path().is_none()));
        let row = row.ok_or(Obstacle::NeverRelabelled)?;
        let is_harmless = |other: &Row| {
            lets_the_command_succeed(other)
                && (other.item.subject.path() == Some(path) || !self.takes_from_others(other))
        };
        let label = match (no_fix(row), row.item.claim()) {
            (None, _) if all.is_some_and(|rows| rows.iter().all(is_harmless)) => {
                return Ok(Fix::Pod(pod.id.clone()));
            }
            (None, Some(claim)) => claim.label.clone(),
            // The volume keeps its level, so the entry gets that level too.
            (Some(NoFix::WorksAsItIs), Some(claim)) => claim
                .label
                .with_level(self.probe.label(path).ok_or(NoFix::WorksAsItIs)?.level().high()),
            (no_fix, _) => return Err(no_fix.unwrap_or(Obstacle::NeverRelabelled.into())),
        };
        self.on_path(path, &label, Action::Apply).map_or(Ok(Fix::Volume(path.into(), label)), Err)
    }

    /// Whether the row would change the level of a volume that pods on other nodes may be using.
    fn takes_from_others(&self, row: &Row) -> bool {
        let Some((claim, path)) = row.item.claim().zip(row.item.subject.path()) else {
            return false;
        };
        let has_another_level =
            |top: Label| top.is_container_file() && top.level() != claim.label.level();
        row.item.subject.can_be_shared()
            && no_fix(row).is_none()
            && self.probe.label(path).is_some_and(has_another_level)
    }

    /// What would stop `apply --context LABEL PATH`. A forced run counts as stopped by a container
    /// that it would lock out.
    pub fn on_path(&self, path: &Path, label: &Label, action: Action) -> Option<NoFix> {
        let node = self.node.reader_for_paths.snapshot();
        let judge = || {
            let (given, mounts) = (path.to_owned(), Arc::clone(&node.mounts));
            let named = self.probe.ask(path, move || NamedPath::resolve(&given, false, &mounts));
            let target = Target::Paths(
                vec![named.ok_or(NoFix::Doubt(Doubt::NotAnswering))??],
                label.clone(),
            );
            let rows =
                self.run(node, Request::new(target, action), Some(&types::unlabelled()), path)?;
            rows.iter().find_map(no_fix).map_or(Ok(()), Err)
        };
        let key = (path.to_owned(), label.clone(), action);
        self.paths.borrow_mut().entry(key).or_insert_with(|| judge().err()).clone()
    }

    fn run(
        &self,
        node: &Arc<Snapshot>,
        request: Request,
        supposed: Option<&Label>,
        path: &Path,
    ) -> Result<Vec<Row>, Problem> {
        let options = Options {
            is_dry_run: true,
            is_quick: true,
            supposed: supposed.cloned(),
            patience: Some(self.probe.patience(path)),
            stuck_calls: Arc::clone(&self.probe.stuck_calls),
            ..Options::default()
        };
        Ok(Run::new(request, Arc::clone(node), options)?.finish(&()).rows)
    }
}

/// Why the row's tree would keep its labels.
fn no_fix(row: &Row) -> Option<NoFix> {
    Some(match (&row.result, row.report().map(Report::outcome)) {
        _ if row.is_left_working => NoFix::WorksAsItIs,
        _ if row.severity(Action::Apply) == Severity::Stopped => NoFix::Doubt(Doubt::NotAnswering),
        _ if !row.locked_out.is_empty() => Obstacle::Conflict.into(),
        (RowResult::Problem(problem), _) => problem.clone().into(),
        (_, Some(Outcome::Unsupported | Outcome::WrongMountContext)) => {
            Obstacle::HoldsNoLabels.into()
        }
        (_, Some(Outcome::ReadOnly)) => Obstacle::ReadOnly.into(),
        (_, Some(_)) => return None,
        (_, None) => Obstacle::NeverRelabelled.into(),
    })
}

/// Nobody can mend a subPath that has lost its mount, so that is no reason against `apply --pod`.
fn lets_the_command_succeed(row: &Row) -> bool {
    let is_lost = |volume: &Volume| volume.is_sub_path() && !volume.is_visible();
    row.severity(Action::Apply) == Severity::Fine || row.item.subject.volume().is_some_and(is_lost)
}

impl From<Obstacle> for NoFix {
    fn from(obstacle: Obstacle) -> Self {
        Self::Obstacle(obstacle, None)
    }
}

impl From<Problem> for NoFix {
    fn from(problem: Problem) -> Self {
        let obstacle = match &problem {
            Problem::Conflict(_) => Obstacle::Conflict,
            Problem::Error(error) if error.kind() == ErrorKind::Protected => Obstacle::Protected,
            Problem::Error(error) if error.kind() == ErrorKind::NotMounted => {
                return Self::Doubt(Doubt::HiddenMounts);
            }
            _ => Obstacle::Refused,
        };
        Self::Obstacle(obstacle, Some(problem))
    }
}
