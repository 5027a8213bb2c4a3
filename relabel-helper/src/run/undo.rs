//! Takes a recorded run back, tree by tree.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use selinux_relabel::{Access, Outcome, Record, Report};

use super::{Observer, Options, Underway, lock};
use crate::model::{Party, Problem, Relabelling, Severity};
use crate::node::{RealDisk, Snapshot};
use crate::plan::{self, Claim, Item, Step, Subject};

/// What became of one tree.
pub struct Undone {
    pub path: PathBuf,
    pub result: Result<Report, Problem>,
    /// Those who could use it after the recorded run, and cannot with its old label.
    pub locked_out: Vec<Party>,
    /// Whether its top was parked before the run's first record of it.
    pub is_left_parked: bool,
}

impl Undone {
    pub fn severity(&self) -> Severity {
        match self.result.as_ref().map(Report::outcome) {
            Ok(outcome) if outcome.is_success() => Severity::Fine,
            Ok(Outcome::TimedOut | Outcome::Cancelled) => Severity::Stopped,
            _ => Severity::Failed,
        }
    }
}

/// It ends with the tree at which it is stopped.
pub fn undo(
    records: &[Record],
    options: &Options,
    snapshot: &Snapshot,
    observer: impl Observer + Send + 'static,
) -> Vec<Undone> {
    let observer = Arc::new(Mutex::new(observer));
    let mut trees: Vec<Undone> = Vec::new();
    for (position, record) in records.iter().enumerate() {
        let item = Arc::new(item(record));
        let locked_out = plan::victims(&item, snapshot, &RealDisk);
        let (underway, told) = (Mutex::new(Underway::new(&item)), Arc::clone(&observer));
        let result = options.relabel(record.label()).and_then(|relabel| {
            let tell = move |activity| {
                let mut underway = lock(&underway);
                underway.observe(activity);
                lock(&told).underway(std::slice::from_ref(&underway));
            };
            relabel.on_activity(tell).undo(record)
        });
        lock(&observer).underway(&[]);
        let has_changed = result.as_ref().is_ok_and(|report| report.counts().changed > 0);
        let locked_out = if has_changed { locked_out } else { Vec::new() };
        let is_first = records[position + 1..].iter().all(|older| older.top() != record.top());
        let tree = Undone {
            path: record.top().into(),
            result: result.map_err(Into::into),
            locked_out,
            is_left_parked: is_first && record.old_label().is_some_and(|old| old.is_parked()),
        };
        let is_stopped = tree.severity() == Severity::Stopped;
        trees.push(tree);
        if is_stopped {
            break;
        }
    }
    trees
}

/// The wish to give the tree its top's old label.
fn item(record: &Record) -> Item {
    let unlabelled = || record.label().with_type("unlabeled_t").expect("it is an identifier");
    let claim = Claim {
        label: record.old_label().unwrap_or_else(unlabelled),
        by: None,
        needs: Access::Write,
        relabelling: Relabelling::Wanted,
    };
    let subject = Subject::Path { given: record.top().into(), resolved: record.top().into() };
    Item::new(None, subject, Step::Label(claim))
}
