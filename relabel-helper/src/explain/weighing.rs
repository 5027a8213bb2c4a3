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
//! If no group decides, the cause is unknown, or the file is taken to be outside the mounts.

use selinux_relabel::node::Snapshot;
use selinux_relabel::{Access, Label, Need};

use super::finding::{Diagnosis, Doubt, Finding, Obstacle, Verdict};
use super::input::Denial;
use super::lookup::{Candidate, Matches, Tie};
use super::remedy::Remedies;
use super::{record, types};

/// Names that are symlinks in most images. Kubelet makes each key of a configMap a symlink too, but
/// a denied link with one of these names may just as well be the image's.
const LINKS_IN_IMAGES: [&str; 3] = ["localtime", "mtab", "os-release"];

pub struct Weighing<'a, 'd> {
    pub denial: &'d Denial,
    pub snapshot: &'a Snapshot,
    pub remedies: &'a Remedies<'a>,
    /// Why the containers' mounts are not all known, if they are not.
    pub unknown_mounts: Option<Doubt>,
}

impl Weighing<'_, '_> {
    pub fn conclude(&self, search: &Matches<'_>, cause: Diagnosis) -> Finding {
        let mut all: Vec<_> = search.candidates.iter().collect();
        all.retain(|c| self.is_unchanged(c) || self.may_have_been_relabelled(c));
        let is_placed = all.iter().any(|candidate| is_proven(candidate));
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
        let unseen = search.unseen.iter().map(|(.., doubt)| doubt).max().cloned();
        let is_in_the_dark = !is_placed && unseen > Some(Doubt::TooLarge);

        let guilty = [
            with_tie(&[Tie::Identity, Tie::Place, Tie::Name]),
            with_tie(&[Tie::StandIn]),
            unusable,
        ];
        if let Some(guilty) = guilty.into_iter().find(|tier| !tier.is_empty()) {
            let is_in_a_volume = guilty.iter().any(|candidate| candidate.source.volume.is_some());
            let mut finding = self.blame(guilty, &cause);
            // A host path is blamed, but a volume has an entry of the same name that is usable now.
            // The denial may just as well have been about that entry.
            if !is_placed && !is_in_a_volume && cleared.iter().any(|c| c.source.volume.is_some()) {
                finding.cause.doubt.get_or_insert(Doubt::Circumstantial);
            }
            return finding;
        }
        if !cleared.is_empty() && !is_in_the_dark {
            let is_it = |c: &&Candidate<'_>| !c.is_elsewhere && (is_placed || self.is_a_key(c));
            let is_sure = cleared.iter().all(is_it)
                && (is_placed || unseen.is_none())
                && !search.is_inconclusive;
            let suspects = cleared.iter().map(|c| c.user.suspect(c.source)).collect();
            let doubt = (!is_sure).then_some(Doubt::Circumstantial);
            return Diagnosis { suspects, ..cause.with(Verdict::AlreadyFixed, doubt) }.into();
        }
        let last_resort = with_tie(&[Tie::LastResort]);
        if !last_resort.is_empty() && !record::looks_like_the_image(self.denial) {
            return self.blame(last_resort, &cause);
        }
        self.without_a_suspect(search, unseen, cause).into()
    }

    fn without_a_suspect(
        &self,
        search: &Matches<'_>,
        unseen: Option<Doubt>,
        cause: Diagnosis,
    ) -> Diagnosis {
        let file = &self.denial.target;
        let is_routed = self.denial.absolute_path().is_some() && search.may_have_passed;
        // Neither an image's programs nor the system's files are likely to have been in a volume.
        let is_no_data = !is_routed
            && (record::looks_like_the_image(self.denial) || types::is_system_type(file));
        match unseen.or(self.unknown_mounts.clone()) {
            Some(doubt) if !is_no_data || doubt == Doubt::NotExamined => {
                let unseen = search.unseen.iter().filter(|(.., own)| *own == doubt);
                let suspects = unseen.map(|(user, source, _)| user.suspect(source)).collect();
                Diagnosis { suspects, ..cause.unknown(doubt) }
            }
            None if search.may_have_passed && !is_no_data => cause.unknown(Doubt::NotFound),
            _ => record::outside_the_mounts(self.denial, cause),
        }
    }

    /// Makes a single finding from the guilty candidates, since a denial is counted only once. If
    /// their remedies differ, the candidates that have a fix win.
    fn blame(&self, mut guilty: Vec<&Candidate<'_>>, cause: &Diagnosis) -> Finding {
        if guilty.iter().any(|candidate| !candidate.is_elsewhere) {
            guilty.retain(|candidate| !candidate.is_elsewhere);
        }
        let mut findings: Vec<_> = guilty.iter().map(|c| self.finding(c, cause.clone())).collect();
        findings.sort_by_key(|Finding { cause, .. }| (cause.fixes.is_empty(), cause.verdict));
        let mut findings = findings.into_iter();
        let mut first = findings.next().unwrap_or_default();
        let mut is_ambiguous = false;
        for Finding { cause: other, .. } in findings {
            let cause = &mut first.cause;
            // Labelling one volume too many for its own pod does no harm. Labelling the wrong host
            // path can, so a choice between host paths is reported as uncertain.
            is_ambiguous |= other.verdict == Verdict::HostPath && other.suspects != cause.suspects;
            if (other.verdict, other.obstacle) == (cause.verdict, cause.obstacle) {
                cause.suspects.extend(other.suspects);
                cause.fixes.extend(other.fixes);
                cause.dropped_context = cause.dropped_context.take().or(other.dropped_context);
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
            first.cause.doubt.get_or_insert(Doubt::Circumstantial);
        }
        first
    }

    fn finding(&self, candidate: &Candidate<'_>, cause: Diagnosis) -> Finding {
        let Candidate { user, source, .. } = candidate;
        let label = self.barrier(candidate).clone();
        // The label already suits the container and no relabel could improve it, so the policy must
        // lack a rule.
        let is_in_reach = self.denial.source.level().dominates(label.level());
        if label.is_container_file() && is_in_reach && !label.is_unfinished() {
            return Diagnosis { target: Some(label), ..cause.with(Verdict::NotAFileLabel, None) }
                .into();
        }
        let is_socket = self.denial.class == "sock_file";
        let mut finding = self.remedies.for_source(user, source, &label, is_socket, cause);
        // A mount that cannot be relabelled may have become usable anyway, if a policy boolean has
        // been switched on since the denial.
        let found = self.need(candidate).map(|need| need.judge(Some(candidate.label.clone())));
        if finding.cause.obstacle == Some(Obstacle::HoldsNoLabels)
            && !self.denial.asks_for(&["execute", "entrypoint", "execmod", "map", "watch"])
            && found.is_some_and(|found| !found.is_assumed && found.access >= self.denial.needs())
        {
            let cause = Diagnosis { obstacle: None, dropped_context: None, ..finding.cause };
            finding.cause = cause.with(Verdict::AlreadyFixed, Some(Doubt::Circumstantial));
        }
        finding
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

    /// Whether the candidate is a key of a configMap, a secret or a like volume. Kubelet writes
    /// keys as symlinks or on a tmpfs, so such a denial is not about a file of the image.
    fn is_a_key(&self, candidate: &Candidate<'_>) -> bool {
        let Some(name) = self.denial.entry_name().filter(|name| *name != "/") else { return false };
        let is_kubelets_link =
            self.denial.class == "lnk_file" && !LINKS_IN_IMAGES.iter().any(|link| name == *link);
        candidate.source.is_written_by_kubelet() && (is_kubelets_link || self.denial.is_on("tmpfs"))
    }

    fn can_use(&self, candidate: &Candidate<'_>) -> bool {
        let label = self.barrier(candidate).clone();
        let is_finished = !label.is_unfinished();
        let access = self.need(candidate).map_or(Access::None, |n| n.judge(Some(label)).access);
        is_finished && access >= self.denial.needs()
    }

    /// The label that decides whether the container can use the entry. That is the entry's own,
    /// unless a directory on the way has another pod's categories: containers may search most
    /// directories, but not those.
    fn barrier<'c>(&self, candidate: &'c Candidate<'_>) -> &'c Label {
        let is_open = self.denial.source.level().dominates(candidate.gate.level());
        if is_open { &candidate.label } else { &candidate.gate }
    }

    fn need(&self, Candidate { source, .. }: &Candidate<'_>) -> Option<Need> {
        let user = source.uses_at(self.denial.source.level()).next()?;
        Some(user.need(&source.path, self.snapshot))
    }
}

fn is_proven(candidate: &Candidate<'_>) -> bool {
    matches!(candidate.tie, Tie::Identity | Tie::Place)
}
