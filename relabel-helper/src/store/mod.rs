//! The files that other commands read: what is installed, and what runs have done or are doing.

pub mod finished;
pub mod hooks_dir;
mod last_run;
mod run_file;
pub mod walks;

pub use self::last_run::LastRun;
