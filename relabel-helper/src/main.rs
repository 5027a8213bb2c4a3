//! `relabel-helper`: a command and an OCI hook that give pods' volumes their SELinux label.
//!
//! The library decides and labels. Each command here reads its flags, asks the library, and tells
//! the result in its own words.

mod apply;
mod cli;
mod explain;
mod flags;
mod format;
mod hook;
mod install;
mod process;
mod state;
mod watch;

use std::env;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{ArgMatches, CommandFactory, FromArgMatches};
use selinux_relabel::internal::{Severity, watchdog};
use serde_json::json;

use crate::cli::{Cli, Command};
use crate::format::{Fatal, exit_code, log, print_json};
use crate::process::time_limit::{self, stop_on_signals};
use crate::process::{Abort, LOGGING_LIMIT, on_node, worker};

fn main() -> ExitCode {
    let matches = match Cli::command().try_get_matches() {
        Ok(matches) => matches,
        Err(error) => {
            let cli = Cli::command();
            let command = env::args_os().skip(1).find(|word| cli.find_subcommand(word).is_some());
            let stands_aside =
                command.is_some_and(|word| word == "hook") && hook::stand_aside(&error);
            return if stands_aside { ExitCode::SUCCESS } else { error.exit() };
        }
    };
    let cli = Arc::new(Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()));
    let started = Instant::now();
    let abort = |abort| exit_code(aborted(&cli, abort, started));
    // The handlers are set before the fork, so that no signal finds the child without them.
    stop_on_signals();
    let limit = if let Command::Hook(args) = &cli.command { Some(args.limit()) } else { None };
    let worker = worker::start(limit, abort);
    let result = in_time(&cli, matches);
    let code =
        result.map_or_else(abort, |done| exit_code(done.unwrap_or_else(|it| fail(&cli, it))));
    match worker {
        Ok(worker) => worker.finish(code),
        // There could be no child, so this process has done the work.
        Err(_) => code.into(),
    }
}

fn in_time(cli: &Arc<Cli>, matches: ArgMatches) -> Result<Result<Severity, Fatal>, Abort> {
    // Entering a namespace and limiting malloc both need a process with one thread.
    if cli.global.on_node
        && let Err(fatal) = on_node::enter()
    {
        return Ok(Err(fatal));
    }
    if matches!(cli.command, Command::Watch(_)) {
        watch::heap::share_one();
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
    time_limit::keep(timeout, grace, move || dispatch(&cli, &matches))
}

fn aborted(cli: &Cli, abort: Abort, started: Instant) -> Severity {
    match &cli.command {
        Command::Watch(_) if abort == Abort::Interrupted => Severity::Fine,
        Command::Hook(args) => hook::aborted(args, abort, started),
        _ => fail(cli, abort.into()),
    }
}

/// Tells why the command has no result, and returns what it is to exit with.
fn fail(cli: &Cli, Fatal { severity, message }: Fatal) -> Severity {
    let wants_json = cli.wants_json();
    watchdog::within(LOGGING_LIMIT, move || {
        format::error(&message);
        if wants_json {
            _ = print_json(&json!({ "error": message, "exit_code": exit_code(severity) }));
        }
    });
    severity
}

fn dispatch(cli: &Cli, matches: &ArgMatches) -> Result<Severity, Fatal> {
    match &cli.command {
        Command::Hook(_) | Command::Watch(_) => {}
        Command::Apply { .. } | Command::Undo(_) if cli.global.verbose => log::to_system(true),
        _ => log::to_stderr(cli.global.verbose),
    }
    let given = matches.subcommand().map_or(matches, |(_, given)| given);
    match &cli.command {
        Command::Apply { targets, manner } => apply::apply(targets, *manner, cli.global.verbose),
        Command::Check { targets, quick } => apply::check(targets, *quick, cli.global.verbose),
        Command::Undo(args) => apply::undo::run(args, cli.global.verbose),
        Command::Watch(args) => watch::run(args, given, cli.global.verbose),
        Command::Explain(args) => explain::run(args),
        Command::Hook(args) => Ok(hook::run(args, cli.global.verbose)),
        Command::Install(args) => install::install(args, given),
        Command::RenewDropIn => install::renew(cli.global.on_node),
        Command::Uninstall { entry, binary } => {
            install::uninstall(entry, binary.as_deref(), cli.global.on_node)
        }
        Command::Status(args) => install::status::run(args),
        Command::Generate { directory } => {
            cli::generate(directory).map_err(|error| Fatal::io("write to", directory, error))?;
            Ok(Severity::Fine)
        }
    }
}
