//! The files that hold a tree's old labels.
//!
//! The [survey](super::survey) writes each wrong entry's name, identity and label to a record, and
//! the labelling starts only when that is safely on disk. This is its format, version 1:
//!
//! ```text
//! a header line | length, segment | length, segment | ... | summary, length
//! ```
//!
//! Each part is [sealed](crate::fs::sealed). A segment stands alone and has a bounded size, so
//! neither writing nor reading needs memory for the whole tree. The file is named `HASH.partial`
//! while it is being written, and `HASH-N.labels` once it is whole and on disk.
//!
//! The [`late`] entries of that record are in `HASH-N.late`, version 1, if there are
//! any. It has its own header line and no summary. A crash can tear its last segment, whose entry
//! had then not been labelled.

mod late;
mod links;

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};

pub(crate) use self::late::{Directories, Gaps, LateRecord, Recorded};
pub(crate) use self::links::Links;
pub use self::links::OutsideLinks;
use super::checkpoint::RunIdentity;
use crate::fs::clock::Moment;
use crate::fs::sealed::{seal, stable_hash, unseal};
use crate::fs::sys::Times;
use crate::fs::walk::{EntryList, WorkLeft};

const HEADER: &[u8] = b"selinux-relabel record 1\n";
const LATE_HEADER: &[u8] = b"selinux-relabel late 1\n";
const LATE: &str = "late";
const DIRECTORIES_HEADER: &[u8] = b"selinux-relabel directories 2\n";
const DIRECTORIES: &str = "directories";
const FINISHED: &str = "labels";
const LENGTH: u64 = size_of::<u32>() as u64;

/// A label's bytes just as they were stored. `None` if there were none.
pub(crate) type Value = Option<Vec<u8>>;
type SegmentWork = (WorkLeft, Vec<Value>);

#[derive(Default, BorshSerialize, BorshDeserialize)]
pub(crate) struct Segment {
    pub entry_list: EntryList,
    /// What the entries' [tags](Tag) point to.
    pub labels: Vec<Value>,
}

/// What a record keeps for an entry: which inode it is, and the position of its label in a list.
#[derive(Clone, Copy)]
pub(crate) struct Tag(pub u64);

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Summary {
    pub subject: RunIdentity,
    /// The paths of the top, starting with the one that the run took.
    pub names: Vec<Vec<u8>>,
    pub top_value: Value,
    pub began: Moment,
    /// How many entries the run is to change, including the top.
    pub entries: u64,
    /// How many entries the segments name.
    pub listed: u64,
    pub links: Links,
    /// Version 1 has this byte, which means nothing in a whole record.
    pub unused: bool,
    /// How far the kernel's timestamps lagged behind `began`, in nanoseconds.
    pub lag: u64,
    /// What is left of the walk, if it was interrupted.
    pub left: Option<WorkLeft>,
}

/// The names of one tree's files in a directory of records.
pub(crate) struct RecordPaths {
    pub directory: PathBuf,
    tree: u64,
}

pub(crate) struct RecordFile {
    pub file: Arc<File>,
    /// Where the segments start, and where they end.
    start: u64,
    end: u64,
}

impl Tag {
    pub fn new(times: Times, label: u16) -> Self {
        // Filesystems soon reuse a deleted file's inode number, so the time of birth is added.
        let mut identity = [0; size_of::<u64>() + size_of::<i128>()];
        let (inode, born) = identity.split_at_mut(size_of::<u64>());
        inode.copy_from_slice(&times.inode.to_le_bytes());
        born.copy_from_slice(&times.born.to_le_bytes());
        Self(stable_hash(&identity) << u16::BITS | u64::from(label))
    }

    #[expect(clippy::cast_possible_truncation, reason = "it is the lowest bits")]
    pub fn label(self) -> u16 {
        self.0 as u16
    }

    pub fn inode(self) -> u64 {
        self.0 >> u16::BITS
    }

    pub fn is_of(self, times: Times) -> bool {
        self.0 == Self::new(times, self.label()).0
    }
}

impl Summary {
    /// The earliest timestamp that a change after the start of the survey can have.
    pub fn since(&self) -> Moment {
        self.began - Moment::from(self.lag)
    }
}

impl RecordPaths {
    pub fn new(directory: &Path, top: &Path) -> Self {
        Self { directory: directory.into(), tree: stable_hash(top.as_os_str().as_bytes()) }
    }

    fn partial(&self) -> PathBuf {
        self.directory.join(format!("{:016x}.partial", self.tree))
    }

    /// The names for this tree's finished records, in the order in which they are given out.
    fn finished(&self) -> impl Iterator<Item = PathBuf> {
        (0..u64::MAX).map(|n| self.directory.join(format!("{:016x}-{n}.{FINISHED}", self.tree)))
    }

    pub fn latest(&self) -> Option<(PathBuf, Summary)> {
        let path = self.finished().take_while(|path| path.exists()).last()?;
        let (_, summary) = RecordFile::open(&path).ok()?;
        Some((path, summary))
    }

    /// The directories that the survey which `began` then has met. They only save work, so any
    /// error means none.
    pub fn directories(&self, began: Moment) -> Directories {
        let bytes = fs::read(self.partial().with_extension(DIRECTORIES)).unwrap_or_default();
        let found: Option<(Moment, Directories)> = unseal(DIRECTORIES_HEADER, &bytes);
        found.filter(|(own, _)| *own == began).map(|(_, met)| met).unwrap_or_default()
    }

    pub fn keep_directories(&self, began: Moment, met: &Directories) {
        let file = create_private(&self.partial().with_extension(DIRECTORIES));
        _ = file.and_then(|file| file.write_all_at(&seal(DIRECTORIES_HEADER, &(began, met)), 0));
    }

    /// Tells without a write whether a record of this size could be kept.
    pub fn check_room(&self, bytes: u64) -> io::Result<()> {
        let directory = std::path::absolute(&self.directory)?;
        let existing = directory.ancestors().find(|part| part.exists()).unwrap_or(&directory);
        access(&existing.join("."), AccessFlags::W_OK)?;
        let room = statvfs(existing)?;
        let free = u128::from(room.blocks_free()) * u128::from(room.fragment_size());
        let is_full = room.blocks() > 0 && free <= bytes.into();
        if is_full { Err(nix::Error::ENOSPC.into()) } else { Ok(()) }
    }

    /// The file of an interrupted attempt, with its summary taken off.
    pub fn resume(&self) -> Option<(RecordFile, Summary)> {
        let file = File::options().read(true).write(true).open(self.partial()).ok()?;
        let (file, summary) = RecordFile::with_summary(file).ok()?;
        file.file.set_len(file.end).ok()?;
        Some((file, summary))
    }

    pub fn create(&self) -> io::Result<RecordFile> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        let file = create_private(&self.partial())?;
        file.write_all_at(HEADER, 0)?;
        let start = HEADER.len() as u64;
        Ok(RecordFile { file: file.into(), start, end: start })
    }

    /// Gives the file its lasting name, and returns once it would survive a power cut.
    pub fn keep(&self, file: &RecordFile) -> io::Result<PathBuf> {
        file.file.sync_all()?;
        let free = self.finished().find(|path| !path.exists()).expect("they do not run out");
        fs::rename(self.partial(), &free)?;
        let directory = std::path::absolute(&self.directory)?;
        // Each ancestor may have just been created, so it is synced too. One that cannot be opened
        // or synced was not made by us, so errors are ignored.
        for above in directory.ancestors().skip(1) {
            _ = File::open(above).and_then(|above| above.sync_all());
        }
        File::open(directory)?.sync_all().map(|()| free)
    }

    pub fn discard(&self) {
        _ = fs::remove_file(self.partial());
    }
}

pub(crate) fn finished_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == FINISHED));
    Ok(paths)
}

/// The `N` in the name of a finished record.
pub(crate) fn number_of(path: &Path) -> Option<u64> {
    path.file_stem()?.to_str()?.rsplit_once('-')?.1.parse().ok()
}

impl RecordFile {
    pub fn open(path: &Path) -> io::Result<(Self, Summary)> {
        Self::with_summary(File::open(path)?)
    }

    /// The late entries of the record at `path`, if it has any.
    pub fn open_late(path: &Path) -> io::Result<Option<Self>> {
        match File::open(path.with_extension(LATE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            file => Self::up_to_any_tear(file?),
        }
    }

    /// The same for adding to them. The file is on disk when this returns.
    pub fn append_to_late(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        let file = options.open(path.with_extension(LATE))?;
        file.write_all_at(LATE_HEADER, 0)?;
        let late = Self::up_to_any_tear(file)?.ok_or_else(damaged)?;
        late.file.set_len(late.end)?;
        File::open(std::path::absolute(path)?.with_file_name(""))?.sync_all()?;
        Ok(late)
    }

    /// `None` if even the header is torn.
    fn up_to_any_tear(file: File) -> io::Result<Option<Self>> {
        if file.metadata()?.len() < LATE_HEADER.len() as u64 {
            return Ok(None);
        }
        let mut late = Self::after(LATE_HEADER, file)?;
        let whole = late.places().map_while(Result::ok).take_while(|&place| late.at(place).is_ok());
        let end = whole.last().map_or(late.start, |(start, length)| start + length);
        if !late.is_torn_from(end)? {
            let advice = "its .late file is damaged; without that file, the rest can be undone";
            return Err(io::Error::new(ErrorKind::InvalidData, advice));
        }
        late.end = end;
        Ok(Some(late))
    }

    /// Whether all from `offset` on is what a crash can leave: the start of one segment, then
    /// zeros.
    fn is_torn_from(&self, offset: u64) -> io::Result<bool> {
        let is_whole = |at| self.length_at(at).and_then(|n| self.at((at + LENGTH, n))).is_ok();
        if (offset..self.end).any(is_whole) {
            return Ok(false);
        }
        let rest = self.bytes(offset, self.end - offset)?;
        // A whole segment ends in a few zeros too.
        let zeros = rest.iter().rev().take_while(|&&byte| byte == 0).count();
        let written = (rest.len() - if zeros >= 8 { zeros } else { 0 }) as u64;
        Ok(written < LENGTH || written < LENGTH + self.length_at(offset)?)
    }

    fn after(header: &[u8], file: File) -> io::Result<Self> {
        let (start, end) = (header.len() as u64, file.metadata()?.len());
        let whole = Self { file: file.into(), start, end };
        if whole.bytes(0, start)? != header {
            return Err(io::Error::other("it is no record of a version that this release knows"));
        }
        Ok(whole)
    }

    fn with_summary(file: File) -> io::Result<(Self, Summary)> {
        let mut whole = Self::after(HEADER, file)?;
        let length = whole.length_at(whole.end - LENGTH)?;
        let start = (whole.end - LENGTH).checked_sub(length).ok_or_else(damaged)?;
        let summary = unseal(b"", &whole.bytes(start, length)?).ok_or_else(damaged)?;
        whole.end = start;
        Ok((whole, summary))
    }

    pub fn append(&mut self, segment: &Segment) -> io::Result<()> {
        let (sealed, length) = with_length(segment)?;
        self.write(&[&length[..], &sealed].concat())
    }

    pub fn close_with(&mut self, summary: &Summary) -> io::Result<()> {
        let (sealed, length) = with_length(summary)?;
        self.write(&[&sealed, &length[..]].concat())
    }

    /// Each segment from the `first` on, as the work of visiting its entries, and their labels.
    pub fn segments(&self, first: usize) -> impl Iterator<Item = io::Result<SegmentWork>> {
        self.places().skip(first).map(|place| self.at(place?))
    }

    /// Where each segment starts, and its length.
    pub fn places(&self) -> impl Iterator<Item = io::Result<(u64, u64)>> {
        let mut next = self.start;
        std::iter::from_fn(move || {
            let start = std::mem::replace(&mut next, self.end);
            let length = (start < self.end).then(|| self.length_at(start))?;
            let length = length.inspect(|length| next = start + LENGTH + length);
            Some(length.map(|length| (start + LENGTH, length)))
        })
    }

    fn at(&self, (start, length): (u64, u64)) -> io::Result<SegmentWork> {
        let sealed = self.bytes(start, length)?;
        let Segment { entry_list, labels } = unseal(b"", &sealed).ok_or_else(damaged)?;
        Ok((entry_list.to_work().ok_or_else(damaged)?, labels))
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.end)?;
        self.end += bytes.len() as u64;
        Ok(())
    }

    fn length_at(&self, offset: u64) -> io::Result<u64> {
        let bytes = self.bytes(offset, LENGTH)?.try_into().expect("so many were read");
        Ok(u32::from_le_bytes(bytes).into())
    }

    fn bytes(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        if offset + length > self.end {
            return Err(damaged());
        }
        let mut bytes = vec![0; length.try_into().map_err(io::Error::other)?];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn with_length(part: &impl BorshSerialize) -> io::Result<(Vec<u8>, [u8; 4])> {
    let sealed = seal(b"", part);
    let length = u32::try_from(sealed.len()).map_err(io::Error::other)?;
    Ok((sealed, length.to_le_bytes()))
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it is damaged")
}
