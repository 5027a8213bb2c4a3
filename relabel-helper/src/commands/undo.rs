//! `undo`: puts back the labels that a recorded run has changed.

use std::time::Instant;

use super::{exit_code, stop_on_signals, tell_the_journal};
use crate::cli::UndoArgs;
use crate::model::{Problem, Severity};
use crate::node::Reader;
use crate::output::{self, Terminal, undo as tell};
use crate::run::{self, Undone};
use crate::store::undo::{RecordedRun, Stage};

pub fn run(args: &UndoArgs, verbose: bool) -> Result<Severity, Problem> {
    if args.list {
        return tell::list(&RecordedRun::list()?, args.json).map(|()| Severity::Fine);
    }
    let started = Instant::now();
    let options = args.walk.options(args.walk.timeout, stop_on_signals());
    let mut recorded = RecordedRun::find(args.run.as_deref())?;
    // If the files have that label again, another run has given it to them.
    let records = if recorded.stage == Stage::Undone { Vec::new() } else { recorded.records()? };
    let mut reader = Reader::new(&args.node.places())?;
    reader.include_rootless_containers();
    reader.read_everything()?;

    // A full disk must not keep a mistake from being undone.
    let mut reach = |stage| recorded.reach(stage).unwrap_or_else(output::note);
    if !records.is_empty() {
        reach(Stage::PartlyUndone);
    }
    let trees = run::undo(&records, &options, reader.snapshot(), Terminal::default());
    let severity = trees.iter().map(Undone::severity).max().unwrap_or_default();
    if severity == Severity::Fine && !records.is_empty() {
        reach(Stage::Undone);
    }

    tell_the_journal(verbose, tell::journal_lines(&recorded, &trees));
    if args.json {
        output::print_json(&tell::to_json(
            &recorded,
            &trees,
            exit_code(severity),
            started.elapsed(),
        ))?;
    } else {
        tell::print(&recorded, &trees)?;
    }
    tell::closing_notes(&recorded, &trees);
    Ok(severity)
}
