//! `relabel-helper`: a command and an OCI hook that give pods' volumes their SELinux label.
//!
//! Data flows one way: the [`node`] is read into a snapshot, the snapshot and a request give a
//! [`plan`], a [`run`] carries it out, and [`output`] shows the results. Each module below imports
//! only those that come after it.

mod cli;
mod commands;

mod watch;

mod output;

mod explain;
mod health;

mod run;

mod store;

mod plan;

mod node;

mod model;

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(commands::run())
}
