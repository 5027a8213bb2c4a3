//! The checks of what runs have done and are doing, and of the directory where they say so.

use std::io::{self, Write};
use std::path::Path;

use nix::unistd::{AccessFlags, access, geteuid};
use selinux_relabel::{Label, MountTable};
use serde_json::json;
use walkdir::WalkDir;

use super::{Check, Checks};
use crate::format::walk::{Walk, WalkState};
use crate::format::{Trouble, escape, json};
use crate::state::RUN_DIRECTORY;
use crate::state::hook_runs::LastRun;
use crate::state::problems::{self, RecordedProblem};

/// The only type that the policy module lets the hook write to.
const RUNTIME_TYPE: &str = "relabel_helper_runtime_t";

pub fn last_run_and_problems(wants_hook: bool) -> Checks {
    let problems = MountTable::read().map(|mounts| problems::current(&mounts));
    let is_solved =
        |uid: &String| problems.as_ref().is_ok_and(|all| all.iter().all(|it| it.pod_uid != *uid));
    let last = match LastRun::load() {
        Ok(Some(run)) => last_run(&run, run.remembered_for.as_ref().is_some_and(is_solved)),
        Ok(None) => {
            let never = Check::ok("never", "the hook has not run since this boot");
            if wants_hook { never.next("start a pod to try the hook") } else { never }
        }
        Err(error) => {
            let detail = format!("cannot read the record: {}", escape::text(error.to_string()));
            Check::problem("unknown", detail).next("run as root")
        }
    };
    let problems = problems.iter().flatten().map(|found| ("pod", problem(found)));
    [("last_run", last)].into_iter().chain(problems).collect()
}

fn last_run(run: &LastRun, is_solved: bool) -> Check {
    let pod = run.pod.as_ref().map(|pod| format!(" for {pod}")).unwrap_or_default();
    let detail =
        escape::stored(&format!("{}{pod}, exit {}; {}", run.time, run.exit_code, run.summary));
    match (run.had_problem, is_solved) {
        (false, _) => Check::ok("ok", detail),
        (true, true) => Check::ok("ok", detail + "; that problem is gone"),
        (true, false) => {
            Check::problem("problem", detail).next("see `journalctl -t relabel-helper`")
        }
    }
}

fn problem(problem: &RecordedProblem) -> Check {
    let RecordedProblem { container, volume, reason, detail, since, .. } = problem;
    let (pod, subject) = (problem.pod(), volume.clone().unwrap_or_else(|| escape::text(container)));
    let step = match (&problem.command, reason) {
        (Some(command), Trouble::WrongLabel | Trouble::NotIsolated | Trouble::Unfinished) => {
            format!("run `{command}`")
        }
        (Some(command), _) => format!("fix the cause, and then run `{command}`"),
        (None, _) => "fix the cause, and then restart the pod".into(),
    };
    let detail = escape::stored(&format!("{pod} {subject}, since {since}: {detail}"));
    let fields = json!({ "pod": json::pod(&pod), "container": container, "volume": volume, "reason": reason, "since": since });
    let check = Check::problem("problem", detail).next(escape::stored(&step));
    Check { more: Some(("problem", fields)), ..check }
}

pub fn walk(walk: &Walk) -> Check {
    let detail = escape::stored(&format!("{}: {walk}", walk.name()));
    let check = if walk.state == WalkState::NotAnswering {
        Check::problem("stuck", detail).next("look at the volume's server or disk, and in dmesg")
    } else {
        Check::ok("running", detail)
    };
    Check { more: Some(("walk", json!(walk))), ..check }
}

/// The hook records its problems in this directory, so it cannot record one with the directory.
pub fn run_directory(hook_is_confined: bool) -> Check {
    let cost = "so it cannot wait for other runs, continue an interrupted walk or save its results";
    if !geteuid().is_root() {
        let detail = format!("only root can tell whether {RUN_DIRECTORY} is writable");
        return Check::ok("unknown", detail);
    }
    if let Err(cause) = try_to_write(RUN_DIRECTORY.as_ref()) {
        let cause = escape::text(cause.to_string());
        let detail = format!("the hook cannot write to {RUN_DIRECTORY} ({cause}), {cost}");
        return Check::problem("unwritable", detail)
            .next("make it a directory on a writable filesystem with free space");
    }
    // An entry has another type if it was made before the policy module was loaded.
    let wrong_type = |entry: walkdir::DirEntry| {
        let label = Label::of_path(entry.path()).ok()??;
        (label.type_name() != RUNTIME_TYPE).then(|| (escape::text(entry.path()), label))
    };
    let mut entries = WalkDir::new(RUN_DIRECTORY).into_iter().flatten();
    if hook_is_confined && let Some((path, label)) = entries.find_map(wrong_type) {
        let type_name = label.type_name();
        let detail = format!("the hook may not write to {path}, which is {type_name}, {cost}");
        return Check::problem("wrong_type", detail)
            .next(format!("run `restorecon -R {RUN_DIRECTORY}`"));
    }
    Check::ok("writable", format!("the hook can write to {RUN_DIRECTORY}"))
}

/// Tests whether `directory` can be written to, without creating it or leaving a file behind.
fn try_to_write(directory: &Path) -> io::Result<()> {
    match (directory.parent(), directory.symlink_metadata()) {
        (Some(parent), Err(_)) => Ok(access(parent, AccessFlags::W_OK)?),
        _ => tempfile::tempfile_in(directory)?.write_all(b"\n"),
    }
}
