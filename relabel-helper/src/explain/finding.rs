//! A *finding*: some facts, the rule that fits them, and the records that they come from.

use std::collections::BTreeSet;
use std::ffi::OsString;

use super::device::Device;
use super::facts::{Doubt, Facts};
use super::input::{Denial, Occurrences};
use super::rules::{self, Certainty, Rule};

/// The most file names that a finding keeps as examples, and likewise programs and permissions.
const MOST_EXAMPLES: usize = 5;

pub struct Finding {
    pub rule: &'static Rule,
    pub facts: Facts,
    pub evidence: Evidence,
    /// What `apply` would report.
    pub problem: Option<String>,
}

#[derive(Debug, Default)]
pub struct Evidence {
    pub seen: Occurrences,
    pub names: BTreeSet<OsString>,
    pub programs: BTreeSet<OsString>,
    /// Such as `read file`.
    pub accesses: BTreeSet<String>,
    /// The disk and the inode of one of the files.
    pub inode: Option<(String, u64)>,
}

impl Finding {
    pub fn new(rule: &'static Rule, facts: Facts) -> Self {
        Self { rule, facts, evidence: Evidence::default(), problem: None }
    }

    /// For the facts of a search in a container's mounts.
    pub fn of_a_search(facts: Facts) -> Self {
        Self::new(rules::for_a_search(&facts), facts)
    }

    /// The rule's, unless the facts are less certain.
    pub fn certainty(&self) -> Certainty {
        self.rule.certainty.max(match self.facts.doubt {
            Some(Doubt::Circumstantial | Doubt::Trimmed) => Certainty::Probable,
            Some(Doubt::OnlyATimeout) => Certainty::Possible,
            _ => Certainty::Certain,
        })
    }

    pub fn doubt(&self) -> Option<Doubt> {
        let is_a_guess = self.rule.certainty != Certainty::Certain;
        self.facts.doubt.or(is_a_guess.then_some(Doubt::Circumstantial))
    }
}

impl Evidence {
    pub fn of(denial: &Denial, seen: Occurrences) -> Self {
        let disk =
            if let Device::Disk(name) = Device::of(denial) { Some(name.into()) } else { None };
        Self {
            seen,
            names: denial.path.iter().chain(&denial.name).take(1).cloned().collect(),
            programs: denial.program.iter().cloned().collect(),
            accesses: [format!("{} {}", denial.permissions, denial.class).trim().into()].into(),
            inode: disk.zip(denial.inode),
        }
    }

    pub fn add(&mut self, other: &Self) {
        fn keep<T: Clone + Ord>(examples: &mut BTreeSet<T>, more: &BTreeSet<T>) {
            for example in more {
                examples.extend((examples.len() < MOST_EXAMPLES).then(|| example.clone()));
            }
        }
        self.seen = self.seen.and(other.seen);
        self.inode = self.inode.take().or_else(|| other.inode.clone());
        keep(&mut self.names, &other.names);
        keep(&mut self.programs, &other.programs);
        keep(&mut self.accesses, &other.accesses);
    }
}
