//! `generate`: man pages and shell completions, from the definitions that parse the arguments.

use std::path::Path;
use std::{fs, io};

use clap::CommandFactory;
use clap_complete::Shell;
use selinux_relabel::internal::Severity;

use crate::cli::Cli;
use crate::format::Fatal;

pub fn run(directory: &Path) -> Result<Severity, Fatal> {
    write(directory).map_err(|error| Fatal::io("write to", directory, error))?;
    Ok(Severity::Fine)
}

fn write(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut Cli::command(), "relabel-helper", directory)?;
    }
    clap_mangen::generate_to(Cli::command(), directory)
}
