//! What `relabel-helper` is built from. **Nothing here follows semver**: any release may change or
//! remove any of it. A runtime knows its own containers, and needs only the rest of the crate.
//!
//! The feature `bundles` adds the parts that read containers from the engines' files.

pub use crate::node::*;
pub use crate::plan::*;
pub use crate::pod::*;
#[cfg(feature = "bundles")]
pub use crate::tree::search::{Entry, Search};
