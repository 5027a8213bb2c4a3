//! The checks of SELinux's mode, of whether the engine uses it, and of our two policy modules.

use std::env;
use std::path::Path;

use selinux_relabel::internal::Engine;
use selinux_relabel::{Host, Label, Mode};

use super::Check;
use crate::format::escape;
use crate::install::binary::{EXECUTABLE_TYPE, context_of, policy_knows};
use crate::state::RUN_DIRECTORY;

/// This context is valid only on Fedora's policy, where the engines are unconfined and the hook
/// needs no policy module.
const UNCONFINED_ENGINE: &str = "system_u:system_r:container_runtime_t:s0";

pub fn selinux(mode: Mode) -> Check {
    let state = mode.into();
    let detail = format!("SELinux is {state}");
    match mode {
        Mode::Enforcing => Check::ok(state, detail),
        Mode::Permissive => {
            Check::ok(state, detail).next("denials are only logged; `setenforce 1` enforces them")
        }
        Mode::Disabled => Check::problem(state, detail)
            .next("labels have no effect; enable SELinux in /etc/selinux/config and reboot"),
    }
}

pub fn no_labels(engine: Engine) -> Check {
    let setting = if engine == Engine::CriO {
        "`selinux = true` under `[crio.runtime]`"
    } else {
        "`enable_selinux = true` for containerd's CRI plugin, or `selinux: true` in the config.yaml of k3s or RKE2"
    };
    Check::problem("off", "the engine gives containers no label, so SELinux confines no pod")
        .next(format!("set {setting}, and restart the engine and the pods"))
}

/// The module that gives the hook its domain. The hook enters that only if its binary has the
/// module's type.
pub fn module(mode: Mode, binary: Option<&Path>, wants_hook: bool) -> Check {
    let it = |detail: &str| format!("relabel_helper module {detail}");
    let has_its_type =
        |path| matches!(Label::of_path(path), Ok(Some(l)) if l.type_name() == EXECUTABLE_TYPE);
    match (policy_knows(&context_of(EXECUTABLE_TYPE)), binary) {
        _ if mode == Mode::Disabled => Check::ok("not_needed", it("is not needed without SELinux")),
        (None, _) => {
            Check::ok("unknown", it("may or may not be loaded: the policy cannot be asked"))
        }
        (Some(true), Some(binary)) if !has_its_type(binary) => {
            let binary = escape::shell(binary);
            let detail = it("is loaded, but the hook's binary does not have its type");
            let fix =
                format!("chcon -t {EXECUTABLE_TYPE} {binary}; restorecon -Ri {RUN_DIRECTORY}");
            Check::problem("not_entered", detail).next(format!("run `{fix}`"))
        }
        (Some(true), _) => Check::ok("loaded", it("is loaded")),
        _ if !wants_hook => Check::ok("not_needed", it("is not needed without the hook")),
        _ if policy_knows(UNCONFINED_ENGINE) == Some(true) => {
            Check::ok("not_needed", it("is not loaded, and not needed: the engines are unconfined"))
        }
        _ => {
            let detail = it("is needed, since the engines are confined, but not loaded");
            Check::problem("missing", detail)
                .next(how_to_load("relabel_helper.pp", "install-policy"))
        }
    }
}

/// Whether a new file takes its directory's level.
pub fn inheritance(mode: Mode) -> Check {
    match Host::detect().new_files_inherit_level() {
        _ if mode == Mode::Disabled => {
            Check::ok("not_needed", "relabel_helper_inherit module is not needed without SELinux")
        }
        None => Check::ok("unknown", "the policy cannot be asked what level a new file gets"),
        Some(true) => {
            Check::ok("on", "new files take their directory's level, so rotated tokens keep it")
        }
        Some(false) => {
            let step = how_to_load("relabel_helper_inherit.cil", "install-policy-inherit");
            let detail =
                "rotated tokens lose their categories: relabel_helper_inherit is not loaded";
            Check::ok("off", detail).next(format!("optional, and affects the whole system: {step}"))
        }
    }
}

/// Packages and `make install` put the modules under the binary's own prefix.
fn how_to_load(file_name: &str, make_target: &str) -> String {
    let prefix =
        env::current_exe().ok().and_then(|binary| Some(binary.ancestors().nth(2)?.to_owned()));
    let module = prefix.map(|prefix| prefix.join("share/selinux/packages").join(file_name));
    match module.filter(|path| path.exists()) {
        Some(path) => format!("run `semodule -i {}`", escape::shell(path)),
        None => format!("run `make {make_target}` in the source tree"),
    }
}
