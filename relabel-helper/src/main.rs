//! `relabel-helper`: a command and an OCI hook that give pods' volumes their SELinux label.
//!
//! Input becomes a [`plan`], the [`runner`] carries it out, and [`output`] shows the results.

mod cli;
mod commands;
mod escape;
mod exit;
mod explain;
mod hooks_dir;
mod last_run;
mod log;
mod node;
mod output;
mod plan;
mod runner;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    let exit = commands::run(&cli).unwrap_or_else(|error| output::fatal(&error, cli.wants_json()));
    ExitCode::from(exit.code())
}
