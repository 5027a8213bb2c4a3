//! `hook`: labels the volumes of a container that is being created.
//!
//! A non-zero exit fails the container. Unless `--strict` is given, the hook exits so in only two
//! cases: a volume is half relabelled and a retry will get further with it, or the input is not
//! what an OCI runtime sends.

use std::env;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::CommandFactory;
use clap::error::{ContextKind, ErrorKind};
use serde::Deserialize;

use super::time_limit::{self, stop_on_signals};
use super::{exit_code, plan_and_carry_out};
use crate::cli::{Cli, HookArgs};
use crate::model::{Problem, Severity};
use crate::node::{self, Places, Reader};
use crate::output::hook::{HookLog, Told};
use crate::output::{lasting, log};
use crate::plan::{Action, Starting, Target};
use crate::run::{Options, Prospect, Results, watchdog};
use crate::store::LastRun;
use crate::store::tally::Tally;

/// A stalled log holds up a container for no longer than this, and nor do our own files.
const RECORDING_LIMIT: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct State {
    /// runc called it `bundlePath` until 2016.
    #[serde(alias = "bundlePath")]
    bundle: PathBuf,
    status: Option<String>,
}

pub fn run(args: &HookArgs, verbose: bool) -> Severity {
    let started = Instant::now();
    // Without `--verbose` the log is opened last, under its own time limit.
    if verbose {
        log::to_system_and_stderr(verbose);
    }
    let options = Options {
        is_quick: args.audit && !args.verify,
        ..args.walk.options(Some(args.timeout()), stop_on_signals())
    };
    let action = if args.audit { Action::Check } else { Action::Apply };
    let hook_log = HookLog::default();
    let result = plan_and_carry_out(action, options, &hook_log, || read(args));
    time_limit::lift();
    conclude(args, result, hook_log, started, verbose)
}

/// Ends a hook whose work was given up, or died.
pub fn fail(args: &HookArgs, problem: Problem, started: Instant, verbose: bool) -> Severity {
    conclude(args, Err(problem), HookLog::default(), started, verbose)
}

fn conclude(
    args: &HookArgs,
    result: Result<Results, Problem>,
    hook_log: HookLog,
    started: Instant,
    verbose: bool,
) -> Severity {
    let severity = match &result {
        _ if args.audit => Severity::Fine,
        // A worker that died may have left a volume half relabelled.
        Err(problem @ (Problem::NotAState(_) | Problem::WorkerDied)) => problem.severity(),
        Err(problem) if args.strict => problem.severity(),
        Ok(results)
            if args.strict || results.prospect().is_some_and(Prospect::is_worth_a_retry) =>
        {
            results.severity()
        }
        _ => Severity::Fine,
    };
    let places = args.node.places();
    record(result, severity, started.elapsed(), places, hook_log, verbose);
    severity
}

/// Lets the container start if `error` is about a flag in the hook's entry that this release lacks.
///
/// The entry is the hook's file in hooks.d. After a rollback it is newer than the binary, and would
/// fail every container on the node. The unknown flag may have been meant to hold the hook back, as
/// `--audit` does, so nothing is labelled.
pub fn stand_aside(error: &clap::Error) -> Option<Severity> {
    let cli = Cli::command();
    let command = env::args_os().skip(1).find(|word| cli.find_subcommand(word).is_some());
    let is_unknown = matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::TooManyValues);
    if !is_unknown || command? != "hook" || io::stdin().is_terminal() {
        return None;
    }
    // Stdin is drained, or the runtime's write of the container's state would fail.
    _ = node::read_limited(io::stdin());
    let problem = Problem::UnknownFlag(error.get(ContextKind::InvalidArg)?.to_string());
    let places = Places { kubelet_root: PathBuf::new(), engine_roots: Vec::new() };
    record(Err(problem), Severity::Fine, Duration::ZERO, places, HookLog::default(), false);
    Some(Severity::Fine)
}

/// Records the result in the log, and in the files that `status` and `watch` read. `severity` is
/// what the hook exits with.
///
/// The log comes first, so that no container fails in silence. Each has a time limit of its own, so
/// that neither is lost if the other stalls.
fn record(
    result: Result<Results, Problem>,
    severity: Severity,
    elapsed: Duration,
    places: Places,
    hook_log: HookLog,
    verbose: bool,
) {
    let logged = Arc::new((result, places));
    let saved = Arc::clone(&logged);
    watchdog::within(RECORDING_LIMIT, move || {
        let (result, places) = &*logged;
        log::to_system_and_stderr(verbose);
        hook_log.write(result, severity, places);
    });
    watchdog::within(RECORDING_LIMIT, move || {
        let (result, places) = &*saved;
        let Told { pod, summary, had_problem } = Told::of(result, elapsed);
        let mut last_run = LastRun::now(pod, summary, had_problem, exit_code(severity));
        if let Ok(results) = result
            && let Ok(true) = lasting::remember(results, places)
        {
            let pod = results.starting.as_ref().and_then(|container| container.pod.as_ref().ok());
            last_run.remembered_for = pod.map(|pod| pod.uid.clone());
        }
        _ = last_run.save();
        _ = Tally::add(had_problem, severity != Severity::Fine, elapsed);
    });
}

fn read(args: &HookArgs) -> Result<(Target, Reader), Problem> {
    let state = read_state().map_err(|cause| Problem::NotAState(cause.into()))?;
    if state.status.as_deref() == Some("stopped") {
        return Err(Problem::AlreadyStopped);
    }
    let (reader, container) = Reader::for_hook(&args.node.places(), &state.bundle)?;
    let resolve = |directory: &PathBuf| {
        reader
            .snapshot()
            .mounts
            .resolve(std::path::absolute(directory).as_ref().unwrap_or(directory))
    };
    let allowed_host_paths = args.allow_host_path.iter().map(resolve).collect();
    let starting = Starting {
        container,

        verify: args.verify,
        allowed_host_paths,
        namespaces: args.scope.namespaces(),
    };
    Ok((Target::Container(starting), reader))
}

/// Reads stdin to its end, since crun starts the hook's timeout only once it has written
/// everything.
fn read_state() -> io::Result<State> {
    if io::stdin().is_terminal() {
        return Err(io::Error::other("it is a terminal; a container runtime runs this command"));
    }
    let text = node::read_limited(io::stdin())?;
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err(io::Error::other("expected a JSON object with a \"bundle\""));
    }
    let state: State = serde_json::from_slice(&text)?;
    if !state.bundle.is_absolute() {
        return Err(io::Error::other("its \"bundle\" is not an absolute path"));
    }
    Ok(state)
}
