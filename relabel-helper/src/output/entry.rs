//! What `status` says of the hook's entry, and of other files in hooks.d.

use std::fmt;
use std::path::Path;

use super::escape;
use super::install::words;
use super::no_install::{engine, list};
use super::status::{Line, line};
use crate::health::Entry;
use crate::store::hook_file::Fault;

pub(super) fn status(entry: &Entry) -> Line {
    match entry {
        Entry::Unknown(problem) => line("unknown", problem.to_string()).next("correct that file"),
        Entry::Containerd { file, spec, stray } => {
            super::containerd::status(file, spec, stray.as_deref())
        }
        Entry::Missing { search, stray, obstacle } => {
            let (engine, searched) = (engine(search.engine), list(&search.directories));
            let line = match stray.as_ref().map(escape::text) {
                Some(stray) => {
                    line("not_read", format!("{stray} is not read: {engine} looks in {searched}"))
                }
                None if searched.is_empty() => {
                    line("not_installed", format!("not installed: {engine}'s hooks_dir is empty"))
                }
                None => line("not_installed", format!("not installed in {searched}")),
            };
            let install = "run `relabel-helper install`".into();
            line.next(obstacle.as_ref().map_or(install, ToString::to_string))
        }
        Entry::Found { path, hides, binary, flags } => {
            let hides =
                hides.as_ref().map(|hidden| format!(", which hides {}", escape::text(hidden)));
            let place = escape::text(path) + &hides.unwrap_or_default();
            let Err(fault) = binary else {
                return installed(&place, flags);
            };
            let directory = escape::shell(path.parent().unwrap_or(path));
            // Without the flags, mending the entry would end an audit or a canary.
            let arguments = format!("{directory} {}", words(flags));
            line("broken", format!("{place}: {fault}"))
                .next(format!("run `relabel-helper install --hooks-dir {}`", arguments.trim_end()))
        }
    }
}

fn installed(place: &str, flags: &[String]) -> Line {
    let with = if flags.is_empty() { String::new() } else { format!(", with {}", words(flags)) };
    let line = line("installed", format!("installed as {place}{with}"));
    if flags.iter().any(|flag| flag == "--audit") {
        line.next("it labels nothing; once its findings look right, install it without --audit")
    } else {
        line
    }
}

pub(super) fn other_hook(path: &Path, fault: &Fault) -> Line {
    line("broken", format!("{}: {fault}", escape::text(path)))
        .next("correct or remove it, or CRI-O will not start, and Podman will start no container")
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable(cause) => f.write_str(&escape::text(cause.to_string())),
            Self::UnknownVersion(version) => write!(f, "unknown version {version:?}"),
            Self::Lacks(field) => write!(f, "it has no {field}"),
            Self::UnknownStage(stage) => write!(f, "unknown stage {stage:?}"),
            Self::OldSchema => {
                f.write_str("it has the schema 0.1.0, and the hook's entry needs 1.0.0")
            }
            Self::MissingBinary(path) => write!(f, "its binary {} is missing", escape::text(path)),
            Self::NotTheHook => {
                f.write_str("its args must be the program's name and then \"hook\"")
            }
            Self::WrongStages => {
                f.write_str("it needs exactly one stage, prestart or createRuntime")
            }
            Self::MatchesNothing => f.write_str("its condition matches no container"),
        }
    }
}
