//! The command line. Doc comments here are the help text and the man pages.

use std::net::SocketAddr;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use clap::{ArgGroup, Args, Parser, Subcommand};
use glob::Pattern;
use jiff::{Timestamp, ZonedDateTime};
use selinux_relabel::kubelet::DEFAULT_ROOT;

use crate::explain;
use crate::model::Namespaces;
use crate::node::Places;
use crate::run::Options;

/// Far more than anyone means, and far from where clock arithmetic overflows.
const LONGEST_TIMEOUT: f64 = 1e8;

/// Gives Kubernetes pods' volumes their SELinux label
#[derive(Clone, Debug, Parser)]
#[command(
    version,
    after_help = "\
Examples:
  relabel-helper explain                            why was a pod denied?
  relabel-helper apply --pod kube-system/coredns    repair it now
  relabel-helper install                            repair every pod as it starts

Terms:
  level    the part of a label that sets one pod apart from the others, such as s0:c1,c2
  top      the outermost directory of a volume, which gets its new label last
  walk     a visit to every file and directory (every entry) of a volume
  mark     a top's label while its relabel is unfinished, with a level like s0-s0:c1,c2
  bundle   the directory in which the engine keeps a container's labels and mounts
  sandbox  the container that holds a pod's namespaces and level while the others come and go

Exit codes (where several apply, the highest):
  0  done, or all correct        3  refused: a protected path, or a conflict
  1  something is wrong          4  something could not be labelled
  2  bad input; nothing written  5  stopped; apply continues if run again"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Also show what is in order, and log the walk's choices on stderr
    #[arg(short, long, global = true, display_order = 100)]
    pub verbose: bool,

    /// From a privileged hostPID container, work in the container engine's mount namespace
    #[arg(long, global = true, display_order = 100)]
    pub on_node: bool,
}

#[derive(Clone, Debug, Subcommand)]
pub enum Command {
    /// Label the volumes of pods, or paths
    #[command(after_help = "\
Examples:
  relabel-helper apply --pod kube-system/coredns
  relabel-helper apply --all-pods
  relabel-helper apply --pod shop/web --force --dry-run
  relabel-helper apply --level s0:c26,c5 --max-rate 5000 --exclude .snapshot /mnt/builds")]
    Apply {
        #[command(flatten)]
        targets: Targets,

        #[command(flatten)]
        manner: Manner,
    },

    /// Put back the labels that a recorded run of apply has changed
    #[command(after_help = "\
A run is recorded if it is forced, or if it has a path outside kubelet's directory.

Examples:
  relabel-helper undo           the latest apply that changed a label
  relabel-helper undo --list
  relabel-helper undo 20260102-030405-6f2a1c")]
    Undo(UndoArgs),

    /// List what is labelled wrongly, and change nothing
    #[command(after_help = "\
Examples:
  relabel-helper check --all-pods
  relabel-helper check --quick --all-pods
  relabel-helper check --level s0:c26,c5 --json /mnt/builds")]
    Check {
        #[command(flatten)]
        targets: Targets,

        /// Read only the outermost directory of a volume that may be large, and list the largest first
        #[arg(long)]
        quick: bool,
    },

    /// Keep checking the node's pods, serve the findings as metrics, and repair them if asked
    #[command(after_help = "\
Examples:
  relabel-helper watch
  curl http://127.0.0.1:9784/metrics
  relabel-helper watch --repair --namespace 'canary-*'")]
    Watch(WatchArgs),

    /// Turn SELinux denials and failed starts into the pod, the volume, the cause and the fix
    #[command(after_help = "\
Examples:
  relabel-helper explain
  relabel-helper explain --pod kube-system/coredns --since 1h
  ausearch -m AVC -ts recent | relabel-helper explain
  kubectl describe pod web-0 | relabel-helper explain
  relabel-helper explain ticket.txt")]
    Explain(ExplainArgs),

    /// Run as an OCI prestart or createRuntime hook, with the container's state on stdin
    #[command(after_help = "\
Examples:
  relabel-helper hook < state.json
  journalctl -t relabel-helper       what the hook decided")]
    Hook(HookArgs),

    /// Have CRI-O or Podman run the hook for every container
    #[command(after_help = "\
The flags that you give replace those of an installed hook. But --try-skip and --no-try-skip leave
the hook as it is, unless you also give --copy-to or a flag of the hook's.

Examples:
  relabel-helper install
  relabel-helper install --try-skip
  relabel-helper install --allow-host-path /srv/shared
  relabel-helper install --print --binary /usr/local/bin/relabel-helper
  relabel-helper install --containerd")]
    Install(InstallArgs),

    /// Remove the hook's entry and CRI-O's drop-in; labels stay as they are
    #[command(after_help = "\
Examples:
  relabel-helper uninstall
  relabel-helper uninstall --hooks-dir /etc/containers/oci/hooks.d")]
    Uninstall {
        #[command(flatten)]
        entry: EntryArgs,

        /// Remove only an entry that runs this binary, as a package does when it is removed
        #[arg(long, value_name = "PATH")]
        binary: Option<PathBuf>,
    },

    /// Show whether SELinux, the hook, the policy modules and CRI-O's drop-in are in order
    #[command(after_help = "\
Examples:
  relabel-helper status
  relabel-helper status --json")]
    Status(EntryArgs),

    /// Write the man pages and shell completions, for packaging
    #[command(hide = true)]
    Generate { directory: PathBuf },
}

#[derive(Clone, Debug, Args)]
#[command(group = ArgGroup::new("label").required(true))]
#[command(group = ArgGroup::new("by_pod").conflicts_with_all(["paths", "type_name"]))]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Targets {
    /// Directories or files; a pod's directory means that pod's volumes
    #[arg(value_name = "PATH", required_unless_present = "by_pod")]
    pub paths: Vec<PathBuf>,

    /// Use the container file type at this level, such as s0:c1,c2
    #[arg(long, group = "label")]
    pub level: Option<String>,

    /// Use this whole label, such as system_u:object_r:container_file_t:s0:c1,c2
    #[arg(long, group = "label")]
    pub context: Option<String>,

    /// Use the level s0, which every container may use, like :z
    #[arg(long, group = "label")]
    pub shared: bool,

    /// Use this type in place of the host's container file type
    #[arg(long = "type", value_name = "TYPE", conflicts_with = "context")]
    pub type_name: Option<String>,

    /// This pod's volumes, with the label that its runtime gave it; may be repeated
    #[arg(long, value_name = "NAMESPACE/NAME|UID", groups = ["label", "by_pod"])]
    pub pod: Vec<String>,

    /// Every pod on the node, each with its own label
    #[arg(long, groups = ["label", "by_pod"])]
    pub all_pods: bool,

    /// Refuse a path that has a symlink in it; use this where a pod controls part of the path
    #[arg(long, conflicts_with = "by_pod")]
    pub no_follow: bool,

    /// Leave out the entries with this name or, if it has a /, with this path; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,

    #[command(flatten)]
    pub walk: WalkArgs,

    #[command(flatten)]
    pub node: NodeArgs,

    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
}

/// How `apply` differs from `check`.
#[derive(Clone, Copy, Debug, Args)]
pub struct Manner {
    /// Take a volume from another pod, or label a protected path
    #[arg(long)]
    pub force: bool,

    /// Show what would change and who would be locked out, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Keep no record of the old labels, so that undo cannot put them back
    #[arg(long)]
    pub no_undo: bool,
}

#[derive(Clone, Debug, Args)]
pub struct UndoArgs {
    /// The run, as apply printed it; by default the latest that changed a label
    pub run: Option<String>,

    /// Show the recorded runs, the latest first, and change nothing
    #[arg(long, conflicts_with = "run")]
    pub list: bool,

    #[command(flatten)]
    pub walk: WalkArgs,

    #[command(flatten)]
    pub node: NodeArgs,

    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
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

#[derive(Clone, Debug, Args)]
pub struct NodeArgs {
    /// Kubelet's --root-dir; may be a symlink
    #[arg(long, value_name = "DIR", default_value = DEFAULT_ROOT)]
    pub kubelet_root: PathBuf,

    /// Also look for containers here: CRI-O's runroot, containerd's state, or Podman's graphroot
    #[arg(long, value_name = "DIR")]
    pub engine_root: Vec<PathBuf>,
}

#[derive(Clone, Debug, Args)]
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

#[derive(Clone, Debug, Args)]
pub struct ScopeArgs {
    /// Only the pods in namespaces that match, such as 'canary-*'; may be repeated
    #[arg(long, value_name = "GLOB", value_parser = namespace_pattern)]
    pub namespace: Vec<Pattern>,
}

#[derive(Clone, Debug, Args)]
pub struct WatchArgs {
    /// Label the volumes that are found wrong, but never at another pod's cost
    #[arg(long)]
    pub repair: bool,

    /// Look at every pod this often; a pod that changes gets a look right away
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
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct InstallArgs {
    #[command(flatten)]
    pub entry: EntryArgs,

    /// Write no entry, and print the hooks for containerd's base_runtime_spec
    #[arg(long, conflicts_with = "hooks_dir")]
    pub containerd: bool,

    /// Also have CRI-O, after its restart, skip a volume whose outermost directory is right
    #[arg(long, overrides_with = "try_skip")]
    pub try_skip: bool,

    /// Remove the file that --try-skip wrote; if both flags are given, the last one wins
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

#[derive(Clone, Debug, Args)]
pub struct ExplainArgs {
    /// A log, events or any text with denials in it; by default a pipe on stdin, or else the audit log
    pub file: Option<PathBuf>,

    /// Check this pod's labels, which needs no log, and leave out the denials of other pods
    #[arg(long, value_name = "NAMESPACE/NAME|UID")]
    pub pod: Option<String>,

    /// Leave out what is older than this, such as 10m, today or '2026-03-04 09:00'
    #[arg(long, value_name = "TIME", value_parser = since, allow_hyphen_values = true)]
    pub since: Option<Timestamp>,

    /// Also show in full the denials that are already fixed, and those of the host's processes
    #[arg(long)]
    pub all: bool,

    #[command(flatten)]
    pub node: NodeArgs,

    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
}

impl Cli {
    pub fn wants_json(&self) -> bool {
        match &self.command {
            Command::Apply { targets, .. } | Command::Check { targets, .. } => targets.json,
            Command::Install(InstallArgs { entry, .. })
            | Command::Uninstall { entry, .. }
            | Command::Status(entry) => entry.json,
            Command::Undo(args) => args.json,
            Command::Explain(args) => args.json,
            Command::Hook(_) | Command::Watch(_) | Command::Generate { .. } => false,
        }
    }
}

impl WalkArgs {
    /// Starts the clock.
    pub fn options(&self, timeout: Option<Duration>, cancel: Arc<AtomicBool>) -> Options {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        Options {
            threads: self.threads,
            max_rate: self.max_rate,
            deadline,
            cancel,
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
        }
    }
}

impl ScopeArgs {
    pub fn namespaces(&self) -> Namespaces {
        Namespaces(self.namespace.clone())
    }
}

impl HookArgs {
    /// Under kubelet's two minutes, so that the hook stops itself and can say why.
    pub fn timeout(&self) -> Duration {
        self.walk.timeout.unwrap_or(Duration::from_secs(90))
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|s| (0.0..=LONGEST_TIMEOUT).contains(s));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds, such as 90 or 0.5")
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).ok_or("expected more than 0 seconds")
}

fn since(text: &str) -> Result<Timestamp, &'static str> {
    explain::moment(text, &ZonedDateTime::now()).ok_or(
        "expected a time ago, such as 10m or 2h, or today, yesterday, 09:00, 2026-03-04 or \
         '2026-03-04 09:00'",
    )
}

/// A name would have to be looked up, and DNS may be the very thing that is broken.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().or(Err("expected an IP address and a port, such as 127.0.0.1:9784 or [::]:9784"))
}

/// A pattern that no namespace can match would switch everything off without a word.
fn namespace_pattern(text: &str) -> Result<Pattern, &'static str> {
    let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-*?[]!".contains(c);
    if text.is_empty() || !text.chars().all(fits) {
        return Err("a namespace has only a-z, 0-9 and -; repeat the flag to name several");
    }
    Pattern::new(text).map_err(|error| error.msg)
}

#[test]
fn the_definitions_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
