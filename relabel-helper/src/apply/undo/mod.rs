//! `undo`: puts back the labels that a recorded run has changed.

mod runs;
mod text;

use std::time::Instant;

use selinux_relabel::internal::{Reader, Severity, Undone, undo};

use self::runs::RunStage;
pub use self::runs::{Attempt, RecordedRun};
pub use self::text::{command, way_back};
use super::progress::Terminal;
use super::{UndoArgs, write_to_journal};
use crate::format::{Fatal, exit_code, note, print_json};

pub fn run(args: &UndoArgs, verbose: bool) -> Result<Severity, Fatal> {
    if args.list {
        return text::list(&RecordedRun::list()?, args.output.json).map(|()| Severity::Fine);
    }
    let started = Instant::now();
    let options = args.walk.options(args.walk.timeout);
    let mut recorded = RecordedRun::find(args.run.as_deref())?;
    // A run that is undone already is undone again only if it is named, since its files may have
    // been given the same label on purpose since.
    let is_done = recorded.stage == RunStage::Undone && args.run.is_none();
    let records = if is_done { Vec::new() } else { recorded.records() };
    let mut reader = Reader::new(&args.node.places())?;
    reader.include_rootless_containers();
    reader.read_everything()?;

    // A failure to save the stage is only noted: a full disk must not prevent an undo.
    if !is_done {
        recorded.reach(RunStage::PartlyUndone).unwrap_or_else(note);
    }
    let observer = Terminal::new(args.output.quiet);
    let trees = undo(&records, &mut recorded.undone, &options, reader.snapshot(), observer);
    let severity = trees.iter().map(Undone::severity).max().unwrap_or_default();
    if !is_done {
        if severity == Severity::Fine {
            // What was left may be restored later, once the runs that came after are undone.
            recorded.undone.clear();
        }
        let is_whole = trees.iter().all(Undone::is_whole);
        let stage = if is_whole { RunStage::Undone } else { RunStage::PartlyUndone };
        recorded.reach(stage).unwrap_or_else(note);
    }

    write_to_journal(verbose, text::journal_lines(&recorded, &trees));
    if args.output.json {
        print_json(&text::to_json(&recorded, &trees, exit_code(severity), started.elapsed()))?;
    } else {
        text::trees(&recorded, &trees, args.output.quiet)?;
    }
    text::closing_notes(&recorded, &trees);
    Ok(severity)
}
