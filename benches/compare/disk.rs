//! A disk that takes a while for each read: a loop device on an image that FUSE serves.
//!
//! Any number of reads can wait at once, as on a cloud's block storage. Writes take no extra time.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{io, thread};

use fuser::{
    BackgroundSession, Config, FileAttr, FileHandle, FileType, Filesystem, INodeNo, InitFlags,
    KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyWrite, Request, WriteFlags,
};

struct Image {
    file: File,
    delay: Duration,
    later: Sender<(Instant, ReplyData, Vec<u8>)>,
}

/// Mounts `image` over itself, so that each read of it takes `delay`.
pub fn slow_down(image: &Path, delay: Duration) -> BackgroundSession {
    let (later, waiting) = mpsc::channel::<(Instant, ReplyData, Vec<u8>)>();
    thread::spawn(move || {
        for (due, reply, data) in waiting {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            reply.data(&data);
        }
    });
    let file = File::options().read(true).write(true).open(image).unwrap();
    fuser::spawn_mount(Image { file, delay, later }, image, &Config::default()).unwrap()
}

impl Filesystem for Image {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        config.add_capabilities(InitFlags::FUSE_ASYNC_DIO).unwrap();
        config.set_max_background(256).unwrap();
        Ok(())
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = FileAttr {
            ino,
            kind: FileType::RegularFile,
            size: self.file.metadata().unwrap().len(),
            blocks: 0,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            perm: 0o600,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            flags: 0,
            blksize: 4096,
        };
        reply.attr(&Duration::from_secs(3600), &attributes);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let (due, mut data) = (Instant::now() + self.delay, vec![0; size as usize]);
        self.file.read_exact_at(&mut data, offset).unwrap();
        self.later.send((due, reply, data)).unwrap();
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        self.file.write_all_at(data, offset).unwrap();
        reply.written(data.len().try_into().unwrap());
    }
}
