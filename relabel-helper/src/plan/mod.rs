//! What to do with each volume: label it, or leave it for a reason.
//!
//! Planning writes nothing. Whether a neighbour stands in the way is asked later, by
//! [`neighbours`], when it is the volume's turn.

pub mod conflict;
pub mod container;
pub mod neighbours;
pub mod paths;
pub mod pods;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use selinux_relabel::kubelet::{Pod, Volume, VolumeKind};
use selinux_relabel::{Label, Location, MountTable, Top};

use crate::cli::NodeArgs;
use crate::escape;
use crate::exit::{Exit, Fatal};
use crate::node::{Container, Node, PodId, PodsDir};

/// What planning needs to know of this node. The bundles are read only if they are asked for.
pub struct Survey {
    pub mounts: Arc<MountTable>,
    pub pods_dir: PodsDir,
    engine_roots: Vec<PathBuf>,
    starting: Option<Container>,
    node: OnceLock<Node>,
}

impl Survey {
    pub fn new(args: &NodeArgs, starting: Option<&Container>) -> Result<Self, Fatal> {
        Ok(Self {
            mounts: Arc::new(MountTable::read()?),
            pods_dir: PodsDir::in_root(&args.kubelet_root),
            engine_roots: args.engine_root.clone(),
            starting: starting.cloned(),
            node: OnceLock::new(),
        })
    }

    pub fn node(&self) -> &Node {
        self.node.get_or_init(|| {
            Node::scan(&self.pods_dir, &self.engine_roots, self.starting.as_ref(), &self.mounts)
        })
    }

    pub fn volumes(&self, pod: &PodId) -> Result<Vec<Volume>, Fatal> {
        Ok(Pod::open(self.pods_dir.directory(&pod.uid))?.volumes(&self.mounts)?)
    }
}

/// One line of a plan, and later of the output.
#[derive(Clone, Debug)]
pub struct Item {
    pub pod: Option<PodId>,
    pub subject: Subject,
    pub step: Step,
    pub note: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Volume(Volume),
    /// A path that the operator gave, and what it resolved to.
    Path {
        given: PathBuf,
        resolved: PathBuf,
    },
    /// A source that a pod's author chose.
    HostPath(PathBuf),
    /// The pod or container as a whole.
    Everything,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// `by` is the container that the label is for, unless the operator gave the label.
    Label {
        label: Label,
        by: Option<Arc<Container>>,
    },
    /// Not to be labelled, and rightly so.
    Skip(String),
    Fail(Fatal),
}

impl Item {
    pub fn new(pod: Option<&PodId>, subject: Subject, step: Step) -> Self {
        Self { pod: pod.cloned(), subject, step, note: None }
    }

    /// Labels `volume` as `step` says, unless it is of a kind that kubelet never relabels.
    pub fn for_volume(pod: &PodId, volume: &Volume, step: Step) -> Self {
        let step = match volume.kind() {
            // What a subPath belongs to is not known until its mount is visible.
            _ if !volume.is_visible() => step,
            VolumeKind::HostPath => Step::Skip("a subPath of a hostPath".into()),
            kind if !kind.is_managed() => Step::Skip("kubelet never relabels this kind".into()),
            _ => step,
        };
        Self::new(Some(pod), Subject::Volume(volume.clone()), step)
    }

    /// Small volumes go first, so that a large one cannot use up their time.
    pub fn size_class(&self) -> u8 {
        match self.subject.kind() {
            Some(kind) if kind.is_written_by_kubelet() => 0,
            Some(VolumeKind::TerminationLog) => 1,
            Some(VolumeKind::EmptyDir) => 2,
            _ => 3,
        }
    }
}

impl Step {
    /// The label that the engine gave `container`, or why there is none to apply.
    pub fn for_container(container: &Container) -> Self {
        if let Some(reason) = container.exemption() {
            return Self::Skip(reason.into());
        }
        match container.mount_label.as_deref().unwrap_or_default().parse() {
            Ok(label) => Self::Label { label, by: Some(Arc::new(container.clone())) },
            Err(error) => Self::Fail(Fatal::new(Exit::Failed, format!("bad mount label: {error}"))),
        }
    }

    pub fn label(&self) -> Option<&Label> {
        match self {
            Self::Label { label, .. } => Some(label),
            Self::Skip(_) | Self::Fail(_) => None,
        }
    }
}

impl Subject {
    pub fn volume(&self) -> Option<&Volume> {
        if let Self::Volume(volume) = self { Some(volume) } else { None }
    }

    pub fn kind(&self) -> Option<VolumeKind> {
        match self {
            Self::Volume(volume) => Some(volume.kind()),
            Self::HostPath(_) => Some(VolumeKind::HostPath),
            Self::Path { .. } | Self::Everything => None,
        }
    }

    /// Without symlinks.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Volume(volume) => Some(volume.path()),
            Self::Path { resolved: path, .. } | Self::HostPath(path) => Some(path),
            Self::Everything => None,
        }
    }

    pub fn location(&self, mounts: &MountTable) -> Option<Location> {
        mounts.locate(self.path()?)
    }

    pub fn top(&self) -> Option<Top<'_>> {
        match self {
            Self::Volume(volume) => Some(volume.into()),
            Self::Path { resolved, .. } => Some(resolved.into()),
            Self::HostPath(path) => Some(Top::without_symlinks(path)),
            Self::Everything => None,
        }
    }

    /// Escaped, for people.
    pub fn title(&self) -> String {
        match self {
            Self::Volume(volume) if volume.is_sub_path() => {
                let mount: Vec<_> = volume.path().iter().rev().take(2).map(escape::text).collect();
                format!("{} (subPath {}/{})", escape::text(volume.name()), mount[1], mount[0])
            }
            Self::Volume(volume) if volume.kind() == VolumeKind::TerminationLog => {
                format!("termination log ({})", escape::text(volume.name()))
            }
            Self::Volume(volume) => escape::text(volume.name()),
            Self::Path { given: path, .. } | Self::HostPath(path) => escape::text(path),
            Self::Everything => "-".into(),
        }
    }
}
