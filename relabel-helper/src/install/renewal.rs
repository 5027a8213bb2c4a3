//! The *unit file*: our addition to `crio.service`, which renews CRI-O's drop-in at each start.
//!
//! A drop-in that nothing renews goes stale. So the unit file is written first and removed last.

use std::fs;
use std::path::{Path, PathBuf};

use selinux_relabel::internal::Severity;
use serde_json::Value;

use super::engines::crio_config::{CrioConfig, OUR_DROP_IN};
use super::hook_file::Hook;
use super::hooks_dir::is_same;
use super::try_skip::DropIn;
use super::{binary, engines, hooks_dir};
use crate::format::{Fatal, escape, note, print};
use crate::state::whole_file;

pub const UNIT_DIRECTORY: &str = "/etc/systemd/system/crio.service.d";
pub const UNIT_FILE: &str = "/etc/systemd/system/crio.service.d/zz-relabel-helper.conf";
/// The file's first line.
const FORMAT: &str = "# relabel-helper try-skip unit, format 1";
const NOTICE: &str = "\
# Written by `relabel-helper install --try-skip`, and removed by `relabel-helper uninstall`.
# The old drop-in goes first, so that a renewal that fails leaves none, and CRI-O still starts.";
const BY_DAEMON_SET: &str = "# The DaemonSet wrote this, and removes it when its setting is off.\n";
/// With `-` a failure does not stop CRI-O, and with `+` the service's own restrictions do not
/// apply.
const RUN: &str = "ExecStartPre=-+";
/// CRI-O's unit has no time limit of its own for starting.
const BEFORE_BINARY: &str = "/usr/bin/timeout 60 ";
const AFTER_BINARY: &str = " renew-drop-in";

pub struct Unit {
    /// The binary that renews the drop-in, and so owns both files.
    pub binary: PathBuf,
    /// An operator can name the DaemonSet's binary too, so that alone does not tell.
    pub is_by_daemon_set: bool,
}

impl Unit {
    /// `None` if there is no file, or it is not as this release writes it.
    pub fn read() -> Option<Self> {
        let text = fs::read_to_string(UNIT_FILE).ok()?;
        let mut commands = text.strip_prefix(FORMAT)?.strip_prefix('\n')?.lines();
        let word = commands.find_map(|line| {
            line.strip_prefix(RUN)?.strip_prefix(BEFORE_BINARY)?.strip_suffix(AFTER_BINARY)
        })?;
        let binary = serde_json::from_str(&word.replace("%%", "%").replace("$$", "$")).ok()?;
        Some(Self { binary, is_by_daemon_set: text.contains(BY_DAEMON_SET) })
    }

    pub fn text(&self) -> String {
        // systemd reads every escape of a JSON string, and then expands `%` and `$`.
        let quoted = Value::from(escape::json(&self.binary)).to_string();
        let word = quoted.replace('%', "%%").replace('$', "$$");
        let author = if self.is_by_daemon_set { BY_DAEMON_SET } else { "" };
        format!(
            "{FORMAT}\n{NOTICE}\n{author}[Service]\n{RUN}/bin/rm -f {OUR_DROP_IN}\n\
             {RUN}{BEFORE_BINARY}{word}{AFTER_BINARY}\n"
        )
    }

    pub fn is_written(&self) -> bool {
        fs::read(UNIT_FILE).is_ok_and(|old| old == self.text().as_bytes())
    }

    pub fn write(&self) -> Result<(), Fatal> {
        if !self.is_written() {
            whole_file::replace_text(UNIT_FILE.as_ref(), &self.text())?;
            reload_systemd();
        }
        Ok(())
    }

    pub fn summary(&self) -> String {
        format!("each start of CRI-O runs: {}{AFTER_BINARY}", escape::shell(&self.binary))
    }
}

/// Does nothing where systemd does not run, as in an image that is being built.
fn reload_systemd() {
    if Path::new("/run/systemd/system").exists()
        && let Err(error) = engines::output_of("systemctl", &["daemon-reload"])
    {
        let cause = escape::text(error.to_string());
        note(format!(
            "`systemctl daemon-reload` failed ({cause}); run it before you restart CRI-O"
        ));
    }
}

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
        reload_systemd();
    }
    Ok(())
}

pub fn has_unit_file() -> bool {
    !existing(&[UNIT_FILE]).is_empty()
}

fn existing(paths: &[&str]) -> Vec<PathBuf> {
    paths.iter().map(PathBuf::from).filter(|path| path.symlink_metadata().is_ok()).collect()
}
