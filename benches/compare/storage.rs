//! Volumes on each kind of storage, mounted where kubelet would put them.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::statfs::{EXT4_SUPER_MAGIC, statfs};
use nix::unistd::{chdir, fchdir};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::disk;
use crate::server::{Latency, Server};
use crate::shapes::{LABELS, Shape};

pub const ATTRIBUTE: &CStr = c"security.selinux";
pub const POD: &str = "/var/lib/kubelet/pods/44d24068-8a44-493e-a299-a4bb5dce3949";
const VOLUME: &str = "volumes/kubernetes.io~csi/pvc-7c1e9a52-0b6f-4d38-a1f4-93e2c5d8b607/mount";
/// On a disk, unlike `/tmp` on many systems.
const SCRATCH: &str = "/var/tmp";

pub fn sh(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

pub fn enter_private_namespace() {
    unshare(CloneFlags::CLONE_NEWNS).expect("the benchmark needs root");
    sh(
        "mount -n --make-rprivate /; for d in /run /var/lib; do mount -n -t tmpfs -o mode=755 tmpfs $d; done",
    );
    // The floor keeps every directory open.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
}

/// Trees with more directories are only verified, where opening them may take time.
const MOST_OPEN: usize = 4096;

type Listing = BTreeMap<PathBuf, Vec<CString>>;

pub struct Volume {
    pub top: PathBuf,
    pub files: usize,
    /// Where labels are verified: the top, or what lies behind slow storage.
    stored: PathBuf,
    listed: OnceCell<Listing>,
    turn: Cell<usize>,
    server: Option<Server>,
    /// The loop device of a slow disk, which lasts while it is open, and what serves its image.
    disk: Option<(String, File, fuser::BackgroundSession)>,
    scratch: TempDir,
}

impl Volume {
    /// On the machine's own disk if that is ext4 and ext4 is asked for; XFS is always a loop mount.
    pub fn on(filesystem: &str, build: Shape, files: usize) -> Self {
        Self::at(Path::new(POD).join(VOLUME), filesystem, build, files)
    }

    /// The same at any path.
    pub fn at(top: PathBuf, filesystem: &str, build: Shape, files: usize) -> Self {
        let volume = Self::unmounted(top, files);
        let (top, scratch) = (volume.top.display(), volume.scratch.path().display());
        let loop_mount = |mkfs| {
            format!(
                "truncate -s 8G {scratch}/image; {mkfs} {scratch}/image; mount -n -o loop {scratch}/image {top}"
            )
        };
        sh(&match filesystem {
            "tmpfs" => format!("mount -n -t tmpfs -o nr_inodes=0 tmpfs {top}"),
            "xfs" => loop_mount("mkfs.xfs -q"),
            _ if statfs(SCRATCH).unwrap().filesystem_type() == EXT4_SUPER_MAGIC => {
                format!("mount -n --bind {scratch} {top}")
            }
            _ => loop_mount("mkfs.ext4 -q -N 1200000"),
        });
        build(&volume.top, files);
        volume
    }

    pub fn slow(build: Shape, files: usize, latency: Latency) -> Self {
        let mut volume = Self::unmounted(Path::new(POD).join(VOLUME), files);
        volume.stored = volume.scratch.path().into();
        build(&volume.stored, files);
        volume.server = Some(Server::mount(&volume.stored, &volume.top, latency));
        volume
    }

    /// On an ext4 disk that takes `delay` for each read.
    pub fn on_a_slow_disk(build: Shape, files: usize, delay: Duration) -> Self {
        let mut volume = Self::unmounted(Path::new(POD).join(VOLUME), files);
        // In memory, so that only the delay is timed.
        let image = "/run/image";
        sh(&format!(
            "truncate -s 4G {image}; mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 {image}"
        ));
        let session = disk::slow_down(image.as_ref(), delay);
        let made =
            Command::new("losetup").args(["--find", "--show", "--direct-io=on", image]).output();
        let device = String::from_utf8(made.unwrap().stdout).unwrap().trim().to_owned();
        let open = File::open(&device).unwrap();
        sh(&format!("losetup --detach {device}; mount -n {device} {}", volume.top.display()));
        volume.disk = Some((device, open, session));
        build(&volume.top, files);
        volume
    }

    fn unmounted(top: PathBuf, files: usize) -> Self {
        fs::create_dir_all(&top).unwrap();
        let scratch = tempfile::tempdir_in(SCRATCH).unwrap();
        Self {
            stored: top.clone(),
            top,
            files,
            listed: OnceCell::new(),
            turn: Cell::new(0),
            server: None,
            disk: None,
            scratch,
        }
    }

    pub fn label(&self) -> &'static str {
        LABELS[self.turn.get() % 2]
    }

    pub fn next_label(&self) -> &'static str {
        self.turn.set(self.turn.get() + 1);
        self.label()
    }

    /// Writes back what the last run changed, so that the next does not pay for it.
    pub fn settle(&self, drop_caches: bool) {
        // Twice, for a loop mount's image.
        sh("sync; sync");
        if drop_caches {
            fs::write("/proc/sys/vm/drop_caches", "3").unwrap();
        }
        if let Some((device, ..)) = &self.disk {
            sh(&format!("umount -n {device}; mount -n {device} {}", self.top.display()));
        }
    }

    /// Calls `visit` on every core for each entry, with the thread in that entry's directory.
    ///
    /// The time that it returns leaves out listing the names and opening the directories.
    pub fn for_each_name(&self, visit: impl Fn(&CStr) + Sync) -> Duration {
        let listed = self.listed.get_or_init(|| list(&self.stored));
        assert!(listed.values().map(Vec::len).sum::<usize>() > self.files);
        let open = |path| (listed.len() <= MOST_OPEN).then(|| File::open(path).unwrap());
        let opened: Vec<_> =
            listed.iter().map(|(path, names)| ((path, open(path)), names)).collect();
        let batches: Vec<_> = opened
            .iter()
            .flat_map(|(fd, names)| names.chunks(1024).map(move |batch| (fd, batch)))
            .collect();
        let next = AtomicUsize::new(0);
        let started = Instant::now();
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().unwrap().get() {
                scope.spawn(|| {
                    unshare(CloneFlags::CLONE_FS).unwrap();
                    while let Some(((path, directory), names)) =
                        batches.get(next.fetch_add(1, Relaxed))
                    {
                        directory.as_ref().map_or_else(|| chdir(*path), fchdir).unwrap();
                        for name in *names {
                            visit(name);
                        }
                    }
                });
            }
        });
        started.elapsed()
    }

    pub fn verify(&self, label: &str) {
        self.for_each_name(|name| assert_eq!(label_of(name), label, "{name:?}"));
    }

    /// For each hundred entries of a directory, a line with the directory and their names.
    pub fn hundreds(&self) -> String {
        let mut lines = Vec::new();
        for (directory, names) in self.listed.get_or_init(|| list(&self.stored)) {
            let Ok(directory) = directory.strip_prefix(&self.stored) else { continue };
            for hundred in names.chunks(100) {
                let names: Vec<_> = hundred.iter().map(|name| name.to_str().unwrap()).collect();
                lines.push(format!("{} {}", self.top.join(directory).display(), names.join(" ")));
            }
        }
        lines.push(format!("{} .", self.top.display()));
        lines.join("\n")
    }

    /// In nanoseconds.
    pub fn newest_change(&self) -> i64 {
        let newest = AtomicI64::new(0);
        self.for_each_name(|name| {
            let stat = nix::sys::stat::lstat(name).unwrap();
            newest.fetch_max(stat.st_ctime * 1_000_000_000 + stat.st_ctime_nsec, Relaxed);
        });
        newest.into_inner()
    }
}

/// Of all files beneath it, in bytes.
pub fn size_of(directory: &str) -> u64 {
    WalkDir::new(directory).into_iter().map(|entry| entry.unwrap().metadata().unwrap().len()).sum()
}

pub fn label_of(path: impl rustix::path::Arg) -> String {
    let mut value = [0; 128];
    let length = rustix::fs::lgetxattr(path, ATTRIBUTE, &mut value).unwrap();
    str::from_utf8(&value[..length]).unwrap().trim_end_matches('\0').into()
}

/// Each directory's names, in the order that it gives them. The top is a name in its parent.
fn list(top: &Path) -> Listing {
    let mut listed = Listing::new();
    for path in WalkDir::new(top).into_iter().map(|entry| entry.unwrap().into_path()) {
        let name = CString::new(path.file_name().unwrap().as_bytes()).unwrap();
        listed.entry(path.parent().unwrap().into()).or_default().push(name);
    }
    listed
}

impl Drop for Volume {
    fn drop(&mut self) {
        if self.server.take().is_none() {
            sh(&format!("umount -n {}", self.top.display()));
        }
    }
}
