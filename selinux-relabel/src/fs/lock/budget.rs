//! The node's one budget of threads, which its walks share equally.
//!
//! A walk that has threads locks one byte of a shared file. Counting the locked bytes
//! tells each walk its share.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use libc::off_t;

use super::{Hold, is_taken, try_lock, unlock_all};

const FILE: &str = "budget-v1";
/// The most threads of all walks on the node. After a boot every pod starts at once, and their
/// volumes may all be on one server.
const THREADS: usize = 256;
/// The most walks that are counted. With more than this, each walk's share is down to the one
/// thread that it is always allowed.
const MOST_WALKS: off_t = 128;
/// A count is reused for this long times the number of walks. With more walks, counting takes
/// longer and one walk more or less matters less.
const COUNT_LASTS: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Share {
    file: File,
    walks: u32,
    counted_at: Option<Instant>,
}

impl Share {
    pub fn join(directory: &Path) -> io::Result<Self> {
        Ok(Self { file: super::open(directory, FILE)?, walks: 0, counted_at: None })
    }

    /// How many threads this walk may have now.
    pub fn threads(&mut self) -> io::Result<usize> {
        let is_new = self.counted_at.is_none();
        if self.counted_at.is_none_or(|at| at.elapsed() >= COUNT_LASTS * self.walks) {
            self.walks = self.count()?;
            self.counted_at = Some(Instant::now());
        }
        // The others keep their larger shares until they count again, so a new walk starts with less.
        let parts = if is_new { self.walks.pow(2) } else { self.walks };
        Ok((THREADS / parts as usize).max(1))
    }

    /// Moves to the first free byte, and counts this walk and the others.
    fn count(&self) -> io::Result<u32> {
        unlock_all(&self.file)?;
        let (mut walks, mut has_one) = (1, false);
        for byte in 0..MOST_WALKS {
            if !has_one && try_lock(&self.file, Hold::Exclusive, byte)? {
                has_one = true;
            } else if is_taken(&self.file, Hold::Exclusive, byte..byte + 1)? {
                walks += 1;
            } else if has_one && !is_taken(&self.file, Hold::Exclusive, byte..MOST_WALKS)? {
                break;
            }
        }
        Ok(walks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn walks_share_the_threads_and_get_them_back() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = scratch.path().join("locks");
        super::super::create(&directory).unwrap();
        let mut pair = [(); 2].map(|()| Share::join(&directory).unwrap());
        assert_eq!([0, 1, 1].map(|at| pair[at].threads().unwrap()), [256, 64, 128]);
        drop(pair);
        let mut shares: Vec<_> = (0..200).map(|_| Share::join(&directory).unwrap()).collect();
        let on_joining: Vec<_> = shares.iter_mut().map(|share| share.threads().unwrap()).collect();
        assert_eq!([0, 1, 49, 199].map(|at| on_joining[at]), [256, 64, 1, 1]);

        let (last, _middle) = (shares.pop().unwrap(), shares.swap_remove(70));
        drop(shares);
        assert_eq!(last.count().unwrap(), 2);
    }
}
