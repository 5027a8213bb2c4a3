//! Which pods SELinux does not keep from a pod of another namespace.
//!
//! A level *covers* another if it has all of that one's categories. The engines only avoid giving
//! out the same pair twice, so a namespace's `s0:c1,c300,c600,c900` can meet a pod at `s0:c1,c600`.

use std::collections::{BTreeMap, HashMap};

use super::{Container, Life, Party, PodId, PodInfo, Snapshot};
use crate::Level;

/// A confined pod whose files SELinux would let a confined pod of another namespace use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Covered {
    pub pod: Party,
    /// One of the pods whose level covers that.
    pub by: Party,
}

/// A confined container, and what is needed of its pod.
#[derive(Clone, Copy)]
struct Member<'a> {
    namespace: &'a str,
    level: &'a Level,
    container: &'a Container,
    is_asked_about: bool,
}

impl Snapshot {
    /// One report for each covered pod that has categories, in the order of their names. A report
    /// has a pod that `is_asked_about` on one side at least.
    pub fn covered_pods(&self, is_asked_about: impl Fn(&PodId) -> bool) -> Vec<Covered> {
        let running = self.kubelets_pods().into_iter().filter(|pod| !self.has_ended(pod));
        let pods: Vec<_> = running.map(|pod| members(pod, is_asked_about(&pod.id))).collect();
        let mut candidates: Vec<_> = pods.iter().flatten().collect();
        candidates.sort_by_key(|member| !member.is_asked_about);
        // Of two namespaces one is always another, so two members can stand for all at a level.
        let mut by_level: BTreeMap<_, Vec<Member<'_>>> = BTreeMap::new();
        for member in candidates {
            let known = by_level.entry(member.level.sort_key()).or_default();
            if known.len() < 2 && known.iter().all(|other| other.namespace != member.namespace) {
                known.push(*member);
            }
        }
        let mut by_category: HashMap<_, Vec<_>> = HashMap::new();
        for member in by_level.values().flatten() {
            for category in member.level.categories() {
                by_category.entry(category).or_default().push(member);
            }
        }
        let covered = |us: &Member<'_>| {
            // Whoever covers us has even the rarest of our categories.
            let lists = us.level.categories().filter_map(|category| by_category.get(&category));
            let others = lists.min_by_key(|list| list.len())?.iter();
            let mut others = others.filter(|it| us.is_asked_about || it.is_asked_about);
            let by =
                others.find(|it| it.namespace != us.namespace && it.level.dominates(us.level))?;
            Some(Covered { pod: us.container.party(), by: by.container.party() })
        };
        pods.iter().filter_map(|members| members.iter().find_map(covered)).collect()
    }
}

/// The sandbox counts only in place of the containers, since it looks confined even if none of them
/// is.
fn members(pod: &PodInfo, is_asked_about: bool) -> Vec<Member<'_>> {
    let mut containers: Vec<_> =
        pod.containers.iter().filter(|container| container.life != Life::Finished).collect();
    if containers.is_empty() {
        containers.extend(&pod.sandbox);
    }
    let members = containers.into_iter().filter_map(|container| {
        let (namespace, _) = pod.id.namespace_and_name()?;
        let level = container.confinement()?.level();
        Some(Member { namespace, level, container, is_asked_about })
    });
    members.collect()
}
