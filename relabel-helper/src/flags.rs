//! The flags that several commands have. Doc comments here are their help text.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use glob::Pattern;
use selinux_relabel::internal::{Options, Places, PodId, Reader, Severity};
use selinux_relabel::kubelet::DEFAULT_ROOT;

use crate::format::Fatal;
use crate::process::time_limit::stop_on_signals;

/// Far more than anyone means, and far from where clock arithmetic overflows.
const LONGEST_TIMEOUT: f64 = 1e8;

#[derive(Clone, Debug, Args)]
pub struct GlobalArgs {
    /// Also show what is in order, and log the walk's choices on stderr
    #[arg(short, long, global = true, display_order = 100)]
    pub verbose: bool,

    /// From a privileged hostPID container, work in the container engine's mount namespace
    #[arg(long, global = true, display_order = 100)]
    pub on_node: bool,
}

#[derive(Clone, Debug, Args)]
pub struct WalkArgs {
    /// Use this many threads; by default their number adapts to the storage
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,

    /// Visit at most this many entries a second
    #[arg(long, value_name = "N")]
    pub max_rate: Option<NonZeroU64>,

    /// Stop after this long; by default 90 in the hook, and otherwise never
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Args)]
pub struct OutputArgs {
    /// Print one JSON document
    #[arg(long)]
    pub json: bool,

    /// Print only what is wrong or needs a remark, on stderr; the exit code tells the rest
    #[arg(short, long)]
    pub quiet: bool,
}

#[derive(Clone, Debug, Args)]
pub struct NodeArgs {
    /// Kubelet's --root-dir; may be a symlink
    #[arg(long, value_name = "DIR", default_value = DEFAULT_ROOT)]
    pub kubelet_root: PathBuf,

    /// Also look for containers here: CRI-O's runroot, containerd's state, or Podman's graphroot
    #[arg(long, value_name = "DIR")]
    pub engine_root: Vec<PathBuf>,

    /// Each child of this directory is a persistent volume, as local-path-provisioner makes them; may be repeated
    #[arg(long, value_name = "DIR", value_parser = PathBufValueParser::new().try_map(only_absolute))]
    pub host_volumes: Vec<PathBuf>,
}

#[derive(Clone, Debug, Args)]
pub struct ScopeArgs {
    /// Only the pods in namespaces that match, such as 'canary-*'; may be repeated
    #[arg(long, value_name = "GLOB", value_parser = namespace_pattern)]
    pub namespace: Vec<Pattern>,
}

impl WalkArgs {
    /// Starts the clock.
    pub fn options(&self, timeout: Option<Duration>) -> Options {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        Options {
            threads: self.threads,
            max_rate: self.max_rate,
            deadline,
            cancel: stop_on_signals(),
            ..Options::default()
        }
    }
}

impl NodeArgs {
    /// Absolute, so that a suggested command means the same in any directory.
    pub fn places(&self) -> Places {
        let absolute = |path: &PathBuf| std::path::absolute(path).unwrap_or_else(|_| path.clone());
        Places {
            kubelet_root: absolute(&self.kubelet_root),
            engine_roots: self.engine_root.iter().map(absolute).collect(),
            host_volumes: self.host_volumes.clone(),
        }
    }
}

/// For the commands that have no flag for other places.
pub fn usual_places() -> Places {
    Places { kubelet_root: DEFAULT_ROOT.into(), ..Places::default() }
}

/// Call it before `reader` is used to label, or the flag is passed on to the hook.
pub fn check_host_volumes(reader: &Reader) -> Result<(), Fatal> {
    reader.snapshot().refuse_protected_host_volumes().map_err(|cause| Fatal {
        severity: Severity::Refused,
        message: format!("{cause}; give --host-volumes a directory that holds only volumes"),
    })
}

fn only_absolute(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path.is_absolute() { Ok(path) } else { Err("expected an absolute path, as pods mount it") }
}

impl ScopeArgs {
    /// If there are patterns, a container is turned away unless its engine names its namespace.
    pub fn admits(&self, pod: Option<&PodId>) -> bool {
        let namespace = pod.and_then(PodId::namespace_and_name).map(|(namespace, _)| namespace);
        self.namespace.is_empty()
            || namespace.is_some_and(|own| self.namespace.iter().any(|p| p.matches(own)))
    }
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|s| (0.0..=LONGEST_TIMEOUT).contains(s));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds, such as 90 or 0.5")
}

/// A pattern that no namespace can match would switch everything off without a word.
fn namespace_pattern(text: &str) -> Result<Pattern, &'static str> {
    let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-*?[]!".contains(c);
    if text.is_empty() || !text.chars().all(fits) {
        return Err("a namespace has only a-z, 0-9 and -; repeat the flag to name several");
    }
    Pattern::new(text).map_err(|error| error.msg)
}
