//! What `install` and `uninstall` say.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{escape, note, print, print_json};
use crate::model::Problem;
use crate::store::hooks_dir::{Hook, HookFile};

pub fn for_containerd(hook: &Hook) -> Result<(), Problem> {
    print_json(&json!({ "hooks": { "createRuntime": [hook] } }))?;
    note(
        "merge this into the output of `ctr oci spec`, name that file in the runtime's \
         base_runtime_spec, set enable_selinux = true, and restart containerd",
    );
    Ok(())
}

pub fn installed(path: &Path, entry: &HookFile, as_json: bool) -> Result<(), Problem> {
    if as_json {
        return print_json(
            &json!({ "installed": escape::json(path), "entry": entry, "exit_code": 0 }),
        );
    }
    let flags: Vec<_> = entry.hook.args[1..].iter().map(escape::shell).collect();
    print(&[
        format!("installed {}", escape::text(path)),
        format!("new containers run: {} {}", escape::shell(&entry.hook.path), flags.join(" ")),
    ])
}

pub fn of_directory(is_read_by_crio: bool, was_there: bool) {
    if !is_read_by_crio {
        note("CRI-O's hooks_dir does not name this directory; Podman takes it as --hooks-dir");
    } else if !was_there {
        note("the directory is new; restart CRI-O if it is running, so that it watches it");
    }
}

pub fn removed(paths: &[PathBuf], as_json: bool) -> Result<(), Problem> {
    if as_json {
        let removed: Vec<_> = paths.iter().map(escape::json).collect();
        print_json(&json!({ "removed": removed, "exit_code": 0 }))
    } else if paths.is_empty() {
        print(&["the hook was not installed".into()])
    } else {
        let lines = paths.iter().map(|path| format!("removed {}", escape::text(path)));
        print(&lines.collect::<Vec<_>>())
    }
}
