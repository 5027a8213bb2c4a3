//! The flags of `explain`. Doc comments here are their help text.

use std::path::PathBuf;

use clap::Args;
use jiff::{Timestamp, ZonedDateTime};

use super::input::moment;
use crate::flags::NodeArgs;

#[derive(Clone, Debug, Args)]
pub struct ExplainArgs {
    /// A log, events or any text with denials in it; by default a pipe on stdin, or else the audit log
    pub file: Option<PathBuf>,

    /// Check this pod's labels, which needs no log, and leave out the denials of other pods
    #[arg(long, value_name = "NAMESPACE/NAME|UID")]
    pub pod: Option<String>,

    /// Leave out what is older than this, such as 10m, today or '2026-03-04 09:00'
    #[arg(long, value_name = "TIME", value_parser = since, allow_hyphen_values = true)]
    pub since: Option<Timestamp>,

    /// Also show in full the denials that are already fixed, and those of the host's processes
    #[arg(long)]
    pub all: bool,

    #[command(flatten)]
    pub node: NodeArgs,

    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
}

fn since(text: &str) -> Result<Timestamp, &'static str> {
    moment(text, &ZonedDateTime::now()).ok_or(
        "expected a time ago, such as 10m or 2h, or today, yesterday, 09:00, 2026-03-04 or \
         '2026-03-04 09:00'",
    )
}
