//! The checks of `status` as text and as JSON.

use std::fmt;
use std::path::{Path, PathBuf};

use selinux_relabel::Mode;
use serde_json::{Value, json};

use super::{BAD, GOOD, escape, progress, styled};
use crate::health::{Check, EXECUTABLE_TYPE, Entry, Inheritance, Module, RunDirectory};
use crate::model::{RUN_DIRECTORY, Trouble};
use crate::store::LastRun;
use crate::store::hooks_dir::Fault;
use crate::store::problems::Lasting;
use crate::store::walks::{State, Walk};

const INSTALL: &str = "run `relabel-helper install`";

pub(super) struct Line {
    /// One word, for programs.
    state: &'static str,
    detail: String,
    next_step: Option<String>,
}

pub(super) fn line(state: &'static str, detail: impl Into<String>) -> Line {
    Line { state, detail: detail.into(), next_step: None }
}

impl Line {
    pub(super) fn next(self, step: impl Into<String>) -> Self {
        Self { next_step: Some(step.into()), ..self }
    }
}

pub fn to_text(checks: &[Check]) -> Vec<String> {
    let mut lines = Vec::new();
    for check in checks {
        let (name, Line { detail, next_step, .. }) = describe(check);
        let mark =
            if check.is_problem() { styled(BAD, "PROBLEM") } else { styled(GOOD, "ok     ") };
        lines.push(format!("{mark}  {:11}  {detail}", name.replace('_', " ")));
        lines.extend(next_step.map(|step| format!("{:22}next: {step}", "")));
    }
    lines
}

pub fn to_json(checks: &[Check], exit_code: u8) -> Value {
    let checks = checks.iter().map(|check| {
        let (name, Line { state, detail, next_step }) = describe(check);
        let mut object = json!({ "name": name, "state": state, "ok": !check.is_problem(), "detail": detail, "next_step": next_step });
        if let Check::Walk(walk) = check {
            object["walk"] = json!(walk);
        }
        if let Check::Pod(problem) = check {
            let Lasting { container, volume, reason, since, .. } = &**problem;
            let pod = super::json::pod(&problem.pod());
            object["problem"] = json!({ "pod": pod, "container": container, "volume": volume, "reason": reason, "since": since });
        }
        object
    });
    json!({ "exit_code": exit_code, "checks": checks.collect::<Value>() })
}

fn describe(check: &Check) -> (&'static str, Line) {
    match check {
        Check::Selinux(mode) => ("selinux", selinux(*mode)),
        Check::Hook(entry) => ("hook", hook(entry)),
        Check::OtherHook(path, fault) => {
            let line = line("broken", format!("{}: {fault}", escape::text(path)));
            ("other_hook", line.next("correct or remove it, or CRI-O will not start"))
        }
        Check::LastRun(Ok(run)) => ("last_run", last_run(run.as_ref())),
        Check::LastRun(Err(error)) => {
            let detail = format!("cannot read the record: {}", escape::text(error.to_string()));
            ("last_run", line("unknown", detail).next("run as root"))
        }
        Check::Pod(problem) => ("pod", lasting(problem)),
        Check::RunDirectory(directory) => ("run_dir", run_directory(directory)),
        Check::Policy(module) => ("policy", policy(module)),
        Check::Inheritance(state) => ("inheritance", inheritance(state)),
        Check::Skipping(state) => ("try_skip", super::skipping::status(state)),
        Check::Walk(going_on) => ("walk", walk(going_on)),
    }
}

fn walk(walk: &Walk) -> Line {
    // The run escaped the names, but the file may have been edited since.
    let detail = format!("{}: {walk}", progress::name(walk)).replace(char::is_control, "?");
    if walk.state == State::NotAnswering {
        line("stuck", detail).next("look at the volume's server or disk, and in dmesg")
    } else {
        line("running", detail)
    }
}

fn selinux(mode: Mode) -> Line {
    let state = super::json::mode(mode);
    let line = line(state, format!("SELinux is {state}"));
    match mode {
        Mode::Enforcing => line,
        Mode::Permissive => line.next("denials are only logged; `setenforce 1` enforces them"),
        Mode::Disabled => {
            line.next("nothing reads labels; enable it in /etc/selinux/config and reboot")
        }
    }
}

fn hook(entry: &Entry) -> Line {
    let list = |paths: &[PathBuf]| paths.iter().map(escape::text).collect::<Vec<_>>().join(", ");
    match entry {
        Entry::Unknown(problem) => line("unknown", problem.to_string()).next("correct that file"),
        Entry::NotInstalled { searched } => {
            line("not_installed", format!("not installed in {}", list(searched))).next(INSTALL)
        }
        Entry::NotRead { stray, searched } => {
            let (stray, searched) = (escape::text(stray), list(searched));
            line("not_read", format!("{stray} is not read: the engine looks in {searched}"))
                .next(INSTALL)
        }
        Entry::Found { path, hides, binary } => {
            let hides =
                hides.as_ref().map(|hidden| format!(", which hides {}", escape::text(hidden)));
            let place = escape::text(path) + &hides.unwrap_or_default();
            let Err(fault) = binary else {
                return line("installed", format!("installed as {place}"));
            };
            let directory = escape::shell(path.parent().unwrap_or(path));
            line("broken", format!("{place}: {fault}"))
                .next(format!("run `relabel-helper install --hooks-dir {directory}`"))
        }
    }
}

fn last_run(run: Option<&LastRun>) -> Line {
    let Some(run) = run else {
        return line("never", "never, since this boot").next("start a pod to try the hook");
    };
    let pod = run.pod.as_ref().map(|pod| format!(" for {pod}")).unwrap_or_default();
    let detail = format!("{}{pod}, exit {}; {}", run.time, run.exit_code, run.summary);
    // The hook escaped these, but the file may have been edited since.
    let detail = detail.replace(char::is_control, "?");
    if run.is_solved {
        line("ok", detail + "; that problem is gone")
    } else if run.had_problem {
        line("problem", detail).next("see `journalctl -t relabel-helper`")
    } else {
        line("ok", detail)
    }
}

fn lasting(problem: &Lasting) -> Line {
    let Lasting { detail, since, .. } = problem;
    let subject = problem.volume.clone().unwrap_or_else(|| escape::text(&problem.container));
    let step = match (&problem.command, problem.reason) {
        (Some(command), Trouble::WrongLabel | Trouble::NotIsolated | Trouble::Unfinished) => {
            format!("run `{command}`")
        }
        (Some(command), _) => format!("mend the cause, and then run `{command}`"),
        (None, _) => "mend the cause, and then restart the pod".into(),
    };
    // The run escaped these, but the file may have been edited since.
    let printable = |text: String| text.replace(char::is_control, "?");
    line("problem", printable(format!("{} {subject}, since {since}: {detail}", problem.pod())))
        .next(printable(step))
}

fn run_directory(directory: &RunDirectory) -> Line {
    let cost = "so it takes no turns, keeps no checkpoints and leaves no record";
    match directory {
        RunDirectory::Writable => {
            line("writable", format!("the hook can write to {RUN_DIRECTORY}"))
        }
        RunDirectory::Unknown => line("unknown", format!("only root can try {RUN_DIRECTORY}")),
        RunDirectory::Unwritable(cause) => {
            let cause = escape::text(cause.to_string());
            line(
                "unwritable",
                format!("the hook cannot write to {RUN_DIRECTORY} ({cause}), {cost}"),
            )
            .next("make it a directory on a writable filesystem with free space")
        }
        RunDirectory::WrongType(path, label) => {
            let (path, type_name) = (escape::text(path), label.type_name());
            line(
                "wrong_type",
                format!("the hook may not write to {path}, which is {type_name}, {cost}"),
            )
            .next(format!("run `restorecon -R {RUN_DIRECTORY}`"))
        }
    }
}

fn policy(module: &Module) -> Line {
    let line = |state, detail: &str| line(state, format!("relabel_helper module {detail}"));
    match module {
        Module::WithoutSelinux => line("not_needed", "is not needed without SELinux"),
        Module::Unknown => line("unknown", "may or may not be loaded: the policy cannot be asked"),
        Module::Loaded => line("loaded", "is loaded"),
        Module::NotEntered(binary) => {
            let binary = escape::shell(binary);
            line("not_entered", "is loaded, but the hook's binary does not have its type").next(
                format!(
                    "run `chcon -t {EXECUTABLE_TYPE} {binary}; restorecon -Ri {RUN_DIRECTORY}`"
                ),
            )
        }
        Module::EnginesAreUnconfined => {
            line("not_needed", "is not loaded, and not needed: the engines are unconfined")
        }
        Module::Missing(file) => {
            line("missing", "is needed, since the engines are confined, but not loaded")
                .next(load_step(file.as_deref(), "install-policy"))
        }
    }
}

fn inheritance(state: &Inheritance) -> Line {
    match state {
        Inheritance::WithoutSelinux => {
            line("not_needed", "relabel_helper_inherit module is not needed without SELinux")
        }
        Inheritance::Unknown => {
            line("unknown", "the policy cannot be asked what level a new file gets")
        }
        Inheritance::On => {
            line("on", "new files take their directory's level, so rotated tokens keep it")
        }
        Inheritance::Off(file) => {
            let step = load_step(file.as_deref(), "install-policy-inherit");
            line(
                "off",
                "rotated tokens lose their categories: relabel_helper_inherit is not loaded",
            )
            .next(format!("optional, and affects the whole system: {step}"))
        }
    }
}

fn load_step(module: Option<&Path>, make_target: &str) -> String {
    match module {
        Some(path) => format!("run `semodule -i {}`", escape::shell(path)),
        None => format!("run `make {make_target}` in the source tree"),
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable(cause) => f.write_str(&escape::text(cause.to_string())),
            Self::UnknownVersion(version) => write!(f, "unknown version {version:?}"),
            Self::UnknownStage(stage) => write!(f, "unknown stage {stage:?}"),
            Self::OldSchema => f.write_str("it has the old schema"),
            Self::MissingBinary(path) => write!(f, "its binary {} is missing", escape::text(path)),
            Self::NotTheHook => {
                f.write_str("its args must be the program's name and then \"hook\"")
            }
            Self::WrongStages => {
                f.write_str("it needs exactly one stage, prestart or createRuntime")
            }
            Self::MatchesNothing => f.write_str("its condition matches no container"),
        }
    }
}
