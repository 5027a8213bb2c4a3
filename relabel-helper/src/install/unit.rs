//! The *unit file*: our addition to `crio.service`, which renews CRI-O's drop-in at each start.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::engines::crio_config::OUR_DROP_IN;
use crate::format::{Fatal, escape, note};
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
            let path = Path::new(UNIT_FILE);
            whole_file::replace(path, whole_file::with_text(&self.text()))
                .map_err(|error| Fatal::io("write", path, error))?;
            reload_systemd();
        }
        Ok(())
    }

    pub fn summary(&self) -> String {
        format!("each start of CRI-O runs: {}{AFTER_BINARY}", escape::shell(&self.binary))
    }
}

/// Does nothing where systemd does not run, as in an image that is being built.
pub fn reload_systemd() {
    if !Path::new("/run/systemd/system").exists() {
        return;
    }
    let cause = match Command::new("systemctl").arg("daemon-reload").stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => return,
        Ok(output) => {
            let log = String::from_utf8_lossy(&output.stderr);
            log.lines().last().map_or_else(|| output.status.to_string(), escape::text)
        }
        Err(error) => error.to_string(),
    };
    note(format!("`systemctl daemon-reload` failed ({cause}); run it before you restart CRI-O"));
}
