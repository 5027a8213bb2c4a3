//! Small made-up nodes, for situations that the captured one does not have.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::command::with_input;
use super::node::{CONTAINERD_BUNDLES, CRIO_BUNDLES, write_bundle};
use super::{at, file, mounts, set_labels, sh};

pub const LEVEL: &str = "s0:c10,c20";
pub const OTHER_LEVEL: &str = "s0:c30,c40";
pub const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A pod of CRI-O's in the namespace `shop`, with a sandbox and a rightly labelled token.
pub struct Pod {
    pub directory: PathBuf,
    pub token: PathBuf,
    name: &'static str,
    level: &'static str,
}

impl Pod {
    pub fn new(name: &'static str, level: &'static str) -> Self {
        Self::under("/var/lib/kubelet", name, level)
    }

    pub fn under(root: &str, name: &'static str, level: &'static str) -> Self {
        let directory = PathBuf::from(format!("{root}/pods/uid-{name}"));
        let token = directory.join("volumes/kubernetes.io~projected/token");
        mounts::tmpfs(&token);
        file(token.join("token"));
        set_labels(&token, &at(level));
        let pod = Self { directory, token, name, level };
        pod.write_bundle("POD", &[]);
        pod
    }

    /// A directory for `PLUGIN/NAME`, with a file `data`, and all of it with the label `found`.
    pub fn volume(&self, volume: &str, found: &str) -> PathBuf {
        let top = self.directory.join(format!("volumes/kubernetes.io~{volume}"));
        directory(&top, found);
        top
    }

    /// A CSI volume `pv`, which is bound from `source`.
    pub fn claim(&self, source: &str) -> PathBuf {
        let top = self.directory.join("volumes/kubernetes.io~csi/pv/mount");
        mounts::bind(source, &top);
        top
    }

    /// Gives it a container, with the token and these sources at their destinations. Returns the bundle.
    pub fn run(&self, mounts: &[(&Path, &str)]) -> PathBuf {
        self.write_bundle("app", &[&[(&*self.token, TOKEN)], mounts].concat());
        self.bundle("app")
    }

    /// Changes the configuration of its sandbox and of its container.
    pub fn edit(&self, change: impl Fn(&mut Value)) {
        for (container, mut spec) in self.specs() {
            change(&mut spec);
            write_bundle(self.bundle(container), &spec);
        }
    }

    /// Replaces its bundles with those that containerd would have made.
    pub fn move_to_containerd(&self) {
        for (container, mut spec) in self.specs() {
            let kind = if container == "POD" { "sandbox" } else { "container" };
            let old = spec["annotations"].take();
            spec["annotations"] = json!({
                "io.kubernetes.cri.sandbox-uid": old["io.kubernetes.pod.uid"],
                "io.kubernetes.cri.sandbox-namespace": old["io.kubernetes.pod.namespace"],
                "io.kubernetes.cri.sandbox-name": self.name,
                "io.kubernetes.cri.sandbox-id": old["io.kubernetes.cri-o.SandboxID"],
                "io.kubernetes.cri.container-type": kind,
                "io.kubernetes.cri.container-name": container,
            });
            write_bundle(format!("{CONTAINERD_BUNDLES}/{container}-{}", self.name), &spec);
            fs::remove_dir_all(self.bundle(container).parent().unwrap()).unwrap();
        }
    }

    /// Removes the container, if there is one.
    pub fn stop(&self) {
        _ = fs::remove_dir_all(self.bundle("app").parent().unwrap());
    }

    /// Removes its bundles, its mounts and its directory.
    pub fn delete(self) {
        self.stop();
        fs::remove_dir_all(self.bundle("POD").parent().unwrap()).unwrap();
        let table = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
        let points = table.lines().rev().map(|line| Path::new(line.split(' ').nth(4).unwrap()));
        points.filter(|point| point.starts_with(&self.directory)).for_each(mounts::unmount);
        fs::remove_dir_all(self.directory).unwrap();
    }

    fn specs(&self) -> impl Iterator<Item = (&'static str, Value)> {
        ["POD", "app"].into_iter().filter_map(|container| {
            let text = fs::read(self.bundle(container).join("config.json")).ok()?;
            Some((container, serde_json::from_slice(&text).unwrap()))
        })
    }

    fn bundle(&self, container: &str) -> PathBuf {
        format!("{CRIO_BUNDLES}/{container}-{}/userdata", self.name).into()
    }

    fn write_bundle(&self, container: &str, mounts: &[(&Path, &str)]) {
        let sandbox = format!("POD-{}", self.name);
        let annotations = json!({
            "io.kubernetes.pod.uid": format!("uid-{}", self.name),
            "io.kubernetes.pod.namespace": "shop",
            "io.kubernetes.pod.name": self.name,
            "io.kubernetes.container.name": container,
            "io.kubernetes.cri-o.SandboxID": sandbox,
        });
        write_bundle(self.bundle(container), &spec(self.level, mounts, &annotations));
    }
}

/// A container of Podman's that mounts `source` at `/proj`.
pub fn podman(id: &str, level: &str, source: &str, is_running: bool) {
    let bundle = format!("/var/lib/containers/storage/overlay-containers/{id}/userdata");
    let annotations = json!({ "io.container.manager": "libpod" });
    write_bundle(&bundle, &spec(level, &[(source.as_ref(), "/proj")], &annotations));
    if is_running {
        mounts::tmpfs(format!("{bundle}/shm"));
    }
}

fn spec(level: &str, mounts: &[(&Path, &str)], annotations: &Value) -> Value {
    let mount = |(source, destination): &_| json!({ "source": source, "destination": destination });
    json!({
        "process": { "selinuxLabel": format!("system_u:system_r:container_t:{level}") },
        "linux": { "mountLabel": at(level) },
        "mounts": mounts.iter().map(mount).collect::<Value>(),
        "annotations": annotations,
    })
}

/// Makes it with a file `data`. `found` is the type and level of both.
pub fn directory(path: &(impl AsRef<Path> + ?Sized), found: &str) {
    fs::create_dir_all(path).unwrap();
    file(path.as_ref().join("data"));
    set_labels(path, &format!("system_u:object_r:{found}"));
}

/// A denial of a container at [`LEVEL`]. `access` is a permission and a class, such as `read file`.
pub fn denied(access: &str, subject: &str, target: &str) -> String {
    denied_to(&format!("system_r:container_t:{LEVEL}"), access, subject, target)
}

/// `subject` may have a `comm=` of its own.
pub fn denied_to(source: &str, access: &str, subject: &str, target: &str) -> String {
    let (permission, class) = access.split_once(' ').unwrap();
    let program = if subject.contains("comm=") { "" } else { "comm=\"app\" " };
    format!(
        "avc:  denied  {{ {permission} }} for  pid=1 {program}{subject} scontext=system_u:{source} \
         tcontext=system_u:object_r:{target} tclass={class} permissive=0\n"
    )
}

/// The one finding for `text`, which has this verdict.
#[track_caller]
pub fn finds(text: &str, verdict: &str) -> Value {
    let mut findings = with_input("explain --json", text).exits(0).json()["findings"].take();
    assert_eq!(findings.as_array().unwrap().len(), 1, "{findings:#}");
    assert_eq!(findings[0]["verdict"], verdict, "{text}{findings:#}");
    findings[0].take()
}

/// Like [`finds`], for a finding that no command of ours can mend.
#[track_caller]
pub fn finds_no_command(text: &str, verdict: &str) -> Value {
    let finding = finds(text, verdict);
    assert_eq!(finding["commands"], json!([]), "{finding:#}");
    finding
}

/// Like [`finds`], and asserts that its commands succeed and leave nothing to do. Returns them.
#[track_caller]
pub fn is_cured(text: &str, verdict: &str) -> String {
    let commands = run_commands(&finds(text, verdict));
    let after = &with_input("explain --json", text).exits(0).json()["findings"][0];
    assert!(after["verdict"] == "already_fixed" || after["verdict"] == "unknown", "{after:#}");
    assert_eq!(after["commands"], json!([]));
    commands
}

/// Runs a finding's commands as a shell reads them, and returns them.
#[track_caller]
pub fn run_commands(finding: &Value) -> String {
    let commands = finding["commands"].as_array().unwrap().iter().map(|c| c.as_str().unwrap());
    let commands = commands.collect::<Vec<_>>().join("\n");
    assert_ne!(commands, "", "{finding:#}");
    fs::write("/run/commands", &commands).unwrap();
    sh("PATH=/run:$PATH bash -e /run/commands").exits(0);
    commands
}
