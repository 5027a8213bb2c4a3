//! `apply` and `check`, which differ only in whether they write.

use std::sync::Arc;
use std::time::Instant;

use selinux_relabel::{Host, Label, Level, Mode};

use super::time_limit::stop_on_signals;
use super::{exit_code, plan_and_carry_out, tell_the_journal};
use crate::cli::{Manner, Targets};
use crate::model::{Problem, Severity};
use crate::node::{NamedPath, Reader};
use crate::output::{self, Terminal};
use crate::plan::{Action, Target};
use crate::run::{Options, Results};
use crate::store::undo::{Attempt, RecordedRun};

pub fn apply(targets: &Targets, manner: Manner, verbose: bool) -> Result<Severity, Problem> {
    let started = Instant::now();
    let action = if manner.force { Action::Force } else { Action::Apply };
    let label = given_label(targets)?;
    let paths: Vec<_> = targets.paths.iter().map(|path| std::path::absolute(path).ok()).collect();
    let request = (paths, &targets.pod, &label, &targets.exclude, manner.force);
    let attempt = Arc::new(Attempt::new(output::undo::own_command(), request));
    let options = Options {
        is_dry_run: manner.dry_run,
        record_in: (!manner.no_undo).then(|| attempt.directory()),
        attempt: Some(Arc::clone(&attempt)),
        ..options(targets)
    };
    let results = carry_out(targets, label, action, options)?;
    if manner.dry_run {
        return show(targets, &results, None, verbose, started);
    }
    let recorded = attempt.end(results.severity(), results.is_recorded).map(|(run, saved)| {
        saved.unwrap_or_else(output::note);
        run
    });
    tell_the_journal(verbose, output::text::journal_lines(&results, recorded.as_ref()));
    show(targets, &results, recorded.as_ref(), verbose, started)
}

pub fn check(targets: &Targets, is_quick: bool, verbose: bool) -> Result<Severity, Problem> {
    let started = Instant::now();
    let options = Options { is_quick, ..options(targets) };
    let results = carry_out(targets, given_label(targets)?, Action::Check, options)?;
    show(targets, &results, None, verbose, started)
}

fn options(targets: &Targets) -> Options {
    let options = targets.walk.options(targets.walk.timeout, stop_on_signals());
    Options { excludes: targets.exclude.clone(), ..options }
}

fn carry_out(
    targets: &Targets,
    label: Option<Label>,
    action: Action,
    options: Options,
) -> Result<Results, Problem> {
    // A bad label or pattern ends the command here, before anything is written.
    let any_label = || Host::detect().file_label(&Level::shared());
    let label_as_spelled =
        options.relabel(&label.clone().unwrap_or_else(any_label))?.label().clone();
    let label = label.map(|_| label_as_spelled);

    // Recorded problems are cleared only by a real run with no `--exclude`, since an excluded entry
    // may be just where the problem lies.
    let can_solve = targets.exclude.is_empty() && !options.is_dry_run;
    let owned = targets.clone();
    let results =
        plan_and_carry_out(action, options, &Terminal::default(), move || read(&owned, label))?;
    if can_solve {
        output::lasting::forget_the_solved(&results);
    }
    Ok(results)
}

fn show(
    targets: &Targets,
    results: &Results,
    recorded: Option<&RecordedRun>,
    verbose: bool,
    started: Instant,
) -> Result<Severity, Problem> {
    super::time_limit::lift();
    let (severity, mode) = (results.severity(), Mode::current());
    if targets.json {
        let (code, elapsed) = (exit_code(severity), started.elapsed());
        output::print_json(&output::json::document(results, recorded, code, mode, elapsed))?;
        output::text::closing_notes(results, mode);
    } else {
        output::text::print(results, targets.all_pods && !verbose, started.elapsed())?;
        output::text::closing_notes(results, mode);
        recorded.map(output::undo::offer).transpose()?;
    }
    Ok(severity)
}

/// The label that the flags give. `None` if each pod is to get its own.
fn given_label(targets: &Targets) -> Result<Option<Label>, Problem> {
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

fn read(targets: &Targets, label: Option<Label>) -> Result<(Target, Reader), Problem> {
    let mut reader = Reader::new(&targets.node.places())?;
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
    // A path in a pod's directory needs the bundles for its plan. Other paths need them only at
    // their turn, and in a check not at all.
    if paths.iter().any(|path| path.pod.is_some()) {
        reader.read_everything()?;
    }
    Ok((Target::Paths { paths, label }, reader))
}
