//! Undoes a recorded run, tree by tree. A *record* holds the old labels of one tree. A tree can
//! have several records, which are undone newest first.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::{Observer, Options, Underway};
use crate::fs::mutex::locked;
use crate::node::{Party, RealDisk, Snapshot};
use crate::plan::{self, Claim, Item, Severity, Step, Subject};
use crate::{Label, Outcome, Record, Report, Result, Top};

#[derive(Debug)]
pub struct Undone {
    /// The path of the record's tree. `None` if the record cannot be read.
    pub path: Option<PathBuf>,
    /// The report, or why nothing was restored.
    pub result: Result<Report>,
    /// The parties that could use the tree after the recorded run, and cannot with its old label.
    pub locked_out: Vec<Party>,
    /// The label that the tree's top has again, once its oldest record is undone.
    pub old_label: Option<Label>,
    /// How many entries still have the undone run's label, once the tree's oldest record is undone.
    pub still_labelled: u64,
    /// False if the top had the run's label before, so that no count can tell what was renamed.
    can_count_still_labelled: bool,
}

impl Undone {
    fn new(path: Option<PathBuf>, result: Result<Report>) -> Self {
        Self {
            path,
            result,
            locked_out: Vec::new(),
            old_label: None,
            still_labelled: 0,
            can_count_still_labelled: true,
        }
    }

    /// Whether every recorded entry that is still there has its old label again.
    pub fn is_whole(&self) -> bool {
        let counts = self.result.as_ref().map(Report::counts).unwrap_or_default();
        let may_be_renamed =
            counts.vanished > 0 && (self.still_labelled > 0 || !self.can_count_still_labelled);
        // Release 0.2.0 could start a record halfway through its run.
        let may_lack_entries = self.old_label.as_ref().is_some_and(Label::is_parked);
        self.severity() == Severity::Fine
            && counts.wrong == 0
            && !may_be_renamed
            && !may_lack_entries
    }

    pub fn severity(&self) -> Severity {
        match self.result.as_ref().map(Report::outcome) {
            Ok(outcome) if outcome.is_success() => Severity::Fine,
            Ok(Outcome::TimedOut | Outcome::Cancelled) => Severity::Stopped,
            _ => Severity::Failed,
        }
    }
}

/// Undoes the records that are not in `done`, and adds each to `done` if it succeeds. After a
/// timeout or a signal, the interrupted record is the last in the result.
pub fn undo(
    records: &[Result<Record>],
    done: &mut BTreeSet<PathBuf>,
    options: &Options,
    snapshot: &Snapshot,
    observer: impl Observer + Send + 'static,
) -> Vec<Undone> {
    let observer = Arc::new(Mutex::new(observer));
    let mut trees = Vec::new();
    for (position, record) in records.iter().enumerate() {
        let record = match record {
            Ok(record) if done.contains(record.path()) => continue,
            Ok(record) => record,
            Err(error) => {
                trees.push(Undone::new(None, Err(error.clone())));
                continue;
            }
        };
        let mut tree = undo_one(record, options, snapshot, &observer);
        let mut older = records[position + 1..].iter().flatten();
        if let (Ok(report), Severity::Fine) = (&tree.result, tree.severity()) {
            done.insert(record.path().into());
            if older.all(|older| !record.top().starts_with(older.top())) {
                let counted = still_labelled(record, report, options);
                (tree.still_labelled, tree.can_count_still_labelled) =
                    (counted.unwrap_or(0), counted.is_some());
                tree.old_label = record.old_label();
            }
        }
        let is_stopped = tree.severity() == Severity::Stopped;
        trees.push(tree);
        if is_stopped {
            break;
        }
    }
    trees
}

fn undo_one(
    record: &Record,
    options: &Options,
    snapshot: &Snapshot,
    observer: &Arc<Mutex<impl Observer + Send + 'static>>,
) -> Undone {
    let item = Arc::new(item(record));
    let mut locked_out = plan::victims(&item, snapshot, &RealDisk);
    let before = plan::access_within(&item, snapshot, &RealDisk);
    let (underway, told) = (Mutex::new(Underway::new(&item)), Arc::clone(observer));
    let tell = move |activity| {
        let mut underway = locked(&underway);
        underway.observe(activity);
        locked(&told).underway(std::slice::from_ref(&underway));
    };
    let result = options.relabel(record.label()).and_then(|r| r.on_activity(tell).undo(record));
    locked(observer).underway(&[]);
    let has_changed = result.as_ref().is_ok_and(|report| report.counts().changed > 0);
    let tree = Undone::new(Some(record.top().into()), result);
    if !has_changed {
        return tree;
    }
    // Each part of the tree has its own old label, so what was foreseen from the top's may be
    // wrong.
    if tree.severity() != Severity::Stopped {
        for (party, can_use) in plan::access_within(&item, snapshot, &RealDisk) {
            if can_use {
                locked_out.remove(&party);
            } else if before.get(&party) == Some(&true) {
                locked_out.insert(party);
            }
        }
    }
    Undone { locked_out: locked_out.into_iter().collect(), ..tree }
}

/// Counts the entries that still have the undone run's label. A record knows nothing of files that
/// were made or renamed after it, so those keep that label. If time runs out, the count is of those
/// met so far.
fn still_labelled(record: &Record, undone: &Report, options: &Options) -> Option<u64> {
    if record.old_label().is_some_and(|old| old.is_equivalent(record.label())) {
        return None;
    }
    let relabel = options.relabel(record.label()).ok()?.allow_protected_paths();
    Some(relabel.check(Top::without_symlinks(&undone.top)).ok()?.counts().already_right)
}

/// An item that claims the old label of the tree's top, for showing progress and finding victims.
fn item(record: &Record) -> Item {
    let unlabelled = || record.label().with_type("unlabeled_t").expect("it is an identifier");
    let claim = Claim::of_the_operator(record.old_label().unwrap_or_else(unlabelled));
    let subject = Subject::Path { given: record.top().into(), resolved: record.top().into() };
    Item::new(None, subject, Step::Label(claim))
}
