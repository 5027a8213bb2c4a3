//! Asks the library what `apply` would do, so that only a command that works is offered.
//!
//! A quick dry run, which supposes that its trees hold the denied label, chooses the command. A
//! full one then looks for entries on which that would fail, for as long as `explain` can spare.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use selinux_relabel::internal::{
    Action, NamedPath, Options, PodInfo, Problem, Request, Row, RowResult, Run, Severity, Snapshot,
    Target,
};
use selinux_relabel::kubelet::Volume;
use selinux_relabel::{ErrorKind, Label, Level, Outcome, Report};

use super::diagnosis::Inquiry;
use super::facts::{Doubt, Fix, Obstacle};
use super::types;
use crate::format::{row, sentences};

/// The time that all full dry runs have together.
const LONGEST_LOOK: Duration = Duration::from_secs(3);

/// Why `apply` would not label a tree.
#[derive(Clone)]
pub enum NoFix {
    Obstacle(Obstacle, Option<String>),
    Doubt(Doubt),
    /// The pod can use the top as it is, and another container depends on that.
    WorksAsItIs,
}

type Cache<K, V> = RefCell<HashMap<K, V>>;

#[derive(Default)]
pub struct DryRuns {
    /// The rows of `apply --pod` as the tops are, by the pod's uid. `None` if a volume does not
    /// answer.
    pods: Cache<String, Option<Vec<Row>>>,
    /// The answers of [`on_path`](Inquiry::on_path), by its arguments.
    paths: Cache<(PathBuf, Label, Action), Option<NoFix>>,
    /// The answers of [`for_volume`](Inquiry::for_volume), by its arguments.
    volumes: Cache<(PathBuf, Level, Label), Result<Fix, NoFix>>,
    /// The answers of [`vetted`](Inquiry::vetted), by its argument.
    fixes: Cache<Fix, Result<Fix, NoFix>>,
    deadline: OnceCell<Instant>,
}

impl Inquiry<'_> {
    /// The command that would replace `found` in a pod's volume with a label at `level`.
    pub fn for_volume(
        &self,
        pod: &PodInfo,
        path: &Path,
        level: &Level,
        found: &Label,
    ) -> Result<Fix, NoFix> {
        let key = (path.to_owned(), level.clone(), found.clone());
        let mut known = self.dry_runs.volumes.borrow_mut();
        known.entry(key).or_insert_with(|| self.fix(pod, path, level, found)).clone()
    }

    fn fix(&self, pod: &PodInfo, path: &Path, level: &Level, found: &Label) -> Result<Fix, NoFix> {
        let node = self.node.snapshot();
        let whole = Request::new(Target::Pods(vec![pod.id.uid.clone()]), Action::Apply);
        // The probe limits how long all dead storage together is waited for.
        let answers = |path: &Path| {
            !node.mounts.can_hold_labels(path)
                || self.probe.ask(path, |path, _| _ = Label::of_path(path)).is_some()
        };
        if !answers(path) {
            return Err(NoFix::Doubt(Doubt::NotAnswering));
        }
        let mut pods = self.dry_runs.pods.borrow_mut();
        if !pods.contains_key(&pod.id.uid) {
            let can_run = pod.volumes().iter().map(Volume::path).all(answers);
            let rows = can_run.then(|| self.run(node, whole.clone(), quick(None), path));
            pods.insert(pod.id.uid.clone(), rows.transpose()?);
        }
        let all = pods[&pod.id.uid].as_deref();
        let alone = Request { only: Some(vec![path.into()]), ..whole };
        let own = self.run(node, alone, quick(Some(found.clone())), path)?;
        let is_ours = |row: &&Row| row.item.claim().is_some_and(|it| it.label.level() == level);
        let row = own
            .iter()
            .filter(|row| row.item.subject.path() == Some(path))
            .max_by_key(is_ours)
            .or(all.into_iter().flatten().find(|row| row.item.subject.path().is_none()));
        let row = row.ok_or(Obstacle::NeverRelabelled)?;
        // Nobody can mend a subPath that has lost its mount, so that is no reason against `--pod`.
        let is_lost = |volume: &Volume| volume.is_sub_path() && !volume.is_visible();
        let is_harmless = |other: &Row| {
            let succeeds = other.severity(Action::Apply) == Severity::Fine;
            (succeeds || other.item.subject.volume().is_some_and(is_lost))
                && (other.item.subject.path() == Some(path) || !self.takes_from_others(other))
        };
        if no_fix(row).is_none()
            && all.is_some_and(|rows| rows.iter().all(is_harmless))
            && let Ok(fix) = self.vetted(&Fix::Pod(pod.id.clone()))
        {
            return Ok(fix);
        }
        let label = match (no_fix(row), row.item.claim()) {
            (None, Some(claim)) => claim.label.clone(),
            // The volume keeps its level, so the entry gets that level too.
            (Some(NoFix::WorksAsItIs), Some(claim)) => claim
                .label
                .with_level(self.probe.label(path).ok_or(NoFix::WorksAsItIs)?.level().high()),
            (no_fix, _) => return Err(no_fix.unwrap_or(Obstacle::NeverRelabelled.into())),
        };
        self.on_path(path, &label, Action::Apply)
            .map_or_else(|| self.vetted(&Fix::Volume(path.into(), label)), Err)
    }

    /// The fix, unless a full dry run meets an entry that it could not label.
    pub fn vetted(&self, fix: &Fix) -> Result<Fix, NoFix> {
        let deadline = Some(*self.dry_runs.deadline.get_or_init(|| Instant::now() + LONGEST_LOOK));
        let mut options = Options { deadline, ..Options::default() };
        let vet = || {
            let rows = match fix {
                Fix::Pod(pod) => {
                    let request = Request::new(Target::Pods(vec![pod.uid.clone()]), Action::Apply);
                    self.run(self.node.snapshot(), request, options, "/".as_ref())?
                }
                Fix::Volume(path, label) => self.rows(path, label, Action::Force, options)?,
                Fix::HostPath { extent, label, .. } => {
                    options.excludes.extend((!extent.has_contents).then(|| "*".into()));
                    self.rows(&extent.path, label, Action::Force, options)?
                }
                Fix::SomePod(_) => Vec::new(),
            };
            match rows.iter().find(|row| row.counts().failed > 0) {
                Some(it) => Err(NoFix::Obstacle(Obstacle::Refused, row::problems(it).pop())),
                None => Ok(fix.clone()),
            }
        };
        self.dry_runs.fixes.borrow_mut().entry(fix.clone()).or_insert_with(vet).clone()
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
        let judge = || match self.rows(path, label, action, quick(Some(types::unlabelled()))) {
            Ok(rows) => rows.iter().find_map(no_fix),
            Err(why) => Some(why),
        };
        let key = (path.to_owned(), label.clone(), action);
        self.dry_runs.paths.borrow_mut().entry(key).or_insert_with(judge).clone()
    }

    fn rows(
        &self,
        path: &Path,
        label: &Label,
        action: Action,
        options: Options,
    ) -> Result<Vec<Row>, NoFix> {
        let node = self.node.reader_for_paths.snapshot();
        let mounts = Arc::clone(&node.mounts);
        let named = self.probe.ask(path, move |path, _| NamedPath::resolve(path, false, &mounts));
        let named = named.ok_or(NoFix::Doubt(Doubt::NotAnswering))??;
        let request = Request::new(Target::Paths(vec![named], label.clone()), action);
        Ok(self.run(node, request, options, path)?)
    }

    fn run(
        &self,
        node: &Arc<Snapshot>,
        request: Request,
        options: Options,
        path: &Path,
    ) -> Result<Vec<Row>, Problem> {
        let patience = Some(self.probe.patience(path));
        let stuck_calls = Arc::clone(&self.probe.stuck_calls);
        let options = Options { is_dry_run: true, patience, stuck_calls, ..options };
        Ok(Run::new(request, Arc::clone(node), options)?.finish(&()).rows)
    }
}

fn quick(supposed: Option<Label>) -> Options {
    Options { is_quick: true, supposed, ..Options::default() }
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
        Self::Obstacle(obstacle, Some(sentences::problem(&problem)))
    }
}
