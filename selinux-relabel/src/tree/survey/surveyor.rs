//! A survey's work on each entry: read its label, and write it down if the run will change it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{io, mem};

use nix::errno::Errno;
use nix::unistd::geteuid;

use crate::fs::mutex::locked;
use crate::fs::sys::{self, Times};
use crate::fs::walk::{Descent, Inode, Miss, Place, Thread, Visitor};
use crate::fs::xattr::{self, Addresser};
use crate::tree::job::{Entry, Job, has_vanished, is_placeholder};
use crate::tree::record::{Directories, Gaps, RecordFile, RecordPaths, Segment, Summary, Tag};
use crate::{Counts, Label, Mismatch, Operation};

/// A segment is written out at about this size. That keeps its number of labels within the 16 bits
/// that a [`Tag`] has for them.
const SEGMENT_BYTES: usize = 256 << 10;
const MOST_GAPS: usize = 1 << 16;

pub(super) struct Notes {
    pub summary: Summary,
    pub paths: RecordPaths,
    /// `None` if nothing may be labelled: the top is among the gaps, or there are too many.
    pub gaps: Option<Gaps>,
    /// In a preview, about how large the record would be.
    pub bytes: u64,
    pub changes_a_directory: bool,
    pub directories: Directories,
    /// `None` until there is something to write.
    file: Option<RecordFile>,
    pub error: Option<io::Error>,
    drafts: Vec<Arc<Mutex<Draft>>>,
}

/// A segment that one thread is filling. Each has its own, so that none waits for another.
#[derive(Default)]
struct Draft {
    segment: Segment,
    bytes: usize,
    listed: u64,
    /// How many of the listed entries have a wrong label.
    wrong: u64,
}

pub(super) struct Surveyor {
    pub job: Arc<Job>,
    /// Whether to find out all that a record would tell without writing one, for a dry run.
    pub is_preview: bool,
    pub notes: Arc<Mutex<Notes>>,
}

pub(super) struct Local {
    addresser: Addresser,
    buffer: Vec<u8>,
    /// The latest value that was read, what it was parsed to, and what is wrong with that.
    latest: (Vec<u8>, Option<Label>, Option<Mismatch>),
    counts: Counts,
    draft: Arc<Mutex<Draft>>,
}

impl Notes {
    pub fn new(summary: Summary, paths: RecordPaths, file: Option<RecordFile>) -> Self {
        let earlier = |_| paths.directories(summary.began);
        Self {
            directories: file.as_ref().map_or_else(Directories::none_yet, earlier),
            summary,
            paths,
            gaps: Some(Gaps::new()),
            bytes: 0,
            changes_a_directory: false,
            file,
            error: None,
            drafts: Vec::new(),
        }
    }

    /// Writes out a draft, and leaves it empty.
    fn write(&mut self, draft: &Mutex<Draft>) {
        let Draft { segment, listed, wrong, .. } = mem::take(&mut *locked(draft));
        self.summary.listed += listed;
        self.summary.entries += wrong;
        if listed > 0 && self.error.is_none() {
            match self.take_file().and_then(|mut file| file.append(&segment).map(|()| file)) {
                Ok(file) => self.file = Some(file),
                Err(error) => self.error = Some(error),
            }
        }
    }

    /// Writes out what the threads have gathered, once their walk has ended.
    pub fn write_drafts(&mut self) {
        for draft in mem::take(&mut self.drafts) {
            self.write(&draft);
        }
    }

    fn take_file(&mut self) -> io::Result<RecordFile> {
        self.file.take().map_or_else(|| self.paths.create(), Ok)
    }

    /// Ends the file. Unless the walk was interrupted, that makes a lasting record, whose path is
    /// returned.
    pub fn close(&mut self) -> io::Result<PathBuf> {
        self.error.take().map_or(Ok(()), Err)?;
        let mut file = self.take_file()?;
        file.close_with(&self.summary)?;
        self.paths.keep_directories(self.summary.began, &self.directories);
        if self.summary.left.is_none() { self.paths.keep(&file) } else { Ok(PathBuf::new()) }
    }
}

impl Draft {
    fn add(&mut self, place: Place<'_>, times: Times, value: Option<&[u8]>) {
        let labels = &mut self.segment.labels;
        // A pod can give each file another label, so only the latest few are compared.
        let mut latest = (0..labels.len()).rev().take(32);
        let position = latest.find(|&at| labels[at].as_deref() == value).unwrap_or_else(|| {
            labels.push(value.map(Vec::from));
            self.bytes += value.map_or(0, <[u8]>::len);
            labels.len() - 1
        });
        let position = position.try_into().expect("a segment has too few entries");
        self.bytes += self.segment.entry_list.add(place, Tag::new(times, position).0);
        self.listed += 1;
    }
}

/// Counts an entry as failed instead, if the real run would not be allowed to label it.
pub(super) fn foresee_failure(job: &Job, times: Times, entry: Entry<'_>, found: Option<&Label>) {
    let is_anothers = || ![0, times.owner].contains(&geteuid().as_raw());
    if times.is_immutable || is_anothers() {
        job.write_failed(Errno::EPERM, entry, found.cloned());
        let counts = &mut locked(&job.totals).counts;
        let was = if job.mismatch(found).is_some() {
            &mut counts.wrong
        } else {
            &mut counts.already_right
        };
        *was = was.saturating_sub(1);
    }
}

impl Surveyor {
    fn look(&self, local: &mut Local, inode: Inode<'_>, place: Place<'_>) -> nix::Result<()> {
        let (job, Local { addresser, buffer, latest, counts, draft }) = (&*self.job, local);
        let address = addresser.address(inode);
        let value = xattr::read_raw(address, buffer);
        if let Ok(value) = value
            && value.unwrap_or_default() != latest.0
        {
            let value = value.unwrap_or_default();
            let label = Label::from_bytes(value).ok();
            let mismatch = job.mismatch(label.as_ref());
            *latest = (value.into(), label, mismatch);
        }
        let (label, mismatch) = (latest.1.as_ref(), latest.2);
        if (value.is_err() || mismatch.is_some()) && is_placeholder(address) {
            counts.excluded += 1;
            return Ok(());
        }
        let value = value?;
        let Some(mismatch) = mismatch else {
            // The type and level are right, but the stored bytes differ, as with another SELinux
            // user. A run that writes without reading would replace them, so they are recorded.
            if !self.is_preview && value != Some(&job.value) {
                self.note(draft, place, sys::identity(address)?, value, false);
            }
            counts.already_right += 1;
            return Ok(());
        };
        let times = sys::identity(address)?;
        if !place.is_directory() && times.names > 1 {
            locked(&self.notes).summary.links.meet(times, label, || job.path(place));
        }
        if self.is_preview {
            let mut notes = locked(&self.notes);
            notes.summary.entries += 1;
            notes.bytes += (size_of::<Tag>() + place.name().len() + 1) as u64;
            notes.changes_a_directory |= place.is_directory();
            drop(notes);
            job.mismatched(mismatch, place, label);
            foresee_failure(job, times, Entry { address, place }, label);
            return Ok(());
        }
        self.note(draft, place, times, value, true);
        counts.wrong += 1;
        Ok(())
    }

    fn note(
        &self,
        draft: &Mutex<Draft>,
        place: Place<'_>,
        times: Times,
        value: Option<&[u8]>,
        is_wrong: bool,
    ) {
        let mut open = locked(draft);
        open.add(place, times, value);
        open.wrong += u64::from(is_wrong);
        if open.bytes >= SEGMENT_BYTES {
            // The notes are always locked first.
            drop(open);
            let mut notes = locked(&self.notes);
            notes.write(draft);
            if notes.error.is_some() {
                self.job.control.halt();
            }
        }
    }

    /// Notes that the record lacks an entry and all beneath it, unless that has merely vanished.
    fn failed(&self, counts: &mut Counts, operation: Operation, errno: Errno, place: Place<'_>) {
        if has_vanished(errno) {
            counts.vanished += 1;
            return;
        }
        self.job.failed(operation, errno, place);
        let gaps = &mut locked(&self.notes).gaps;
        if place.depth() == 0 || gaps.as_ref().is_some_and(|gaps| gaps.len() >= MOST_GAPS) {
            *gaps = None;
        }
        if let Some(gaps) = gaps {
            gaps.insert(place.inode(), (operation, errno));
        }
    }
}

impl Visitor for Surveyor {
    type Local = Local;

    fn start(&self, thread: Thread) -> Local {
        let (addresser, counts) = (Addresser::new(thread), Counts::default());
        let latest = (Vec::new(), None, self.job.mismatch(None));
        let draft = Arc::default();
        locked(&self.notes).drafts.push(Arc::clone(&draft));
        Local { addresser, buffer: Vec::new(), latest, counts, draft }
    }

    fn wants(&self, local: &mut Local, place: Place<'_>) -> bool {
        self.job.wants(&mut local.counts, place)
    }

    fn visit(&self, local: &mut Local, inode: Inode<'_>, place: Place<'_>) -> Descent {
        if place.is_directory() && !self.is_preview {
            locked(&self.notes).directories.add(place);
        }
        if let Err(errno) = self.look(local, inode, place) {
            self.failed(&mut local.counts, Operation::Read, errno, place);
        }
        Descent::Enter
    }

    fn missed(&self, local: &mut Local, miss: Miss, place: Place<'_>) {
        match miss {
            Miss::Mount => _ = self.job.missed(miss, place),
            Miss::Open(errno) => self.failed(&mut local.counts, Operation::Open, errno, place),
            Miss::List(errno) => self.failed(&mut local.counts, Operation::List, errno, place),
        }
    }

    fn flush(&self, local: &mut Local) {
        if local.counts.already_right > 0 {
            locked(&self.notes).directories.is_all_wrong = false;
        }
        locked(&self.job.totals).counts += mem::take(&mut local.counts);
    }
}
