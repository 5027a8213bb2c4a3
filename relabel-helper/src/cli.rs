//! The commands. Doc comments here are the help text and the man pages.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::apply::{Manner, Targets, UndoArgs};
use crate::explain::ExplainArgs;
use crate::flags::GlobalArgs;
use crate::hook::HookArgs;
use crate::install::{EntryArgs, InstallArgs};
use crate::watch::WatchArgs;

/// Gives Kubernetes pods' volumes their SELinux label
#[derive(Clone, Debug, Parser)]
#[command(
    version,
    after_help = "\
Examples:
  relabel-helper explain                            why was a pod denied?
  relabel-helper apply --pod kube-system/coredns    repair it now
  relabel-helper watch --hook                       repair every pod as it starts

Terms:
  level    the part of a label that sets one pod apart from the others, such as s0:c1,c2
  top      the outermost directory of a volume, which gets its new label last
  walk     a visit to every file and directory (every entry) of a volume
  mark     a top's label while its relabel is unfinished: the new one, with the SELinux user root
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
    #[command(flatten)]
    pub global: GlobalArgs,
}

#[derive(Clone, Debug, Subcommand)]
pub enum Command {
    /// Label the volumes of pods, or paths
    #[command(after_help = "\
Examples:
  relabel-helper apply --pod kube-system/coredns
  relabel-helper apply --all-pods
  relabel-helper apply --pod shop/web --force --dry-run
  relabel-helper apply --level s0:c5,c26 --max-rate 5000 --exclude .snapshot /mnt/builds
  relabel-helper apply --quiet --shared /srv/www")]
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
  relabel-helper check --level s0:c5,c26 --json /mnt/builds")]
    Check {
        #[command(flatten)]
        targets: Targets,

        /// Read only the outermost directory of a volume that may be large, and list the largest first
        #[arg(long)]
        quick: bool,
    },

    /// Keep checking the node's pods, serve the findings as metrics, and if asked repair them or add the hook
    #[command(after_help = "\
Examples:
  relabel-helper watch
  curl http://127.0.0.1:9784/metrics
  relabel-helper watch --repair --namespace 'canary-*'
  relabel-helper watch --hook --timeout 600")]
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

--try-skip writes a drop-in for CRI-O, and adds to crio.service that each start renews it.

Examples:
  relabel-helper install
  relabel-helper install --try-skip
  relabel-helper install --allow-host-path /srv/shared
  relabel-helper install --print --binary /usr/local/bin/relabel-helper")]
    Install(InstallArgs),

    /// Write CRI-O's drop-in anew from its runtime handlers, or remove it if that fails
    #[command(after_help = "\
After `install --try-skip`, systemd runs this each time CRI-O starts, but not when it is reloaded.
Otherwise it does nothing.

Examples:
  relabel-helper renew-drop-in
  journalctl -u crio                 what it did when CRI-O started")]
    RenewDropIn,

    /// Remove the hook's entry, the DaemonSet's copy of the binary and the files of --try-skip; labels stay as they are
    #[command(after_help = "\
Examples:
  relabel-helper uninstall
  relabel-helper uninstall --hooks-dir /etc/containers/oci/hooks.d")]
    Uninstall {
        #[command(flatten)]
        entry: EntryArgs,

        /// Remove only what runs this binary, and no binary, as a package does when it is removed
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

impl Cli {
    pub fn wants_json(&self) -> bool {
        match &self.command {
            Command::Apply { targets, .. } | Command::Check { targets, .. } => targets.output.json,
            Command::Install(InstallArgs { entry, .. })
            | Command::Uninstall { entry, .. }
            | Command::Status(entry) => entry.json,
            Command::Undo(args) => args.output.json,
            Command::Explain(args) => args.json,
            Command::Hook(_)
            | Command::Watch(_)
            | Command::RenewDropIn
            | Command::Generate { .. } => false,
        }
    }
}

/// Writes man pages and shell completions, from the definitions that parse the arguments.
pub fn generate(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut Cli::command(), "relabel-helper", directory)?;
    }
    clap_mangen::generate_to(Cli::command(), directory)
}

#[test]
fn the_definitions_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
