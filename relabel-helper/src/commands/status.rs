//! `status`: whether the hook and what it needs are in place, and if not, what to do next.

use super::exit_code;
use crate::cli::EntryArgs;
use crate::health::{self, Check};
use crate::model::{Problem, Severity};
use crate::output::{self, status};

pub fn run(args: &EntryArgs) -> Result<Severity, Problem> {
    let checks = health::checks(args.hooks_dir.as_deref());
    let severity =
        if checks.iter().any(Check::is_problem) { Severity::FoundWrong } else { Severity::Fine };
    if args.json {
        output::print_json(&status::to_json(&checks, exit_code(severity)))?;
    } else {
        output::print(&status::to_text(&checks))?;
    }
    Ok(severity)
}
