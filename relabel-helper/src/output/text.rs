//! The results of `apply`, `check` and the hook, for people.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use selinux_relabel::{Counts, Example, Group, Outcome, Report};

use super::{BAD, DOUBTFUL, GOOD, STRONG, counted, number, styled};
use crate::escape;
use crate::exit::{Exit, Fatal};
use crate::plan::conflict::Conflict;
use crate::runner::{self, Action, Row, Verdict};

/// A pod can make a path of any length. `--json` has all of it.
const LONGEST_PATH: usize = 160;
const MOST_MOUNTS: usize = 20;

/// Results go to stdout, and the reasons for anything that was refused or failed to stderr.
pub fn print(rows: &[Row], action: Action, elapsed: Duration) -> Result<(), Fatal> {
    let examples = if pod_count(rows) > 1 { 1 } else { usize::MAX };
    let mut lines = Vec::new();
    let mut heads = heads(rows).into_iter();
    if heads.len() > rows.len() {
        lines.extend(heads.next().map(|head| styled(STRONG, head + "RESULT")));
    }
    for (row, head) in rows.iter().zip(heads) {
        let style = match (&row.verdict, row.exit(action)) {
            (Verdict::Skipped(_), _) => anstyle::Style::new(),
            (_, Exit::Done) => GOOD,
            (_, Exit::FoundWrong | Exit::Stopped) => DOUBTFUL,
            _ => BAD,
        };
        lines.push(head + &styled(style, result(row)));
        lines.extend(observations(row, examples).iter().map(|line| format!("  {line}")));
    }
    lines.push(summary(rows, elapsed));
    super::print(&lines)?;

    for row in rows.iter().filter(|row| !matches!(row.verdict, Verdict::Conflict(_))) {
        for problem in problems(row) {
            super::tell(format_args!("{} {}: {problem}", styled(BAD, "error:"), name(row)));
        }
    }
    for conflict in conflicts(rows) {
        super::tell(format_args!("{} {conflict}", styled(BAD, "conflict:")));
    }
    Ok(())
}

fn pod_count(rows: &[Row]) -> usize {
    rows.iter().filter_map(|row| row.item.pod.as_ref()).collect::<BTreeSet<_>>().len()
}

pub fn summary(rows: &[Row], elapsed: Duration) -> String {
    let pods = pod_count(rows);
    let scope = if pods > 1 { format!("{pods} pods, ") } else { String::new() };
    format!("total: {scope}{} in {}", counts(runner::total(rows)), time(elapsed))
}

/// What comes before each result. Pods get a table, and so one more head for its first line.
fn heads(rows: &[Row]) -> Vec<String> {
    if rows.iter().all(|row| row.item.pod.is_none()) {
        return rows.iter().map(|row| format!("{}: ", row.item.subject.title())).collect();
    }
    let or_dash = |value: Option<String>| value.unwrap_or_else(|| "-".into());
    let mut table = vec![["POD", "VOLUME", "KIND", "LEVEL"].map(String::from)];
    table.extend(rows.iter().map(|Row { item, .. }| {
        [
            or_dash(item.pod.as_ref().map(ToString::to_string)),
            item.subject.title(),
            or_dash(item.subject.kind().map(|kind| kind.to_string())),
            or_dash(item.step.label().map(|label| label.level().to_string())),
        ]
    }));
    let width = |column: usize| table.iter().map(|cells| cells[column].chars().count()).max();
    let widths = [0, 1, 2, 3].map(|column| width(column).unwrap_or(0).min(LONGEST_PATH));
    let pad = |(cell, width): (&String, usize)| format!("{cell:width$}  ");
    table
        .iter()
        .map(|cells| cells.iter().zip(widths).map(pad).collect::<Vec<_>>().concat())
        .collect()
}

/// The pod and the volume.
pub fn name(row: &Row) -> String {
    match (&row.item.pod, row.item.subject.path()) {
        (Some(pod), Some(_)) => format!("{pod} {}", row.item.subject.title()),
        (Some(pod), None) => pod.to_string(),
        (None, Some(_)) => row.item.subject.title(),
        (None, None) => "container".into(),
    }
}

pub fn result(row: &Row) -> String {
    match &row.verdict {
        Verdict::Skipped(reason) => format!("left alone: {reason}"),
        Verdict::Conflict(conflict) => format!("conflict with {}", conflict.rival),
        Verdict::Error(error) if error.exit == Exit::Refused => "refused".into(),
        Verdict::Error(_) => "failed".into(),
        Verdict::Unfinished(so_far) if so_far.total() == 0 => "not reached".into(),
        Verdict::Unfinished(so_far) => format!("stuck after {}", counts(*so_far)),
        Verdict::Walked(report) => match report.outcome() {
            Outcome::Labelled | Outcome::AlreadyRight | Outcome::Wrong | Outcome::Failed => {
                counts(report.counts())
            }
            outcome @ (Outcome::TimedOut | Outcome::Cancelled) => {
                format!("{outcome} after {}", counts(report.counts()))
            }
            outcome => outcome.to_string(),
        },
    }
}

/// What else is worth knowing about a row, other than [`problems`].
pub fn observations(row: &Row, most_examples: usize) -> Vec<String> {
    let mut lines: Vec<_> = row.item.note.map(String::from).into_iter().collect();
    let Some(report) = row.report() else { return lines };
    for group in report.mismatches() {
        lines.push(describe(group, report, most_examples));
    }
    let nested = report.mounts().skip(1).map(|(point, _)| relative(point, report));
    lines.extend(
        nested.take(MOST_MOUNTS).map(|point| format!("another mount, not entered: {point}")),
    );
    if let Some(more @ 1..) = report.mounts().count().checked_sub(MOST_MOUNTS + 1) {
        lines.push(format!("and {} not entered", counted(more as u64, "more mount")));
    }
    lines.extend(report.lock_failure().map(|reason| format!("ran without the lock: {reason}")));
    lines
}

/// Why a row was refused or failed, with the remedy.
pub fn problems(row: &Row) -> Vec<String> {
    match &row.verdict {
        Verdict::Skipped(_) | Verdict::Unfinished(_) => Vec::new(),
        Verdict::Conflict(conflict) => vec![format!("{conflict}; {}", conflict.remedy())],
        Verdict::Error(error) => vec![error.to_string()],
        Verdict::Walked(report) => match report.remedy() {
            Some(remedy) => vec![format!("{}: {remedy}", report.outcome())],
            None => {
                report.failures().iter().map(|group| describe(group, report, usize::MAX)).collect()
            }
        },
    }
}

/// One line for each pair of rivals, however many volumes they share.
fn conflicts(rows: &[Row]) -> Vec<String> {
    let mut by_parties = BTreeMap::new();
    for row in rows {
        if let Verdict::Conflict(conflict) = &row.verdict {
            let (_, volumes) =
                by_parties.entry(conflict.parties()).or_insert((&**conflict, BTreeSet::new()));
            let volume = row.item.subject.volume().map(|volume| escape::text(volume.name()));
            volumes.insert(volume.unwrap_or_else(|| row.item.subject.title()));
        }
    }
    let line = |(conflict, volumes): (&Conflict, BTreeSet<String>)| {
        format!("{}: {conflict}; {}", Vec::from_iter(volumes).join(", "), conflict.remedy())
    };
    by_parties.into_values().map(line).collect()
}

fn describe<K: Copy + Display>(group: &Group<K>, report: &Report, most_examples: usize) -> String {
    let example = |example: &Example| match example.found() {
        Some(found) => format!(
            "{} ({}:{})",
            relative(example.path(), report),
            found.type_name(),
            found.level()
        ),
        None => relative(example.path(), report),
    };
    let examples: Vec<_> = group.examples().iter().take(most_examples).map(example).collect();
    let more = if group.count() > examples.len() as u64 { ", ..." } else { "" };
    format!("{} {}: {}{more}", number(group.count()), group.kind(), examples.join(", "))
}

fn relative(path: &Path, report: &Report) -> String {
    let top = report.mounts().next().map(|(top, _)| top);
    let text = escape::text(top.and_then(|top| path.strip_prefix(top).ok()).unwrap_or(path));
    match text.chars().count() {
        0 => "the top".into(),
        length if length > LONGEST_PATH => {
            format!("...{}", text.chars().skip(length - LONGEST_PATH).collect::<String>())
        }
        _ => text,
    }
}

fn counts(counts: Counts) -> String {
    let parts = [
        (counts.changed, "changed"),
        (counts.wrong, "wrong"),
        (counts.already_right, "already right"),
        (counts.failed, "failed"),
        (counts.vanished, "vanished"),
        (counts.excluded, "excluded"),
    ];
    let parts = parts.iter().filter(|(count, _)| *count > 0);
    let parts: Vec<_> = parts.map(|(count, what)| format!("{} {what}", number(*count))).collect();
    if parts.is_empty() { "0 changed".into() } else { parts.join(", ") }
}

pub fn time(elapsed: Duration) -> String {
    match elapsed.as_secs_f64() {
        seconds if seconds < 1.0 => format!("{:.1} ms", seconds * 1000.0),
        seconds => format!("{seconds:.1} s"),
    }
}
