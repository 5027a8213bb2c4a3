//! What every thread and walk of one run shares, and the one function that writes a label.
//!
//! To *park* the top is to give it a level that no pod has, before anything beneath it is changed.
//! A half-changed tree then does not look finished to the owner of its old label or of its new one.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use nix::errno::Errno;

use super::history::{self, Moment};
use super::losses::Losses;
use super::top::OpenTop;
use super::{Relabel, Tolerance, snapshot};
use crate::exclude::Excludes;
use crate::lock::Turn;
use crate::mount::join;
use crate::report::record;
use crate::sys::{self, Address};
use crate::walk::{Control, Obstacle, Place, lock};
use crate::{
    Access, Accessor, Cause, Counts, Example, Failure, Group, Label, Mismatch, Operation, xattr,
};

/// A run that has found no label right and changed none gives up at `EOPNOTSUPP` once this many
/// entries have failed.
const REFUSALS: u64 = 64;

pub(super) struct Job {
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
    pub ledger: Mutex<Ledger>,
    /// Whether a label may be written without being read first. The first label that turns out to
    /// be right clears this for good.
    pub may_write_unread: AtomicBool,
    /// Whether to halt at a file with one of the host's labels, because the run keeps no record
    /// that could undo the change. The next field tells whether it has halted for that reason.
    pub spares_hosts_files: AtomicBool,
    pub has_met_hosts_file: AtomicBool,
    /// Set by the first write to an entry. That write is used to compare the filesystem's clock
    /// with ours.
    has_written: AtomicBool,
    /// Whether the top must be parked, in an undo. Other runs tell that from the top's label.
    must_park: OnceLock<bool>,
    /// Whether entries may be written: the top has been parked, or did not need to be.
    is_parked: OnceLock<bool>,
    /// The tree's lock. It is held here so that a worker that is stuck in the kernel keeps other
    /// runs out even after the call has returned.
    pub turn: Option<Turn>,
}

/// What the run has found and done so far.
#[derive(Clone, Default)]
pub(super) struct Ledger {
    pub counts: Counts,
    pub failures: Vec<Group<Failure>>,
    pub mismatches: Vec<Group<Mismatch>>,
    pub nested_mounts: BTreeSet<PathBuf>,
    pub possibly_missed: u64,
    /// The entries that the latest walk has lost.
    pub losses: Losses,
    /// The top's label as the run has left it so far.
    pub top: Option<Label>,
    /// How far the filesystem's clock is from ours, once that is known.
    pub clock_error: Option<Moment>,
}

/// One write of a run.
#[derive(Clone, Copy)]
pub(super) enum Write<'a> {
    /// The wanted label, on an entry beneath the top.
    Entry(Address<'a>),
    /// The wanted label, on the top.
    Top,
    /// The label that marks the tree as half changed, on the top.
    Parking,
    /// What an entry had before the run that is being undone, which may be no label.
    Old(Option<&'a [u8]>, Address<'a>),
    /// What the top had before the run that is being undone.
    OldTop(Option<&'a [u8]>, Address<'a>),
}

pub(super) enum Unwritten {
    /// The top could not be parked, so nothing beneath it may change.
    Withheld,
    Failed(Errno),
}

impl Job {
    pub fn new(
        options: &Relabel,
        top: OpenTop,
        found: Option<Label>,
        excludes: Excludes,
        writes: bool,
        control: Control,
        turn: Option<Turn>,
    ) -> Arc<Self> {
        let wanted = options.label.clone();
        // A right top means that an earlier run did the work, and a parked top that it did a part.
        // Only under any other top are the entries likely to be all wrong.
        let is_untouched = found.as_ref().is_none_or(|found| {
            !found.is_equivalent(&wanted) && !found.is_equivalent(&wanted.parked())
        });
        Arc::new(Self {
            top,
            ledger: Mutex::new(Ledger { top: found.clone(), ..Ledger::default() }),
            found,
            value: xattr::encode(&wanted),
            wanted,
            writes,
            excludes,
            tolerated: options.tolerated.clone().filter(|_| !writes),
            control: Arc::new(control),
            may_write_unread: AtomicBool::new(writes && is_untouched),
            spares_hosts_files: AtomicBool::new(false),
            has_met_hosts_file: AtomicBool::new(false),
            has_written: AtomicBool::new(false),
            must_park: OnceLock::new(),
            is_parked: OnceLock::new(),
            turn,
        })
    }

    /// The only function that writes a label. Before the first entry, it parks the top.
    pub fn write(&self, write: Write<'_>) -> Result<(), Unwritten> {
        let set = |address, value: &[u8]| sys::set_label(address, value).map_err(Unwritten::Failed);
        let label = match write {
            Write::Entry(_) | Write::Old(..) if !*self.is_parked.get_or_init(|| self.park()) => {
                return Err(Unwritten::Withheld);
            }
            Write::Entry(address) if self.has_written.load(Relaxed) => {
                return set(address, &self.value);
            }
            Write::Entry(address) => {
                let before = history::earliest_now();
                return set(address, &self.value).map(|()| self.compare_clocks(address, before));
            }
            Write::Old(Some(value), address) | Write::OldTop(Some(value), address) => {
                return set(address, value);
            }
            Write::Old(None, address) | Write::OldTop(None, address) => {
                return sys::remove_label(address).map_err(Unwritten::Failed);
            }
            Write::Top => self.wanted.clone(),
            Write::Parking => self.wanted.parked(),
        };
        set(self.top.address(&mut Vec::new()), &xattr::encode(&label))?;
        lock(&self.ledger).top = Some(label);
        Ok(())
    }

    /// Measures the filesystem's clock by the change time of `written`, which has just got its
    /// label from a call that began at `before`.
    fn compare_clocks(&self, written: Address<'_>, before: Moment) {
        self.has_written.store(true, Relaxed);
        match sys::times(written, false) {
            Ok(times) => {
                lock(&self.ledger).clock_error = Some(history::clock_error(before, times.changed));
            }
            Err(Errno::ENOENT) => self.has_written.store(false, Relaxed),
            Err(_) => {}
        }
    }

    /// Writes the top's label, and returns whether that worked. A failure is recorded.
    pub fn write_to_top(&self, write: Write<'_>) -> bool {
        let written = self.write(write);
        if let Err(Unwritten::Failed(errno)) = written {
            let found = self.found.clone();
            self.write_failed(errno, self.top.address(&mut Vec::new()), Place::TOP, found);
        }
        written.is_ok()
    }

    /// Parks the top if its old label would mislead, and returns whether entries may now be
    /// written.
    ///
    /// A top that some container can use suggests that the container can use the whole tree, which
    /// stops being true at the first write. CRI-O, for one, skips a volume whose top has its pod's
    /// categories.
    fn park(&self) -> bool {
        let would_mislead = self.found.as_ref().is_some_and(|found| {
            let at_its_level =
                Accessor::with_mount_label(self.wanted.with_level(found.level().clone()));
            let is_usable = at_its_level.assumed_access(found) > Access::None;
            (found.level().has_categories() || is_usable)
                && found.level() != self.wanted.level()
                && found.level() != self.wanted.parked().level()
        });
        let is_safe =
            !self.must_park.get().unwrap_or(&would_mislead) || self.write_to_top(Write::Parking);
        if !is_safe {
            self.control.halt();
        }
        is_safe
    }

    /// Tells an undo whether to park the top. There the label that would mislead is the wanted one,
    /// since that is being taken away.
    pub fn park_before_writing(&self, must_park: bool) {
        _ = self.must_park.set(must_park && self.found.as_ref() == Some(&self.wanted));
    }

    /// Whether no pattern leaves the entry out. If one does, that is counted.
    pub fn wants(&self, counts: &mut Counts, place: Place<'_>) -> bool {
        let is_excluded = self.excludes.matches(place);
        counts.excluded += u64::from(is_excluded);
        !is_excluded
    }

    /// Records why an entry was not visited. Returns true instead if it has merely vanished.
    pub fn missed(&self, obstacle: Obstacle, place: Place<'_>) -> bool {
        match obstacle {
            Obstacle::Mount => _ = lock(&self.ledger).nested_mounts.insert(self.path(place)),
            Obstacle::Open(errno) | Obstacle::List(errno) if has_vanished(errno) => return true,
            Obstacle::Open(errno) => self.failed(Operation::Open, errno, place),
            Obstacle::List(errno) => self.failed(Operation::List, errno, place),
        }
        false
    }

    /// What is wrong with the label that an entry was found with, if anything.
    pub fn mismatch(&self, found: Option<&Label>) -> Option<Mismatch> {
        let is_tolerated =
            || self.tolerated.as_ref().zip(found).is_some_and(|(is, found)| is(found));
        Mismatch::between(found, &self.wanted).filter(|_| !is_tolerated())
    }

    pub fn write_failed(
        &self,
        errno: Errno,
        address: Address<'_>,
        place: Place<'_>,
        found: Option<Label>,
    ) {
        let diagnosis = match errno {
            Errno::EPERM if sys::is_immutable(address) => Some(Cause::Immutable),
            Errno::EROFS if snapshot::is_writable_btrfs(&self.top.fd) => {
                Some(Cause::ReadOnlySnapshot)
            }
            _ => None,
        };
        let failure = Failure { operation: Operation::Write, errno, diagnosis };
        self.record_failure(failure, || Example { path: self.path(place), found });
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
        lock(&self.ledger).possibly_missed += (losses.unvisited() - failed) as u64;
        let diagnosis = Some(Cause::KeptMoving);
        let failure = Failure { operation: Operation::Open, errno: Errno::ENOENT, diagnosis };
        for at in 0..failed {
            let path = || losses.example(at);
            self.record_failure(failure, || Example { path: path(), found: None });
        }
    }

    fn record_failure(&self, failure: Failure, example: impl FnOnce() -> Example) {
        let mut ledger = lock(&self.ledger);
        ledger.counts.failed += 1;
        record(&mut ledger.failures, failure, example);
        // A filesystem that takes no label at all is asked a few times, not once for each file.
        let Counts { changed, already_right, failed, .. } = ledger.counts;
        if failure.errno == Errno::EOPNOTSUPP && failed >= REFUSALS && changed + already_right == 0
        {
            self.control.halt();
        }
    }

    pub fn mismatched(&self, mismatch: Mismatch, place: Place<'_>, found: Option<&Label>) {
        let mut ledger = lock(&self.ledger);
        ledger.counts.wrong += 1;
        let example = || Example { path: self.path(place), found: found.cloned() };
        record(&mut ledger.mismatches, mismatch, example);
    }

    pub fn counts(&self) -> Counts {
        lock(&self.ledger).counts
    }

    pub fn path(&self, place: Place<'_>) -> PathBuf {
        join(&self.top.shown, &place.path())
    }
}

/// Whether an error means that the entry is gone. `ESTALE` does not count, because NFS also gives
/// it when a whole export has gone away.
pub(super) fn has_vanished(errno: Errno) -> bool {
    errno == Errno::ENOENT
}
