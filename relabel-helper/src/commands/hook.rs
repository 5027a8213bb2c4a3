//! `hook`: labels the volumes of a container that is being created.
//!
//! A non-zero exit fails the container. Unless `--strict` is given, that happens only while someone
//! is getting on with a half-changed volume, or where the caller is no OCI runtime.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::{exit_code, plan_and_carry_out, stop_on_signals};
use crate::cli::HookArgs;
use crate::model::{Problem, Severity};
use crate::node::{self, Reader};
use crate::output::hook::{HookLog, Told};
use crate::output::log;
use crate::plan::{Action, Starting, Target};
use crate::run::{Prospect, watchdog};
use crate::store::LastRun;

/// A stalled journal or a full pipe holds up a container for no longer than this.
const LOGGING_LIMIT: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct State {
    /// runc called it `bundlePath` until 2016.
    #[serde(alias = "bundlePath")]
    bundle: PathBuf,
    status: Option<String>,
}

pub fn run(args: &HookArgs, verbose: bool) -> Severity {
    let started = Instant::now();
    // Otherwise the log is opened last, under its own time limit.
    if verbose {
        log::to_system_and_stderr(verbose);
    }
    let options = args.walk.options(Some(args.timeout()), stop_on_signals());
    let (owned, hook_log) = (args.clone(), HookLog::default());
    let result = plan_and_carry_out(Action::Apply, options, &hook_log, move || read(&owned));

    let severity = match &result {
        Err(problem) if args.strict || matches!(problem, Problem::NotAState(_)) => {
            problem.severity()
        }
        Ok(results)
            if args.strict || results.prospect().is_some_and(Prospect::is_worth_a_retry) =>
        {
            results.severity()
        }
        _ => Severity::Fine,
    };
    let (places, elapsed) = (args.node.places(), started.elapsed());
    let record = move || {
        let Told { pod, summary, had_problem } = Told::of(&result, elapsed);
        _ = LastRun::now(pod, summary, had_problem, exit_code(severity)).save();
        log::to_system_and_stderr(verbose);
        hook_log.write(&result, severity, &places);
    };
    watchdog::within(Some(LOGGING_LIMIT), record, |_| {});
    severity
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
    let starting =
        Starting { container, whole_pod: args.whole_pod, verify: args.verify, allowed_host_paths };
    Ok((Target::Container(starting), reader))
}

/// Reads to the end, since crun starts its timer only once it has written everything.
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
