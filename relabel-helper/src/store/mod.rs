//! The files that other commands read: what is installed, and what runs have done or are doing.

pub mod crio_config;
mod crio_program;
pub mod finished;
pub mod hooks_dir;
mod last_run;
pub mod problems;
mod run_file;
pub mod tally;
pub mod try_skip;
pub mod walks;
mod whole_file;

pub use self::last_run::LastRun;
