//! The old labels of entries that appear or change after the survey, before the labelling gets to
//! them.
//!
//! Adding, moving or relabelling an entry sets its change time, which no program can set back. So
//! the survey has seen every entry that last changed before it began, unless a directory above the
//! entry has moved, which sets that directory's change time. Any other entry is written down on its
//! own, and is labelled only once that is on disk.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::Tag;
use super::file::{RecordFile, Segment};
use crate::relabel::history::{Moment, resolution};
use crate::sys::{self, Address};
use crate::walk::{Place, lock};
use crate::xattr;

pub(in crate::relabel) struct LateRecord {
    /// The record that this one adds to.
    record: PathBuf,
    /// When that record's survey began.
    began: Moment,
    /// `None` until there is something to write.
    file: Mutex<Option<RecordFile>>,
    written: AtomicU64,
    /// How many of the written entries are on disk.
    synced: Mutex<u64>,
}

impl LateRecord {
    pub(super) fn new(record: PathBuf, began: Moment) -> Self {
        let (file, written, synced) = Default::default();
        Self { record, began, file, written, synced }
    }

    /// Whether the entry may have changed since the survey began.
    pub fn has_changed(&self, address: Address<'_>) -> bool {
        !sys::identity(address).is_ok_and(|times| self.is_earlier(times.changed))
    }

    /// Whether a name may have been added to the directory since the survey began.
    pub fn has_new_names(&self, directory: BorrowedFd<'_>) -> bool {
        !sys::identity(Address::Open(directory)).is_ok_and(|times| self.is_earlier(times.modified))
    }

    fn is_earlier(&self, time: Moment) -> bool {
        time + resolution(time) < self.began
    }

    /// Writes down the entry's label, and returns once that would survive a power cut. The outer
    /// error is the entry's, and the inner one the record's.
    pub fn add(&self, address: Address<'_>, place: Place<'_>) -> nix::Result<io::Result<()>> {
        let mut segment = Segment::default();
        segment.labels.push(xattr::read_raw(address, &mut Vec::new())?.map(Vec::from));
        segment.roster.add(place, Tag::new(sys::identity(address)?, 0).0);
        Ok(self.store(&segment))
    }

    fn store(&self, segment: &Segment) -> io::Result<()> {
        let mut open = lock(&self.file);
        let file = match &mut *open {
            Some(file) => file,
            None => open.insert(RecordFile::append_to_late(&self.record)?),
        };
        file.append(segment)?;
        let (file, position) = (Arc::clone(&file.file), self.written.fetch_add(1, Relaxed));
        drop(open);
        // One sync serves all the threads that have written while they waited for it.
        let mut synced = lock(&self.synced);
        if *synced <= position {
            let written = self.written.load(Relaxed);
            file.sync_data()?;
            *synced = written;
        }
        Ok(())
    }
}
