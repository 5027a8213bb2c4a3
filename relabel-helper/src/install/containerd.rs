//! What `install` and `uninstall` say where the engine is containerd.

use std::path::Path;

use serde_json::json;

use super::engines::containerd_config::{Distribution, MainFile};
use super::hook_file::Hook;
use crate::format::{Fatal, escape, note, print_json};

pub const WAY_IN: &str = "run `relabel-helper install --containerd`, which prints the hook \
                                 for containerd's base_runtime_spec, and the steps; or run `relabel-helper watch --repair`";

/// `install --containerd`.
pub fn snippet(hook: &Hook, file: &MainFile) -> Result<(), Fatal> {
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
        let drop_ins = escape::text(file.path.with_file_name("config-v3.toml.d"));
        format!(
            "a .toml file in {drop_ins} if config.toml imports that directory, or else in the \
             template beside it, since config.toml is written anew at each start"
        )
    } else {
        escape::text(&file.path)
    };
    note(format!("name that file as the runtime's base_runtime_spec, in {place}"));
    note(enable_selinux(file));
    Ok(())
}

pub fn still_runs(spec: &Path, binary: &Path, file: &MainFile) {
    note(format!(
        "containerd's base spec {} still has the hook; take it out and {}, or it goes on running {}",
        escape::text(spec),
        restart(file),
        escape::text(binary)
    ));
}

pub fn enable_selinux(file: &MainFile) -> String {
    let setting = match file.distribution {
        Distribution::Plain => "enable_selinux = true for the CRI plugin",
        Distribution::K3s => "`selinux: true` in /etc/rancher/k3s/config.yaml",
        Distribution::Rke2 => "`selinux: true` in /etc/rancher/rke2/config.yaml",
    };
    format!("set {setting}, and {}", restart(file))
}

pub fn restart(file: &MainFile) -> &'static str {
    match file.distribution {
        Distribution::Plain => "restart containerd",
        Distribution::K3s => "restart k3s",
        Distribution::Rke2 => "restart RKE2",
    }
}
