//! The old labels of entries that appear or change after the survey, before the labelling gets to
//! them.
//!
//! Adding, moving or relabelling an entry sets its change time, which no program can set back. So
//! the survey has seen every entry that last changed before it began, unless it is beneath a
//! directory that has come to its place since. Any other entry is written down on its
//! own, and is labelled only once that is on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use borsh::{BorshDeserialize, BorshSerialize};
use nix::errno::Errno;

use super::{RecordFile, Segment, Tag};
use crate::Operation;
use crate::fs::clock::{Moment, resolution};
use crate::fs::mutex::locked;
use crate::fs::sealed::stable_hash;
use crate::fs::sys::{self, Address, Times};
use crate::fs::walk::Place;
use crate::fs::xattr;

/// A directory beyond these is taken for a newcomer if it changes, which only costs time.
const MOST_DIRECTORIES: usize = 1 << 17;

/// What the labelling must know of its record.
pub(crate) struct Recorded {
    pub late: LateRecord,
    pub surveyed: Directories,
    pub gaps: Gaps,
    /// If the survey took several attempts and found nothing wrong, only a recheck is left.
    pub found_all_right: bool,
}

/// The entries that a survey could not read or list, by inode number, and what failed. The
/// labelling leaves them out, since nothing could bring their labels back.
pub(crate) type Gaps = BTreeMap<u64, (Operation, Errno)>;

pub(crate) struct LateRecord {
    /// The record that this one adds to.
    record: PathBuf,
    /// When that record's survey began.
    began: Moment,
    /// Whether the labelling follows the survey at once and at full speed, and has met no change
    /// yet. Only then is it unlikely that someone has relabelled a single file in between.
    is_quiet: AtomicBool,
    /// `None` until there is something to write.
    file: Mutex<Option<RecordFile>>,
    written: AtomicU64,
    /// How many of the written entries are on disk.
    synced: Mutex<u64>,
}

impl LateRecord {
    pub fn new(record: PathBuf, began: Moment, is_quiet: bool) -> Self {
        let (file, written, synced) = Default::default();
        Self { record, began, is_quiet: is_quiet.into(), file, written, synced }
    }

    /// Whether the entry may have changed since the survey began.
    pub fn has_changed(&self, address: Address<'_>) -> bool {
        let has_changed = !self.is_earlier(address, |times| times.changed);
        if has_changed {
            self.is_quiet.store(false, Relaxed);
        }
        has_changed
    }

    /// Whether the directory's files can be taken for unchanged, without asking for each.
    pub fn is_as_surveyed(&self, directory: BorrowedFd<'_>) -> bool {
        self.is_quiet.load(Relaxed)
            && self.is_earlier(Address::Open(directory), |times| times.modified)
    }

    fn is_earlier(&self, address: Address<'_>, which: fn(Times) -> Moment) -> bool {
        match sys::times(address).map(which) {
            Ok(time) => time + resolution(time) < self.began,
            // With no times to go by, every entry would wait for the disk.
            Err(errno) => matches!(errno, Errno::ENOSYS | Errno::ENODATA),
        }
    }

    /// Writes down the entry's label, and returns once that would survive a power cut. The outer
    /// error is the entry's, and the inner one the record's.
    pub fn add(&self, address: Address<'_>, place: Place<'_>) -> nix::Result<io::Result<()>> {
        let mut segment = Segment::default();
        segment.labels.push(xattr::read_raw(address, &mut Vec::new())?.map(Vec::from));
        segment.entry_list.add(place, Tag::new(sys::identity(address)?, 0).0);
        Ok(self.store(&segment))
    }

    fn store(&self, segment: &Segment) -> io::Result<()> {
        let mut open = locked(&self.file);
        let file = match &mut *open {
            Some(file) => file,
            None => open.insert(RecordFile::append_to_late(&self.record)?),
        };
        file.append(segment)?;
        let (file, position) = (Arc::clone(&file.file), self.written.fetch_add(1, Relaxed));
        drop(open);
        // One sync serves all the threads that have written while they waited for it.
        let mut synced = locked(&self.synced);
        if *synced <= position {
            let written = self.written.load(Relaxed);
            file.sync_data()?;
            *synced = written;
        }
        Ok(())
    }
}

/// What a survey has learnt that is no part of the record, and only saves work.
#[derive(Default, BorshSerialize, BorshDeserialize)]
pub(crate) struct Directories {
    /// The directories that it has met, each as a hash of its inode number and its place.
    met: BTreeSet<u64>,
    pub is_all_wrong: bool,
}

impl Directories {
    pub fn none_yet() -> Self {
        Self { met: BTreeSet::new(), is_all_wrong: true }
    }

    pub fn add(&mut self, place: Place<'_>) {
        if self.met.len() < MOST_DIRECTORIES {
            self.met.insert(Self::key(place));
        }
    }

    pub fn contains(&self, place: Place<'_>) -> bool {
        self.met.contains(&Self::key(place))
    }

    fn key(place: Place<'_>) -> u64 {
        let [own, parents] = [place.inode(), place.parents_inode()].map(u64::to_le_bytes);
        stable_hash(&[&own, &parents, place.name().as_bytes()].concat())
    }
}
