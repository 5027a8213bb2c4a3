//! One thing in a pod's directory that a container can mount.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::layout::IN_TREE;
use crate::{Error, ErrorKind, Location, MountTable, Relabelling, Result};

/// A volume, a subPath of one, or one of the files that kubelet mounts into containers.
#[derive(Clone, Debug)]
pub struct Volume {
    pub(super) name: OsString,
    pub(super) kind: VolumeKind,
    pub(super) path: PathBuf,
    pub(super) location: Option<Location>,
    pub(super) is_sub_path: bool,
    pub(super) part_of: Option<PathBuf>,
    pub(super) can_be_shared: bool,
    pub(super) is_hidden: bool,
    pub(super) link: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Size {
    /// Without these few files a pod cannot even start.
    WrittenByKubelet,
    OneEmptyFile,
    Scratch,
    Any,
}

/// What backs a [`Volume`]. A subPath has the kind of its volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "camelCase")]
#[non_exhaustive]
pub enum VolumeKind {
    /// A configMap, on the node's disk.
    ConfigMap,
    /// A secret, on a tmpfs.
    Secret,
    /// A projected volume such as the service account's token, on a tmpfs.
    Projected,
    /// A downwardAPI volume, on a tmpfs.
    #[strum(serialize = "downwardAPI")]
    DownwardApi,
    /// An emptyDir or a gitRepo.
    EmptyDir,
    /// The `mount` directory of a CSI volume.
    Csi,
    /// A local persistent volume.
    Local,
    /// The filesystem of an in-tree block plugin or of a FlexVolume driver.
    Block,
    /// The pod's `etc-hosts`.
    HostsFile,
    /// The termination log of one attempt of one container.
    TerminationLog,
    /// In-tree NFS, or another plugin for which kubelet asks for no relabel.
    Unmanaged,
    /// A subPath that lies in none of the volumes in the pod's directory, and so is part of a
    /// hostPath.
    HostPath,
    /// A child of a directory that the operator has said to hold persistent volumes. Kubelet takes
    /// it for a hostPath, and a pod's directory never lists one.
    HostVolume,
}

impl Volume {
    pub(super) fn new(name: &OsStr, kind: VolumeKind, path: PathBuf, mounts: &MountTable) -> Self {
        let location = mounts.locate(&path);
        let is_bound_from_elsewhere = mounts.is_mount_point(&path)
            && location.as_ref().is_none_or(|location| location.path != Path::new("/"));
        Self {
            name: name.into(),
            kind,
            path,
            location,
            is_sub_path: false,
            part_of: None,
            can_be_shared: kind.is_persistent() || is_bound_from_elsewhere,
            is_hidden: false,
            link: None,
        }
    }

    /// The name of the volume's directory. For a persistent volume that is the name of the PV.
    pub fn name(&self) -> &OsStr {
        &self.name
    }

    /// What backs it.
    pub fn kind(&self) -> VolumeKind {
        self.kind
    }

    /// The source that a container mounts.
    ///
    /// The path of a volume that is published as a [link](Self::link) is outside its pod, and so
    /// has none of its guards. For such a one, pass `&volume` to
    /// [`Relabel::apply`](crate::Relabel::apply).
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The symlink that a driver published in place of a mount, if it did. [`path`](Self::path) is
    /// then the link's target, outside the pod's directory.
    pub fn link(&self) -> Option<&Path> {
        self.link.as_deref()
    }

    /// Where its files are. Pods whose volumes' locations overlap share those files.
    pub fn location(&self) -> Option<&Location> {
        self.location.as_ref()
    }

    /// Whether it is a bind mount of a part of a volume.
    pub fn is_sub_path(&self) -> bool {
        self.is_sub_path
    }

    /// For a subPath, the path of the volume that it is a part of.
    pub(crate) fn part_of(&self) -> Option<&Path> {
        self.part_of.as_deref()
    }

    /// Whether its files come from outside the pod's directory, where other pods may have them too.
    pub fn can_be_shared(&self) -> bool {
        self.can_be_shared
    }

    /// False if kubelet's mount of the volume is missing from this mount namespace, so that only an
    /// empty directory is there. OpenShift can keep kubelet's mounts in a namespace of their own.
    pub fn is_visible(&self) -> bool {
        !self.is_hidden
    }

    /// A sort key for the order in which to label a pod's volumes, lowest first.
    ///
    /// Small volumes go first, so that a large one cannot use up their time. A subPath goes before
    /// its volume, whose walk would label the subPath's top before its contents.
    pub(crate) fn rank(&self) -> impl Copy + Ord + use<> {
        let size = match self.kind {
            kind if kind.is_written_by_kubelet() => Size::WrittenByKubelet,
            VolumeKind::TerminationLog => Size::OneEmptyFile,
            VolumeKind::EmptyDir => Size::Scratch,
            _ => Size::Any,
        };
        (size, !self.is_sub_path)
    }

    /// Whether a healthy kubelet would ask for this volume to be relabelled, as far as that can be
    /// told without knowing how a container mounts it.
    pub(crate) fn usual_relabelling(&self) -> Relabelling {
        if self.kind.is_persistent() { Relabelling::Unknown } else { Relabelling::Wanted }
    }

    pub(crate) fn path_to_label(&self) -> Result<&Path> {
        let path = &self.path;
        if self.is_hidden {
            let message = format!(
                "kubelet's mount at {path:?} is not visible here; run in kubelet's mount \
                 namespace, with kubensenter or nsenter --mount --target \"$(pidof kubelet)\""
            );
            return Err(Error::about(path, ErrorKind::NotMounted, message));
        }
        if !self.kind.is_managed() {
            let message = format!("{path:?} is {}, which kubelet never relabels", self.kind);
            return Err(Error::about(path, ErrorKind::Protected, message));
        }
        Ok(path)
    }
}

impl VolumeKind {
    pub(super) fn of_plugin(directory: &OsStr) -> Self {
        match directory.to_string_lossy().strip_prefix(IN_TREE) {
            Some("configmap") => Self::ConfigMap,
            Some("secret") => Self::Secret,
            Some("projected") => Self::Projected,
            Some("downward-api") => Self::DownwardApi,
            Some("empty-dir" | "git-repo") => Self::EmptyDir,
            Some("csi") => Self::Csi,
            Some("local-volume") => Self::Local,
            // In-tree plugins for block storage. Most are gone from current releases.
            Some(
                "aws-ebs" | "azure-disk" | "cinder" | "fc" | "gce-pd" | "iscsi" | "rbd" | "scaleio"
                | "vsphere-volume",
            )
            | None => Self::Block,
            Some(_) => Self::Unmanaged,
        }
    }

    /// Whether volumes of this kind get their pod's label. For all but a
    /// [`HostVolume`](Self::HostVolume), a healthy kubelet asks the engine for that.
    pub fn is_managed(self) -> bool {
        !matches!(self, Self::Unmanaged | Self::HostPath)
    }

    /// Whether kubelet writes the contents. They are then small, and change while the pod runs.
    pub fn is_written_by_kubelet(self) -> bool {
        matches!(
            self,
            Self::ConfigMap | Self::Secret | Self::Projected | Self::DownwardApi | Self::HostsFile
        )
    }

    /// Whether it is a single file beside the pod's volumes.
    pub fn is_pod_file(self) -> bool {
        matches!(self, Self::HostsFile | Self::TerminationLog)
    }

    /// Whether it outlives the pod. Kubelet has such a volume relabelled only if it is writable.
    pub fn is_persistent(self) -> bool {
        matches!(self, Self::Csi | Self::Local | Self::Block | Self::HostVolume)
            || !self.is_managed()
    }

    pub(super) fn is_always_a_mount(self) -> bool {
        let is_on_tmpfs = matches!(self, Self::Secret | Self::Projected | Self::DownwardApi);
        is_on_tmpfs || matches!(self, Self::Csi | Self::Local | Self::Block)
    }
}
