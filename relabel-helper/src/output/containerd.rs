//! What `install`, `uninstall` and `status` say where the engine is containerd.

use std::path::Path;

use serde_json::json;

use super::escape::text;
use super::status::{Line, line};
use super::{note, print_json};
use crate::health::BaseSpec;
use crate::model::Problem;
use crate::store::containerd_config::{Distribution, MainFile};
use crate::store::hook_file::{Fault, Hook};

pub(super) const WAY_IN: &str = "run `relabel-helper install --containerd`, which prints the hook \
                                 for containerd's base_runtime_spec, and the steps";

/// `install --containerd`.
pub fn snippet(hook: &Hook, file: &MainFile) -> Result<(), Problem> {
    print_json(&json!({ "hooks": { "createRuntime": [hook] } }))?;
    let ctr = match file.distribution {
        Distribution::Plain => "ctr",
        Distribution::K3s => "k3s ctr",
        Distribution::Rke2 => "/var/lib/rancher/rke2/bin/ctr",
    };
    note(format!(
        "merge this into the output of `{ctr} oci spec`, and delete process.rlimits from that, or \
         every container is limited to 1,024 open files"
    ));
    let place = if file.is_generated() {
        let drop_ins = text(file.path.with_file_name("config-v3.toml.d"));
        format!(
            "a .toml file in {drop_ins} if config.toml imports that directory, or else in the \
             template beside it, since config.toml is written anew at each start"
        )
    } else {
        text(&file.path)
    };
    note(format!("name that file as the runtime's base_runtime_spec, in {place}"));
    note(enable_selinux(file));
    Ok(())
}

pub fn still_runs(spec: &Path, binary: &Path, file: &MainFile) {
    note(format!(
        "containerd's base spec {} still has the hook; take it out and {} before you remove {}, or \
         no container will start",
        text(spec),
        restart(file),
        text(binary)
    ));
}

/// `stray` is our entry in hooks.d.
pub(super) fn status(file: &MainFile, spec: &BaseSpec, stray: Option<&Path>) -> Line {
    let restart = restart(file);
    let place = |path| format!("containerd's base spec {}", text(path));
    match spec {
        BaseSpec::WithoutHook { runtime } => {
            let (runtime, config) = (text(runtime), text(&file.path));
            let lack = format!("its runtime {runtime} has no base spec with the hook in {config}");
            match stray.map(text) {
                Some(stray) => {
                    line("not_read", format!("{stray} is not read by containerd, and {lack}"))
                }
                None => line("not_installed", format!("not installed for containerd: {lack}")),
            }
            .next(WAY_IN)
        }
        BaseSpec::Broken { path, fault } => {
            let step = match fault {
                Fault::MissingBinary(_) => "no container can start: put the binary back".into(),
                _ => format!(
                    "correct it as `relabel-helper install --containerd` says, and {restart}"
                ),
            };
            line("broken", format!("the hook in {}: {fault}", place(path))).next(step)
        }
        BaseSpec::WithoutSelinux { path } => {
            let detail = format!("it is in {}, but enable_selinux is not set", place(path));
            line("broken", detail).next(enable_selinux(file))
        }
        BaseSpec::WithHook { path, newest_container_lacks_it, .. } => {
            let line = line("installed", format!("installed in {}", place(path)));
            if !newest_container_lacks_it {
                return line;
            }
            line.next(format!(
                "the newest container was made without it; if not yet done, {restart} and start a pod"
            ))
        }
    }
}

pub(super) fn file_limit(spec: &Path) -> Line {
    line("limits_files", format!("{} limits every container to 1,024 open files", text(spec)))
        .next("delete process.rlimits from it, restart containerd, and then restart the pods")
}

fn enable_selinux(file: &MainFile) -> String {
    let setting = match file.distribution {
        Distribution::Plain => "enable_selinux = true for the CRI plugin",
        Distribution::K3s => "`selinux: true` in /etc/rancher/k3s/config.yaml",
        Distribution::Rke2 => "`selinux: true` in /etc/rancher/rke2/config.yaml",
    };
    format!("set {setting}, and {}", restart(file))
}

fn restart(file: &MainFile) -> &'static str {
    match file.distribution {
        Distribution::Plain => "restart containerd",
        Distribution::K3s => "restart k3s",
        Distribution::Rke2 => "restart RKE2",
    }
}
