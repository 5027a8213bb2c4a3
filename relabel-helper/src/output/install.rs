//! What `install` and `uninstall` say.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::skipping::{self, RESTART};
use super::{escape, note, print, print_json};
use crate::model::Problem;
use crate::store::crio_config::OUR_DROP_IN;
use crate::store::hooks_dir::{Hook, HookFile};
use crate::store::try_skip::DropIn;

pub fn for_containerd(hook: &Hook) -> Result<(), Problem> {
    print_json(&json!({ "hooks": { "createRuntime": [hook] } }))?;
    note(
        "merge this into the output of `ctr oci spec`, name that file in the runtime's \
         base_runtime_spec, set enable_selinux = true, and restart containerd",
    );
    Ok(())
}

/// `drop_in` is what `--try-skip` asked for, and whether that changed the file.
pub fn installed(
    path: &Path,
    entry: &HookFile,
    drop_in: Option<(&DropIn, bool)>,
    as_json: bool,
) -> Result<(), Problem> {
    if as_json {
        let try_skip = drop_in.map(|(plan, has_changed)| {
            json!({
                "path": OUR_DROP_IN,
                "changed": has_changed,
                "handlers": plan.skipping(),
                "opted_out": plan.opted_out,
            })
        });
        let path = escape::json(path);
        print_json(
            &json!({ "installed": path, "entry": entry, "try_skip": try_skip, "exit_code": 0 }),
        )?;
    } else {
        let flags: Vec<_> = entry.hook.args[1..].iter().map(escape::shell).collect();
        let mut lines = vec![
            format!("installed {}", escape::text(path)),
            format!("new containers run: {} {}", escape::shell(&entry.hook.path), flags.join(" ")),
        ];
        if let Some((plan, _)) = drop_in {
            lines.extend([format!("installed {OUR_DROP_IN}"), skipping::handlers(plan)]);
        }
        print(&lines)?;
    }
    match drop_in {
        Some((_, true)) => note(format!("{RESTART}; it skips only for pods that start after that")),
        Some((_, false)) => note(format!("the drop-in is as it was; if not yet done, {RESTART}")),
        None => {}
    }
    Ok(())
}

pub fn drop_in_removed() {
    note(format!("{RESTART}; it keeps skipping until then"));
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
