//! What `install` and `uninstall` say.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::containerd::WAY_IN;
use super::no_install::{engine, how_to_add, way_to_a_directory};
use super::skipping::{self, NOTICE, RESTART};
use super::{escape, note, print, print_json, without_controls};
use crate::model::{NoInstall, Problem};
use crate::store::crio_config::OUR_DROP_IN;
use crate::store::hooks_dir::is_lasting;
use crate::store::installation::{Changes, Installation, Remark, Skip};

pub fn installed(done: &Installation, changes: &Changes, as_json: bool) -> Result<(), Problem> {
    let Installation { entry, skip, .. } = done;
    let removed = removals(done, changes.drop_in);
    if as_json {
        let try_skip = match skip {
            Skip::On(plan) => json!({
                "path": OUR_DROP_IN,
                "changed": changes.drop_in,
                "handlers": plan.skipping(),
                "opted_out": plan.opted_out,
            }),
            Skip::AsItIs | Skip::Off => Value::Null,
        };
        let copy = json!({ "path": entry.hook.path, "changed": changes.binary });
        print_json(&json!({
            "installed": escape::json(done.path()),
            "entry": entry,
            "changed_flags": changed_flags(done),
            "try_skip": try_skip,
            "copy": done.copies.then_some(copy),
            "removed": as_strings(&removed),
            "exit_code": 0,
        }))?;
    } else {
        let arguments = words(&entry.hook.args[1..]);
        let mut lines =
            Vec::from_iter(done.copies.then(|| copied(&entry.hook.path, changes.binary)));
        lines.extend([
            format!("installed {}", escape::text(done.path())),
            format!("new containers run: {} {arguments}", escape::shell(&entry.hook.path)),
        ]);
        lines.extend(from_old_to_new(done).map(|how| format!("the hook's flags changed {how}")));
        if let Skip::On(plan) = skip {
            lines.extend([format!("installed {OUR_DROP_IN}"), skipping::handlers(plan)]);
        }
        lines.extend(removed.iter().map(|path| format!("removed {}", escape::text(path))));
        print(&lines)?;
    }
    match (skip, changes.drop_in) {
        (Skip::On(_), true) => {
            note(format!("{RESTART}; it skips only for pods that start after that"));
        }
        (Skip::On(_), false) => {
            note(format!("the drop-in is as it was; if not yet done, {RESTART}"));
        }
        (Skip::Off, true) => drop_in_removed(),
        _ => {}
    }
    Ok(())
}

/// `install --print`.
pub fn files(plan: &Installation, as_json: bool) -> Result<(), Problem> {
    let mut files = vec![(plan.path(), plan.entry.text())];
    if let Skip::On(drop_in) = &plan.skip {
        files.push((OUR_DROP_IN.into(), drop_in.text(NOTICE)));
    }
    let (binary, removed) = (&plan.entry.hook.path, removals(plan, plan.removes_drop_in()));
    if as_json {
        let file =
            |(path, text)| json!({ "path": escape::json(path), "mode": "0644", "contents": text });
        return print_json(&json!({
            "files": files.into_iter().map(file).collect::<Value>(),
            "binary": binary,
            "changed_flags": changed_flags(plan),
            "would_remove": as_strings(&removed),
            "exit_code": 0,
        }));
    }
    for (path, text) in files {
        print(&[format!("# {}", escape::text(path)), without_controls(text.trim_end())])?;
    }
    note(format!("nothing was written; the binary must be at {} first", escape::text(binary)));
    if let Some(how) = from_old_to_new(plan) {
        note(format!("the hook's flags would change {how}"));
    }
    for path in removed {
        note(format!("{} would be removed", escape::text(path)));
    }
    Ok(())
}

pub fn unfit_here(cause: &NoInstall) {
    note(format!("on this machine, {cause}"));
}

pub fn copied(path: &Path, has_changed: bool) -> String {
    let path = escape::text(path);
    if has_changed {
        format!("copied this binary to {path}")
    } else {
        format!("{path} is this binary already")
    }
}

pub fn drop_in_removed() {
    note(format!("{RESTART}; it keeps skipping until then"));
}

pub fn remark(remark: &Remark, plan: &Installation) {
    note(match remark {
        Remark::Containerd => {
            format!("the engine here is containerd, which reads no hooks.d; {WAY_IN}")
        }
        Remark::NotRead(search) => format!(
            "{}'s hooks_dir does not name this directory; unless a flag does, {}",
            engine(search.engine),
            how_to_add(search, &plan.directory)
        ),
        Remark::New => {
            "the directory is new; restart CRI-O if it is running, so that it notices the directory"
                .into()
        }
        Remark::Fleeting(search) if search.directories.iter().any(|one| is_lasting(one)) => {
            format!(
                "a reboot empties this directory; {} also reads another, which a reboot keeps",
                engine(search.engine)
            )
        }
        Remark::Fleeting(search) => {
            format!("a reboot empties this directory; {}", way_to_a_directory(search))
        }
        Remark::NoBinaryYet => format!(
            "{} does not exist here; an engine skips the entry unless the binary is there first",
            escape::text(&plan.entry.hook.path)
        ),
    });
}

pub fn removed(paths: &[PathBuf], as_json: bool) -> Result<(), Problem> {
    if as_json {
        print_json(&json!({ "removed": as_strings(paths), "exit_code": 0 }))
    } else if paths.is_empty() {
        print(&["the hook was not installed".into()])
    } else {
        let lines = paths.iter().map(|path| format!("removed {}", escape::text(path)));
        print(&lines.collect::<Vec<_>>())
    }
}

fn changed_flags(plan: &Installation) -> Option<Value> {
    Some(json!({ "old": plan.old_flags.as_ref()?, "new": plan.entry.hook.flags() }))
}

fn from_old_to_new(plan: &Installation) -> Option<String> {
    let shown = |flags: &[String]| if flags.is_empty() { "none".into() } else { words(flags) };
    Some(format!("from {} to {}", shown(plan.old_flags.as_ref()?), shown(&plan.entry.hook.flags())))
}

/// As they would be typed.
pub(super) fn words(arguments: &[String]) -> String {
    arguments.iter().map(escape::shell).collect::<Vec<_>>().join(" ")
}

fn removals(plan: &Installation, drop_in_changes: bool) -> Vec<PathBuf> {
    let drop_in = (matches!(plan.skip, Skip::Off) && drop_in_changes).then(|| OUR_DROP_IN.into());
    plan.superseded.iter().cloned().chain(drop_in).collect()
}

fn as_strings(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(escape::json).collect()
}
