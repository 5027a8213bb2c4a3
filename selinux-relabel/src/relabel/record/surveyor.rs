//! A survey's work on each entry: read its label, and write it down if the run will change it.

use std::sync::{Arc, Mutex};
use std::{io, mem};

use nix::errno::Errno;

use super::Tag;
use super::file::{RecordFile, Segment, Shelf, Summary};
use crate::relabel::job::Job;
use crate::relabel::visitor::is_placeholder;
use crate::sys::{self, Address};
use crate::walk::{Descent, Effort, Inode, Obstacle, Place, Thread, Visitor, lock};
use crate::xattr::{self, Addresser};
use crate::{Counts, Label, Operation};

/// A segment is written out at about this size. That keeps its number of labels within the 16 bits
/// that a [`Tag`] has for them.
const SEGMENT_BYTES: usize = 256 << 10;
/// The type that SELinux shows for a file without a label: its present name and its old one.
const UNLABELLED: [&str; 2] = ["unlabeled_t", "file_t"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aim {
    /// To stop at the first file of the host's, which makes a record necessary.
    Search,
    Record,
    /// To find out all that a record would tell, without writing one, for a dry run.
    Preview,
}

/// What a survey has gathered.
pub(super) struct Notes {
    pub summary: Summary,
    pub shelf: Shelf,
    /// `None` until there is something to write.
    file: Option<RecordFile>,
    pub error: Option<io::Error>,
    segment: Segment,
    segment_bytes: usize,
}

pub(super) struct Surveyor {
    pub job: Arc<Job>,
    pub aim: Aim,
    pub notes: Arc<Mutex<Notes>>,
}

pub(super) struct Local {
    addresser: Addresser,
    buffer: Vec<u8>,
    /// The latest value that was read, and what it was parsed to.
    latest: (Vec<u8>, Option<Label>),
    counts: Counts,
}

/// Whether a stored value is one of the host's labels: neither a container's nor missing. `label`
/// is the parsed `value`.
pub(in crate::relabel) fn is_hosts(value: &[u8], label: Option<&Label>) -> bool {
    let is_common =
        |label: &Label| label.is_container_file() || UNLABELLED.contains(&label.type_name());
    !value.is_empty() && !label.is_some_and(is_common)
}

impl Notes {
    pub fn new(summary: Summary, shelf: Shelf, file: Option<RecordFile>) -> Self {
        Self { summary, shelf, file, error: None, segment: Segment::default(), segment_bytes: 0 }
    }

    fn add(&mut self, place: Place<'_>, times: sys::Times, value: Option<&[u8]>) {
        let labels = &mut self.segment.labels;
        // A pod can give each file another label, so only the latest few are compared.
        let mut latest = (0..labels.len()).rev().take(32);
        let position = latest.find(|&at| labels[at].as_deref() == value).unwrap_or_else(|| {
            labels.push(value.map(Vec::from));
            self.segment_bytes += value.map_or(0, <[u8]>::len);
            labels.len() - 1
        });
        let position = position.try_into().expect("a segment has too few entries");
        self.segment_bytes += self.segment.roster.add(place, Tag::new(times, position).0);
        self.summary.listed += 1;
        if self.segment_bytes >= SEGMENT_BYTES && self.error.is_none() {
            match self.write_segment() {
                Ok(file) => self.file = Some(file),
                Err(error) => self.error = Some(error),
            }
        }
    }

    /// Writes out the current segment. It takes the file out of `self`, or creates it, and returns
    /// it.
    fn write_segment(&mut self) -> io::Result<RecordFile> {
        let segment = mem::take(&mut self.segment);
        let has_entries = mem::take(&mut self.segment_bytes) > 0;
        let mut file = self.file.take().map_or_else(|| self.shelf.create(), Ok)?;
        if has_entries {
            file.append(&segment)?;
        }
        Ok(file)
    }

    /// Writes what is left. Unless the walk was interrupted, that makes a lasting record.
    pub fn close(&mut self) -> io::Result<()> {
        self.error.take().map_or(Ok(()), Err)?;
        let mut file = self.write_segment()?;
        file.close_with(&self.summary)?;
        if self.summary.left.is_none() { self.shelf.keep(&file) } else { Ok(()) }
    }
}

impl Surveyor {
    fn look(&self, local: &mut Local, inode: Inode<'_>, place: Place<'_>) -> nix::Result<()> {
        let (job, Local { addresser, buffer, latest, counts }) = (&*self.job, local);
        let address = addresser.address(inode);
        let value = xattr::read_raw(address, buffer);
        if let Ok(value) = value
            && value.unwrap_or_default() != latest.0
        {
            let value = value.unwrap_or_default();
            *latest = (value.into(), Label::from_bytes(value).ok());
        }
        let (label, mismatch) = (latest.1.as_ref(), job.mismatch(latest.1.as_ref()));
        if (value.is_err() || mismatch.is_some()) && is_placeholder(address) {
            counts.excluded += 1;
            return Ok(());
        }
        let value = value?;
        let Some(mismatch) = mismatch else {
            // The type and level are right, but the stored bytes differ, as with another SELinux
            // user. A run that writes without reading would replace them, so they are recorded.
            if self.aim == Aim::Record && value != Some(&job.value) {
                let times = sys::identity(address)?;
                lock(&self.notes).add(place, times, value);
            }
            counts.already_right += 1;
            return Ok(());
        };
        let is_hosts = is_hosts(value.unwrap_or_default(), label);
        if self.aim != Aim::Search {
            self.write_down(address, place, value)?;
        }
        if is_hosts {
            lock(&self.notes).summary.is_needed = true;
        }
        if is_hosts && self.aim == Aim::Search {
            job.control.halt();
        }
        if self.aim == Aim::Preview {
            job.mismatched(mismatch, place, label);
        } else {
            counts.wrong += 1;
        }
        Ok(())
    }

    fn write_down(
        &self,
        address: Address<'_>,
        place: Place<'_>,
        value: Option<&[u8]>,
    ) -> nix::Result<()> {
        let times = sys::identity(address)?;
        let mut notes = lock(&self.notes);
        notes.summary.entries += 1;
        if !place.is_directory() {
            notes.summary.links.meet(times, || self.job.path(place));
        }
        if self.aim == Aim::Record {
            notes.add(place, times, value);
        }
        if notes.error.is_some() {
            self.job.control.halt();
        }
        Ok(())
    }
}

impl Visitor for Surveyor {
    type Local = Local;

    fn start(&self, thread: Thread) -> Local {
        let (addresser, counts) = (Addresser::new(thread), Counts::default());
        Local { addresser, buffer: Vec::new(), latest: (Vec::new(), None), counts }
    }

    fn wants(&self, local: &mut Local, place: Place<'_>) -> bool {
        self.job.wants(&mut local.counts, place)
    }

    fn effort(&self) -> Effort {
        Effort::Full
    }

    fn visit(&self, local: &mut Local, inode: Inode<'_>, place: Place<'_>) -> Descent {
        match self.look(local, inode, place) {
            Ok(()) => {}
            Err(Errno::ENOENT) => local.counts.vanished += 1,
            Err(errno) => self.job.failed(Operation::Read, errno, place),
        }
        Descent::Enter
    }

    fn missed(&self, local: &mut Local, obstacle: Obstacle, place: Place<'_>) {
        local.counts.vanished += u64::from(self.job.missed(obstacle, place));
    }

    fn flush(&self, local: &mut Local) {
        let counts = mem::take(&mut local.counts);
        lock(&self.job.ledger).counts += counts;
        if self.aim == Aim::Search {
            let left = &mut lock(&self.notes).summary.left_to_search;
            *left = left.saturating_sub(counts.total());
            if *left == 0 {
                self.job.control.halt();
            }
        }
    }
}
