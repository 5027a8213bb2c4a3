//! Decides what the candidates for one denial prove: which mount is to blame, or that the fault is
//! already fixed.
//!
//! The candidates come from [`lookup`](super::lookup). If the denial's path or inode singles any
//! out, the denial is *placed*, and the other candidates are dropped. The first of these groups
//! that is not empty then decides:
//!
//! 1. Entries that still have the denied label are blamed. They are the best evidence.
//! 2. Directories that have that label, and stand in for a missing entry, are blamed.
//! 3. Candidates that have another label now, but are still unusable, are blamed. They count for
//!    less because a name can match by chance: an image has its own `passwd`, for example.
//! 4. Entries that have become usable show that the fault is fixed, unless the denial is not placed
//!    and some mount could not be searched at all. A directory that stands in for an entry can be
//!    blamed, but can never show that the fault is gone.
//! 5. The top of a mount from which the entry may have been deleted is blamed, if it has the denied
//!    label and the file does not look like part of the image.
//!
//! If no group decides, the file is gone, out of sight, or outside the mounts.

use super::facts::{Doubt, Facts, Place, State};
use super::finding::Finding;
use super::lookup::{Candidate, Lookup, Tie};
use super::{rules, signs, types};

impl Lookup<'_, '_> {
    pub fn conclude(&self, facts: Facts) -> Finding {
        let mut all: Vec<_> = self.candidates.iter().collect();
        all.retain(|c| self.is_unchanged(c) || self.may_have_been_relabelled(c));
        let is_proven = |c: &&Candidate<'_>| matches!(c.tie, Tie::Identity | Tie::Place);
        let is_placed = all.iter().any(is_proven);
        all.retain(|candidate| !is_placed || is_proven(candidate));
        let (unchanged, changed): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|candidate| self.is_unchanged(candidate));
        let with_tie = |ties: &[Tie]| -> Vec<_> {
            unchanged.iter().copied().filter(|c| ties.contains(&c.tie)).collect()
        };
        let (usable, unusable): (Vec<_>, Vec<_>) =
            changed.into_iter().partition(|candidate| self.can_use(candidate));
        let cleared: Vec<_> =
            usable.into_iter().filter(|c| matches!(c.tie, Tie::Identity | Tie::Name)).collect();
        let unseen = self.unseen.iter().map(|(_, doubt)| doubt).max().copied();
        let is_in_the_dark = !is_placed && unseen > Some(Doubt::TooLarge);

        let guilty = [
            with_tie(&[Tie::Identity, Tie::Place, Tie::Name]),
            with_tie(&[Tie::StandIn]),
            unusable,
        ];
        if let Some(guilty) = guilty.into_iter().find(|tier| !tier.is_empty()) {
            let is_in_a_volume = guilty.iter().any(|candidate| candidate.source.volume.is_some());
            let mut finding = self.blame(guilty, &facts);
            // A host path is blamed, but a volume has an entry of the same name that is usable now.
            // The denial may just as well have been about that entry.
            if !is_placed && !is_in_a_volume && cleared.iter().any(|c| c.source.volume.is_some()) {
                finding.facts.doubt.get_or_insert(Doubt::Circumstantial);
            }
            return finding;
        }
        if !cleared.is_empty() && !is_in_the_dark {
            let is_here = cleared.iter().all(|candidate| !candidate.is_elsewhere);
            let is_sure = is_placed && is_here && !self.is_inconclusive;
            let suspects = cleared.iter().map(|c| c.source.suspect()).collect();
            let doubt = (!is_sure).then_some(Doubt::Circumstantial);
            return Finding::of_a_search(Facts { state: State::Usable, doubt, suspects, ..facts });
        }
        let last_resort = with_tie(&[Tie::LastResort]);
        if !last_resort.is_empty() && !signs::looks_like_the_image(self.denial) {
            return self.blame(last_resort, &facts);
        }
        self.without_a_suspect(facts)
    }

    fn without_a_suspect(&self, facts: Facts) -> Finding {
        let denial = self.denial;
        let is_routed = denial.absolute_path().is_some() && self.may_have_passed;
        // Neither an image's programs nor the system's files are likely to have been in a volume.
        let is_of_the_image = signs::looks_like_the_image(denial);
        let is_no_data = !is_routed && (is_of_the_image || types::is_system_type(&denial.target));
        let guess = |facts| Finding::new(rules::for_a_guess(denial, &facts), facts);
        match self.unseen.iter().map(|(_, doubt)| *doubt).max().or(self.unknown_mounts) {
            doubt @ Some(Doubt::NoContainer | Doubt::NoBundle) => guess(Facts { doubt, ..facts }),
            Some(doubt) if !is_no_data || doubt == Doubt::NotExamined => {
                let unseen = self.unseen.iter().filter(|(_, own)| *own == doubt);
                let suspects = unseen.map(|(source, _)| source.suspect()).collect();
                Finding::of_a_search(Facts { doubt: Some(doubt), suspects, ..facts })
            }
            None if self.may_have_passed && !is_no_data => {
                Finding::of_a_search(Facts { doubt: Some(Doubt::NotFound), ..facts })
            }
            _ => {
                let is_placed = denial.absolute_path().is_some() || is_of_the_image;
                let doubt = (!is_placed).then_some(Doubt::NotFound);
                guess(Facts { place: Place::Outside, doubt, ..facts })
            }
        }
    }

    /// Makes a single finding from the guilty candidates, since a denial is counted only once. If
    /// their remedies differ, the candidates that have a fix win.
    fn blame(&self, mut guilty: Vec<&Candidate<'_>>, facts: &Facts) -> Finding {
        if guilty.iter().any(|candidate| !candidate.is_elsewhere) {
            guilty.retain(|candidate| !candidate.is_elsewhere);
        }
        let mut findings: Vec<_> = guilty.iter().map(|c| self.finding(c, facts.clone())).collect();
        findings.sort_by_key(|it| (it.facts.fixes.is_empty(), it.rule.verdict));
        let mut first = findings.remove(0);
        let mut is_ambiguous = false;
        for Finding { rule, facts: other, .. } in findings {
            let facts = &mut first.facts;
            // Labelling one volume too many for its own pod does no harm. Labelling the wrong host
            // path can, so a choice between host paths is reported as uncertain.
            is_ambiguous |= other.place == Place::HostPath && other.suspects != facts.suspects;
            if (rule.verdict, other.obstacle) == (first.rule.verdict, facts.obstacle) {
                facts.suspects.extend(other.suspects);
                facts.fixes.extend(other.fixes);
                facts.dropped_context = facts.dropped_context.take().or(other.dropped_context);
            } else {
                is_ambiguous = true;
            }
        }
        let is_weak = |candidate: &&Candidate<'_>| match candidate.tie {
            Tie::Identity | Tie::Place => false,
            Tie::Name => candidate.is_elsewhere,
            Tie::StandIn => self.unknown_mounts.is_some(),
            Tie::LastResort => true,
        };
        if is_ambiguous || guilty.iter().any(is_weak) {
            first.facts.doubt.get_or_insert(Doubt::Circumstantial);
        }
        first
    }

    fn finding(&self, candidate: &Candidate<'_>, facts: Facts) -> Finding {
        let (path, label) = &candidate.barrier;
        let is_in_reach = self.denial.source.level().dominates(label.level());
        if label.is_container_file() && is_in_reach && !self.is_marked(candidate) {
            let target = Some(label.clone());
            return Finding::of_a_search(Facts { state: State::Suitable, target, ..facts });
        }
        self.inquiry.for_source(candidate.source, (path, label), facts)
    }

    fn is_unchanged(&self, candidate: &Candidate<'_>) -> bool {
        let (now, then) = (&candidate.label, &self.denial.target);
        // A new file gets its directory's type, but some policies give it the process's level.
        let is_inherited = self.denial.asks_for(&["create"])
            && !then.is_container_file()
            && now.type_name() == then.type_name();
        let is_stand_in = matches!(candidate.tie, Tie::StandIn | Tie::LastResort);
        (now.is_equivalent(then) || is_inherited) && !(is_stand_in && candidate.is_elsewhere)
    }

    /// Whether the candidate can be the denied entry, although its label differs from the denied
    /// one.
    fn may_have_been_relabelled(&self, candidate: &Candidate<'_>) -> bool {
        let then = &self.denial.target;
        let was_like_a_volume = types::is_unrelabelled_type(then) || then.is_container_file();
        match candidate.tie {
            // An operator may have moved a path of the host's to other storage.
            Tie::Identity | Tie::Place => {
                !candidate.is_elsewhere || candidate.source.volume.is_none()
            }
            _ if candidate.is_elsewhere => false,
            Tie::StandIn => candidate.source.is_written_by_kubelet() && was_like_a_volume,
            Tie::LastResort => false,
            Tie::Name if candidate.source.volume.is_none() => candidate.label.is_container_file(),
            Tie::Name => {
                let is_a_top = self.denial.entry_name().is_some_and(|name| name == "/");
                let is_data =
                    candidate.source.has_passing_entries() && !types::is_system_type(then);
                was_like_a_volume || (is_data && !is_a_top)
            }
        }
    }

    fn can_use(&self, candidate: &Candidate<'_>) -> bool {
        let label = candidate.barrier.1.clone();
        let is_finished = !self.is_marked(candidate);
        let source = candidate.source;
        let user = source.uses_at(self.denial.source.level()).next();
        let need = user.map(|user| user.need(&source.path, self.inquiry.snapshot));
        is_finished && need.is_some_and(|it| it.judge(Some(label)).access >= self.denial.needs())
    }

    fn is_marked(&self, Candidate { source, barrier: (path, label), .. }: &Candidate<'_>) -> bool {
        *path == source.path && self.inquiry.is_a_mark(label)
    }
}
