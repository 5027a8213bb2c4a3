//! `explain`: from denials, messages and labels to the pod, the volume, the cause and the fix.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use nix::poll::{PollFd, PollFlags, poll};
use selinux_relabel::internal::Severity;

use super::diagnosis::diagnose;
use super::input::{Filter, Tally, Unreadable};
use super::node::Node;
use super::{ExplainArgs, output};
use crate::format::{Fatal, escape, note, print, print_json};

const AUDIT_LOG: &str = "/var/log/audit/audit.log";
const SILENCE_MS: u16 = 2000;

pub fn run(args: &ExplainArgs) -> Result<Severity, Fatal> {
    let input = open(args)?;
    let read_node = || Node::read(args.node.places());
    // With a pod, the node is read first, since the pod's levels filter the log. Otherwise it is
    // read last, so that it is not out of date after a slow pipe.
    let early = args.pod.as_ref().map(|_| read_node()).transpose()?;
    let pod =
        early.as_ref().zip(args.pod.as_ref()).map(|(node, name)| node.pod(name)).transpose()?;
    let filter = Filter { since: args.since, levels: pod.map(Node::levels_of) };
    let name = input.as_ref().map(|(name, _)| *name);
    let tally = input.map(|input| read(input, &filter)).transpose()?.unwrap_or_default();
    let node = match &early {
        Some(node) => node,
        None => &read_node()?,
    };

    let findings = diagnose(&tally, node, pod)?;
    if args.json {
        print_json(&output::to_json(&findings, node))?;
    } else {
        print(&output::to_text(&findings, name, node, args.all))?;
    }
    Ok(Severity::Fine)
}

/// A log's name and text.
type Input<'a> = (&'a Path, Box<dyn Read>);

/// Opens the log. `None` if the audit log cannot be opened but a pod was named, whose labels can be
/// diagnosed without it.
fn open(args: &ExplainArgs) -> Result<Option<Input<'_>>, Fatal> {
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

fn read((name, text): Input<'_>, filter: &Filter) -> Result<Tally, Fatal> {
    Tally::read(text, filter).map_err(|cause| match cause {
        Unreadable::Io(error) => Fatal::input("read", name, error),
        Unreadable::NotText(format, reader) => Fatal::bad_input(format!(
            "{} is not text but a compressed {format} file; read it with `{reader} FILE | \
             relabel-helper explain`",
            escape::text(name)
        )),
    })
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
