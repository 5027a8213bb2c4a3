//! The flags of `watch`. Doc comments here are their help text.

use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::time::Duration;

use clap::{Arg, Args};

use crate::flags::seconds;
use crate::hook::HookArgs;

#[derive(Clone, Debug, Args)]
#[command(mut_args(needing_the_hook))]
pub struct WatchArgs {
    /// Label the volumes that are found wrong, but never at another pod's cost
    #[arg(long)]
    pub repair: bool,

    /// Have the node's engine run the hook for every container, and repair unless that only audits
    #[arg(long)]
    pub hook: bool,

    /// Also have CRI-O, after its restart, skip a volume whose outermost directory is right
    #[arg(long, requires = "hook")]
    pub try_skip: bool,

    /// Check every pod this often; a pod that changes is checked right away
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = interval)]
    pub interval: Duration,

    /// Serve /metrics and /healthz here
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9784", value_parser = address)]
    pub listen: SocketAddr,

    /// Also read the label of every entry of every volume this often, one pod at a time
    #[arg(long, value_name = "SECONDS", value_parser = interval)]
    pub full_check: Option<Duration>,

    /// Let the full check read at most this many entries a second
    #[arg(long, value_name = "N", default_value = "1000", requires = "full_check")]
    pub full_check_rate: NonZeroU64,

    #[command(flatten, next_help_heading = "Passed on to the hook")]
    pub passed_on: HookArgs,
}

impl WatchArgs {
    pub fn repairs(&self) -> bool {
        self.repair || self.hook && !self.passed_on.audit
    }
}

/// Of the hook's flags, only these mean something to the watch itself.
fn needing_the_hook(flag: Arg) -> Arg {
    let shared = ["namespace", "kubelet_root", "engine_root", "host_volumes"];
    if shared.contains(&flag.get_id().as_str()) {
        flag.help_heading(None)
    } else if flag.get_help_heading().is_some() {
        flag.requires("hook")
    } else {
        flag
    }
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).ok_or("expected more than 0 seconds")
}

/// A name would have to be looked up, and DNS may be the very thing that is broken.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().or(Err("expected an IP address and a port, such as 127.0.0.1:9784 or [::]:9784"))
}
