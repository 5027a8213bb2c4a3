//! Why something is left as it is.

use std::path::PathBuf;

use crate::node::Party;

/// Why a volume, container or pod is left as it is on purpose. None of these is an error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The container is a sandbox, which mounts no volume.
    Sandbox,
    /// The engine gave the container no label for its files.
    NoMountLabel,
    /// The container runs as `spc_t`, which labels do not limit.
    SuperPrivileged,
    /// The container mounts nothing from this kubelet root.
    MountsNothingFrom(PathBuf),
    /// The pod's directory has no volumes.
    HasNoVolumes,
    /// The operator has limited the hook to other namespaces.
    OtherNamespace,

    /// No container mounts the volume.
    NotMounted,
    /// The pod's containers mount only subPaths of the volume.
    OnlySubPathsMounted,
    /// Other pods may share the volume, and no bundle shows how this pod's containers mount it.
    NoContainerSeen,
    /// A forced run gives the volume to this newer container instead.
    GivenTo(Box<Party>),
    /// This other container needs the volume, and ours is unconfined or has finished.
    LeftTo(Box<Party>),
    /// The container can use the volume under another label, and others may depend on that label.
    WorksAsItIs,

    /// Not labelled ahead of its container: some pod mounts a subPath of it.
    SharedBySubPath,
    /// Not labelled ahead: it is an inline CSI volume.
    InlineCsi,
    /// Not labelled ahead: nothing tells whether it is an inline CSI volume.
    MayBeInlineCsi,
    /// Not labelled ahead: its mount is read-only.
    ReadOnlyMount,
    /// Not labelled ahead: its mount holds no labels.
    HoldsNoLabels,

    /// Kubelet never has this kind of volume relabelled.
    UnmanagedKind,
    /// It is a subPath of a hostPath.
    SubPathOfHostPath,
    /// It is a hostPath.
    HostPath,
    /// It is a hostPath outside the directories that the operator has allowed.
    HostPathNotAllowed,
    /// The source is in kubelet's directory, but is none of this pod's volumes.
    NotItsVolume,
    /// The volume is a symlink, and no engine confirms that a real pod mounts it. In a directory
    /// that only looks like a pod's, a symlink may lead anywhere.
    PublishedAsLink,
}
