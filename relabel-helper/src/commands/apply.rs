//! `apply` and `check`, which differ only in whether they write.

use std::time::Instant;

use selinux_relabel::{Host, Label, Level, Mode};

use crate::cli::Targets;
use crate::exit::{Exit, Fatal};
use crate::output;
use crate::plan::neighbours::TieWinner;
use crate::plan::{self, Item, Step, Subject, Survey};
use crate::runner::{self, Action, Runner};

pub fn run(targets: &Targets, action: Action) -> Result<Exit, Fatal> {
    let started = Instant::now();
    let label = given_label(targets)?;
    let tie = match (&label, targets.all_pods) {
        (Some(_), _) => TieWinner::Us,
        (None, false) => TieWinner::OurPod,
        (None, true) => TieWinner::Nobody,
    };
    let mut runner = Runner::new(action, tie, &targets.walk, targets.walk.timeout);
    runner.excludes.clone_from(&targets.exclude);
    runner.shows_progress = true;
    // A bad label or pattern ends the command here, before anything is written.
    _ = runner
        .relabel(&label.clone().unwrap_or_else(|| Host::detect().file_label(&Level::shared())))?;

    let owned = targets.clone();
    let rows = runner.run(move || {
        let survey = Survey::new(&owned.node, None)?;
        let items = match label {
            Some(label) => {
                plan::paths::plan(&owned.paths, &label, action == Action::Force, &survey)?
            }
            None => plan_pods(&owned, &survey)?,
        };
        Ok((items, survey))
    })?;

    if targets.json {
        output::print_json(&output::json::document(&rows, action, started.elapsed()))?;
    } else {
        output::text::print(&rows, action, started.elapsed())?;
    }
    let exit = runner::exit(&rows, action);
    if Mode::current() == Mode::Disabled && runner::total(&rows).total() > 0 {
        output::note("SELinux is not active on this kernel; labels are stored but not enforced");
    }
    match (exit, action) {
        (Exit::Stopped, Action::Check) => {
            output::note("stopped early; run it again to check the rest");
        }
        (Exit::Stopped, _) => {
            output::note("stopped early; run the same command again and it continues");
        }
        _ => {}
    }
    Ok(exit)
}

/// `None` if each pod is to get its own.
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

fn plan_pods(targets: &Targets, survey: &Survey) -> Result<Vec<Item>, Fatal> {
    let node = survey.node();
    if !targets.all_pods {
        let pods: Vec<_> =
            targets.pod.iter().map(|name| node.find(name)).collect::<Result<_, _>>()?;
        node.unreadable.iter().for_each(output::note);
        return Ok(pods.into_iter().flat_map(|pod| plan::pods::plan(pod, survey)).collect());
    }
    if let Some(reason) = node.why_empty() {
        return Err(Fatal::bad_input(format!("found no pod: {reason}")));
    }
    let unreadable = node.unreadable.iter().map(|reason| {
        Item::new(None, Subject::Everything, Step::Fail(Fatal::new(Exit::Failed, reason)))
    });
    Ok(node.pods.iter().flat_map(|pod| plan::pods::plan(pod, survey)).chain(unreadable).collect())
}
