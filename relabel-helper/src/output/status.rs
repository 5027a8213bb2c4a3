//! The checks of `status` as text and as JSON.

use std::path::Path;

use selinux_relabel::Mode;
use serde_json::{Value, json};

use super::{BAD, GOOD, escape, progress, styled};
use crate::health::{Check, Inheritance, Module, RunDirectory};
use crate::model::{RUN_DIRECTORY, Trouble};
use crate::store::LastRun;
use crate::store::binary::EXECUTABLE_TYPE;
use crate::store::problems::Lasting;
use crate::store::walks::{State, Walk};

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
        Check::Hook(entry) => ("hook", super::entry::status(entry)),
        Check::OtherHook(path, fault) => ("other_hook", super::entry::other_hook(path, fault)),
        Check::FileLimit(spec) => ("base_spec", super::containerd::file_limit(spec)),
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
            line.next("labels have no effect; enable SELinux in /etc/selinux/config and reboot")
        }
    }
}

fn last_run(run: Option<&LastRun>) -> Line {
    let Some(run) = run else {
        return line("never", "the hook has not run since this boot")
            .next("start a pod to try the hook");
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
        (Some(command), _) => format!("fix the cause, and then run `{command}`"),
        (None, _) => "fix the cause, and then restart the pod".into(),
    };
    // The run escaped these, but the file may have been edited since.
    let printable = |text: String| text.replace(char::is_control, "?");
    line("problem", printable(format!("{} {subject}, since {since}: {detail}", problem.pod())))
        .next(printable(step))
}

fn run_directory(directory: &RunDirectory) -> Line {
    let cost = "so it cannot wait for other runs, continue an interrupted walk or save its results";
    match directory {
        RunDirectory::Writable => {
            line("writable", format!("the hook can write to {RUN_DIRECTORY}"))
        }
        RunDirectory::Unknown => {
            line("unknown", format!("only root can tell whether {RUN_DIRECTORY} is writable"))
        }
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
