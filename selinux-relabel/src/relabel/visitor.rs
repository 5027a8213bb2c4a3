//! One walk's work on each entry: read, compare, write.
//!
//! Reading first costs a third more where every label is wrong, and saves most of the time where
//! none is. So a pass over a wrong top reads samples only, until one of them is right.

use std::cell::OnceCell;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nix::errno::Errno;

use super::job::{Job, Unwritten, Write};
use crate::label::without_nul;
use crate::sys::Address;
use crate::walk::{Inode, Obstacle, Place, Thread, Visitor, lock};
use crate::xattr::{self, Addresser};
use crate::{Counts, Label, Mismatch, Operation};

/// So many entries are read before any is written unread. Most volumes have fewer.
const FIRST_SAMPLES: u32 = 128;
/// After that each thread reads one entry in so many, and every directory.
const SAMPLE_EVERY: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// The first pass, which counts every entry.
    First,
    /// Everything once more. Only news is counted.
    Again,
    /// The top's own entries once more, and beneath them only directories that were wrong.
    NewEntries,
}

pub(super) struct Pass {
    job: Arc<Job>,
    scope: Scope,
    samples: AtomicU32,
}

pub(super) struct Local {
    addresser: Addresser,
    judge: Judge,
    counts: Counts,
    unread: u32,
}

enum Seen {
    Right,
    Changed,
    Vanished,
    /// Recorded as a mismatch or a failure, or passed over by a run that is halting.
    Left,
}

impl Pass {
    pub fn new(job: &Arc<Job>, scope: Scope) -> Self {
        Self { job: Arc::clone(job), scope, samples: AtomicU32::new(0) }
    }

    fn must_read(&self, unread: &mut u32, inode: Inode<'_>) -> bool {
        if !self.job.may_write_unread.load(Relaxed) || matches!(inode, Inode::Open(_)) {
            return true;
        }
        if self.samples.load(Relaxed) < FIRST_SAMPLES {
            self.samples.fetch_add(1, Relaxed);
            return true;
        }
        *unread = (*unread + 1) % SAMPLE_EVERY;
        *unread == 0
    }

    fn read_first(&self, judge: &mut Judge, address: Address<'_>, place: Place<'_>) -> Seen {
        let job = &*self.job;
        match judge.read(address, job) {
            Ok(None) => {
                if job.may_write_unread.load(Relaxed) {
                    job.may_write_unread.store(false, Relaxed);
                }
                Seen::Right
            }
            Ok(Some(mismatch)) if !job.writes => {
                job.mismatched(mismatch, place, judge.label.as_ref());
                Seen::Left
            }
            Err(errno) if has_vanished(errno) => Seen::Vanished,
            Err(errno) if !job.writes => {
                job.failed(Operation::Read, errno, place);
                Seen::Left
            }
            // A label that cannot be read may still be replaced.
            Ok(Some(_)) | Err(_) => self.write(judge, address, place),
        }
    }

    fn write(&self, judge: &mut Judge, address: Address<'_>, place: Place<'_>) -> Seen {
        let job = &*self.job;
        let errno = match job.write(Write::Entry(address)) {
            Ok(()) => return Seen::Changed,
            Err(Unwritten::Withheld) => return Seen::Left,
            Err(Unwritten::Failed(errno)) if has_vanished(errno) => return Seen::Vanished,
            Err(Unwritten::Failed(errno)) => errno,
        };
        // What cannot be written, such as an immutable file, may not need to be.
        let found = match judge.read(address, job) {
            Ok(None) => return Seen::Right,
            Ok(Some(_)) => judge.label.clone(),
            Err(_) => None,
        };
        job.write_failed(errno, address, place, found);
        Seen::Left
    }
}

impl Visitor for Pass {
    type Local = Local;

    fn start(&self, thread: Thread) -> Local {
        let addresser = Addresser::new(thread);
        Local { addresser, judge: Judge::default(), counts: Counts::default(), unread: 0 }
    }

    fn wants(&self, local: &mut Local, place: Place<'_>) -> bool {
        let is_excluded = self.job.excludes.matches(place);
        local.counts.excluded += u64::from(is_excluded);
        !is_excluded
    }

    fn visit(&self, local: &mut Local, inode: Inode<'_>, place: Place<'_>) -> bool {
        let Local { addresser, judge, counts, unread } = local;
        let address = addresser.address(inode);
        let seen = if self.must_read(unread, inode) {
            self.read_first(judge, address, place)
        } else {
            self.write(judge, address, place)
        };
        match seen {
            Seen::Right => counts.already_right += 1,
            Seen::Changed => counts.changed += 1,
            Seen::Vanished => counts.vanished += 1,
            Seen::Left => {}
        }
        !(self.scope == Scope::NewEntries && matches!(seen, Seen::Right) && place.depth() == 1)
    }

    fn missed(&self, local: &mut Local, obstacle: Obstacle, place: Place<'_>) {
        match obstacle {
            Obstacle::Mount if self.scope != Scope::First => {}
            Obstacle::Mount => lock(&self.job.ledger).nested_mounts.push(self.job.path(place)),
            Obstacle::Open(errno) | Obstacle::List(errno) if has_vanished(errno) => {
                local.counts.vanished += 1;
            }
            Obstacle::Open(errno) => self.job.failed(Operation::Open, errno, place),
            Obstacle::List(errno) => self.job.failed(Operation::List, errno, place),
        }
    }

    fn flush(&self, local: &mut Local) {
        let mut counts = mem::take(&mut local.counts);
        if counts.vanished > 0 {
            self.job.has_lost_an_entry.store(true, Relaxed);
        }
        if self.scope != Scope::First {
            counts = Counts { changed: counts.changed, ..Counts::default() };
        }
        lock(&self.job.ledger).counts += counts;
    }
}

/// `ESTALE` is no such sign: NFS also gives it when a whole export has gone away.
fn has_vanished(errno: Errno) -> bool {
    errno == Errno::ENOENT
}

/// Compares stored values with the wanted label. It parses each only when it differs from the last.
#[derive(Default)]
struct Judge {
    buffer: Vec<u8>,
    value: Vec<u8>,
    label: Option<Label>,
    /// What is wrong with `value`, once that has been judged.
    mismatch: OnceCell<Option<Mismatch>>,
}

impl Judge {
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
