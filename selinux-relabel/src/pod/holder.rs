//! A container that must not lose its files, as a runtime names it.

use std::path::{Path, PathBuf};

use crate::{Access, Accessor};

/// One mount of a container that runs or is being started, and must not lose its files.
///
/// It holds a volume if it mounts that volume or a part of it, under whichever name, and can use
/// that now. It also holds a persistent volume that lies beneath its source and has a container's
/// type. A container that is not confined holds nothing, since no label can lock it out.
///
/// Do not name a hostPath that leads into another pod's own volume, such as its token, unless that
/// hostPath should be able to keep the other pod from starting.
///
/// ```
/// use selinux_relabel::{Accessor, Holder};
///
/// let web = Accessor::with_mount_label("system_u:object_r:container_file_t:s0:c1,c2".parse()?);
/// let holder = Holder::new("shop/web", web, "/mnt/uploads").read_only();
/// assert_eq!(holder.name(), "shop/web");
/// # Ok::<(), selinux_relabel::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Holder {
    name: String,
    pub(super) accessor: Accessor,
    source: PathBuf,
    pub(super) needs: Access,
}

impl Holder {
    /// A container that reads and writes the absolute path `source`. `name` is for messages.
    pub fn new(name: impl Into<String>, accessor: Accessor, source: impl Into<PathBuf>) -> Self {
        Self { name: name.into(), accessor, source: source.into(), needs: Access::Write }
    }

    /// The same for a read-only mount.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { needs: Access::Read, ..self }
    }

    /// The name that it was given, or for a presumed holder the uid of its pod.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it mounts.
    pub fn source(&self) -> &Path {
        &self.source
    }
}
