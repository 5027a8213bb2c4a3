//! An explanation for a terminal: a *block* for all the findings that have one pod and one fix,
//! then a line for each kind of thing that was left out.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use selinux_relabel::Label;
use selinux_relabel::internal::Places;

use super::words::Words;
use super::{MOST_LISTED, command, commands, distinct, list, name};
use crate::explain::diagnosis::Explanation;
use crate::explain::facts::{Basis, Doubt, Fix, Suspect};
use crate::explain::finding::{Evidence, Finding};
use crate::explain::input::Platform;
use crate::explain::rules::{Process, Verdict};
use crate::format::{DOUBTFUL, GOOD, STRONG, counted, escape, number, sentences, styled, suggest};

/// Advice that is longer than this is given once, and then referred to.
const LONGEST_REPEATED: usize = 100;
const ROOT_CAUSE: &str = "kubelet asked for no relabel on any mount of this node, so every new pod \
    will fail alike. Check that kubelet can see SELinux (a writable /sys/fs/selinux), or run \
    `relabel-helper watch --hook`.";
const NO_DENIAL: &str = "That proves little: the policy may keep denials out of the log until you run \
    `semodule -DB`. `relabel-helper check --all-pods` looks at the labels themselves.";
const REFUSED_LABEL: &str = "in which the kernel refused a label or a change of label; op= says which, \
    and `ausearch -m SELINUX_ERR -i` shows the program";
const MEND_THE_HOST: &str =
    "no relabel of a volume helps, but a newer policy or a module may, and ";
const ONLY_TOPS: &str = "Of a hostPath only the outermost directory was checked, and a denial may \
    have another cause than a label.";

/// With `shows_all`, nothing is folded into a line.
pub fn to_text(explanation: &Explanation<'_>, shows_all: bool) -> Vec<String> {
    let node = explanation.node;
    let is_folded = |Finding { rule, .. }: &&Finding| {
        !shows_all && (rule.by == Process::Bystander || rule.verdict == Verdict::AlreadyFixed)
    };
    let (folded, shown): (Vec<_>, Vec<_>) = explanation.findings.iter().partition(is_folded);
    let (mut lines, mut said) = (Vec::new(), HashSet::new());
    for block in blocks(&shown, &node.places) {
        lines.extend(lines_of(&block, &node.places, &mut said));
        lines.push(String::new());
    }
    lines.extend(summaries(&folded));
    lines.extend(all_clear(explanation));
    if explanation.kubelet_asks_for_no_relabel {
        lines.push(format!("{} {ROOT_CAUSE}", styled(STRONG, "Root cause:")));
    }
    if node.has_other_root {
        lines.push(format!(
            "Kubelet's root on this node is {}, so the other commands and the hook need{}.",
            escape::text(&node.places.kubelet_root),
            suggest::flags_for(&node.places)
        ));
    }
    lines.extend(left_out(explanation));
    lines.pop_if(|line| line.is_empty());
    lines
}

/// Groups the findings into blocks, which keep the order of their first findings.
fn blocks<'a>(findings: &[&'a Finding], places: &Places) -> Vec<Vec<&'a Finding>> {
    let (mut blocks, mut positions) = (Vec::new(), HashMap::new());
    for &finding in findings {
        let position =
            *positions.entry((who(finding), remedy(finding, places))).or_insert(blocks.len());
        if position == blocks.len() {
            blocks.push(Vec::new());
        }
        blocks[position].push(finding);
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

/// `said` has the advice of the blocks before it.
fn lines_of(block: &[&Finding], places: &Places, said: &mut HashSet<String>) -> Vec<String> {
    let first = &block[0].facts;
    let (denied, checked) = (evidence(block, Basis::Denials), evidence(block, Basis::Labels));
    let suspects: BTreeSet<_> = block.iter().flat_map(|f| &f.facts.suspects).collect();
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
    let words: Vec<_> = block.iter().map(|finding| Words::of(finding, places)).collect();

    // If one finding is sure to need the remedy, the doubts about the others change nothing.
    let is_sure = block.iter().any(|finding| finding.doubt().is_none());
    let doubts = if is_sure { &[][..] } else { &words }.iter().map(Words::unsure);
    let (causes, advice) = (words.iter().map(Words::cause), words.iter().map(Words::advice));
    details.extend(distinct(causes).into_iter().take(MOST_LISTED).map(|it| ("cause", it)));
    for (key, texts) in [("unsure", distinct(doubts)), ("advice", distinct(advice))] {
        for mut text in texts.into_iter().take(MOST_LISTED) {
            if text.len() > LONGEST_REPEATED && !said.insert(text.clone()) {
                let first_words: Vec<_> = text.split(' ').take(6).collect();
                text = format!("As above: \"{} ...\"", first_words.join(" "));
            }
            details.push((key, text));
        }
    }
    let fixes = distinct(block.iter().flat_map(|finding| commands(finding, places)));
    details.extend(fixes.into_iter().map(|command| ("fix", styled(GOOD, command))));
    details.push(("when", when(block)));

    let details = details.into_iter().filter(|(_, text)| !text.is_empty());
    let head = format!("{}: {}", who(block[0]), counts(block));
    [head].into_iter().chain(details.map(|(key, text)| format!("  {key:6}  {text}"))).collect()
}

fn evidence(block: &[&Finding], basis: Basis) -> Evidence {
    let mut all = Evidence::default();
    for finding in block.iter().filter(|finding| finding.facts.basis == basis) {
        all.add(&finding.evidence);
    }
    all
}

fn counts(block: &[&Finding]) -> String {
    let kinds = [(Basis::Denials, "denial"), (Basis::Messages, "message")];
    let counts = kinds.map(|(basis, noun)| (evidence(block, basis).seen.count, noun));
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let counts = list(counts.map(|(count, noun)| counted(*count, noun)));
    if counts.is_empty() { "judged by its labels".into() } else { counts + &permissive(block) }
}

fn when(block: &[&Finding]) -> String {
    let seen = evidence(block, Basis::Denials).seen.and(evidence(block, Basis::Messages).seen);
    let Some((first, last)) = seen.first.zip(seen.last) else { return String::new() };
    let local = |time: Timestamp, form| {
        time.to_zoned_datetime(TimeZone::system()).strftime(form).to_string()
    };
    let end = local(last, "%F %T %Z");
    if first == last { end } else { format!("{} to {end}", local(first, "%F %T")) }
}

/// What follows a count of denials, if some blocked nothing.
fn permissive(findings: &[&Finding]) -> String {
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

fn escaped(names: &BTreeSet<impl AsRef<OsStr>>) -> String {
    list(names.iter().map(escape::text))
}

fn summaries(folded: &[&Finding]) -> Vec<String> {
    let (of_the_host, fixed): (Vec<&Finding>, Vec<_>) =
        folded.iter().partition(|finding| finding.rule.by == Process::Bystander);
    let (sure, likely): (Vec<&Finding>, Vec<_>) = fixed.iter().partition(|f| f.doubt().is_none());
    let line = |findings: &[&Finding], what: &str, step: &str| {
        let count = counted(findings.iter().map(|f| f.evidence.seen.count).sum(), "denial");
        let owners = findings.iter().flat_map(|finding| finding.facts.subjects()).map(name);
        let sources = findings.iter().filter(|finding| finding.facts.subjects().is_empty());
        let processes = sources.flat_map(|f| &f.facts.source).map(|s| s.type_name().to_owned());
        let (who, mode) = (list(owners.chain(processes)), permissive(findings));
        format!("{count} {what} ({who}){mode}; {step}--all shows the details.")
    };
    let groups = [
        (sure, "already fixed", ""),
        (likely, "probably already fixed", ""),
        (of_the_host, "outside confined containers", MEND_THE_HOST),
    ];
    let groups = groups.iter().filter(|(of, ..)| !of.is_empty());
    groups.map(|(of, what, step)| line(of, what, step)).collect()
}

/// What can be said where nothing was found.
fn all_clear(explanation: &Explanation<'_>) -> Vec<String> {
    let Explanation { findings, tally, .. } = explanation;
    if let Some((pod, unconfined)) = explanation.pod.map(|pod| (&pod.id, pod.unconfined())) {
        let is_right = findings.iter().all(|finding| finding.facts.basis != Basis::Labels);
        let right = is_right
            .then(|| format!("No volume of {pod} has a label that keeps it out. {ONLY_TOPS}"));
        let unconfined =
            unconfined.map(|why| format!("{pod} is unconfined: {}.", sentences::unconfined(why)));
        return right.into_iter().chain(unconfined).collect();
    }
    let input = &tally.name;
    if !findings.is_empty() || tally.unreadable + tally.selinux_errors > 0 {
        Vec::new()
    } else if tally.too_old > 0 {
        vec![format!("Everything that {input} reports is older than --since.")]
    } else {
        vec![format!("No SELinux denial in {input}."), NO_DENIAL.into()]
    }
}

fn left_out(Explanation { tally, of_other_pods, .. }: &Explanation<'_>) -> Vec<String> {
    let (not_explained, errors) = ("Not explained", "SELINUX_ERR record");
    let kinds = [
        (not_explained, tally.unreadable, "denial", "cut short; paste whole records"),
        (not_explained, tally.dropped, "record", "of too many kinds to keep; use --since or --pod"),
        (not_explained, tally.selinux_errors, errors, REFUSED_LABEL),
        ("Left out", tally.too_old, "record", "older than --since"),
        ("Left out", *of_other_pods, "record", "not about this pod at its present level"),
        ("Kept in spite of --since", tally.undated, "record", "without a time"),
    ];
    let line = |(what, count, noun, why)| format!("{what}: {} {why}.", counted(count, noun));
    kinds.into_iter().filter(|(_, count, ..)| *count > 0).map(line).collect()
}
