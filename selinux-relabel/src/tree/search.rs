//! Reads entries of a tree for a diagnosis, with the same containment as a run that labels them.

use std::ffi::OsStr;
use std::fs::{File, FileType};
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::top::{open_without_symlinks, pin};
use crate::fs::mutex::locked;
use crate::fs::walk::{
    Control, Descent, Inode, Miss, Place, Thread, Visitor, WorkLeft, open_directory_itself, walk,
};
use crate::fs::xattr;
use crate::{Label, MountTable, Top};

/// A file, a directory or a link, as it was found.
#[derive(Clone, Debug)]
pub struct Entry {
    pub path: PathBuf,
    /// `unlabeled_t` if it has none, as the kernel would say.
    pub label: Label,
    pub inode: u64,
    pub device: u64,
    pub file_type: FileType,
}

/// A search of one tree, from the top down.
#[derive(Debug)]
pub struct Search {
    /// A directory that is not entered.
    pub left_out: PathBuf,
    /// The search ends after this many entries.
    pub most_entries: usize,
    /// It ends then, too.
    pub deadline: Option<Instant>,
}

struct Searcher {
    search: Search,
    wants: Box<dyn Fn(&OsStr) -> bool + Send + Sync>,
    top: PathBuf,
    control: Arc<Control>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    entries: Vec<Entry>,
    seen: usize,
    /// The present walk takes the entries beneath the first of these depths, down to the second.
    depths: (usize, usize),
    has_deeper: bool,
}

impl Entry {
    /// `None` if it cannot be read, or a directory on its absolute path is a symlink.
    pub fn read(path: &Path) -> Option<Self> {
        let parent = open_without_symlinks(path.parent().unwrap_or(path)).ok()?;
        Self::of(pin(&parent, path.file_name().unwrap_or(".".as_ref())).ok()?, path.into())
    }

    fn of(fd: OwnedFd, path: PathBuf) -> Option<Self> {
        let label = xattr::read_label(xattr::pinned(fd.as_fd(), &mut Vec::new())).ok()?;
        let label = label.or_else(|| "system_u:object_r:unlabeled_t:s0".parse().ok())?;
        let found = File::from(fd).metadata().ok()?;
        let (inode, device, file_type) = (found.ino(), found.dev(), found.file_type());
        Some(Self { path, label, inode, device, file_type })
    }
}

impl Search {
    /// Returns the directories beneath `top` and the other entries whose name it `wants`, and
    /// whether it got to the end. It follows no link and enters no other mount, whatever is renamed
    /// meanwhile.
    pub fn beneath(
        self,
        top: &Path,
        mounts: &Arc<MountTable>,
        wants: impl Fn(&OsStr) -> bool + Send + Sync + 'static,
    ) -> Option<(Vec<Entry>, bool)> {
        let open = Top::without_symlinks(top).open(Arc::clone(mounts)).ok()?;
        let Some(boundary) = open.boundary().ok()? else { return Some((Vec::new(), true)) };
        let control = Arc::new(Control::new(None, self.deadline, None));
        let progress = Mutex::new(Progress { depths: (0, 1), ..Progress::default() });
        let (wants, top) = (Box::new(wants), top.into());
        let searcher = Arc::new(Searcher { search: self, wants, top, control, progress });
        // A walk goes depth-first, so one large directory would use up a single walk's entries.
        loop {
            let Ok(fd) = open_directory_itself(open.fd.as_fd()) else {
                return Some((Vec::new(), true));
            };
            let (visitor, one) = (Arc::clone(&searcher), Some(NonZeroUsize::MIN));
            let walked =
                walk(fd, WorkLeft::whole(), visitor, &boundary, &searcher.control, one, &mut ());
            let is_whole = walked.is_ok() && !searcher.control.must_stop();
            let progress = &mut *locked(&searcher.progress);
            if !is_whole || !std::mem::take(&mut progress.has_deeper) {
                return Some((std::mem::take(&mut progress.entries), is_whole));
            }
            progress.depths = (progress.depths.1, 2 * progress.depths.1);
        }
    }
}

impl Visitor for Arc<Searcher> {
    type Local = ();

    fn start(&self, _: Thread) {}

    fn wants(&self, (): &mut (), place: Place<'_>) -> bool {
        let left_out = &self.search.left_out;
        left_out.file_name() != Some(place.name()) || *left_out != self.top.join(place.path())
    }

    fn visit(&self, (): &mut (), inode: Inode<'_>, place: Place<'_>) -> Descent {
        let (progress, is_directory) =
            (&mut *locked(&self.progress), matches!(inode, Inode::Open(_)));
        let (done, deepest) = progress.depths;
        if place.depth() > done {
            progress.seen += 1;
            if progress.seen > self.search.most_entries {
                self.control.halt();
            } else if is_directory || (self.wants)(place.name()) {
                let fd = match inode {
                    Inode::Open(fd) | Inode::Pinned(fd) => fd.try_clone_to_owned().ok(),
                    Inode::Named(directory, _) => pin(directory, place.name()).ok(),
                };
                let entry = fd.and_then(|fd| Entry::of(fd, self.top.join(place.path())));
                progress.entries.extend(entry);
            }
        }
        progress.has_deeper |= is_directory && place.depth() == deepest;
        if place.depth() < deepest { Descent::Enter } else { Descent::Skip }
    }

    fn missed(&self, (): &mut (), _: Miss, _: Place<'_>) {}

    fn flush(&self, (): &mut ()) {}
}
