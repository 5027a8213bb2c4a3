//! Checks the hook's *entry*, which is the configuration that makes the engine run the hook, and
//! the other files that could stand in its way.
//!
//! containerd has no hooks.d. It takes hooks from a *base spec*: a file that every container's
//! configuration starts from.

use crate::install::{containerd, hooks_dir};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::path::{Path, PathBuf};

use selinux_relabel::internal::Engine;

use super::check::{Check, Checks};
use crate::format::{Fatal, escape};
use crate::install::base_spec::Spec;
use crate::install::containerd::WAY_IN;
use crate::install::engines;
use crate::install::engines::containerd_config::MainFile;
use crate::install::hook_file::{Fault, HookFile};
use crate::install::hooks_dir::{FILE_NAME, Readers};
use crate::install::search::Search;
use crate::state::repairing;

/// The state of the check if `watch --repair` does the hook's job.
pub const WATCH_REPAIRS: &str = "watch_repairs";

/// The check of our entry, and the binary that the engine runs if all is well.
type Checked = (Check, Option<PathBuf>);

/// Adds the checks, and returns the binary that the engine runs if all is well. `named` is a hooks
/// directory to use instead of those in the engine's configuration.
pub fn check(named: Option<&Path>, checks: &mut Checks) -> Option<PathBuf> {
    let mut others = Checks::new();
    let containerd = named.is_none().then(engines::containerd).flatten();
    let checked = match &containerd {
        Some(file) => under_containerd(file, &mut others),
        None => in_hooks_directories(named, &mut others),
    };
    let (mut check, binary) = checked.unwrap_or_else(|fatal| {
        (Check::problem("unknown", fatal.message).next("correct that file"), None)
    });
    // A file in hooks.d is nothing to mend under containerd, which reads none.
    let is_absent =
        check.state == "not_installed" || (check.state == "not_read" && containerd.is_some());
    if is_absent && repairing::is_running() {
        check = Check::ok(WATCH_REPAIRS, "not needed: `watch --repair` is running in its place");
    }
    checks.extend([("hook", check)].into_iter().chain(others));
    binary
}

fn in_hooks_directories(named: Option<&Path>, others: &mut Checks) -> Result<Checked, Fatal> {
    let (search, obstacle) = match (named, Readers::find()) {
        (Some(one), readers) => {
            let engine = readers.ok().and_then(|readers| readers.main.engine);
            (Search { engine, directories: vec![one.into()] }, None)
        }
        (None, readers) => readers.map(|readers| (readers.main.clone(), readers.best().err()))?,
    };
    let refused = search.directories.iter().flat_map(|one| refused_files(one, search.engine));
    others.extend(refused.map(|check| ("other_hook", check)));

    let mut entries = hooks_dir::entries_in(&search.directories, None);
    entries.retain(|path| path.exists());
    if let Some(path) = entries.pop() {
        return Ok(found(&path, entries.last()));
    }
    let (engine, searched) = (search.engine_name(), escape::list(&search.directories));
    let check = match stray().map(escape::text) {
        Some(stray) => {
            Check::problem("not_read", format!("{stray} is not read: {engine} looks in {searched}"))
        }
        None if searched.is_empty() => {
            Check::problem("not_installed", format!("not installed: {engine}'s hooks_dir is empty"))
        }
        None => Check::problem("not_installed", format!("not installed in {searched}")),
    };
    Ok((check.next(obstacle.map_or("run `relabel-helper install`".into(), |it| it.message)), None))
}

/// `hides` is another file of ours that this one overrides.
fn found(path: &Path, hides: Option<&PathBuf>) -> Checked {
    let hides = hides.map(|hidden| format!(", which hides {}", escape::text(hidden)));
    let place = escape::text(path) + &hides.unwrap_or_default();
    let file = HookFile::read(path);
    let (flags, _) = file.as_ref().map(|file| file.hook.split_flags()).unwrap_or_default();
    let binary = match file.and_then(HookFile::into_binary) {
        Ok(binary) => binary,
        Err(fault) => {
            // Without the flags, mending the entry would end an audit or a canary.
            let directory = path.parent().unwrap_or(path).as_os_str();
            let arguments =
                escape::words([directory].into_iter().chain(flags.iter().map(OsStr::new)));
            let step = format!("run `relabel-helper install --hooks-dir {arguments}`");
            return (Check::problem("broken", format!("{place}: {fault}")).next(step), None);
        }
    };
    let with =
        if flags.is_empty() { String::new() } else { format!(", with {}", escape::words(&flags)) };
    let mut check = Check::ok("installed", format!("installed as {place}{with}"));
    if flags.iter().any(|flag| flag == "--audit") {
        check.more = Some(("audit", true.into()));
        check = check
            .next("it labels nothing; once its findings look right, install it without --audit");
    }
    (check, Some(binary))
}

/// A file of ours in any hooks directory, whether an engine reads that or not.
fn stray() -> Option<PathBuf> {
    let entries = hooks_dir::entries_in(&hooks_dir::ever_named(|_| ()), None);
    entries.into_iter().find(|path| path.exists())
}

/// The other files that the engine would refuse. A single one keeps CRI-O from starting.
fn refused_files(directory: &Path, engine: Option<Engine>) -> impl Iterator<Item = Check> {
    let own_stages: &[_] = if engine == Some(Engine::Podman) { &["precreate"] } else { &[] };
    let is_read = |path: &PathBuf| path.as_os_str().as_encoded_bytes().ends_with(b".json");
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(move |path| is_read(path) && !path.ends_with(FILE_NAME)).filter_map(|path| {
        match HookFile::read(&path).and_then(|file| file.validate(own_stages)).err()? {
            // The engine skips a dangling link, and may read what this user may not.
            Fault::Unreadable(e) if matches!(e.kind(), NotFound | PermissionDenied) => None,
            Fault::MissingBinary(_) => None,
            fault => Some(Check::problem("broken", format!("{}: {fault}", escape::text(path)))
                .next("correct or remove it, or CRI-O will not start, and Podman will start no container")),
        }
    })
}

fn under_containerd(file: &MainFile, others: &mut Checks) -> Result<Checked, Fatal> {
    let config = file.read()?;
    let limits_files =
        |path: &&PathBuf| Spec::read(path).is_ok_and(|spec| spec.has_default_file_limit());
    for path in config.base_specs.values().filter(limits_files).collect::<BTreeSet<_>>() {
        let detail = format!("{} limits every container to 1,024 open files", escape::text(path));
        let step = "delete process.rlimits from it, restart containerd, and then restart the pods";
        others.push(("base_spec", Check::problem("limits_files", detail).next(step)));
    }

    let hook_in =
        |path| Spec::read(path).map_or_else(|e| Some(Err(Fault::Unreadable(e))), |s| s.our_hook());
    let base_spec = config.base_specs.get(&config.default_runtime);
    let Some((path, hook)) = base_spec.and_then(|path| Some((path, hook_in(path)?))) else {
        return Ok(without_a_base_spec(file, &config.default_runtime));
    };
    let (place, restart) =
        (format!("containerd's base spec {}", escape::text(path)), containerd::restart(file));
    let binary = match hook {
        Ok(binary) if config.has_selinux => binary,
        Ok(_) => {
            let detail = format!("it is in {place}, but enable_selinux is not set");
            return Ok((
                Check::problem("broken", detail).next(containerd::enable_selinux(file)),
                None,
            ));
        }
        Err(fault) => {
            let flags =
                if let Fault::BadFlags { accepted, .. } = &fault { &accepted[..] } else { &[] };
            let arguments = escape::words(["--containerd".into()].iter().chain(flags));
            let step = match fault {
                Fault::MissingBinary(_) => "put the binary back, or take the hook out".into(),
                _ => format!(
                    "correct it as `relabel-helper install {arguments}` says, and {restart}"
                ),
            };
            return Ok((
                Check::problem("broken", format!("the hook in {place}: {fault}")).next(step),
                None,
            ));
        }
    };
    let mut check = Check::ok("installed", format!("installed in {place}"));
    if newest_container_has_hook() == Some(false) {
        check = check.after_a_restart(format!(
            "the newest container was made without it; if not yet done, {restart} and start a pod"
        ));
    }
    Ok((check, Some(binary)))
}

fn without_a_base_spec(file: &MainFile, runtime: &str) -> Checked {
    let (runtime, config) = (escape::text(runtime), escape::text(&file.path));
    let lack = format!("its runtime {runtime} has no base spec with the hook in {config}");
    let check = match stray() {
        // So a plugin reads hooks.d for containerd, as NRI's hook-injector does.
        Some(path) if newest_container_has_hook() == Some(true) => return found(&path, None),
        Some(path) => Check::problem(
            "not_read",
            format!("{} is not read by containerd, and {lack}", escape::text(path)),
        ),
        None => Check::problem("not_installed", format!("not installed for containerd: {lack}")),
    };
    (check.next(WAY_IN), None)
}

/// `None` if no pod has a container.
fn newest_container_has_hook() -> Option<bool> {
    Spec::of_newest_container().map(|spec| spec.our_hook().is_some())
}
