//! Counts repeated denials and messages in bounded memory.

use std::collections::BTreeMap;

use jiff::{Timestamp, ZonedDateTime};
use memchr::memmem::Finder;
use selinux_relabel::Level;

use super::denial::Origin;
use super::passage::{Passage, Passages};
use super::scan::{RawDenial, Scanned, scan};
use super::{Denial, Log, Message, message, time};
use crate::explain::types;
use crate::format::{Fatal, escape};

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

#[derive(Debug, Default)]
pub struct Tally {
    /// The log's name, escaped. Empty if none was read.
    pub name: String,
    since: Option<Timestamp>,
    levels: Option<Vec<Level>>,
    /// Containers' denials are kept apart, so that a noisy host cannot crowd them out.
    of_containers: BTreeMap<Denial, Count>,
    of_others: BTreeMap<Denial, Count>,
    pub messages: BTreeMap<Message, Occurrences>,
    /// Denials that lack a context or a class.
    pub unreadable: u64,
    /// Denials and messages that there was no room for.
    pub dropped: u64,
    pub selinux_errors: u64,
    /// Records and messages that were left out for being older than `since`.
    pub too_old: u64,
    /// Records and messages that `since` could not judge, because they have no time. They are kept.
    pub undated: u64,
    /// Denials that were left out by `levels`.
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

impl Tally {
    /// Keeps only what is no older than `since`, and the denials whose process or file has one of a
    /// pod's `levels`, so that the rest cannot crowd those out.
    pub fn read(
        log: Log<'_>,
        since: Option<Timestamp>,
        levels: Option<Vec<Level>>,
    ) -> Result<Self, Fatal> {
        let mut tally = Self { name: escape::text(log.0), since, levels, ..Self::default() };
        let now = &ZonedDateTime::now();
        let (mut passages, error_finders) = (Passages::new(), ERRORS.map(Finder::new));
        let (mut has_a_trace, trace_finders) = (false, TRACES.map(Finder::new));
        let openshift = Finder::new("openshift");
        scan(log, |found| match found {
            Scanned::RawDenial(record) => tally.add_record(&record, now),
            Scanned::Line(line) => {
                has_a_trace = has_a_trace || trace_finders.iter().any(|f| f.find(line).is_some());
                tally.names_openshift |= openshift.find(line).is_some();
                if let Some(passage) = passages.add(line) {
                    tally.add_passage(&passage, now);
                }
                if let Some(at) = error_finders.iter().find_map(|finder| finder.find(line)) {
                    let stamp = &line[..line.len().min(at + STAMP)];
                    let is_recent = tally.is_recent(time::of_record(stamp, now));
                    tally.selinux_errors += u64::from(is_recent);
                }
            }
        })?;
        if let Some(passage) = passages.finish() {
            tally.add_passage(&passage, now);
        }
        let is_empty = tally.unreadable + tally.too_old + tally.of_other_pods == 0
            && tally.denials().next().is_none()
            && tally.messages.is_empty();
        tally.unreadable += u64::from(has_a_trace && is_empty);
        Ok(tally)
    }

    pub fn denials(&self) -> impl Iterator<Item = (&Denial, Occurrences)> {
        self.of_containers.iter().chain(&self.of_others).map(|(denial, count)| {
            let [journal, kernel_log, other] = *count;
            let count = other.count + journal.count.max(kernel_log.count);
            (denial, Occurrences { count, ..other.and(journal).and(kernel_log) })
        })
    }

    fn add_record(&mut self, record: &RawDenial<'_>, now: &ZonedDateTime) {
        let time = time::of_record(record.lead, now);
        if !self.is_recent(time) {
            return;
        }
        let Some(mut denial) = Denial::parse(record) else { return self.unreadable += 1 };
        let has = |level: &Level| [denial.source.level(), denial.target.level()].contains(&level);
        if self.levels.as_ref().is_some_and(|levels| !levels.iter().any(has)) {
            return self.of_other_pods += 1;
        }
        let is_containers = types::is_container(&denial.source);
        let kept = if is_containers { &mut self.of_containers } else { &mut self.of_others };
        if kept.len() >= MOST_KEPT && !kept.contains_key(&denial) {
            denial = Denial { program: None, name: None, path: None, inode: None, ..denial };
            if kept.len() >= 2 * MOST_KEPT && !kept.contains_key(&denial) {
                return self.dropped += 1;
            }
        }
        let seen = &mut kept.entry(denial).or_default()[Origin::of(record) as usize];
        *seen = seen.and(Occurrences { count: 1, first: time, last: time });
    }

    fn add_passage(&mut self, passage: &Passage, now: &ZonedDateTime) {
        let messages = Message::all_in(passage);
        if messages.is_empty() {
            return;
        }
        let time = time::of_line(&passage.text, now);
        if !self.is_recent(time) {
            return;
        }
        let count = message::repeats(&passage.text);
        for message in messages {
            let kept = &mut self.messages;
            if kept.len() >= MOST_KEPT && !kept.contains_key(&message) {
                self.dropped += 1;
                continue;
            }
            let seen = kept.entry(message).or_default();
            *seen = seen.and(Occurrences { count, first: time, last: time });
        }
    }

    /// Whether `time` passes `since`, as an unknown time does. Counts the too old and the undated.
    fn is_recent(&mut self, time: Option<Timestamp>) -> bool {
        let Some(since) = self.since else { return true };
        // Times are read to the second.
        let is_too_old = time.is_some_and(|time| time.as_second() < since.as_second());
        self.too_old += u64::from(is_too_old);
        self.undated += u64::from(time.is_none());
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
