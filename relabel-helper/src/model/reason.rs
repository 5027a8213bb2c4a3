//! Why a volume, container or pod is deliberately left as it is. None of these is an error.

use std::path::PathBuf;

use super::Party;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    // Reasons to leave a whole container or pod
    Sandbox,
    NoMountLabel,
    /// The container runs as `spc_t`, which labels do not limit.
    SuperPrivileged,
    MountsNothingFrom(PathBuf),
    HasNoVolumes,
    OtherNamespace,

    // Reasons to leave one volume
    NotMounted,
    OnlySubPathsMounted,
    SharedBySubPath,
    /// Other pods may share the volume, and no bundle shows how this pod's containers mount it.
    NoContainerSeen,
    /// `--force` gives the volume to this newer container instead.
    GivenTo(Box<Party>),
    /// The container that the label was for is unconfined or has finished, so it does not need the
    /// volume. This other container does.
    LeftTo(Box<Party>),
    /// The container can use the volume under another label, and others may depend on that label.
    WorksAsItIs,

    // Reasons not to label a volume ahead, but to leave it to the container that mounts it
    InlineCsi,
    MayBeInlineCsi,
    ReadOnlyMount,
    HoldsNoLabels,

    // Reasons why something is never labelled
    UnmanagedKind,
    SubPathOfHostPath,
    HostPath,
    HostPathNotAllowed,
    /// The source is in kubelet's directory, but is none of this pod's volumes.
    NotItsVolume,
    /// The volume is a symlink, and no engine confirms that a real pod mounts it. In a directory
    /// that only looks like a pod's, a symlink may lead anywhere.
    PublishedAsLink,
}
