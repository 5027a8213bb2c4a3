//! The order of a run's walks, and when the top gets its label.
//!
//! The top goes last, so what is created in it during the walk inherits its old label. Kubelet does
//! just that when it updates a token or a configMap. So late entries get a look before the top is
//! written, and again after.
//!
//! ```text
//! Contents -> LateEntries -> Top -> LastLook -> Done
//!                                      `-> Park -> Done
//! ```
//!
//! A phase that leaves anything undone ends the run there, so the top is written only over a tree
//! that is right. If the last look fails, the top is already written, and is taken back.

use std::sync::Arc;

use super::Relabel;
use super::job::{Job, Write};
use super::sweeper::{Sweeper, Swept};
use crate::Result;
use crate::walk::{Place, lock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Label everything beneath the top.
    Contents,
    /// Label what appeared or was renamed meanwhile.
    LateEntries,
    /// Label the top.
    Top,
    /// Label what appeared between the last walk and the top's write, with the top's old label.
    LastLook,
    /// Mark the top as unfinished again.
    Park,
    Done,
}

/// How the top's label compared with the wanted one when the run began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TopWas {
    Exact,
    /// Right for a container, but CRI-O compares the whole context.
    OfAnotherUser,
    Wrong,
}

impl Phase {
    /// `succeeded` says whether this phase left nothing undone.
    fn next(self, succeeded: bool, top: TopWas) -> Self {
        match (self, succeeded, top) {
            (Self::Contents, true, _) => Self::LateEntries,
            (Self::LateEntries, true, TopWas::OfAnotherUser | TopWas::Wrong) => Self::Top,
            (Self::Top, true, TopWas::Wrong) => Self::LastLook,
            (Self::LastLook, false, _) => Self::Park,
            _ => Self::Done,
        }
    }
}

/// Reads the tree, and returns whether it got to the end.
pub(super) fn check(options: &Relabel, job: &Arc<Job>, only_if_top_is_right: bool) -> Result<bool> {
    match job.mismatch(job.found.as_ref()) {
        None => lock(&job.ledger).counts.already_right += 1,
        Some(mismatch) => job.mismatched(mismatch, Place::TOP, job.found.as_ref()),
    }
    if only_if_top_is_right && job.counts().wrong > 0 {
        return Ok(true);
    }
    let mut sweeper = Sweeper::new(options, job)?;
    sweeper.everything();
    Ok(sweeper.got_to_the_end())
}

/// Labels the tree, and returns whether it got to the end.
pub(super) fn apply(options: &Relabel, job: &Arc<Job>) -> Result<bool> {
    let top = match &job.found {
        Some(found) if *found == job.wanted => TopWas::Exact,
        Some(found) if found.is_equivalent(&job.wanted) => TopWas::OfAnotherUser,
        _ => TopWas::Wrong,
    };
    let mut sweeper = Sweeper::new(options, job)?;
    lock(&job.ledger).counts.already_right += u64::from(top == TopWas::Exact);
    let mut phase = Phase::Contents;
    loop {
        let succeeded = match phase {
            Phase::Contents => sweeper.everything() == Swept::Clean,
            Phase::LateEntries | Phase::LastLook => {
                sweeper.late_entries(top != TopWas::Wrong) == Swept::Clean
            }
            Phase::Top => {
                let is_written = job.write_to_top(Write::Top);
                lock(&job.ledger).counts.changed += u64::from(is_written);
                is_written
            }
            Phase::Park => {
                let is_written = job.write_to_top(Write::Parking);
                lock(&job.ledger).counts.changed -= u64::from(is_written);
                is_written
            }
            Phase::Done => return Ok(sweeper.got_to_the_end()),
        };
        phase = phase.next(succeeded, top);
    }
}

#[cfg(test)]
mod tests {
    use super::Phase::{Contents, LastLook, LateEntries, Park, Top};
    use super::*;

    #[test]
    fn the_top_is_written_last_and_only_over_a_clean_tree() {
        for (top, failing, phases) in [
            (TopWas::Wrong, None, &[Contents, LateEntries, Top, LastLook][..]),
            (TopWas::Wrong, Some(Contents), &[Contents]),
            (TopWas::Wrong, Some(LateEntries), &[Contents, LateEntries]),
            (TopWas::Wrong, Some(Top), &[Contents, LateEntries, Top]),
            (TopWas::Wrong, Some(LastLook), &[Contents, LateEntries, Top, LastLook, Park]),
            (TopWas::OfAnotherUser, None, &[Contents, LateEntries, Top]),
            (TopWas::Exact, None, &[Contents, LateEntries]),
        ] {
            let next = |phase: &Phase| Some(phase.next(Some(*phase) != failing, top));
            let run = std::iter::successors(Some(Contents), next).take_while(|p| *p != Phase::Done);
            assert_eq!(run.collect::<Vec<_>>(), phases, "{top:?}, {failing:?} fails");
        }
    }
}
