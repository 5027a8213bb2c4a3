//! The results of `apply` and `check`, for programs. Fields may be added, but never change.

use std::time::Duration;

use selinux_relabel::kubelet::Volume;
use selinux_relabel::{Cause, Counts, Group, Mismatch, Mode, Operation, Outcome, Report};
use serde_json::{Value, json};

use crate::escape;
use crate::exit::Exit;
use crate::node::PodId;
use crate::plan::conflict::Party;
use crate::runner::{self, Action, Row, Verdict};

pub fn document(rows: &[Row], action: Action, elapsed: Duration) -> Value {
    json!({
        "command": if action == Action::Check { "check" } else { "apply" },
        "exit_code": runner::exit(rows, action).code(),
        "selinux": mode(Mode::current()),
        "seconds": elapsed.as_secs_f64(),
        "counts": counts(runner::total(rows)),
        "volumes": rows.iter().map(volume).collect::<Value>(),
    })
}

pub fn mode(mode: Mode) -> &'static str {
    match mode {
        Mode::Disabled => "disabled",
        Mode::Permissive => "permissive",
        Mode::Enforcing => "enforcing",
    }
}

pub fn pod(pod: &PodId) -> Value {
    json!({ "uid": pod.uid, "name": pod.name })
}

fn volume(row: &Row) -> Value {
    let (item, report) = (&row.item, row.report());
    let (outcome, reason) = match &row.verdict {
        Verdict::Walked(report) => (outcome(report.outcome()), report.remedy()),
        Verdict::Skipped(reason) => ("skipped", Some(reason.clone())),
        Verdict::Conflict(conflict) => {
            ("conflict", Some(format!("{conflict}; {}", conflict.remedy())))
        }
        Verdict::Error(error) if error.exit == Exit::Refused => {
            ("refused", Some(error.to_string()))
        }
        Verdict::Error(error) => ("failed", Some(error.to_string())),
        Verdict::Unfinished(_) => ("unfinished", None),
    };
    let conflict = match &row.verdict {
        Verdict::Conflict(conflict) => Some(rival(&conflict.rival, conflict.rival_has_access)),
        _ => None,
    };
    let nested = report.iter().flat_map(|report| report.mounts().skip(1));
    json!({
        "pod": item.pod.as_ref().map(pod),
        "volume": item.subject.volume().map(Volume::name).map(escape::json),
        "kind": item.subject.kind().map(|kind| kind.to_string()),
        "sub_path": item.subject.volume().is_some_and(Volume::is_sub_path),
        "path": item.subject.path().map(escape::json),
        "label": report.map(Report::label).or(item.step.label()).map(ToString::to_string),
        "outcome": outcome,
        "reason": reason,
        "note": item.note,
        "conflict": conflict,
        "counts": counts(row.counts()),
        "seconds": report.map(|report| report.elapsed().as_secs_f64()),
        "nested_mounts": nested.map(|(point, _)| escape::json(point)).collect::<Value>(),
        "mismatches": report.map_or(&[][..], Report::mismatches).iter().map(mismatch).collect::<Value>(),
        "failures": report.map_or(&[][..], Report::failures).iter().map(failure).collect::<Value>(),
        "lock_failure": report.and_then(Report::lock_failure),
    })
}

fn rival(party: &Party, has_access: bool) -> Value {
    json!({
        "pod": party.pod.as_ref().map(pod),
        "container": party.container,
        "level": party.level.as_ref().map(ToString::to_string),
        "has_access": has_access,
    })
}

fn counts(counts: Counts) -> Value {
    let Counts { changed, already_right, wrong, failed, vanished, excluded, .. } = counts;
    json!({
        "changed": changed, "already_right": already_right, "wrong": wrong,
        "failed": failed, "vanished": vanished, "excluded": excluded,
    })
}

fn outcome(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Labelled => "labelled",
        Outcome::AlreadyRight => "already_right",
        Outcome::FixedByMount => "fixed_by_mount",
        Outcome::Wrong => "wrong",
        Outcome::WrongMountContext => "wrong_mount_context",
        Outcome::ReadOnly => "read_only",
        Outcome::Unsupported => "unsupported",
        Outcome::TimedOut => "timed_out",
        Outcome::Cancelled => "cancelled",
        _ => "failed",
    }
}

fn mismatch(group: &Group<Mismatch>) -> Value {
    let kind = match group.kind() {
        Mismatch::OtherLevel => "other_level",
        Mismatch::NoCategories => "no_categories",
        _ => "wrong_type",
    };
    json!({ "kind": kind, "count": group.count(), "examples": examples(group) })
}

fn failure(group: &Group<selinux_relabel::Failure>) -> Value {
    let failure = group.kind();
    let operation = match failure.operation() {
        Operation::Open => "open",
        Operation::List => "list",
        Operation::Read => "read",
        _ => "write",
    };
    let cause = match failure.cause() {
        Cause::Immutable => "immutable",
        Cause::NotPermitted => "not_permitted",
        Cause::Denied => "denied",
        Cause::ReadOnly => "read_only",
        Cause::NoSpace => "no_space",
        Cause::InvalidLabel => "invalid_label",
        Cause::Unsupported => "unsupported",
        Cause::TooManyOpenFiles => "too_many_open_files",
        _ => "other",
    };
    json!({
        "operation": operation, "errno": failure.errno(), "cause": cause,
        "remedy": failure.remedy(), "count": group.count(), "examples": examples(group),
    })
}

fn examples<K: Copy>(group: &Group<K>) -> Value {
    let examples = group.examples().iter();
    examples
        .map(|e| json!({ "path": escape::json(e.path()), "label": e.found().map(ToString::to_string) }))
        .collect()
}
