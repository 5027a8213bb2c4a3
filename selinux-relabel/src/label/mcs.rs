//! Category allocation, for runtimes.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use super::Level;
use super::level::CATEGORIES;
use crate::{Error, ErrorKind, Result};

/// Other runtimes give this pair to the mounts of containers that have labelling turned off.
const UNLABELLED_CONTAINERS: [u16; 2] = [1022, 1023];

/// Hands out levels with a pair of categories that keeps a pod apart from all others.
///
/// No pair is handed out that a reserved level [dominates](Level::dominates), or that dominates
/// one: with `s0:c1.c3` and `s0:c7` reserved, neither `s0:c1,c3` nor `s0:c7,c9` is. A reserved
/// level with all 1,024 categories, as a privileged container may have, rules out nothing.
///
/// # Warning
/// **An allocator must outlive its pods.** Reservations live in this value alone, so a new one may
/// hand out the level of a running pod, and the two pods can then use each other's files. Keep one
/// for the whole runtime, and after a restart [`reserve`](Self::reserve) the level of every pod
/// that still exists. It cannot see what another runtime on the host has handed out.
///
/// ```
/// use selinux_relabel::{ErrorKind, McsAllocator};
///
/// let mut levels = McsAllocator::new();
/// let level = levels.allocate()?;
/// assert_eq!(levels.reserve(&level).unwrap_err().kind(), ErrorKind::LevelInUse);
/// assert!(levels.release(&level));
/// # Ok::<(), selinux_relabel::Error>(())
/// ```
#[derive(Debug)]
pub struct McsAllocator {
    categories: u16,
    taken: HashSet<Vec<u16>>,
}

impl McsAllocator {
    /// An allocator over all 1,024 categories.
    pub fn new() -> Self {
        Self::with_categories(CATEGORIES)
    }

    /// An allocator that uses only the first `count` categories, at most 1,024.
    pub fn with_categories(count: u16) -> Self {
        Self { categories: count.min(CATEGORIES), taken: HashSet::new() }
    }

    /// Picks a free pair at random and reserves it.
    ///
    /// # Errors
    /// [`ErrorKind::LevelsExhausted`] when no pair is free.
    pub fn allocate(&mut self) -> Result<Level> {
        let count = self.categories;
        let random = |salt: u8| {
            let below = RandomState::new().hash_one(salt) % u64::from(count.max(1));
            u16::try_from(below).unwrap_or_default()
        };
        let from = |start: u16| (start..count).chain(0..start);
        // Going round once from a random pair ends, where drawing at random again may not.
        let (first, second) = (random(0), random(1));
        let others: Vec<_> = (self.taken.iter())
            .filter(|taken| taken.len() != 2 && taken.len() < CATEGORIES.into())
            .collect();
        let pair = from(first)
            .flat_map(|a| from(second).map(move |b| [a.min(b), a.max(b)]))
            .filter(|&pair| pair[0] != pair[1] && pair != UNLABELLED_CONTAINERS)
            .filter(|pair| !self.taken.contains(pair.as_slice()))
            .find(|&pair| !others.iter().any(|taken| one_dominates(pair, taken)))
            .ok_or_else(|| {
                let message = format!("every pair of the first {count} categories is in use");
                Error::new(ErrorKind::LevelsExhausted, message)
            })?;
        self.taken.insert(pair.to_vec());
        Ok(Level::with_categories(pair))
    }

    /// Reserves a level that was chosen elsewhere. One without categories needs no reservation.
    ///
    /// # Errors
    /// [`ErrorKind::LevelInUse`] if it is reserved already. Pods that are meant to share a level,
    /// as in one OpenShift namespace, must be counted by the caller.
    pub fn reserve(&mut self, level: &Level) -> Result<()> {
        if level.has_categories() && !self.taken.insert(level.categories().collect()) {
            return Err(Error::new(ErrorKind::LevelInUse, format!("the level {level} is in use")));
        }
        Ok(())
    }

    /// Frees a level, and returns whether it was reserved.
    pub fn release(&mut self, level: &Level) -> bool {
        self.taken.remove(&level.categories().collect::<Vec<_>>())
    }
}

/// Whether either has all the categories of the other. `level` is sorted.
fn one_dominates(pair: [u16; 2], level: &[u16]) -> bool {
    let in_both = pair.iter().filter(|category| level.binary_search(category).is_ok()).count();
    in_both == level.len().min(pair.len())
}

impl Default for McsAllocator {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hands_out_every_free_pair_once_and_then_fails() {
        let mut levels = McsAllocator::with_categories(6);
        let reserved: Level = "s0:c4,c1".parse().unwrap();
        levels.reserve(&reserved).unwrap();
        let given: HashSet<_> = (0..14).map(|_| levels.allocate().unwrap()).collect();
        assert_eq!(given.len(), 14);
        assert!(!given.contains(&reserved));
        assert_eq!(levels.allocate().unwrap_err().kind(), ErrorKind::LevelsExhausted);

        assert!(levels.release(&"s0:c1,c4".parse().unwrap()));
        assert_eq!(levels.allocate().unwrap(), reserved);
    }

    #[test]
    fn no_pair_dominates_a_reserved_level_or_is_dominated_by_one() {
        let mut levels = McsAllocator::with_categories(5);
        for reserved in ["s0:c0.c2", "s0:c4", "s0-s0:c0.c1023"] {
            levels.reserve(&reserved.parse().unwrap()).unwrap();
        }
        let free = |levels: &mut McsAllocator| {
            let mut given: Vec<_> = std::iter::from_fn(|| levels.allocate().ok()).collect();
            given.sort_by_key(Level::sort_key);
            given.iter().map(Level::to_string).collect::<Vec<_>>()
        };
        assert_eq!(free(&mut levels), ["s0:c0,c3", "s0:c1,c3", "s0:c2,c3"]);
        assert!(levels.release(&"s0:c0,c1,c2".parse().unwrap()));
        assert_eq!(free(&mut levels), ["s0:c0,c1", "s0:c0,c2", "s0:c1,c2"]);
    }

    #[test]
    fn fewer_than_two_categories_make_no_pair() {
        for count in [0, 1] {
            assert!(McsAllocator::with_categories(count).allocate().is_err());
        }
    }
}
