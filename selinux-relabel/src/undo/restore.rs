//! Puts back the labels of a record.
//!
//! An entry gets its old label only if it is still the same inode, and still has the label that
//! the run gave it. As in any run, the top is marked before the first write, and is written last.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::{io, mem};

use borsh::{BorshDeserialize, BorshSerialize};
use nix::errno::Errno;

use super::Record;
use crate::error::Context;
use crate::fs::clock::Moment;
use crate::fs::lock::Wait;
use crate::fs::mutex::locked;
use crate::fs::sys;
use crate::fs::walk::{Descent, Inode, Miss, Place, Stopped, Thread, Visitor, WorkLeft};
use crate::fs::xattr::{self, Addresser};
use crate::label::without_nul;
use crate::tree::checkpoint::Checkpoint;
use crate::tree::exclude::Excludes;
use crate::tree::job::{Entry, Job, Write};
use crate::tree::record::{RecordFile, Tag, Value};
use crate::tree::run::Run;
use crate::tree::supervisor::Walks;
use crate::tree::top::OpenTop;
use crate::{
    Counts, Error, ErrorKind, Label, MountTable, Operation, Outcome, Relabel, Result, Stage, Top,
};

const CHECKPOINT_HEADER: &[u8] = b"selinux-relabel undo 1\n";

/// Beyond this many, an entry that is recorded twice is only counted twice.
const MOST_SUPERSEDED: usize = 1 << 17;

/// Where an interrupted undo had got to.
#[derive(BorshSerialize, BorshDeserialize)]
struct UndoCheckpoint {
    /// When the record was begun, which identifies it.
    record: Moment,
    /// The top's label when the undo stopped. If it differs now, someone has relabelled the tree
    /// since, and the checkpoint is void.
    top_label: Option<String>,
    segment: usize,
    left: WorkLeft,
    /// How many entries were restored or had their old label, and how many were left alone because
    /// someone has relabelled them.
    counts: [u64; 2],
}

struct Restorer {
    job: Arc<Job>,
    labels: Vec<Value>,
    /// What the top gets before the first entry is restored.
    mark: Option<Label>,
    /// Whether these are the record's late entries.
    is_late: bool,
    /// The inodes that late entries have restored, and whose surveyed label is thus out of date.
    superseded: Arc<Mutex<HashSet<u64>>>,
}

pub(super) fn undo(run: &mut Run<'_>, record: &Record) -> Result<Outcome> {
    let (options, mounts) = (run.options, run.options.fresh_mounts()?);
    if options.is_dry_run {
        return Err(Error::invalid("an undo has no dry run".into()));
    }
    let (file, _) = RecordFile::open(&record.path).context("read", &record.path)?;
    let late = RecordFile::open_late(&record.path).context("read", &record.path)?;
    let top = find_top(record, &mounts)?;
    let control = options.control(options.max_rate);
    let Wait { lock, .. } = run.wait_for_the_lock(&top, &control)?;
    let report = &mut run.report;
    report.top.clone_from(&top.shown);
    report.interruption.can_continue = true;
    if control.must_stop() {
        return Ok(Outcome::stopped_by(&control));
    }
    let saved = lock.is_some().then_some(Checkpoint::file(options, &top)?);
    let found = top.label().context("read the label of", &top.shown)?;
    let is_fit = |earlier: &UndoCheckpoint| {
        earlier.record == record.summary.began
            && earlier.top_label == found.as_ref().map(Label::to_string)
            && earlier.left.is_well_formed()
    };
    let earlier = saved.as_ref().and_then(|saved| saved.get(CHECKPOINT_HEADER)).filter(is_fit);
    if earlier.is_none() {
        file.segments(0).try_for_each(|segment| segment.map(drop)).context("read", &record.path)?;
    }
    if let Some(saved) = &saved {
        saved.clear();
    }
    let job = Job::new(options, top, found, Excludes::default(), true, control, lock);
    // A top that the run left alone, or that someone has relabelled since, stays as it is.
    let old = record.old_label();
    let mark = old.as_ref().filter(|old| old.is_for_containers()).unwrap_or(&job.wanted).mark();
    // The run's own mark, or that of an undo that was interrupted.
    let is_marked = job.found.as_ref().is_some_and(|found| {
        let is_at_its_level = |label: &Label| label.level().high() == found.level().high();
        found.is_parked()
            || job.has_marked() && old.iter().chain([&job.wanted]).any(is_at_its_level)
    });
    let is_top_ours = job.found != old && (is_marked || job.found.as_ref() == Some(&job.wanted));
    let keeps_its_level = old.as_ref().is_some_and(|old| old.is_finished_for(&job.wanted));
    let mark = if is_top_ours && !keeps_its_level { mark } else { None };

    let checkpoint =
        restore_entries(options, &job, (&file, late.as_ref()), record, mark.as_ref(), earlier)?;
    let is_covered = !locked(&job.totals).nested_mounts.is_empty();
    let has_failed = is_covered || job.counts().failed > 0;
    match &checkpoint {
        Some(checkpoint) => {
            report.interruption.can_continue = !has_failed
                && saved.is_some_and(|saved| saved.put(CHECKPOINT_HEADER, checkpoint).is_ok());
        }
        // The top does not get a container's label back while entries beneath it have failed, since
        // that container would take the tree for finished.
        None if is_top_ours && has_failed && old.as_ref().is_some_and(Label::is_container_file) => {
        }
        None if is_top_ours => {
            let is_written = job.write_to_top(record.summary.top_value.as_deref());
            locked(&job.totals).counts.changed += u64::from(is_written);
        }
        None if job.found == old => locked(&job.totals).counts.already_right += 1,
        None => locked(&job.totals).counts.wrong += 1,
    }
    Ok(match job.conclude(checkpoint.is_some().then_some(report.interruption), report) {
        _ if is_covered && checkpoint.is_none() => Outcome::Failed,
        Outcome::Wrong if report.counts.changed > 0 => Outcome::Labelled,
        Outcome::Wrong => Outcome::AlreadyRight,
        outcome => outcome,
    })
}

/// Restores the entries beneath the top. Returns a checkpoint if it was stopped before the end.
fn restore_entries(
    options: &Relabel,
    job: &Arc<Job>,
    (file, late): (&RecordFile, Option<&RecordFile>),
    record: &Record,
    mark: Option<&Label>,
    mut earlier: Option<UndoCheckpoint>,
) -> Result<Option<UndoCheckpoint>> {
    if let Some(UndoCheckpoint { counts: [already_right, wrong], .. }) = earlier {
        locked(&job.totals).counts = Counts { already_right, wrong, ..Counts::default() };
    }
    let (mut walks, first) =
        (Walks::new(options, job)?, earlier.as_ref().map_or(0, |found| found.segment));
    // Late entries go first: if one was surveyed too, its later label is the one that was replaced.
    let late_entries = late.map_or(0, |late| late.places().count());
    let segments = late.into_iter().flat_map(|late| late.segments(first));
    let segments = segments.chain(file.segments(first.saturating_sub(late_entries)));
    let superseded = Arc::default();
    for (segment, read) in (first..).zip(segments) {
        let (whole, labels) = read.context("read", &record.path)?;
        let work = earlier.take().map_or(whole, |found| found.left);
        let restorer = Restorer {
            job: Arc::clone(job),
            labels,
            mark: mark.cloned(),
            is_late: segment < late_entries,
            superseded: Arc::clone(&superseded),
        };
        if let Err(Stopped { left, .. }) = walks.walk(Stage::Walking, work, restorer, |_| ()) {
            let totals = locked(&job.totals);
            let Counts { changed, already_right, wrong, .. } = totals.counts;
            return Ok(Some(UndoCheckpoint {
                record: record.summary.began,
                top_label: totals.top.as_ref().map(Label::to_string),
                segment,
                left,
                counts: [changed + already_right, wrong],
            }));
        }
    }
    // The walk cannot count the entries of a directory that is gone, so every recorded entry that
    // it has not counted has vanished.
    let twice = late.map(|late| listed_in_both(file, late)).transpose();
    let twice = twice.context("read", &record.path)?.unwrap_or(0);
    let counts = &mut locked(&job.totals).counts;
    counts.vanished =
        (record.summary.listed + late_entries as u64).saturating_sub(counts.total() + twice);
    Ok(None)
}

/// How many of the surveyed entries are among the late ones too.
fn listed_in_both(surveyed: &RecordFile, late: &RecordFile) -> io::Result<u64> {
    let (mut inodes, mut count) = (HashSet::new(), 0);
    for segment in late.segments(0).take(MOST_SUPERSEDED) {
        inodes.extend(segment?.0.inodes().map(|tag| Tag(tag).inode()));
    }
    for segment in surveyed.segments(0) {
        count += segment?.0.inodes().filter(|&tag| inodes.contains(&Tag(tag).inode())).count();
    }
    Ok(count as u64)
}

/// Opens the top by the first of its recorded paths that still leads to the same inode.
fn find_top(record: &Record, mounts: &Arc<MountTable>) -> Result<OpenTop> {
    let recorded = record.summary.subject.top;
    let is_it = |top: &OpenTop| top.identity().is_ok_and(|it| (it.inode, it.born) == recorded);
    let tops = record.names().map(|name| Top::without_symlinks(name).open(Arc::clone(mounts)));
    tops.flatten().find(is_it).ok_or_else(|| {
        let path = record.top();
        let message = format!(
            "{path:?} is gone, or is not what was labelled; put that back or mount it there again"
        );
        Error::about(path, ErrorKind::NotMounted, message)
    })
}

impl Restorer {
    fn restore(&self, local: &mut Local, inode: Inode<'_>, place: Place<'_>) -> nix::Result<()> {
        let (job, tag) = (&*self.job, Tag(place.inode()));
        let Local { addresser, buffer, counts } = local;
        let old = self.labels.get(usize::from(tag.label())).ok_or(Errno::EBADMSG)?.as_deref();
        let address = addresser.address(inode);
        if !tag.is_of(sys::identity(address)?) {
            return Err(Errno::ENOENT);
        }
        if self.is_late {
            let superseded = &mut locked(&self.superseded);
            if superseded.len() < MOST_SUPERSEDED {
                superseded.insert(tag.inode());
            }
        }
        let value = xattr::read_raw(address, buffer)?;
        if value == old {
            counts.already_right += 1;
        } else if value.map(without_nul) != Some(without_nul(&job.value)) {
            counts.wrong += 1;
        } else if job.mark_with(|| self.mark.clone()) {
            match job.write(Write::Old(old, address)) {
                Ok(is_written) => counts.changed += u64::from(is_written),
                Err(Errno::ENOENT) => return Err(Errno::ENOENT),
                Err(errno) => job.write_failed(errno, Entry { address, place }, None),
            }
        }
        Ok(())
    }
}

struct Local {
    addresser: Addresser,
    buffer: Vec<u8>,
    counts: Counts,
}

impl Visitor for Restorer {
    type Local = Local;

    fn start(&self, thread: Thread) -> Local {
        Local { addresser: Addresser::new(thread), buffer: Vec::new(), counts: Counts::default() }
    }

    fn wants(&self, _: &mut Local, place: Place<'_>) -> bool {
        self.is_late || !locked(&self.superseded).contains(&Tag(place.inode()).inode())
    }

    fn visit(&self, local: &mut Local, inode: Inode<'_>, place: Place<'_>) -> Descent {
        match self.restore(local, inode, place) {
            Ok(()) | Err(Errno::ENOENT) => {}
            Err(errno) => self.job.failed(Operation::Read, errno, place),
        }
        Descent::Skip
    }

    fn missed(&self, _: &mut Local, miss: Miss, place: Place<'_>) {
        self.job.missed(miss, place);
    }

    fn flush(&self, local: &mut Local) {
        locked(&self.job.totals).counts += mem::take(&mut local.counts);
    }
}
