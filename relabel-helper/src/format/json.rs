//! Volumes and pods in JSON. Fields may be added, but never change.

use selinux_relabel::internal::{
    Conflict, ConflictKind, ContextOption, Covered, Party, PodId, Problem, Row, RowResult,
    Severity, VolumeSize,
};
use selinux_relabel::kubelet::Volume;
use selinux_relabel::{Counts, Found, Group, Mismatch, Outcome, Report};
use serde_json::{Value, json};

use super::{escape, row, sentences};

pub fn pod(pod: &PodId) -> Value {
    json!({ "uid": pod.uid, "name": pod.name })
}

/// Also for the journal.
pub fn outcome_of(row: &Row) -> &'static str {
    match &row.result {
        RowResult::Walked(report) if row.would_change() && report.outcome() == Outcome::Wrong => {
            "would_change"
        }
        RowResult::Walked(report) => report.outcome().name(),
        RowResult::Usable(_) => Outcome::Usable.name(),
        RowResult::NotExamined(_) if row.item.subject.volume().is_none() => "not_examined",
        // Programs know what lies in a pod's directory by this value.
        RowResult::Left(_) | RowResult::NotExamined(_) => "skipped",
        RowResult::Problem(Problem::Conflict(_)) => "conflict",
        RowResult::Problem(problem) if problem.severity() <= Severity::Refused => "refused",
        RowResult::Problem(_) => "failed",
        RowResult::WalkedEarlier(_) => Outcome::AlreadyRight.name(),
        RowResult::NotReached | RowResult::Hung(_) => "unfinished",
    }
}

pub fn volume(row: &Row) -> Value {
    let (item, report) = (&row.item, row.report());
    let reason = match &row.result {
        RowResult::Walked(_) if !row.has_hung() => row::remedy(row),
        RowResult::Left(reason) => Some(sentences::reason(reason)),
        RowResult::Problem(problem) => Some(sentences::problem(problem)),
        RowResult::NotReached => None,
        _ => Some(row::result(row)),
    };
    let nested = report.iter().flat_map(|report| report.mounts().skip(1));
    let mut volume = json!({
        "pod": item.pod.as_ref().map(pod),
        "volume": item.subject.volume().map(Volume::name).map(escape::json),
        "kind": item.subject.kind().map(|kind| kind.to_string()),
        "sub_path": item.subject.volume().is_some_and(Volume::is_sub_path),
        "path": item.subject.path().map(escape::json),
        "label": report.map(Report::label).or(item.claim().map(|claim| &claim.label)).map(ToString::to_string),
        "outcome": outcome_of(row),
        "reason": reason,
        "note": row::note(row),
        "conflict": row.conflict().map(conflict),
        "counts": counts(row.counts()),
        "seconds": report.map(|report| report.elapsed().as_secs_f64()),
        "nested_mounts": nested.map(|(point, _)| escape::json(point)).collect::<Value>(),
        "mismatches": report.map_or(&[][..], Report::mismatches).iter().map(mismatch).collect::<Value>(),
        "failures": report.map_or(&[][..], Report::failures).iter().map(failure).collect::<Value>(),
        "lock_failure": report.and_then(Report::lock_failure),
    });
    if let Some(missed @ 1..) = report.map(Report::possibly_missed) {
        volume["possibly_missed"] = missed.into();
    }
    if let Some(judged) = &row.found {
        volume["found"] = found(judged);
    }
    if !row.locked_out.is_empty() {
        volume["locked_out"] = row.locked_out.iter().map(party).collect();
    }
    if let Some(level) = &row.taken_from {
        volume["taken_from"] = level.to_string().into();
    }
    if let Some(links) = report.and_then(Report::outside_links)
        && (links.files > 0 || links.is_incomplete)
    {
        let examples: Value = links.examples.iter().map(escape::json).collect();
        volume["outside_hard_links"] = json!({ "count": links.files, "examples": examples, "incomplete": links.is_incomplete });
    }
    if row.is_not_isolated() {
        volume["not_isolated"] = true.into();
    }
    if row.is_top_only {
        volume["top_only"] = true.into();
    }
    if let Some(VolumeSize { entries, is_its_own }) = row.size {
        volume["size"] = json!({ "entries": entries, "of_whole_filesystem": !is_its_own });
    }
    if !row.shared_by.is_empty() {
        volume["shared_at_levels"] = row.shared_by.iter().map(party).collect();
    }
    if let Some(option) = &row.dropped_context {
        volume["dropped_context"] = context_option(option);
    }
    volume
}

pub fn context_option(option: &ContextOption) -> Value {
    json!({ "driver": option.driver, "context": option.label.to_string() })
}

fn found(found: &Found) -> Value {
    let access: &str = found.access.into();
    let label = found.label.as_ref().map(ToString::to_string);
    json!({ "label": label, "access": access, "usable": found.is_enough, "assumed": found.is_assumed })
}

fn conflict(Conflict { rival, kind, .. }: &Conflict) -> Value {
    let mut conflict = party(rival);
    conflict["has_access"] = matches!(kind, ConflictKind::LocksOut | ConflictKind::HardLink).into();
    conflict["kind"] = <&str>::from(kind).into();
    conflict
}

pub fn covered(Covered { pod, by }: &Covered) -> Value {
    let mut covered = party(pod);
    covered["by"] = party(by);
    covered
}

pub fn party(party: &Party) -> Value {
    json!({
        "pod": party.pod.as_ref().map(pod),
        "container": party.container,
        "level": party.level.as_ref().map(ToString::to_string),
    })
}

pub fn counts(counts: Counts) -> Value {
    let Counts { changed, already_right, wrong, failed, vanished, excluded, .. } = counts;
    json!({
        "changed": changed, "already_right": already_right, "wrong": wrong,
        "failed": failed, "vanished": vanished, "excluded": excluded,
    })
}

fn mismatch(group: &Group<Mismatch>) -> Value {
    json!({ "kind": group.kind().name(), "count": group.count(), "examples": examples(group) })
}

pub fn failure(group: &Group<selinux_relabel::Failure>) -> Value {
    let failure = group.kind();
    json!({
        "operation": failure.operation().name(), "errno": failure.errno(), "cause": failure.cause().name(),
        "remedy": failure.remedy(), "count": group.count(), "examples": examples(group),
    })
}

fn examples<K: Copy>(group: &Group<K>) -> Value {
    let examples = group.examples().iter();
    examples
        .map(|e| json!({ "path": escape::json(e.path()), "label": e.found().map(ToString::to_string) }))
        .collect()
}
