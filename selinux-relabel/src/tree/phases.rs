//! The order of a run's walks, and when the top gets its label. Nothing here touches a file.
//!
//! A run has phases, and a phase makes any number of walks, each with a [`Scope`].
//!
//! An entry that is created before the top has its mark inherits the old label, and one that is
//! moved in keeps its own. Kubelet creates such *late entries* whenever it updates a token or a
//! configMap. So if the top's contents have changed, the run makes another walk to find them,
//! before the top is written and again after.
//!
//! ```text
//! Contents -> LateEntries -> Top -> AfterTop -> Done
//!                                      `-> Mark -> Done
//! ```
//!
//! A phase in which an entry fails ends the run there, so the top is written only over a tree that
//! is right. If an entry fails in `AfterTop`, the top is already written, so it gets its
//! [mark](crate::Label::is_unfinished) again. A phase that is interrupted is continued by the next
//! attempt, and ends with a [recheck](Scope::Recheck).
//!
//! For example, a large tree that nobody changes takes one walk, [`Scope::First`]. If files keep
//! appearing in its top, `LateEntries` and `AfterTop` each add a walk of [`Scope::NewEntries`].

use std::mem::{replace, take};

use borsh::{BorshDeserialize, BorshSerialize};

use crate::Stage;
use crate::fs::clock::Moment;

/// The most walks for late entries, and the most for lost ones, in each phase. A tree that never
/// stops changing must not hold the run for ever.
const MOST_REPEATS: u8 = 8;
const MOST_RECHECKS: u8 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum Phase {
    /// Label everything beneath the top.
    #[default]
    Contents,
    /// Label what appeared or was renamed meanwhile.
    LateEntries,
    /// Label the top.
    Top,
    /// Label what was moved in between the last walk and the top's write.
    AfterTop,
    /// Mark the top as unfinished again.
    Mark,
    Done,
}

/// How the top's label compared with the wanted one when the first attempt began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum TopWas {
    Exact,
    /// The type and level are right, which is enough for a container, but the SELinux user or role
    /// differs. The top is rewritten because CRI-O compares the whole context.
    OfAnotherUser,
    #[default]
    Wrong,
    /// It was right, and has since been marked because a directory beneath it was not.
    Marked,
}

/// What one walk looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum Scope {
    /// Everything. It is the only walk that counts what it finds right.
    First,
    /// Everything once more.
    Again,
    /// The top's own entries once more, and beneath them only directories that were wrong.
    NewEntries,
    /// Only the entries that the last walk [lost](super::losses), wherever they are now.
    Lost,
    /// Everything, after an interruption: anyone may have changed the tree between two attempts.
    Recheck,
}

/// How far a run has got.
#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(crate) struct Phases {
    pub phase: Phase,
    pub top_was: TopWas,
    has_walked: bool,
    /// The top's modification time at the start of the latest walk that looked for new entries.
    listed_at: Option<Moment>,
    /// Whether `listed_at` was so recent that a further change could have the same timestamp.
    may_hide_a_change: bool,
    /// Whether entries have come to the top or left it during the run.
    pub is_busy: bool,
    has_lost_an_entry: bool,
    /// Whether a large tree has had its second full walk. It never gets a third.
    has_repeated: bool,
    /// How many walks of this phase have looked for late entries, and how many for lost ones.
    late_walks: u8,
    searches: u8,
    recheck: Recheck,
    /// How many rechecks have been started.
    rechecks: u8,
    has_restarted: bool,
    /// Whether an earlier run has finished the tree, so that the first walk is itself a recheck.
    pub is_only_recheck: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
enum Recheck {
    #[default]
    NotDue,
    Due,
    /// The recheck under way started from the beginning in this attempt.
    InOnePiece,
    /// The recheck under way continues that of an earlier attempt. The entries that it passed then
    /// may have been changed since.
    InPieces,
}

/// What the choice of the next walk depends on.
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(crate) struct Observed {
    pub is_small: bool,
    /// The top's modification time, which writing a label does not move.
    pub modified: Option<Moment>,
    /// Whether `modified` is so recent that a further change could have the same timestamp.
    pub is_just_modified: bool,
    /// Whether the latest walk changed a label.
    pub has_changed_any: bool,
    pub has_lost_any: bool,
    pub has_lost_unvisited: bool,
}

impl Scope {
    pub fn stage(self) -> Stage {
        if self == Self::First { Stage::Walking } else { Stage::LookingAgain }
    }
}

impl Phases {
    pub fn new(top_was: TopWas) -> Self {
        Self { top_was, ..Self::default() }
    }

    /// Goes on after an interruption. Returns whether the `interrupted` walk must start
    /// over instead of continuing.
    ///
    /// A recheck is sure to miss nothing only if one attempt does all of it. So the first attempt
    /// without a deadline starts it over. Any other continues it, or it might never end.
    pub fn resume(&mut self, interrupted: Scope, has_deadline: bool) -> bool {
        if interrupted == Scope::First && self.is_only_recheck && has_deadline {
            return false;
        }
        if interrupted != Scope::Recheck {
            self.recheck = Recheck::Due;
            return false;
        }
        let starts_over = !has_deadline && !replace(&mut self.has_restarted, true);
        self.recheck = if starts_over { Recheck::InOnePiece } else { Recheck::InPieces };
        starts_over
    }

    /// Whether an entry that failed in this walk is sure to be visited again after an interruption.
    /// If not, the walk must not be continued, since a checkpoint holds no failures.
    pub fn meets_failures_again(&self, walk: Scope) -> bool {
        walk == Scope::First && !self.is_only_recheck
    }

    /// `succeeded` says whether the present phase left nothing undone.
    pub fn advance(&mut self, succeeded: bool) {
        (self.late_walks, self.searches) = (0, 0);
        self.phase = match (self.phase, succeeded, self.top_was) {
            (Phase::Contents, true, _) => Phase::LateEntries,
            (Phase::LateEntries, true, top) if top != TopWas::Exact => Phase::Top,
            (Phase::Top, true, TopWas::Wrong | TopWas::Marked) => Phase::AfterTop,
            (Phase::AfterTop, false, _) => Phase::Mark,
            _ => Phase::Done,
        };
    }

    /// The next walk of the present phase, if it has any more.
    pub fn next_walk(&mut self, observed: &Observed) -> Option<Scope> {
        match self.recheck {
            // The recheck had to change a label, so someone changed the tree between attempts. They
            // may also have changed the part that it had already passed, so it is repeated.
            Recheck::InPieces if observed.has_changed_any && self.rechecks < MOST_RECHECKS => {
                self.recheck = Recheck::Due;
            }
            Recheck::InOnePiece | Recheck::InPieces => self.recheck = Recheck::NotDue,
            Recheck::NotDue | Recheck::Due => self.has_lost_an_entry |= observed.has_lost_any,
        }
        if !self.has_walked {
            self.has_walked = true;
            self.listed_at = observed.modified;
            self.may_hide_a_change = observed.is_just_modified;
            return Some(Scope::First);
        }
        if let Some(scope) = self.next_late_walk(observed) {
            self.late_walks += 1;
            self.listed_at = observed.modified;
            return Some(scope);
        }
        if observed.has_lost_unvisited && self.searches < MOST_REPEATS {
            self.searches += 1;
            return Some(Scope::Lost);
        }
        (self.recheck == Recheck::Due).then(|| {
            // A recheck visits every entry, so no second walk is needed for lost entries.
            (self.recheck, self.has_lost_an_entry) = (Recheck::InOnePiece, false);
            self.rechecks = self.rechecks.saturating_add(1);
            Scope::Recheck
        })
    }

    /// The next walk that looks for late entries.
    fn next_late_walk(&mut self, observed: &Observed) -> Option<Scope> {
        let is_modified = observed.modified != self.listed_at;
        self.is_busy |= is_modified;
        if self.phase == Phase::Contents {
            None
        } else if observed.is_small {
            let has_changed =
                take(&mut self.has_lost_an_entry) | take(&mut self.may_hide_a_change) | is_modified;
            (has_changed && self.late_walks < MOST_REPEATS).then_some(Scope::Again)
        } else if self.late_walks > 0 {
            None
        } else if self.has_lost_an_entry && !self.has_repeated {
            self.has_repeated = true;
            Some(Scope::Again)
        } else {
            // Under a right top, new entries have inherited the right type.
            let was_right = matches!(self.top_was, TopWas::Exact | TopWas::OfAnotherUser);
            (is_modified && !was_right).then_some(Scope::NewEntries)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Phase::{AfterTop, Contents, LateEntries, Mark, Top};
    use super::Scope::{Again, First, Lost, NewEntries};
    use super::*;

    #[test]
    fn the_top_is_written_last_and_only_over_a_clean_tree() {
        for (top, failing, expected) in [
            (TopWas::Wrong, None, &[Contents, LateEntries, Top, AfterTop][..]),
            (TopWas::Wrong, Some(Contents), &[Contents]),
            (TopWas::Wrong, Some(LateEntries), &[Contents, LateEntries]),
            (TopWas::Wrong, Some(Top), &[Contents, LateEntries, Top]),
            (TopWas::Wrong, Some(AfterTop), &[Contents, LateEntries, Top, AfterTop, Mark]),
            (TopWas::Marked, None, &[Contents, LateEntries, Top, AfterTop]),
            (TopWas::OfAnotherUser, None, &[Contents, LateEntries, Top]),
            (TopWas::Exact, None, &[Contents, LateEntries]),
        ] {
            let (mut phases, mut run) = (Phases::new(top), Vec::new());
            while phases.phase != Phase::Done {
                run.push(phases.phase);
                phases.advance(Some(phases.phase) != failing);
            }
            assert_eq!(run, expected, "{top:?}, {failing:?} fails");
        }
    }

    /// The walks of a run on a large tree. The one with the number `interrupted` is continued.
    fn walks(is_busy: bool, lost_after: usize, interrupted: usize) -> Vec<Scope> {
        let (mut phases, mut walks) = (Phases::new(TopWas::Wrong), Vec::new());
        while phases.phase != Phase::Done {
            let has_lost = (1..=lost_after).contains(&walks.len());
            let observed = Observed {
                is_small: false,
                modified: Some(if is_busy { walks.len() as Moment } else { 0 }),
                is_just_modified: false,
                has_changed_any: false,
                has_lost_any: has_lost,
                has_lost_unvisited: has_lost,
            };
            let Some(scope) = (phases.phase != Top).then(|| phases.next_walk(&observed)).flatten()
            else {
                phases.advance(true);
                continue;
            };
            walks.push(scope);
            if walks.len() == interrupted {
                phases.resume(scope, true);
            }
        }
        walks
    }

    #[test]
    fn each_walk_has_a_reason() {
        assert_eq!(walks(false, 0, 0), [First]);
        assert_eq!(walks(false, 0, 1), [First, Scope::Recheck]);
        assert_eq!(walks(true, 0, 0), [First, NewEntries, NewEntries]);
        assert_eq!(walks(true, 0, 3), [First, NewEntries, NewEntries, Scope::Recheck]);
        assert_eq!(walks(false, 2, 0), [First, Lost, Lost, Again]);
    }

    const QUIET: Observed = Observed {
        is_small: true,
        modified: Some(0),
        is_just_modified: false,
        has_changed_any: false,
        has_lost_any: false,
        has_lost_unvisited: false,
    };

    /// The walks that look for late entries. `observed` is given how many there have been.
    fn late_walks(mut phases: Phases, observed: impl Fn(Moment) -> Observed) -> Vec<Scope> {
        phases.advance(true);
        (0..100).map_while(|done| phases.next_walk(&observed(done))).collect()
    }

    #[test]
    fn a_small_tree_is_walked_again_for_any_sign_of_a_change() {
        for bits in 0..8 {
            let [lost, fresh, modified] = [1, 2, 4].map(|bit| bits & bit != 0);
            let observed = |done| Observed {
                has_lost_any: lost && done == 1,
                is_just_modified: fresh,
                modified: Some(Moment::from(modified && done > 0)),
                ..QUIET
            };
            let expected = if bits == 0 { &[First][..] } else { &[First, Again] };
            assert_eq!(late_walks(Phases::new(TopWas::Wrong), observed), expected, "{bits:03b}");
        }
    }

    #[test]
    fn a_tree_that_never_rests_gets_eight_more_walks() {
        let busy = |done| Observed { modified: Some(done), ..QUIET };
        let dodging = |_| Observed { has_lost_unvisited: true, ..QUIET };
        assert_eq!(late_walks(Phases::new(TopWas::Wrong), busy)[1..], [Again; 8]);
        assert_eq!(late_walks(Phases::new(TopWas::Wrong), dodging)[1..], [Lost; 8]);
    }

    #[test]
    fn a_recheck_starts_over_once_without_a_deadline_and_is_repeated_only_for_a_change() {
        let mut phases = Phases::new(TopWas::Exact);
        let anew = [true, true, false, false].map(|timed| phases.resume(Scope::Recheck, timed));
        assert_eq!(anew, [false, false, true, false]);

        for (has_changed_any, expected) in [(false, 1), (true, 3)] {
            let observed = Observed { is_small: false, modified: None, has_changed_any, ..QUIET };
            let mut phases = Phases::new(TopWas::Exact);
            phases.next_walk(&observed);
            phases.resume(First, true);
            let in_pieces = |_| phases.next_walk(&observed).map(|scope| phases.resume(scope, true));
            assert_eq!((0..9).map_while(in_pieces).count(), expected);
        }
    }
}
