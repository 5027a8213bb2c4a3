//! `install` and `uninstall`: the hook's entry in hooks.d, and CRI-O's drop-in.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{ArgMatches, Args};

use crate::cli::{EntryArgs, HookArgs, InstallArgs};
use crate::model::{NoSkip, Problem, Severity};
use crate::output::{self, install as tell, skipping};
use crate::store::crio_config::{CrioConfig, OUR_DROP_IN};
use crate::store::hooks_dir::{self, Hook, HookFile};
use crate::store::try_skip::{self, DropIn};

/// The runtime kills a hook at its timeout. The hook's own must come first, so that it can log.
const RUNTIME_MARGIN_SECONDS: u64 = 15;

/// `given` is what `args` was made from.
pub fn install(args: &InstallArgs, given: &ArgMatches) -> Result<Severity, Problem> {
    let hook = hook(&args.hook, given)?;
    if args.containerd && args.try_skip {
        return Err(NoSkip::Containerd.into());
    }
    if args.containerd {
        tell::for_containerd(&hook)?;
        return Ok(Severity::Fine);
    }
    let read_by_crio = hooks_dir::read_by_crio();
    let directory = match &args.entry.hooks_dir {
        Some(directory) => absolute(directory)?,
        None => hooks_dir::best_of(read_by_crio.clone()?)?,
    };
    // Whatever can be refused is refused before the first write.
    let drop_in = args.try_skip.then(|| DropIn::plan(&CrioConfig::read()?)).transpose()?;
    let was_there = directory.is_dir();
    let entry = HookFile::new(hook);
    let path = entry.write_to(&directory)?;
    let has_changed = drop_in.as_ref().map(|plan| plan.write(skipping::NOTICE)).transpose()?;
    tell::installed(&path, &entry, drop_in.as_ref().zip(has_changed), args.entry.json)?;
    tell::of_directory(read_by_crio.is_ok_and(|read| read.contains(&directory)), was_there);
    Ok(Severity::Fine)
}

pub fn uninstall(args: &EntryArgs, binary: Option<&Path>) -> Result<Severity, Problem> {
    let directories = if let Some(directory) = &args.hooks_dir {
        vec![directory.clone()]
    } else {
        let configured = hooks_dir::read_by_crio().inspect_err(|problem| output::note(problem));
        configured.into_iter().flatten().chain(hooks_dir::USUAL.map(PathBuf::from)).collect()
    };
    let mut removed = hooks_dir::remove_from(&directories, binary)?;
    // The drop-in names no binary, so it goes with the entry that does.
    let had_drop_in = (binary.is_none() || !removed.is_empty()) && try_skip::remove()?;
    removed.extend(had_drop_in.then(|| OUR_DROP_IN.into()));
    tell::removed(&removed, args.json)?;
    if had_drop_in {
        tell::drop_in_removed();
    }
    Ok(Severity::Fine)
}

fn hook(args: &HookArgs, given: &ArgMatches) -> Result<Hook, Problem> {
    let path = (std::env::current_exe().and_then(fs::canonicalize)).map_err(|error| {
        Problem::io("find this binary through", "/proc/self/exe".as_ref(), error)
    })?;
    utf8(path.as_ref())?;
    let words = ["relabel-helper".into(), "hook".into()].into_iter().chain(hook_flags(given)?);
    let timeout = Some(args.timeout().as_secs() + RUNTIME_MARGIN_SECONDS);
    Ok(Hook { path, args: words.collect(), timeout })
}

/// Those of the hook's flags that were given, so that a new flag is passed on without a word here.
fn hook_flags(given: &ArgMatches) -> Result<Vec<String>, Problem> {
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
            // The runtime runs the hook in the container's bundle.
            let value = if is_path { absolute(value.as_ref())?.into() } else { value.to_owned() };
            words.extend([flag.clone(), utf8(&value)?.into()]);
        }
    }
    Ok(words)
}

fn absolute(path: &Path) -> Result<PathBuf, Problem> {
    std::path::absolute(path).map_err(|error| Problem::input("resolve", path, error))
}

fn utf8(word: &OsStr) -> Result<&str, Problem> {
    word.to_str().ok_or_else(|| Problem::NotUtf8(word.into()))
}
