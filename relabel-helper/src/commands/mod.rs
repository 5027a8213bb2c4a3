//! One file for each command.

mod apply;
mod explain;
mod generate;
mod hook;
mod install;
mod status;

use crate::cli::{Cli, Command};
use crate::exit::{Exit, Fatal};
use crate::log;
use crate::runner::Action;

pub fn run(cli: &Cli) -> Result<Exit, Fatal> {
    if !matches!(cli.command, Command::Hook(_)) {
        log::to_stderr(cli.verbose);
    }
    match &cli.command {
        Command::Apply { targets, force: false } => apply::run(targets, Action::Apply),
        Command::Apply { targets, force: true } => apply::run(targets, Action::Force),
        Command::Check(targets) => apply::run(targets, Action::Check),
        Command::Explain(args) => explain::run(args),
        Command::Hook(args) => Ok(hook::run(args, cli.verbose)),
        Command::Install(args) => install::install(args),
        Command::Uninstall { entry, binary } => install::uninstall(entry, binary.as_deref()),
        Command::Status(args) => status::run(args),
        Command::Generate { directory } => generate::run(directory),
    }
}
