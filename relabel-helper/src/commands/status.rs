//! `status`: is the cure in place, and if not, what is the next step?

use std::fs;
use std::path::{Path, PathBuf};

use selinux_relabel::{Host, Label, Mode};
use serde_json::{Value, json};

use crate::cli::EntryArgs;
use crate::escape;
use crate::exit::{Exit, Fatal};
use crate::hooks_dir::{self, FILE_NAME, HookFile};
use crate::last_run::LastRun;
use crate::output::{self, BAD, GOOD, styled};

const EXECUTABLE_TYPE: &str = "relabel_helper_exec_t";
/// A valid context only on Fedora's policy, where the engines are unconfined.
const UNCONFINED_ENGINE: &str = "system_u:system_r:container_runtime_t:s0";

struct Check {
    name: &'static str,
    /// One word, for programs.
    state: &'static str,
    detail: String,
    next_step: Option<String>,
    is_problem: bool,
}

impl Check {
    fn new(name: &'static str, state: &'static str, detail: impl Into<String>) -> Self {
        Self { name, state, detail: detail.into(), next_step: None, is_problem: false }
    }

    fn advice(self, next_step: impl Into<String>) -> Self {
        Self { next_step: Some(next_step.into()), ..self }
    }

    fn problem(self, next_step: impl Into<String>) -> Self {
        Self { is_problem: true, ..self.advice(next_step) }
    }
}

pub fn run(args: &EntryArgs) -> Result<Exit, Fatal> {
    let mode = Mode::current();
    let mut checks = vec![selinux(mode)];
    let directories =
        args.hooks_dir.clone().map_or_else(hooks_dir::read_by_crio, |one| Ok(vec![one]));
    let mut binary = None;
    match &directories {
        Ok(directories) => {
            checks.push(hook(directories, &mut binary));
            checks.extend(directories.iter().flat_map(|directory| malformed_files(directory)));
        }
        Err(error) => checks
            .push(Check::new("hook", "unknown", error.to_string()).problem("correct that file")),
    }
    checks.push(last_run());
    checks.extend([policy(mode, binary.as_deref()), inheritance(mode)]);

    let exit =
        if checks.iter().any(|check| check.is_problem) { Exit::FoundWrong } else { Exit::Done };
    if args.json {
        let checks: Value = checks.iter().map(to_json).collect();
        output::print_json(&json!({ "exit_code": exit.code(), "checks": checks }))?;
    } else {
        output::print(&checks.iter().flat_map(to_text).collect::<Vec<_>>())?;
    }
    Ok(exit)
}

fn selinux(mode: Mode) -> Check {
    let state = output::json::mode(mode);
    let check = Check::new("selinux", state, format!("SELinux is {state}"));
    match mode {
        Mode::Enforcing => check,
        Mode::Permissive => check.advice("denials are only logged; `setenforce 1` enforces them"),
        Mode::Disabled => {
            check.problem("nothing reads labels; enable it in /etc/selinux/config and reboot")
        }
    }
}

/// Also gives the binary that the entry runs.
fn hook(directories: &[PathBuf], binary: &mut Option<PathBuf>) -> Check {
    const INSTALL: &str = "run `relabel-helper install`";
    let entry_in = |directory: &Path| Some(directory.join(FILE_NAME)).filter(|path| path.exists());
    let mut entries: Vec<_> =
        directories.iter().filter_map(|directory| entry_in(directory)).collect();
    let Some(path) = entries.pop() else {
        let searched = directories.iter().map(escape::text).collect::<Vec<_>>().join(", ");
        return match hooks_dir::USUAL.iter().find_map(|directory| entry_in(directory.as_ref())) {
            Some(stray) => {
                let detail =
                    format!("{} is not read: the engine looks in {searched}", escape::text(stray));
                Check::new("hook", "not_read", detail).problem(INSTALL)
            }
            None => Check::new("hook", "not_installed", format!("not installed in {searched}"))
                .problem(INSTALL),
        };
    };
    let hides = entries.pop().map(|hidden| format!(", which hides {}", escape::text(hidden)));
    let place = escape::text(&path) + &hides.unwrap_or_default();
    let file = HookFile::read(&path).and_then(|file| file.ok_or("it has the old schema".into()));
    match file.and_then(|file| file.fault().map_or(Ok(file), Err)) {
        Ok(file) => {
            *binary = Some(file.hook.path);
            Check::new("hook", "installed", format!("installed as {place}"))
        }
        Err(fault) => {
            let directory = escape::shell(path.parent().unwrap_or(&path));
            Check::new("hook", "broken", format!("{place}: {fault}"))
                .problem(format!("run `relabel-helper install --hooks-dir {directory}`"))
        }
    }
}

/// Any one of them keeps CRI-O from starting, and so from running our hook.
fn malformed_files(directory: &Path) -> Vec<Check> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let others = paths
        .filter(|path| path.extension().is_some_and(|e| e == "json") && !path.ends_with(FILE_NAME));
    others
        .filter_map(|path| {
            let detail = format!("{}: {}", escape::text(&path), HookFile::read(&path).err()?);
            Some(
                Check::new("other_hook", "broken", detail)
                    .problem("correct or remove it, or CRI-O will not start"),
            )
        })
        .collect()
}

fn last_run() -> Check {
    let check = |state, detail: String| Check::new("last_run", state, detail);
    match LastRun::load() {
        Ok(None) => {
            check("never", "never, since this boot".into()).advice("start a pod to try the hook")
        }
        Err(error) => {
            check("unknown", format!("cannot read the record: {error}")).problem("run as root")
        }
        Ok(Some(run)) => {
            let pod = run.pod.map(|pod| format!(" for {pod}")).unwrap_or_default();
            let detail = format!("{}{pod}, exit {}; {}", run.time, run.exit_code, run.summary);
            // The hook escaped these, but the file may have been edited since.
            let detail = detail.replace(char::is_control, "?");
            if run.had_problem {
                check("problem", detail).problem("see `journalctl -t relabel-helper`")
            } else {
                check("ok", detail)
            }
        }
    }
}

fn policy(mode: Mode, binary: Option<&Path>) -> Check {
    let check = |state, detail: &str| {
        Check::new("policy", state, format!("relabel_helper module {detail}"))
    };
    let knows = |context: &str| {
        Host::canonicalize(&context.parse().ok()?).map_or(Some(false), |l| l.map(|_| true))
    };
    let is_loaded = knows(&format!("system_u:object_r:{EXECUTABLE_TYPE}:s0"));
    let has_its_type =
        |path| matches!(Label::of_path(path), Ok(Some(l)) if l.type_name() == EXECUTABLE_TYPE);
    match (is_loaded, binary) {
        _ if mode == Mode::Disabled => check("not_needed", "is not needed without SELinux"),
        (None, _) => check("unknown", "may or may not be loaded: the policy cannot be asked"),
        (Some(true), Some(binary)) if !has_its_type(binary) => {
            check("not_entered", "is loaded, but the hook's binary does not have its type").problem(
                format!(
                    "run `chcon -t {EXECUTABLE_TYPE} {}; restorecon -Ri /run/selinux-relabel`",
                    escape::shell(binary)
                ),
            )
        }
        (Some(true), _) => check("loaded", "is loaded"),
        _ if knows(UNCONFINED_ENGINE) == Some(true) => {
            check("not_needed", "is not loaded, and not needed: the engines are unconfined")
        }
        _ => check("missing", "is needed, since the engines are confined, but not loaded")
            .problem(load_step("install-policy", "relabel_helper.pp")),
    }
}

fn inheritance(mode: Mode) -> Check {
    let check = |state, detail: &str| Check::new("inheritance", state, detail);
    match Host::detect().new_files_inherit_level() {
        _ if mode == Mode::Disabled => {
            check("not_needed", "relabel_helper_inherit module is not needed without SELinux")
        }
        None => check("unknown", "the policy cannot be asked what level a new file gets"),
        Some(true) => {
            check("on", "new files take their directory's level, so rotated tokens keep it")
        }
        Some(false) => check(
            "off",
            "rotated tokens lose their categories: relabel_helper_inherit is not loaded",
        )
        .advice(format!(
            "optional, and affects the whole system: {}",
            load_step("install-policy-inherit", "relabel_helper_inherit.cil")
        )),
    }
}

/// Packages and `make install` put the modules beside the binary's own prefix.
fn load_step(make_target: &str, module: &str) -> String {
    let beside_binary = std::env::current_exe().ok().and_then(|binary| {
        Some(binary.parent()?.parent()?.join("share/selinux/packages").join(module))
    });
    match beside_binary.filter(|path| path.exists()) {
        Some(path) => format!("run `semodule -i {}`", escape::shell(path)),
        None => format!("run `make {make_target}` in the source tree"),
    }
}

fn to_text(check: &Check) -> impl Iterator<Item = String> {
    let mark = if check.is_problem { styled(BAD, "PROBLEM") } else { styled(GOOD, "ok     ") };
    let line = format!("{mark}  {:11}  {}", check.name.replace('_', " "), check.detail);
    [line].into_iter().chain(check.next_step.as_ref().map(|step| format!("{:22}next: {step}", "")))
}

fn to_json(check: &Check) -> Value {
    let Check { name, state, detail, next_step, is_problem } = check;
    json!({ "name": name, "state": state, "ok": !is_problem, "detail": detail, "next_step": next_step })
}
