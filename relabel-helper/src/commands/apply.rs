//! `apply` and `check`, which differ only in whether they write.

use std::time::Instant;

use selinux_relabel::{Host, Label, Level, Mode};

use super::{exit_code, plan_and_carry_out, stop_on_signals};
use crate::cli::Targets;
use crate::model::{Problem, Severity};
use crate::node::{NamedPath, Reader};
use crate::output::{self, Terminal};
use crate::plan::{Action, Target};
use crate::run::Options;

pub fn run(targets: &Targets, action: Action, is_quick: bool) -> Result<Severity, Problem> {
    let started = Instant::now();
    let label = given_label(targets)?;
    let options = Options {
        excludes: targets.exclude.clone(),
        is_quick,
        ..targets.walk.options(targets.walk.timeout, stop_on_signals())
    };
    // A bad label or pattern ends the command here, before anything is written.
    let any_label = || Host::detect().file_label(&Level::shared());
    let label_as_spelled =
        options.relabel(&label.clone().unwrap_or_else(any_label))?.label().clone();
    let label = label.map(|_| label_as_spelled);

    let owned = targets.clone();
    let results =
        plan_and_carry_out(action, options, &Terminal::default(), move || read(&owned, label))?;
    // What was left out may be just where the problem lies.
    if targets.exclude.is_empty() {
        output::lasting::forget_the_solved(&results);
    }

    let (severity, mode) = (results.severity(), Mode::current());
    if targets.json {
        let document =
            output::json::document(&results, exit_code(severity), mode, started.elapsed());
        output::print_json(&document)?;
    } else {
        output::text::print(&results, started.elapsed())?;
    }
    output::text::closing_notes(&results, mode);
    Ok(severity)
}

/// `None` if each pod is to get its own.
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
    // Other paths need the bundles only when their turn has come, and a check never does.
    if paths.iter().any(|path| path.pod.is_some()) {
        reader.read_everything()?;
    }
    Ok((Target::Paths { paths, label }, reader))
}
