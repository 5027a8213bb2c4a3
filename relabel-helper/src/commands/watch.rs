//! `watch`: keeps checking the node's pods until it is told to stop.

use std::net::TcpListener;

use super::time_limit::stop_on_signals;
use super::worker_process;
use crate::cli::WatchArgs;
use crate::model::{Problem, Severity};
use crate::output::log;
use crate::watch::{self, FullCheck, Settings};

pub fn run(args: &WatchArgs, verbose: bool) -> Result<Severity, Problem> {
    let stop = stop_on_signals();
    let listener = TcpListener::bind(args.listen)
        .map_err(|cause| Problem::CannotListen(args.listen, cause.into()))?;
    worker_process::close_at_the_end(&listener);
    log::to_system_and_stderr(verbose);
    let settings = Settings {
        places: args.node.places(),
        namespaces: args.scope.namespaces(),
        interval: args.interval,
        repairs: args.repair,
        full_check: args.full_check.map(|every| FullCheck { every, rate: args.full_check_rate }),
    };
    watch::run(settings, listener, &stop)?;
    Ok(Severity::Fine)
}
