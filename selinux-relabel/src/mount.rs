//! The mount table: what can hold labels, and which paths are the same files.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::error::Context;
use crate::{Label, Result};

/// The thread's own, since a runtime may enter a namespace on one thread only.
const MOUNTINFO: &str = "/proc/thread-self/mountinfo";
/// Reads to make while mounts keep changing under them.
const READ_ATTEMPTS: usize = 3;
/// One table may serve the small volumes of a pod, but not a run that takes minutes.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// Without a policy no mount says `seclabel`, and only the type tells that these hold no labels.
const NEVER_LABELLED: [&str; 7] = ["nfs", "nfs4", "cifs", "smb3", "vfat", "exfat", "autofs"];

/// A snapshot of the calling thread's mounts. Asking it touches no filesystem.
///
/// ```
/// use selinux_relabel::MountTable;
///
/// let mounts = MountTable::read()?;
/// assert!(mounts.is_mount_point("/proc"));
/// let (outer, inner) = (mounts.locate("/proc").unwrap(), mounts.locate("/proc/1").unwrap());
/// assert!(outer.contains(&inner));
/// # Ok::<(), selinux_relabel::Error>(())
/// ```
#[derive(Debug)]
pub struct MountTable {
    mounts: Vec<Mount>,
    policy_is_loaded: bool,
    /// False if mounts changed during every read: old kernels may then skip a line.
    is_whole: bool,
    read_at: Instant,
}

#[derive(Debug)]
pub(crate) struct Mount {
    pub id: u64,
    parent: u64,
    device: (u32, u32),
    /// The directory of the filesystem that appears at `point`.
    root: PathBuf,
    pub point: PathBuf,
    pub read_only: bool,
    filesystem: String,
    seclabel: bool,
    /// The value of `context=`.
    pub context: Option<Label>,
}

/// Where files are in their filesystem, whichever bind mount leads to them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub(crate) device: (u32, u32),
    pub(crate) path: PathBuf,
    tmpfs: bool,
}

impl Location {
    /// Whether `other` is this place or lies beneath it.
    pub fn contains(&self, other: &Self) -> bool {
        self.device == other.device && beneath(&other.path, &self.path).is_some()
    }

    /// Whether one of the two contains the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }

    /// The path from the root of the filesystem. Audit records name an inode by its last part.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the filesystem is a tmpfs.
    pub fn is_on_tmpfs(&self) -> bool {
        self.tmpfs
    }
}

impl MountTable {
    /// Reads the table from `/proc`.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if `/proc` is not mounted, or a line is malformed.
    pub fn read() -> Result<Self> {
        let mut text = Vec::with_capacity(256 << 10);
        let mut is_whole = false;
        for _ in 0..READ_ATTEMPTS {
            text.clear();
            let mut file = File::open(MOUNTINFO).context("open", MOUNTINFO)?;
            file.read_to_end(&mut text).context("read", MOUNTINFO)?;
            let mut changed = [PollFd::new(file.as_fd(), PollFlags::POLLPRI)];
            is_whole = poll(&mut changed, PollTimeout::ZERO) == Ok(0);
            if is_whole {
                break;
            }
        }
        let table = Self::parse(&text).ok_or(nix::Error::EBADMSG).context("parse", MOUNTINFO)?;
        Ok(Self { is_whole, ..table })
    }

    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let lines = text.split_inclusive(|&byte| byte == b'\n');
        let mounts: Vec<_> =
            lines.map(|line| Mount::parse(line.strip_suffix(b"\n")?)).collect::<Option<_>>()?;
        let policy_is_loaded = mounts.iter().any(|mount| mount.seclabel);
        Some(Self { mounts, policy_is_loaded, is_whole: true, read_at: Instant::now() })
    }

    /// Where an absolute path without symlinks lies. `None` if the table lacks its mount.
    pub fn locate(&self, path: impl AsRef<Path>) -> Option<Location> {
        self.serving(path.as_ref())?.locate(path.as_ref())
    }

    /// Whether the mount that serves an absolute path without symlinks can hold labels.
    ///
    /// Ask before touching a path that may be on a dead server.
    pub fn can_hold_labels(&self, path: impl AsRef<Path>) -> bool {
        self.serving(path.as_ref()).is_none_or(|mount| self.holds_labels(mount))
    }

    /// Whether something is mounted at an absolute path without symlinks.
    pub fn is_mount_point(&self, path: impl AsRef<Path>) -> bool {
        self.serving(path.as_ref()).is_some_and(|mount| mount.point == path.as_ref())
    }

    /// The mount points that show `location`, a part of it, or a directory above it.
    pub fn overlapping<'a>(&'a self, location: &Location) -> impl Iterator<Item = &'a Path> {
        let overlaps = |mount: &&Mount| {
            mount.device == location.device
                && (beneath(&mount.root, &location.path).or(beneath(&location.path, &mount.root)))
                    .is_some()
        };
        self.mounts.iter().filter(overlaps).map(|mount| &*mount.point)
    }

    pub(crate) fn mount_points(&self) -> impl Iterator<Item = &Path> {
        self.mounts.iter().map(|mount| &*mount.point)
    }

    pub(crate) fn holds_labels(&self, mount: &Mount) -> bool {
        if self.policy_is_loaded {
            mount.seclabel
        } else {
            !NEVER_LABELLED.contains(&mount.filesystem.as_str())
        }
    }

    pub(crate) fn is_fresh(&self) -> bool {
        self.read_at.elapsed() < FRESH_FOR
    }

    pub(crate) fn by_id(&self, id: u64) -> Option<&Mount> {
        self.mounts.iter().find(|mount| mount.id == id)
    }

    /// Follows `path` as the kernel would, so that a mount hidden by a later one is passed over.
    pub(crate) fn serving(&self, path: &Path) -> Option<&Mount> {
        let on_the_way: Vec<_> =
            self.mounts.iter().filter(|mount| beneath(path, &mount.point).is_some()).collect();
        let is_child = |mount: &Mount, of: &Mount| mount.parent == of.id && mount.id != of.id;
        let first = |wanted: &dyn Fn(&Mount) -> bool| {
            let found = on_the_way.iter().copied().filter(|mount| wanted(mount));
            found.min_by_key(|mount| mount.point.as_os_str().len())
        };
        let outermost = first(&|mount| !on_the_way.iter().any(|other| is_child(mount, other)));
        std::iter::successors(outermost, |current| first(&|mount| is_child(mount, current)))
            .take(on_the_way.len())
            .last()
    }

    /// What is mounted beneath `path` on `mount`, relative to `path`. `None` if there may be more.
    pub(crate) fn nested(&self, mount: &Mount, path: &Path) -> Option<Vec<PathBuf>> {
        let children = self.mounts.iter().filter(|other| other.parent == mount.id);
        let nested = children.filter_map(|child| beneath(&child.point, path));
        self.is_whole.then(|| nested.map(PathBuf::from).collect())
    }

    /// Every path that shows `location`.
    pub(crate) fn aliases(&self, location: &Location) -> impl Iterator<Item = PathBuf> {
        let same_device = self.mounts.iter().filter(|mount| mount.device == location.device);
        same_device
            .filter_map(|mount| Some(join(&mount.point, beneath(&location.path, &mount.root)?)))
            .filter(|alias| self.locate(alias).as_ref() == Some(location))
    }
}

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        let (id, parent) = (number(fields.next()?)?, number(fields.next()?)?);
        let (major, minor) = str::from_utf8(fields.next()?).ok()?.split_once(':')?;
        let root = fields.next()?;
        let point = unescape(fields.next()?);
        let own_options = fields.next()?;
        let mut fields = fields.skip_while(|&field| field != b"-").skip(1);
        let filesystem = String::from_utf8_lossy(fields.next()?).into_owned();
        let (source, shared_options) = (fields.next()?, fields.next()?);
        // NFS gives every mount the root `/`, and the real one in its source: `server:/export/dir`.
        let exported = source
            .windows(2)
            .position(|pair| pair == b":/")
            .filter(|_| filesystem.starts_with("nfs"));
        let root = exported.map_or(root, |colon| &source[colon + 1..]);
        let root = unescape(root.strip_suffix(b"//deleted").unwrap_or(root));
        let has = |list, wanted: &[u8]| options(list).any(|option| option == wanted);
        let context = options(shared_options)
            .find_map(|option| option.strip_prefix(b"context="))
            .and_then(|value| str::from_utf8(value).ok()?.trim_matches('"').parse().ok());
        Some(Self {
            id,
            parent,
            device: (major.parse().ok()?, minor.parse().ok()?),
            root,
            point,
            read_only: has(own_options, b"ro") || has(shared_options, b"ro"),
            filesystem,
            seclabel: has(shared_options, b"seclabel"),
            context,
        })
    }

    pub fn locate(&self, path: &Path) -> Option<Location> {
        let path = join(&self.root, beneath(path, &self.point)?);
        Some(Location { device: self.device, path, tmpfs: self.filesystem == "tmpfs" })
    }
}

/// `Path::strip_prefix` for normalised paths. It compares bytes, as a node has many mounts.
fn beneath<'a>(path: &'a Path, prefix: &Path) -> Option<&'a Path> {
    let prefix = prefix.as_os_str().as_bytes();
    let prefix = prefix.strip_suffix(b"/").unwrap_or(prefix);
    match path.as_os_str().as_bytes().strip_prefix(prefix)? {
        [b'/', rest @ ..] | rest @ [] => Some(Path::new(OsStr::from_bytes(rest))),
        _ => None,
    }
}

/// `Path::join`, without the trailing slash that an empty `rest` would add.
pub(crate) fn join(base: &Path, rest: &Path) -> PathBuf {
    if rest.as_os_str().is_empty() { base.into() } else { base.join(rest) }
}

fn number(field: &[u8]) -> Option<u64> {
    str::from_utf8(field).ok()?.parse().ok()
}

/// Splits at commas, but not at those of a quoted context.
fn options(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut quoted = false;
    list.split(move |&byte| {
        quoted ^= byte == b'"';
        byte == b',' && !quoted
    })
}

/// The kernel writes white space and backslashes in paths as `\ooo`.
fn unescape(mut field: &[u8]) -> PathBuf {
    if !field.contains(&b'\\') {
        return OsStr::from_bytes(field).into();
    }
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes).into(),
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NODE: &[u8] = b"\
28 1 254:0 / / rw,relatime shared:1 - ext4 /dev/vda rw,seclabel
30 28 254:0 /mnt/pv /pods/a/pv rw shared:1 master:2 - ext4 /dev/vda rw,seclabel
31 28 254:0 /mnt/pv/old//deleted /pods/b/sub ro - ext4 /dev/vda rw,seclabel
32 28 8:16 / /fixed rw - xfs /dev/sdb rw,context=\"u:object_r:t:s0:c1,c2\",attr2
33 28 0:50 / /nfs rw - nfs4 server:/x rw,rootcontext=u:object_r:t:s0
34 28 0:51 / /over/hidden rw - tmpfs  rw,seclabel
36 28 0:50 / /nfs-y rw - nfs4 [::1]:/y rw
35 28 0:52 / /over rw - tmpfs tmpfs ro,seclabel
";

    #[test]
    fn tells_what_each_mount_can_do() {
        let table = MountTable::parse(NODE).unwrap();
        let at = |path: &str| table.serving(Path::new(path)).unwrap();
        assert_eq!(at("/fixed/x").context, "u:object_r:t:s0:c1,c2".parse().ok());
        assert_eq!(at("/nfs").context, None);
        assert!(!table.can_hold_labels("/nfs/x") && table.can_hold_labels("/nfs2"));
        assert!(at("/pods/b/sub").read_only && at("/over").read_only && !at("/").read_only);
        assert_eq!(at("/over/hidden/x").id, 35);
    }

    #[test]
    fn sees_through_bind_mounts() {
        let table = MountTable::parse(NODE).unwrap();
        let volume = table.locate("/pods/a/pv").unwrap();
        assert!(volume.contains(&table.locate("/pods/b/sub").unwrap()));
        assert!(!volume.overlaps(&table.locate("/mnt/pv2").unwrap()));
        assert!(!table.locate("/nfs").unwrap().overlaps(&table.locate("/nfs-y").unwrap()));
        let aliases: Vec<_> = table.aliases(&volume).collect();
        assert_eq!(aliases, [Path::new("/mnt/pv"), Path::new("/pods/a/pv")]);
    }

    #[test]
    fn a_table_that_is_cut_short_is_no_table() {
        let cuts = (1..NODE.len()).filter(|&length| NODE[length - 1] != b'\n');
        assert!(cuts.map(|length| MountTable::parse(&NODE[..length])).all(|t| t.is_none()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_mount_point_survives_escaping(
            name in prop::collection::vec(prop_oneof![1..=255_u8, Just(b'\\'), b'0'..b'8'], 1..30),
        ) {
            let mut line = b"5 1 0:1 / /".to_vec();
            for &byte in &name {
                match byte {
                    b' ' | b'\t' | b'\n' | b'\\' => line.extend(format!("\\{byte:03o}").bytes()),
                    _ => line.push(byte),
                }
            }
            line.extend(b" rw - tmpfs tmpfs rw\n");
            let table = MountTable::parse(&line).unwrap();
            prop_assert_eq!(&table.mounts[0].point.as_os_str().as_bytes()[1..], name);
        }
    }
}
