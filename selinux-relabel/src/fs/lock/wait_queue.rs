//! The queue of the runs that wait for a lock, and the signs of progress that they watch meanwhile.
//!
//! A run wants some *places*: its own tree exclusively, and each directory above it shared. The
//! bytes of one file are divided into *ranges*, one for each place and way of holding it. A
//! waiting run locks one byte in each of its ranges, at an offset that is its time of arrival. It
//! lets any run go first that has an earlier byte in a conflicting range.
//!
//! For example, a run on `/pv` waits for one on `/pv/a`. A later run on `/pv/b` could start at
//! once, but it finds an earlier byte in the exclusive range of `/pv`, and waits too. Otherwise a
//! stream of such runs could starve the one on `/pv`.
//!
//! The file's contents are a *stamp* for each range: a time that the run with the lock renews while
//! it makes progress. A hash collision only changes the order, or causes one more retry.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use libc::off_t;
use nix::time::{ClockId, clock_gettime};

use super::{Hold, is_taken, try_lock, unlock_all};

const FILE: &str = "line-v1";
/// The high bits of a byte's offset are its range. The low bits count milliseconds, and are enough
/// for decades.
const RANGE_BITS: u32 = off_t::BITS / 2 - 11;
const TIME_BITS: u32 = off_t::BITS - 2 - RANGE_BITS;
const STAMPS: u64 = 8192;
/// A multiplier that mixes a hash. Paths that differ only at their end have hashes with the same
/// high bits, and would otherwise share a range.
const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug)]
pub(super) struct WaitQueue {
    file: File,
    own: Vec<u64>,
    conflicting: Vec<u64>,
    arrived: off_t,
}

impl WaitQueue {
    /// `places` are the hashes of what the run wants to hold, and how.
    pub fn open(directory: &Path, places: &[(u64, Hold)]) -> io::Result<Self> {
        let range = |hash: u64, hold| {
            (hash.wrapping_mul(SCATTER) >> (u64::BITS - RANGE_BITS) & !1) | hold as u64
        };
        let own: Vec<_> = places.iter().map(|&(hash, hold)| range(hash, hold)).collect();
        let conflicting = places.iter().flat_map(|&(hash, hold)| {
            let readers = (hold == Hold::Exclusive).then(|| range(hash, Hold::Shared));
            readers.into_iter().chain([range(hash, Hold::Exclusive)])
        });
        let arrived = off_t::try_from(now()?.as_millis() % (1 << TIME_BITS)).unwrap_or_default();
        let file = super::open(directory, FILE)?;
        Ok(Self { file, own, conflicting: conflicting.collect(), arrived })
    }

    pub fn join(&self) {
        for &range in &self.own {
            _ = try_lock(&self.file, Hold::Shared, start(range) + self.arrived);
        }
    }

    /// Whether no run that came earlier is waiting for any of the same files.
    pub fn is_first(&self) -> bool {
        let is_free = |bytes| !is_taken(&self.file, Hold::Exclusive, bytes).unwrap_or(false);
        let has_none_earlier = |&range: &u64| is_free(start(range)..start(range) + self.arrived);
        // Mostly nobody waits at all, which one call tells.
        is_free(0..off_t::MAX) || self.conflicting.iter().all(has_none_earlier)
    }

    pub fn leave(&self) {
        _ = unlock_all(&self.file);
    }

    /// Tells the waiting runs that this one is making progress.
    pub fn stamp(&self) {
        let stamp = now().unwrap_or_default().as_nanos().to_le_bytes();
        for range in &self.own {
            _ = self.file.write_at(&stamp[..8], range % STAMPS * 8);
        }
    }

    /// The stamps of the conflicting ranges. They change when a run in this one's way makes
    /// progress.
    pub fn stamps(&self) -> Vec<[u8; 8]> {
        let read = |range: &u64| {
            let mut stamp = [0; 8];
            _ = self.file.read_at(&mut stamp, range % STAMPS * 8);
            stamp
        };
        self.conflicting.iter().map(read).collect()
    }
}

fn start(range: u64) -> off_t {
    off_t::try_from(range << TIME_BITS).unwrap_or_default()
}

fn now() -> io::Result<Duration> {
    Ok(clock_gettime(ClockId::CLOCK_MONOTONIC)?.into())
}
