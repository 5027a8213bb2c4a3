//! Labels, levels and categories, and what the policy lets a container do with a label.

mod context;
mod host;
mod level;
#[cfg_attr(feature = "selinux", path = "libselinux.rs")]
#[cfg_attr(not(feature = "selinux"), path = "without_libselinux.rs")]
mod loaded;
mod mark;
mod mcs;
mod need;
mod policy;

pub use self::context::Label;
pub(crate) use self::context::without_nul;
pub use self::host::{Host, Mode};
pub(crate) use self::level::CATEGORIES;
pub use self::level::Level;
pub use self::mcs::McsAllocator;
pub use self::need::{Found, Need, Relabelling};
pub use self::policy::{Access, Accessor, Permission, Policy};

/// The last `key = "value"` line. A comment never matches, since its key starts with `#` or `;`.
fn last_value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let (_, value) =
        text.lines().filter_map(|line| line.split_once('=')).rfind(|(k, _)| k.trim() == key)?;
    Some(value.trim().trim_matches('"'))
}
