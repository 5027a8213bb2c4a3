//! Finds the concurrency that the storage rewards.
//!
//! A cached local disk is fastest with a thread per core. Network storage wants dozens, until its
//! server is saturated and more would only queue there. So the tuner experiments. It starts
//! with as many threads as would keep the cores busy, going by how much the caller waited while it
//! worked alone. From then on it tries twice or half as many from time to time.

use std::time::Duration;

/// More threads than this gained nothing at 2 ms a call, and a shared server has other clients.
const MOST_THREADS: usize = 256;
/// A large machine starts with this many, since one filesystem's journal may not scale to it.
const MOST_AT_FIRST: usize = 8;
/// A walk's first calls are its costliest, and threads do not wait in neat turns. So it takes this
/// many times the threads that would in theory fill one thread's waits.
const HEADROOM: f64 = 4.0;
/// Twice the threads must be this much faster to be worth their load.
const WORTHWHILE: f64 = 1.05;
/// Threads that together use this share of all the cores are not waiting for storage.
const CPU_BOUND: f64 = 0.8;
/// A measurement takes at least this long, and this many entries for each thread. A shorter one
/// would mostly show whether a disk's read-ahead has just arrived.
const SHORTEST_WINDOW: Duration = Duration::from_millis(40);
const ENTRIES_PER_THREAD: u64 = 4;
/// The pause after a failed experiment. It doubles with each failure, up to [`LONGEST_REST`].
const FIRST_REST: Duration = Duration::from_millis(250);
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
    /// `busy` is the share of its time that one thread has spent on a core.
    pub fn new(cores: usize, most: usize, busy: f64) -> Self {
        let most = most.min(MOST_THREADS);
        let to_fill_the_waits = HEADROOM * (1.0 - busy) / busy;
        let for_each_core =
            1 + (1..MOST_THREADS).take_while(|&it| it as f64 <= to_fill_the_waits).count();
        Self {
            threads: (cores.min(MOST_AT_FIRST) * for_each_core).min(most),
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
        let next = match (self.try_more_next, is_cpu_bound) {
            (true, true) => self.threads,
            (true, false) => (self.threads * 2).min(self.most),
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
        let (mut tuner, mut now) = (Tuner::new(2, 1000, 1.0), Sample::default());
        for (slots, threads) in [(16, 16), (1000, MOST_THREADS), (4, 4), (32, 32)] {
            assert_eq!(settle(&mut tuner, &mut now, slots, 0), threads);
        }
    }

    #[test]
    fn starts_with_as_many_as_would_keep_the_cores_busy() {
        for (busy, threads) in
            [(1.0, 2), (0.9, 2), (0.25, 26), (0.01, MOST_THREADS), (0.0, MOST_THREADS)]
        {
            assert_eq!(Tuner::new(2, 1000, busy).threads(), threads);
        }
        assert_eq!(settle(&mut Tuner::new(2, 1000, 0.0), &mut Sample::default(), 4, 0), 4);
    }

    #[test]
    fn stays_at_a_thread_per_core_while_the_cores_are_busy() {
        assert_eq!(settle(&mut Tuner::new(2, 1000, 1.0), &mut Sample::default(), 1000, 2), 2);
    }

    #[test]
    fn keeps_within_the_descriptor_budget() {
        assert_eq!(settle(&mut Tuner::new(2, 5, 0.01), &mut Sample::default(), 1000, 0), 5);
    }
}
