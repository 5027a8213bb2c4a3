//! Finds the concurrency that the storage rewards.
//!
//! A cached local disk is fastest with a thread per core. Network storage wants dozens, until its
//! server is saturated and more would only queue there. So the tuner experiments: it doubles the
//! threads for as long as that pays, and from time to time tries twice or half as many again.

use std::time::Duration;

/// More threads than this gained nothing at 2 ms a call, and a shared server has other clients.
const MOST_THREADS: usize = 128;
/// A large machine starts with this many, since one filesystem's journal may not scale to it.
const MOST_AT_FIRST: usize = 8;
/// Twice the threads must be this much faster to be worth their load.
const WORTHWHILE: f64 = 1.15;
/// Threads that together use this share of all the cores are not waiting for storage.
const CPU_BOUND: f64 = 0.8;
/// Threads that use less than this share of one core each mostly wait, as for a file server.
const MOSTLY_WAITING: f64 = 0.05;
/// A measurement takes at least this long, and this many entries for each thread.
const SHORTEST_WINDOW: Duration = Duration::from_millis(10);
const ENTRIES_PER_THREAD: u64 = 4;
/// The pause after a failed experiment. It doubles with each failure, up to [`LONGEST_REST`].
const FIRST_REST: Duration = Duration::from_millis(20);
const LONGEST_REST: Duration = Duration::from_secs(1);

/// Totals since the threads started.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub time: Duration,
    pub entries: u64,
    pub cpu: Duration,
}

#[derive(Clone, Copy)]
enum TunerPhase {
    Rest {
        until: Duration,
    },
    /// Measuring the present number of threads against the one before.
    Trial {
        previous: usize,
        previous_rate: f64,
    },
}

pub(super) struct Tuner {
    threads: usize,
    cores: usize,
    most: usize,
    phase: TunerPhase,
    try_more_next: bool,
    rest: Duration,
    window_start: Sample,
}

impl Tuner {
    pub fn new(cores: usize, most: usize) -> Self {
        let most = most.min(MOST_THREADS);
        Self {
            threads: cores.min(MOST_AT_FIRST).min(most),
            cores,
            most,
            phase: TunerPhase::Rest { until: Duration::ZERO },
            try_more_next: true,
            rest: FIRST_REST,
            window_start: Sample::default(),
        }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Sets a new upper bound.
    pub fn limit(&mut self, most: usize) {
        self.most = most.min(MOST_THREADS);
        if self.threads > self.most {
            self.threads = self.most;
            self.phase = TunerPhase::Rest { until: Duration::ZERO };
        }
    }

    pub fn observe(&mut self, now: Sample) {
        let time = now.time.saturating_sub(self.window_start.time);
        let entries = now.entries - self.window_start.entries;
        if time < SHORTEST_WINDOW || entries < ENTRIES_PER_THREAD * self.threads as u64 {
            return;
        }
        let rate = entries as f64 / time.as_secs_f64();
        let cores_used = now.cpu.saturating_sub(self.window_start.cpu).div_duration_f64(time);
        self.window_start = now;

        match self.phase {
            TunerPhase::Rest { until } if now.time < until => {}
            TunerPhase::Trial { previous, previous_rate }
                if !self.has_won(previous, previous_rate, rate) =>
            {
                self.threads = previous.min(self.most);
                self.turn_round(now.time);
            }
            _ => self.start_trial(rate, cores_used, now.time),
        }
    }

    fn has_won(&self, previous: usize, previous_rate: f64, rate: f64) -> bool {
        if self.threads > previous {
            rate >= previous_rate * WORTHWHILE
        } else {
            rate * WORTHWHILE > previous_rate
        }
    }

    fn start_trial(&mut self, rate: f64, cores_used: f64, now: Duration) {
        let is_cpu_bound = cores_used >= CPU_BOUND * self.cores as f64;
        // On slow storage each measurement takes as long as several slow calls. So until an
        // experiment has failed, the threads are quadrupled there instead of doubled.
        let is_far_off =
            self.rest == FIRST_REST && cores_used < MOSTLY_WAITING * self.threads as f64;
        let factor = if is_far_off { 4 } else { 2 };
        let next = match (self.try_more_next, is_cpu_bound) {
            (true, true) => self.threads,
            (true, false) => (self.threads * factor).min(self.most),
            (false, _) => (self.threads / 2).max(self.cores.min(MOST_AT_FIRST)).min(self.threads),
        };
        if next == self.threads {
            self.turn_round(now);
        } else {
            self.phase = TunerPhase::Trial { previous: self.threads, previous_rate: rate };
            self.threads = next;
        }
    }

    fn turn_round(&mut self, now: Duration) {
        self.try_more_next = !self.try_more_next;
        self.phase = TunerPhase::Rest { until: now + self.rest };
        self.rest = (self.rest * 2).min(LONGEST_REST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs for ten simulated seconds, and returns the number of threads that was used most.
    fn settle(tuner: &mut Tuner, now: &mut Sample, server_slots: usize, cores_used: u32) -> usize {
        const STEP: Duration = Duration::from_millis(5);
        let mut steps_at = [0; MOST_THREADS + 1];
        for _ in 0..2000 {
            steps_at[tuner.threads()] += 1;
            now.time += STEP;
            now.cpu += STEP * cores_used;
            now.entries += 3 * tuner.threads().min(server_slots) as u64;
            tuner.observe(*now);
        }
        (0..steps_at.len()).max_by_key(|&threads| steps_at[threads]).unwrap()
    }

    #[test]
    fn follows_the_server_up_and_down() {
        let (mut tuner, mut now) = (Tuner::new(2, 1000), Sample::default());
        for (slots, threads) in [(16, 16), (1000, MOST_THREADS), (4, 4), (32, 32)] {
            assert_eq!(settle(&mut tuner, &mut now, slots, 0), threads);
        }
    }

    #[test]
    fn stays_at_a_thread_per_core_while_the_cores_are_busy() {
        assert_eq!(settle(&mut Tuner::new(2, 1000), &mut Sample::default(), 1000, 2), 2);
    }

    #[test]
    fn keeps_within_the_descriptor_budget() {
        assert_eq!(settle(&mut Tuner::new(2, 5), &mut Sample::default(), 1000, 0), 5);
    }
}
