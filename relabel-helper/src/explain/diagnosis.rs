//! The verdict on each denial, with those that have one cause merged.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use selinux_relabel::{Access, Accessor, Label, Level, Location, Policy};

use super::denial::Denial;
use super::lookup::{Candidate, Lookup};
use super::{Tally, types};
use crate::model::PodId;
use crate::node::Snapshot;

/// Of names, programs and permissions, a finding keeps this many each.
const MOST_EXAMPLES: usize = 5;

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    WrongType,
    OtherCategories,
    NeedsContextMount,
    AlreadyFixed,
    HostFile,
    NotAFileLabel,
}

/// What the denials of one finding have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    pub verdict: Verdict,
    pub source: Label,
    /// The file's label: as it is now, if it was found and is still wrong. `None` unless the
    /// process is a container's, since the host's own denials are only summed up.
    pub target: Option<Label>,
    pub is_permissive: bool,
    /// Every pod with the process's level.
    pub pods: Vec<PodId>,
    pub volumes: BTreeSet<Suspect>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Suspect {
    pub pod: PodId,
    pub name: OsString,
    pub kind: String,
}

#[derive(Debug, Default)]
pub struct Evidence {
    pub count: u64,
    pub names: BTreeSet<OsString>,
    pub programs: BTreeSet<OsString>,
    /// Such as `read file`.
    pub accesses: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Finding {
    pub cause: Cause,
    pub evidence: Evidence,
    /// The pods whose categories the file has.
    pub owners: Vec<PodId>,
    pub fixes: Vec<Fix>,
}

/// What `apply` should be given.
#[derive(Debug)]
pub enum Fix {
    Pod(PodId),
    /// The pod is not on this node, so only its level is known.
    SomePod(Box<Level>),
}

pub struct Explanation<'a> {
    pub findings: Vec<Finding>,
    pub kubelet_asks_for_no_relabel: bool,
    pub tally: &'a Tally,
}

pub fn diagnose<'a>(tally: &'a Tally, snapshot: &Snapshot) -> Explanation<'a> {
    let mut lookup = Lookup::new(snapshot, tally.denials().map(|(denial, _)| denial));
    let mut by_cause: BTreeMap<Cause, Evidence> = BTreeMap::new();
    for (denial, count) in tally.denials() {
        by_cause.entry(cause(denial, &mut lookup)).or_default().add(denial, count);
    }
    let mut findings: Vec<_> = (by_cause.into_iter())
        .map(|(cause, evidence)| {
            let owned = cause.target.as_ref().filter(|_| cause.verdict == Verdict::OtherCategories);
            let owners =
                owned.iter().flat_map(|target| lookup.pods_at(target)).map(|pod| pod.id.clone());
            Finding { owners: owners.collect(), fixes: fixes(&cause), cause, evidence }
        })
        .collect();
    findings.sort_by_key(|Finding { cause, evidence, .. }| {
        (cause.target.is_none(), cause.verdict, cause.is_permissive, u64::MAX - evidence.count)
    });
    let is_relevant = findings.iter().any(|f| f.cause.verdict <= Verdict::AlreadyFixed);
    let kubelet_asks_for_no_relabel = is_relevant && snapshot.kubelet_asks_for_no_relabel();
    Explanation { findings, kubelet_asks_for_no_relabel, tally }
}

fn cause(denial: &Denial, lookup: &mut Lookup<'_>) -> Cause {
    let mut cause = Cause {
        verdict: if denial.is_about_a_file() { Verdict::HostFile } else { Verdict::NotAFileLabel },
        source: denial.source.clone(),
        target: Some(denial.target.clone()),
        is_permissive: denial.is_permissive,
        pods: Vec::new(),
        volumes: BTreeSet::new(),
    };
    // Here the source is a file's label, which the filesystem's own label does not admit.
    if denial.permissions.contains("associate") && denial.source.is_container_file() {
        return Cause { verdict: Verdict::NeedsContextMount, ..cause };
    }
    if !types::is_container(&denial.source) {
        return Cause { target: None, ..cause };
    }
    let pods = lookup.pods_at(&denial.source);
    cause.pods = pods.iter().map(|pod| pod.id.clone()).collect();
    if !denial.is_about_a_file() {
        return cause;
    }
    cause.verdict = by_labels(denial, &denial.target);
    if pods.is_empty() || cause.verdict == Verdict::NotAFileLabel {
        return cause;
    }

    let candidates: Vec<_> = pods.iter().flat_map(|pod| lookup.candidates(pod, denial)).collect();
    let (verdict, found) = on_the_node(denial, cause.verdict, candidates);
    if matches!(verdict, Verdict::WrongType | Verdict::OtherCategories)
        && let Some(now) = found.first().and_then(|candidate| candidate.label.clone())
    {
        cause.target = Some(now);
    }
    let suspect = |Candidate { pod, volume, .. }: Candidate<'_>| Suspect {
        pod: pod.clone(),
        name: volume.name().into(),
        kind: volume.kind().to_string(),
    };
    Cause { verdict, volumes: found.into_iter().map(suspect).collect(), ..cause }
}

/// What the record alone suggests.
fn by_labels(denial: &Denial, file: &Label) -> Verdict {
    if file.is_container_file() {
        // The record may come from another host, so this one's policy has no say.
        let access =
            Policy::assumed().permission(&Accessor::new(denial.source.clone(), None), file).access;
        if access == Access::Write { Verdict::NotAFileLabel } else { Verdict::OtherCategories }
    } else if types::is_filesystem_type(file) {
        Verdict::NeedsContextMount
    } else if types::is_unrelabelled_type(file)
        && !denial.device.as_deref().is_some_and(types::is_host_device)
    {
        Verdict::WrongType
    } else {
        Verdict::HostFile
    }
}

/// Corrects that guess by what the pods' volumes hold now.
fn on_the_node<'a>(
    denial: &Denial,
    guess: Verdict,
    all: Vec<Candidate<'a>>,
) -> (Verdict, Vec<Candidate<'a>>) {
    let (mut labelled, unlabelled): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|c| c.label.is_some());
    if guess == Verdict::NeedsContextMount && !unlabelled.is_empty() {
        return (guess, unlabelled);
    }
    // Every tmpfs counts its inodes from one, so there a number proves nothing.
    let is_tmpfs = denial.device.as_deref() == Some("tmpfs".as_ref());
    let is_on_tmpfs = |c: &Candidate<'_>| c.volume.location().is_some_and(Location::is_on_tmpfs);
    prefer(&mut labelled, |c| is_on_tmpfs(c) == is_tmpfs);
    prefer(&mut labelled, |c| !is_tmpfs && c.inode == denial.inode);
    let is_unchanged =
        |c: &Candidate<'_>| c.label.as_ref().is_some_and(|l| l.is_equivalent(&denial.target));
    // Without that label a namesake proves little: an image has its own `passwd`.
    if !prefer(&mut labelled, is_unchanged)
        && matches!(guess, Verdict::HostFile | Verdict::NeedsContextMount)
    {
        return (guess, Vec::new());
    }
    let now = |c: &Candidate<'_>| c.label.as_ref().map(|label| by_labels(denial, label));
    prefer(&mut labelled, |c| now(c) != Some(Verdict::NotAFileLabel));
    match labelled.first().and_then(now) {
        Some(Verdict::NotAFileLabel) => (Verdict::AlreadyFixed, labelled),
        Some(Verdict::OtherCategories) => (Verdict::OtherCategories, labelled),
        Some(_) => (Verdict::WrongType, labelled),
        None if !unlabelled.is_empty() => (Verdict::NeedsContextMount, unlabelled),
        None if guess == Verdict::OtherCategories => (guess, Vec::new()),
        None => (Verdict::HostFile, Vec::new()),
    }
}

/// Keeps only the items that pass, unless none does. Returns whether any did.
fn prefer<T>(items: &mut Vec<T>, passes: impl Fn(&T) -> bool) -> bool {
    let any = items.iter().any(&passes);
    items.retain(|item| !any || passes(item));
    any
}

fn fixes(cause: &Cause) -> Vec<Fix> {
    if !matches!(cause.verdict, Verdict::WrongType | Verdict::OtherCategories) {
        return Vec::new();
    }
    if cause.pods.is_empty() {
        return vec![Fix::SomePod(cause.source.level().low().into())];
    }
    let pods: BTreeSet<_> = cause.volumes.iter().map(|suspect| &suspect.pod).collect();
    pods.into_iter().cloned().map(Fix::Pod).collect()
}

impl Evidence {
    fn add(&mut self, denial: &Denial, count: u64) {
        fn keep<T: Ord>(examples: &mut BTreeSet<T>, example: Option<T>) {
            examples.extend(example.filter(|_| examples.len() < MOST_EXAMPLES));
        }
        self.count += count;
        keep(&mut self.names, denial.path.clone().or_else(|| denial.name.clone()));
        keep(&mut self.programs, denial.program.clone());
        keep(&mut self.accesses, Some(format!("{} {}", denial.permissions, denial.class)));
    }
}
