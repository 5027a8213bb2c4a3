//! Notices an engine that refuses to create a container with the hook, as its validator may.
//!
//! A plugin is not told that, nor why. It only sees the container removed, or asked for again,
//! without having been created. Kubelet's next attempt at that container then goes without the
//! hook. If the first container is refused, or two in a row, the hook is withheld from all.
//!
//! The cause may have been another. So the hook comes back if the attempt without it fails too, and
//! is tried on a single container after ever longer pauses.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A pod that is deleted leaves its failed attempts behind, so the oldest are forgotten.
const MOST_ATTEMPTS: usize = 1024;

/// Each pause is this long, times four for each earlier one.
const FIRST_PAUSE: Duration = Duration::from_secs(10 * 60);

/// A pod's uid and a container's name, which stay the same from one attempt to the next.
type Name = (String, String);

pub struct Refusals {
    /// The latest attempt at each container that was offered the hook, and is not created yet.
    attempts: VecDeque<Attempt>,
    in_a_row: u32,
    offered_at: Instant,
}

struct Attempt {
    name: Name,
    id: String,
    has_hook: bool,
    /// How often this container has failed to be created.
    failures: u32,
    is_pending: bool,
}

impl Default for Refusals {
    fn default() -> Self {
        Self { attempts: VecDeque::new(), in_a_row: 1, offered_at: Instant::now() }
    }
}

impl Refusals {
    pub fn are_for_the_hook(&self) -> bool {
        self.in_a_row >= 2
    }

    /// Notes an attempt to create a container, and says whether it is to have the hook.
    pub fn may_hook(&mut self, id: String, name: Name, now: Instant) -> bool {
        if let Some(attempt) = self.attempts.iter_mut().find(|attempt| attempt.name == name) {
            attempt.fail(&mut self.in_a_row);
            (attempt.id, attempt.has_hook, attempt.is_pending) = (id, false, true);
            return false;
        }
        let pause = FIRST_PAUSE * 4_u32.pow(self.in_a_row.clamp(2, 7) - 2);
        if self.are_for_the_hook() && now < self.offered_at + pause {
            return false;
        }
        self.offered_at = now;
        self.attempts.truncate(MOST_ATTEMPTS);
        let attempt = Attempt { name, id, has_hook: true, failures: 0, is_pending: true };
        self.attempts.push_front(attempt);
        true
    }

    pub fn created(&mut self, id: &str) {
        if self.attempts.iter().any(|attempt| attempt.id == id && attempt.has_hook) {
            self.in_a_row = 0;
        }
        self.attempts.retain(|attempt| attempt.id != id);
    }

    pub fn removed(&mut self, id: &str) {
        if let Some(attempt) = self.attempts.iter_mut().find(|attempt| attempt.id == id) {
            attempt.fail(&mut self.in_a_row);
        }
    }
}

impl Attempt {
    fn fail(&mut self, in_a_row: &mut u32) {
        if !std::mem::take(&mut self.is_pending) {
            return;
        }
        self.failures += 1;
        match self.failures {
            1 => *in_a_row += 1,
            // Only once, or a container that always fails would keep bringing the hook back.
            2 => *in_a_row = 0,
            _ => {}
        }
    }
}

#[test]
fn the_hook_is_tried_again_after_growing_pauses() {
    let (mut refusals, start) = (Refusals::default(), Instant::now());
    let mut offered = Vec::new();
    for minute in 0..300 {
        let (id, now) = (minute.to_string(), start + Duration::from_secs(60 * minute));
        let has_hook = refusals.may_hook(id.clone(), (id.clone(), "app".into()), now);
        offered.extend(has_hook.then_some(minute));
        if has_hook && minute < 200 { refusals.removed(&id) } else { refusals.created(&id) }
    }
    assert_eq!((&offered[..5], offered.len()), (&[0, 10, 50, 210, 211][..], 93));
}
