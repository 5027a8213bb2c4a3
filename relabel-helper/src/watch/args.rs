//! The flags of `watch`. Doc comments here are their help text.

use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::time::Duration;

use clap::Args;

use crate::flags::{NodeArgs, ScopeArgs, seconds};

#[derive(Clone, Debug, Args)]
pub struct WatchArgs {
    /// Label the volumes that are found wrong, but never at another pod's cost
    #[arg(long)]
    pub repair: bool,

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

    #[command(flatten)]
    pub scope: ScopeArgs,

    #[command(flatten)]
    pub node: NodeArgs,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).ok_or("expected more than 0 seconds")
}

/// A name would have to be looked up, and DNS may be the very thing that is broken.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().or(Err("expected an IP address and a port, such as 127.0.0.1:9784 or [::]:9784"))
}
