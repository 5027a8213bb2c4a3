//! One block of text for all the findings that have one pod and one fix.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use selinux_relabel::Label;
use selinux_relabel::node::Places;

use super::advice::advice;
use super::cause::reason;
use super::doubt::doubt;
use super::{MOST_LISTED, commands, distinct, list, name};
use crate::explain::finding::{Basis, Diagnosis, Doubt, Evidence, Finding, Fix, Suspect};
use crate::format::{DOUBTFUL, GOOD, STRONG, counted, escape, number, short, styled, suggest};

/// Advice that is longer than this is given once, and then referred to.
const LONGEST_REPEATED: usize = 100;

pub struct Block<'a>(Vec<&'a Finding>);

/// Groups the findings into blocks, which keep the order of their first findings.
pub fn blocks<'a>(findings: &[&'a Finding], places: &Places) -> Vec<Block<'a>> {
    let (mut blocks, mut positions) = (Vec::new(), HashMap::new());
    for &finding in findings {
        let position = *positions
            .entry((who(&finding.cause), remedy(finding, places)))
            .or_insert(blocks.len());
        if position == blocks.len() {
            blocks.push(Block(Vec::new()));
        }
        blocks[position].0.push(finding);
    }
    blocks
}

/// What tells one of a pod's blocks from another.
fn remedy(finding: &Finding, places: &Places) -> String {
    match (finding.cause.fixes.first(), &finding.cause.doubt) {
        (Some(Fix::Pod(_) | Fix::Volume(..)), _) => "its volumes".into(),
        (Some(_), _) => commands(finding, places).collect(),
        // Each alert has an id of its own, and a journal may have hundreds.
        (None, Some(Doubt::Digest(_))) => "the records".into(),
        (None, _) => {
            Some(advice(finding)).filter(|a| !a.is_empty()).unwrap_or_else(|| doubt(finding, ""))
        }
    }
}

impl Block<'_> {
    /// `said` has the advice of the blocks before it.
    pub fn lines(&self, places: &Places, said: &mut HashSet<String>) -> Vec<String> {
        let first = &self.0[0].cause;
        let (denied, checked) = (self.evidence(Basis::Denials), self.evidence(Basis::Labels));
        let suspects: BTreeSet<_> = self.0.iter().flat_map(|f| &f.cause.suspects).collect();
        let (paths, volumes): (Vec<_>, Vec<_>) = suspects.into_iter().partition(|s| s.is_host_path);
        let has_several_owners = first.subjects().len() > 1;
        let titles =
            |suspects: Vec<&Suspect>| list(suspects.iter().map(|s| title(s, has_several_owners)));

        let mut details = vec![
            ("volume", titles(volumes)),
            ("path", titles(paths)),
            ("denied", accesses(&denied)),
            ("files", escaped(&checked.names)),
        ];
        details.extend(self.reasons().into_iter().map(|reason| ("cause", reason)));
        let flags = suggest::flags_for(places);
        // If one finding is sure to need the remedy, the doubts about the others change nothing.
        let is_sure = self.0.iter().any(|finding| finding.cause.doubt.is_none());
        let doubts = self.0.iter().filter(|_| !is_sure).map(|finding| doubt(finding, &flags));
        for (key, texts) in
            [("unsure", distinct(doubts)), ("advice", distinct(self.0.iter().map(|f| advice(f))))]
        {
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
        let head = format!("{}: {}", who(first), self.counts());
        [head].into_iter().chain(details.map(|(key, text)| format!("  {key:6}  {text}"))).collect()
    }

    fn evidence(&self, basis: Basis) -> Evidence {
        let mut all = Evidence::default();
        for finding in self.0.iter().filter(|finding| finding.cause.basis == basis) {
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

    /// Findings that differ only in the file's label share a sentence.
    fn reasons(&self) -> Vec<String> {
        let label =
            |finding: &Finding| finding.cause.target.as_ref().map(short).unwrap_or_default();
        let form =
            |finding: &Finding| reason(finding, if label(finding).is_empty() { "" } else { "?" });
        let mut by_form: Vec<(String, &Finding, Vec<String>)> = Vec::new();
        for finding in &self.0 {
            let own = form(finding);
            match by_form.iter_mut().find(|(form, ..)| *form == own) {
                Some((.., labels)) => labels.push(label(finding)),
                None => by_form.push((own, finding, vec![label(finding)])),
            }
        }
        let sentence = |(_, finding, labels)| reason(finding, &list(labels).replace(", ", " or "));
        by_form.into_iter().map(sentence).collect()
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
    let denials = findings.iter().filter(|finding| finding.cause.basis == Basis::Denials);
    let (permissive, enforced): (Vec<&&Finding>, Vec<_>) =
        denials.partition(|f| f.cause.is_permissive);
    match permissive.iter().map(|finding| finding.evidence.seen.count).sum() {
        0 => String::new(),
        _ if enforced.is_empty() => {
            format!(", {}", styled(DOUBTFUL, "permissive: nothing was blocked"))
        }
        count => format!(", {} of them permissive", number(count)),
    }
}

fn who(cause: &Diagnosis) -> String {
    let process = cause.source.as_ref().map(Label::type_name);
    let who = match (&cause.subjects()[..], process) {
        ([], None) => "a pod or container that is not named".into(),
        ([], Some(process)) if cause.of_the_host.is_some() => {
            format!("{process}, outside confined containers")
        }
        ([], Some(process)) if cause.verdict.is_met_on_a_pods_behalf() => process.into(),
        ([], Some(process)) => format!("{process}, no such pod on this node"),
        ([owner], _) => name(owner),
        (owners, _) => format!("one of {}", list(owners.iter().copied().map(name))),
    };
    let level = cause.level.as_ref().map(|level| format!(" ({level})"));
    styled(STRONG, who) + &level.unwrap_or_default()
}

fn title(suspect: &Suspect, with_owner: bool) -> String {
    let kind = match (&suspect.owner, &suspect.kind) {
        (Some(owner), _) if owner.pod().is_none() => " (bind mount)".into(),
        (_, Some(kind)) => format!(" ({kind})"),
        (_, None) => String::new(),
    };
    let owner = suspect.owner.as_ref().filter(|_| with_owner).map(|o| format!(" of {}", name(o)));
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
