//! Keeps CRI-O's drop-in and the [unit file](super::unit) that renews it together.
//!
//! A drop-in that nothing renews goes stale. So the unit file is written first and removed last.

use std::path::{Path, PathBuf};

use selinux_relabel::internal::Severity;

use super::engines::crio_config::{CrioConfig, OUR_DROP_IN};
use super::hook_file::Hook;
use super::search::is_same;
use super::try_skip::DropIn;
use super::unit::{self, UNIT_FILE, Unit};
use super::{binary, hooks_dir};
use crate::format::{Fatal, note, print};

/// `renew-drop-in`. It says nothing if skipping is off, since every package's installation runs it.
pub fn renew(is_on_node: bool) -> Result<Severity, Fatal> {
    if files().is_empty() {
        return Ok(Severity::Fine);
    }
    match write(is_on_node) {
        Ok(lines) => print(&lines).map(|()| Severity::Fine),
        Err(cause) => {
            let outcome = match remove(&existing(&[OUR_DROP_IN])) {
                Ok(()) => "CRI-O will start without it, and walk every volume".into(),
                Err(stuck) => stuck.message,
            };
            Err(Fatal::failed(format!("cannot renew {OUR_DROP_IN}: {cause}; {outcome}")))
        }
    }
}

fn write(is_on_node: bool) -> Result<Vec<String>, Fatal> {
    let mut lines = Vec::new();
    // Release 0.2.0 wrote the drop-in alone.
    if !has_unit_file() {
        let hooks = || Some(Hook::read(&hooks_dir::entry_in_force(None)?)?.path);
        let binary = own_binary(is_on_node).or_else(hooks).ok_or_else(|| {
            Fatal::failed(
                "systemd cannot run this binary where it is; run `relabel-helper install --try-skip` \
                 with --copy-to",
            )
        })?;
        let unit = Unit { binary, is_by_daemon_set: false };
        unit.write()?;
        lines.extend([format!("installed {UNIT_FILE}"), unit.summary()]);
    }
    let drop_in = DropIn::plan(&CrioConfig::read()?)?;
    let news = if drop_in.write()? { "is renewed for CRI-O's next start" } else { "is up to date" };
    lines.extend([format!("{OUR_DROP_IN} {news}"), drop_in.summary()]);
    Ok(lines)
}

/// This binary, if systemd may run it where it is. It comes before an installed hook's binary,
/// which may be of a release that cannot renew, or the DaemonSet's.
pub fn own_binary(is_on_node: bool) -> Option<PathBuf> {
    let is_fit = |path: &PathBuf| path.to_str().is_some() && binary::check_place(path).is_ok();
    binary::own_path().ok().filter(|path| !is_on_node && is_fit(path))
}

/// Those of the two files that exist, in the order in which to remove them.
pub fn files() -> Vec<PathBuf> {
    existing(&[OUR_DROP_IN, UNIT_FILE])
}

/// The [`files`], if they are `binary`'s to remove. The DaemonSet, which runs `--on-node`, removes
/// only what it wrote. A drop-in without a unit file names no binary, so `takes_ownerless` decides.
pub fn files_of(binary: &Path, is_on_node: bool, takes_ownerless: bool) -> Vec<PathBuf> {
    let is_owner = match Unit::read() {
        Some(unit) => is_same(&unit.binary, binary) && (unit.is_by_daemon_set || !is_on_node),
        None => takes_ownerless && !is_on_node && !has_unit_file(),
    };
    if is_owner {
        return files();
    }
    if !files().is_empty() {
        note(
            "CRI-O's drop-in stays, since it belongs to another installation; `relabel-helper \
             install --no-try-skip` removes it",
        );
    }
    Vec::new()
}

pub fn remove(files: &[PathBuf]) -> Result<(), Fatal> {
    hooks_dir::remove(files)?;
    if files.contains(&UNIT_FILE.into()) {
        unit::reload_systemd();
    }
    Ok(())
}

pub fn has_unit_file() -> bool {
    !existing(&[UNIT_FILE]).is_empty()
}

fn existing(paths: &[&str]) -> Vec<PathBuf> {
    paths.iter().map(PathBuf::from).filter(|path| path.symlink_metadata().is_ok()).collect()
}
