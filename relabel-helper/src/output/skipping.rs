//! What `install`, `uninstall` and `status` say about CRI-O skipping its own walk.

use std::fmt::{self, Display, Formatter};

use super::escape::text;
use super::status::{Line, line};
use crate::health::{Drift, Skipping};
use crate::model::{NoSkip, Problem, Version};
use crate::store::crio_config::OUR_DROP_IN;
use crate::store::try_skip::{ANNOTATION, DropIn};

/// The comment at the head of the drop-in.
pub const NOTICE: &str = "\
# Written by `relabel-helper install --try-skip`, and removed by `relabel-helper uninstall`.
# Each table is a copy of a runtime handler's, with one default annotation added, and hides the
# original. Do not edit it: change the original, run that command again, and restart CRI-O.
";
pub(super) const RESTART: &str = "restart CRI-O, as with `systemctl restart crio`";
const AGAIN: &str = "run `relabel-helper install --try-skip`, and restart CRI-O";

pub(super) fn handlers(plan: &DropIn) -> String {
    let but = match &plan.opted_out[..] {
        [] => String::new(),
        names => format!("; not for {}, whose own default_annotations say otherwise", list(names)),
    };
    skips_for(&plan.skipping()) + &but
}

pub(super) fn status(skipping: &Skipping) -> Line {
    match skipping {
        Skipping::Off => line("off", "off: CRI-O walks each volume for every container")
            .next("optional, for large volumes on CRI-O: run `relabel-helper install --try-skip`"),
        Skipping::Impossible => line("off", "off: containerd cannot skip its walk of a volume"),
        Skipping::ByHand(names) => {
            line("on", format!("on, by its own configuration: {}", skips_for(names)))
        }
        Skipping::On { plan, awaits_restart: false } => {
            line("on", format!("on: {}", handlers(plan)))
        }
        Skipping::On { plan, awaits_restart: true } => {
            line("awaits_restart", format!("on after a restart: {}", handlers(plan))).next(RESTART)
        }
        Skipping::Outdated(drifts) => {
            let drifts = drifts.iter().map(|(name, drift)| format!("{} {drift}", text(name)));
            let drifts = drifts.collect::<Vec<_>>().join("; ");
            line("outdated", format!("{OUR_DROP_IN} is out of date: {drifts}")).next(AGAIN)
        }
        Skipping::Broken(problem) => line("broken", problem.to_string()).next(AGAIN),
        Skipping::Obstructed(problem) => {
            let state = match problem {
                Problem::NoSkip(NoSkip::LaterFile { .. }) => "overridden",
                Problem::NoSkip(
                    NoSkip::NoCrio | NoSkip::NoAnswer { .. } | NoSkip::NoBuiltInHandler,
                )
                | Problem::Input { .. }
                | Problem::Config { .. } => "unknown",
                _ => "broken",
            };
            line(state, problem.to_string())
                .next(format!("correct that and {AGAIN}; or remove {OUR_DROP_IN}"))
        }
    }
}

fn skips_for(names: &[String]) -> String {
    format!("CRI-O skips a volume whose top is right, for pods of {}", list(names))
}

fn list(names: &[String]) -> String {
    names.iter().map(text).collect::<Vec<_>>().join(", ")
}

impl Display for Drift {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed(keys) => {
                write!(f, "has changed in {}, but this file still has the old values", list(keys))
            }
            Self::Added => f.write_str("is missing from this file, and so does not skip"),
            Self::Removed => f.write_str("was removed, but this file still defines it"),
            Self::DecidesItself => {
                f.write_str("now sets the annotation itself, but this file overrides that")
            }
        }
    }
}

impl Display for NoSkip {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Containerd => f.write_str(
                "containerd cannot skip its walk of a volume; --try-skip is only for CRI-O",
            ),
            Self::NoCrio => f.write_str(
                "--try-skip needs CRI-O, and there is no crio on PATH; containerd cannot skip its walk",
            ),
            Self::NoAnswer { arguments, said } => {
                write!(f, "`crio {}` gave no usable answer: {}", arguments.join(" "), text(said))
            }
            Self::NoBuiltInHandler => f.write_str(
                "`crio config --default` shows no runtime handler, so the built-in one cannot be copied",
            ),
            Self::TooOld { found, oldest } => write!(
                f,
                "CRI-O {found} is too old for --try-skip, which needs the default_annotations of \
                 {oldest} or later"
            ),
            Self::LaterFile { file, handler } => write!(
                f,
                "{} defines the handler {}, and overrides {OUR_DROP_IN}, since CRI-O reads it \
                 later; give it a name that sorts earlier",
                text(file),
                text(handler)
            ),
            Self::ActivatesWorkload(name) => write!(
                f,
                "{ANNOTATION} activates CRI-O's workload {}, which would then apply to every pod; \
                 remove that workload, or give it another activation_annotation",
                text(name)
            ),
            Self::UnfitDefaults(name) => {
                write!(f, "the default_annotations of CRI-O's handler {} is not a table", text(name))
            }
            Self::AllOptedOut => write!(
                f,
                "every handler of CRI-O's sets {ANNOTATION} to something other than \"true\"; take \
                 it out of the default_annotations of those that should skip"
            ),
            Self::UnknownFormat(path) => {
                write!(f, "{} does not have the format that this release writes", text(path))
            }
        }
    }
}

impl Display for Version {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}
