//! The `explain` command: works out why SELinux stopped a pod, and what would help.
//!
//! The evidence is *denials* (the kernel's audit records), *messages* (what kubelet, the engines
//! and SELinux's tools print), and a pod's labels. The other modules only gather it into [`facts`],
//! and the first of the [`rules`] that fits those gives the cause and the remedy.
//!
//! [`input`] counts the denials and messages in a text. Unless a denial's own fields settle it:
//!
//! 1. [`users`] finds the containers that run at the denied process's level, and what they mount.
//! 2. [`lookup`] searches those mounts for the entry, and [`weighing`] decides what was found.
//!    If the container has gone, [`traces`] looks for the entry elsewhere.
//! 3. [`remedy`] offers a command, if a [`dry_run`] shows that `apply` would carry it out. It
//!    labels no more than the denial needs.
//!
//! [`events`] gathers the facts of messages, and [`labels`] those of a pod's labels. [`diagnosis`]
//! drives all of this, and [`finding::merge`] combines the findings that share a cause.

mod args;
mod diagnosis;
mod dry_run;
mod events;
mod facts;
mod finding;
mod input;
mod labels;
mod lookup;
mod node;
mod output;
mod probe;
mod remedy;
mod rules;
mod signs;
mod traces;
mod types;
mod users;
mod weighing;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use nix::poll::{PollFd, PollFlags, poll};
use selinux_relabel::internal::{Severity, pods_named};

pub use self::args::ExplainArgs;
use self::input::{Log, Tally};
use self::node::Node;
use crate::format::{Fatal, note, print, print_json};

const AUDIT_LOG: &str = "/var/log/audit/audit.log";
const SILENCE_MS: u16 = 2000;

pub fn run(args: &ExplainArgs) -> Result<Severity, Fatal> {
    let log = open(args)?;
    let read_node = || Node::read(args.node.places());
    // With a pod, the node is read first, since the pod's levels filter the log. Otherwise it is
    // read last, so that it is not out of date after a slow pipe.
    let early = args.pod.as_ref().map(|_| read_node()).transpose()?;
    let pod = match &early {
        Some(node) => Some(pods_named(args.pod.as_slice(), node.snapshot())?[0]),
        None => None,
    };
    let tally = match log {
        Some(log) => Tally::read(log, args.since, pod.map(users::levels_of))?,
        None => Tally::default(),
    };
    let node = match &early {
        Some(node) => node,
        None => &read_node()?,
    };

    let explanation = diagnosis::diagnose(&tally, node, pod)?;
    if args.json {
        print_json(&output::to_json(&explanation))?;
    } else {
        print(&output::to_text(&explanation, args.all))?;
    }
    Ok(Severity::Fine)
}

/// Opens the log. `None` if the audit log cannot be opened but a pod was named, whose labels can be
/// diagnosed without it.
fn open(args: &ExplainArgs) -> Result<Option<Log<'_>>, Fatal> {
    Ok(Some(match args.file.as_deref() {
        Some(file) if file != Path::new("-") => {
            (file, Box::new(File::open(file).map_err(|error| Fatal::input("open", file, error))?))
        }
        None if !is_piped() => match File::open(AUDIT_LOG) {
            // A busy node rotates its log within minutes.
            Ok(log) => match File::open(format!("{AUDIT_LOG}.1")) {
                Ok(earlier) => (AUDIT_LOG.as_ref(), Box::new(earlier.chain(log))),
                Err(_) => (AUDIT_LOG.as_ref(), Box::new(log)),
            },
            Err(_) if args.pod.is_some() => return Ok(None),
            Err(error) => {
                return Err(Fatal::bad_input(format!(
                    "cannot open {AUDIT_LOG}: {error}; without auditd, try `journalctl -b | relabel-helper explain`"
                )));
            }
        },
        file => {
            if file.is_none() && is_silent() {
                note("Waiting for a log on stdin. To read the audit log, add </dev/null.");
            }
            ("stdin".as_ref(), Box::new(io::stdin()))
        }
    }))
}

/// A terminal is no input, and nor is the `/dev/null` that a timer or a service gets.
fn is_piped() -> bool {
    let stdin = io::stdin().as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
    stdin.is_ok_and(|metadata| !metadata.file_type().is_char_device())
}

/// `ssh` without a terminal, and `kubectl exec -i`, leave a pipe open that nothing is written to.
fn is_silent() -> bool {
    poll(&mut [PollFd::new(io::stdin().as_fd(), PollFlags::POLLIN)], SILENCE_MS) == Ok(0)
}
