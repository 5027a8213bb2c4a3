//! Everything that a user reads. Colour appears only on a terminal, and not with `NO_COLOR`.

pub mod containerd;
mod entry;
mod escape;
pub mod explanation;
pub mod hook;
pub mod install;
pub mod json;
pub mod lasting;
pub mod log;
mod no_install;
mod off_node;
mod progress;
mod row;
mod sentences;
pub mod skipping;
pub mod status;
mod suggest;
pub mod text;
pub mod undo;
pub mod watch;

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use selinux_relabel::Label;

pub use self::progress::Terminal;
use crate::model::Problem;

const GOOD: Style = AnsiColor::Green.on_default();
const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
const BAD: Style = AnsiColor::Red.on_default();
const STRONG: Style = Style::new().bold();

fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Prints to stdout. A reader that has seen enough is no error, but a full disk is.
pub fn print(lines: &[String]) -> Result<(), Problem> {
    let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Problem::Output(error.into()))
        }
        _ => Ok(()),
    }
}

pub fn print_json(document: &serde_json::Value) -> Result<(), Problem> {
    print(&[without_controls(&format!("{document:#}"))])
}

/// JSON and TOML leave some control characters raw in a string, and a terminal would obey them.
fn without_controls(document: &str) -> String {
    let escaped = |c| match c {
        '\u{7f}'..='\u{9f}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    document.chars().map(escaped).collect()
}

/// Prints a line to stderr.
fn tell(line: impl Display) {
    _ = writeln!(anstream::stderr(), "{line}");
}

pub fn note(line: impl Display) {
    tell(format_args!("{} {line}", styled(DOUBTFUL, "note:")));
}

/// Tells why a command ended early. `exit_code` is given if it was to print JSON.
pub fn fatal(problem: &Problem, exit_code: Option<u8>) {
    tell(format_args!("{} {problem}", styled(BAD, "error:")));
    if let Some(exit_code) = exit_code {
        _ = print_json(
            &serde_json::json!({ "error": problem.to_string(), "exit_code": exit_code }),
        );
    }
}

/// `1,234,567`.
fn number(count: u64) -> impl Display {
    indicatif::HumanCount(count)
}

/// `1 pod`, `2 pods`.
fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

fn time(elapsed: Duration) -> String {
    match elapsed.as_secs_f64() {
        seconds if seconds < 1.0 => format!("{:.1} ms", seconds * 1000.0),
        seconds => format!("{seconds:.1} s"),
    }
}

/// A label without its user and role, which say nothing about access.
fn short(label: &Label) -> String {
    format!("{}:{}", label.type_name(), label.level())
}
