//! What the commands share to tell their results. Nothing here stores anything.
//!
//! Colour appears only on a terminal, and not with `NO_COLOR`.

pub mod escape;
pub mod json;
pub mod log;
pub mod row;
pub mod sentences;
pub mod suggest;
pub mod walk;

pub use self::row::Trouble;

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use selinux_relabel::Label;
use selinux_relabel::internal::{Problem, Severity};

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const STRONG: Style = Style::new().bold();

/// Why a command ends without a result: what the operator is told, and what it exits with.
#[derive(Clone, Debug)]
pub struct Fatal {
    pub severity: Severity,
    pub message: String,
}

impl Fatal {
    pub fn bad_input(message: impl Into<String>) -> Self {
        Self { severity: Severity::BadInput, message: message.into() }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self { severity: Severity::Failed, message: message.into() }
    }

    /// Something that the operator named could not be read.
    pub fn input(action: &str, path: &Path, cause: impl Display) -> Self {
        Self { severity: Severity::BadInput, ..Self::io(action, path, cause) }
    }

    pub fn io(action: &str, path: &Path, cause: impl Display) -> Self {
        Self::failed(format!("cannot {action} {}: {cause}", escape::text(path)))
    }
}

impl From<Problem> for Fatal {
    fn from(problem: Problem) -> Self {
        Self { severity: problem.severity(), message: sentences::problem(&problem) }
    }
}

impl From<selinux_relabel::Error> for Fatal {
    fn from(error: selinux_relabel::Error) -> Self {
        Problem::from(error).into()
    }
}

impl Display for Fatal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

pub fn exit_code(severity: Severity) -> u8 {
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

pub fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Prints to stdout. A reader that has seen enough is no error, but a full disk is.
pub fn print(lines: &[String]) -> Result<(), Fatal> {
    let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Fatal::failed(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print_json(document: &serde_json::Value) -> Result<(), Fatal> {
    print(&[without_controls(&format!("{document:#}"))])
}

/// JSON and TOML leave some control characters raw in a string, and a terminal would obey them.
pub fn without_controls(document: &str) -> String {
    let escaped = |c| match c {
        '\u{7f}'..='\u{9f}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    document.chars().map(escaped).collect()
}

/// Prints a line to stderr.
pub fn tell(line: impl Display) {
    _ = writeln!(anstream::stderr(), "{line}");
}

pub fn error(line: impl Display) {
    tell(format_args!("{} {line}", styled(BAD, "error:")));
}

pub fn note(line: impl Display) {
    tell(format_args!("{} {line}", styled(DOUBTFUL, "note:")));
}

/// `1,234,567`.
pub fn number(count: u64) -> impl Display {
    indicatif::HumanCount(count)
}

/// `1 pod`, `2 pods`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

pub fn time(elapsed: Duration) -> String {
    match elapsed.as_secs_f64() {
        seconds if seconds < 1.0 => format!("{:.1} ms", seconds * 1000.0),
        seconds => format!("{seconds:.1} s"),
    }
}

/// A label without its user and role, which say nothing about access.
pub fn short(label: &Label) -> String {
    format!("{}:{}", label.type_name(), label.level())
}
