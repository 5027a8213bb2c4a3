//! A container, reduced to the facts that a pod's author cannot forge.
//!
//! Each is read from a *bundle*, the directory in which an engine keeps a container's
//! `config.json`. A *sandbox* is the container that holds a pod's namespaces. An *outsider* is a
//! container that kubelet does not know of.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use selinux_relabel::{Accessor, Label};

use super::{PodId, Problem, Reason};

/// A container of this name asks the hook to label its pod's persistent volumes *ahead*, that is,
/// before the containers that mount them are created.
const AHEAD: &str = "selinux-relabel";

/// A container or a sandbox, of any engine.
#[derive(Clone, Debug)]
pub struct Container {
    /// The directory of its `config.json`, which is unique to this container.
    pub bundle: PathBuf,
    pub engine: Engine,
    pub role: Role,
    /// The container's pod. For an outsider, this is the pod whose volumes it mounts.
    pub pod: Result<PodId, NoPod>,
    /// Its name in the pod, or else its id.
    pub name: String,
    pub sandbox_id: String,
    /// The creation time that the engine recorded, then the mtime of `config.json` to break a tie.
    pub created: (SystemTime, SystemTime),
    pub labels: Labels,
    pub binds: Vec<Bind>,
    /// Whether kubelet asked for a relabel of any of its mounts. Only CRI-O records the answer.
    pub was_asked_to_relabel: Option<bool>,
    pub life: Life,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    CriO,
    Containerd,
    Podman,
    /// A runtime that was called directly.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// What holds a pod's namespaces and its level while its containers come and go.
    Sandbox,
    /// A container that kubelet asked for.
    Member,
    /// A container that kubelet does not know of, such as Podman's or Docker's.
    Outsider,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Running,
    /// It may be running, or have crashed and be waiting for its restart.
    Unknown,
    /// It has succeeded, but is the newest container of a running pod, which may restart it.
    Resting,
    /// Its process is gone after a first attempt, but nothing tells how it ended.
    Vanished,
    /// It will not run again: a pod's container that succeeded, or an outsider that has stopped.
    Finished,
}

/// Why no pod can be named for a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoPod {
    NoSource,
    SeveralSources,
    BadUid(String),
}

/// A file or directory of the host that a container mounts, other than the engine's own.
#[derive(Clone, Debug)]
pub struct Bind {
    pub source: PathBuf,
    /// Chosen by the pod's author. It never selects what is labelled.
    pub destination: PathBuf,
    pub is_read_only: bool,
    /// Whether kubelet asked the engine to relabel it, if that was recorded.
    pub was_asked_for: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct Labels {
    mount: Option<Result<Label, Arc<selinux_relabel::Error>>>,
    accessor: Option<Accessor>,
}

impl Labels {
    pub fn new(role: Role, process: Option<Label>, mount: Option<&str>) -> Self {
        let mount =
            mount.filter(|text| !text.is_empty()).map(|text| text.parse().map_err(Arc::new));
        let own: Option<Label> = mount.clone().and_then(Result::ok);
        let accessor = match process {
            Some(process) => Some(Accessor::new(process, own)),
            // If one container of a pod is privileged, the sandbox has no process label, although
            // the pod's other containers are still confined.
            None if role == Role::Sandbox => own.map(Accessor::with_mount_label),
            None => None,
        };
        Self { mount, accessor }
    }
}

impl Container {
    pub fn is_sandbox(&self) -> bool {
        self.role == Role::Sandbox
    }

    /// Whether this container exists to have the volumes of its pod's later containers labelled.
    ///
    /// A pod's author chooses the container's name, but only the engine says which pod it is in.
    pub fn labels_ahead(&self) -> bool {
        self.role == Role::Member && self.name == AHEAD
    }

    /// The label that the engine gives this container's files, if it is well-formed.
    pub fn mount_label(&self) -> Option<&Label> {
        self.labels.mount.as_ref()?.as_ref().ok()
    }

    /// The container's process as SELinux sees it. `None` if the engine gave the process no label.
    pub fn accessor(&self) -> Option<&Accessor> {
        self.labels.accessor.as_ref()
    }

    /// The container's process, if SELinux confines it to its categories.
    pub fn confinement(&self) -> Option<&Accessor> {
        self.accessor().filter(|accessor| accessor.is_confined())
    }

    /// Why none of this container's volumes is to be labelled, if there is such a reason.
    pub fn exemption(&self) -> Option<Reason> {
        if self.labels.mount.is_none() {
            Some(Reason::NoMountLabel)
        } else if self.accessor().is_some_and(|accessor| !accessor.is_confined()) {
            Some(Reason::SuperPrivileged)
        } else {
            None
        }
    }

    pub fn label_problem(&self) -> Option<Problem> {
        let error = self.labels.mount.as_ref()?.as_ref().err()?;
        Some(Problem::BadMountLabel(Arc::clone(error)))
    }
}
