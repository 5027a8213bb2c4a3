//! Where log lines go: stderr, and for the hook also the journal or else syslog.
//!
//! No failure to log is an error.

use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::os::unix::net::UnixDatagram;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

const NAME: &str = "relabel-helper";
const SYSLOG: &str = "/dev/log";

pub fn to_stderr(verbose: bool) {
    if verbose {
        start(verbose, None, None);
    }
}

/// crun discards a hook's output, so stderr alone would leave no trace.
pub fn to_system_and_stderr(verbose: bool) {
    let journal = tracing_journald::layer().ok().map(|layer| {
        let priorities =
            PriorityMappings { info: Priority::Informational, ..PriorityMappings::new() };
        layer.with_syslog_identifier(NAME.into()).with_priority_mappings(priorities)
    });
    let syslog = journal.is_none().then(|| UnixDatagram::unbound().ok()).flatten();
    start(verbose, journal, syslog);
}

fn start(verbose: bool, journal: Option<tracing_journald::Layer>, syslog: Option<UnixDatagram>) {
    let level = if verbose { LevelFilter::DEBUG } else { LevelFilter::INFO };
    let subscriber =
        tracing_subscriber::registry().with(level).with(Lines { syslog }).with(journal);
    _ = tracing::subscriber::set_global_default(subscriber);
}

struct Lines {
    syslog: Option<UnixDatagram>,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(line, "{value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        _ = io::stderr().write_all(format!("{NAME}: {line}\n").as_bytes());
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
