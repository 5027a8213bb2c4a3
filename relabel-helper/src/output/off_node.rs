//! What `--on-node` says when it cannot reach the node.

use std::fmt::{self, Display, Formatter};

use crate::model::OffNode;

impl Display for OffNode {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("--on-node cannot enter the container engine's mount namespace: ")?;
        match self {
            Self::NoAncestor => f.write_str(
                "the engine's processes are not visible from here; give the pod hostPID: true, or on \
                 the node itself leave the flag out",
            ),
            Self::NotPrivileged(cause) => {
                write!(f, "{cause}; run the container as root, with privileged: true")
            }
            Self::Failed(cause) => write!(f, "{cause}; it needs /proc, and a second process"),
        }
    }
}
