//! What every thread and pass of one run shares.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use nix::errno::Errno;

use super::Relabel;
use super::top::OpenTop;
use crate::exclude::Excludes;
use crate::lock::Turn;
use crate::mount::join;
use crate::report::record;
use crate::sys::{self, Address};
use crate::walk::{Control, Place, lock};
use crate::{Counts, Example, Failure, Group, Label, Level, Mismatch, Operation, xattr};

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
    pub control: Arc<Control>,
    pub ledger: Mutex<Ledger>,
    /// Cleared for good by the first label that turns out to be right.
    pub may_write_unread: AtomicBool,
    /// Set when an entry is gone, since it may only have been renamed.
    pub has_lost_an_entry: AtomicBool,
    /// Whether the top is in a state that allows writing beneath it.
    pub is_parked: OnceLock<bool>,
    /// Held here so that a worker that was left behind still keeps other runs out.
    _turn: Option<Turn>,
}

#[derive(Clone, Default)]
pub(super) struct Ledger {
    pub counts: Counts,
    pub failures: Vec<Group<Failure>>,
    pub mismatches: Vec<Group<Mismatch>>,
    pub nested_mounts: Vec<PathBuf>,
}

/// A label for a top over a half-changed tree: no ordinary pod dominates it, and none asks for it.
pub(super) fn parking_label(wanted: &Label) -> Label {
    let everything = Level::with_categories(0..crate::level::CATEGORIES);
    let first = u16::from(*wanted.level() == everything);
    wanted.with_level(Level::with_categories(first..crate::level::CATEGORIES))
}

impl Job {
    pub fn new(
        options: &Relabel,
        top: OpenTop,
        found: Option<Label>,
        writes: bool,
        control: Control,
        turn: Option<Turn>,
    ) -> Arc<Self> {
        let wanted = options.label.clone();
        // A right top says that the work is done, and a parked one that part of it is.
        let is_untouched = found.as_ref().is_none_or(|found| {
            !found.is_equivalent(&wanted) && !found.is_equivalent(&parking_label(&wanted))
        });
        Arc::new(Self {
            top,
            found,
            value: xattr::encode(&wanted),
            wanted,
            writes,
            excludes: options.excludes.clone(),
            control: Arc::new(control),
            ledger: Mutex::default(),
            may_write_unread: AtomicBool::new(writes && is_untouched),
            has_lost_an_entry: AtomicBool::new(false),
            is_parked: OnceLock::new(),
            _turn: turn,
        })
    }

    /// Called before each write beneath the top. False if that write must not happen.
    ///
    /// CRI-O would skip a volume whose top still had its old categories, and hand it back half
    /// changed to the pod that it came from.
    pub fn prepare_to_write(&self) -> bool {
        *self.is_parked.get_or_init(|| {
            let parked = parking_label(&self.wanted);
            let has_other_categories = self.found.as_ref().map(Label::level).is_some_and(|level| {
                level.has_categories() && level != self.wanted.level() && level != parked.level()
            });
            let is_safe = !has_other_categories || self.write_top(&parked);
            if !is_safe {
                self.control.halt();
            }
            is_safe
        })
    }

    /// Returns whether it worked. A failure is recorded.
    pub fn write_top(&self, label: &Label) -> bool {
        let mut path = Vec::new();
        let address = xattr::pinned(self.top.fd.as_fd(), &mut path);
        let written = sys::set_label(address, &xattr::encode(label));
        written
            .map_err(|errno| self.write_failed(errno, address, Place::TOP, self.found.clone()))
            .is_ok()
    }

    pub fn write_failed(
        &self,
        errno: Errno,
        address: Address<'_>,
        place: Place<'_>,
        found: Option<Label>,
    ) {
        let is_immutable = errno == Errno::EPERM && sys::is_immutable(address);
        self.record_failure(
            Failure { operation: Operation::Write, errno, is_immutable },
            place,
            found,
        );
    }

    pub fn failed(&self, operation: Operation, errno: Errno, place: Place<'_>) {
        self.record_failure(Failure { operation, errno, is_immutable: false }, place, None);
    }

    fn record_failure(&self, failure: Failure, place: Place<'_>, found: Option<Label>) {
        let mut ledger = lock(&self.ledger);
        ledger.counts.failed += 1;
        record(&mut ledger.failures, failure, || Example { path: self.path(place), found });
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
