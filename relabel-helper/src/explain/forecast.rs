//! Predicts whether `apply` would label a tree, using the same plan and rules as `apply` itself.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use selinux_relabel::kubelet::Volume;
use selinux_relabel::{ErrorKind, Label, Level, Outcome, Relabel, Top};

use super::probe::Probe;
use super::{Doubt, Fix, Node, Obstacle};
use crate::model::{Pod, Problem, Reason};
use crate::node::{Disk, NamedPath, Snapshot};
use crate::plan::{self, Action, Claim, Item, Request, Step, Subject, Target};

/// Why `apply` would not label a tree.
#[derive(Clone)]
pub enum Hindrance {
    Obstacle(Obstacle, Option<Problem>),
    Doubt(Doubt),
    /// The pod can use the top as it is, and another container depends on that.
    WorksAsItIs,
}

/// A pod's plan, and how each item would fare.
struct Forecast {
    items: Vec<(Item, Option<Hindrance>)>,
    /// Whether `apply --pod` would meet no volume that it refuses, fails on or waits for.
    succeeds: bool,
}

pub struct Forecasts<'a> {
    node: &'a Node,
    probe: &'a Probe<'a>,
    /// The cached forecast for each pod, by its uid.
    pods: RefCell<HashMap<String, Rc<Forecast>>>,
    /// The cached answers of [`on_path`](Self::on_path), by its arguments.
    paths: RefCell<HashMap<(PathBuf, Label, bool), Option<Hindrance>>>,
}

impl<'a> Forecasts<'a> {
    pub fn new(node: &'a Node, probe: &'a Probe<'a>) -> Self {
        Self { node, probe, pods: RefCell::default(), paths: RefCell::default() }
    }

    /// The command that would replace `found` in a pod's volume with a label at `level`.
    pub fn for_volume(
        &self,
        pod: &Pod,
        path: &Path,
        level: &Level,
        found: Label,
    ) -> Result<Fix, Hindrance> {
        let forecast = self.forecast(pod);
        let items = forecast.items.iter();
        let items = items.filter(|(item, _)| item.subject.path().is_none_or(|own| own == path));
        let is_ours = |item: &Item| item.claim().is_some_and(|claim| claim.label.level() == level);
        match items.max_by_key(|(item, _)| is_ours(item)) {
            // The volume keeps its level, so the entry gets that level too.
            Some((item, Some(Hindrance::WorksAsItIs))) => {
                let (claim, top) =
                    item.claim().zip(self.probe.label(path)).ok_or(Hindrance::WorksAsItIs)?;
                let label = claim.label.with_level(top.level().high());
                self.on_path(path, &label, false).map_or(Ok(Fix::Volume(path.into(), label)), Err)
            }
            Some((_, Some(hindrance))) => Err(hindrance.clone()),
            Some((item, None)) if self.is_left_with(item, Some(found)) => {
                Err(Obstacle::NeverRelabelled.into())
            }
            Some((Item { step: Step::Label(_), .. }, _)) if forecast.succeeds => {
                Ok(Fix::Pod(pod.id.clone()))
            }
            Some((Item { step: Step::Label(claim), .. }, _)) => {
                let hindrance = self.on_path(path, &claim.label, false);
                hindrance.map_or_else(|| Ok(Fix::Volume(path.into(), claim.label.clone())), Err)
            }
            _ => Err(Obstacle::NeverRelabelled.into()),
        }
    }

    fn forecast(&self, pod: &Pod) -> Rc<Forecast> {
        let snapshot = self.node.snapshot();
        let make = || {
            let target = Target::Pods(vec![pod.id.uid.clone()]);
            let request = Request { target, action: Action::Apply };
            let judge = |item: Item| {
                let hindrance = self.hindrance(&item, &request, snapshot, false);
                (item, hindrance)
            };
            let items: Vec<_> = plan::for_pod(pod, snapshot).into_iter().map(judge).collect();
            let succeeds = items.iter().all(|(item, hindrance)| match hindrance {
                None
                | Some(
                    Hindrance::Obstacle(Obstacle::NeverRelabelled, _) | Hindrance::WorksAsItIs,
                ) => true,
                Some(Hindrance::Obstacle(..)) => self.is_usable_as_it_is(item),
                // Nobody can mend a subPath that has lost its mount, and `apply` goes on past it.
                Some(Hindrance::Doubt(Doubt::HiddenMounts)) => {
                    item.subject.volume().is_some_and(Volume::is_sub_path)
                }
                Some(Hindrance::Doubt(_)) => false,
            });
            Rc::new(Forecast { items, succeeds })
        };
        Rc::clone(self.pods.borrow_mut().entry(pod.id.uid.clone()).or_insert_with(make))
    }

    /// What would stop `apply --context LABEL PATH`. With `waived`, it does not count that the path
    /// is protected.
    pub fn on_path(&self, path: &Path, label: &Label, waived: bool) -> Option<Hindrance> {
        let snapshot = self.node.reader_for_paths.snapshot();
        let judge = || {
            let (given, mounts) = (path.to_owned(), Arc::clone(&snapshot.mounts));
            let named = self.probe.ask(path, move || NamedPath::resolve(&given, false, &mounts));
            let Some(named) = named else { return Some(Hindrance::Doubt(Doubt::NotAnswering)) };
            let planned = named.and_then(|named| {
                let target = Target::Paths { paths: vec![named], label: label.clone() };
                let request = Request { target, action: Action::Apply };
                Ok((plan::plan(snapshot, &request)?, request))
            });
            match planned {
                Ok((items, request)) => {
                    items.iter().find_map(|item| self.hindrance(item, &request, snapshot, waived))
                }
                Err(problem) => Some(problem.into()),
            }
        };
        let key = (path.to_owned(), label.clone(), waived);
        self.paths.borrow_mut().entry(key).or_insert_with(judge).clone()
    }

    fn hindrance(
        &self,
        item: &Item,
        request: &Request,
        snapshot: &Snapshot,
        waived: bool,
    ) -> Option<Hindrance> {
        let of_step = |step: &Step| match step {
            Step::Fail(problem) => Hindrance::from(problem.clone()),
            Step::Leave(Reason::WorksAsItIs) => Hindrance::WorksAsItIs,
            _ => Obstacle::NeverRelabelled.into(),
        };
        let Some((claim, path)) = item.claim().zip(item.subject.path()) else {
            return Some(of_step(&item.step));
        };
        if item.subject.volume().is_some_and(|volume| !volume.is_visible()) {
            Some(Hindrance::Doubt(Doubt::HiddenMounts))
        } else if !snapshot.mounts.can_hold_labels(path) {
            Some(Obstacle::HoldsNoLabels.into())
        } else if let Some(refusal) = self.refusal(&item.subject, claim, waived) {
            Some(refusal)
        } else if snapshot.mounts.is_read_only(path) {
            Some(Obstacle::ReadOnly.into())
        } else {
            plan::objection(item, request, snapshot, self.probe).as_ref().map(of_step)
        }
    }

    /// Why the library would refuse to label a tree. A volume that kubelet made for one pod alone
    /// is not checked, since the library always accepts those.
    fn refusal(&self, subject: &Subject, claim: &Claim, waived: bool) -> Option<Hindrance> {
        let path = subject.path().filter(|_| subject.can_be_shared())?;
        let Snapshot { mounts, kubelet, .. } = self.node.snapshot();
        let relabel = match Relabel::new(&claim.label) {
            Ok(relabel) => relabel.mount_table(Arc::clone(mounts)).kubelet_root(kubelet.path()),
            Err(error) => return Some(Problem::UnfitLabel(error.into()).into()),
        };
        let relabel = self.node.reader.engines_state().iter().fold(relabel, Relabel::protect);
        let relabel = if waived { relabel.allow_protected_paths() } else { relabel };
        let (volume, owned) = (subject.volume().cloned(), path.to_owned());
        let check = move || {
            relabel.check_top(volume.as_ref().map_or(Top::without_symlinks(&owned), Top::from))
        };
        match self.probe.ask(path, check) {
            None => Some(Hindrance::Doubt(Doubt::NotAnswering)),
            Some(Err(error)) => Some(Problem::from(error).into()),
            Some(Ok(report)) => {
                matches!(report.outcome(), Outcome::Unsupported | Outcome::WrongMountContext)
                    .then(|| Obstacle::HoldsNoLabels.into())
            }
        }
    }

    /// Whether `apply` would accept a volume that it cannot label, judging by the top's label.
    fn is_usable_as_it_is(&self, item: &Item) -> bool {
        let mounts = &self.node.snapshot().mounts;
        let Some((claim, path)) = item.claim().zip(item.subject.path()) else { return false };
        let top = if mounts.can_hold_labels(path) {
            self.probe.label(path)
        } else {
            mounts.fixed_label(path)
        };
        top.as_ref().is_some_and(|top| top.is_equivalent(&claim.label))
            || self.is_left_with(item, top)
    }

    /// Whether `apply` would leave the label `found` in place: the container can use it, and
    /// kubelet asked for no relabel or the mount can take none.
    fn is_left_with(&self, item: &Item, found: Option<Label>) -> bool {
        let need = item.need(self.node.snapshot());
        need.is_some_and(|need| need.prefers_it_as_it_is() && need.judge(found).is_enough)
    }
}

impl From<Obstacle> for Hindrance {
    fn from(obstacle: Obstacle) -> Self {
        Self::Obstacle(obstacle, None)
    }
}

impl From<Problem> for Hindrance {
    fn from(problem: Problem) -> Self {
        let obstacle = match &problem {
            Problem::Conflict(_) => Obstacle::Conflict,
            Problem::Library(error) if error.kind() == ErrorKind::Protected => Obstacle::Protected,
            _ => Obstacle::Refused,
        };
        Self::Obstacle(obstacle, Some(problem))
    }
}
