//! Reading a directory in chunks, each of which ends at a position that can be returned to.

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use walkdir::cursor::{Dir, ReadDir, ReadDirBuffer, ReadDirEntry};
use walkdir::os::unix::DirEntryExt;

/// A chunk ends once it has this many subdirectories, since they wait for longer than files do.
const MOST_SUBDIRECTORIES: usize = 512;
/// More entries than one `getdents` call can return.
const MORE_THAN_A_BUFFER: usize = 2048;

/// An open directory that has not been read to its end.
pub(super) struct OpenListing {
    pub fd: Arc<OwnedFd>,
    pub entries: ReadDir,
    /// Whether the reader's current entry belongs to the next chunk.
    holds_an_entry: bool,
}

#[derive(Default)]
pub(super) struct Chunk {
    pub files: Names,
    pub subdirectories: Names,
    pub errors: Vec<Errno>,
}

/// What is left to read of a directory. If both fields are `None`, nothing has been read yet.
pub(super) struct Rest {
    /// Where a new reader finds the next entry, if the filesystem tells.
    pub offset: Option<libc::off_t>,
    pub listing: Option<Box<OpenListing>>,
}

impl Clone for Rest {
    /// Only one thread can hold the open listing, so a copy has just the offset.
    fn clone(&self) -> Self {
        Self { offset: self.offset, listing: None }
    }
}

/// One entry of a directory, as it was listed.
#[derive(Clone, Copy)]
pub(super) struct DirectoryEntry<'a> {
    pub name: &'a CStr,
    pub inode: u64,
}

/// Entries, with their names packed into one allocation.
#[derive(Default)]
pub(super) struct Names {
    bytes: Vec<u8>,
    /// Where each name starts, and its inode number.
    index: Vec<(usize, u64)>,
}

impl Names {
    pub fn push(&mut self, name: &[u8], inode: u64) {
        self.index.push((self.bytes.len(), inode));
        self.bytes.extend_from_slice(name);
        self.bytes.push(0);
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn get(&self, position: usize) -> DirectoryEntry<'_> {
        let (start, inode) = self.index[position];
        let name = CStr::from_bytes_until_nul(&self.bytes[start..]).expect("`push` adds the NUL");
        DirectoryEntry { name, inode }
    }
}

impl OpenListing {
    /// The listing takes over `reader`, while `fd` is for the threads that visit the entries.
    pub fn new(fd: Arc<OwnedFd>, reader: OwnedFd, buffer: ReadDirBuffer) -> nix::Result<Self> {
        let entries = Dir::from(reader).read_dir(buffer).map_err(|error| errno(&error))?;
        Ok(Self { fd, entries, holds_an_entry: false })
    }

    /// Reads `size` entries, and then those that are left in the reader's buffer. The chunk thus
    /// ends at the descriptor's position, where a new reader could continue. Unless the directory
    /// has ended, that position is returned as a closed [`Rest`].
    pub fn read(&mut self, size: usize) -> (Chunk, Option<Rest>) {
        let mut chunk = Chunk::default();
        if let (true, Some(entry)) = (self.holds_an_entry, self.entries.current()) {
            chunk.push(&entry);
        }
        self.holds_an_entry = false;
        while chunk.files.len() + chunk.errors.len() < size
            && chunk.subdirectories.len() < MOST_SUBDIRECTORIES
        {
            match self.entries.next() {
                None => return (chunk, None),
                Some(Ok(entry)) => chunk.push(&entry),
                // If reading the directory failed, the reader ends. If only examining one entry
                // failed, it goes on.
                Some(Err(error)) => chunk.errors.push(errno(&error)),
            }
        }

        // The reader does not tell when its buffer is used up, but the descriptor's position moves.
        let position = |directory: &Dir| lseek(directory, 0, Whence::SeekCur).ok();
        let end = position(self.entries.dir());
        for _ in 0..MORE_THAN_A_BUFFER {
            match self.entries.next() {
                None => return (chunk, None),
                Some(Ok(entry)) if position(entry.parent()) == end => chunk.push(&entry),
                Some(Ok(_)) => {
                    self.holds_an_entry = true;
                    return (chunk, Some(Rest { offset: end, listing: None }));
                }
                Some(Err(error)) => chunk.errors.push(errno(&error)),
            }
        }
        (chunk, Some(Rest { offset: None, listing: None }))
    }
}

impl Chunk {
    fn push(&mut self, entry: &ReadDirEntry<'_>) {
        let names =
            if entry.file_type().is_dir() { &mut self.subdirectories } else { &mut self.files };
        names.push(entry.file_name().as_bytes(), entry.ino());
    }
}

pub(super) fn errno(error: &io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}
