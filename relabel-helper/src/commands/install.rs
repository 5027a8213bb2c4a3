//! `install` and `uninstall`: the hook's entry in hooks.d.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use selinux_relabel::kubelet::DEFAULT_ROOT;
use serde_json::json;

use crate::cli::{EntryArgs, HookArgs, InstallArgs};
use crate::exit::{Exit, Fatal};
use crate::hooks_dir::{self, FILE_NAME, Hook, HookFile};
use crate::{escape, output};

/// The runtime kills a hook at its timeout. The hook's own must come first, so that it can log.
const RUNTIME_MARGIN_SECONDS: u64 = 15;

pub fn install(args: &InstallArgs) -> Result<Exit, Fatal> {
    let hook = hook(&args.hook)?;
    if args.containerd {
        output::print_json(&json!({ "hooks": { "createRuntime": [hook] } }))?;
        output::note(
            "merge this into the output of `ctr oci spec`, name that file in the runtime's \
             base_runtime_spec, set enable_selinux = true, and restart containerd",
        );
        return Ok(Exit::Done);
    }
    let read_by_crio = hooks_dir::read_by_crio();
    let directory = match &args.entry.hooks_dir {
        Some(directory) => absolute(directory)?,
        None => default_directory(read_by_crio.clone()?)?,
    };
    let was_there = directory.is_dir();
    let path = directory.join(FILE_NAME);
    let command = hook.args[1..].iter().map(escape::shell).collect::<Vec<_>>().join(" ");
    let runs = format!("{} {command}", escape::shell(&hook.path));
    let entry = json!(HookFile::new(hook));
    write_atomically(&directory, &path, format!("{entry:#}\n").as_bytes())
        .map_err(|error| Fatal::io(Exit::Failed, "write", &path, &error))?;

    if args.entry.json {
        output::print_json(
            &json!({ "installed": escape::json(&path), "entry": entry, "exit_code": 0 }),
        )?;
    } else {
        output::print(&[
            format!("installed {}", escape::text(&path)),
            format!("new containers run: {runs}"),
        ])?;
    }
    if !read_by_crio.is_ok_and(|directories| directories.contains(&directory)) {
        output::note(
            "CRI-O's hooks_dir does not name this directory; Podman takes it as --hooks-dir",
        );
    } else if !was_there {
        output::note("the directory is new; restart CRI-O if it is running, so that it watches it");
    }
    Ok(Exit::Done)
}

pub fn uninstall(args: &EntryArgs, binary: Option<&Path>) -> Result<Exit, Fatal> {
    let directories = if let Some(directory) = &args.hooks_dir {
        vec![directory.clone()]
    } else {
        let configured = hooks_dir::read_by_crio().inspect_err(|error| output::note(error));
        configured.into_iter().flatten().chain(hooks_dir::USUAL.map(PathBuf::from)).collect()
    };
    let is_meant = |path: &PathBuf| {
        let runs =
            |binary| matches!(HookFile::read(path), Ok(Some(file)) if file.hook.path == binary);
        // On a read-only /usr even a missing file cannot be removed.
        path.symlink_metadata().is_ok() && binary.is_none_or(runs)
    };
    let mut removed = Vec::new();
    for path in directories.iter().map(|directory| directory.join(FILE_NAME)).filter(is_meant) {
        fs::remove_file(&path).map_err(|error| Fatal::io(Exit::Failed, "remove", &path, &error))?;
        removed.push(path);
    }
    if args.json {
        let removed: Vec<_> = removed.iter().map(escape::json).collect();
        output::print_json(&json!({ "removed": removed, "exit_code": 0 }))?;
    } else if removed.is_empty() {
        output::print(&["the hook was not installed".into()])?;
    } else {
        let lines = removed.iter().map(|path| format!("removed {}", escape::text(path)));
        output::print(&lines.collect::<Vec<_>>())?;
    }
    Ok(Exit::Done)
}

/// The last one, so that no other hides the entry; but not one that is gone after a reboot.
fn default_directory(mut directories: Vec<PathBuf>) -> Result<PathBuf, Fatal> {
    directories.sort_by_key(|directory| {
        !directory.starts_with("/run") && !directory.starts_with("/var/run")
    });
    directories
        .pop()
        .ok_or_else(|| Fatal::bad_input("CRI-O's hooks_dir is empty; add a directory to it"))
}

fn hook(args: &HookArgs) -> Result<Hook, Fatal> {
    let path = std::env::current_exe()
        .and_then(fs::canonicalize)
        .map_err(|error| Fatal::new(Exit::Failed, format!("cannot find this binary: {error}")))?;
    utf8(&path)?;
    let mut words = vec!["relabel-helper".to_owned(), "hook".into()];
    let switches =
        [("--whole-pod", args.whole_pod), ("--verify", args.verify), ("--strict", args.strict)];
    words.extend(switches.iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| (*flag).into()));

    let numbers = [
        ("--threads", args.walk.threads.map(|threads| threads.to_string())),
        ("--max-rate", args.walk.max_rate.map(|rate| rate.to_string())),
        ("--timeout", args.walk.timeout.map(|timeout| timeout.as_secs_f64().to_string())),
    ];
    for (flag, value) in numbers {
        words.extend(value.into_iter().flat_map(|value| [flag.into(), value]));
    }
    let root = Some(&args.node.kubelet_root).filter(|root| *root != Path::new(DEFAULT_ROOT));
    let directories = (root.map(|root| ("--kubelet-root", root)).into_iter())
        .chain(args.node.engine_root.iter().map(|root| ("--engine-root", root)))
        .chain(args.allow_host_path.iter().map(|path| ("--allow-host-path", path)));
    for (flag, directory) in directories {
        // The runtime runs the hook in the container's bundle.
        words.extend([flag.into(), utf8(&absolute(directory)?)?.into()]);
    }
    Ok(Hook { path, args: words, timeout: Some(args.timeout().as_secs() + RUNTIME_MARGIN_SECONDS) })
}

fn absolute(path: &Path) -> Result<PathBuf, Fatal> {
    std::path::absolute(path).map_err(|error| Fatal::io(Exit::BadInput, "resolve", path, &error))
}

fn utf8(path: &Path) -> Result<&str, Fatal> {
    let message = || format!("{} is not UTF-8, so JSON cannot hold it", escape::text(path));
    path.to_str().ok_or_else(|| Fatal::bad_input(message()))
}

/// Half a file would stop CRI-O from starting. It reads only `*.json`, so never the temporary one.
fn write_atomically(directory: &Path, path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(contents)?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
