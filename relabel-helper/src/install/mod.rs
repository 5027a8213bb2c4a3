//! `install` and `uninstall`: the binary's copy, the hook's entry in hooks.d, and CRI-O's drop-in
//! with the unit file that renews it.

mod args;
mod binary;
mod crio_program;
pub mod engines;
mod hook_file;
mod hooks_dir;
mod installation;
mod renewal;
pub mod status;
mod text;
mod try_skip;
mod watch_hook;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use selinux_relabel::internal::{Reader, Severity};

pub use self::args::{EntryArgs, InstallArgs};
use self::engines::crio_config::CrioConfig;
use self::engines::newest::Newest;
pub use self::hook_file::Hook;
use self::hook_file::HookFile;
use self::installation::{Installation, Skip};
use self::renewal::Unit;
pub use self::renewal::renew;
use self::try_skip::{DropIn, NoSkip};
use self::watch_hook::COPY;
pub use self::watch_hook::WatchHook;
use crate::flags::{check_host_volumes, usual_places};
use crate::format::{Fatal, escape, note};
use crate::hook::HookArgs;

/// How much longer the runtime's timeout for the hook is than the hook's own. The runtime kills the
/// hook at its timeout, so the hook must stop first to be able to log.
const RUNTIME_MARGIN_SECONDS: u64 = 15;

/// `given` holds the matches that `args` was parsed from.
pub fn install(args: &InstallArgs, given: &ArgMatches) -> Result<Severity, Fatal> {
    let is_for_this_node = args.entry.hooks_dir.is_none() && !args.print;
    let has_a_reader = || engines::has_crio() || engines::has_podman();
    if is_for_this_node && engines::is_containerd() && !has_a_reader() {
        return Err(Fatal::bad_input(text::ON_CONTAINERD));
    }
    let directory = args.entry.hooks_dir.as_deref().map(absolute).transpose()?;
    let installed = hooks_dir::entry_in_force(directory.as_deref());
    let entry = HookFile::new(hook(args, given, installed.as_deref())?);
    let old_flags = installed.as_deref().and_then(Hook::read).map(|hook| hook.flags());
    let skip = skip(args, &entry.hook.path, given.get_flag("on_node"))?;
    let plan = Installation::plan(entry, old_flags, args.copy_to.is_some(), directory, skip)?;
    let remarks = text::remarks(&plan, args.print);
    if args.print {
        text::files(&plan, args.entry.json)?;
    } else {
        text::installed(&plan, &plan.carry_out()?, args.entry.json)?;
    }
    remarks.into_iter().for_each(note);
    Ok(Severity::Fine)
}

pub fn uninstall(
    args: &EntryArgs,
    binary: Option<&Path>,
    is_on_node: bool,
) -> Result<Severity, Fatal> {
    let directories = match &args.hooks_dir {
        Some(directory) => vec![directory.clone()],
        None => hooks_dir::ever_named(|problem| note(problem)),
    };
    let mut removed = hooks_dir::entries_in(&directories, binary);
    hooks_dir::remove(&removed)?;
    // A drop-in without an owner goes with the hook.
    let skipping = binary
        .map_or_else(renewal::files, |it| renewal::files_of(it, is_on_node, !removed.is_empty()));
    renewal::remove(&skipping)?;
    removed.extend_from_slice(&skipping);
    // A base spec fails every container if its binary is missing, and only a container shows one.
    let newest = Newest::find(&usual_places());
    let in_a_base_spec = if engines::is_containerd() { newest.hook_from_elsewhere() } else { None };
    let is_copy_needed = engines::is_containerd() && newest.container.is_none()
        || in_a_base_spec.is_some_and(|hook| hooks_dir::is_same(&hook.path, COPY.as_ref()));
    if binary.is_none() && args.hooks_dir.is_none() && !is_copy_needed && Path::new(COPY).exists() {
        hooks_dir::remove(&[COPY.into()])?;
        _ = Path::new(COPY).parent().map(std::fs::remove_dir);
        removed.push(COPY.into());
    }
    text::removed(&removed, args.json)?;
    if !skipping.is_empty() {
        text::drop_in_removed();
    }
    if let Some(hook) = in_a_base_spec.filter(|hook| binary.is_none_or(|meant| meant == hook.path))
    {
        note(format!(
            "containerd's newest container ran {}; if a base spec still has the hook, take it out \
             and restart containerd before you delete that",
            escape::text(&hook.path)
        ));
    }
    Ok(Severity::Fine)
}

/// `binary` is the hook's.
fn skip(args: &InstallArgs, binary: &Path, is_on_node: bool) -> Result<Skip, Fatal> {
    let is_copy = args.copy_to.is_some();
    if args.no_try_skip {
        let files =
            if is_copy { renewal::files_of(binary, is_on_node, false) } else { renewal::files() };
        return Ok(Skip::Off(files));
    }
    if !args.try_skip {
        return Ok(Skip::AsItIs);
    }
    let drop_in = match DropIn::plan(&CrioConfig::read()?) {
        Err(NoSkip::NoCrio) if args.print => None,
        plan => Some(plan?),
    };
    let is_named = is_copy || args.binary.is_some();
    let own = if is_named { None } else { renewal::own_binary(is_on_node) };
    let binary = own.unwrap_or_else(|| binary.into());
    Ok(Skip::On(Unit { binary, is_by_daemon_set: is_on_node && is_copy }, drop_in))
}

/// The hook that the engine is to run. `installed` is the entry that it runs now.
fn hook(args: &InstallArgs, given: &ArgMatches, installed: Option<&Path>) -> Result<Hook, Fatal> {
    // With --copy-to the command describes the whole installation.
    let only_switches_skipping = (args.try_skip || args.no_try_skip)
        && hook_flags(given)?.is_empty()
        && args.copy_to.is_none();
    let kept = if only_switches_skipping { installed.map(hook_to_keep).transpose()? } else { None };
    let path = match (&args.copy_to, &args.binary, &kept) {
        (Some(path), ..) => absolute(path)?,
        (_, Some(path), _) if path.is_absolute() => path.clone(),
        (_, Some(path), _) => {
            let path = escape::text(path);
            return Err(Fatal::bad_input(format!(
                "--binary needs an absolute path, and {path} is not one"
            )));
        }
        (.., Some(kept)) if kept.path.exists() => kept.path.clone(),
        _ if given.get_flag("on_node") => {
            return Err(Fatal::bad_input(
                "the engine cannot run this binary where it is, in a container; give --copy-to PATH, \
                 or --binary PATH for one that is on the node",
            ));
        }
        _ => binary::own_path()?,
    };
    utf8(path.as_ref())?;
    // A copy replaces whatever is at its path, so only the directory counts.
    let place = if args.copy_to.is_some() { path.parent().unwrap_or(&path) } else { &path };
    match binary::check_place(place) {
        // What is printed may be for another machine.
        Err(cause) if args.print => note(format!("on this machine, {cause}")),
        result => result?,
    }
    match kept {
        Some(kept) => Ok(Hook { path, ..kept }),
        None => new_hook(path, &args.hook, given),
    }
}

fn new_hook(path: PathBuf, args: &HookArgs, given: &ArgMatches) -> Result<Hook, Fatal> {
    check_host_volumes(&Reader::new(&args.node.places())?)?;
    let words = ["relabel-helper".into(), "hook".into()].into_iter().chain(hook_flags(given)?);
    let timeout = Some((args.timeout().as_secs() + RUNTIME_MARGIN_SECONDS).cast_signed());
    Ok(Hook { path, args: words.collect(), env: Vec::new(), timeout })
}

fn hook_to_keep(entry: &Path) -> Result<Hook, Fatal> {
    Hook::read(entry).filter(|hook| hook.split_flags().1.is_empty()).ok_or_else(|| {
        Fatal::bad_input(format!(
            "cannot read the hook from {}, or it has a flag that this release lacks, so its flags \
             cannot be kept; first run `relabel-helper install` with the flags that it is to have",
            escape::text(entry)
        ))
    })
}

/// The hook's flags that were given to this command. They are taken from clap's definitions, so
/// that a new flag is passed on with no change here.
fn hook_flags(given: &ArgMatches) -> Result<Vec<String>, Fatal> {
    let mut words = Vec::new();
    for argument in HookArgs::augment_args(clap::Command::default()).get_arguments() {
        let (id, flag) =
            (argument.get_id().as_str(), format!("--{}", argument.get_long().unwrap_or_default()));
        if given.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        if !argument.get_action().takes_values() {
            words.push(flag);
            continue;
        }
        let is_path = given.try_get_many::<PathBuf>(id).is_ok();
        for value in given.get_raw(id).into_iter().flatten() {
            // Paths are made absolute, since the runtime runs the hook in the container's bundle.
            let value = if is_path { absolute(value.as_ref())?.into() } else { value.to_owned() };
            words.extend([flag.clone(), utf8(&value)?.into()]);
        }
    }
    Ok(words)
}

fn absolute(path: &Path) -> Result<PathBuf, Fatal> {
    std::path::absolute(path).map_err(|error| Fatal::input("resolve", path, error))
}

fn utf8(word: &OsStr) -> Result<&str, Fatal> {
    word.to_str().ok_or_else(|| {
        Fatal::bad_input(format!("{} is not UTF-8, so JSON cannot hold it", escape::text(word)))
    })
}
