//! The words that every other module speaks in. Nothing here reads a file or makes a sentence.

mod container;
mod namespaces;
mod no_skip;
mod pod;
mod problem;
mod reason;
mod trouble;

pub use self::container::{Bind, Container, Engine, Labels, Life, NoPod, Role};
pub use self::namespaces::Namespaces;
pub use self::no_skip::{NoSkip, Version};
pub use self::pod::{Pod, PodId, Relabelling, Use, Volumes};
pub use self::problem::{Clash, Conflict, Hint, Party, Problem, Severity};
pub use self::reason::Reason;
pub use self::trouble::Trouble;

/// The hook's files, which last until the next boot. The library keeps its lock there too.
pub const RUN_DIRECTORY: &str = "/run/selinux-relabel";
