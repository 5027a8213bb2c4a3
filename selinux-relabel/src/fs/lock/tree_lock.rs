//! The lock that makes runs on the same files take turns.
//!
//! One empty file serves every volume. A run takes an exclusive lock on the byte that its location
//! hashes to, and a shared lock on the byte of each directory above it. A volume and its subPath
//! thus take turns, while two subPaths do not. Runs that have to wait go in the order of their
//! arrival ([`WaitQueue`]).
//!
//! A run gets all of its bytes or keeps none. So it waits only for runs that are at work or that
//! arrived before it, and no two runs can wait for each other.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::wait_queue::WaitQueue;
use super::{Hold, try_lock, unlock_all};
use crate::fs::sealed::stable_hash;
use crate::fs::walk::Control;

const FILE: &str = "lock";
/// A blocking wait could not be cancelled, so the lock is polled.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A place in a filesystem.
#[derive(Debug)]
pub(crate) struct LockKey {
    pub device: (u32, u32),
    pub path: PathBuf,
}

/// The right to write to one tree, until it is dropped.
#[derive(Debug)]
pub(crate) struct TreeLock {
    _locked: File,
    /// The queue. If it could not be opened, runs still exclude each other, but wait in no order.
    queue: Option<WaitQueue>,
}

/// How the wait for the lock went.
#[derive(Debug, Default)]
pub(crate) struct Wait {
    /// `None` if the run was stopped first.
    pub lock: Option<TreeLock>,
    pub has_waited: bool,
    /// Whether a run in the way [advanced](TreeLock::advance) meanwhile.
    pub has_seen_advance: bool,
}

impl LockKey {
    /// The hash that selects the tree's byte. It must be the same in every release, so that their
    /// runs exclude each other. A collision only makes a run wait.
    pub fn hash(&self) -> u64 {
        let (major, minor) = (self.device.0.to_le_bytes(), self.device.1.to_le_bytes());
        stable_hash(&[&major, &minor, self.path.as_os_str().as_bytes()].concat())
    }

    /// The trees that contain this one, from the nearest.
    pub fn above(&self) -> impl Iterator<Item = Self> {
        self.path.ancestors().skip(1).map(|path| Self { device: self.device, path: path.into() })
    }

    /// The locks that a run on this tree needs, outermost first. Every run tries them in this
    /// order, so that of two runs that try at once, one succeeds.
    fn places(&self) -> Vec<(u64, Hold)> {
        let mut places = vec![(self.hash(), Hold::Exclusive)];
        places.extend(self.above().map(|tree| (tree.hash(), Hold::Shared)));
        places.reverse();
        places
    }
}

impl TreeLock {
    /// `tick` is called often for as long as the run waits.
    pub fn take(
        directory: &Path,
        tree: &LockKey,
        control: &Control,
        mut tick: impl FnMut(),
    ) -> io::Result<Wait> {
        let file = (super::create(directory).and_then(|()| super::open(directory, FILE)))
            .map_err(|error| io::Error::other(format!("cannot use {directory:?}: {error}")))?;
        let places = tree.places();
        let queue = WaitQueue::open(directory, &places).ok();
        let mut stamps_at_first = None;
        let has_lock = loop {
            if queue.as_ref().is_none_or(WaitQueue::is_first) && lock_all_or_none(&file, &places)? {
                break true;
            }
            stamps_at_first
                .get_or_insert_with(|| queue.as_ref().inspect(|l| l.join()).map(WaitQueue::stamps));
            tick();
            if !control.sleep(POLL_INTERVAL) {
                break false;
            }
        };
        if let (Some(queue), Some(_)) = (&queue, &stamps_at_first) {
            queue.leave();
        }
        Ok(Wait {
            has_waited: stamps_at_first.is_some(),
            has_seen_advance: stamps_at_first
                .is_some_and(|s| s != queue.as_ref().map(WaitQueue::stamps)),
            lock: has_lock.then_some(Self { _locked: file, queue }),
        })
    }

    /// Tells the waiting runs that this one is making progress on a half-changed tree.
    pub fn advance(&self) {
        if let Some(queue) = &self.queue {
            queue.stamp();
        }
    }
}

fn lock_all_or_none(file: &File, places: &[(u64, Hold)]) -> io::Result<bool> {
    for &(hash, hold) in places {
        if !try_lock(file, hold, byte(hash))? {
            return unlock_all(file).map(|()| false);
        }
    }
    Ok(true)
}

fn byte(hash: u64) -> libc::off_t {
    libc::off_t::try_from(hash >> (u64::BITS + 2 - libc::off_t::BITS)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier, Mutex, mpsc};
    use std::thread;
    use std::time::Instant;

    use super::*;

    fn tree(minor: u32, path: &str) -> LockKey {
        LockKey { device: (8, minor), path: path.into() }
    }

    /// During an upgrade, runs of two releases must keep each other out.
    #[test]
    #[cfg(target_pointer_width = "64")]
    fn the_bytes_are_those_that_release_0_1_locks() {
        let scratch = tempfile::tempdir().unwrap();
        let (directory, patient) = (scratch.path().join("locks"), Control::new(None, None, None));
        let _held = TreeLock::take(&directory, &tree(16, "/pv/a"), &patient, || ()).unwrap();
        let file = File::options().read(true).write(true).open(directory.join("lock")).unwrap();
        let (above, own) = (0x2170_4b3d_c767_35cb, 0x04dc_87c3_dfb3_2e7a);
        let attempts = [(Hold::Shared, own), (Hold::Exclusive, above), (Hold::Shared, above)];
        let got = attempts.map(|(hold, byte)| try_lock(&file, hold, byte).unwrap());
        assert_eq!(got, [false, false, true]);
    }

    #[test]
    fn overlapping_trees_take_turns_and_others_do_not() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = scratch.path().join("locks");
        let impatient = Control::new(None, Some(Instant::now()), None);
        let take = |minor, path: &str| {
            TreeLock::take(&directory, &tree(minor, path), &impatient, || ()).unwrap().lock
        };
        let held = take(0, "/pv/a").unwrap();
        assert!(["/pv/a", "/pv/a/inner", "/pv"].iter().all(|path| take(0, path).is_none()));
        assert!(take(0, "/pv/b").is_some() && take(1, "/pv/a").is_some());
        drop(held);
        assert!(take(0, "/pv").is_some());
    }

    #[test]
    fn runs_go_in_the_order_of_their_arrival() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = &scratch.path().join("locks");
        let patient = &Control::new(None, None, None);
        let order = &Mutex::new(Vec::new());
        // The second run could go at once, but a stream of such subPaths would starve the first.
        let paths = ["/pv", "/pv/b", "/pv", "/pv/a", "/pv/a", "/pv", "/pv/c", "/pv"];
        thread::scope(|scope| {
            let _held = TreeLock::take(directory, &tree(0, "/pv/a"), patient, || ()).unwrap();
            for (number, path) in paths.into_iter().enumerate() {
                let (tell, told) = mpsc::channel();
                scope.spawn(move || {
                    let _lock =
                        TreeLock::take(directory, &tree(0, path), patient, || _ = tell.send(()));
                    order.lock().unwrap().push(number);
                });
                // The second tick comes a few milliseconds after the arrival.
                assert_eq!(told.iter().take(2).count(), 2, "{path} did not wait");
            }
        });
        assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3, 4, 5, 6, 7]);
    }

    /// The run on `/pv` arrives first, but joins the queue only once the one on `/pv/b` is waiting.
    #[test]
    fn a_run_that_joins_the_queue_late_is_not_kept_out_by_one_that_yields_to_it() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = &scratch.path().join("locks");
        let patient = &Control::new(None, None, None);
        let held = TreeLock::take(directory, &tree(0, "/pv/b"), patient, || ()).unwrap();
        let places = tree(0, "/pv").places();
        let late = WaitQueue::open(directory, &places).unwrap();
        thread::sleep(POLL_INTERVAL);
        let (mut held, mut is_free) = (Some(held), false);
        TreeLock::take(directory, &tree(0, "/pv/b"), patient, || {
            if held.take().is_some() {
                return late.join();
            }
            let file = crate::fs::lock::open(directory, FILE).unwrap();
            is_free = places.iter().all(|&(hash, hold)| try_lock(&file, hold, byte(hash)).unwrap());
            late.leave();
        })
        .unwrap();
        assert!(is_free);
    }

    /// The deadline only keeps a deadlock from hanging the test.
    #[test]
    fn nested_runs_that_arrive_together_all_get_their_turn() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = &scratch.path().join("locks");
        let control = &Control::new(None, Some(Instant::now() + Duration::from_secs(60)), None);
        let paths = ["/pv", "/pv/a", "/pv/a/x", "/pv/a/x", "/pv/a", "/pv/b", "/pv/a/x", "/pv/b"];
        thread::scope(|scope| {
            // Each filesystem is a race of its own. Together they keep the threads short of CPU.
            for minor in 0..16 {
                let start = Arc::new(Barrier::new(paths.len()));
                for path in paths {
                    let start = Arc::clone(&start);
                    scope.spawn(move || {
                        let round = |_: &u32| {
                            start.wait();
                            let wait =
                                TreeLock::take(directory, &tree(minor, path), control, || ());
                            thread::yield_now();
                            wait.unwrap().lock.is_none()
                        };
                        assert_eq!((0..100).filter(round).count(), 0, "{path} got no turn");
                    });
                }
            }
        });
    }

    #[test]
    fn a_waiting_run_sees_only_those_in_its_way_advance() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = scratch.path().join("locks");
        let impatient = Control::new(None, Some(Instant::now()), None);
        let take = |path, tick: &dyn Fn()| {
            TreeLock::take(&directory, &tree(0, path), &impatient, tick).unwrap()
        };
        let [a, b] = ["/pv/a", "/pv/b"].map(|path| take(path, &|| ()).lock.unwrap());
        for path in ["/pv", "/pv/a", "/pv/a/inner"] {
            assert!(take(path, &|| a.advance()).has_seen_advance, "{path}");
            assert!(!take(path, &|| ()).has_seen_advance, "{path}");
        }
        assert!(!take("/pv/a", &|| b.advance()).has_seen_advance);
    }
}
