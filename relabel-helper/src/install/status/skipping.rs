//! Checks whether CRI-O is set to skip its own relabel of a volume whose top is already right.
//!
//! `install --try-skip` sets that up with a drop-in file, which holds a copy of each of CRI-O's
//! runtime handlers (see [`try_skip`]). The copies hide the originals, so this also checks that
//! they are still up to date, and that CRI-O's next start will renew them.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Check;
use crate::format::{Fatal, escape};
use crate::install::engines::config_file::Tables;
use crate::install::engines::crio_config::{CrioConfig, HANDLERS, OUR_DROP_IN, SOCKET};
use crate::install::renewal::{UNIT_FILE, Unit};
use crate::install::try_skip::{self, DropIn, NoSkip, RESTART};
use crate::install::{binary, crio_program, engines, renewal};

const AGAIN: &str = "run `relabel-helper install --try-skip`, and restart CRI-O";

/// Runs `crio` only if a file of ours is there, or a handler has the annotation's newer name.
pub fn check() -> Check {
    if renewal::files().is_empty() {
        return without_drop_in();
    }
    let copies = match try_skip::installed() {
        Ok(copies) => copies,
        Err(fatal) => return Check::problem("broken", fatal.message).next(AGAIN),
    };
    if let Some((detail, command)) = why_not_renewed() {
        return Check::problem("not_renewed", detail)
            .next(format!("run `relabel-helper {command}`"));
    }
    compared(copies.as_ref()).unwrap_or_else(|cause| {
        let state = match cause {
            NoSkip::Overridden(_) => "overridden",
            NoSkip::NoCrio | NoSkip::Unknown(_) => "unknown",
            NoSkip::Unfit(_) => "broken",
        };
        Check::problem(state, Fatal::from(cause).message)
            .next("correct that and restart CRI-O; or run `relabel-helper install --no-try-skip`")
    })
}

/// Why CRI-O's next start would not renew the drop-in, and the command that mends that.
fn why_not_renewed() -> Option<(String, &'static str)> {
    if !renewal::has_unit_file() {
        let detail = format!("nothing renews {OUR_DROP_IN}, since {UNIT_FILE} is missing");
        return Some((detail, "renew-drop-in"));
    }
    let detail = match Unit::read().map(|unit| unit.binary) {
        None => format!("{UNIT_FILE} does not have the format that this release writes"),
        Some(path) if binary::check_runnable(&path).is_ok() => return None,
        Some(path) => {
            format!("{} is to renew the drop-in, but is gone or cannot be run", escape::text(path))
        }
    };
    Some((detail, "install --try-skip"))
}

/// Ignores a configuration that cannot be read, since the check of the hook's entry reports that.
fn without_drop_in() -> Check {
    if !engines::is_crio() {
        return Check::ok("off", "off: only CRI-O can skip its walk of a volume");
    }
    let handlers = CrioConfig::read().and_then(|config| config.tables(&HANDLERS));
    let mut handlers = handlers.unwrap_or_default();
    let version = LazyCell::new(|| crio_program::version().ok());
    handlers.retain(|_, table| try_skip::skips(table, || *version) == Some(true));
    if handlers.is_empty() {
        return Check::ok("off", "off: CRI-O walks each volume for every container")
            .next("optional, for large volumes on CRI-O: run `relabel-helper install --try-skip`");
    }
    let skips = try_skip::skips_for(&handlers.into_keys().collect::<Vec<_>>());
    Check::ok("on", format!("on, by its own configuration: {skips}"))
}

/// Compares the `copies` in the drop-in, if there is one, with what a renewal would write.
fn compared(copies: Option<&Tables>) -> Result<Check, NoSkip> {
    let config = CrioConfig::read()?;
    let plan = DropIn::plan(&config)?;
    let Some(copies) = copies else {
        let detail = format!(
            "{OUR_DROP_IN} is missing, so CRI-O walks each volume; if a renewal failed, \
             `journalctl -u crio` says why"
        );
        return Ok(Check::problem("missing", detail).next(AGAIN));
    };
    let names: BTreeSet<_> = copies.keys().chain(plan.copies.keys()).collect();
    let describe =
        |name| Some(format!("{} {}", escape::text(name), difference(name, copies, &plan)?));
    let differences: Vec<_> = names.into_iter().filter_map(describe).collect();
    if !differences.is_empty() {
        let detail = format!("{OUR_DROP_IN} is out of date: {}", differences.join("; "));
        return Ok(Check::problem("outdated", detail).next(format!("{RESTART}, which renews it")));
    }
    let socket = config.setting(&["crio", "api", "listen"])?.unwrap_or(PathBuf::from(SOCKET));
    // CRI-O makes its socket as it starts, so a socket older than the drop-in means that CRI-O has
    // not read the drop-in yet.
    Ok(match [&*socket, Path::new(OUR_DROP_IN)].map(|path| path.metadata()?.modified()) {
        [Ok(started), Ok(written)] if started < written => {
            Check::ok("awaits_restart", format!("on after a restart: {}", plan.summary()))
                .next(RESTART)
        }
        _ => Check::ok("on", format!("on: {}", plan.summary())),
    })
}

/// How a handler differs from our copy of it.
fn difference(name: &String, copies: &Tables, plan: &DropIn) -> Option<String> {
    Some(match (copies.get(name), plan.copies.get(name)) {
        (Some(old), Some(new)) => {
            let mut keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
            keys.retain(|key| old.get(*key) != new.get(*key));
            keys.first()?;
            format!("has changed in {}, but this file still has the old values", escape::list(keys))
        }
        (None, _) => "is missing from this file, and so does not skip".into(),
        _ if plan.already_on.contains(name) || plan.opted_out.contains(name) => {
            "now sets the annotation itself, but this file overrides that".into()
        }
        _ => "was removed, but this file still defines it".into(),
    })
}
