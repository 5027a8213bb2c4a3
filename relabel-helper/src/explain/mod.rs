//! The `explain` command: works out why SELinux stopped a pod, and what would help.
//!
//! The evidence is of three kinds: *denials* (the kernel's audit records), *messages* (what
//! kubelet, the engines and SELinux's tools print), and a pod's labels as they are now. The result
//! is a list of *findings*, each with a cause, its evidence and any commands that would fix it.
//!
//! [`input`] counts the denials and messages in a text. Each denial then takes these steps:
//!
//! 1. [`record`] judges it by its own fields, which settles a denial that is not about a mount.
//! 2. [`users`] finds the containers that run at the denied process's level, and what they mount.
//! 3. [`lookup`] searches those mounts for the entries that the denial may be about.
//! 4. [`weighing`] decides what those entries prove.
//! 5. [`remedy`] offers a command, if a [`dry_run`] shows that `apply` would carry it out.
//!
//! [`events`] makes findings from messages, and [`labels`] from a pod's labels. [`diagnosis`]
//! drives all of this, and has [`merging`] combine the findings that share a cause.

mod args;
mod command;
mod device;
mod diagnosis;
mod dry_run;
mod events;
mod finding;
mod input;
mod labels;
mod listing;
mod lookup;
mod merging;
mod node;
mod output;
mod probe;
mod record;
mod remedy;
mod types;
mod users;
mod weighing;

pub use self::args::ExplainArgs;
pub use self::command::run;
