//! One walk's work on each entry: read, compare, write.
//!
//! Reading a label before writing it costs a third more where every label is wrong, and saves most
//! of the time where none is. So under a wrong top the walk reads only a sample of the labels, and
//! writes the rest unread. Once a sampled label turns out to be right, it reads them all. No
//! sample is needed if the survey of a recorded run has just found every label wrong.
//!
//! The walk [flags](Place::is_flagged) a directory if earlier walks may have missed its contents,
//! as when it was moved. For the first walk of a recorded run, that earlier walk is the survey.

use std::cell::OnceCell;
use std::mem;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::job::{Entry, Job, Write, has_vanished, is_placeholder};
use super::losses::Losses;
use super::phases::Scope;
use super::record::Recorded;
use crate::fs::mutex::locked;
use crate::fs::sys::Address;
use crate::fs::walk::{Descent, Effort, Inode, Miss, Place, Thread, Visitor};
use crate::fs::xattr::{self, Addresser};
use crate::label::without_nul;
use crate::{Counts, Label, Mismatch, Operation};

/// This many labels are read before any is written unread. Most volumes have fewer entries.
const FIRST_SAMPLES: u32 = 128;
/// After the first samples, each thread reads the label of one file in this many, and that of every
/// directory.
const SAMPLE_EVERY: u32 = 64;

pub(super) struct Labeller {
    pub job: Arc<Job>,
    pub scope: Scope,
    /// The entries that the previous walk has [lost](super::losses), which this one looks for.
    pub sought: Losses,
    /// Whether it continues the walk of an earlier attempt.
    pub is_continued: bool,
    pub samples: AtomicU32,
}

pub(super) struct Local {
    addresser: Addresser,
    comparer: Comparer,
    counts: Counts,
    unread: u32,
    /// Whether the directory of this batch is as the survey saw it, once that has been asked.
    is_as_surveyed: Option<bool>,
}

enum Seen {
    Right,
    Changed,
    Vanished,
    /// It can hold no label, and needs none.
    Placeholder,
    /// Recorded as a mismatch or a failure, or passed over by a run that is halting.
    Left,
}

impl Labeller {
    /// Whether no walk has visited the entry, as far as the run knows.
    fn is_unvisited(&self, place: Place<'_>) -> bool {
        match self.scope {
            Scope::First => true,
            Scope::Recheck => false,
            _ => place.is_flagged() || self.sought.may_include(place.inode()),
        }
    }

    fn lost(&self, counts: &mut Counts, place: Place<'_>) {
        counts.vanished += 1;
        let losses = &mut locked(&self.job.totals).losses;
        losses.has_any = true;
        if self.is_unvisited(place) {
            losses.add(place, || self.job.path(place));
        }
    }

    /// Whether the run keeps a record that may lack the entry's present label.
    fn is_late(&self, as_surveyed: &mut Option<bool>, inode: Inode<'_>, entry: Entry<'_>) -> bool {
        let Some(Recorded { late, .. }) = self.job.recorded.get() else { return false };
        if self.scope != Scope::First || entry.place.is_flagged() {
            return true;
        }
        // Asking once for each batch saves a system call for each file.
        let is_unchanged = matches!(inode, Inode::Named(directory, _)
            if *as_surveyed.get_or_insert_with(|| late.is_as_surveyed(directory.as_fd())));
        !is_unchanged && late.has_changed(entry.address)
    }

    fn must_read(&self, unread: &mut u32, inode: Inode<'_>) -> bool {
        if !self.job.may_write_unread.load(Relaxed) {
            return true;
        }
        if self.job.recorded.get().is_some_and(|recorded| recorded.surveyed.is_all_wrong) {
            return false;
        }
        if matches!(inode, Inode::Open(_)) {
            return true;
        }
        if !self.is_continued && self.samples.load(Relaxed) < FIRST_SAMPLES {
            self.samples.fetch_add(1, Relaxed);
            return true;
        }
        *unread = (*unread + 1) % SAMPLE_EVERY;
        *unread == 0
    }

    fn read_first(&self, comparer: &mut Comparer, entry: Entry<'_>, is_late: bool) -> Seen {
        let (job, Entry { address, place }) = (&*self.job, entry);
        match comparer.read(address, job) {
            Ok(None) => {
                // The interrupted attempt may have labelled a directory just before it stopped. So
                // in a continued walk a right directory does not show that other entries are right.
                let is_telling = !(self.is_continued && matches!(address, Address::Open(_)));
                if is_telling && job.may_write_unread.load(Relaxed) {
                    job.may_write_unread.store(false, Relaxed);
                }
                Seen::Right
            }
            Ok(Some(_)) | Err(_) if !job.writes && is_placeholder(address) => Seen::Placeholder,
            Ok(Some(mismatch)) if !job.writes => {
                job.mismatched(mismatch, place, comparer.label.as_ref());
                Seen::Left
            }
            Err(errno) if has_vanished(errno) => Seen::Vanished,
            Err(errno) if !job.writes => {
                job.failed(Operation::Read, errno, place);
                Seen::Left
            }
            Ok(Some(_)) | Err(_) if is_late && !is_placeholder(address) => {
                match job.recorded.get().map(|recorded| recorded.late.add(address, place)) {
                    None | Some(Ok(Ok(()))) => return self.write(comparer, entry),
                    Some(Err(errno)) if has_vanished(errno) => return Seen::Vanished,
                    Some(Err(errno)) => job.failed(Operation::Read, errno, place),
                    Some(Ok(Err(cause))) => job.not_recorded(&cause, place),
                }
                Seen::Left
            }
            // A label that cannot be read may still be replaced.
            Ok(Some(_)) | Err(_) => self.write(comparer, entry),
        }
    }

    fn write(&self, comparer: &mut Comparer, entry: Entry<'_>) -> Seen {
        let (job, address) = (&*self.job, entry.address);
        let errno = match job.write(Write::Entry(address)) {
            Ok(true) => return Seen::Changed,
            Ok(false) => return Seen::Left,
            Err(errno) if has_vanished(errno) => return Seen::Vanished,
            Err(_) if is_placeholder(address) => return Seen::Placeholder,
            Err(errno) => errno,
        };
        // What cannot be written, such as an immutable file, may not need to be.
        let found = match comparer.read(address, job) {
            Ok(None) => return Seen::Right,
            Ok(Some(_)) => comparer.label.clone(),
            Err(_) => None,
        };
        job.write_failed(errno, entry, found);
        Seen::Left
    }
}

impl Visitor for Labeller {
    type Local = Local;

    fn start(&self, thread: Thread) -> Local {
        let addresser = Addresser::new(thread);
        let (comparer, counts) = Default::default();
        Local { addresser, comparer, counts, unread: 0, is_as_surveyed: None }
    }

    fn wants(&self, local: &mut Local, place: Place<'_>) -> bool {
        let unsurveyed = self.job.recorded.get().and_then(|record| record.gaps.get(&place.inode()));
        if let Some(&(operation, errno)) = unsurveyed {
            self.job.failed(operation, errno, place);
        }
        unsurveyed.is_none() && self.job.wants(&mut local.counts, place)
    }

    fn effort(&self) -> Effort {
        if self.scope == Scope::Lost { Effort::Search } else { Effort::Full }
    }

    fn visit(&self, local: &mut Local, inode: Inode<'_>, place: Place<'_>) -> Descent {
        let Local { addresser, comparer, counts, unread, is_as_surveyed } = local;
        let entry = Entry { address: addresser.address(inode), place };
        if self.scope == Scope::Lost {
            if !self.is_unvisited(place) {
                return Descent::Enter;
            }
            // The entry has been admitted, so it is finished even if the run must stop.
            self.job.control.admit(Effort::Full);
        }
        let is_late = self.is_late(is_as_surveyed, inode, entry);
        let seen = if is_late || self.must_read(unread, inode) {
            self.read_first(comparer, entry, is_late)
        } else {
            self.write(comparer, entry)
        };
        match seen {
            Seen::Right => counts.already_right += 1,
            Seen::Changed => counts.changed += 1,
            Seen::Vanished => self.lost(counts, place),
            Seen::Placeholder => counts.excluded += 1,
            Seen::Left => {}
        }
        let may_have_moved = self.scope != Scope::First && self.is_unvisited(place);
        let is_unsurveyed = is_late
            && self.scope == Scope::First
            && self.job.recorded.get().is_some_and(|recorded| !recorded.surveyed.contains(place));
        if may_have_moved || is_unsurveyed {
            Descent::Flag
        } else if self.scope == Scope::NewEntries
            && matches!(seen, Seen::Right)
            && place.depth() == 1
        {
            Descent::Skip
        } else {
            Descent::Enter
        }
    }

    fn missed(&self, local: &mut Local, miss: Miss, place: Place<'_>) {
        if self.job.missed(miss, place) {
            self.lost(&mut local.counts, place);
        }
    }

    fn flush(&self, local: &mut Local) {
        local.is_as_surveyed = None;
        let mut counts = mem::take(&mut local.counts);
        if self.scope != Scope::First {
            counts = Counts { changed: counts.changed, ..Counts::default() };
        }
        locked(&self.job.totals).counts += counts;
    }
}

/// Compares stored values with the wanted label. It parses a value only if that differs from the
/// previous one.
#[derive(Default)]
struct Comparer {
    buffer: Vec<u8>,
    value: Vec<u8>,
    label: Option<Label>,
    /// What is wrong with `value`, once that has been judged.
    mismatch: OnceCell<Option<Mismatch>>,
}

impl Comparer {
    fn read(&mut self, address: Address<'_>, job: &Job) -> nix::Result<Option<Mismatch>> {
        let value = xattr::read(address, &mut self.buffer)?;
        if value == without_nul(&job.value) {
            return Ok(None);
        }
        if value != self.value {
            value.clone_into(&mut self.value);
            self.label = Label::from_bytes(value).ok();
            self.mismatch.take();
        }
        Ok(*self.mismatch.get_or_init(|| job.mismatch(self.label.as_ref())))
    }
}
