//! Plans and carries out one `install`. The steps are ordered so that containers can start at any
//! moment in between.

use std::path::{Path, PathBuf};

use super::binary::{self, BinaryCopy};
use super::engines::crio_config::DROP_INS;
use super::hook_file::HookFile;
use super::hooks_dir::{self, FILE_NAME, IN_ETC, Readers};
use super::renewal::{self, UNIT_DIRECTORY, UNIT_FILE, Unit};
use super::try_skip::DropIn;
use crate::format::Fatal;
use crate::state::whole_file;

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
    pub readers: Option<Readers>,
}

/// What becomes of CRI-O's drop-in and its unit file.
pub enum Skip {
    AsItIs,
    /// The drop-in is `None` if the files are printed where there is no CRI-O.
    On(Unit, Option<DropIn>),
    /// These files are removed.
    Off(Vec<PathBuf>),
}

/// Whether each of these files was changed.
pub struct Changes {
    pub binary: bool,
    pub drop_in: bool,
}

impl Installation {
    /// `named` is an absolute directory to use instead of the best of the engine's.
    pub fn plan(
        entry: HookFile,
        old_flags: Option<Vec<String>>,
        copies: bool,
        named: Option<PathBuf>,
        skip: Skip,
    ) -> Result<Self, Fatal> {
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

    /// The files of `--try-skip` that are removed.
    pub fn switched_off(&self) -> &[PathBuf] {
        if let Skip::Off(files) = &self.skip { files } else { &[] }
    }

    /// Every check that can refuse the installation is made before the first write.
    pub fn carry_out(&self) -> Result<Changes, Fatal> {
        let copy = self.copies.then(|| BinaryCopy::plan(&self.entry.hook.path)).transpose()?;
        self.check()?;

        let binary = copy.map(|copy| copy.write()).transpose()? == Some(true);
        // The entry is written even if it is unchanged: CRI-O drops one whose binary is missing,
        // and reads it again only when something happens in the directory. A half-written file
        // would stop CRI-O from starting, but it reads only `*.json`, and so not the temporary
        // file.
        whole_file::replace_text(&self.path(), &self.entry.text())?;
        hooks_dir::remove(&self.superseded)?;
        renewal::remove(self.switched_off())?;
        let drop_in = match &self.skip {
            Skip::On(unit, Some(drop_in)) => unit.write().and_then(|()| drop_in.write())?,
            _ => false,
        };
        Ok(Changes { binary, drop_in })
    }

    fn check(&self) -> Result<(), Fatal> {
        let path = &self.entry.hook.path;
        // If no engine here reads the directory, it may be part of an image that is being built,
        // and the binary may come later.
        let is_read = |readers: &Readers| readers.all().any(|it| it.reads(&self.directory));
        if !self.copies && (self.readers.as_ref().is_none_or(is_read) || path.exists()) {
            binary::check_runnable(path)?;
        }
        let remedy = format!(
            "leave out --hooks-dir, or give it a writable directory that the engine's hooks_dir \
             names, such as {IN_ETC}"
        );
        hooks_dir::require_writable(&self.directory, &remedy)?;
        if self.path().is_dir() {
            return Err(binary::not_a_file(&self.path()));
        }
        let mut changed: Vec<_> = self.switched_off().iter().filter_map(|it| it.parent()).collect();
        if let Skip::On(unit, Some(drop_in)) = &self.skip {
            if Path::new(UNIT_FILE).is_dir() {
                return Err(binary::not_a_file(UNIT_FILE.as_ref()));
            }
            changed.extend((!unit.is_written()).then_some(Path::new(UNIT_DIRECTORY)));
            changed.extend((!drop_in.is_written()).then_some(Path::new(DROP_INS)));
        }
        let remedy = "change the file in the node's image or configuration; --print shows it";
        changed.into_iter().try_for_each(|directory| hooks_dir::require_writable(directory, remedy))
    }
}
