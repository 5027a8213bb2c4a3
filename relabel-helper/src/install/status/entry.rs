//! Checks that the engine runs the hook, and that no other file in hooks.d stands in its way.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use selinux_relabel::internal::Engine;

use super::{Check, Checks};
use crate::format::{Fatal, escape};
use crate::install::engines::newest::Newest;
use crate::install::hook_file::{Fault, Hook, HookFile};
use crate::install::hooks_dir::{FILE_NAME, Readers, Search};
use crate::install::{engines, hooks_dir, text};
use crate::state::watchers::{Duty, Hooking};

/// A container that was being created as the hook came may lack it.
const TAKES_EFFECT_WITHIN: Duration = Duration::from_secs(2);

/// The check of the hook, and the binary that the engine runs if that is known.
type Checked = (Check, Option<PathBuf>);

/// Adds the checks, and returns the binary that the engine runs. `named` is a hooks directory to
/// use instead of those in the engine's configuration.
pub fn check(named: Option<&Path>, newest: &Newest, checks: &mut Checks) -> Option<PathBuf> {
    let mut others = Checks::new();
    let watch = if named.is_none() { Hooking::now() } else { None };
    // The plugin stands aside for a container that has the hook already.
    let is_in_a_base_spec = |since| {
        newest.hook_from_elsewhere().is_some()
            && newest.container.as_ref().is_some_and(|it| it.0 > since)
    };
    let (mut check, binary) = match &watch {
        Some((Hooking::ThroughNri(binary, args), since)) if !is_in_a_base_spec(*since) => {
            let hook = Hook::run_as(binary.clone(), args.clone());
            in_force("by `watch --hook`, through NRI", &hook, *since, newest)
        }
        _ if named.is_none() && engines::is_containerd() => without_our_plugin(newest),
        _ => in_hooks_directories(named, newest, &mut others).unwrap_or_else(|fatal| {
            (Check::problem("unknown", fatal.message).next("correct that file"), None)
        }),
    };
    if let Some((state, _)) = &watch
        && let Some(step) = state.next_step()
    {
        let cause = escape::stored(&state.to_string());
        check = if check.is_problem {
            Check::problem("not_in_force", cause).next(step)
        } else {
            check.next(format!("without that, {cause}; {step}"))
        };
    } else if check.state == "not_installed" && Duty::REPAIRING.is_running() {
        check = Check::ok("watch_repairs", "not needed: `watch --repair` is running in its place");
    } else if check.state == "not_installed" && named.is_none() && engines::is_podman_alone() {
        let detail = "not needed: it is for pods' volumes, and this host has only Podman";
        check = Check::ok("not_installed", detail);
    }
    checks.extend([("hook", check)].into_iter().chain(others));
    binary
}

/// The check of a hook that has been installed `how`, unless a container that is newer lacks it.
fn in_force(how: &str, hook: &Hook, since: SystemTime, newest: &Newest) -> Checked {
    let flags = hook.flags();
    let with =
        if flags.is_empty() { String::new() } else { format!(", with {}", escape::words(&flags)) };
    let mut check = Check::ok("installed", format!("installed {how}{with}"));
    if matches!(newest.container, Some((created, None)) if created > since + TAKES_EFFECT_WITHIN) {
        let detail = check.detail + ", but the newest container was created without it";
        check = Check::problem("not_in_force", detail).next("see the engine's log, or restart it");
    } else if flags.iter().any(|flag| flag == "--audit") {
        check.more = Some(("audit", true.into()));
        check = check
            .next("it labels nothing; once its findings look right, install it without --audit");
    }
    (check, Some(hook.path.clone()))
}

/// containerd's configuration is not read, so only its containers show a hook from a base spec.
fn without_our_plugin(newest: &Newest) -> Checked {
    let Some(hook) = newest.hook_from_elsewhere() else {
        return (Check::problem("not_installed", "not installed").next(text::ON_CONTAINERD), None);
    };
    let how = "by a base spec or another plugin, as the newest container shows";
    match hook.check() {
        Ok(()) => in_force(how, hook, SystemTime::now(), newest),
        Err(fault) => {
            let check = Check::problem("broken", format!("installed {how}, but {fault}"));
            (check.next("take it out there, restart containerd, and run `watch --hook`"), None)
        }
    }
}

fn in_hooks_directories(
    named: Option<&Path>,
    newest: &Newest,
    others: &mut Checks,
) -> Result<Checked, Fatal> {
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
    if let Some(path) = entries.pop().filter(|path| !hooks_dir::is_abandoned(path)) {
        return Ok(found(&path, entries.last(), newest));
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
fn found(path: &Path, hides: Option<&PathBuf>, newest: &Newest) -> Checked {
    let hides = hides.map(|hidden| format!(", which hides {}", escape::text(hidden)));
    let place = escape::text(path) + &hides.unwrap_or_default();
    let file = HookFile::read(path);
    let hook = file.as_ref().map(|file| file.hook.clone()).unwrap_or_default();
    if let Err(fault) = file.and_then(|file| file.check()) {
        // Without the flags, mending the entry would end an audit or a canary.
        let (directory, (flags, _)) = (path.parent().unwrap_or(path), hook.split_flags());
        let words = [directory.as_os_str()].into_iter().chain(flags.iter().map(OsStr::new));
        let step = format!("run `relabel-helper install --hooks-dir {}`", escape::words(words));
        return (Check::problem("broken", format!("{place}: {fault}")).next(step), None);
    }
    let since = path.metadata().and_then(|found| found.modified());
    in_force(&format!("as {place}"), &hook, since.unwrap_or_else(|_| SystemTime::now()), newest)
}

/// A file of ours in any hooks directory, whether an engine reads that or not.
fn stray() -> Option<PathBuf> {
    let entries = hooks_dir::entries_in(&hooks_dir::ever_named(|_| ()), None);
    entries.into_iter().find(|path| path.exists() && !hooks_dir::is_abandoned(path))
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
