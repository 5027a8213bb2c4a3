//! An explanation for a program. It has every finding, whatever the text folds into a line.

use selinux_relabel::node::Places;
use serde_json::{Value, json};

use super::advice::advice;
use super::cause::reason;
use super::doubt::doubt;
use super::{commands, distinct};
use crate::explain::diagnosis::Explanation;
use crate::explain::finding::{Basis, Doubt, Finding, Obstacle, Owner, Suspect, Verdict};
use crate::explain::node::Node;
use crate::format::json::{context_option, pod};
use crate::format::{escape, short, suggest};

pub fn to_json(explanation: &Explanation<'_>, node: &Node) -> Value {
    let Explanation { findings, tally, .. } = explanation;
    let count = |basis| {
        let of_the_kind = findings.iter().filter(|finding| finding.cause.basis == basis);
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
    let Finding { cause, evidence, .. } = finding;
    let pods = |owners: &[Owner]| owners.iter().filter_map(Owner::pod).map(pod).collect::<Value>();
    let owner = |suspect: &Suspect| suspect.owner.as_ref().and_then(Owner::pod).map(pod);
    let volumes = cause.suspects.iter().filter(|suspect| !suspect.is_host_path).map(|suspect| {
        json!({ "pod": owner(suspect), "volume": escape::json(&suspect.name), "kind": suspect.kind })
    });
    let host_paths = cause.suspects.iter().filter(|suspect| suspect.is_host_path).map(|suspect| {
        let container = suspect.owner.as_ref().and_then(container);
        json!({ "pod": owner(suspect), "container": container, "path": escape::json(&suspect.name) })
    });
    let advice = distinct([doubt(finding, &suggest::flags_for(places)), advice(finding)]).join(" ");
    json!({
        "verdict": verdict(cause.verdict),
        "basis": match cause.basis {
            Basis::Denials => "denials",
            Basis::Messages => "messages",
            Basis::Labels => "labels",
        },
        "doubt": cause.doubt.as_ref().map(doubt_code),
        "obstacle": cause.obstacle.map(obstacle),
        "count": evidence.seen.count,
        "first": evidence.seen.first.map(|time| time.to_string()),
        "last": evidence.seen.last.map(|time| time.to_string()),
        "permissive": cause.is_permissive,
        "source": cause.source.as_ref().map(ToString::to_string),
        "target": cause.target.as_ref().map(ToString::to_string),
        "pods": pods(&cause.parties),
        "containers": cause.parties.iter().filter_map(container).collect::<Value>(),
        "volumes": volumes.collect::<Value>(),
        "host_paths": host_paths.collect::<Value>(),
        "owners": pods(&cause.holders),
        "dropped_context": cause.dropped_context.as_ref().map(context_option),
        "names": evidence.names.iter().map(escape::json).collect::<Value>(),
        "programs": evidence.programs.iter().map(escape::json).collect::<Value>(),
        "accesses": evidence.accesses,
        "cause": reason(finding, &cause.target.as_ref().map(short).unwrap_or_default()),
        "advice": Some(advice).filter(|advice| !advice.is_empty()),
        "commands": commands(finding, places).collect::<Value>(),
    })
}

fn container(owner: &Owner) -> Option<&str> {
    if let Owner::Container(id) = owner { Some(id) } else { None }
}

fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::WrongType => "wrong_type",
        Verdict::OtherCategories => "other_categories",
        Verdict::NeedsContextMount => "needs_context_mount",
        Verdict::HostPath => "host_path",
        Verdict::ImageStore => "image_store",
        Verdict::Device => "device",
        Verdict::MountLabel => "mount_label",
        Verdict::ContextMountDenied => "context_mount_denied",
        Verdict::RelabelDenied => "relabel_denied",
        Verdict::RelabelFailed(_) => "relabel_failed",
        Verdict::ProcessLabel => "process_label",
        Verdict::KubeletBlind => "kubelet_blind",
        Verdict::SlowRelabel => "slow_relabel",
        Verdict::LabelConflict => "label_conflict",
        Verdict::NotIsolated => "not_isolated",
        Verdict::Unknown => "unknown",
        Verdict::AlreadyFixed => "already_fixed",
        Verdict::HostFile => "host_file",
        Verdict::NotAFileLabel => "not_a_file_label",
    }
}

fn doubt_code(doubt: &Doubt) -> &'static str {
    match doubt {
        Doubt::Circumstantial => "circumstantial",
        Doubt::NoContainer => "no_container",
        Doubt::NoBundle => "no_bundle",
        Doubt::NotFound => "not_found",
        Doubt::TooLarge => "too_large",
        Doubt::NotAnswering => "not_answering",
        Doubt::HiddenMounts => "hidden_mounts",
        Doubt::NotExamined => "not_examined",
        Doubt::OnlyATimeout => "only_a_timeout",
        Doubt::SlowElsewhere => "slow_elsewhere",
        Doubt::MayOnlyRead => "may_only_read",
        Doubt::WritableNow => "writable_now",
        Doubt::Digest(_) => "summary",
        Doubt::AppArmor => "apparmor",
    }
}

fn obstacle(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Conflict => "conflict",
        Obstacle::ReadOnly => "read_only",
        Obstacle::HoldsNoLabels => "holds_no_labels",
        Obstacle::Protected => "protected",
        Obstacle::UsedByTheHost => "used_by_the_host",
        Obstacle::NeverRelabelled => "never_relabelled",
        Obstacle::Rootless => "rootless",
        Obstacle::Refused => "refused",
    }
}
