//! `apply` and `check`, which differ only in whether they write.

mod args;
mod isolation;
mod journal;
mod progress;
mod text;
pub mod undo;

use std::env;
use std::sync::Arc;
use std::time::{Duration, Instant};

use selinux_relabel::internal::{
    Action, NamedPath, Options, Reader, Request, Results, Run, Severity, Target,
};
use selinux_relabel::{Host, Label, Level, Mode};
use serde_json::{Value, json};

pub use self::args::{Manner, Targets, UndoArgs};
use self::isolation::Isolation;
use self::progress::Terminal;
use self::undo::{Attempt, RecordedRun};
use crate::flags::{OutputArgs, check_host_volumes};
use crate::format::{Fatal, escape, exit_code, json, note, print, print_json, sentences};
use crate::process::time_limit;
use crate::state::remember;

pub fn apply(targets: &Targets, manner: Manner, verbose: bool) -> Result<Severity, Fatal> {
    let started = Instant::now();
    let action = if manner.force { Action::Force } else { Action::Apply };
    let label = given_label(targets)?;
    let paths: Vec<_> = targets.paths.iter().map(|path| std::path::absolute(path).ok()).collect();
    let request = (paths, &targets.pod, &label, &targets.exclude, manner.force);
    let attempt = Arc::new(Attempt::new(
        format!("relabel-helper {}", escape::words(env::args_os().skip(1))),
        request,
    ));
    let options = Options {
        is_dry_run: manner.dry_run,
        record_in: (!manner.no_undo).then(|| attempt.directory()),
        listener: Some(Arc::clone(&attempt) as _),
        ..options(targets)
    };
    let (results, isolation) = carry_out(targets, label, action, options)?;
    if manner.dry_run {
        return show(targets, &results, None, &isolation, verbose, started);
    }
    let recorded = attempt.end(results.severity(), results.is_recorded).map(|(run, saved)| {
        saved.unwrap_or_else(note);
        run
    });
    journal::write(verbose, text::journal_lines(&results, recorded.as_ref()));
    show(targets, &results, recorded.as_ref(), &isolation, verbose, started)
}

pub fn check(targets: &Targets, is_quick: bool, verbose: bool) -> Result<Severity, Fatal> {
    let started = Instant::now();
    let options = Options { is_quick, ..options(targets) };
    let (results, isolation) = carry_out(targets, given_label(targets)?, Action::Check, options)?;
    show(targets, &results, None, &isolation, verbose, started)
}

fn options(targets: &Targets) -> Options {
    let options = targets.walk.options(targets.walk.timeout);
    Options { excludes: targets.exclude.clone(), ..options }
}

/// The [`Isolation`] is empty unless this is a check.
fn carry_out(
    targets: &Targets,
    label: Option<Label>,
    action: Action,
    options: Options,
) -> Result<(Results, Isolation), Fatal> {
    // A bad label or pattern ends the command here, before anything is written.
    let any_label = || Host::detect().file_label(&Level::shared());
    let label_as_spelled =
        options.relabel(&label.clone().unwrap_or_else(any_label))?.label().clone();
    let label = label.map(|_| label_as_spelled);
    let has_no_comma = targets.level.iter().chain(&targets.context).all(|it| !it.contains(','));
    if has_no_comma && let Some(doubt) = label.as_ref().and_then(text::dot_for_a_comma) {
        note(doubt);
    }

    // Recorded problems are cleared only by a real run with no `--exclude`, since an excluded entry
    // may be just where the problem lies.
    let can_solve = targets.exclude.is_empty() && !options.is_dry_run;
    let (target, reader) = read(targets, label)?;
    // `--all-pods` has a row for each of these.
    let passed_over = reader.snapshot().unreadable.clone();
    // The reader has to copy a snapshot that is held, to refresh it. So only a check holds one.
    let node = (action == Action::Check).then(|| Arc::clone(reader.snapshot()));
    let run = Run::new(Request::new(target, action), reader, options)?;
    if !targets.pod.is_empty() {
        passed_over.iter().for_each(note);
    }
    let results = run.finish(&Terminal::new(targets.output.quiet));
    if can_solve {
        remember::forget_the_solved(&results);
    }
    let isolation = node.map(|node| Isolation::of(&results, &node)).unwrap_or_default();
    Ok((results, isolation))
}

fn show(
    targets: &Targets,
    results: &Results,
    recorded: Option<&RecordedRun>,
    isolation: &Isolation,
    verbose: bool,
    started: Instant,
) -> Result<Severity, Fatal> {
    time_limit::lift();
    let (severity, mode) = (results.severity(), Mode::current());
    let OutputArgs { json, quiet } = targets.output;
    if json {
        let (code, elapsed) = (exit_code(severity), started.elapsed());
        print_json(&document(results, recorded, isolation, code, mode, elapsed))?;
    } else if quiet {
        text::only_what_is_wrong(results);
    } else {
        text::results(results, targets.all_pods && !verbose, started.elapsed())?;
        print(&isolation.unconfined_lines())?;
    }
    if !quiet {
        text::closing_notes(results, mode);
        isolation.covered.iter().map(sentences::covered).for_each(note);
    }
    text::how_to_continue(results);
    if let (Some(run), false) = (recorded, json || quiet) {
        print(&[undo::way_back(run)])?;
    }
    Ok(severity)
}

/// The label that the flags give. `None` if each pod is to get its own.
fn given_label(targets: &Targets) -> Result<Option<Label>, Fatal> {
    let level = match (&targets.context, &targets.level) {
        (Some(context), _) => return Ok(Some(context.parse()?)),
        (None, Some(level)) => level.parse()?,
        (None, None) if targets.shared => Level::shared(),
        (None, None) => return Ok(None),
    };
    let label = Host::detect().file_label(&level);
    Ok(Some(match &targets.type_name {
        Some(type_name) => label.with_type(type_name)?,
        None => label,
    }))
}

fn read(targets: &Targets, label: Option<Label>) -> Result<(Target, Reader), Fatal> {
    let mut reader = Reader::new(&targets.node.places())?;
    check_host_volumes(&reader)?;
    let Some(label) = label else {
        reader.read_everything()?;
        let target =
            if targets.all_pods { Target::AllPods } else { Target::Pods(targets.pod.clone()) };
        return Ok((target, reader));
    };
    let resolve =
        |path: &_| NamedPath::resolve(path, !targets.no_follow, &reader.snapshot().mounts);
    let paths: Vec<_> = targets.paths.iter().map(|path| resolve(path)).collect::<Result<_, _>>()?;
    reader.include_rootless_containers();
    // A path in a pod's directory needs the bundles for its plan. Other paths need them only once
    // they are locked, and in a check not at all.
    if paths.iter().any(NamedPath::is_in_a_pod) {
        reader.read_everything()?;
    }
    Ok((Target::Paths(paths, label), reader))
}

/// The results for programs. Fields may be added, but never change.
fn document(
    results: &Results,
    recorded: Option<&RecordedRun>,
    isolation: &Isolation,
    exit_code: u8,
    selinux: Mode,
    elapsed: Duration,
) -> Value {
    let mut document = json!({
        "command": if results.action == Action::Check { "check" } else { "apply" },
        "exit_code": exit_code,
        "selinux": <&str>::from(selinux),
        "seconds": elapsed.as_secs_f64(),
        "counts": json::counts(results.total()),
        "volumes": results.rows.iter().map(json::volume).collect::<Value>(),
    });
    if results.is_dry_run() {
        document["dry_run"] = true.into();
    }
    if results.action == Action::Check {
        isolation.add_to(&mut document);
    }
    if let Some(run) = recorded {
        document["undo"] = json!({ "run": run.id, "command": undo::command(run) });
    }
    document
}
