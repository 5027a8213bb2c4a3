//! Why `--on-node` cannot reach the node.

use std::io;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub enum OffNode {
    /// No visible ancestor of this process is in another mount namespace.
    NoAncestor,
    NotPrivileged(Arc<io::Error>),
    Failed(Arc<io::Error>),
}

impl From<io::Error> for OffNode {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::PermissionDenied => Self::NotPrivileged(error.into()),
            _ => Self::Failed(error.into()),
        }
    }
}
