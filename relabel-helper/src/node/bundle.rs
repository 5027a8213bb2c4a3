//! One bundle's `config.json`, reduced to what a pod's author cannot forge.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use selinux_relabel::Label;
use serde::Deserialize;

use super::{Engine, PodId, PodsDir};
use crate::escape;

/// Real specs have tens of kilobytes, and the API server takes no pod over 3 MiB.
const MOST_BYTES: u64 = 16 << 20;

/// A container or a sandbox.
#[derive(Clone, Debug)]
pub struct Container {
    pub bundle: PathBuf,
    pub engine: Engine,
    /// The error says why it belongs to no pod that can be named.
    pub pod: Result<PodId, NoPod>,
    pub name: String,
    pub is_sandbox: bool,
    pub sandbox_id: String,
    /// The engine's own time, then the file's to break a tie.
    pub created: (SystemTime, SystemTime),
    pub mount_label: Option<String>,
    pub process_label: Option<Label>,
    pub binds: Vec<Bind>,
    is_first_attempt: bool,
    crio_volumes: Option<String>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum NoPod {
    #[error("it mounts nothing of a pod's")]
    NoSource,
    #[error("no trusted annotation names its pod, and it mounts the volumes of several")]
    SeveralSources,
    #[error("its pod's uid {0:?} is not one directory name")]
    BadUid(String),
}

#[derive(Clone, Debug)]
pub struct Bind {
    pub source: PathBuf,
    /// Chosen by the pod's author. Only `explain` reads it, to follow a denial's path.
    pub destination: PathBuf,
}

#[derive(Deserialize)]
struct Spec {
    annotations: Option<HashMap<String, String>>,
    mounts: Option<Vec<SpecMount>>,
    process: Option<Labels>,
    linux: Option<Labels>,
}

#[derive(Deserialize)]
struct SpecMount {
    source: Option<PathBuf>,
    destination: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Labels {
    selinux_label: Option<String>,
    mount_label: Option<String>,
}

/// The annotations that an engine writes after the pod's own.
struct Keys {
    uid: &'static str,
    namespace: &'static str,
    pod: &'static str,
    container: &'static str,
    container_type: &'static str,
    sandbox_id: &'static str,
}

const CRIO_KEYS: Keys = Keys {
    uid: "io.kubernetes.pod.uid",
    namespace: "io.kubernetes.pod.namespace",
    pod: "io.kubernetes.pod.name",
    container: "io.kubernetes.container.name",
    container_type: "io.kubernetes.cri-o.ContainerType",
    sandbox_id: "io.kubernetes.cri-o.SandboxID",
};

const CONTAINERD_KEYS: Keys = Keys {
    uid: "io.kubernetes.cri.sandbox-uid",
    namespace: "io.kubernetes.cri.sandbox-namespace",
    pod: "io.kubernetes.cri.sandbox-name",
    container: "io.kubernetes.cri.container-name",
    container_type: "io.kubernetes.cri.container-type",
    sandbox_id: "io.kubernetes.cri.sandbox-id",
};

impl Container {
    pub fn read(bundle: &Path, pods_dir: &PodsDir) -> io::Result<Self> {
        let path = bundle.join("config.json");
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("config.json is not a regular file"));
        }
        let spec = serde_json::from_slice(&read_limited(file)?)?;
        Ok(Self::from_spec(spec, bundle, metadata.modified()?, pods_dir))
    }

    fn from_spec(spec: Spec, bundle: &Path, modified: SystemTime, pods_dir: &PodsDir) -> Self {
        let notes = spec.annotations.unwrap_or_default();
        let note = |key: &str| notes.get(key).map(String::as_str).filter(|value| !value.is_empty());
        let engine = Engine::of(bundle, note("io.container.manager"));
        let keys = match engine {
            Engine::CriO => Some(&CRIO_KEYS),
            Engine::Containerd => Some(&CONTAINERD_KEYS),
            Engine::Podman | Engine::Other => None,
        };
        let trusted = |key: fn(&Keys) -> &str| note(key(keys?));
        let crio_note = |key| note(key).filter(|_| engine == Engine::CriO);

        let binds: Vec<_> = (spec.mounts.into_iter().flatten())
            .filter_map(|mount| {
                let source = pods_dir.respell(&mount.source.filter(|source| source.is_absolute())?);
                Some(Bind { source, destination: mount.destination.unwrap_or_default() })
            })
            .collect();
        let pod = pod_uid(trusted(|keys| keys.uid), &binds, pods_dir).map(|uid| {
            let name = trusted(|keys| keys.namespace).zip(trusted(|keys| keys.pod));
            PodId { uid, name: name.map(|(namespace, name)| format!("{namespace}/{name}")) }
        });

        let id = engine.container_id(bundle);
        let name = trusted(|keys| keys.container).unwrap_or(&id).to_owned();
        // In a sandbox of CRI-O's, a pod can overwrite the type and the id, but not the name.
        let is_sandbox = trusted(|keys| keys.container_type) == Some("sandbox")
            || (engine == Engine::CriO && name == "POD");
        let sandbox_id =
            if is_sandbox { &id } else { trusted(|keys| keys.sandbox_id).unwrap_or("") };
        let created = crio_note("io.kubernetes.cri-o.Created")
            .and_then(|time| SystemTime::try_from(time.parse::<jiff::Timestamp>().ok()?).ok())
            .unwrap_or(modified);
        Self {
            bundle: bundle.into(),
            engine,
            pod,
            name,
            is_sandbox,
            sandbox_id: sandbox_id.into(),
            created: (created, modified),
            mount_label: spec.linux.and_then(|linux| linux.mount_label).filter(|l| !l.is_empty()),
            process_label: spec.process.and_then(|process| process.selinux_label?.parse().ok()),
            binds,
            is_first_attempt: crio_note("io.kubernetes.container.restartCount") == Some("0"),
            crio_volumes: crio_note("io.kubernetes.cri-o.Volumes").map(String::from),
        }
    }

    pub fn mounts(&self, source: &Path) -> bool {
        self.binds.iter().any(|bind| bind.source == source)
    }

    /// The process label, if SELinux holds the container to its categories.
    pub fn confinement(&self) -> Option<&Label> {
        self.process_label.as_ref().filter(|label| label.type_name() != "spc_t")
    }

    /// Whether it ran once and is over, as an init container is. CRI-O keeps such a bundle.
    pub fn has_finished(&self) -> bool {
        let pid = || fs::read_to_string(self.bundle.join("pidfile")).ok()?.trim().parse().ok();
        self.is_first_attempt
            && pid().is_some_and(|pid| kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH))
    }

    /// Why its volumes are left as they are, if they are.
    pub fn exemption(&self) -> Option<&'static str> {
        if self.mount_label.is_none() {
            Some("it has no mount label (hostPID, hostIPC, or SELinux is off in the engine)")
        } else if self.process_label.is_some() && self.confinement().is_none() {
            Some("it runs as spc_t, which needs no relabel")
        } else {
            None
        }
    }

    /// What CRI-O recorded of kubelet's request. `None` if it recorded nothing.
    pub fn was_asked_to_relabel(&self) -> Option<bool> {
        #[derive(Deserialize)]
        struct Volume {
            selinux_relabel: Option<bool>,
        }
        let volumes: Vec<Volume> = serde_json::from_str(self.crio_volumes.as_ref()?).ok()?;
        volumes.iter().filter_map(|volume| volume.selinux_relabel).max()
    }
}

fn pod_uid(trusted: Option<&str>, binds: &[Bind], pods_dir: &PodsDir) -> Result<String, NoPod> {
    if let Some(uid) = trusted {
        // A static pod's manifest may set any uid, so it need not be a UUID.
        let is_one_name = !uid.contains(['/', '\0']) && uid != "." && uid != "..";
        return if is_one_name { Ok(uid.into()) } else { Err(NoPod::BadUid(uid.into())) };
    }
    let mut uids: BTreeSet<_> =
        binds.iter().filter_map(|bind| pods_dir.uid_of(&bind.source)).collect();
    let uid = uids.pop_first().ok_or(NoPod::NoSource)?;
    if uids.is_empty() { Ok(uid.into()) } else { Err(NoPod::SeveralSources) }
}

pub fn read_limited(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(64 << 10);
    if input.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", MOST_BYTES >> 20)));
    }
    Ok(bytes)
}

pub fn unreadable(bundle: &Path, error: &io::Error) -> String {
    format!("cannot read the bundle {}: {}", escape::text(bundle), escape::text(error.to_string()))
}
