//! Why something is rightly left as it is.

use std::path::PathBuf;

use super::Party;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    // Of a whole container or pod
    Sandbox,
    NoMountLabel,
    /// It runs as `spc_t`.
    SuperPrivileged,
    MountsNothingFrom(PathBuf),
    HasNoVolumes,
    OtherNamespace,

    // Of one volume
    NotMounted,
    OnlySubPathsMounted,
    SharedBySubPath,
    /// Others may share it, and only the sandbox speaks for it.
    NoContainerSeen,
    /// `--force` gives it to this newer container instead.
    GivenTo(Box<Party>),
    /// The container that asked does not need it, being unconfined or finished, and this one does.
    LeftTo(Box<Party>),

    // Of a volume that is not labelled ahead, but left to the container that mounts it
    InlineCsi,
    MayBeInlineCsi,
    ReadOnlyMount,
    HoldsNoLabels,

    // Of something that is never labelled
    UnmanagedKind,
    SubPathOfHostPath,
    HostPath,
    HostPathNotAllowed,
    /// In kubelet's directory, but none of this pod's volumes.
    NotItsVolume,
    /// A symlink in a directory that only looks like a pod's may lead anywhere.
    PublishedAsLink,
}
