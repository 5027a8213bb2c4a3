//! `status`: whether the hook and what it needs are in place, and if not, what to do next.

mod entry;
mod policy;
mod runs;
mod skipping;

use std::collections::BTreeMap;
use std::path::Path;

use selinux_relabel::Mode;
use selinux_relabel::internal::{Places, Severity};
use serde_json::{Value, json};

use super::EntryArgs;
use super::engines::newest::Newest;
use crate::flags::usual_places;
use crate::format::{BAD, Fatal, GOOD, exit_code, print, print_json, styled};
use crate::state::walks;
use crate::state::watchers::Duty;

/// The checks that are listed only if there is something to say.
const OCCASIONAL: [&str; 4] = ["other_hook", "labels", "pod", "walk"];

/// The checks in the order in which they are shown, each with its name.
type Checks = Vec<(&'static str, Check)>;

/// One line of `status`.
#[derive(Default)]
struct Check {
    /// One word, for programs.
    state: &'static str,
    is_problem: bool,
    detail: String,
    next_step: Option<String>,
    /// A further field for its JSON.
    more: Option<(&'static str, Value)>,
}

impl Check {
    fn ok(state: &'static str, detail: impl Into<String>) -> Self {
        Self { state, detail: detail.into(), ..Self::default() }
    }

    fn problem(state: &'static str, detail: impl Into<String>) -> Self {
        Self { is_problem: true, ..Self::ok(state, detail) }
    }

    fn next(self, step: impl Into<String>) -> Self {
        Self { next_step: Some(step.into()), ..self }
    }
}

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
    let Check { state, is_problem, detail, next_step, more } = check;
    let mut object = json!({ "name": name, "state": state, "ok": !is_problem, "detail": detail, "next_step": next_step });
    if let Some((key, value)) = more {
        object[key] = value.clone();
    }
    object
}

/// What `status` finds, without its sentences. `watch` serves this as metrics.
pub struct Summary {
    /// Whether each check fails, by its name.
    pub problems: BTreeMap<&'static str, bool>,
    /// What is switched on, as names and values.
    pub settings: [(&'static str, &'static str); 5],
    /// Whether something is installed that the engine has not read yet.
    pub awaits_restart: bool,
}

impl Summary {
    pub fn now(places: &Places) -> Self {
        let checks = checks(None, places);
        let mut problems = BTreeMap::from(OCCASIONAL.map(|name| (name, false)));
        for (name, check) in &checks {
            *problems.entry(name).or_default() |= check.is_problem;
        }
        let setting = |name| match checks.iter().find(|(own, _)| *own == name) {
            Some((_, check)) if matches!(check.more, Some(("audit", _))) => (name, "audit"),
            found => (name, found.map_or("unknown", |(_, check)| check.state)),
        };
        let settings = [
            ("version", env!("CARGO_PKG_VERSION")),
            setting("selinux"),
            setting("hook"),
            setting("try_skip"),
            ("repair", if Duty::REPAIRING.is_running() { "on" } else { "off" }),
        ];
        let awaits_restart = checks.iter().any(|(_, check)| check.state == "awaits_restart");
        Self { problems, settings, awaits_restart }
    }

    /// Whether CRI-O is set to skip a volume whose top has the pod's label.
    pub fn skips(&self) -> bool {
        self.settings.contains(&("try_skip", "on"))
    }
}
