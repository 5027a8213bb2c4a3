//! Everything that is printed. Colour appears only on a terminal, and not with `NO_COLOR`.

pub mod json;
mod progress;
pub mod text;

use std::fmt::Display;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

pub use self::progress::Progress;
use crate::exit::{Exit, Fatal};

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const STRONG: Style = Style::new().bold();

pub fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Prints to stdout. A reader that has seen enough is no error, but a full disk is.
pub fn print(lines: &[String]) -> Result<(), Fatal> {
    let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Fatal::new(Exit::Failed, format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print_json(document: &serde_json::Value) -> Result<(), Fatal> {
    // JSON leaves some control characters raw, and a terminal would obey them.
    let text = format!("{document:#}");
    let text = text.chars().map(|c| match c {
        '\u{7f}'..='\u{9f}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    });
    print(&[text.collect()])
}

/// Prints a line to stderr.
pub fn tell(line: impl Display) {
    _ = writeln!(anstream::stderr(), "{line}");
}

pub fn note(line: impl Display) {
    tell(format_args!("{} {line}", styled(DOUBTFUL, "note:")));
}

pub fn fatal(error: &Fatal, as_json: bool) -> Exit {
    tell(format_args!("{} {error}", styled(BAD, "error:")));
    if as_json {
        _ = print_json(
            &serde_json::json!({ "error": error.message, "exit_code": error.exit.code() }),
        );
    }
    error.exit
}

/// `1,234,567`.
pub fn number(count: u64) -> impl Display {
    indicatif::HumanCount(count)
}

/// `1 pod`, `2 pods`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}
