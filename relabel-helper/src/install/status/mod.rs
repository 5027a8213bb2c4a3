//! `status`: whether the hook and what it needs are in place, and if not, what to do next.

mod check;
mod entry;
mod policy;
mod runs;
mod skipping;
mod summary;

use std::path::Path;

use selinux_relabel::Mode;
use selinux_relabel::internal::{Places, Severity};
use serde_json::{Value, json};

use self::check::{Check, Checks};
pub use self::summary::Summary;
use super::EntryArgs;
use super::engines::newest::Newest;
use crate::flags::usual_places;
use crate::format::{BAD, Fatal, GOOD, exit_code, print, print_json, styled};
use crate::state::walks;

pub fn run(args: &EntryArgs) -> Result<Severity, Fatal> {
    let checks = checks(args.hooks_dir.as_deref(), &usual_places());
    let has_problem = checks.iter().any(|(_, check)| check.is_problem);
    let severity = if has_problem { Severity::FoundWrong } else { Severity::Fine };
    if args.json {
        let checks: Value = checks.iter().map(to_json).collect();
        print_json(&json!({ "exit_code": exit_code(severity), "checks": checks }))?;
    } else {
        print(&checks.iter().flat_map(to_text).collect::<Vec<_>>())?;
    }
    Ok(severity)
}

/// `hooks_dir` replaces the directories that the engine's configuration names.
fn checks(hooks_dir: Option<&Path>, places: &Places) -> Checks {
    let mode = Mode::current();
    let mut checks = vec![("selinux", policy::selinux(mode))];
    let newest = Newest::find(places);
    checks.extend(newest.gives_no_labels.map(|engine| ("labels", policy::no_labels(engine))));
    let binary = entry::check(hooks_dir, &newest, &mut checks);
    let wants_hook = checks
        .iter()
        .any(|(name, it)| *name == "hook" && (it.is_problem || it.state == "installed"));
    checks.extend(runs::last_run_and_problems(wants_hook));
    let module = policy::module(mode, binary.as_deref(), wants_hook);
    checks.extend([
        ("run_dir", runs::run_directory(module.state == "loaded")),
        ("policy", module),
        ("inheritance", policy::inheritance(mode)),
        ("try_skip", skipping::check()),
    ]);
    checks.extend(walks::going_on().iter().map(|walk| ("walk", runs::walk(walk))));
    checks
}

fn to_text((name, check): &(&str, Check)) -> impl Iterator<Item = String> + use<> {
    let mark = if check.is_problem { styled(BAD, "PROBLEM") } else { styled(GOOD, "ok     ") };
    let line = format!("{mark}  {:11}  {}", name.replace('_', " "), check.detail);
    [line].into_iter().chain(check.next_step.as_ref().map(|step| format!("{:22}next: {step}", "")))
}

fn to_json((name, check): &(&str, Check)) -> Value {
    let Check { state, is_problem, detail, next_step, more, .. } = check;
    let mut object = json!({ "name": name, "state": state, "ok": !is_problem, "detail": detail, "next_step": next_step });
    if let Some((key, value)) = more {
        object[key] = value.clone();
    }
    object
}
