//! One file for each command. They turn flags into options, and results into an exit code.

mod apply;
mod explain;
mod generate;
mod hook;
mod install;
mod on_node;
mod status;
mod understudy;
mod undo;
mod watch;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use clap::{ArgMatches, CommandFactory, FromArgMatches};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::cli::{Cli, Command};
use crate::model::{Problem, Severity};
use crate::node::Reader;
use crate::output::{self, log};
use crate::plan::{Action, Target};
use crate::run::{Observer, Options, Results, Run, watchdog};

/// Returns the exit code.
pub fn run() -> u8 {
    let matches = match Cli::command().try_get_matches() {
        Ok(matches) => matches,
        Err(error) => return exit_code(hook::stand_aside(&error).unwrap_or_else(|| error.exit())),
    };
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let severity = dispatch(&cli, &matches).unwrap_or_else(|problem| {
        output::fatal(&problem, cli.wants_json().then(|| exit_code(problem.severity())));
        problem.severity()
    });
    understudy::finish(exit_code(severity));
    exit_code(severity)
}

fn dispatch(cli: &Cli, matches: &ArgMatches) -> Result<Severity, Problem> {
    if cli.on_node {
        on_node::enter().map_err(Problem::OffNode)?;
    }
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
    read: impl FnOnce() -> Result<(Target, Reader), Problem> + Send + 'static,
) -> Result<Results, Problem> {
    let cancel = Arc::clone(&options.cancel);
    let run = Run::start(action, options, observer, read)?;
    if run.is_timed_and_remote {
        understudy::take_over(&cancel, exit_code(Severity::Failed));
    }
    Ok(run.finish(observer))
}

/// Writes `lines` to the journal, for a command that prints its results itself. A stalled journal
/// holds the command up only briefly.
fn tell_the_journal(verbose: bool, lines: Vec<log::Line>) {
    let write = move || {
        log::to_system(verbose);
        lines.iter().for_each(log::Line::write);
    };
    watchdog::within(Some(Duration::from_secs(2)), write, |_| {});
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

/// Returns a flag that Ctrl-C and SIGTERM set. A second signal exits at once.
fn stop_on_signals() -> Arc<AtomicBool> {
    let cancel = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        let stopped = exit_code(Severity::Stopped).into();
        // If no handler can be set, the signal kills the run, and the next run can recover from
        // that.
        _ = flag::register_conditional_shutdown(signal, stopped, Arc::clone(&cancel));
        _ = flag::register(signal, Arc::clone(&cancel));
    }
    cancel
}
