//! Chooses the next volume for a full check, which reads every entry. The candidates are the
//! volumes that a quick check has passed on the label of their top directory alone.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use selinux_relabel::internal::RowResult;
use selinux_relabel::{Label, Location, Outcome};

use super::findings::{Findings, VolumeFinding};

/// The longest pause when no check is due. A new volume may wait this long for its first check.
const LONGEST_REST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct FullChecks {
    /// When the latest check of each tree began. Pods that share a tree at one level share its
    /// checks.
    begun: HashMap<(Location, Label), Instant>,
    resting_until: Option<Instant>,
}

impl FullChecks {
    /// The pod's uid and the path of the volume that has gone longest without a check, if it is
    /// due.
    pub fn take_due(
        &mut self,
        findings: &Findings,
        every: Duration,
    ) -> Option<(Box<str>, PathBuf)> {
        let now = Instant::now();
        if self.resting_until.is_some_and(|until| now < until) {
            return None;
        }
        let volumes =
            findings.pods().flat_map(|pod| pod.volumes.iter().map(move |found| (pod, found)));
        let trees: HashMap<_, _> =
            volumes.filter_map(|(pod, found)| Some((tree(found)?, (pod, found)))).collect();
        self.begun.retain(|tree, _| trees.contains_key(tree));
        let next = trees.into_iter().min_by_key(|(tree, _)| self.begun.get(tree).copied());
        let is_due = |tree: &_| self.begun.get(tree).is_none_or(|begun| now >= *begun + every);
        let Some((tree, (pod, found))) = next.filter(|(tree, _)| is_due(tree)) else {
            self.resting_until = Some(now + (every / 4).min(LONGEST_REST));
            return None;
        };
        self.begun.insert(tree, now);
        Some((pod.id.uid.as_str().into(), found.row.item.subject.path()?.into()))
    }
}

/// The volume's key in `begun`. `None` unless the quick check has passed the volume on its top
/// alone.
fn tree(VolumeFinding { row, .. }: &VolumeFinding) -> Option<(Location, Label)> {
    let is_taken_on_trust = row.report().is_some_and(|r| r.outcome() == Outcome::NotChecked)
        || matches!(row.result, RowResult::Usable(_));
    let location = row.item.subject.volume()?.location()?;
    is_taken_on_trust.then_some((location.clone(), row.item.claim()?.label.clone()))
}
