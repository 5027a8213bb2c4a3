//! Slow storage: a FUSE pass-through that answers each label read and write 2 ms late.
//!
//! Any number of calls can wait at once, as on a network. Names are served without delay.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{fs, thread};

use fuser::{
    BackgroundSession, Config, Errno, FileAttr, FileHandle, FileType, Filesystem, Generation,
    INodeNo, ReplyAttr, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyXattr, Request,
};
use rustix::fs::{XattrFlags, lgetxattr, lsetxattr};

const DELAY: Duration = Duration::from_millis(2);
/// Long, so that tools that work by path are not charged for looking it up again.
const CACHED_FOR: Duration = Duration::from_secs(3600);

type Answer = Box<dyn FnOnce() + Send>;

struct Inode {
    path: PathBuf,
    kind: FileType,
    children: BTreeMap<OsString, INodeNo>,
}

struct Slow {
    /// Inode 1 comes first.
    inodes: Vec<Inode>,
    later: Sender<(Instant, Answer)>,
}

pub fn mount(stored: &Path, point: &Path) -> BackgroundSession {
    let (later, waiting) = mpsc::channel::<(Instant, Answer)>();
    thread::spawn(move || {
        for (due, answer) in waiting {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            answer();
        }
    });
    let mut slow = Slow { inodes: Vec::new(), later };
    slow.add(stored.into());
    fuser::spawn_mount(slow, point, &Config::default()).unwrap()
}

impl Slow {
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
        let (kind, time) = (self.inode(ino).kind, UNIX_EPOCH);
        FileAttr {
            ino,
            kind,
            size: 0,
            blocks: 0,
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            perm: 0o755,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            flags: 0,
            blksize: 4096,
        }
    }

    fn delay(&self, answer: impl FnOnce() + Send + 'static) {
        self.later.send((Instant::now() + DELAY, Box::new(answer))).unwrap();
    }
}

impl Filesystem for Slow {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match self.inode(parent).children.get(name) {
            Some(&child) => reply.entry(&CACHED_FOR, &self.attributes(child), Generation(0)),
            None => reply.error(Errno::ENOENT),
        }
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&CACHED_FOR, &self.attributes(ino));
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
        reply.ok();
    }

    fn getxattr(&self, _: &Request, ino: INodeNo, name: &OsStr, size: u32, reply: ReplyXattr) {
        let mut value = [0; 256];
        let length = lgetxattr(&self.inode(ino).path, name, &mut value);
        self.delay(move || match length {
            Ok(length) if size == 0 => reply.size(length.try_into().unwrap()),
            Ok(length) => reply.data(&value[..length]),
            Err(errno) => reply.error(Errno::from_i32(errno.raw_os_error())),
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
        lsetxattr(&self.inode(ino).path, name, value, XattrFlags::empty()).unwrap();
        self.delay(|| reply.ok());
    }
}
