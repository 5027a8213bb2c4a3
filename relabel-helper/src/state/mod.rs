//! What outlasts a command: problems, counts, the hook's last run, and the walks that are going on.

pub mod hook_runs;
pub mod last_run;
pub mod problems;
pub mod remember;
mod run_file;
pub mod walks;
pub mod watchers;
pub mod whole_file;

/// Where these files are, until the next boot. The library's lock is here too.
pub const RUN_DIRECTORY: &str = "/run/selinux-relabel";
