//! `explain`: from denials to the pod, the volume, the cause and the fix.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use crate::cli::ExplainArgs;
use crate::explain::{self, Tally};
use crate::model::{Problem, Severity};
use crate::node::Reader;
use crate::output::{self, explanation};

const AUDIT_LOG: &str = "/var/log/audit/audit.log";

pub fn run(args: &ExplainArgs) -> Result<Severity, Problem> {
    let (name, input): (&Path, Box<dyn Read>) = match args.file.as_deref() {
        Some(file) if file != Path::new("-") => {
            (file, Box::new(File::open(file).map_err(|error| Problem::input("open", file, error))?))
        }
        None if !is_piped() => {
            let missing = |error: io::Error| Problem::NoAuditLog(AUDIT_LOG.into(), error.into());
            (AUDIT_LOG.as_ref(), Box::new(File::open(AUDIT_LOG).map_err(missing)?))
        }
        _ => ("stdin".as_ref(), Box::new(io::stdin())),
    };
    let tally = Tally::read(input).map_err(|error| Problem::input("read", name, error))?;
    let places = args.node.places();
    let mut reader = Reader::new(&places)?;
    reader.read_everything()?;
    let findings = explain::diagnose(&tally, reader.snapshot());
    if args.json {
        output::print_json(&explanation::to_json(&findings, &places))?;
    } else {
        output::print(&explanation::to_text(&findings, name, &places))?;
    }
    Ok(Severity::Fine)
}

/// A terminal is no input, and nor is the `/dev/null` that a timer or a service gets.
fn is_piped() -> bool {
    let stdin = io::stdin().as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
    stdin.is_ok_and(|metadata| !metadata.file_type().is_char_device())
}
