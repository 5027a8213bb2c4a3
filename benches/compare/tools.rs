//! The relabellers, each timed for one run.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{XattrFlags, lsetxattr};

use crate::kernel::Kernel;
use crate::storage::{self, ATTRIBUTE, Volume};

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Ours,
    Threads(usize),
    WithoutRecord,
    WithoutXattrat,
    WithoutOpenat2,
    Floor,
    Go,
    Chcon,
    Setfiles,
    /// The shell loop that operators fall back on. It is given the names, and so lists nothing.
    Xargs,
}

impl Tool {
    pub fn name(self) -> String {
        let name = match self {
            Self::Threads(number) => return format!("relabel-helper --threads {number}"),
            Self::Ours => "relabel-helper",
            Self::WithoutRecord => "relabel-helper --no-undo",
            Self::WithoutXattrat => "relabel-helper, as before 6.13",
            Self::WithoutOpenat2 => "relabel-helper, as before 5.6",
            Self::Floor => "floor",
            Self::Go => "opencontainers/selinux",
            Self::Chcon => "chcon -R",
            Self::Setfiles => "setfiles -T 0",
            Self::Xargs => "xargs -P30 setfattr",
        };
        name.into()
    }
}

/// The two binaries, copied to a tmpfs so that dropping the cache does not slow their start.
pub struct Programs {
    pub helper: &'static str,
    go: &'static str,
}

impl Programs {
    pub fn in_private_namespace(helper: &Path, go: &Path) -> Self {
        let programs = Self { helper: "/run/relabel-helper", go: "/run/go-chcon" };
        let binaries = [helper, go].map(|path| fs::read(path).unwrap());
        storage::enter_private_namespace();
        for (path, binary) in [programs.helper, programs.go].into_iter().zip(binaries) {
            fs::write(path, binary).unwrap();
            storage::sh(&format!("chmod +x {path}"));
        }
        programs
    }

    pub fn run(&self, tool: Tool, volume: &Volume, label: &str) -> Duration {
        let top = volume.top.to_str().unwrap();
        let ours = [self.helper, "apply", "--context", label, top];
        match tool {
            Tool::Ours => time(&ours),
            Tool::Threads(number) => {
                time(&[&ours[..], &["--threads", &number.to_string()]].concat())
            }
            Tool::WithoutRecord => time(&[&ours[..], &["--no-undo"]].concat()),
            Tool::WithoutXattrat => Kernel::WithoutXattrat.run(|| time(&ours)),
            Tool::WithoutOpenat2 => Kernel::WithoutOpenat2.run(|| time(&ours)),
            Tool::Floor => floor(volume, label),
            Tool::Go => time(&[self.go, label, top]),
            Tool::Chcon => time(&["chcon", "-R", label, top]),
            Tool::Xargs => {
                fs::write("/run/names", volume.hundreds()).unwrap();
                let script =
                    format!(r#"cd "$0" && setfattr -h -n security.selinux -v {label} "$@""#);
                time(&["xargs", "-a", "/run/names", "-P30", "-L1", "sh", "-c", &script])
            }
            Tool::Setfiles => {
                fs::write("/run/contexts", format!("/.* {label}\n")).unwrap();
                time(&["setfiles", "-F", "-m", "-T", "0", "/run/contexts", top])
            }
        }
    }

    /// The time of one run of ours, and its largest resident size in KiB.
    pub fn peak_memory(&self, arguments: &[&str]) -> (Duration, u64) {
        let words = [&["time", "-f", "%M", "-o", "/run/peak", self.helper], arguments].concat();
        (time(&words), fs::read_to_string("/run/peak").unwrap().trim().parse().unwrap())
    }
}

fn time(words: &[&str]) -> Duration {
    time_with_input(words, Stdio::null())
}

pub fn time_with_input(words: &[&str], input: impl Into<Stdio>) -> Duration {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).stdin(input).stdout(Stdio::null()).stderr(Stdio::null());
    let started = Instant::now();
    let status = command.status().unwrap();
    let elapsed = started.elapsed();
    assert!(status.success(), "{words:?}: {status}");
    elapsed
}

/// One write for each name and nothing else, on every core.
fn floor(volume: &Volume, label: &str) -> Duration {
    let value = format!("{label}\0");
    volume.for_each_name(|name| {
        lsetxattr(name, ATTRIBUTE, value.as_bytes(), XattrFlags::empty()).unwrap();
    })
}
