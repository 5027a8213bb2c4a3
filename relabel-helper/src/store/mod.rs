//! The files that outlast a command: the hook's entry, and its record of the last run.

pub mod hooks_dir;
mod last_run;

pub use self::last_run::LastRun;
