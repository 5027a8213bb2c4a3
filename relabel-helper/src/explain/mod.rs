//! The `explain` command: works out why SELinux stopped a pod, and what would help.
//!
//! The evidence is *denials* (the kernel's audit records), *messages* (what kubelet, the engines
//! and SELinux's tools print), and a pod's labels. The other modules only gather it into [`facts`],
//! and the first of the [`rules`] that fits those gives the cause and the remedy.
//!
//! [`input`] counts the denials and messages in a text. Unless a denial's own fields settle it:
//!
//! 1. [`users`] finds the containers that run at the denied process's level, and what they mount.
//! 2. [`lookup`] searches those mounts for the entry, and [`weighing`] decides what was found.
//!    If the container has gone, [`traces`] looks for the entry elsewhere.
//! 3. [`remedy`] offers a command, if a [`dry_run`] shows that `apply` would carry it out. Its
//!    [`extent`] is no more than the denial needs.
//!
//! [`events`] gathers the facts of messages, and [`labels`] those of a pod's labels. [`diagnosis`]
//! drives all of this, and has [`merging`] combine the findings that share a cause.

mod args;
mod command;
mod device;
mod diagnosis;
mod dry_run;
mod events;
mod extent;
mod facts;
mod finding;
mod input;
mod labels;
mod listing;
mod lookup;
mod merging;
mod node;
mod output;
mod probe;
mod remedy;
mod rules;
mod signs;
mod traces;
mod types;
mod users;
mod weighing;

pub use self::args::ExplainArgs;
pub use self::command::run;
