//! Checks whether CRI-O is set to skip its own relabel of a volume whose top is already right.
//!
//! `install --try-skip` sets that up with a drop-in file, which holds a copy of each of CRI-O's
//! runtime handlers (see [`try_skip`]). The copies hide the originals, so this also checks that
//! they are still up to date.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::model::Problem;
use crate::store::config_file::Tables;
use crate::store::crio_config::{CrioConfig, HANDLERS, SOCKET, our_drop_in};
use crate::store::crio_program;
use crate::store::engines;
use crate::store::try_skip::{self, DropIn};

pub enum Skipping {
    Off,
    /// The engine is containerd, which cannot skip its relabel.
    Impossible,
    /// Our drop-in is not installed, but the operator has put the annotation on these handlers.
    ByHand(Vec<String>),
    On {
        plan: DropIn,
        awaits_restart: bool,
    },
    /// Our drop-in no longer matches these handlers. The list is never empty.
    Outdated(Vec<(String, Drift)>),
    /// Our drop-in cannot be read.
    Broken(Problem),
    /// Our drop-in is there, but `install --try-skip` would now fail with this problem.
    Obstructed(Problem),
}

/// How a handler differs from what was copied.
pub enum Drift {
    /// The handler differs from our copy in these settings.
    Changed(Vec<String>),
    Added,
    Removed,
    /// The handler's own table now says whether to skip, so it needs no copy.
    DecidesItself,
}

impl Skipping {
    /// Runs `crio` only if the drop-in is there, or a handler has the annotation's newer name.
    pub fn check() -> Self {
        match try_skip::installed() {
            Ok(Some(copies)) => Self::with(&copies).unwrap_or_else(Self::Obstructed),
            Ok(None) if engines::containerd().is_some() => Self::Impossible,
            Ok(None) => Self::without_drop_in(),
            Err(problem) => Self::Broken(problem),
        }
    }

    pub fn is_problem(&self) -> bool {
        matches!(self, Self::Outdated(_) | Self::Broken(_) | Self::Obstructed(_))
    }

    /// Ignores a configuration that cannot be read, since the check of the hook's entry reports
    /// that.
    fn without_drop_in() -> Self {
        let handlers = CrioConfig::read().and_then(|config| config.tables(&HANDLERS));
        let mut handlers = handlers.unwrap_or_default();
        let version = LazyCell::new(|| crio_program::version().ok());
        handlers.retain(|_, table| try_skip::skips(table, || *version) == Some(true));
        if handlers.is_empty() { Self::Off } else { Self::ByHand(handlers.into_keys().collect()) }
    }

    fn with(copies: &Tables) -> Result<Self, Problem> {
        let config = CrioConfig::read()?;
        let plan = DropIn::plan(&config)?;
        let names: BTreeSet<_> = copies.keys().chain(plan.copies.keys()).collect();
        let drifts: Vec<_> = (names.into_iter())
            .filter_map(|name| Some((name.clone(), drift(name, copies, &plan)?)))
            .collect();
        if !drifts.is_empty() {
            return Ok(Self::Outdated(drifts));
        }
        let socket = config.setting(&["crio", "api", "listen"])?.unwrap_or(PathBuf::from(SOCKET));
        // CRI-O makes its socket as it starts, so a socket older than the drop-in means that CRI-O
        // has not read the drop-in yet.
        let times = [&*socket, our_drop_in()].map(|path| path.metadata()?.modified());
        let awaits_restart = matches!(times, [Ok(started), Ok(written)] if started < written);
        Ok(Self::On { plan, awaits_restart })
    }
}

fn drift(name: &String, copies: &Tables, plan: &DropIn) -> Option<Drift> {
    match (copies.get(name), plan.copies.get(name)) {
        (Some(old), Some(new)) => {
            let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
            let changed = keys.into_iter().filter(|key| old.get(*key) != new.get(*key));
            let changed: Vec<_> = changed.cloned().collect();
            (!changed.is_empty()).then_some(Drift::Changed(changed))
        }
        (None, _) => Some(Drift::Added),
        _ if plan.already_on.contains(name) || plan.opted_out.contains(name) => {
            Some(Drift::DecidesItself)
        }
        _ => Some(Drift::Removed),
    }
}
