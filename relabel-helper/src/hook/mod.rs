//! `hook`: labels the volumes of a container that is being created.
//!
//! It reads the container's state from stdin, has the library plan and label, logs the result, and
//! exits. A non-zero exit fails the container. Unless `--strict` is given, the hook exits so in
//! only three cases: a volume is half relabelled and a retry will get further with it, the process
//! that did the work was killed, or the input is not what an OCI runtime sends.

mod args;
mod cgroup;
mod log;

use std::io::{self, IsTerminal};
use std::path::{PathBuf, absolute};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::error::{ContextKind, ErrorKind};
use selinux_relabel::internal::{
    Action, Options, Places, Reader, Request, Results, Run, Severity, Starting, Target,
    read_limited, watchdog,
};
use serde::Deserialize;
use tracing::dispatcher::set_default;
use tracing::{debug, warn};

use self::log::HookLog;
use crate::flags::check_host_volumes;
use crate::format::log::{Kept, Sinks, is_stderr_the_journal, to_memory};
use crate::format::{Fatal, escape, exit_code};
use crate::process::{Abort, time_limit};
use crate::state::hook_runs::HookRuns;
use crate::state::problems;

pub use self::args::{HookArgs, accepts};

/// The longest that each of the journal, stderr and our files in `/run` may hold up a container.
const RECORDING_LIMIT: Duration = Duration::from_secs(1);

/// What the runtime tells the hook on stdin.
#[derive(Deserialize)]
struct OciState {
    bundle: PathBuf,
    status: Option<String>,
}

/// One call of the hook.
struct HookCall {
    started: Instant,
    debug_lines: Kept,
    places: Places,
    log: HookLog,
}

pub fn run(args: &HookArgs, verbose: bool) -> Severity {
    let mut hook = HookCall::new(args.node.places(), Instant::now());
    if verbose {
        hook.debug_lines = to_memory();
    }
    let options = Options {
        is_quick: args.audit && !args.verify,
        listener: Some(Arc::clone(&hook.log.cgroup) as _),
        ..args.walk.options(Some(args.timeout()))
    };
    let state = read_state().map_err(|cause| {
        Fatal::bad_input(format!("stdin is not an OCI state: {}", escape::text(cause.to_string())))
    });
    let has_bad_input = state.is_err();
    let result = state.and_then(|state| hook.label(&state, args, options));
    time_limit::lift();
    let must_fail = has_bad_input || result.as_ref().is_ok_and(Results::is_worth_a_retry);
    hook.end(result, !args.audit && (args.strict || must_fail))
}

/// Reads stdin to its end, since crun starts the hook's timeout only once it has written
/// everything.
fn read_state() -> io::Result<OciState> {
    if io::stdin().is_terminal() {
        return Err(io::Error::other("it is a terminal; a container runtime runs this command"));
    }
    let text = read_limited(io::stdin())?;
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err(io::Error::other("expected a JSON object with a \"bundle\""));
    }
    let state: OciState = serde_json::from_slice(&text)?;
    if !state.bundle.is_absolute() {
        return Err(io::Error::other("its \"bundle\" is not an absolute path"));
    }
    Ok(state)
}

/// Ends a hook whose work was given up, or died.
pub fn aborted(args: &HookArgs, abort: Abort, started: Instant) -> Severity {
    // A worker that died may have left a volume half relabelled.
    let may_fail = !args.audit && (args.strict || abort == Abort::WorkerDied);
    HookCall::new(args.node.places(), started).end(Err(abort.into()), may_fail)
}

/// Returns true, to let the container start, if `error` is about a flag that this release lacks.
///
/// After an upgrade or a rollback, the hook's entry can be of another release than the binary, and
/// would fail every container on the node. The unknown flag may have been meant to hold the hook
/// back, as `--audit` does, so nothing is labelled.
pub fn stand_aside(error: &clap::Error) -> bool {
    let is_unknown = matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::TooManyValues);
    let Some(flag) = error.get(ContextKind::InvalidArg) else { return false };
    if !is_unknown || io::stdin().is_terminal() {
        return false;
    }
    // Stdin is drained, or the runtime's write of the container's state would fail.
    _ = read_limited(io::stdin());
    let fatal = Fatal::bad_input(format!(
        "the hook's entry has {}, which this release does not know, so no label was changed \
         (run `relabel-helper install` again)",
        escape::text(flag.to_string())
    ));
    HookCall::new(Places::default(), Instant::now()).end(Err(fatal), false);
    true
}

impl HookCall {
    fn new(places: Places, started: Instant) -> Self {
        Self { started, debug_lines: Kept::default(), places, log: HookLog::default() }
    }

    fn label(&self, state: &OciState, args: &HookArgs, options: Options) -> Result<Results, Fatal> {
        if state.status.as_deref() == Some("stopped") {
            let message = "the container has stopped, so there is nothing to do".into();
            return Err(Fatal { severity: Severity::Fine, message });
        }
        let (reader, container) = Reader::for_hook(&self.places, &state.bundle)?;
        check_host_volumes(&reader)?;
        if let Ok(pod) = &container.pod {
            _ = self.log.cgroup.pod_uid.set(pod.uid.clone());
        }
        let mounts = &reader.snapshot().mounts;
        let resolve = |path: &PathBuf| mounts.resolve(absolute(path).as_ref().unwrap_or(path));
        let starting = Starting {
            is_in_scope: args.scope.admits(container.pod.as_ref().ok()),
            labels_ahead: args.label_ahead && container.asks_to_label_ahead(),
            container,
            verify: args.verify,
            allowed_host_paths: args.allow_host_path.iter().map(resolve).collect(),
            is_run_by_the_engine: false,
        };
        let action = if args.audit { Action::Check } else { Action::Apply };
        let request = Request::new(Target::Container(starting), action);
        Ok(Run::new(request, reader, options)?.finish(&self.log))
    }

    /// Records the result in the log, and in the files that `status` and `watch` read. Returns what
    /// the hook exits with.
    ///
    /// The journal comes first, since crun discards stderr and no container should fail in silence.
    /// The journal, stderr and the files each get their own time limit, in case one stalls.
    fn end(self, result: Result<Results, Fatal>, may_fail: bool) -> Severity {
        let Self { started, debug_lines, places, log } = self;
        let severity = result.as_ref().map_or_else(|fatal| fatal.severity, Results::severity);
        let (severity, elapsed) =
            (if may_fail { severity } else { Severity::Fine }, started.elapsed());
        let saved = Arc::new((result, places));
        let (notes, has_stderr) = (log.notes(), !is_stderr_the_journal());
        for sinks in [Sinks::System].into_iter().chain(has_stderr.then_some(Sinks::Stderr)) {
            let (logged, debug_lines, notes) = (saved.clone(), debug_lines.lines(), notes.clone());
            watchdog::within(RECORDING_LIMIT, move || {
                let _sinks = set_default(&sinks.open(true));
                for line in debug_lines {
                    debug!("{line}");
                }
                for line in notes {
                    warn!("{line}");
                }
                log::write(&logged.0, severity, &logged.1);
            });
        }
        watchdog::within(RECORDING_LIMIT, move || {
            let (result, places) = &*saved;
            let mut last_run = log::last_run(result, exit_code(severity), elapsed);
            if let Ok(results) = result
                && let Ok(true) = problems::record(results, places)
            {
                let pod = results.starting.as_ref().and_then(|it| it.pod.as_ref().ok());
                last_run.remembered_for = pod.map(|pod| pod.uid.clone());
            }
            _ = last_run.save();
            _ = HookRuns::add(&last_run, elapsed);
        });
        severity
    }
}
