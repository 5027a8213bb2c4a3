//! Where log lines go: stderr, and for what changes labels also the journal or else syslog.
//!
//! No failure to log is an error.

use std::env;
use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex, PoisonError};

use nix::sys::stat::fstat;
use selinux_relabel::Outcome;
use selinux_relabel::internal::{PodId, Row};
use tracing::dispatcher::set_global_default;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Event, Level, Subscriber, info, warn};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::{escape, json, row};

const NAME: &str = "relabel-helper";
const SYSLOG: &str = "/dev/log";
/// The journal has these as fields, in upper case. A line's message says the same in words.
const FIELDS: [&str; 5] = ["pod", "pod_uid", "namespace", "volume", "outcome"];

/// One entry of the log.
pub struct LogEntry {
    pub pod: Option<PodId>,
    pub volume: Option<String>,
    pub outcome: &'static str,
    pub is_warning: bool,
    pub text: String,
}

impl LogEntry {
    /// What became of one volume, as a warning if it is in trouble or was taken from someone.
    pub fn of_row(prefix: &str, row: &Row) -> Self {
        let mut result = row::result(row);
        if let (Some(report), false) = (row.report(), row.has_hung()) {
            let joint = if report.outcome() == Outcome::Wrong { "for" } else { "at" };
            let (level, time) = (report.label().level(), super::time(report.elapsed()));
            result = format!("{result} {joint} {level} in {time}");
        }
        Self {
            pod: row.item.pod.clone(),
            volume: row.item.subject.path().map(|_| row::title(&row.item.subject)),
            outcome: json::outcome_of(row),
            is_warning: row.is_troubled() || !row.locked_out.is_empty(),
            text: format!("{prefix}{}: {}", row::name(row), row::in_one_line(row, result)),
        }
    }

    pub fn write(&self) {
        let subject = (self.pod.as_ref(), self.volume.as_deref());
        about(subject, self.outcome, self.is_warning, &self.text);
    }
}

pub fn volume(prefix: &str, row: &Row) {
    LogEntry::of_row(prefix, row).write();
}

pub fn about(
    (id, volume): (Option<&PodId>, Option<&str>),
    outcome: &str,
    is_warning: bool,
    line: &str,
) {
    let (pod, pod_uid) = (id.map(PodId::to_string), id.map(|id| escape::text(&id.uid)));
    let namespace = id.and_then(PodId::namespace_and_name).map(|(own, _)| escape::text(own));
    if is_warning {
        warn!(pod, pod_uid, namespace, volume, outcome, "{line}");
    } else {
        info!(pod, pod_uid, namespace, volume, outcome, "{line}");
    }
}

pub fn to_stderr(verbose: bool) {
    if verbose {
        _ = set_global_default(Sinks::Stderr.open(verbose));
    }
}

pub fn to_system_and_stderr(verbose: bool) {
    _ = set_global_default(Sinks::Both.open(verbose));
}

pub fn to_system(verbose: bool) {
    _ = set_global_default(if verbose { Sinks::Both } else { Sinks::System }.open(verbose));
}

/// Keeps the lines of every thread that has no sinks of its own, for a log that may be stalled.
pub fn to_memory() -> Kept {
    let kept = Kept::default();
    _ = set_global_default(tracing_subscriber::registry().with(kept.clone()).into());
    kept
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sinks {
    /// The journal, or else syslog.
    System,
    Stderr,
    Both,
}

impl Sinks {
    /// This blocks if the journal is stalled.
    pub fn open(self, verbose: bool) -> Dispatch {
        let has_system = self != Self::Stderr;
        let journal = has_system.then(tracing_journald::layer).and_then(Result::ok).map(|layer| {
            let priorities =
                PriorityMappings { info: Priority::Informational, ..PriorityMappings::new() };
            layer
                .with_field_prefix(None)
                .with_syslog_identifier(NAME.into())
                .with_priority_mappings(priorities)
        });
        let has_syslog = has_system && journal.is_none();
        let lines = Lines {
            syslog: has_syslog.then(UnixDatagram::unbound).and_then(Result::ok),
            has_stderr: self != Self::System && !(journal.is_some() && is_stderr_the_journal()),
        };
        let level = if verbose { LevelFilter::DEBUG } else { LevelFilter::INFO };
        tracing_subscriber::registry().with(level).with(lines).with(journal).into()
    }
}

#[derive(Clone, Default)]
pub struct Kept(Arc<Mutex<Vec<String>>>);

impl Kept {
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl<S: Subscriber> Layer<S> for Kept {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(line_of(event));
    }
}

/// So it is in a systemd service, where each line would be logged twice.
pub fn is_stderr_the_journal() -> bool {
    let own = fstat(io::stderr()).map(|stream| format!("{}:{}", stream.st_dev, stream.st_ino));
    own.is_ok_and(|own| env::var("JOURNAL_STREAM") == Ok(own))
}

fn line_of(event: &Event<'_>) -> String {
    let mut line = String::new();
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
        _ = match field.name() {
            "message" => write!(line, "{value:?}"),
            name if FIELDS.contains(&name) && *event.metadata().level() <= Level::INFO => Ok(()),
            name => write!(line, " {name}={value:?}"),
        };
    });
    line
}

struct Lines {
    syslog: Option<UnixDatagram>,
    has_stderr: bool,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let line = line_of(event);
        if self.has_stderr {
            _ = io::stderr().write_all(format!("{NAME}: {line}\n").as_bytes());
        }
        if let Some(syslog) = &self.syslog {
            let severity = match *event.metadata().level() {
                Level::ERROR => libc::LOG_ERR,
                Level::WARN => libc::LOG_WARNING,
                _ => libc::LOG_INFO,
            };
            let record =
                format!("<{}>{NAME}[{}]: {line}", libc::LOG_DAEMON | severity, std::process::id());
            _ = syslog.send_to(record.as_bytes(), SYSLOG);
        }
    }
}
