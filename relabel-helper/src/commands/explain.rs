//! `explain`: from denials to the pod, the volume, the cause and the fix.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use crate::cli::ExplainArgs;
use crate::exit::{Exit, Fatal};
use crate::explain::{self, Tally};
use crate::output;
use crate::plan::Survey;

const AUDIT_LOG: &str = "/var/log/audit/audit.log";

pub fn run(args: &ExplainArgs) -> Result<Exit, Fatal> {
    let (name, input): (&Path, Box<dyn Read>) = match args.file.as_deref() {
        Some(file) if file != Path::new("-") => (file, Box::new(open(file, "")?)),
        None if !is_piped() => {
            let hint = "; without auditd, try `journalctl -b | relabel-helper explain`";
            (AUDIT_LOG.as_ref(), Box::new(open(AUDIT_LOG.as_ref(), hint)?))
        }
        _ => ("stdin".as_ref(), Box::new(io::stdin())),
    };
    let tally =
        Tally::read(input).map_err(|error| Fatal::io(Exit::BadInput, "read", name, &error))?;
    let survey = Survey::new(&args.node, None)?;
    let explanation = explain::diagnose(&tally, &survey);
    if args.json {
        output::print_json(&explanation.to_json())?;
    } else {
        output::print(&explanation.to_text(name))?;
    }
    Ok(Exit::Done)
}

fn open(path: &Path, hint: &str) -> Result<File, Fatal> {
    File::open(path).map_err(|error| {
        Fatal::bad_input(format!("{}{hint}", Fatal::io(Exit::BadInput, "open", path, &error)))
    })
}

/// A terminal is no input, and nor is the `/dev/null` that a timer or a service gets.
fn is_piped() -> bool {
    let stdin = io::stdin().as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
    stdin.is_ok_and(|metadata| !metadata.file_type().is_char_device())
}
