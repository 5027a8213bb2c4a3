//! The hook of `watch --hook`, with its binary and its entry for CRI-O.
//!
//! That hook has an *owner*, a path without which it does nothing. In a pod it is the pod's
//! directory, which kubelet keeps over a reboot and deletes with the pod. So an entry that a
//! deleted DaemonSet has left behind is harmless.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use tracing::{info, warn};

use super::binary::{self, BinaryCopy};
use super::engines::crio_config::CrioConfig;
use super::hook_file::{Hook, HookFile, SHELL};
use super::installation::{Installation, Skip};
use super::renewal::Unit;
use super::try_skip::{DropIn, RESTART};
use super::{hooks_dir, renewal, text};
use crate::format::{Fatal, escape, note};
use crate::hook::HookArgs;
use crate::process::on_node;

/// Where the binary is copied to, if the engine cannot safely run it where it is.
pub const COPY: &str = "/usr/local/libexec/selinux-relabel/relabel-helper";

pub struct WatchHook {
    pub hook: Hook,
    /// Whether this process has made its copy, or `None` if it needs none.
    has_copied: Option<Cell<bool>>,
    is_on_node: bool,
    try_skip: bool,
}

impl WatchHook {
    /// `given` holds the matches that `args` was parsed from.
    pub fn new(args: &HookArgs, try_skip: bool, given: &ArgMatches) -> Result<Self, Fatal> {
        let is_on_node = given.get_flag("on_node");
        let own = renewal::own_binary(is_on_node);
        let has_copied = own.is_none().then(Cell::default);
        let path = own.unwrap_or_else(|| COPY.into());
        let owner = match is_on_node.then(on_node::pod_uid).flatten() {
            Some(uid) => directory_of(&uid, args)?,
            None => path.clone(),
        };
        if is_on_node && owner == path {
            note(
                "no pod is seen around this container, so an entry in hooks.d lasts until `uninstall`",
            );
        }
        let hook = super::new_hook(path, args, given)?.owned_by(super::utf8(owner.as_ref())?);
        Ok(Self { hook, has_copied, is_on_node, try_skip })
    }

    /// Makes the copy, which replaces an earlier release's, and makes it again if it is deleted.
    pub fn provide_binary(&self) -> Result<(), Fatal> {
        let path = &self.hook.path;
        if let Some(has_copied) = &self.has_copied
            && !(has_copied.get() && self.check_binary().is_ok())
        {
            binary::check_place(path.parent().unwrap_or(path))?;
            BinaryCopy::plan(path)?.write()?;
            has_copied.set(true);
        }
        self.check_binary()
    }

    /// Checks that the engine can run the hook, and that only root can replace it.
    pub fn check_binary(&self) -> Result<(), Fatal> {
        if binary::check_runnable(SHELL.as_ref()).is_err() {
            return Err(Fatal::failed(format!("the node has no {SHELL}, which starts the hook")));
        }
        binary::check_runnable(&self.hook.path)?;
        binary::check_place(&self.hook.path)
    }

    /// Writes the entry the first time, and again if it has gone. An entry that `install`
    /// wrote is the operator's choice and stays, except that a pod's `watch` replaces it.
    pub fn keep_entry(&self, has_written: &mut bool) -> Result<(), Fatal> {
        self.provide_binary()?;
        let entry = hooks_dir::entry_in_force(None).and_then(|path| HookFile::read(&path).ok());
        match entry {
            Some(entry) if entry.hook.owner().is_none() && !self.is_on_node => {
                if !std::mem::replace(has_written, true) {
                    info!("the entry that `install` wrote stays, with its own flags");
                }
                return Ok(());
            }
            Some(entry) if *has_written && entry.check().is_ok() => return Ok(()),
            _ => {}
        }
        let (entry, copies) = (HookFile::new(self.hook.clone()), self.has_copied.is_some());
        let plan = Installation::plan(entry, None, copies, None, self.skip())?;
        let remarks = text::remarks(&plan, false);
        if plan.carry_out()?.drop_in || !plan.switched_off().is_empty() {
            info!("CRI-O's drop-in has changed; {RESTART}");
        }
        for remark in remarks {
            warn!("{remark}");
        }
        *has_written = true;
        Ok(())
    }

    fn skip(&self) -> Skip {
        let binary = self.hook.path.clone();
        if !self.try_skip {
            // Only a pod's flags describe the whole installation.
            let own = self.is_on_node.then(|| renewal::files_of(&binary, true, false));
            return Skip::Off(own.unwrap_or_default());
        }
        match CrioConfig::read().and_then(|config| Ok(DropIn::plan(&config)?)) {
            Ok(plan) => Skip::On(Unit { binary, is_by_daemon_set: self.is_on_node }, Some(plan)),
            Err(cause) => {
                warn!(outcome = "error", "CRI-O gets the hook, but will not skip: {cause}");
                Skip::AsItIs
            }
        }
    }
}

fn directory_of(pod_uid: &str, args: &HookArgs) -> Result<PathBuf, Fatal> {
    let directory = args.node.places().kubelet_root.join(Path::new("pods").join(pod_uid));
    if directory.is_dir() {
        return Ok(directory);
    }
    let directory = escape::text(directory);
    Err(Fatal::bad_input(format!("this pod's directory is not {directory}; give --kubelet-root")))
}
