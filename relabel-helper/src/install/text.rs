//! What `install` and `uninstall` say.

use std::path::PathBuf;

use selinux_relabel::internal::Engine;
use serde_json::{Value, json};

use super::engines;
use super::engines::crio_config::OUR_DROP_IN;
use super::hooks_dir::{Search, is_lasting};
use super::installation::{Changes, Installation, Skip};
use super::renewal::UNIT_FILE;
use super::try_skip::RESTART;
use crate::format::{Fatal, escape, note, print, print_json, without_controls};

pub const ON_CONTAINERD: &str = "the pods here run on containerd, which reads no hooks.d; keep `relabel-helper watch --hook` \
                                 running, as the unit relabel-helper-watch and the DaemonSet's setting `hook` do";

pub fn installed(done: &Installation, changes: &Changes, as_json: bool) -> Result<(), Fatal> {
    let Installation { entry, skip, .. } = done;
    let removed = removals(done);
    if as_json {
        let try_skip = match skip {
            Skip::On(unit, Some(plan)) => json!({
                "path": OUR_DROP_IN,
                "changed": changes.drop_in,
                "handlers": plan.skipping(),
                "opted_out": plan.opted_out,
                "unit": { "path": UNIT_FILE, "binary": unit.binary },
            }),
            _ => Value::Null,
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
        let arguments = escape::words(&entry.hook.args[1..]);
        let binary = escape::text(&entry.hook.path);
        let mut lines = match (done.copies, changes.binary) {
            (true, true) => vec![format!("copied this binary to {binary}")],
            (true, false) => vec![format!("{binary} is this binary already")],
            (false, _) => Vec::new(),
        };
        lines.extend([
            format!("installed {}", escape::text(done.path())),
            format!("new containers run: {} {arguments}", escape::shell(&entry.hook.path)),
        ]);
        lines.extend(from_old_to_new(done).map(|how| format!("the hook's flags changed {how}")));
        if let Skip::On(unit, Some(plan)) = skip {
            lines.extend([format!("installed {UNIT_FILE}"), unit.summary()]);
            lines.extend([format!("installed {OUR_DROP_IN}"), plan.summary()]);
        }
        lines.extend(removed.iter().map(|path| format!("removed {}", escape::text(path))));
        print(&lines)?;
    }
    match (skip, changes.drop_in) {
        (Skip::On(..), true) => {
            note(format!("{RESTART}; it skips only for pods that start after that"));
        }
        (Skip::On(..), false) => {
            note(format!("the drop-in is as it was; if not yet done, {RESTART}"));
        }
        (Skip::Off(files), _) if !files.is_empty() => drop_in_removed(),
        _ => {}
    }
    Ok(())
}

/// `install --print`.
pub fn files(plan: &Installation, as_json: bool) -> Result<(), Fatal> {
    let mut files = vec![(plan.path(), plan.entry.text())];
    let mut drop_in = None;
    if let Skip::On(unit, planned) = &plan.skip {
        files.push((UNIT_FILE.into(), unit.text()));
        drop_in = planned.as_ref().map(|it| (OUR_DROP_IN.into(), it.text()));
    }
    let (binary, removed) = (&plan.entry.hook.path, removals(plan));
    if as_json {
        let file =
            |(path, text)| json!({ "path": escape::json(path), "mode": "0644", "contents": text });
        return print_json(&json!({
            "files": files.into_iter().map(file).collect::<Value>(),
            "drop_in": drop_in.map(file),
            "binary": binary,
            "changed_flags": changed_flags(plan),
            "would_remove": as_strings(&removed),
            "exit_code": 0,
        }));
    }
    for (path, text) in files.into_iter().chain(drop_in) {
        print(&[format!("# {}", escape::text(path)), without_controls(text.trim_end())])?;
    }
    note(format!("nothing was written; the binary must be at {} first", escape::text(binary)));
    if matches!(plan.skip, Skip::On(..)) {
        note(format!(
            "each start of CRI-O writes {OUR_DROP_IN} anew from that node's own handlers, so keep it \
             out of an image or a MachineConfig"
        ));
    }
    if let Some(how) = from_old_to_new(plan) {
        note(format!("the hook's flags would change {how}"));
    }
    for path in removed {
        note(format!("{} would be removed", escape::text(path)));
    }
    Ok(())
}

pub fn drop_in_removed() {
    note(format!("{RESTART}; it keeps skipping until then"));
}

pub fn removed(paths: &[PathBuf], as_json: bool) -> Result<(), Fatal> {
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
    let shown =
        |flags: &[String]| if flags.is_empty() { "none".into() } else { escape::words(flags) };
    Some(format!("from {} to {}", shown(plan.old_flags.as_ref()?), shown(&plan.entry.hook.flags())))
}

fn removals(plan: &Installation) -> Vec<PathBuf> {
    [&plan.superseded, plan.switched_off()].concat()
}

fn as_strings(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(escape::json).collect()
}

/// What the operator should know of the directory that the entry goes to. Call this before anything
/// is written, since it checks which paths do not exist yet.
///
/// Files that are only printed may be for another machine, so most remarks do not apply to them.
pub fn remarks(plan: &Installation, is_printed: bool) -> Vec<String> {
    let (directory, mut remarks) = (&plan.directory, Vec::new());
    let not_read = |search: &Search| {
        let (engine, how) = (search.engine_name(), search.how_to_add(directory));
        format!("{engine}'s hooks_dir does not name this directory; unless a flag does, {how}")
    };
    let is_containerd = engines::is_containerd();
    let readers = if is_containerd { None } else { plan.readers.as_ref() };
    let main = readers.map(|readers| &readers.main).filter(|main| main.reads(directory));
    if let (Some(main), false) = (main, is_lasting(directory)) {
        let way = if main.directories.iter().any(|one| is_lasting(one)) {
            format!("{} also reads another, which a reboot keeps", main.engine_name())
        } else {
            main.way_to_a_directory()
        };
        remarks.push(format!("a reboot empties this directory; {way}"));
    } else if !is_printed
        && !directory.is_dir()
        && main.is_some_and(|it| it.engine != Some(Engine::Podman))
    {
        // CRI-O watches only the directories that existed when it started.
        remarks.push("the directory is new; restart CRI-O if it is running, so that it notices the directory".into());
    }
    if is_printed {
        return remarks;
    }
    if is_containerd {
        remarks.push(ON_CONTAINERD.into());
    }
    let searches = readers.iter().flat_map(|readers| readers.all());
    remarks.extend(searches.filter(|search| !search.reads(directory)).map(not_read));
    if !plan.copies && !plan.entry.hook.path.exists() {
        let binary = escape::text(&plan.entry.hook.path);
        remarks.push(format!("{binary} does not exist here; nothing is labelled until it does"));
    }
    remarks
}
