//! The mount table: what can hold labels, and which paths are the same files.
//!
//! A full node has thousands of mounts and asks about each, so no question scans the table. It is
//! sorted by mount point, and has an index by id and one by the place that each mount shows.

mod line;
mod location;

use std::cmp::Ordering;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub(crate) use self::line::Mount;
pub use self::location::Location;
use self::location::beneath;
pub(crate) use self::location::join;
use crate::error::Context;
use crate::fs::mutex::locked;
use crate::{Label, Result};

/// The calling thread's own table, since a runtime may enter a namespace on one thread only.
const MOUNTINFO: &str = "/proc/thread-self/mountinfo";
/// How often to read the table, at most, if mounts change during each read.
const READ_ATTEMPTS: usize = 3;
/// A table this young is used even if it is out of date, because on a busy node some mount has
/// always just changed.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// The most symlinks to follow in one path, which is the kernel's own limit.
const MOST_LINKS: usize = 40;
/// Filesystems that hold no labels. With no policy loaded no mount has the `seclabel` option, so
/// only the filesystem's type can tell.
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
    /// Sorted by the bytes of the mount point, and then by id.
    mounts: Vec<Mount>,
    by_id: OnceLock<Vec<usize>>,
    /// Sorted by device and root, and then as `mounts` is.
    by_place: OnceLock<Vec<usize>>,
    policy_is_loaded: bool,
    /// False if mounts changed during every read: old kernels may then skip a line.
    is_whole: bool,
    /// `None` for a table that was built from text.
    read_at: Option<Instant>,
    /// The file that was read, until the kernel signals a change on it.
    unchanged: Mutex<Option<File>>,
}

impl MountTable {
    /// Reads the table from `/proc`. It keeps that file open, to learn of changes.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if `/proc` is not mounted, or a line is malformed.
    pub fn read() -> Result<Self> {
        let mut attempts = 1;
        loop {
            let file = File::open(MOUNTINFO).context("open", MOUNTINFO)?;
            let table = Self::from_lines(BufReader::new(&file)).context("read", MOUNTINFO)?;
            let table = Self { read_at: Some(Instant::now()), ..table };
            tracing::debug!(mounts = table.mounts.len(), "read the mount table");
            if !has_changed(&file) {
                return Ok(Self { unchanged: Mutex::new(Some(file)), ..table });
            }
            if attempts == READ_ATTEMPTS {
                return Ok(Self { is_whole: false, ..table });
            }
            attempts += 1;
        }
    }

    /// Builds a table from text in the format of `/proc/self/mountinfo`, as a test may want to.
    ///
    /// ```
    /// use selinux_relabel::MountTable;
    ///
    /// let mounts = MountTable::from_mountinfo(
    ///     "1 0 8:0 / / rw - xfs /dev/sda rw,seclabel\n\
    ///      2 1 8:0 /disks/pv /pods/a/pv ro - xfs /dev/sda rw,seclabel\n\
    ///      3 1 0:50 / /share rw - nfs4 server:/share rw\n",
    /// )?;
    /// assert_eq!(mounts.locate("/pods/a/pv"), mounts.locate("/disks/pv"));
    /// assert!(mounts.is_read_only("/pods/a/pv") && !mounts.can_hold_labels("/share"));
    /// # Ok::<(), selinux_relabel::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if a line is malformed, or does not end in a newline.
    pub fn from_mountinfo(text: impl AsRef<[u8]>) -> Result<Self> {
        Self::from_lines(text.as_ref()).context("parse", "mountinfo")
    }

    fn from_lines(mut input: impl BufRead) -> io::Result<Self> {
        let (mut mounts, mut line) = (Vec::new(), Vec::new());
        while input.read_until(b'\n', &mut line)? > 0 {
            let mount = line.strip_suffix(b"\n").and_then(Mount::parse);
            mounts.push(mount.ok_or(nix::Error::EBADMSG)?);
            line.clear();
        }
        mounts.sort_unstable_by(|a, b| (bytes(&a.point), a.id).cmp(&(bytes(&b.point), b.id)));
        Ok(Self {
            policy_is_loaded: mounts.iter().any(|mount| mount.seclabel),
            mounts,
            by_id: OnceLock::new(),
            by_place: OnceLock::new(),
            is_whole: true,
            read_at: None,
            unchanged: Mutex::new(None),
        })
    }

    /// Whether nothing has been mounted or unmounted since the table was read. This costs one
    /// system call.
    pub(crate) fn is_current(&self) -> bool {
        // The kernel tells of a change only once, so the answer must be kept.
        let mut file = locked(&self.unchanged);
        if file.as_ref().is_some_and(has_changed) {
            *file = None;
        }
        file.is_some()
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

    /// The label that every file at an absolute path without symlinks has, if its mount holds no
    /// labels: that of its `context=` option, or else its filesystem's, such as `nfs_t`.
    ///
    /// `None` for a local filesystem without that option.
    pub fn fixed_label(&self, path: impl AsRef<Path>) -> Option<Label> {
        self.serving(path.as_ref())?.fixed_label()
    }

    /// Whether an absolute path without symlinks is on a mount that holds labels and has no server
    /// that could be dead.
    pub fn is_local(&self, path: impl AsRef<Path>) -> bool {
        let Some(mount) = self.serving(path.as_ref()) else { return true };
        self.holds_labels(mount) && mount.fixed_label().is_none()
    }

    /// Whether the mount that serves an absolute path without symlinks is read-only.
    pub fn is_read_only(&self, path: impl AsRef<Path>) -> bool {
        self.serving(path.as_ref()).is_some_and(|mount| mount.read_only)
    }

    /// Whether something is mounted at an absolute path without symlinks.
    pub fn is_mount_point(&self, path: impl AsRef<Path>) -> bool {
        self.serving(path.as_ref()).is_some_and(|mount| *mount.point == *path.as_ref())
    }

    /// The mount points that show `location`, a part of it, or a directory above it.
    pub fn overlapping<'a>(&'a self, location: &Location) -> impl Iterator<Item = &'a Path> {
        let parts = self.rooted(location.device, |root| compare_with_beneath(root, &location.path));
        let parts = parts.iter().map(|&index| &self.mounts[index]);
        let parts = parts.filter(|mount| *mount.root != location.path);
        self.showing(location).chain(parts).map(|mount| &*mount.point)
    }

    /// The mount points beneath an absolute path without symlinks, in a fixed order.
    pub fn mount_points_beneath(&self, path: &Path) -> impl Iterator<Item = &Path> {
        self.beneath(path).map(|mount| &*mount.point)
    }

    /// Resolves the symlinks in an absolute path, as far as they are on [local](Self::is_local)
    /// mounts. The rest, and whatever does not exist, stays as it is spelled.
    ///
    /// Unlike the table's other methods, this reads the filesystem.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        let (mut done, mut left) = (PathBuf::new(), path.as_ref().to_owned());
        let mut links = 0;
        loop {
            let mut components = left.components();
            match components.next() {
                None => return done,
                Some(Component::ParentDir) => _ = done.pop(),
                Some(Component::CurDir) => {}
                Some(component) => done.push(component),
            }
            left = components.as_path().into();
            if links < MOST_LINKS
                && self.is_local(&done)
                && let Ok(target) = fs::read_link(&done)
            {
                done.pop();
                left = target.join(left);
                links += 1;
            }
        }
    }

    /// The mounts through which all of `location` can be reached.
    pub(crate) fn showing<'a>(&'a self, location: &Location) -> impl Iterator<Item = &'a Mount> {
        self.groups_showing(location).flatten().map(|&index| &self.mounts[index])
    }

    /// Every path that shows `location`, but for those that are mounted beneath `except`.
    ///
    /// Every pod on a node may mount the same volume, so the mounts beneath `except` are skipped as
    /// one range instead of being looked at one by one.
    #[doc(hidden)]
    pub fn aliases(
        &self,
        location: &Location,
        except: Option<&Path>,
    ) -> impl Iterator<Item = PathBuf> {
        let outside = self.groups_showing(location).flat_map(move |group| {
            let inside = except.map_or(0..0, |except| {
                equal_range(group, |&index| compare_with_beneath(&self.mounts[index].point, except))
            });
            group[..inside.start].iter().chain(&group[inside.end..])
        });
        outside
            .map(|&index| &self.mounts[index])
            .filter_map(|mount| Some(join(&mount.point, beneath(&location.path, &mount.root)?)))
            .filter(|alias| self.locate(alias).as_ref() == Some(location))
    }

    /// The mounts beneath `path`, hidden ones included.
    pub(crate) fn beneath(&self, path: &Path) -> impl Iterator<Item = &Mount> {
        let found = equal_range(&self.mounts, |mount| compare_with_beneath(&mount.point, path));
        self.mounts[found].iter().filter(move |mount| *mount.point != *path)
    }

    pub(crate) fn holds_labels(&self, mount: &Mount) -> bool {
        let filesystem = &*mount.filesystem;
        if self.policy_is_loaded { mount.seclabel } else { !NEVER_LABELLED.contains(&filesystem) }
    }

    /// Whether the table is [current](Self::is_current) or under a second old. A run that is given
    /// any other table reads its own.
    pub(crate) fn is_fresh(&self) -> bool {
        self.read_at.is_none_or(|at| at.elapsed() < FRESH_FOR) || self.is_current()
    }

    pub(crate) fn is_outdated(&self) -> bool {
        self.read_at.is_some() && !self.is_current()
    }

    pub(crate) fn by_id(&self, id: u64) -> Option<&Mount> {
        let by_id = self.by_id.get_or_init(|| self.sorted_by(|mount| mount.id));
        let position = by_id.binary_search_by_key(&id, |&index| self.mounts[index].id).ok()?;
        Some(&self.mounts[by_id[position]])
    }

    /// The mount that `path` is on. It follows the path as the kernel would, so that a mount hidden
    /// by a later one is passed over.
    pub(crate) fn serving(&self, path: &Path) -> Option<&Mount> {
        let at = |point| &self.mounts[equal_range(&self.mounts, |m| bytes(&m.point).cmp(point))];
        let on_the_way: Vec<_> = prefixes(path).flat_map(at).collect();
        let is_child = |mount: &Mount, of: &Mount| mount.parent == of.id && mount.id != of.id;
        let first =
            |wanted: &dyn Fn(&Mount) -> bool| on_the_way.iter().copied().find(|m| wanted(m));
        let outermost = first(&|mount| !on_the_way.iter().any(|other| is_child(mount, other)));
        std::iter::successors(outermost, |current| first(&|mount| is_child(mount, current)))
            .take(on_the_way.len())
            .last()
    }

    /// The mount points beneath `path` on `mount`, relative to `path`. `None` if the table may lack
    /// some.
    pub(crate) fn nested(&self, mount: &Mount, path: &Path) -> Option<Vec<PathBuf>> {
        let children = self.beneath(path).filter(|other| other.parent == mount.id);
        let nested = children.filter_map(|child| beneath(&child.point, path));
        self.is_whole.then(|| nested.map(PathBuf::from).collect())
    }

    /// For `location` and each directory above it, the mounts that have it as their root.
    fn groups_showing<'a>(&'a self, location: &Location) -> impl Iterator<Item = &'a [usize]> {
        prefixes(&location.path)
            .map(|path| self.rooted(location.device, |root| bytes(root).cmp(path)))
    }

    /// The mounts of `device` for whose root `compare` says `Equal`.
    fn rooted(&self, device: (u32, u32), compare: impl Fn(&Path) -> Ordering) -> &[usize] {
        let by_place = self
            .by_place
            .get_or_init(|| self.sorted_by(|mount| (mount.device, bytes(&mount.root))));
        &by_place[equal_range(by_place, |&index| {
            let mount = &self.mounts[index];
            mount.device.cmp(&device).then_with(|| compare(&mount.root))
        })]
    }

    fn sorted_by<'a, K: Ord>(&'a self, key: impl Fn(&'a Mount) -> K) -> Vec<usize> {
        let mut indices: Vec<_> = (0..self.mounts.len()).collect();
        indices.sort_by_key(|&index| key(&self.mounts[index]));
        indices
    }
}

fn has_changed(mountinfo: &File) -> bool {
    poll(&mut [PollFd::new(mountinfo.as_fd(), PollFlags::POLLPRI)], PollTimeout::ZERO) != Ok(0)
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// `/`, `/a` and `/a/b` for `/a/b`.
fn prefixes(path: &Path) -> impl Iterator<Item = &[u8]> {
    let path = bytes(path);
    let is_end = move |&end: &usize| end == 1 || path.get(end).is_none_or(|&byte| byte == b'/');
    (1..=path.len()).filter(is_end).map(|end| &path[..end])
}

/// The run of `sorted` for which `compare` says `Equal`.
fn equal_range<T>(sorted: &[T], compare: impl Fn(&T) -> Ordering) -> Range<usize> {
    let start = sorted.partition_point(|item| compare(item).is_lt());
    if !sorted.get(start).is_some_and(|item| compare(item).is_eq()) {
        return start..start;
    }
    start..start + sorted[start..].partition_point(|item| compare(item).is_eq())
}

/// Where `path` sorts in relation to the paths beneath `directory`: `Equal` if it is among them.
fn compare_with_beneath(path: &Path, directory: &Path) -> Ordering {
    let directory = bytes(directory).strip_suffix(b"/").unwrap_or(bytes(directory));
    match bytes(path).strip_prefix(directory) {
        Some(rest) => rest.first().cmp(&Some(&b'/')),
        None => bytes(path).cmp(directory),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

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
37 28 0:53 / /s3 rw - fuse.s3fs s3fs rw
";

    #[test]
    fn tells_what_each_mount_can_do() {
        let table = MountTable::from_mountinfo(NODE).unwrap();
        let fixed = |path| table.fixed_label(path).map(|label| label.to_string());
        assert_eq!(fixed("/fixed/x").unwrap(), "u:object_r:t:s0:c1,c2");
        assert_eq!(fixed("/nfs").unwrap(), "system_u:object_r:nfs_t:s0");
        assert_eq!(fixed("/s3/x").unwrap(), "system_u:object_r:fusefs_t:s0");
        assert_eq!(fixed("/mnt"), None);
        assert!(!table.can_hold_labels("/nfs/x") && table.can_hold_labels("/nfs2"));
        assert_eq!(
            ["/pods/b/sub", "/over/", "/"].map(|p| table.is_read_only(p)),
            [true, true, false]
        );
        assert_eq!(table.serving(Path::new("/over/hidden/x")).unwrap().id, 35);
    }

    #[test]
    fn sees_through_bind_mounts() {
        let table = MountTable::from_mountinfo(NODE).unwrap();
        let volume = table.locate("/pods/a/pv").unwrap();
        assert!(volume.contains(&table.locate("/pods/b/sub").unwrap()));
        assert!(!volume.overlaps(&table.locate("/mnt/pv2").unwrap()));
        assert!(!table.locate("/nfs").unwrap().overlaps(&table.locate("/nfs-y").unwrap()));
        let aliases = |except| table.aliases(&volume, except).collect::<Vec<_>>();
        assert_eq!(aliases(None), [Path::new("/mnt/pv"), Path::new("/pods/a/pv")]);
        assert_eq!(aliases(Some(Path::new("/pods"))), [Path::new("/mnt/pv")]);
    }

    #[test]
    fn paths_of_one_ceph_filesystem_overlap_though_their_devices_differ() {
        let table = MountTable::from_mountinfo(
            "2 1 0:60 / /parent rw - ceph 10.0.0.1:6789,10.0.0.2:6789:/v/ rw,mds_namespace=fs\n\
             3 1 0:61 / /child rw - ceph 10.0.0.2:6789,10.0.0.1:6789:/v/c rw,mds_namespace=fs\n\
             4 1 0:62 /d /newer rw - ceph u@1a-2b.fs=/v/c rw,mon_addr=10.0.0.1:6789/10.0.0.2:6789\n\
             5 1 0:63 / /other rw - ceph 10.0.0.1:6789,10.0.0.2:6789:/v/c rw,mds_namespace=other\n",
        )
        .unwrap();
        assert_eq!(table.locate("/parent/c/d"), table.locate("/newer"));
        let child = table.locate("/child").unwrap();
        assert!(table.overlapping(&child).eq(["/parent", "/child", "/newer"].map(Path::new)));
    }

    #[test]
    fn a_table_that_is_cut_short_is_no_table() {
        let mut cuts = (1..NODE.len()).filter(|&length| NODE[length - 1] != b'\n');
        assert!(cuts.all(|length| MountTable::from_mountinfo(&NODE[..length]).is_err()));
    }

    #[test]
    fn links_are_followed_on_local_mounts_only() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::create_dir(top.join("nfs")).unwrap();
        symlink(top.join("nfs/../real"), top.join("absolute")).unwrap();
        for (link, target) in [("relative", "absolute/d"), ("nfs/link", "/"), ("loop", "loop")] {
            symlink(target, top.join(link)).unwrap();
        }
        let table =
            format!("1 0 8:0 / / rw - xfs x rw\n2 1 0:9 / {}/nfs rw - nfs s:/ rw\n", top.display());
        let table = MountTable::from_mountinfo(table).unwrap();
        for (path, resolved) in
            [("relative/x", "real/d/x"), ("nfs/link", "nfs/link"), ("loop", "loop")]
        {
            assert_eq!(table.resolve(top.join(path)), top.join(resolved));
        }
    }

    /// Names that sort on both sides of a slash.
    fn any_path() -> impl Strategy<Value = PathBuf> {
        let name = prop::sample::select(&["a", "a-", "a0", "b"][..]);
        prop::collection::vec(name, 0..3).prop_map(|names| format!("/{}", names.join("/")).into())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_indexes_find_what_a_scan_finds(
            mounts in prop::collection::vec((0..2_u32, any_path(), any_path()), 1..20),
            path in any_path(),
        ) {
            let lines = mounts.iter().zip(2..).map(|((minor, root, point), id)| {
                format!("{id} 1 8:{minor} {} {} rw - xfs x rw\n", root.display(), point.display())
            });
            let table = MountTable::from_mountinfo(lines.collect::<Vec<_>>().concat()).unwrap();
            let scan = |wanted: &dyn Fn(u32, &Path, &Path) -> bool| {
                let found = mounts.iter().filter(|(minor, root, point)| wanted(*minor, root, point));
                sorted(found.map(|(_, _, point)| &**point))
            };
            let location = Location { device: (8, 0), path: path.clone(), tmpfs: false };
            prop_assert_eq!(
                sorted(table.overlapping(&location)),
                scan(&|minor, root, _| minor == 0 && (root.starts_with(&path) || path.starts_with(root)))
            );
            prop_assert_eq!(
                sorted(table.beneath(&path).map(|mount| &*mount.point)),
                scan(&|_, _, point| point.starts_with(&path) && point != path)
            );
        }
    }

    fn sorted<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<&'a Path> {
        let mut paths: Vec<_> = paths.collect();
        paths.sort();
        paths
    }
}
