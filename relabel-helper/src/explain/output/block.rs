//! One block of text for all the findings that have one pod and one fix.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use selinux_relabel::Label;
use selinux_relabel::internal::Places;

use super::words::Words;
use super::{MOST_LISTED, command, commands, distinct, list, name};
use crate::explain::facts::{Basis, Doubt, Fix, Suspect};
use crate::explain::finding::{Evidence, Finding};
use crate::explain::input::Platform;
use crate::explain::rules::Process;
use crate::format::{DOUBTFUL, GOOD, STRONG, counted, escape, number, styled};

/// Advice that is longer than this is given once, and then referred to.
const LONGEST_REPEATED: usize = 100;

pub struct Block<'a>(Vec<&'a Finding>);

/// Groups the findings into blocks, which keep the order of their first findings.
pub fn blocks<'a>(findings: &[&'a Finding], places: &Places) -> Vec<Block<'a>> {
    let (mut blocks, mut positions) = (Vec::new(), HashMap::new());
    for &finding in findings {
        let position =
            *positions.entry((who(finding), remedy(finding, places))).or_insert(blocks.len());
        if position == blocks.len() {
            blocks.push(Block(Vec::new()));
        }
        blocks[position].0.push(finding);
    }
    blocks
}

/// What tells one of a pod's blocks from another.
fn remedy(finding: &Finding, places: &Places) -> String {
    match (finding.facts.fixes.first(), &finding.facts.doubt) {
        (Some(Fix::Pod(_) | Fix::Volume(..)), _) => "its volumes".into(),
        (Some(fix), _) => command(fix, places),
        // Each alert has an id of its own, and a journal may have hundreds.
        (None, Some(Doubt::Summary)) => "the records".into(),
        (None, _) => {
            let words = Words::of(finding, places);
            Some(words.advice()).filter(|it| !it.is_empty()).unwrap_or_else(|| words.unsure())
        }
    }
}

impl Block<'_> {
    /// `said` has the advice of the blocks before it.
    pub fn lines(&self, places: &Places, said: &mut HashSet<String>) -> Vec<String> {
        let first = &self.0[0].facts;
        let (denied, checked) = (self.evidence(Basis::Denials), self.evidence(Basis::Labels));
        let suspects: BTreeSet<_> = self.0.iter().flat_map(|f| &f.facts.suspects).collect();
        let (paths, volumes): (Vec<_>, Vec<_>) = suspects.into_iter().partition(|s| s.is_host_path);
        let has_several_owners = first.subjects().len() > 1;
        let titles = |suspects: Vec<&Suspect>| {
            list(suspects.iter().map(|s| title(s, first.platform(), has_several_owners)))
        };

        let mut details = vec![
            ("volume", titles(volumes)),
            ("path", titles(paths)),
            ("denied", accesses(&denied)),
            ("files", escaped(&checked.names)),
        ];
        let words: Vec<_> = self.0.iter().map(|finding| Words::of(finding, places)).collect();

        // If one finding is sure to need the remedy, the doubts about the others change nothing.
        let is_sure = self.0.iter().any(|finding| finding.doubt().is_none());
        let doubts = if is_sure { &[][..] } else { &words }.iter().map(Words::unsure);
        let (causes, advice) = (words.iter().map(Words::cause), words.iter().map(Words::advice));
        details.extend(distinct(causes).into_iter().take(MOST_LISTED).map(|it| ("cause", it)));
        for (key, texts) in [("unsure", distinct(doubts)), ("advice", distinct(advice))] {
            let once = |text: String| {
                let is_new = text.len() <= LONGEST_REPEATED || said.insert(text.clone());
                if is_new { text } else { as_above(&text) }
            };
            details.extend(texts.into_iter().take(MOST_LISTED).map(once).map(|text| (key, text)));
        }
        let fixes = distinct(self.0.iter().flat_map(|finding| commands(finding, places)));
        details.extend(fixes.into_iter().map(|command| ("fix", styled(GOOD, command))));
        details.push(("when", self.when()));

        let details = details.into_iter().filter(|(_, text)| !text.is_empty());
        let head = format!("{}: {}", who(self.0[0]), self.counts());
        [head].into_iter().chain(details.map(|(key, text)| format!("  {key:6}  {text}"))).collect()
    }

    fn evidence(&self, basis: Basis) -> Evidence {
        let mut all = Evidence::default();
        for finding in self.0.iter().filter(|finding| finding.facts.basis == basis) {
            all.add(&finding.evidence);
        }
        all
    }

    fn counts(&self) -> String {
        let kinds = [(Basis::Denials, "denial"), (Basis::Messages, "message")];
        let counts = kinds.map(|(basis, noun)| (self.evidence(basis).seen.count, noun));
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        let counts = list(counts.map(|(count, noun)| counted(*count, noun)));
        if counts.is_empty() {
            "judged by its labels".into()
        } else {
            counts + &permissive(&self.0)
        }
    }

    fn when(&self) -> String {
        let seen = self.evidence(Basis::Denials).seen.and(self.evidence(Basis::Messages).seen);
        let Some((first, last)) = seen.first.zip(seen.last) else { return String::new() };
        let local = |time: Timestamp, form| {
            time.to_zoned_datetime(TimeZone::system()).strftime(form).to_string()
        };
        let end = local(last, "%F %T %Z");
        if first == last { end } else { format!("{} to {end}", local(first, "%F %T")) }
    }
}

/// What follows a count of denials, if some blocked nothing.
pub fn permissive(findings: &[&Finding]) -> String {
    let denials = findings.iter().filter(|finding| finding.facts.basis == Basis::Denials);
    let (permissive, enforced): (Vec<&&Finding>, Vec<_>) =
        denials.partition(|f| f.facts.is_permissive);
    match permissive.iter().map(|finding| finding.evidence.seen.count).sum() {
        0 => String::new(),
        _ if enforced.is_empty() => {
            format!(", {}", styled(DOUBTFUL, "permissive: nothing was blocked"))
        }
        count => format!(", {} of them permissive", number(count)),
    }
}

fn who(Finding { rule, facts, .. }: &Finding) -> String {
    let process = facts.source.as_ref().map(Label::type_name);
    let who = match (&facts.subjects()[..], process, facts.platform()) {
        ([], None, Platform::Standalone) => "a container that is not named".into(),
        ([], None, _) => "a pod or container that is not named".into(),
        ([], Some(process), _) if rule.by == Process::Agent => process.into(),
        ([], Some(process), _) if rule.by >= Process::Host => {
            format!("{process}, outside confined containers")
        }
        ([], Some(process), Platform::Standalone) => format!("{process}, no such container here"),
        ([], Some(process), _) => format!("{process}, no such pod on this node"),
        ([owner], ..) => name(owner),
        (owners, ..) => format!("one of {}", list(owners.iter().copied().map(name))),
    };
    let level = facts.level.as_ref().map(|level| format!(" ({level})"));
    styled(STRONG, who) + &level.unwrap_or_default()
}

fn title(suspect: &Suspect, platform: Platform, with_owner: bool) -> String {
    let kind = match (&suspect.kind, platform) {
        (Some(kind), _) => {
            let origin = suspect.origin.as_ref().map(|it| format!(" at {}", escape::text(it)));
            format!(" ({kind}{})", origin.unwrap_or_default())
        }
        (None, Platform::Kubernetes) if suspect.is_host_path => " (hostPath)".into(),
        (None, Platform::Standalone) if suspect.is_host_path => " (bind mount)".into(),
        (None, _) => String::new(),
    };
    let owner = if with_owner { suspect.owner.as_ref() } else { None };
    let owner = owner.map(|owner| format!(" of {}", name(owner)));
    format!("{}{kind}{}", escape::text(&suspect.name), owner.unwrap_or_default())
}

fn accesses(evidence: &Evidence) -> String {
    let details = [("on", &evidence.names), ("by", &evidence.programs)];
    let details = details.into_iter().filter(|(_, names)| !names.is_empty());
    details.fold(escaped(&evidence.accesses), |line, (word, names)| {
        format!("{line} {word} {}", escaped(names))
    })
}

/// The first words of some advice, by which a later block refers to it.
fn as_above(text: &str) -> String {
    format!("As above: \"{} ...\"", text.split(' ').take(6).collect::<Vec<_>>().join(" "))
}

fn escaped(names: &BTreeSet<impl AsRef<OsStr>>) -> String {
    list(names.iter().map(escape::text))
}
