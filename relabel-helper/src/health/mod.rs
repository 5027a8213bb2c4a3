//! The checks of `status`: is the cure in place?

mod run_directory;
mod skipping;

use std::path::{Path, PathBuf};
use std::{fs, io};

use selinux_relabel::{Host, Label, Mode, MountTable};

pub use self::run_directory::RunDirectory;
pub use self::skipping::{Drift, Skipping};
use crate::model::Problem;
use crate::store::LastRun;
use crate::store::hooks_dir::{self, FILE_NAME, Fault, HookFile};
use crate::store::problems::{self, Lasting};
use crate::store::walks::{self, State, Walk};

pub const EXECUTABLE_TYPE: &str = "relabel_helper_exec_t";
/// A valid context only on Fedora's policy, where the engines are unconfined.
const UNCONFINED_ENGINE: &str = "system_u:system_r:container_runtime_t:s0";

pub enum Check {
    Selinux(Mode),
    Hook(Entry),
    /// Any one of them keeps CRI-O from starting, and so from running our hook.
    OtherHook(PathBuf, Fault),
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

/// Our file in hooks.d.
pub enum Entry {
    /// With the binary that it runs, or why it would label nothing.
    Found {
        path: PathBuf,
        hides: Option<PathBuf>,
        binary: Result<PathBuf, Fault>,
    },
    /// It is in a usual directory, but the engine reads others.
    NotRead {
        stray: PathBuf,
        searched: Vec<PathBuf>,
    },
    NotInstalled {
        searched: Vec<PathBuf>,
    },
    Unknown(Problem),
}

/// The policy module that gives the hook its domain.
pub enum Module {
    WithoutSelinux,
    Unknown,
    Loaded,
    /// Loaded, but this binary does not have the module's type.
    NotEntered(PathBuf),
    EnginesAreUnconfined,
    /// With the module's file, if it is installed.
    Missing(Option<PathBuf>),
}

/// Whether a new file takes its directory's level.
pub enum Inheritance {
    WithoutSelinux,
    Unknown,
    On,
    /// With the file of the module that turns it on, if that is installed.
    Off(Option<PathBuf>),
}

impl Check {
    pub fn is_problem(&self) -> bool {
        match self {
            Self::Selinux(mode) => *mode == Mode::Disabled,
            Self::Hook(entry) => !matches!(entry, Entry::Found { binary: Ok(_), .. }),
            Self::OtherHook(..) | Self::LastRun(Err(_)) | Self::Pod(_) => true,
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

/// `hooks_dir` replaces the directories that CRI-O's configuration names.
pub fn checks(hooks_dir: Option<&Path>) -> Vec<Check> {
    let mode = Mode::current();
    let directories = hooks_dir.map_or_else(hooks_dir::read_by_crio, |one| Ok(vec![one.into()]));
    let others: Vec<_> = directories.iter().flatten().flat_map(|d| malformed_files(d)).collect();
    let entry = directories.map_or_else(Entry::Unknown, entry);
    let binary =
        if let Entry::Found { binary: Ok(path), .. } = &entry { Some(&**path) } else { None };
    let module = module(mode, binary);

    let mut checks = vec![Check::Selinux(mode), Check::Hook(entry)];
    checks.extend(others);
    checks.extend(runs());
    checks.push(Check::RunDirectory(RunDirectory::check(matches!(module, Module::Loaded))));
    checks.extend([Check::Policy(module), Check::Inheritance(inheritance(mode))]);
    checks.push(Check::Skipping(Skipping::check()));
    checks.extend(walks::going_on().into_iter().map(Check::Walk));
    checks
}

fn entry(searched: Vec<PathBuf>) -> Entry {
    let entry_in = |directory: &Path| Some(directory.join(FILE_NAME)).filter(|path| path.exists());
    let mut entries: Vec<_> = searched.iter().filter_map(|directory| entry_in(directory)).collect();
    let Some(path) = entries.pop() else {
        return match hooks_dir::USUAL.iter().find_map(|directory| entry_in(directory.as_ref())) {
            Some(stray) => Entry::NotRead { stray, searched },
            None => Entry::NotInstalled { searched },
        };
    };
    let file = HookFile::read(&path).and_then(|file| file.ok_or(Fault::OldSchema));
    let binary = file.and_then(|file| file.fault().map_or(Ok(file.hook.path), Err));
    Entry::Found { path, hides: entries.pop(), binary }
}

fn malformed_files(directory: &Path) -> impl Iterator<Item = Check> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .filter(|path| path.extension().is_some_and(|e| e == "json") && !path.ends_with(FILE_NAME))
        .filter_map(|path| Some(Check::OtherHook(path.clone(), HookFile::read(&path).err()?)))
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
    let knows = |context: &str| {
        Host::canonicalize(&context.parse().ok()?).map_or(Some(false), |l| l.map(|_| true))
    };
    let is_loaded = knows(&format!("system_u:object_r:{EXECUTABLE_TYPE}:s0"));
    let has_its_type =
        |path| matches!(Label::of_path(path), Ok(Some(l)) if l.type_name() == EXECUTABLE_TYPE);
    match (is_loaded, binary) {
        _ if mode == Mode::Disabled => Module::WithoutSelinux,
        (None, _) => Module::Unknown,
        (Some(true), Some(binary)) if !has_its_type(binary) => Module::NotEntered(binary.into()),
        (Some(true), _) => Module::Loaded,
        _ if knows(UNCONFINED_ENGINE) == Some(true) => Module::EnginesAreUnconfined,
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
