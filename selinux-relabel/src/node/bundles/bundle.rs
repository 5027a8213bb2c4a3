//! From one bundle's `config.json` to a container.

use std::collections::{BTreeSet, HashMap};
use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::engine;
use crate::Relabelling;
use crate::kubelet::Root;
use crate::node::{Bind, Container, Engine, Labels, Life, NoPod, PodId, Role, Unconfined};

pub const SPEC_FILE: &str = "config.json";
/// Real specs have tens of kilobytes, and the API server takes no pod over 3 MiB.
const MOST_BYTES: u64 = 16 << 20;

/// A container, with the clues to whether it still runs.
#[derive(Clone, Debug)]
pub struct Bundle {
    /// The container's `life` is still `Unknown` here.
    pub container: Container,
    pub root_filesystem: Option<PathBuf>,
    /// The directory in which the engine keeps files for this container alone. It is known if the
    /// container mounts `.containerenv` from there.
    pub own_files: Option<PathBuf>,
    pub is_first_attempt: bool,
    /// Whether this is CRI-O's second copy of a bundle, kept in the graph root to outlast a reboot.
    pub is_copy: bool,
}

#[derive(Deserialize)]
struct OciSpec {
    annotations: Option<HashMap<String, String>>,
    mounts: Option<Vec<SpecMount>>,
    root: Option<SpecRoot>,
    process: Option<SpecProcess>,
    linux: Option<SpecLinux>,
}

#[derive(Deserialize)]
struct SpecMount {
    source: Option<PathBuf>,
    destination: Option<PathBuf>,
    options: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct SpecRoot {
    path: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpecProcess {
    selinux_label: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpecLinux {
    mount_label: Option<String>,
    masked_paths: Option<Vec<IgnoredAny>>,
    namespaces: Option<Vec<SpecNamespace>>,
}

#[derive(Deserialize)]
struct SpecNamespace {
    r#type: Option<String>,
}

/// CRI-O's record of one mount that kubelet asked for.
#[derive(Deserialize)]
struct Requested {
    host_path: Option<PathBuf>,
    container_path: Option<PathBuf>,
    selinux_relabel: Option<bool>,
}

/// The key of an annotation that an engine writes after the pod's own, so a pod cannot forge it:
/// as CRI-O has it, and as containerd has it.
type Key = (&'static str, &'static str);

const UID: Key = ("io.kubernetes.pod.uid", "io.kubernetes.cri.sandbox-uid");
const NAMESPACE: Key = ("io.kubernetes.pod.namespace", "io.kubernetes.cri.sandbox-namespace");
const POD: Key = ("io.kubernetes.pod.name", "io.kubernetes.cri.sandbox-name");
const CONTAINER: Key = ("io.kubernetes.container.name", "io.kubernetes.cri.container-name");
const TYPE: Key = ("io.kubernetes.cri-o.ContainerType", "io.kubernetes.cri.container-type");
const SANDBOX_ID: Key = ("io.kubernetes.cri-o.SandboxID", "io.kubernetes.cri.sandbox-id");

impl Bundle {
    pub fn read(directory: &Path, kubelet: &Root) -> io::Result<Self> {
        let path = directory.join(SPEC_FILE);
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("config.json is not a regular file"));
        }
        let spec = serde_json::from_slice(&read_limited(file)?)?;
        Ok(Self::from_spec(spec, directory, metadata.modified()?, kubelet))
    }

    pub fn container_with(&self, life: Life) -> Arc<Container> {
        Arc::new(Container { life, ..self.container.clone() })
    }

    fn from_spec(spec: OciSpec, directory: &Path, modified: SystemTime, kubelet: &Root) -> Self {
        let notes = spec.annotations.unwrap_or_default();
        let note = |key: &str| notes.get(key).map(String::as_str).filter(|value| !value.is_empty());
        let manager = note("io.container.manager");
        let engine = engine::engine_of(directory, manager);
        let trusted = |(crios, containerds): Key| match engine {
            Engine::CriO => note(crios),
            Engine::Containerd => note(containerds),
            Engine::Podman | Engine::Other => None,
        };
        let crio_note = |key| if engine == Engine::CriO { note(key) } else { None };
        let id = engine::container_id(engine, directory);

        let mounts = spec.mounts.unwrap_or_default();
        let own_files = (mounts.iter().filter_map(|mount| mount.source.as_deref()))
            .find(|source| source.ends_with(".containerenv"))
            .and_then(Path::parent)
            .map(PathBuf::from);
        let requests: Vec<Requested> = crio_note("io.kubernetes.cri-o.Volumes")
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        let binds = binds(mounts, &requests, kubelet);
        let pod = pod_uid(trusted(UID), &binds, kubelet).map(|uid| {
            let name = trusted(NAMESPACE).zip(trusted(POD));
            PodId { uid, name: name.map(|(namespace, name)| format!("{namespace}/{name}")) }
        });

        let name = trusted(CONTAINER).unwrap_or(&id).to_owned();
        // In a CRI-O sandbox, a pod can overwrite the annotations for the container type and the
        // sandbox id, but not the one for the container's name.
        let is_sandbox =
            trusted(TYPE) == Some("sandbox") || (engine == Engine::CriO && name == "POD");
        let (role, sandbox_id) = match (trusted(UID), trusted(SANDBOX_ID)) {
            _ if is_sandbox => (Role::Sandbox, &*id),
            (None, None) => (Role::Standalone, ""),
            (_, sandbox_id) => (Role::Member, sandbox_id.unwrap_or_default()),
        };
        let created = crio_note("io.kubernetes.cri-o.Created")
            .and_then(|time| SystemTime::try_from(time.parse::<jiff::Timestamp>().ok()?).ok())
            .unwrap_or(modified);
        let process_label = spec.process.and_then(|process| process.selinux_label?.parse().ok());
        let linux = spec.linux.unwrap_or_default();
        let mount_label = linux.mount_label.as_deref().filter(|it| !it.is_empty());
        let mut labels = Labels::new(role, process_label, mount_label);
        labels.why_unlabelled = why_unlabelled(&linux, engine);
        let container = Container {
            bundle: directory.into(),
            engine,
            role,
            pod,
            name,
            sandbox_id: sandbox_id.into(),
            created: (created, modified),
            labels,
            binds,
            was_asked_to_relabel: requests.iter().filter_map(|r| r.selinux_relabel).max(),
            life: Life::Unknown,
        };
        Self {
            container,
            root_filesystem: spec.root.and_then(|root| root.path).filter(|path| path.is_absolute()),
            own_files,
            is_first_attempt: crio_note("io.kubernetes.container.restartCount") == Some("0"),
            is_copy: engine == Engine::Podman && manager == Some("cri-o"),
        }
    }
}

/// A bundle does not say that its container is privileged, but only such a one has no masked path.
fn why_unlabelled(linux: &SpecLinux, engine: Engine) -> Unconfined {
    let has_own =
        |kind| linux.namespaces.iter().flatten().any(|own| own.r#type.as_deref() == Some(kind));
    if linux.masked_paths.as_ref().is_none_or(Vec::is_empty) {
        Unconfined::Privileged
    } else if engine == Engine::CriO && !["pid", "ipc", "network"].into_iter().all(has_own) {
        Unconfined::HostNamespace
    } else {
        Unconfined::NoLabel
    }
}

fn binds(mounts: Vec<SpecMount>, requests: &[Requested], kubelet: &Root) -> Vec<Bind> {
    let asked: HashMap<_, _> = (requests.iter())
        .map(|r| ((r.host_path.as_deref(), r.container_path.as_deref()), r.selinux_relabel))
        .collect();
    let bind = |mount: SpecMount| {
        let source = mount.source.filter(|source| source.is_absolute())?;
        let destination = mount.destination.as_deref();
        let request = asked.get(&(Some(&source), destination)).or(asked.get(&(None, destination)));
        let wish =
            |is_asked_for| if is_asked_for { Relabelling::Wanted } else { Relabelling::NotWanted };
        let relabelling = request.copied().flatten().map(wish);
        (!engine::is_engines_own(&source)).then(|| Bind {
            source: kubelet.respell(&source),
            destination: mount.destination.unwrap_or_default(),
            is_read_only: mount.options.iter().flatten().any(|o| o == "ro" || o == "rro"),
            relabelling,
        })
    };
    mounts.into_iter().filter_map(bind).collect()
}

fn pod_uid(trusted: Option<&str>, binds: &[Bind], kubelet: &Root) -> Result<String, NoPod> {
    if let Some(uid) = trusted {
        // A static pod's manifest may set any uid, so it need not be a UUID.
        let is_one_name = !uid.contains(['/', '\0']) && uid != "." && uid != "..";
        return if is_one_name { Ok(uid.into()) } else { Err(NoPod::BadUid(uid.into())) };
    }
    let mut uids: BTreeSet<_> =
        binds.iter().filter_map(|bind| kubelet.pod_path(&bind.source)?.uid().to_str()).collect();
    let uid = uids.pop_first().ok_or(NoPod::NoSource)?;
    if uids.is_empty() { Ok(uid.into()) } else { Err(NoPod::SeveralSources) }
}

/// Reads all of `input`, unless it is larger than any engine's file can be.
pub fn read_limited(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(64 << 10);
    if input.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", MOST_BYTES >> 20)));
    }
    Ok(bytes)
}

/// `None` if the file is missing or malformed. A FIFO or a link in its place is not waited for or
/// followed. A bare number, as in a `pidfile`, is JSON too.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path).ok()?;
    serde_json::from_slice(&read_limited(file).ok()?).ok()
}
