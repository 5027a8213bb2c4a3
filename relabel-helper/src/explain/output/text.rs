//! An explanation for a terminal: the blocks, then a line for each kind of thing that was left out.

use std::collections::HashSet;
use std::path::Path;

use super::block::{blocks, permissive};
use super::{list, name};
use crate::explain::diagnosis::Explanation;
use crate::explain::facts::Basis;
use crate::explain::finding::Finding;
use crate::explain::node::Node;
use crate::explain::rules::{Process, Verdict};
use crate::format::{STRONG, counted, escape, sentences, styled, suggest};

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

/// `input` is the log's name, if one was read. With `shows_all`, nothing is folded into a line.
pub fn to_text(
    explanation: &Explanation<'_>,
    input: Option<&Path>,
    node: &Node,
    shows_all: bool,
) -> Vec<String> {
    let is_folded = |Finding { rule, .. }: &&Finding| {
        !shows_all && (rule.by == Process::Bystander || rule.verdict == Verdict::AlreadyFixed)
    };
    let (folded, shown): (Vec<_>, Vec<_>) = explanation.findings.iter().partition(is_folded);
    let (mut lines, mut said) = (Vec::new(), HashSet::new());
    for block in blocks(&shown, &node.places) {
        lines.extend(block.lines(&node.places, &mut said));
        lines.push(String::new());
    }
    lines.extend(summaries(&folded));
    lines.extend(all_clear(explanation, input));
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
fn all_clear(explanation: &Explanation<'_>, input: Option<&Path>) -> Vec<String> {
    let Explanation { findings, tally, .. } = explanation;
    if let Some((pod, unconfined)) = &explanation.pod {
        let is_right = findings.iter().all(|finding| finding.facts.basis != Basis::Labels);
        let right = is_right
            .then(|| format!("No volume of {pod} has a label that keeps it out. {ONLY_TOPS}"));
        let unconfined =
            unconfined.map(|why| format!("{pod} is unconfined: {}.", sentences::unconfined(why)));
        return right.into_iter().chain(unconfined).collect();
    }
    let input = input.map(escape::text).unwrap_or_default();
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
