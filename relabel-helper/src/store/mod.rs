//! The files that outlast a command: the engines' configuration, what `install` puts on the node,
//! and the records of what runs have done or are doing.

pub mod base_spec;
pub mod binary;
pub mod config_file;
pub mod containerd_config;
pub mod crio_config;
pub mod crio_program;
pub mod engines;
pub mod finished;
pub mod hook_file;
pub mod hooks_dir;
pub mod installation;
mod last_run;
pub mod podman_config;
pub mod problems;
mod run_file;
pub mod tally;
pub mod try_skip;
pub mod undo;
pub mod walks;
mod whole_file;

pub use self::last_run::LastRun;
