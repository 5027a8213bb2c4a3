//! What every thread and walk of one run shares, and the one function that writes a label.
//!
//! Before anything beneath the top is changed, the top gets its [mark](Label::is_unfinished). A
//! half-changed tree then does not look finished to the owner of its old label or of its new one.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Once, OnceLock};

use nix::errno::Errno;
use nix::sys::stat::fstat;
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, fstatfs};
use nix::sys::statvfs::FsFlags;

use super::exclude::Excludes;
use super::losses::Losses;
use super::phases::TopWas;
use super::record::Recorded;
use super::relabel::Tolerance;
use super::report::add_to_group;
use super::top::OpenTop;
use crate::fs::lock::TreeLock;
use crate::fs::mount::join;
use crate::fs::mutex::locked;
use crate::fs::sys::{self, Address};
use crate::fs::walk::{Control, Miss, Place};
use crate::fs::xattr;
use crate::{
    Cause, Counts, Example, Failure, FirstChange, Group, Interruption, Label, Mismatch, Operation,
    Outcome, Relabel, Report,
};

/// A run that has found no label right and changed none gives up at `EOPNOTSUPP` once this many
/// entries have failed.
const REFUSALS: u64 = 64;
/// Btrfs gives this inode number to [placeholders](is_placeholder) only.
const PLACEHOLDER_INODE: libc::ino_t = 2;

pub(crate) struct Job {
    pub top: OpenTop,
    /// The top's label when the run began.
    pub found: Option<Label>,
    pub wanted: Label,
    /// `wanted` as it is stored.
    pub value: Vec<u8>,
    pub writes: bool,
    pub excludes: Excludes,
    tolerated: Option<Tolerance>,
    pub control: Arc<Control>,
    pub totals: Mutex<Totals>,
    /// Whether a label may be written without being read first. The first label that turns out to
    /// be right clears this for good.
    pub may_write_unread: AtomicBool,
    /// The record of the old labels, if the run keeps one. It is set before the first write.
    pub recorded: OnceLock<Recorded>,
    on_change: Option<Arc<dyn Fn(FirstChange) + Send + Sync>>,
    has_tried: Once,
    has_changed: Once,
    /// Whether entries may be written: the top has its mark, or needs none.
    may_write: OnceLock<bool>,
    /// The tree's lock. It is held here so that a thread that is stuck in the kernel keeps other
    /// runs out even after the call has returned.
    pub lock: Option<TreeLock>,
}

/// What the run has found and done so far.
#[derive(Clone, Default)]
pub(crate) struct Totals {
    pub counts: Counts,
    pub failures: Vec<Group<Failure>>,
    pub mismatches: Vec<Group<Mismatch>>,
    pub nested_mounts: BTreeSet<PathBuf>,
    pub possibly_missed: u64,
    /// The entries that the latest walk has lost.
    pub losses: Losses,
    /// The top's label as the run has left it so far.
    pub top: Option<Label>,
}

/// An entry that is being visited: how a system call names it, and where it was found.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub address: Address<'a>,
    pub place: Place<'a>,
}

/// One write of a run. A value of `None` removes the label.
#[derive(Clone, Copy)]
pub(crate) enum Write<'a> {
    /// The wanted label, on an entry beneath the top.
    Entry(Address<'a>),
    /// What an entry had before the run that is being undone.
    Old(Option<&'a [u8]>, Address<'a>),
    /// Any value, on the top.
    Top(Option<&'a [u8]>),
}

impl Job {
    pub fn new(
        options: &Relabel,
        top: OpenTop,
        found: Option<Label>,
        excludes: Excludes,
        writes: bool,
        control: Control,
        lock: Option<TreeLock>,
    ) -> Arc<Self> {
        let wanted = options.label.clone();
        // A right top means that an earlier run did the work, and a marked top that it did a part.
        // Only under any other top are the entries likely to be all wrong.
        let is_untouched = found
            .as_ref()
            .is_none_or(|found| !found.is_equivalent(&wanted) && !found.is_unfinished());
        Arc::new(Self {
            top,
            totals: Mutex::new(Totals { top: found.clone(), ..Totals::default() }),
            found,
            value: xattr::encode(&wanted),
            wanted,
            writes,
            excludes,
            tolerated: if writes { None } else { options.tolerated.clone() },
            control: Arc::new(control),
            may_write_unread: AtomicBool::new(writes && is_untouched),
            recorded: OnceLock::new(),
            on_change: options.on_change.clone(),
            has_tried: Once::new(),
            has_changed: Once::new(),
            may_write: OnceLock::new(),
            lock,
        })
    }

    /// The only function that writes a label. Before the first entry, it marks the top.
    ///
    /// Returns false if the top could not be marked, so that nothing beneath it may change.
    pub fn write(&self, write: Write<'_>) -> nix::Result<bool> {
        let mut path = Vec::new();
        let (address, value) = match write {
            Write::Entry(address) if self.prepare_for(address) => (address, Some(&*self.value)),
            Write::Old(value, address) if self.may_write.get() == Some(&true) => (address, value),
            Write::Entry(_) | Write::Old(..) => return Ok(false),
            Write::Top(value) => (self.top.address(&mut path), value),
        };
        self.announce(&self.has_tried, FirstChange::Imminent);
        match value {
            Some(value) => sys::set_label(address, value)?,
            None => sys::remove_label(address)?,
        }
        self.announce(&self.has_changed, FirstChange::Made);
        Ok(true)
    }

    fn announce(&self, once: &Once, change: FirstChange) {
        if let Some(tell) = &self.on_change {
            once.call_once(|| tell(change));
        }
    }

    /// Writes a value to the top, and returns whether that worked. A failure is recorded.
    pub fn write_to_top(&self, value: Option<&[u8]>) -> bool {
        let Err(errno) = self.write(Write::Top(value)) else { return true };
        let path = &mut Vec::new();
        let top = Entry { address: self.top.address(path), place: Place::TOP };
        self.write_failed(errno, top, self.found.clone());
        false
    }

    /// The same for the wanted label or a mark, which the run remembers as the top's.
    pub fn label_top(&self, label: &Label) -> bool {
        let is_written = self.write_to_top(Some(&xattr::encode(label)));
        if is_written {
            locked(&self.totals).top = Some(label.clone());
        }
        is_written
    }

    /// Marks the top if writing the entry at `address` calls for that, and returns whether the
    /// entry may be written.
    ///
    /// Beneath a right top only a directory does. It gets its label before its contents, so as a
    /// subPath it would look finished, whereas one more right file misleads nobody.
    fn prepare_for(&self, address: Address<'_>) -> bool {
        let is_harmless = || {
            !matches!(address, Address::Open(_))
                && self.found.as_ref().is_some_and(|top| top.is_equivalent(&self.wanted))
        };
        self.may_write.get().copied().unwrap_or_else(|| is_harmless() || self.mark())
    }

    /// Marks the top as on its way to the wanted label, and returns whether entries may be written.
    pub fn mark(&self) -> bool {
        self.mark_with(|| self.wanted.mark())
    }

    /// Gives the top the mark, if there is one, and returns whether entries may now be written.
    /// Only the first call counts.
    pub fn mark_with(&self, mark: impl FnOnce() -> Option<Label>) -> bool {
        *self.may_write.get_or_init(|| {
            let is_safe = mark()
                .is_none_or(|mark| Some(&mark) == self.found.as_ref() || self.label_top(&mark));
            if !is_safe {
                self.control.halt();
            }
            is_safe
        })
    }

    /// Whether the top, as the run has left it so far, has a mark in place of the wanted label.
    pub fn has_marked(&self) -> bool {
        locked(&self.totals).top.as_ref().is_some_and(|top| top.is_marked_for(&self.wanted))
    }

    /// Whether no pattern leaves the entry out. If one does, that is counted.
    pub fn wants(&self, counts: &mut Counts, place: Place<'_>) -> bool {
        let is_excluded = self.excludes.matches(place);
        counts.excluded += u64::from(is_excluded);
        !is_excluded
    }

    /// Records why an entry was not visited. Returns true instead if it has merely vanished.
    pub fn missed(&self, miss: Miss, place: Place<'_>) -> bool {
        match miss {
            Miss::Mount => _ = locked(&self.totals).nested_mounts.insert(self.path(place)),
            Miss::Open(errno) | Miss::List(errno) if has_vanished(errno) => return true,
            Miss::Open(errno) => self.failed(Operation::Open, errno, place),
            Miss::List(errno) => self.failed(Operation::List, errno, place),
        }
        false
    }

    /// Counts the top as right or wrong.
    pub fn check_top(&self) {
        let mark = self.has_marked().then_some(Mismatch::Unfinished);
        match mark.or_else(|| self.mismatch(self.found.as_ref())) {
            None => locked(&self.totals).counts.already_right += 1,
            Some(mismatch) => self.mismatched(mismatch, Place::TOP, self.found.as_ref()),
        }
    }

    /// What is wrong with the label that an entry was found with, if anything.
    pub fn mismatch(&self, found: Option<&Label>) -> Option<Mismatch> {
        let is_tolerated =
            || self.tolerated.as_ref().zip(found).is_some_and(|(is, found)| is(found));
        let mismatch = Mismatch::between(found, &self.wanted)?;
        if is_tolerated() { None } else { Some(mismatch) }
    }

    pub fn write_failed(&self, errno: Errno, entry: Entry<'_>, found: Option<Label>) {
        let diagnosis = match errno {
            Errno::EPERM if sys::identity(entry.address).is_ok_and(|it| it.is_immutable) => {
                Some(Cause::Immutable)
            }
            Errno::EROFS if is_writable_btrfs(&self.top.fd) => Some(Cause::ReadOnlySnapshot),
            _ => None,
        };
        let failure = Failure { operation: Operation::Write, errno, diagnosis };
        self.record_failure(failure, || Example { path: self.path(entry.place), found });
    }

    pub fn failed(&self, operation: Operation, errno: Errno, place: Place<'_>) {
        let example = || Example { path: self.path(place), found: None };
        self.record_failure(Failure { operation, errno, diagnosis: None }, example);
    }

    /// Records the entries that every walk has [lost](super::losses), and so none has visited.
    ///
    /// If the tree is getting a new label, a lost directory is a failure, as much may lie beneath
    /// it. Any other lost entry only counts as possibly missed: it is far more likely to be a
    /// scratch file of a volume that is in use.
    pub fn give_up_on(&self, losses: &Losses, is_new_label: bool) {
        let failed = if is_new_label { losses.directories } else { 0 };
        locked(&self.totals).possibly_missed += (losses.unvisited() - failed) as u64;
        let diagnosis = Some(Cause::KeptMoving);
        let failure = Failure { operation: Operation::Open, errno: Errno::ENOENT, diagnosis };
        for at in 0..failed {
            self.record_failure(failure, || Example { path: losses.example(at), found: None });
        }
    }

    /// Records that an entry keeps its label because that could not be written down, and stops.
    pub fn not_recorded(&self, cause: &io::Error, place: Place<'_>) {
        let errno = cause.raw_os_error().map_or(Errno::EIO, Errno::from_raw);
        self.failed(Operation::Record, errno, place);
        self.control.halt();
    }

    fn record_failure(&self, failure: Failure, example: impl FnOnce() -> Example) {
        let mut totals = locked(&self.totals);
        totals.counts.failed += 1;
        add_to_group(&mut totals.failures, failure, example);
        // A filesystem that takes no label at all is asked a few times, not once for each file.
        let Counts { changed, already_right, failed, .. } = totals.counts;
        if failure.errno == Errno::EOPNOTSUPP && failed >= REFUSALS && changed + already_right == 0
        {
            self.control.halt();
        }
    }

    pub fn mismatched(&self, mismatch: Mismatch, place: Place<'_>, found: Option<&Label>) {
        let mut totals = locked(&self.totals);
        totals.counts.wrong += 1;
        let example = || Example { path: self.path(place), found: found.cloned() };
        add_to_group(&mut totals.mismatches, mismatch, example);
    }

    pub fn top_was(&self) -> TopWas {
        match &self.found {
            Some(found) if *found == self.wanted => TopWas::Exact,
            Some(found) if found.is_finished_for(&self.wanted) => TopWas::OfAnotherUser,
            _ => TopWas::Wrong,
        }
    }

    /// Copies the findings into the report, and chooses the outcome of a run that got to its end or
    /// was `stopped`.
    pub fn conclude(&self, stopped: Option<Interruption>, report: &mut Report) -> Outcome {
        let totals = locked(&self.totals).clone();
        let Counts { changed, already_right, wrong, failed, .. } = totals.counts;
        report.counts = totals.counts;
        report.interruption = stopped.unwrap_or_default();
        report.walkers = Arc::downgrade(&self.control);
        report.possibly_missed = totals.possibly_missed;
        report.failures = totals.failures;
        report.mismatches = totals.mismatches;
        report.nested_mounts = totals.nested_mounts.into_iter().collect();

        let only_refusals =
            report.failures.iter().all(|group| group.kind().cause() == Cause::Unsupported);
        if failed > 0 && only_refusals && changed + already_right == 0 {
            Outcome::Unsupported
        } else if stopped.is_some() && (failed == 0 || self.control.is_interrupted()) {
            Outcome::stopped_by(&self.control)
        } else if failed > 0 {
            Outcome::Failed
        } else if wrong > 0 {
            Outcome::Wrong
        } else if changed > 0 {
            Outcome::Labelled
        } else {
            Outcome::AlreadyRight
        }
    }

    pub fn counts(&self) -> Counts {
        locked(&self.totals).counts
    }

    pub fn path(&self, place: Place<'_>) -> PathBuf {
        join(&self.top.shown, &place.path())
    }
}

/// Whether an error means that the entry is gone. `ESTALE` does not count, because NFS also gives
/// it when a whole export has gone away.
pub(crate) fn has_vanished(errno: Errno) -> bool {
    errno == Errno::ENOENT
}

/// Whether `fd` is on a btrfs that is writable. `EROFS` there can only come from a read-only
/// snapshot, whereas disk errors make the whole filesystem read-only.
fn is_writable_btrfs(fd: impl AsFd) -> bool {
    fstatfs(fd).is_ok_and(|found| {
        found.filesystem_type() == BTRFS_SUPER_MAGIC && !found.flags().contains(FsFlags::ST_RDONLY)
    })
}

/// Whether a directory is a *placeholder*: what a btrfs snapshot has in the place of a subvolume
/// that was nested in its original. A snapshot is no mount, so a walk enters it. A placeholder is
/// always empty, and can have no label.
pub(super) fn is_placeholder(entry: Address<'_>) -> bool {
    let Address::Open(directory) = entry else { return false };
    fstat(directory).is_ok_and(|stat| stat.st_ino == PLACEHOLDER_INODE)
        && fstatfs(directory).is_ok_and(|found| found.filesystem_type() == BTRFS_SUPER_MAGIC)
}
