//! A container, reduced to the facts that a pod's author cannot forge.

use std::path::PathBuf;
use std::time::SystemTime;

use super::{Party, PodId};
use crate::label::CATEGORIES;
use crate::{Accessor, Label, Relabelling, Result};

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
    /// The container's pod. For a standalone container, this is the pod whose volumes it mounts.
    pub pod: Result<PodId, NoPod>,
    /// Its name in the pod, or else its id.
    pub name: String,
    pub sandbox_id: String,
    /// The creation time that the engine recorded, then the mtime of `config.json` to break a tie.
    pub created: (SystemTime, SystemTime),
    pub(crate) labels: Labels,
    pub binds: Vec<Bind>,
    /// Whether kubelet asked for a relabel of any of its mounts. Only CRI-O records the answer.
    pub(crate) was_asked_to_relabel: Option<bool>,
    pub life: Life,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    CriO,
    /// containerd, also under Docker.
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
    Standalone,
}

/// Whether a container runs, or will again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// It runs, or is being created.
    Running,
    /// It may be running, or have crashed and be waiting for its restart.
    Unknown,
    /// It has succeeded, but is the newest container of a running pod, which may restart it.
    MayRestart,
    /// Its process is gone after a first attempt, but nothing tells how it ended.
    Vanished,
    /// It will not run again: a pod's container that succeeded, or a standalone container that has
    /// stopped.
    Finished,
}

/// Why no pod can be named for a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoPod {
    /// It mounts nothing from any pod's directory.
    NoSource,
    /// It mounts from several pods' directories, and no trusted annotation names its own.
    SeveralSources,
    /// Its pod has this uid, which is not one directory name.
    BadUid(String),
}

/// A file or directory of the host that a container mounts, other than the engine's own.
#[derive(Clone, Debug)]
pub struct Bind {
    pub source: PathBuf,
    /// Chosen by the pod's author. It never selects what is labelled.
    pub destination: PathBuf,
    pub is_read_only: bool,
    /// What kubelet asked of the engine, if that was recorded.
    pub relabelling: Option<Relabelling>,
}

#[derive(Clone, Debug)]
pub struct Labels {
    mount: Option<Result<Label>>,
    /// The mount label's level as the pod's author spelled it, which both engines pass on.
    spelling: Option<Box<str>>,
    accessor: Option<Accessor>,
    /// Counts only if there is no `accessor`.
    pub why_unlabelled: Unconfined,
}

/// Why SELinux does not hold a container to categories of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Unconfined {
    /// It is privileged, so the engine gave its processes no label.
    Privileged,
    /// It runs as `spc_t`, which labels do not limit.
    #[strum(serialize = "spc_t")]
    SuperPrivileged,
    /// CRI-O gave its processes no label, since it has `hostPID`, `hostIPC` or `hostNetwork`.
    HostNamespace,
    /// The engine gave its processes no label for another reason, such as that its SELinux is off.
    NoLabel,
    /// It has every category, so it can use the files of every pod.
    AllCategories,
    /// It runs at `s0`, so every pod can use its files.
    NoCategories,
}

impl Labels {
    pub fn new(role: Role, process: Option<Label>, mount: Option<&str>) -> Self {
        let spelling = mount.and_then(|text| Some(text.splitn(4, ':').nth(3)?.trim().into()));
        let mount = mount.map(str::parse);
        let own: Option<Label> = mount.clone().and_then(Result::ok);
        let accessor = match process {
            Some(process) => Some(Accessor::new(process, own)),
            // If one container of a pod is privileged, the sandbox has no process label, although
            // the pod's other containers are still confined.
            None if role == Role::Sandbox => own.map(Accessor::with_mount_label),
            None => None,
        };
        Self { mount, spelling, accessor, why_unlabelled: Unconfined::NoLabel }
    }
}

impl Container {
    /// A container of a pod, as its runtime knows it without a bundle.
    pub(crate) fn running(
        pod: PodId,
        name: String,
        accessor: Accessor,
        mount: Label,
        binds: Vec<Bind>,
    ) -> Self {
        let (mount, accessor) = (Some(Ok(mount)), Some(accessor));
        Self {
            bundle: PathBuf::new(),
            engine: Engine::Other,
            role: Role::Member,
            pod: Ok(pod),
            name,
            sandbox_id: String::new(),
            created: (SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH),
            labels: Labels { mount, spelling: None, accessor, why_unlabelled: Unconfined::NoLabel },
            binds,
            was_asked_to_relabel: Some(true),
            life: Life::Running,
        }
    }

    pub fn is_sandbox(&self) -> bool {
        self.role == Role::Sandbox
    }

    /// Whether this container exists to have the volumes of its pod's later containers labelled.
    ///
    /// A pod's author chooses the container's name, but only the engine says which pod it is in.
    pub fn asks_to_label_ahead(&self) -> bool {
        self.role == Role::Member && self.name == AHEAD
    }

    /// The label that the engine gives this container's files, if it is well-formed.
    pub fn mount_label(&self) -> Option<&Label> {
        self.labels.mount.as_ref()?.as_ref().ok()
    }

    /// The same, or why it is malformed. `None` if the engine gave none.
    pub(crate) fn given_mount_label(&self) -> Option<&Result<Label>> {
        self.labels.mount.as_ref()
    }

    pub(crate) fn party(&self) -> Party {
        Party {
            pod: if self.role == Role::Standalone { None } else { self.pod.clone().ok() },
            container: (!self.is_sandbox()).then(|| self.name.clone()),
            level: self.confinement().map(|process| process.level().clone()),
            spelling: self.labels.spelling.clone(),
        }
    }

    /// The container's process as SELinux sees it. `None` if the engine gave the process no label.
    pub fn accessor(&self) -> Option<&Accessor> {
        self.labels.accessor.as_ref()
    }

    /// The container's process, if SELinux confines it to its categories.
    pub(crate) fn confinement(&self) -> Option<&Accessor> {
        self.accessor().filter(|accessor| accessor.is_confined())
    }

    /// `None` if it is confined to a few categories, as containers are by default.
    pub fn unconfined(&self) -> Option<Unconfined> {
        let Some(process) = self.accessor() else { return Some(self.labels.why_unlabelled) };
        match process.level().categories().count() {
            _ if !process.is_confined() => Some(Unconfined::SuperPrivileged),
            0 => Some(Unconfined::NoCategories),
            count => (count == usize::from(CATEGORIES)).then_some(Unconfined::AllCategories),
        }
    }
}
