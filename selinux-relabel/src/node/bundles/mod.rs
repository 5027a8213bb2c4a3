//! Pods and holders from the engines' files. No API server is asked.

mod bundle;
mod catalogue;
mod csi;
mod engine;
mod index;
mod life;
mod reader;

pub use self::bundle::read_limited;
pub use self::engine::CONTAINERD_ROOTS;
pub(super) use self::life::process_of;
pub use self::reader::{Places, Reader};
