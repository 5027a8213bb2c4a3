//! The checks of `status`: whether the hook and the policy are set up so that volumes get their
//! labels, and what problems earlier runs have left.

mod containerd;
mod entry;
mod run_directory;
mod skipping;

use std::io;
use std::path::{Path, PathBuf};

use selinux_relabel::{Host, Label, Mode, MountTable};

pub use self::containerd::BaseSpec;
pub use self::entry::Entry;
pub use self::run_directory::RunDirectory;
pub use self::skipping::{Drift, Skipping};
use crate::store::LastRun;
use crate::store::binary::{EXECUTABLE_TYPE, context_of, policy_knows};
use crate::store::hook_file::Fault;
use crate::store::problems::{self, Lasting};
use crate::store::walks::{self, State, Walk};

/// This context is valid only on Fedora's policy, where the engines are unconfined and the hook
/// needs no policy module.
const UNCONFINED_ENGINE: &str = "system_u:system_r:container_runtime_t:s0";

pub enum Check {
    Selinux(Mode),
    Hook(Entry),
    /// Another file in hooks.d that the engine would refuse. A single such file keeps CRI-O from
    /// starting, and so from running our hook.
    OtherHook(PathBuf, Fault),
    /// A containerd base spec that still has the low limit on open files from `ctr oci spec`.
    FileLimit(PathBuf),
    LastRun(io::Result<Option<LastRun>>),
    /// One for each problem that a pod still has.
    Pod(Box<Lasting>),
    RunDirectory(RunDirectory),
    Policy(Module),
    Inheritance(Inheritance),
    Skipping(Skipping),
    /// One for each long walk that is going on.
    Walk(Walk),
}

/// The policy module that gives the hook its domain.
pub enum Module {
    WithoutSelinux,
    Unknown,
    Loaded,
    /// The module is loaded, but the hook's binary at this path lacks the module's type, so the
    /// hook does not enter its domain.
    NotEntered(PathBuf),
    EnginesAreUnconfined,
    /// The module is needed but not loaded. Holds the path of its file, if that is installed.
    Missing(Option<PathBuf>),
}

/// Whether a new file takes its directory's level.
pub enum Inheritance {
    WithoutSelinux,
    Unknown,
    On,
    /// Holds the path of the policy module that turns inheritance on, if that file is installed.
    Off(Option<PathBuf>),
}

impl Check {
    pub fn is_problem(&self) -> bool {
        match self {
            Self::Selinux(mode) => *mode == Mode::Disabled,
            Self::Hook(entry) => entry.binary().is_none(),
            Self::OtherHook(..) | Self::FileLimit(_) | Self::LastRun(Err(_)) | Self::Pod(_) => true,
            Self::LastRun(Ok(run)) => {
                run.as_ref().is_some_and(|run| run.had_problem && !run.is_solved)
            }
            Self::RunDirectory(directory) => directory.is_problem(),
            Self::Policy(module) => matches!(module, Module::NotEntered(_) | Module::Missing(_)),
            Self::Inheritance(_) => false,
            Self::Skipping(skipping) => skipping.is_problem(),
            Self::Walk(walk) => walk.state == State::NotAnswering,
        }
    }
}

/// `hooks_dir` replaces the directories that the engine's configuration names.
pub fn checks(hooks_dir: Option<&Path>) -> Vec<Check> {
    let mode = Mode::current();
    let (entry, others) = entry::check(hooks_dir);
    let module = module(mode, entry.binary());

    let mut checks = vec![Check::Selinux(mode), Check::Hook(entry)];
    checks.extend(others);
    checks.extend(runs());
    checks.push(Check::RunDirectory(RunDirectory::check(matches!(module, Module::Loaded))));
    checks.extend([Check::Policy(module), Check::Inheritance(inheritance(mode))]);
    checks.push(Check::Skipping(Skipping::check()));
    checks.extend(walks::going_on().into_iter().map(Check::Walk));
    checks
}

/// The hook's last run, and the problems that have lasted.
fn runs() -> impl Iterator<Item = Check> {
    let lasting = MountTable::read().map(|mounts| problems::lasting(&mounts));
    let mut last_run = LastRun::load();
    if let (Ok(Some(run)), Ok(lasting)) = (&mut last_run, &lasting) {
        let is_solved = |uid: &String| lasting.iter().all(|problem| problem.pod_uid != *uid);
        run.is_solved = run.had_problem && run.remembered_for.as_ref().is_some_and(is_solved);
    }
    let lasting = lasting.into_iter().flatten().map(|problem| Check::Pod(problem.into()));
    [Check::LastRun(last_run)].into_iter().chain(lasting)
}

fn module(mode: Mode, binary: Option<&Path>) -> Module {
    let is_loaded = policy_knows(&context_of(EXECUTABLE_TYPE));
    let has_its_type =
        |path| matches!(Label::of_path(path), Ok(Some(l)) if l.type_name() == EXECUTABLE_TYPE);
    match (is_loaded, binary) {
        _ if mode == Mode::Disabled => Module::WithoutSelinux,
        (None, _) => Module::Unknown,
        (Some(true), Some(binary)) if !has_its_type(binary) => Module::NotEntered(binary.into()),
        (Some(true), _) => Module::Loaded,
        _ if policy_knows(UNCONFINED_ENGINE) == Some(true) => Module::EnginesAreUnconfined,
        _ => Module::Missing(installed_module("relabel_helper.pp")),
    }
}

fn inheritance(mode: Mode) -> Inheritance {
    match Host::detect().new_files_inherit_level() {
        _ if mode == Mode::Disabled => Inheritance::WithoutSelinux,
        None => Inheritance::Unknown,
        Some(true) => Inheritance::On,
        Some(false) => Inheritance::Off(installed_module("relabel_helper_inherit.cil")),
    }
}

/// Packages and `make install` put the modules under the binary's own prefix.
fn installed_module(file_name: &str) -> Option<PathBuf> {
    let binary = std::env::current_exe().ok()?;
    let path = binary.parent()?.parent()?.join("share/selinux/packages").join(file_name);
    path.exists().then_some(path)
}
