//! The results of `apply` and `check`, for programs. Fields may be added, but never change.

use std::time::Duration;

use selinux_relabel::kubelet::Volume;
use selinux_relabel::{Access, Counts, Found, Group, Mismatch, Mode, Outcome, Report};
use serde_json::{Value, json};

use super::{escape, row as words, undo};
use crate::model::{Clash, Conflict, Party, PodId, Problem, Severity};
use crate::plan::Action;
use crate::run::{Results, Row, Size, Verdict};
use crate::store::undo::RecordedRun;

pub fn document(
    results: &Results,
    recorded: Option<&RecordedRun>,
    exit_code: u8,
    selinux: Mode,
    elapsed: Duration,
) -> Value {
    let mut document = json!({
        "command": if results.action == Action::Check { "check" } else { "apply" },
        "exit_code": exit_code,
        "selinux": mode(selinux),
        "seconds": elapsed.as_secs_f64(),
        "counts": counts(results.total()),
        "volumes": results.rows.iter().map(volume).collect::<Value>(),
    });
    if results.is_dry_run() {
        document["dry_run"] = true.into();
    }
    if let Some(run) = recorded {
        document["undo"] = json!({ "run": run.id, "command": undo::command(run) });
    }
    document
}

pub(super) fn mode(mode: Mode) -> &'static str {
    match mode {
        Mode::Disabled => "disabled",
        Mode::Permissive => "permissive",
        Mode::Enforcing => "enforcing",
    }
}

pub(super) fn pod(pod: &PodId) -> Value {
    json!({ "uid": pod.uid, "name": pod.name })
}

/// Also for the journal.
pub(super) fn outcome_of(row: &Row) -> &'static str {
    match &row.verdict {
        Verdict::Walked(report) if row.would_change() && report.outcome() == Outcome::Wrong => {
            "would_change"
        }
        Verdict::Walked(report) => report.outcome().name(),
        Verdict::Usable(_) => Outcome::Usable.name(),
        Verdict::NotExamined(_) if row.item.subject.volume().is_none() => "not_examined",
        // Programs know what lies in a pod's directory by this value.
        Verdict::Left(_) | Verdict::NotExamined(_) => "skipped",
        Verdict::Problem(Problem::Conflict(_)) => "conflict",
        Verdict::Problem(problem) if problem.severity() <= Severity::Refused => "refused",
        Verdict::Problem(_) => "failed",
        Verdict::WalkedEarlier(_) => Outcome::AlreadyRight.name(),
        Verdict::NotReached | Verdict::Hung(_) => "unfinished",
    }
}

fn volume(row: &Row) -> Value {
    let (item, report) = (&row.item, row.report());
    let reason = match &row.verdict {
        Verdict::Walked(_) if !row.has_hung() => words::remedy(row),
        Verdict::Left(reason) => Some(reason.to_string()),
        Verdict::Problem(problem) => Some(problem.to_string()),
        Verdict::NotReached => None,
        _ => Some(words::result(row)),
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
        "note": words::note(row),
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
    if let Some(Size { entries, is_its_own }) = row.size {
        volume["size"] = json!({ "entries": entries, "of_whole_filesystem": !is_its_own });
    }
    if !row.shared_by.is_empty() {
        volume["shared_at_levels"] = row.shared_by.iter().map(party).collect();
    }
    volume
}

fn found(found: &Found) -> Value {
    let access = match found.access {
        Access::None => "none",
        Access::Read => "read",
        Access::Write => "write",
    };
    let label = found.label.as_ref().map(ToString::to_string);
    json!({ "label": label, "access": access, "usable": found.is_enough, "assumed": found.is_assumed })
}

fn conflict(Conflict { rival, clash, .. }: &Conflict) -> Value {
    let kind = match clash {
        Clash::LocksOut => "locks_out",
        Clash::HardLink => "hard_link",
        Clash::NotItsLevel => "not_its_level",
        Clash::SharedAsItIs => "shared_as_it_is",
        Clash::BothNeedIt => "both_need_it",
    };
    let mut conflict = party(rival);
    conflict["has_access"] = matches!(clash, Clash::LocksOut | Clash::HardLink).into();
    conflict["kind"] = kind.into();
    conflict
}

pub(super) fn party(party: &Party) -> Value {
    json!({
        "pod": party.pod.as_ref().map(pod),
        "container": party.container,
        "level": party.level.as_ref().map(ToString::to_string),
    })
}

fn counts(counts: Counts) -> Value {
    let Counts { changed, already_right, wrong, failed, vanished, excluded, .. } = counts;
    json!({
        "changed": changed, "already_right": already_right, "wrong": wrong,
        "failed": failed, "vanished": vanished, "excluded": excluded,
    })
}

fn mismatch(group: &Group<Mismatch>) -> Value {
    json!({ "kind": group.kind().name(), "count": group.count(), "examples": examples(group) })
}

pub(super) fn failure(group: &Group<selinux_relabel::Failure>) -> Value {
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
