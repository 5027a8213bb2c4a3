//! The types that all other modules share. Nothing here reads a file or formats a message.

mod container;
mod namespaces;
mod no_install;
mod no_skip;
mod off_node;
mod pod;
mod problem;
mod reason;
mod trouble;

pub use self::container::{Bind, Container, Engine, Labels, Life, NoPod, Role};
pub use self::namespaces::Namespaces;
pub use self::no_install::{Destination, NoInstall, Search};
pub use self::no_skip::{NoSkip, Version};
pub use self::off_node::OffNode;
pub use self::pod::{Pod, PodId, Use, Volumes};
pub use self::problem::{Clash, Conflict, Hint, Party, Problem, Severity};
pub use self::reason::Reason;
pub use self::trouble::Trouble;

/// Where the hook keeps its files, which last until the next boot. The library's lock is here too.
pub const RUN_DIRECTORY: &str = "/run/selinux-relabel";
