//! Counts repeated denials in bounded memory.

use std::collections::BTreeMap;
use std::io::{self, Read};

use super::denial::{Denial, Origin};
use super::scan::scan;
use super::types;

/// So many different denials are kept whole. As many again are kept without their file's name.
const MOST_KEPT: usize = 1000;

#[derive(Debug, Default)]
pub struct Tally {
    /// Apart from the others, so that a noisy host cannot crowd them out.
    of_containers: BTreeMap<Denial, Count>,
    of_others: BTreeMap<Denial, Count>,
    /// Denials that lack a context or a class.
    pub unreadable: u64,
    /// Denials that there was no room for.
    pub dropped: u64,
    pub selinux_errors: u64,
}

#[derive(Debug, Default)]
struct Count {
    journal: u64,
    kernel_log: u64,
    other: u64,
}

impl Tally {
    pub fn read(input: impl Read) -> io::Result<Self> {
        let mut tally = Self::default();
        tally.selinux_errors = scan(input, |record| match Denial::parse(&record) {
            Some(denial) => tally.add(denial, Origin::of(&record)),
            None => tally.unreadable += 1,
        })?;
        Ok(tally)
    }

    fn add(&mut self, mut denial: Denial, origin: Origin) {
        let is_containers = types::is_container(&denial.source);
        let kept = if is_containers { &mut self.of_containers } else { &mut self.of_others };
        if kept.len() >= MOST_KEPT && !kept.contains_key(&denial) {
            denial = Denial { program: None, name: None, path: None, inode: None, ..denial };
            if kept.len() >= 2 * MOST_KEPT && !kept.contains_key(&denial) {
                self.dropped += 1;
                return;
            }
        }
        let count = kept.entry(denial).or_default();
        match origin {
            Origin::Journal => count.journal += 1,
            Origin::KernelLog => count.kernel_log += 1,
            Origin::Other => count.other += 1,
        }
    }

    pub(super) fn denials(&self) -> impl Iterator<Item = (&Denial, u64)> {
        let all = self.of_containers.iter().chain(&self.of_others);
        all.map(|(denial, count)| (denial, count.other + count.journal.max(count.kernel_log)))
    }
}
