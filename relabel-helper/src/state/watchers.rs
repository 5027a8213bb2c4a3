//! What a running `watch` does for this node. For each duty it holds a read lock on an empty file,
//! which the kernel releases however the process ends.

use std::fs::File;
use std::path::PathBuf;
use std::time::SystemTime;
use std::{fmt, io};

use nix::fcntl::{FcntlArg, fcntl};
use serde::{Deserialize, Serialize};

use super::RunFile;

const HOOKING_FILE: &str = "hooking-v1.json";

const SWITCH_NRI_ON: &str = "if containerd is running, put `[plugins.\"io.containerd.nri.v1.nri\"]` and `disable = false` \
                                 into its config.toml of `version = 2` or later, or on k3s and RKE2 into the \
                                 template beside that, and restart it";

/// The name of the duty's lock file.
#[derive(Clone, Copy)]
pub struct Duty(&'static str);

/// How `watch --hook` fares.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hooking {
    ByEntry,
    /// Holds the hook's binary and arguments.
    ThroughNri(PathBuf, Vec<String>),
    NoSocket,
    Refused,
    Failed(String),
}

impl Duty {
    pub const REPAIRING: Self = Self("repairing.lock");
    pub const HOOKING: Self = Self("hooking.lock");

    /// Counts as running until the returned file is closed.
    pub fn announce(self) -> io::Result<File> {
        let file = RunFile::named(self.0).open_to_edit()?;
        fcntl(&file, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_RDLCK)))?;
        Ok(file)
    }

    /// Takes no lock, so that two who ask cannot mistake each other for a `watch`.
    pub fn is_running(self) -> bool {
        let mut lock = whole_file(libc::F_WRLCK);
        let file = File::open(RunFile::named(self.0).path);
        file.is_ok_and(|file| fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok())
            && i32::from(lock.l_type) != libc::F_UNLCK
    }
}

impl Hooking {
    /// With the time since which it has been so. `None` unless a `watch --hook` is running.
    pub fn now() -> Option<(Self, SystemTime)> {
        let file = Duty::HOOKING.is_running().then(|| RunFile::named(HOOKING_FILE))?;
        Some((file.load().ok()??, file.path.metadata().ok()?.modified().ok()?))
    }

    pub fn save(&self) -> io::Result<()> {
        RunFile::named(HOOKING_FILE).save(self)
    }

    /// `None` if the hook is in force.
    pub fn next_step(&self) -> Option<&'static str> {
        match self {
            Self::ByEntry | Self::ThroughNri(..) => None,
            Self::NoSocket => Some(SWITCH_NRI_ON),
            Self::Refused => Some(
                "if containerd's validator has `reject_oci_hook_adjustment`, take that out and restart \
                 containerd; otherwise see its log, and restart `watch`",
            ),
            Self::Failed(_) => Some("it keeps trying"),
        }
    }
}

impl fmt::Display for Hooking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self {
            Self::ByEntry => return f.write_str("the hook's entry is in hooks.d"),
            Self::ThroughNri(..) => return f.write_str("new containers get the hook through NRI"),
            Self::NoSocket => "no engine listens for NRI plugins",
            Self::Refused => "the engine rejects containers that have it, so it is withheld",
            Self::Failed(cause) => cause,
        };
        write!(f, "the hook is not in force: {cause}")
    }
}

fn whole_file(kind: i32) -> libc::flock {
    let l_type = kind.try_into().expect("a kind of lock is a small number");
    libc::flock { l_type, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 }
}
