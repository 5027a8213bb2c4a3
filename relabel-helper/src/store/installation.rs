//! Plans and carries out one `install`. The steps are ordered so that containers can start at any
//! moment in between.

use std::path::{Path, PathBuf};

use super::binary::{self, Copy};
use super::crio_config::{DROP_INS, our_drop_in};
use super::engines;
use super::hook_file::HookFile;
use super::hooks_dir::{self, FILE_NAME, Readers, reads};
use super::try_skip::{self, DropIn};
use super::whole_file::check_writable;
use crate::model::{Destination, Engine, NoInstall, Problem, Search};

pub struct Installation {
    /// Whether this binary is first copied to the path that the entry names.
    pub copies: bool,
    pub entry: HookFile,
    /// The flags of the hook that was installed before, if they differ from the new ones.
    pub old_flags: Option<Vec<String>>,
    pub directory: PathBuf,
    pub superseded: Vec<PathBuf>,
    pub skip: Skip,
    /// `None` if a directory was named, and the configuration cannot be read.
    readers: Option<Readers>,
}

/// What becomes of CRI-O's drop-in.
pub enum Skip {
    AsItIs,
    On(DropIn),
    Off,
}

/// Whether each of these files was changed.
pub struct Changes {
    pub binary: bool,
    pub drop_in: bool,
}

/// What the operator should be told about the directory that the entry goes to.
pub enum Remark {
    /// The engine is containerd, which reads no hooks directory.
    Containerd,
    NotRead(Search),
    /// The directory does not exist yet. CRI-O watches only those that existed when it started.
    New,
    Fleeting(Search),
    /// The binary does not exist yet, and the engines skip the entry until it does.
    NoBinaryYet,
}

impl Installation {
    /// `named` is an absolute directory to use instead of the best of the engine's.
    pub fn plan(
        entry: HookFile,
        old_flags: Option<Vec<String>>,
        copies: bool,
        named: Option<PathBuf>,
        skip: Skip,
    ) -> Result<Self, Problem> {
        let (directory, readers) = match (named, Readers::find()) {
            (Some(directory), readers) => (directory, readers.ok()),
            (None, readers) => {
                let readers = readers?;
                (readers.best()?.into(), Some(readers))
            }
        };
        let copy = copies.then_some(&*entry.hook.path);
        let superseded = readers.as_ref().map(|readers| readers.superseded(&directory, copy));
        let superseded = superseded.transpose()?.unwrap_or_default();
        let old_flags = old_flags.filter(|old| *old != entry.hook.flags());
        Ok(Self { copies, entry, old_flags, directory, superseded, skip, readers })
    }

    pub fn path(&self) -> PathBuf {
        self.directory.join(FILE_NAME)
    }

    pub fn removes_drop_in(&self) -> bool {
        matches!(self.skip, Skip::Off) && our_drop_in().symlink_metadata().is_ok()
    }

    /// Call this before anything is written, since it checks which paths do not exist yet.
    pub fn remarks(&self) -> Vec<Remark> {
        let mut remarks = Vec::new();
        if engines::containerd().is_some() {
            remarks.push(Remark::Containerd);
        } else if let Some(Readers { main, podman }) = &self.readers {
            if !reads(main, &self.directory) {
                remarks.push(Remark::NotRead(main.clone()));
            } else if !hooks_dir::is_lasting(&self.directory) {
                remarks.push(Remark::Fleeting(main.clone()));
            } else if !self.directory.is_dir() && main.engine != Some(Engine::Podman) {
                remarks.push(Remark::New);
            }
            let passed_over = podman.clone().filter(|podman| !reads(podman, &self.directory));
            remarks.extend(passed_over.map(Remark::NotRead));
        }
        if !self.copies && !self.entry.hook.path.exists() {
            remarks.push(Remark::NoBinaryYet);
        }
        remarks
    }

    /// Writes the files. `notice` is the comment at the head of the drop-in. Every check that can
    /// refuse the installation is made before the first write.
    pub fn carry_out(&self, notice: &str) -> Result<Changes, Problem> {
        let copy = self.copies.then(|| Copy::plan(&self.entry.hook.path)).transpose()?;
        self.check(notice)?;

        let binary = copy.map(|copy| copy.write()).transpose()? == Some(true);
        hooks_dir::write(&self.entry, &self.path())?;
        hooks_dir::remove(&self.superseded)?;
        let drop_in = match &self.skip {
            Skip::AsItIs => false,
            Skip::On(drop_in) => drop_in.write(notice)?,
            Skip::Off => try_skip::remove()?,
        };
        Ok(Changes { binary, drop_in })
    }

    fn check(&self, notice: &str) -> Result<(), NoInstall> {
        let check = |destination, directory: &Path| {
            check_writable(directory)
                .map_err(|cause| NoInstall::unwritable(destination, directory, cause))
        };
        match binary::check_runnable(&self.entry.hook.path) {
            _ if self.copies => {}
            // No engine here reads the directory, so it may be part of an image that is being
            // built, and the binary may come later.
            Err(NoInstall::MissingBinary(_)) if !self.is_live() => {}
            result => result?,
        }
        check(Destination::Entry, &self.directory)?;
        if self.path().is_dir() {
            return Err(NoInstall::NotAFile(self.path()));
        }
        let is_outdated = matches!(&self.skip, Skip::On(drop_in) if !drop_in.is_written(notice));
        if is_outdated || self.removes_drop_in() {
            check(Destination::DropIn, DROP_INS.as_ref())?;
        }
        Ok(())
    }

    fn is_live(&self) -> bool {
        self.readers.as_ref().is_none_or(|Readers { main, podman }| {
            podman.iter().chain([main]).any(|search| reads(search, &self.directory))
        })
    }
}
