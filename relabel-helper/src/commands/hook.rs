//! `hook`: labels the volumes of a container that is being created.
//!
//! A non-zero exit fails the container. Unless `--strict` is given, that happens only where a retry
//! would get further, or where the caller is no OCI runtime.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use selinux_relabel::kubelet::VolumeKind;
use serde::Deserialize;
use tracing::{info, warn};

use crate::cli::HookArgs;
use crate::exit::{Exit, Fatal};
use crate::last_run::LastRun;
use crate::node::{self, Container, PodsDir};
use crate::output::text;
use crate::plan::neighbours::TieWinner;
use crate::plan::{self, Survey};
use crate::runner::{self, Action, Row, Runner};
use crate::{escape, log};

/// A stalled journal or a full pipe holds up a container for no longer than this.
const LOGGING_LIMIT: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct State {
    /// runc called it `bundlePath` until 2016.
    #[serde(alias = "bundlePath")]
    bundle: PathBuf,
    status: Option<String>,
}

pub fn run(args: &HookArgs, verbose: bool) -> Exit {
    let started = Instant::now();
    // Otherwise the log is opened last, under its own time limit.
    if verbose {
        log::to_system_and_stderr(verbose);
    }
    let mut runner = Runner::new(Action::Apply, TieWinner::Us, &args.walk, Some(args.timeout()));
    runner.trusts_tops = !args.verify;
    let owned = args.clone();
    let result = runner.run(move || plan(&owned));

    let exit = match &result {
        Err(error) if args.strict || error.exit == Exit::BadInput => error.exit,
        Err(_) => Exit::Done,
        Ok(rows) => match runner::exit(rows, Action::Apply) {
            exit if args.strict => exit,
            Exit::Stopped if made_progress(rows) => Exit::Stopped,
            _ => Exit::Done,
        },
    };
    let (root, elapsed) = (args.node.kubelet_root.clone(), started.elapsed());
    runner::within(LOGGING_LIMIT, move || {
        log::to_system_and_stderr(verbose);
        record(result, exit, &root, elapsed);
    });
    exit
}

fn plan(args: &HookArgs) -> Result<(Vec<plan::Item>, Survey), Fatal> {
    let state = read_state().map_err(|reason| {
        Fatal::bad_input(format!("stdin is not an OCI state: {}", escape::text(reason.to_string())))
    })?;
    if state.status.as_deref() == Some("stopped") {
        return Err(Fatal::new(Exit::Done, "the container has stopped, so there is nothing to do"));
    }
    let container = Container::read(&state.bundle, &PodsDir::in_root(&args.node.kubelet_root))
        .map_err(|error| Fatal::new(Exit::Failed, node::unreadable(&state.bundle, &error)))?;
    let survey = Survey::new(&args.node, Some(&container))?;
    Ok((plan::container::plan(&container, args, &survey), survey))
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

/// Every attempt has a new termination log. Counting it would fail every retry, for ever.
fn made_progress(rows: &[Row]) -> bool {
    let lasts = |row: &&Row| row.item.subject.kind() != Some(VolumeKind::TerminationLog);
    rows.iter().filter(lasts).any(|row| row.counts().changed > 0)
}

fn record(result: Result<Vec<Row>, Fatal>, exit: Exit, kubelet_root: &Path, elapsed: Duration) {
    let consequence =
        if exit == Exit::Done { "the container starts" } else { "the container fails" };
    let rows = match result {
        Ok(rows) => rows,
        Err(error) => {
            _ = LastRun::now(None, error.to_string(), error.exit != Exit::Done, exit.code()).save();
            warn!("{error}; {consequence}");
            return;
        }
    };
    let troubled: Vec<_> =
        rows.iter().filter(|row| row.exit(Action::Apply) != Exit::Done).collect();
    let summary = match troubled.first() {
        Some(row) => format!("{}: {}", row.item.subject.title(), text::result(row)),
        None => text::summary(&rows, elapsed),
    };
    let pod = rows.iter().find_map(|row| row.item.pod.as_ref()).map(ToString::to_string);
    _ = LastRun::now(pod, summary, !troubled.is_empty(), exit.code()).save();

    rows.iter().for_each(log_row);
    let pods_dir = || PodsDir::in_root(kubelet_root);
    let unfinished = troubled.iter().filter(|row| row.exit(Action::Apply) == Exit::Stopped);
    let commands: BTreeSet<_> = unfinished.map(|row| command_for(row, &pods_dir())).collect();
    if exit == Exit::Stopped && made_progress(&rows) {
        warn!("out of time; {consequence}, and kubelet's retry continues the work");
    } else {
        for command in commands {
            warn!("out of time with nothing written; {consequence}; to finish, run: {command}");
        }
    }
}

fn log_row(row: &Row) {
    let mut line = format!("{}: {}", text::name(row), text::result(row));
    if let Some(report) = row.report() {
        line = format!("{line} at {} in {}", report.label().level(), text::time(report.elapsed()));
    }
    let details = text::problems(row).into_iter().chain(text::observations(row, 1));
    let line = details.fold(line, |line, detail| format!("{line}; {detail}"));
    if row.exit(Action::Apply) == Exit::Done {
        info!("{line}");
    } else {
        warn!("{line}");
    }
}

fn command_for(row: &Row, pods_dir: &PodsDir) -> String {
    let item = &row.item;
    let name = item.pod.as_ref().and_then(|pod| pod.name.as_ref());
    // `--pod` leaves out hostPaths, and volumes that no container mounts yet.
    if let (Some(name), Some(volume)) = (name, item.subject.volume())
        && item.step.container().is_some_and(|container| container.mounts(volume.path()))
    {
        return pods_dir.apply_command(name);
    }
    let label = item.step.label().map(ToString::to_string).unwrap_or_default();
    let path = item.subject.path().map(escape::shell).unwrap_or_default();
    format!("relabel-helper apply --context {label} {path}")
}
