//! The flags of `install`, `uninstall` and `status`. Doc comments here are their help text.

use std::path::PathBuf;

use clap::Args;

use crate::hook::HookArgs;

#[derive(Clone, Debug, Args)]
pub struct EntryArgs {
    /// The hooks.d directory; by default, those that CRI-O's or Podman's configuration names
    #[arg(long, value_name = "DIR")]
    pub hooks_dir: Option<PathBuf>,

    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Debug, Args)]
pub struct InstallArgs {
    #[command(flatten)]
    pub entry: EntryArgs,

    /// Also have CRI-O, after its restart, skip a volume whose outermost directory is right
    #[arg(long, overrides_with = "try_skip")]
    pub try_skip: bool,

    /// Remove the files of --try-skip, or with --copy-to only the copy's own; the last of the two flags wins
    #[arg(long, overrides_with_all = ["try_skip", "no_try_skip"])]
    pub no_try_skip: bool,

    /// First copy this binary to PATH, which must survive a reboot, and have the engine run the copy
    #[arg(long, value_name = "PATH")]
    pub copy_to: Option<PathBuf>,

    /// Have the engine run the binary at this absolute path instead of this one
    #[arg(long, value_name = "PATH", conflicts_with = "copy_to")]
    pub binary: Option<PathBuf>,

    /// Write nothing, and print each file with its path
    #[arg(long)]
    pub print: bool,

    #[command(flatten, next_help_heading = "Passed on to the hook")]
    pub hook: HookArgs,
}
