//! An explanation for a program. It has every finding, whatever the text folds into a line.

use selinux_relabel::internal::Places;
use serde_json::{Value, json};

use super::words::Words;
use super::{commands, distinct};
use crate::explain::diagnosis::Explanation;
use crate::explain::facts::{Basis, Owner, Suspect};
use crate::explain::finding::Finding;
use crate::format::escape;
use crate::format::json::{context_option, pod};

pub fn to_json(explanation: &Explanation<'_>) -> Value {
    let Explanation { findings, tally, node, .. } = explanation;
    let count = |basis| {
        let of_the_kind = findings.iter().filter(|finding| finding.facts.basis == basis);
        of_the_kind.map(|finding| finding.evidence.seen.count).sum::<u64>()
    };
    json!({
        "exit_code": 0,
        "denials": count(Basis::Denials),
        "messages": count(Basis::Messages),
        "unreadable": tally.unreadable,
        "dropped": tally.dropped,
        "selinux_errors": tally.selinux_errors,
        "too_old": tally.too_old,
        "undated": tally.undated,
        "of_other_pods": explanation.of_other_pods,
        "kubelet_root": escape::json(&node.places.kubelet_root),
        "kubelet_asks_for_no_relabel": explanation.kubelet_asks_for_no_relabel,
        "findings": findings.iter().map(|found| finding(found, &node.places)).collect::<Value>(),
    })
}

fn finding(finding: &Finding, places: &Places) -> Value {
    let Finding { rule, facts, evidence, .. } = finding;
    let pods = |owners: &[Owner]| owners.iter().filter_map(Owner::pod).map(pod).collect::<Value>();
    let owner = |suspect: &Suspect| suspect.owner.as_ref().and_then(Owner::pod).map(pod);
    let volumes = facts.suspects.iter().filter(|suspect| !suspect.is_host_path).map(|suspect| {
        json!({ "pod": owner(suspect), "volume": escape::json(&suspect.name), "kind": suspect.kind,
            "path": suspect.origin.as_ref().map(escape::json) })
    });
    let host_paths = facts.suspects.iter().filter(|suspect| suspect.is_host_path).map(|suspect| {
        let container = suspect.owner.as_ref().and_then(container);
        json!({ "pod": owner(suspect), "container": container, "path": escape::json(&suspect.name) })
    });
    let words = Words::of(finding, places);
    let advice = distinct([words.unsure(), words.advice()]).join(" ");
    json!({
        "verdict": rule.verdict,
        "certainty": finding.certainty(),
        "basis": facts.basis,
        "doubt": finding.doubt(),
        "obstacle": facts.obstacle,
        "count": evidence.seen.count,
        "first": evidence.seen.first.map(|time| time.to_string()),
        "last": evidence.seen.last.map(|time| time.to_string()),
        "permissive": facts.is_permissive,
        "source": facts.source.as_ref().map(ToString::to_string),
        "target": facts.target.as_ref().map(ToString::to_string),
        "pods": pods(&facts.parties),
        "containers": facts.parties.iter().filter_map(container).collect::<Value>(),
        "volumes": volumes.collect::<Value>(),
        "host_paths": host_paths.collect::<Value>(),
        "owners": pods(&facts.holders),
        "dropped_context": facts.dropped_context.as_ref().map(context_option),
        "names": evidence.names.iter().map(escape::json).collect::<Value>(),
        "programs": evidence.programs.iter().map(escape::json).collect::<Value>(),
        "accesses": evidence.accesses,
        "cause": words.cause(),
        "advice": Some(advice).filter(|advice| !advice.is_empty()),
        "commands": commands(finding, places).collect::<Value>(),
    })
}

fn container(owner: &Owner) -> Option<&str> {
    if let Owner::Container(id) = owner { Some(id) } else { None }
}
