//! What the hook logs, and what it leaves for `status`.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use selinux_relabel::Interruption;
use selinux_relabel::internal::{
    Action, Engine, Observer, Places, Results, Role, Severity, Underway,
};
use tracing::dispatcher::set_default;
use tracing::{info, warn};

use super::cgroup::PodCgroup;
use crate::format::log::{self, Sinks};
use crate::format::{Fatal, row, suggest, walk};
use crate::process::time_limit::stop_on_signals;
use crate::state::hook_runs::LastRun;
use crate::state::walks::WalkFile;

const LOG_PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// A stalled log must not hold up the work. So progress is logged by a thread of its own, and all
/// else is kept for the end.
#[derive(Default)]
pub struct HookLog {
    pub cgroup: Arc<PodCgroup>,
    unwatched: OnceCell<String>,
    walk_file: WalkFile,
    logging: RefCell<Option<JoinHandle<()>>>,
    logged_at: Cell<Option<Instant>>,
}

impl Observer for HookLog {
    fn underway(&self, items: &[Underway]) {
        let mut walks = self.walk_file.update(items);
        walks.retain(|walk| walk.seconds > 0);
        let is_too_soon = self.logged_at.get().is_some_and(|at| at.elapsed() < LOG_PROGRESS_EVERY);
        if walks.is_empty() || is_too_soon {
            return;
        }
        self.logged_at.set(Some(Instant::now()));
        let mut logging = self.logging.borrow_mut();
        if logging.as_ref().is_none_or(JoinHandle::is_finished) {
            let write = move || {
                let _sinks = set_default(&Sinks::Both.open(false));
                for walk in walks {
                    let (pod, volume) = (walk.pod.as_deref(), &*walk.volume);
                    info!(pod, volume, outcome = "underway", "{}: {walk}", walk.name());
                }
            };
            *logging = thread::Builder::new().spawn(write).ok();
        }
    }

    fn unwatched(&self, cause: &io::Error) {
        _ = self.unwatched.set(walk::unwatched(cause));
    }
}

/// A whole run in one line, for `status`.
pub fn last_run(result: &Result<Results, Fatal>, exit_code: u8, elapsed: Duration) -> LastRun {
    let results = match result {
        Ok(results) => results,
        Err(fatal) => {
            let had_problem = fatal.severity != Severity::Fine;
            return LastRun::now(None, fatal.to_string(), had_problem, exit_code);
        }
    };
    let troubled = results.rows.iter().find(|row| row.is_troubled());
    let summary = match troubled {
        Some(row) => format!("{}: {}", row::title(&row.item.subject), row::result(row)),
        None => row::summary(results, elapsed),
    };
    let pod = results.rows.iter().find_map(|row| row.item.pod.as_ref()).map(ToString::to_string);
    let prefix = if results.action == Action::Check { "audit: " } else { "" };
    LastRun::now(pod, format!("{prefix}{summary}"), troubled.is_some(), exit_code)
}

impl HookLog {
    /// Warnings about the run itself: no thread kept its time, or it stayed in the pod's cgroup.
    pub fn notes(&self) -> Vec<String> {
        let stayed = self.cgroup.why_not_left().map(|cause| {
            format!(
                "the walk stayed in the pod's cgroup, under any limits that the pod has, since it \
                 could not move to CRI-O's: {cause}"
            )
        });
        self.unwatched.get().cloned().into_iter().chain(stayed).collect()
    }
}

/// `severity` is what the hook exits with.
pub fn write(result: &Result<Results, Fatal>, severity: Severity, places: &Places) {
    let consequence =
        if severity == Severity::Fine { "the container starts" } else { "the container fails" };
    let results = match result {
        Ok(results) => results,
        Err(fatal) => return warn!(outcome = "error", "{fatal}; {consequence}"),
    };
    let prefix = if results.action == Action::Check { "audit: " } else { "" };
    results.rows.iter().for_each(|row| log::volume(prefix, row));
    if results.action == Action::Check {
        return;
    }
    let Some(stopped) = results.interruption() else { return };
    let cause = if stop_on_signals().load(Relaxed) { "stopped by a signal" } else { "out of time" };
    let detail = match stopped.false_starts {
        _ if !stopped.has_advanced => " with nothing written",
        0 => "",
        _ if results.is_worth_a_retry() => {
            ", after starting over because the pod's level or the label of the volume's top \
             changed after the last attempt; deploy/levels or seLinuxOptions.level keeps the level \
             the same"
        }
        _ => {
            ", and every attempt has to start over, because the pod's level or the label of the \
             volume's top keeps changing; use deploy/levels or seLinuxOptions.level, or raise \
             --timeout"
        }
    };
    if results.is_worth_a_retry() {
        return warn!("{cause}{detail}; {consequence}, and {}", next_attempt(results, stopped));
    }
    let commands: BTreeSet<_> =
        results.stopped().map(|row| suggest::apply_to_item(&row.item, places)).collect();
    for command in commands {
        let how = command.map(|command| format!("; to finish, run: {command}")).unwrap_or_default();
        warn!("{cause}{detail}; {consequence}{how}");
    }
}

/// Who tries again after the hook has failed a container, and with what effect.
fn next_attempt(results: &Results, stopped: Interruption) -> String {
    let effect = match stopped.false_starts {
        0 if stopped.can_continue => "continues the work",
        0 => "has no checkpoint, so it reads the finished entries again",
        _ => "goes on from here only if nothing changes again",
    };
    let container = results.stopped().find_map(|row| row.item.claim()?.by.as_ref());
    match container.map(|container| (container.role, container.engine)) {
        Some((Role::Standalone, _)) => format!("its next start {effect}"),
        // containerd runs hooks as it starts a container, so kubelet counts this as a failed run.
        Some((_, Engine::Containerd)) => format!(
            "its restart {effect}; with restartPolicy: Never there is none and the pod fails, so \
             raise the hook's --timeout"
        ),
        _ => format!("kubelet's retry {effect}"),
    }
}
