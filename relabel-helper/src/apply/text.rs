//! The results of `apply` and `check`, for people.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use selinux_relabel::internal::{Action, Conflict, Results, Row, RowResult, Severity};
use selinux_relabel::{Label, Mode, Report};

use super::undo::{self, RecordedRun};
use crate::format::log::LogEntry;
use crate::format::row::{self, LONGEST_PATH, title};
use crate::format::{
    self, BAD, DOUBTFUL, Fatal, GOOD, STRONG, counted, escape, note, print, sentences, styled, tell,
};

/// Results go to stdout, and the reasons for anything that was refused or failed to stderr.
///
/// With `is_brief`, one line stands for the rows that were right and have nothing else to say.
pub fn results(results: &Results, is_brief: bool, elapsed: Duration) -> Result<(), Fatal> {
    let examples = if row::pod_count(&results.rows) > 1 { 1 } else { usize::MAX };
    let is_unremarkable = |row: &&Row| {
        let is_ranked = row.size.is_some() && row.item.subject.can_be_shared();
        is_brief && row.was_right() && !is_ranked && row::observations(row, 0).is_empty()
    };
    let (folded, rows): (Vec<_>, Vec<_>) = results.rows.iter().partition(is_unremarkable);
    let mut lines = table(&rows, results.action, examples);
    if !folded.is_empty() {
        let volumes = counted(folded.len() as u64, "volume");
        lines.push(styled(GOOD, format!("{volumes} already right; --verbose lists them")));
    }
    lines.push(row::summary(results, elapsed));
    print(&lines)?;
    tell_problems(&rows);
    Ok(())
}

/// For `--quiet`. A run that went well is told too if it had a side effect or left something out.
pub fn only_what_is_wrong(results: &Results) {
    let is_wrong = |row: &&Row| {
        row.severity(results.action) != Severity::Fine || !row::observations(row, 0).is_empty()
    };
    let rows: Vec<_> = results.rows.iter().filter(is_wrong).collect();
    table(&rows, results.action, 1).into_iter().for_each(tell);
    tell_problems(&rows);
}

fn table(rows: &[&Row], action: Action, examples: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut heads = heads(rows).into_iter();
    if heads.len() > rows.len() {
        lines.extend(heads.next().map(|head| styled(STRONG, head + "RESULT")));
    }
    for (row, head) in rows.iter().zip(heads) {
        let style = match (&row.result, row.severity(action)) {
            (RowResult::NotExamined(_), _) if row.found.as_ref().is_some_and(|f| !f.is_enough) => {
                DOUBTFUL
            }
            (RowResult::Left(_) | RowResult::NotExamined(_), _) => anstyle::Style::new(),
            (_, Severity::Fine) => GOOD,
            (_, Severity::FoundWrong | Severity::Stopped) => DOUBTFUL,
            _ => BAD,
        };
        lines.push(head + &styled(style, row::result(row)));
        lines.extend(row::observations(row, examples).iter().map(|line| format!("  {line}")));
    }
    lines
}

fn tell_problems(rows: &[&Row]) {
    for row in rows.iter().filter(|row| row.conflict().is_none()) {
        for problem in row::problems(row) {
            format::error(format_args!("{}: {problem}", row::name(row)));
        }
    }
    for conflict in conflicts(rows) {
        tell(format_args!("{} {conflict}", styled(BAD, "conflict:")));
    }
}

/// What comes before each result. Pods get a table, and so one more head for its first line.
fn heads(rows: &[&Row]) -> Vec<String> {
    if rows.iter().all(|row| row.item.pod.is_none()) {
        let size = |row: &Row| row.size.map(|size| format!(" ({} entries)", row::size(size)));
        let head =
            |row: &Row| format!("{}{}: ", title(&row.item.subject), size(row).unwrap_or_default());
        return rows.iter().copied().map(head).collect();
    }
    let or_dash = |value: Option<String>| value.unwrap_or_else(|| "-".into());
    let mut table = vec![["POD", "VOLUME", "KIND", "LEVEL", "ENTRIES"].map(String::from)];
    table.extend(rows.iter().map(|Row { item, size, .. }| {
        [
            or_dash(item.pod.as_ref().map(ToString::to_string)),
            title(&item.subject),
            or_dash(item.subject.kind().map(|kind| kind.to_string())),
            or_dash(item.claim().map(|claim| claim.label.level().to_string())),
            or_dash(size.map(row::size)),
        ]
    }));
    let width = |column: usize| table.iter().map(|cells| cells[column].chars().count()).max();
    let columns = if rows.iter().any(|row| row.size.is_some()) { 5 } else { 4 };
    let widths: Vec<_> = (0..columns).map(|at| width(at).unwrap_or(0).min(LONGEST_PATH)).collect();
    let pad = |(cell, &width): (&String, &usize)| format!("{cell:width$}  ");
    table.iter().map(|cells| cells.iter().zip(&widths).map(pad).collect::<String>()).collect()
}

/// One line for each pair of rivals, however many volumes they share.
fn conflicts(rows: &[&Row]) -> Vec<String> {
    let mut by_parties = BTreeMap::new();
    for row in rows {
        if let Some(conflict) = row.conflict() {
            let (_, volumes) = by_parties
                .entry((conflict.parties(), conflict.kind))
                .or_insert((conflict, BTreeSet::new()));
            let volume = row.item.subject.volume().map(|volume| escape::text(volume.name()));
            volumes.insert(volume.unwrap_or_else(|| title(&row.item.subject)));
        }
    }
    let line = |(conflict, volumes): (&Conflict, BTreeSet<String>)| {
        format!("{}: {}", Vec::from_iter(volumes).join(", "), sentences::conflict(conflict))
    };
    by_parties.into_values().map(line).collect()
}

pub fn closing_notes(results: &Results, mode: Mode) {
    if mode == Mode::Disabled && results.total().total() > 0 {
        note("SELinux is not active on this kernel; labels are stored but not enforced");
    }
    if results.rows.iter().any(|row| row.size.is_some_and(|size| !size.is_its_own)) {
        note("\"at most\" is the count of the whole filesystem, of which the volume is a part");
    }
    if results.is_dry_run() {
        let is_recorded = results.rows.iter().filter_map(Row::report).any(Report::is_recorded);
        let record =
            if is_recorded { "; the real one records the old labels for undo" } else { "" };
        note(format!("this was a dry run, and changed nothing{record}"));
    }
}

pub fn how_to_continue(results: &Results) {
    if results.severity() != Severity::Stopped {
        return;
    }
    note(if results.stopped().all(Row::has_hung) {
        "stopped, since storage did not answer; run the command again once it does"
    } else if results.interruption().is_some_and(|it| it.can_continue) {
        "stopped early; run the same command again and it continues"
    } else {
        "stopped early; another run starts from the beginning, so give it more time"
    });
}

/// A note for a level that was typed with no comma, such as `s0:c200.c549`. Engines hand out pairs,
/// so a run of categories is most likely a slip of the finger, unless it has them all.
pub fn dot_for_a_comma(label: &Label) -> Option<String> {
    let (level, spelled) = (label.level(), label.level().to_string());
    let is_one_run = spelled.contains('.') && !spelled.contains('-');
    (is_one_run && spelled != "s0:c0.c1023").then(|| {
        let (count, pair) = (level.categories().count(), spelled.replace('.', ","));
        format!(
            "{spelled} is a range of {count} categories, and a container needs all of them to use \
             the files; for the two at its ends, write {pair}"
        )
    })
}

/// What an `apply` by hand tells the journal.
pub fn journal_lines(results: &Results, recorded: Option<&RecordedRun>) -> Vec<LogEntry> {
    let prefix = if results.action == Action::Force { "apply --force: " } else { "apply: " };
    let way_back = recorded.map(|run| LogEntry {
        pod: None,
        volume: None,
        outcome: "recorded",
        is_warning: false,
        text: format!("{prefix}{}", undo::way_back(run)),
    });
    results.rows.iter().map(|row| LogEntry::of_row(prefix, row)).chain(way_back).collect()
}
