//! `undo`: puts back the labels that a recorded run has changed.

use std::time::Instant;

use super::time_limit::stop_on_signals;
use super::{exit_code, tell_the_journal};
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
    // A run that is undone already is undone again only if it is named, since its files may have
    // been given the same label on purpose since.
    let is_done = recorded.stage == Stage::Undone && args.run.is_none();
    let records = if is_done { Vec::new() } else { recorded.records() };
    let mut reader = Reader::new(&args.node.places())?;
    reader.include_rootless_containers();
    reader.read_everything()?;

    // A failure to save the stage is only noted: a full disk must not prevent an undo.
    if !is_done {
        recorded.reach(Stage::PartlyUndone).unwrap_or_else(output::note);
    }
    let observer = Terminal::default();
    let trees = run::undo(&records, &mut recorded.undone, &options, reader.snapshot(), observer);
    let severity = trees.iter().map(Undone::severity).max().unwrap_or_default();
    if !is_done {
        if severity == Severity::Fine {
            // What was left may be restored later, once the runs that came after are undone.
            recorded.undone.clear();
        }
        let is_whole = trees.iter().all(Undone::is_whole);
        let stage = if is_whole { Stage::Undone } else { Stage::PartlyUndone };
        recorded.reach(stage).unwrap_or_else(output::note);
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
