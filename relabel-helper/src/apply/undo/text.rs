//! What `undo` says, and how a recorded run points to it.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use selinux_relabel::internal::{Severity, Undone};
use selinux_relabel::{Counts, Label, Outcome, Record, Report};
use serde_json::{Value, json};

use super::RecordedRun;
use super::runs::RunStage;
use crate::format::log::LogEntry;
use crate::format::{
    self, BAD, DOUBTFUL, Fatal, GOOD, STRONG, counted, escape, json, note, number, print,
    print_json, row, sentences, short, styled, time,
};

pub fn command(run: &RecordedRun) -> String {
    format!("relabel-helper undo {}", escape::shell(&run.id))
}

/// The last line of a recorded `apply`.
pub fn way_back(run: &RecordedRun) -> String {
    format!("to put the old labels back: {}", command(run))
}

pub fn list(runs: &[RecordedRun], as_json: bool) -> Result<(), Fatal> {
    if as_json {
        let runs: Value = runs.iter().map(listed_as_json).collect();
        return print_json(&json!({ "runs": runs, "exit_code": 0 }));
    }
    if runs.is_empty() {
        return print(&["no run is recorded".into()]);
    }
    print(&runs.iter().flat_map(listed).collect::<Vec<_>>())
}

fn listed(run: &RecordedRun) -> Vec<String> {
    let stage = match run.stage {
        RunStage::Unfinished => "unfinished",
        RunStage::Finished => "finished",
        RunStage::PartlyUndone => "partly undone",
        RunStage::Undone => "undone",
    };
    let command = escape::stored(run.command.as_deref().unwrap_or_default());
    let head = format!("{}  {stage}  {command}", styled(STRONG, escape::text(&run.id)));
    let tree = |record: &Record| {
        let (path, entries) = (escape::text(record.top()), number(record.entries()));
        let old = record.old_label().as_ref().map_or("no label".into(), short);
        format!("  {path}: {entries} changed to {}; its top had {old}", short(record.label()))
    };
    let broken = |problem| format!("  {}", styled(BAD, problem));
    let records = run.records();
    let trees = records.iter().rev().map(|record| record.as_ref().map_or_else(broken, tree));
    [head.trim_end().into()].into_iter().chain(trees).collect()
}

fn listed_as_json(run: &RecordedRun) -> Value {
    let tree = |record: &Record| {
        json!({
            "path": escape::json(record.top()),
            "label": record.label().to_string(),
            "old_label": record.old_label().map(|label| label.to_string()),
            "entries": record.entries(),
        })
    };
    let records = run.records();
    json!({
        "run": run.id,
        "state": run.stage,
        "time": Timestamp::try_from(run.time).ok().map(|time| format!("{time:.0}")),
        "command": run.command,
        "trees": records.iter().flatten().rev().map(tree).collect::<Value>(),
        "error": records.iter().find_map(|record| Some(record.as_ref().err()?.to_string())),
    })
}

pub fn trees(run: &RecordedRun, trees: &[Undone], is_quiet: bool) -> Result<(), Fatal> {
    let id = escape::text(&run.id);
    let mut lines = Vec::new();
    for tree in trees {
        let style = match tree.severity() {
            Severity::Fine => GOOD,
            Severity::Stopped => DOUBTFUL,
            _ => BAD,
        };
        lines.push(format!("{}: {}", name(tree), styled(style, result(tree))));
        lines.extend(row::locked_out(&tree.locked_out, "locks").map(|line| format!("  {line}")));
    }
    lines.push(match run.stage {
        RunStage::Undone if trees.is_empty() => format!(
            "the latest run is undone already; `{}` goes through it again, and \
             `relabel-helper undo --list` shows the others",
            command(run)
        ),
        RunStage::Undone => format!("run {id} is undone"),
        _ => format!("run {id} is not wholly undone"),
    });
    if !is_quiet {
        print(&lines)?;
    } else if run.stage != RunStage::Undone || trees.iter().any(|it| !it.locked_out.is_empty()) {
        lines.into_iter().for_each(format::tell);
    }
    trees.iter().flat_map(problems).for_each(format::error);
    Ok(())
}

pub fn closing_notes(run: &RecordedRun, trees: &[Undone]) {
    for tree in trees {
        let old = tree.old_label.as_ref();
        if old.is_some_and(Label::is_unfinished) {
            note(format!(
                "{} was half relabelled when its record was made, and is so again until `apply` \
                 has labelled it",
                name(tree)
            ));
        } else if tree.still_labelled > 0 {
            let remedy = if old.is_some_and(Label::is_container_file) {
                "the hook will not notice them, so run `apply --pod` for the pod that is to have it"
            } else {
                "`restorecon -RFx` gives a tree the policy's default labels"
            };
            note(format!(
                "in {}, {} still with the run's label, because they are new, were renamed or had \
                 it before the run; {remedy}",
                name(tree),
                counted(tree.still_labelled, "file")
            ));
        }
    }
    if trees.iter().any(|tree| tree.severity() == Severity::Stopped) {
        note(format!("stopped early; run `{}` again and it continues", command(run)));
    }
}

pub fn journal_lines(run: &RecordedRun, trees: &[Undone]) -> Vec<LogEntry> {
    let line = |tree: &Undone| {
        let path = name(tree);
        let details = problems(tree).into_iter().chain(row::locked_out(&tree.locked_out, "locks"));
        let text = format!("undo {}: {path}: {}", escape::text(&run.id), result(tree));
        LogEntry {
            pod: None,
            text: details.fold(text, |text, detail| format!("{text}; {detail}")),
            volume: Some(path),
            outcome: outcome(tree),
            is_warning: tree.severity() != Severity::Fine,
        }
    };
    trees.iter().map(line).collect()
}

pub fn to_json(run: &RecordedRun, trees: &[Undone], exit_code: u8, elapsed: Duration) -> Value {
    let tree = |tree: &Undone| {
        let report = tree.result.as_ref().ok();
        let counts = report.map(Report::counts).unwrap_or_default();
        json!({
            "path": tree.path.as_ref().map(escape::json),
            "outcome": outcome(tree),
            "reason": tree.result.as_ref().err().map(sentences::error),
            "nested_mounts": report.into_iter().flat_map(covered).map(escape::json).collect::<Value>(),
            "counts": {
                "restored": counts.changed, "already_restored": counts.already_right,
                "relabelled_since": counts.wrong, "gone": counts.vanished, "failed": counts.failed,
                "still_labelled": tree.still_labelled,
            },
            "locked_out": tree.locked_out.iter().map(json::party).collect::<Value>(),
            "failures": report.map_or(&[][..], Report::failures).iter().map(json::failure).collect::<Value>(),
        })
    };
    json!({
        "command": "undo",
        "exit_code": exit_code,
        "run": run.id,
        "state": run.stage,
        "seconds": elapsed.as_secs_f64(),
        "trees": trees.iter().map(tree).collect::<Value>(),
    })
}

fn name(tree: &Undone) -> String {
    tree.path.as_ref().map_or("a record".into(), escape::text)
}

fn covered(report: &Report) -> impl Iterator<Item = &Path> {
    report.mounts().skip(1).map(|(point, _)| point)
}

fn outcome(tree: &Undone) -> &'static str {
    match tree.result.as_ref().map(Report::outcome) {
        Ok(outcome) if outcome.is_success() => "restored",
        Ok(stopped @ (Outcome::TimedOut | Outcome::Cancelled)) => stopped.name(),
        Ok(_) | Err(_) => Outcome::Failed.name(),
    }
}

fn result(tree: &Undone) -> String {
    let Ok(report) = &tree.result else { return "failed".into() };
    let Counts { changed, already_right, wrong, vanished, failed, .. } = report.counts();
    let others = [
        (already_right, "with their old label already"),
        (wrong, "left, as they were relabelled since"),
        (vanished, "gone, renamed or replaced"),
        (failed, "failed"),
    ];
    let parts = [(changed, "restored")].into_iter().chain(others.into_iter().filter(|p| p.0 > 0));
    let parts: Vec<_> = parts.map(|(count, what)| format!("{} {what}", number(count))).collect();
    let so_far = format!("{} in {}", parts.join(", "), time(report.elapsed()));
    match report.interruption() {
        Some(_) => format!("{} after {so_far}", report.outcome()),
        None => so_far,
    }
}

fn problems(tree: &Undone) -> Vec<String> {
    match &tree.result {
        Ok(report) => {
            let mount = |point| {
                format!("a mount now covers {}; unmount it, and undo again", escape::text(point))
            };
            let failures = report.failures().iter().map(ToString::to_string);
            failures.chain(covered(report).map(mount)).collect()
        }
        Err(error) => vec![sentences::error(error)],
    }
}
