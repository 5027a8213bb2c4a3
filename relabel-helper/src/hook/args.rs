//! The flags of `hook`. Doc comments here are their help text.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::flags::{GlobalArgs, NodeArgs, ScopeArgs, WalkArgs};

#[derive(Clone, Debug, Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct HookArgs {
    /// Check every file of a volume even if its outermost directory has the right label
    #[arg(long)]
    pub verify: bool,

    /// Fail the container if a volume cannot be labelled
    #[arg(long)]
    pub strict: bool,

    /// Decide and log, but write no label and fail no container
    #[arg(long)]
    pub audit: bool,

    /// For a container named selinux-relabel, also label its pod's other persistent volumes
    #[arg(long)]
    pub label_ahead: bool,

    #[command(flatten)]
    pub scope: ScopeArgs,

    #[command(flatten)]
    pub walk: WalkArgs,

    #[command(flatten)]
    pub node: NodeArgs,

    /// Label hostPath volumes in this directory; may be repeated
    #[arg(long, value_name = "DIR")]
    pub allow_host_path: Vec<PathBuf>,
}

impl HookArgs {
    /// Under kubelet's two minutes, so that the hook stops itself and can say why.
    pub fn timeout(&self) -> Duration {
        self.walk.timeout.unwrap_or(Duration::from_secs(90))
    }

    /// The parent kills the worker after this long. Only a frozen worker lasts so long.
    pub fn limit(&self) -> Duration {
        self.timeout() + Duration::from_secs(6)
    }
}

/// Whether the hook would accept these flags.
pub fn accepts(flags: &[String]) -> bool {
    let command = GlobalArgs::augment_args(HookArgs::augment_args(clap::Command::default()));
    command.no_binary_name(true).try_get_matches_from(flags).is_ok()
}
