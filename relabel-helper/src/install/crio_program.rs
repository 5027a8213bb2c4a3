//! What only the `crio` program can tell: its version, and the handlers that are built into it.

use std::fmt::{self, Display};
use std::io;

use super::engines::config_file::{ConfigFile, Tables};
use super::engines::crio_config::HANDLERS;
use super::engines::output_of;
use super::try_skip::NoSkip;
use crate::format::escape;

const PROGRAM: &str = "crio";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

pub fn version() -> Result<Version, NoSkip> {
    const ARGUMENTS: &[&str] = &["--version"];
    let answer = ask(ARGUMENTS)?;
    let line = answer.lines().next().unwrap_or_default();
    parse_version(line).ok_or_else(|| no_answer(ARGUMENTS, line))
}

/// CRI-O's built-in runtime handlers, as they are before any configuration file is read.
///
/// The files are left out because, with them, `crio config` would omit some of a handler's fields,
/// and fold the deprecated `conmon_*` settings into others. Nothing is lost: CRI-O applies those
/// settings, and `cgroup_manager`, to our copy of a handler as well.
pub fn built_in_handlers() -> Result<Tables, NoSkip> {
    const ARGUMENTS: &[&str] = &["--config=", "--config-dir=", "config", "--default"];
    let text = handlers_in(&ask(ARGUMENTS)?);
    let handlers =
        ConfigFile::parse("CRI-O", PROGRAM.into(), &text).and_then(|file| file.tables(&HANDLERS));
    handlers.ok().filter(|handlers| !handlers.is_empty()).ok_or_else(|| {
        NoSkip::Unknown("`crio config --default` shows no runtime handler, so the built-in one cannot be copied".into())
    })
}

/// Cuts the handlers' tables out of the output of `crio config`. They end at the first comment. The
/// settings after that belong to `[crio.runtime]` but have no header, so they would be parsed as
/// part of the last handler.
fn handlers_in(template: &str) -> String {
    let lines = template.lines().skip_while(|line| !line.starts_with("[crio.runtime.runtimes."));
    lines.take_while(|line| !line.starts_with('#')).flat_map(|line| [line, "\n"]).collect()
}

fn ask(arguments: &[&str]) -> Result<String, NoSkip> {
    output_of(PROGRAM, arguments).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => NoSkip::NoCrio,
        _ => no_answer(arguments, &error.to_string()),
    })
}

fn no_answer(arguments: &[&str], said: &str) -> NoSkip {
    let (arguments, said) = (arguments.join(" "), escape::text(said));
    NoSkip::Unknown(format!("`crio {arguments}` gave no usable answer: {said}"))
}

fn parse_version(line: &str) -> Option<Version> {
    let word = line.strip_prefix("crio version ")?.trim_start_matches('v');
    let mut numbers = word.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().ok());
    Some(Version(numbers.next()??, numbers.next()??, numbers.next()??))
}

#[test]
fn a_distributions_suffix_is_no_part_of_the_version() {
    for (line, version) in [
        ("crio version 1.34.11", Some(Version(1, 34, 11))),
        ("crio version 1.31.5-5.rhaos4.18.git6dfa0a6.el9", Some(Version(1, 31, 5))),
        ("crio version 1.35", None),
        ("podman version 5.4.2", None),
    ] {
        assert_eq!(parse_version(line), version, "{line}");
    }
}
