//! A file server: a FUSE pass-through that counts label calls, answers late, and can stop answering.
//!
//! Any number of calls can wait at once, as on a network. It serves the names that the directory had
//! when it was mounted. The benchmarks use it too.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{fs, io, thread};

use fuser::{
    BackgroundSession, Config, Errno, FileAttr, FileHandle, FileType, Filesystem, Generation,
    INodeNo, InitFlags, KernelConfig, ReplyAttr, ReplyDirectory, ReplyEmpty, ReplyEntry,
    ReplyXattr, Request,
};

/// Long, so that tools that work by path are not charged for looking it up again.
const CACHED_FOR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Default)]
pub struct Latency {
    /// Of each label read and write.
    pub delay: Duration,
    /// Whether lookups, listings and attributes take as long.
    pub delays_names: bool,
    /// Whether the kernel may look up several names of one directory at once, as it does on NFS.
    pub has_parallel_lookups: bool,
}

pub struct Server {
    pub state: Arc<State>,
    _session: BackgroundSession,
}

#[derive(Default)]
pub struct State {
    pub label_calls: AtomicU64,
    /// While it is set, label calls are accepted and not answered.
    pub is_hung: AtomicBool,
}

type Answer = Box<dyn FnOnce() + Send>;

struct Inode {
    path: PathBuf,
    kind: FileType,
    children: BTreeMap<OsString, INodeNo>,
}

struct PassThrough {
    /// Inode 1 comes first.
    inodes: Vec<Inode>,
    latency: Latency,
    state: Arc<State>,
    later: Sender<(Instant, Answer)>,
}

impl Server {
    pub fn mount(stored: impl AsRef<Path>, point: impl AsRef<Path>, latency: Latency) -> Self {
        let (later, waiting) = mpsc::channel::<(Instant, Answer)>();
        let state = Arc::new(State::default());
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for (due, answer) in waiting {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                while shared.is_hung.load(Relaxed) {
                    thread::sleep(Duration::from_millis(10));
                }
                answer();
            }
        });
        let mut served =
            PassThrough { inodes: Vec::new(), latency, state: Arc::clone(&state), later };
        served.add(stored.as_ref().into());
        fs::create_dir_all(&point).unwrap();
        Self { state, _session: fuser::spawn_mount(served, point, &Config::default()).unwrap() }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.state.is_hung.store(false, Relaxed);
    }
}

impl PassThrough {
    fn add(&mut self, path: PathBuf) -> INodeNo {
        let entries = fs::read_dir(&path);
        let kind = if entries.is_ok() { FileType::Directory } else { FileType::RegularFile };
        self.inodes.push(Inode { path, kind, children: BTreeMap::new() });
        let count = self.inodes.len();
        for entry in entries.into_iter().flatten().map(Result::unwrap) {
            let child = self.add(entry.path());
            self.inodes[count - 1].children.insert(entry.file_name(), child);
        }
        INodeNo(count as u64)
    }

    fn inode(&self, number: INodeNo) -> &Inode {
        &self.inodes[usize::try_from(number.0).unwrap() - 1]
    }

    fn attributes(&self, ino: INodeNo) -> FileAttr {
        let Inode { path, kind, .. } = self.inode(ino);
        let stored = path.symlink_metadata().unwrap();
        let since_1970 =
            Duration::new(stored.ctime().unsigned_abs(), stored.ctime_nsec().try_into().unwrap());
        FileAttr {
            ino,
            kind: *kind,
            size: 0,
            blocks: 0,
            atime: UNIX_EPOCH,
            mtime: stored.modified().unwrap(),
            ctime: UNIX_EPOCH + since_1970,
            crtime: UNIX_EPOCH,
            perm: 0o755,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            flags: 0,
            blksize: 4096,
        }
    }

    fn answer_late(&self, answer: impl FnOnce() + Send + 'static) {
        self.later.send((Instant::now() + self.latency.delay, Box::new(answer))).unwrap();
    }

    fn answer_about_a_name(&self, answer: impl FnOnce() + Send + 'static) {
        if self.latency.delays_names { self.answer_late(answer) } else { answer() }
    }
}

impl Filesystem for PassThrough {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        if self.latency.has_parallel_lookups {
            config.add_capabilities(InitFlags::FUSE_PARALLEL_DIROPS).unwrap();
        }
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.inode(parent).children.get(name).map(|&child| self.attributes(child));
        self.answer_about_a_name(move || match found {
            Some(attributes) => reply.entry(&CACHED_FOR, &attributes, Generation(0)),
            None => reply.error(Errno::ENOENT),
        });
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = self.attributes(ino);
        self.answer_about_a_name(move || reply.attr(&CACHED_FOR, &attributes));
    }

    fn readdir(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let mut rest = (1..).zip(&self.inode(ino).children).skip(offset.try_into().unwrap());
        _ = rest.any(|(next, (name, &child))| reply.add(child, next, self.inode(child).kind, name));
        self.answer_about_a_name(|| reply.ok());
    }

    fn getxattr(&self, _: &Request, ino: INodeNo, name: &OsStr, size: u32, reply: ReplyXattr) {
        let value = xattr::get(&self.inode(ino).path, name).unwrap();
        self.state.label_calls.fetch_add(1, Relaxed);
        self.answer_late(move || match value {
            Some(value) if size == 0 => reply.size(value.len().try_into().unwrap()),
            Some(value) => reply.data(&value),
            None => reply.error(Errno::ENODATA),
        });
    }

    fn setxattr(
        &self,
        _: &Request,
        ino: INodeNo,
        name: &OsStr,
        value: &[u8],
        _: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        xattr::set(&self.inode(ino).path, name, value).unwrap();
        self.state.label_calls.fetch_add(1, Relaxed);
        self.answer_late(|| reply.ok());
    }
}
