//! The files that outlast a command: the hook's entry, CRI-O's drop-in, and the last run's record.

pub mod crio_config;
mod crio_program;
pub mod hooks_dir;
mod last_run;
pub mod try_skip;
mod whole_file;

pub use self::last_run::LastRun;
