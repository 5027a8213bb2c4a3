//! Counts repeated denials and messages in bounded memory.

use std::collections::BTreeMap;
use std::io::Read;

use jiff::{Timestamp, ZonedDateTime};
use memchr::memmem::Finder;
use selinux_relabel::Level;

use super::denial::Origin;
use super::message::{self, WORDS};
use super::passage::{Passage, Passages};
use super::scan::{RawDenial, Scanned, scan};
use super::{Denial, Message, Unreadable, time};
use crate::explain::types;

/// The most distinct denials that are kept in full. As many again are kept without their program,
/// name, path and inode. This is also the most distinct messages that are kept.
const MOST_KEPT: usize = 1000;
/// The marks of an SELinux error record, which is a refusal but not a denial: its name in the audit
/// log, and its number in the kernel's log.
const ERRORS: [&str; 2] = ["SELINUX_ERR", "type=1401 "];
/// A text with one of these tells of a denial, even if none can be read from it.
const TRACES: [&str; 5] =
    ["avc:  denied", "avc: denied", "Target Context ", "(allow ", "SELinux prevented "];
/// An error record's timestamp ends within this many bytes of where its mark in [`ERRORS`] starts.
const STAMP: usize = 56;

/// What to leave out while reading, so that it cannot crowd out the rest.
#[derive(Debug, Default)]
pub struct Filter {
    pub since: Option<Timestamp>,
    /// The levels of one pod. A denial is kept if its process or its file has one of them.
    pub levels: Option<Vec<Level>>,
}

#[derive(Debug, Default)]
pub struct Tally {
    /// Containers' denials are kept apart, so that a noisy host cannot crowd them out.
    of_containers: BTreeMap<Denial, Count>,
    of_others: BTreeMap<Denial, Count>,
    pub(in crate::explain) messages: BTreeMap<Message, Occurrences>,
    /// Denials that lack a context or a class.
    pub unreadable: u64,
    /// Denials and messages that there was no room for.
    pub dropped: u64,
    pub selinux_errors: u64,
    /// Records and messages that were left out for being older than [`Filter::since`].
    pub too_old: u64,
    /// Records and messages that [`Filter::since`] could not judge, because they have no time. They
    /// are kept.
    pub undated: u64,
    /// Denials that were left out by [`Filter::levels`].
    pub of_other_pods: u64,
    pub names_openshift: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Occurrences {
    pub count: u64,
    /// The earliest time, among the occurrences that have one.
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
}

/// The occurrences by their [`Origin`].
type Count = [Occurrences; 3];

struct TallyReader<'a> {
    tally: Tally,
    filter: &'a Filter,
    now: ZonedDateTime,
}

impl Tally {
    pub fn read(input: impl Read, filter: &Filter) -> Result<Self, Unreadable> {
        let mut reading = TallyReader { tally: Self::default(), filter, now: ZonedDateTime::now() };
        let (mut passages, error_finders) = (Passages::new(&WORDS), ERRORS.map(Finder::new));
        let (mut has_a_trace, trace_finders) = (false, TRACES.map(Finder::new));
        let openshift = Finder::new("openshift");
        scan(input, |found| match found {
            Scanned::RawDenial(record) => reading.add_record(&record),
            Scanned::Line(line) => {
                has_a_trace = has_a_trace || trace_finders.iter().any(|f| f.find(line).is_some());
                reading.tally.names_openshift |= openshift.find(line).is_some();
                if let Some(passage) = passages.add(line) {
                    reading.add_passage(&passage);
                }
                if let Some(at) = error_finders.iter().find_map(|finder| finder.find(line)) {
                    let stamp = &line[..line.len().min(at + STAMP)];
                    let is_recent = reading.is_recent(time::of_record(stamp, &reading.now));
                    reading.tally.selinux_errors += u64::from(is_recent);
                }
            }
        })?;
        if let Some(passage) = passages.finish() {
            reading.add_passage(&passage);
        }
        let mut tally = reading.tally;
        tally.unreadable += u64::from(has_a_trace && tally.is_empty());
        Ok(tally)
    }

    fn is_empty(&self) -> bool {
        self.unreadable + self.too_old + self.of_other_pods == 0
            && self.denials().next().is_none()
            && self.messages.is_empty()
    }

    pub(in crate::explain) fn denials(&self) -> impl Iterator<Item = (&Denial, Occurrences)> {
        self.of_containers.iter().chain(&self.of_others).map(|(denial, count)| {
            let [journal, kernel_log, other] = *count;
            let count = other.count + journal.count.max(kernel_log.count);
            (denial, Occurrences { count, ..other.and(journal).and(kernel_log) })
        })
    }
}

impl TallyReader<'_> {
    fn add_record(&mut self, record: &RawDenial<'_>) {
        let time = time::of_record(record.lead, &self.now);
        if !self.is_recent(time) {
            return;
        }
        let tally = &mut self.tally;
        let Some(mut denial) = Denial::parse(record) else { return tally.unreadable += 1 };
        let has = |level: &Level| [denial.source.level(), denial.target.level()].contains(&level);
        if self.filter.levels.as_ref().is_some_and(|levels| !levels.iter().any(has)) {
            return tally.of_other_pods += 1;
        }
        let is_containers = types::is_container(&denial.source);
        let kept = if is_containers { &mut tally.of_containers } else { &mut tally.of_others };
        if kept.len() >= MOST_KEPT && !kept.contains_key(&denial) {
            denial = Denial { program: None, name: None, path: None, inode: None, ..denial };
            if kept.len() >= 2 * MOST_KEPT && !kept.contains_key(&denial) {
                return tally.dropped += 1;
            }
        }
        let seen = &mut kept.entry(denial).or_default()[Origin::of(record) as usize];
        *seen = seen.and(Occurrences { count: 1, first: time, last: time });
    }

    fn add_passage(&mut self, passage: &Passage) {
        let messages = Message::all_in(passage);
        if messages.is_empty() {
            return;
        }
        let time = time::of_line(&passage.text, &self.now);
        if !self.is_recent(time) {
            return;
        }
        let count = message::repeats(&passage.text);
        for message in messages {
            let kept = &mut self.tally.messages;
            if kept.len() >= MOST_KEPT && !kept.contains_key(&message) {
                self.tally.dropped += 1;
                continue;
            }
            let seen = kept.entry(message).or_default();
            *seen = seen.and(Occurrences { count, first: time, last: time });
        }
    }

    /// Whether `time` passes [`Filter::since`], as an unknown time does. Also counts what is too
    /// old and what is undated.
    fn is_recent(&mut self, time: Option<Timestamp>) -> bool {
        let Some(since) = self.filter.since else { return true };
        // Times are read to the second.
        let is_too_old = time.is_some_and(|time| time.as_second() < since.as_second());
        self.tally.too_old += u64::from(is_too_old);
        self.tally.undated += u64::from(time.is_none());
        !is_too_old
    }
}

impl Occurrences {
    pub fn and(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            first: self.first.into_iter().chain(other.first).min(),
            last: self.last.max(other.last),
        }
    }
}
