//! A container, reduced to what a pod's author cannot forge.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use selinux_relabel::{Accessor, Label};

use super::{PodId, Problem, Reason};

/// The name by which a pod asks to have its persistent volumes labelled ahead.
const AHEAD: &str = "selinux-relabel";

/// A container or a sandbox, of any engine.
#[derive(Clone, Debug)]
pub struct Container {
    /// The directory of its `config.json`. No two containers have the same.
    pub bundle: PathBuf,
    pub engine: Engine,
    pub role: Role,
    /// For an outsider, the pod whose volumes it mounts.
    pub pod: Result<PodId, NoPod>,
    /// Its name in the pod, or else its id.
    pub name: String,
    pub sandbox_id: String,
    /// The engine's own time, then the file's to break a tie.
    pub created: (SystemTime, SystemTime),
    pub labels: Labels,
    pub binds: Vec<Bind>,
    /// Whether kubelet asked for a relabel of anything that it mounts. Only CRI-O records that.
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
            // One privileged container blanks the sandbox's process label, but not the others'.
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

    /// Whether it is there to have the volumes of its pod's later containers labelled.
    ///
    /// A pod's author chooses the name, but only the engine says whose container this is.
    pub fn labels_ahead(&self) -> bool {
        self.role == Role::Member && self.name == AHEAD
    }

    /// What its engine gives its files, if that is a well-formed label.
    pub fn mount_label(&self) -> Option<&Label> {
        self.labels.mount.as_ref()?.as_ref().ok()
    }

    /// Its process, unless the engine gave that no label.
    pub fn accessor(&self) -> Option<&Accessor> {
        self.labels.accessor.as_ref()
    }

    /// Its process, if SELinux holds that to its categories.
    pub fn confinement(&self) -> Option<&Accessor> {
        self.accessor().filter(|accessor| accessor.is_confined())
    }

    /// Why its volumes are left as they are, if they are.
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
