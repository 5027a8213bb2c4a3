//! The catalogue, kept in a file from one hook to the next.
//!
//! Before it labels a shared volume, a hook must know who else mounts it, which only the other
//! containers' bundles show. Without this file every hook would read all bundles. With it a hook
//! compares each bundle's stamp (inode and change time), and reads only the new ones. The file is
//! only a cache: if it is missing, damaged, of another version or cannot be written, the hook is
//! slower but decides the same.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use serde::{Deserialize, Serialize};

use super::catalogue::{Catalogue, Keep};
use crate::fs::cache_file;
use crate::fs::lock::SYSTEM_DIRECTORY;
use crate::kubelet::Root;

const FILE: &str = "bundles.json";
const LOCK_FILE: &str = "bundles.lock";
const VERSION: u32 = 1;
/// After a boot many hooks start at once. They wait this long for one of them to do the reading.
const PATIENCE: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
struct Index {
    version: u32,
    /// Kubelet's `pods` directory. The catalogue lists what each container mounts from outside its
    /// pod's directory, so it is valid only for the same kubelet root.
    pods: PathBuf,
    catalogue: Catalogue,
}

/// The up-to-date catalogue. It holds each bundle's owner, but not the bundle itself.
pub fn catalogue(more_roots: &[PathBuf], kubelet: &Root) -> Catalogue {
    let (directory, pods) = (Path::new(SYSTEM_DIRECTORY), kubelet.pod_directory(""));
    let _lock = wait_for_the_lock(directory);
    let mut index = (fs::read(directory.join(FILE)).ok())
        .and_then(|text| serde_json::from_slice::<Index>(&text).ok())
        .filter(|index| index.version == VERSION && index.pods == pods)
        .unwrap_or(Index { version: VERSION, pods, catalogue: Catalogue::default() });
    if index.catalogue.refresh(more_roots, kubelet, Keep::OnlyOwners).has_any
        && let Ok(text) = serde_json::to_vec(&index)
        && let Err(error) = cache_file::replace(&directory.join(FILE), &text)
    {
        tracing::debug!(%error, "the index of bundles was not saved");
    }
    index.catalogue
}

fn wait_for_the_lock(directory: &Path) -> Option<Flock<File>> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory).ok()?;
    let mut file = File::create(directory.join(LOCK_FILE)).ok()?;
    let started = Instant::now();
    loop {
        file = match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
            Err((file, Errno::EWOULDBLOCK)) if started.elapsed() < PATIENCE => file,
            locked => return locked.ok(),
        };
        thread::sleep(POLL_INTERVAL);
    }
}
