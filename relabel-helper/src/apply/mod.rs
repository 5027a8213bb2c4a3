//! `apply` and `check`, which differ only in whether they write.

mod args;
mod progress;
mod text;
pub mod undo;

use std::collections::BTreeSet;
use std::env;
use std::sync::Arc;
use std::time::{Duration, Instant};

use selinux_relabel::internal::{
    Action, Covered, NamedPath, Options, PodId, Reader, Request, Results, Run, Severity, Target,
    Unconfined, watchdog,
};
use selinux_relabel::{Host, Label, Level, Mode};
use serde_json::{Value, json};

pub use self::args::{Manner, Targets, UndoArgs};
use self::progress::Terminal;
use self::undo::{Attempt, RecordedRun};
use crate::flags::{OutputArgs, check_host_volumes};
use crate::format::log::{self, LogEntry};
use crate::format::{Fatal, escape, exit_code, json, note, print, print_json, sentences};
use crate::process::{LOGGING_LIMIT, time_limit};
use crate::state::problems;

/// All that the command has to tell.
struct Done {
    results: Results,
    recorded: Option<RecordedRun>,
    /// Only a check lists the pods that SELinux does not keep apart, whatever their volumes'
    /// labels.
    covered: Vec<Covered>,
    unconfined: Vec<(PodId, Unconfined)>,
}

pub fn apply(targets: &Targets, manner: Manner, verbose: bool) -> Result<Severity, Fatal> {
    let started = Instant::now();
    let action = if manner.force { Action::Force } else { Action::Apply };
    let label = given_label(targets)?;
    let paths: Vec<_> = targets.paths.iter().map(|path| std::path::absolute(path).ok()).collect();
    let request = (paths, &targets.pod, &label, &targets.exclude, manner.force);
    let command = format!("relabel-helper {}", escape::words(env::args_os().skip(1)));
    let attempt = Arc::new(Attempt::new(command, request));
    let options = Options {
        is_dry_run: manner.dry_run,
        record_in: (!manner.no_undo).then(|| attempt.run.directory()),
        listener: Some(Arc::clone(&attempt) as _),
        ..options(targets)
    };
    let mut done = carry_out(targets, label, action, options)?;
    if !manner.dry_run {
        done.recorded = attempt.end(done.results.severity(), done.results.is_recorded);
        write_to_journal(verbose, text::journal_lines(&done.results, done.recorded.as_ref()));
    }
    show(&done, targets, verbose, started)
}

pub fn check(targets: &Targets, is_quick: bool, verbose: bool) -> Result<Severity, Fatal> {
    let started = Instant::now();
    let options = Options { is_quick, ..options(targets) };
    let done = carry_out(targets, given_label(targets)?, Action::Check, options)?;
    show(&done, targets, verbose, started)
}

fn options(targets: &Targets) -> Options {
    let options = targets.walk.options(targets.walk.timeout);
    Options { excludes: targets.exclude.clone(), ..options }
}

fn carry_out(
    targets: &Targets,
    label: Option<Label>,
    action: Action,
    options: Options,
) -> Result<Done, Fatal> {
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
        problems::forget_the_solved(&results);
    }
    let (mut covered, mut unconfined) = (Vec::new(), Vec::new());
    if let Some(node) = node {
        let checked: BTreeSet<_> = results.rows.iter().flat_map(|row| &row.item.pod).collect();
        let uids: BTreeSet<_> = checked.iter().map(|pod| &pod.uid).collect();
        // A covered pod is also reported if one of these covers it.
        covered = node.covered_pods(|pod| uids.contains(&pod.uid));
        let pods = checked.iter().filter_map(|id| node.pod(&id.uid));
        let running = pods.filter(|pod| !node.has_ended(pod));
        unconfined.extend(running.filter_map(|pod| Some((pod.id.clone(), pod.unconfined()?))));
    }
    Ok(Done { results, recorded: None, covered, unconfined })
}

/// A stalled journal holds the command up only briefly.
fn write_to_journal(verbose: bool, lines: Vec<LogEntry>) {
    time_limit::lift();
    watchdog::within(LOGGING_LIMIT, move || {
        log::to_system(verbose);
        lines.iter().for_each(LogEntry::write);
    });
}

fn show(
    done: &Done,
    targets: &Targets,
    verbose: bool,
    started: Instant,
) -> Result<Severity, Fatal> {
    time_limit::lift();
    let (Done { results, recorded, covered, unconfined }, mode) = (done, Mode::current());
    let OutputArgs { json, quiet } = targets.output;
    if json {
        print_json(&document(done, mode, started.elapsed()))?;
    } else if quiet {
        text::only_what_is_wrong(results);
    } else {
        text::results(results, targets.all_pods && !verbose, started.elapsed())?;
        let line = |(pod, why): &_| format!("unconfined: {pod}: {}", sentences::unconfined(*why));
        print(&unconfined.iter().map(line).collect::<Vec<_>>())?;
    }
    if !quiet {
        text::closing_notes(results, mode);
        covered.iter().map(sentences::covered).for_each(note);
    }
    text::how_to_continue(results);
    if let (Some(run), false) = (recorded, json || quiet) {
        print(&[undo::way_back(run)])?;
    }
    Ok(results.severity())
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
fn document(done: &Done, selinux: Mode, elapsed: Duration) -> Value {
    let Done { results, recorded, covered, unconfined } = done;
    let mut document = json!({
        "command": if results.action == Action::Check { "check" } else { "apply" },
        "exit_code": exit_code(results.severity()),
        "selinux": <&str>::from(selinux),
        "seconds": elapsed.as_secs_f64(),
        "counts": json::counts(results.total()),
        "volumes": results.rows.iter().map(json::volume).collect::<Value>(),
    });
    if results.is_dry_run() {
        document["dry_run"] = true.into();
    }
    if results.action == Action::Check {
        let entry = |(pod, why): &_| json!({ "pod": json::pod(pod), "reason": <&str>::from(why) });
        document["covered"] = covered.iter().map(json::covered).collect();
        document["unconfined"] = unconfined.iter().map(entry).collect();
    }
    if let Some(run) = recorded {
        document["undo"] = json!({ "run": run.id, "command": undo::command(run) });
    }
    document
}
