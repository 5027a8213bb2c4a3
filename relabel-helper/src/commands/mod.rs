//! One file for each command. They turn flags into options, and results into an exit code.

mod apply;
mod explain;
mod generate;
mod hook;
mod install;
mod on_node;
mod status;
mod time_limit;
mod undo;
mod watch;
mod worker_process;

use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{ArgMatches, CommandFactory, FromArgMatches};
use selinux_relabel::MountTable;

use self::time_limit::stop_on_signals;
use crate::cli::{Cli, Command};
use crate::model::{Problem, Severity};
use crate::node::Reader;
use crate::output::{self, log};
use crate::plan::{Action, Target};
use crate::run::{Observer, Options, Results, Run, watchdog};

/// A stalled journal or a full pipe holds up the end of a command for no longer than this.
const LOGGING_LIMIT: Duration = Duration::from_secs(2);

/// Returns the exit code.
pub fn run() -> u8 {
    let matches = match Cli::command().try_get_matches() {
        Ok(matches) => matches,
        Err(error) => return exit_code(hook::stand_aside(&error).unwrap_or_else(|| error.exit())),
    };
    let cli = Arc::new(Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()));
    let started = Instant::now();
    let fail = |problem| exit_code(fail(&cli, problem, started));
    // The handlers are set before the fork, so that no signal finds the child without them.
    stop_on_signals();
    // If there can be no child, this process does the work.
    let worker = needs_a_worker(&cli).then(|| worker_process::start(fail).ok()).flatten();
    let code = in_time(&cli, matches).map_or_else(fail, exit_code);
    match worker {
        Some(worker) => worker.finish(code),
        None => code,
    }
}

/// Whether to leave the work to a child process. Nobody is there to see a stuck hook or `watch`, so
/// they always do. Other commands stay one process, which is simpler to pause, kill and measure,
/// unless some mount has a server that may never answer.
fn needs_a_worker(cli: &Cli) -> bool {
    let has_a_server = |mounts: MountTable| {
        let mut points = mounts.mount_points_beneath("/".as_ref()).chain(["/".as_ref()]);
        points.any(|point| mounts.fixed_label(point).is_some())
    };
    cli.on_node
        || matches!(cli.command, Command::Hook(_) | Command::Watch(_))
        || MountTable::read().is_ok_and(has_a_server)
}

fn in_time(cli: &Arc<Cli>, matches: ArgMatches) -> Result<Severity, Problem> {
    // These two must come before the first thread.
    if cli.on_node {
        on_node::enter().map_err(Problem::OffNode)?;
    }
    if matches!(cli.command, Command::Watch(_)) {
        crate::watch::heap::share_one();
    }
    let (timeout, grace) = match &cli.command {
        Command::Apply { targets, .. } | Command::Check { targets, .. } => {
            (targets.walk.timeout, time_limit::GRACE)
        }
        Command::Undo(args) => (args.walk.timeout, time_limit::GRACE),
        Command::Hook(args) => (Some(args.timeout()), time_limit::GRACE),
        // These only read, and never stop by themselves.
        Command::Explain(_) | Command::Status(_) => (None, Duration::ZERO),
        _ => (None, time_limit::GRACE),
    };
    let cli = Arc::clone(cli);
    time_limit::keep(timeout, grace, move || dispatch(&cli, &matches))?
}

/// Tells why the command has no result, and returns what it is to exit with.
fn fail(cli: &Cli, problem: Problem, started: Instant) -> Severity {
    match (&cli.command, &problem) {
        (Command::Watch(_), Problem::Interrupted) => Severity::Fine,
        (Command::Hook(args), _) if !matches!(problem, Problem::OffNode(_)) => {
            hook::fail(args, problem, started, cli.verbose)
        }
        _ => {
            let severity = problem.severity();
            let code = cli.wants_json().then(|| exit_code(severity));
            watchdog::within(LOGGING_LIMIT, move || output::fatal(&problem, code));
            severity
        }
    }
}

fn dispatch(cli: &Cli, matches: &ArgMatches) -> Result<Severity, Problem> {
    match &cli.command {
        Command::Hook(_) | Command::Watch(_) => {}
        Command::Apply { .. } | Command::Undo(_) if cli.verbose => log::to_system(true),
        _ => log::to_stderr(cli.verbose),
    }
    match &cli.command {
        Command::Apply { targets, manner } => apply::apply(targets, *manner, cli.verbose),
        Command::Check { targets, quick } => apply::check(targets, *quick, cli.verbose),
        Command::Undo(args) => undo::run(args, cli.verbose),
        Command::Watch(args) => watch::run(args, cli.verbose),
        Command::Explain(args) => explain::run(args),
        Command::Hook(args) => Ok(hook::run(args, cli.verbose)),
        Command::Install(args) => {
            install::install(args, matches.subcommand().map_or(matches, |s| s.1))
        }
        Command::Uninstall { entry, binary } => install::uninstall(entry, binary.as_deref()),
        Command::Status(args) => status::run(args),
        Command::Generate { directory } => generate::run(directory),
    }
}

/// What `apply`, `check` and `hook` share. `read` reads the node.
fn plan_and_carry_out(
    action: Action,
    options: Options,
    observer: &impl Observer,
    read: impl FnOnce() -> Result<(Target, Reader), Problem>,
) -> Result<Results, Problem> {
    Ok(Run::start(action, options, read)?.finish(observer))
}

/// Writes `lines` to the journal, for a command that prints its results itself. A stalled journal
/// holds the command up only briefly.
fn tell_the_journal(verbose: bool, lines: Vec<log::Line>) {
    time_limit::lift();
    let write = move || {
        log::to_system(verbose);
        lines.iter().for_each(log::Line::write);
    };
    watchdog::within(LOGGING_LIMIT, write);
}

fn exit_code(severity: Severity) -> u8 {
    match severity {
        Severity::Fine => 0,
        // The hook never exits with 1, since crun reports its own failures with that code.
        Severity::FoundWrong => 1,
        Severity::BadInput => 2,
        Severity::Refused => 3,
        Severity::Failed => 4,
        Severity::Stopped => 5,
    }
}
